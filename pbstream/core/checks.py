"""Checks of the values that users give as options."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from pbstream.core.errors import Error, Option, marked, option

_SIZE = re.compile(r"(\d{1,20}(?:\.\d+)?) ?(?:([KMGT])(i)?)?B?", re.IGNORECASE)


def check_count(name: str, value: int | None, least: int) -> None:
    if value is not None and not (hasattr(value, "__index__") and value >= least):
        raise Error(f"{option(name)} must be a whole number from {least} up, not {value!r}")


def check_defaults(defaults: object) -> None:
    if defaults is not None and not (
        isinstance(defaults, Mapping) and all(isinstance(name, str) for name in defaults)
    ):
        raise Error(
            f'{option("defaults")} takes a dict such as {{"label": 0}}, not {defaults!r:.80}'
        )


def check_timestamps(unit: object) -> None:
    if unit not in (None, "ns", "us"):
        raise Error(f'{option("timestamps")} is "ns" or "us", not {unit!r:.80}')


def checked_shard(shard: Any, name: str = "shard") -> tuple[int, int]:
    match shard:
        case (index, count) if is_whole(index) and is_whole(count) and 0 <= index < count:
            return int(index), int(count)
    raise Error(f"{name} must be (index, count) with 0 <= index < count, not {shard!r:.80}")


def is_whole(value: object) -> bool:
    return hasattr(value, "__index__") and not isinstance(value, bool)


def names_in(name: str, given: str | Iterable[str]) -> list[str]:
    """The features or field paths that a user gave as an option, each once."""
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(each, str) for each in names):
        raise Error(
            f"{option(name)} takes a name or a list of names, as strings, not {given!r:.80}"
        )
    return list(dict.fromkeys(names))


def check_seed(name: str, seed: object) -> None:
    if seed is not None and not is_whole(seed):
        raise Error(f"{name} takes a seed, such as {option(name, 0)}, or None, not {seed!r}")


def byte_count(name: str, given: int | str | None) -> int | None:
    """A number of bytes, from one or from text such as "100MB" (powers of 1000) or "1.5GiB"."""
    if not isinstance(given, str):
        check_count(name, given, 1)
        return given
    if size := _SIZE.fullmatch(given.strip()):
        number, prefix, is_binary = size.groups("")
        unit = (1024 if is_binary else 1000) ** " KMGT".index(prefix.upper() or " ")
        if count := round(float(number) * unit):
            return int(count)
    raise Error(
        f'{option(name)} takes bytes, or a size such as "100MB" or "2GiB", not {given!r:.80}'
    )


def near_names(name: str, names: Iterable[str]) -> str:
    """The end of an error about a name that is not among `names`."""
    import difflib

    near = difflib.get_close_matches(name, list(names))
    return f"; did you mean {' or '.join(map(repr, near))}?" if near else ""


def unseen_feature(
    asked_by: str, name: str, hint: str | None = None, *, takes_defaults: bool = True
) -> Error:
    hint = hint or "check its spelling (`pbstream schema` lists the features)"
    defaults = marked(Option("defaults", f"{{{name!r}: None}}"))
    remedy = f"pass {defaults}" if takes_defaults else f"leave it out of {option(asked_by)}"
    return Error(
        f"{option(asked_by)} names the feature {name!r}, which no record has; {hint}. "
        f"If it may be absent, {remedy}"
    )
