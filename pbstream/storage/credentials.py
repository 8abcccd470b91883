"""Keep passwords, tokens and signatures out of names and messages."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

SECRET_WORDS = (
    "sig|token|secret|passw|credential|auth|delegation|cookie|connection_string|"
    "key$|key-pair|keyid|accessid"
)
SECRET_NAME = re.compile(SECRET_WORDS, re.IGNORECASE)
# These come with a signature. They are no secret, but differ each time that a URL is signed.
SIGNING_NAME = re.compile(
    r"x-amz-.*|x-goog-.*|expires|policy|s[vpter]|spr|ss|srt|sk(oid|tid|[tesv])", re.IGNORECASE
)
PARAMETER = re.compile(r"(?<=[?&])([\w.-]+)=[^&\s'\"]*")
WEB_USER = re.compile(r"(?<=://)[^/\s]*@")
PASSWORD = re.compile(r"(://[^/:\s]*):[^/\s]*@")
SHORTEST_SECRET = 6


def public_name(url: str) -> str:
    """`url` without its credentials. It is what pbstream calls the file from then on."""
    return "::".join(map(_public_link, url.split("::"))) if "://" in url else url


def _public_link(link: str) -> str:
    if not link.lower().startswith(("http://", "https://")):
        return PASSWORD.sub(r"\1@", link, count=1)
    address, _, query = link.partition("?")
    parameters = {each: each.partition("=")[0] for each in query.split("&")}
    if any(map(SECRET_NAME.search, parameters.values())):
        query = "&".join(
            each
            for each, name in parameters.items()
            if not SECRET_NAME.search(name) and not SIGNING_NAME.fullmatch(name)
        )
    return WEB_USER.sub("", address, count=1) + (f"?{query}" if query else "")


def secrets_in(options: object, name: str = "") -> Iterator[str]:
    """The values among a driver's options that no message may quote."""
    if isinstance(options, Mapping):
        for key, value in options.items():
            yield from secrets_in(value, name if SECRET_NAME.search(name) else str(key))
    elif isinstance(options, str) and SECRET_NAME.search(name) and len(options) >= SHORTEST_SECRET:
        yield options


def scrubbed(text: str, secrets: tuple[str, ...] = ()) -> str:
    """Another library's message, without `secrets` and the credentials of any URL in it."""
    for secret in secrets:
        text = text.replace(secret, "***")
    text = PASSWORD.sub(r"\1:***@", text)
    return PARAMETER.sub(lambda m: f"{m[1]}=***" if SECRET_NAME.search(m[1]) else m[0], text)
