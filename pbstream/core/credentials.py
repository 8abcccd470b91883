"""Keep passwords, tokens and signatures out of names and messages."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

SECRET_NAME = re.compile(
    "sig|token|secret|passw|credential|auth|delegation|cookie|connection_string|"
    "key$|key-pair|keyid|accessid",
    re.IGNORECASE,
)
# The patterns below are left for `re` to compile, since most programs never use them.
# These come with a signature. They are no secret, but differ each time that a URL is signed.
SIGNING_NAME = r"(?i)x-amz-.*|x-goog-.*|expires|policy|s[vpter]|spr|ss|srt|sk(oid|tid|[tesv])"
PARAMETER = r"(?<=[?&])([\w.-]+)=[^&\s'\"\ufdd1]*?(?=[:,;]?(?:[&\s'\"\ufdd1]|$))"
QUERY = r"\?(?=[\w.-]+=)"
# `Path` makes one slash of a URL's two.
WEB_USER = r"(?i)(https?://?)[^/?#\s]*@(?!\*|\d+(?:\.[a-z]|$))"
# A password may hold a slash, as AWS's keys do. A port is no password, and a shard count no host.
PASSWORD = (
    r"(\w\w://?[^/:\s\[]*)(?<!file://.):(?!\d{1,5}[/?#])"
    r"([^/\s]*|[^\s@:]{1,200})@(?!\*|\d+(?:\.[A-Za-z]|$))"
)
# `me:12/pw@host` is also a host, a port and a path. It is read as those, but hidden in messages.
POSSIBLE_PASSWORD = (
    r"(\w\w://?[^/:\s\[]*):(?!:|\*\*\*@)((?:(?!::)\S){1,200})@(?=[A-Za-z\[]|\d+\.\d)"
)
LINK_BREAK = r"::(?![\da-fA-F:.]*\])"  # not that of an IPv6 address
SHORTEST_SECRET = 6


def links(url: str) -> list[str]:
    """The parts of a chained URL, such as `zip://a.pb::https://host/set.zip`."""
    return re.split(LINK_BREAK, url) if "::" in url else [url]


def is_web(link: str) -> bool:
    return link.lower().startswith(("http://", "https://"))


def public_name(url: str) -> str:
    """`url` without its credentials. It is what pbstream calls the file from then on."""
    return "::".join(map(_public_link, links(url))) if "://" in url else url


def _public_link(link: str) -> str:
    link = re.sub(WEB_USER, r"\1", re.sub(PASSWORD, r"\1@", link, count=1), count=1)
    address, kept, signing, fragment = _taken_apart(link)
    return address + ("?" + "&".join(kept)) * bool(kept) + fragment if signing else link


def _taken_apart(link: str) -> tuple[str, list[str], list[str], str]:
    """The address, the query's plain parameters, those that sign it, and the fragment."""
    address, *rest = link.split("?", 1) if is_web(link) else re.split(QUERY, link, maxsplit=1)
    query, mark, fragment = "".join(rest).partition("#")
    names = {each: each.partition("=")[0] for each in query.split("&") if each}
    is_signed = any(map(SECRET_NAME.search, names.values()))
    signing = [
        each
        for each, name in names.items()
        if is_signed and (SECRET_NAME.search(name) or re.fullmatch(SIGNING_NAME, name))
    ]
    return address, [each for each in names if each not in signing], signing, mark + fragment


def signing_query(link: str) -> str:
    return "&".join(_taken_apart(link)[2])


def passwords_in(url: str) -> list[str]:
    return [found[2] for link in links(url) if (found := re.search(PASSWORD, link))]


def signed_like(path: str, link: str, *, with_query: bool = True) -> str:
    """`path`, a public name on the web, with the credentials of `link` if that has its host."""
    if not is_web(link) or path.split("/")[:3] != public_name(link).split("/")[:3]:
        return path
    if user := re.match(WEB_USER, link):
        path = user[0] + path.partition("://")[2]
    query = signing_query(link) if with_query else ""
    return f"{path}{'&' if '?' in path else '?'}{query}" if query else path


def secrets_of(url: str, options: Mapping[str, object]) -> tuple[str, ...]:
    """What no message may quote, the longest first. A server's answer may repeat any of it."""
    from base64 import b64encode
    from urllib.parse import unquote

    found = [*passwords_in(url), *_secrets_in(options)]
    for link in links(url):
        if possible := re.search(POSSIBLE_PASSWORD, link):  # a server may quote it as a path
            found.append(possible[2].partition("/")[2])
        if user := re.match(WEB_USER, link):  # as HTTP's basic authentication sends it
            found.append(b64encode(unquote(user[0][len(user[1]) : -1]).encode()).decode())
        found += _secrets_in(dict(each.partition("=")[::2] for each in _taken_apart(link)[2]))
    found += [last for each in found for last in each.split()[-1:]]  # the token of `Bearer token`
    secrets = {form for each in found for form in (each, unquote(each))}
    return tuple(sorted((s for s in secrets if len(s) >= SHORTEST_SECRET), key=len, reverse=True))


def _secrets_in(options: object, name: str = "") -> Iterator[str]:
    if isinstance(options, Mapping):
        for key, value in options.items():
            yield from _secrets_in(value, name if SECRET_NAME.search(name) else str(key))
    elif isinstance(options, list | tuple):
        for value in options:
            yield from _secrets_in(value, name)
    elif isinstance(options, str) and SECRET_NAME.search(name):
        yield options


def scrubbed(text: str, secrets: tuple[str, ...] = ()) -> str:
    """A message without `secrets` and the credentials of any URL in it."""
    for secret in secrets:
        text = text.replace(secret, "***")
    if ":/" in text:
        for pattern in PASSWORD, POSSIBLE_PASSWORD:
            text = re.sub(pattern, r"\1:***@", text)
        text = re.sub(WEB_USER, r"\1***@", text)
    if "?" in text and "/" in text:
        text = re.sub(
            PARAMETER, lambda m: f"{m[1]}=***" if SECRET_NAME.search(m[1]) else m[0], text
        )
    return text
