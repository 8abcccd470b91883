"""From the feature names in an option to the table that the editing kernels search."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from pbstream.messages.descriptors import FEATURE_LISTS

CONTEXT, LISTS = 1, 2  # the numbers of the fields that hold features and feature lists
_WILDCARD = "/*"


class Key(NamedTuple):
    """A key in `CONTEXT` or `LISTS`, or the start of keys there."""

    holder: int
    name: str
    is_prefix: bool = False


def keys_of(name: str, *, sequences: bool, prefixes: bool = False) -> set[Key]:
    """What a name means. With `sequences`, that is the feature and the feature list alike."""
    is_prefix = prefixes and name.endswith(_WILDCARD)
    name = name[:-1] if is_prefix else name
    places = [(CONTEXT, name)]
    if sequences:
        places += [(LISTS, name), (LISTS, name.removeprefix(f"{FEATURE_LISTS}."))]
    return {Key(*place, is_prefix) for place in places}


class NameTable:
    """Keys in the kernels' order, each with the names that count as seen when it is.

    Attributes:
        packed: The argument of `names_inline.Names`.
    """

    def __init__(self, names: Mapping[Key, Iterable[str]]) -> None:
        texts = {key: key.name.encode(errors="replace") for key in names}
        self.keys = sorted(names, key=lambda k: (k.is_prefix, k.holder, len(texts[k]), texts[k]))
        self._names = [list(names[key]) for key in self.keys]
        table, start = array("q"), 0
        for key in self.keys:
            table.extend((key.holder, len(texts[key]), start))
            start += len(texts[key])
        whole = sum(not key.is_prefix for key in self.keys)
        self.packed = b"".join(texts[key] for key in self.keys), table, whole

    def seen(self, marks: bytearray) -> list[str]:
        marked = zip(self._names, marks, strict=True)
        return [name for names, mark in marked if mark for name in names]
