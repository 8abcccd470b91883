"""Shards that any program has named `-of-N`, and whether they make whole sets."""

from __future__ import annotations

import glob
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from pbstream.storage.filesystem import split
from pbstream.storage.names import MOST_SHARDS

# Hugging Face puts a hash after each shard's number.
SHARD = re.compile(r"(.*?)(\d+)(-of-|_of_)(\d+)(-[0-9a-f]{8,})?(.*)", re.DOTALL)


class ShardSet(NamedTuple):
    """`stem` has the folder in it. `total` is N as it is written."""

    stem: str
    separator: str
    total: str
    suffix: str

    @property
    def pattern(self) -> str:
        return f"{glob.escape(self.stem)}*{self.separator}{self.total}*{glob.escape(self.suffix)}"


class Shard(NamedTuple):
    set: ShardSet
    number: str

    @classmethod
    def at(cls, path: str) -> Shard | None:
        folder, name = split(path)
        found = SHARD.fullmatch(name) if "of" in name else None
        if not found or not int(found[2]) <= int(found[4]) <= MOST_SHARDS or not int(found[4]):
            return None
        return cls(ShardSet(folder + found[1], found[3], found[4], found[6]), found[2])


def sets_among(paths: Iterable[str]) -> dict[ShardSet, dict[str, str]]:
    """The shards of each set, with their numbers as they are written."""
    sets: dict[ShardSet, dict[str, str]] = defaultdict(dict)
    for path in paths:
        if shard := Shard.at(path):
            sets[shard.set][path] = shard.number
    return sets


def absent_shards(shard_set: ShardSet, present: dict[str, str]) -> list[str]:
    """The shards that the present ones promise. A set that has a shard N counts from 1."""
    written, total = present.values(), int(shard_set.total)
    numbers, width = set(map(int, written)), min(map(len, written))
    first = int(total in numbers and 0 not in numbers)
    stem, *rest = shard_set
    return [
        f"{stem}{number:0{width}}{''.join(rest)}"
        for number in range(first, first + total)
        if number not in numbers
    ]
