"""What a name says: a shard set, or a file that holds no records."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple
from zlib import crc32

from pbstream.core.credentials import links
from pbstream.core.errors import Error
from pbstream.storage.filesystem import split

SHARD_SET = re.compile(r"(.*)@(\d+|\*)(\..*)?", re.DOTALL)
SHARD_MARK = re.compile(r"-(\d{5,})-of-(\d{5,})")
MOST_SHARDS = 1_000_000
LONGEST_STEM = 200  # bytes; leaves room for our own suffixes in a name of 255

JOURNAL_SUFFIX = ".pbstream-journal"
INDEX_SUFFIXES = (".idx", ".tfindex", ".index")

# Staging and markers of Hadoop, Spark, Beam, Flink, TensorFlow Datasets and archivers.
LEFTOVER = re.compile(
    r"_(temporary|tmp|logs|spark_metadata|SUCCESS|metadata|common_metadata)|__(magic.*|MACOSX)"
    r"|_(started|committed)_\w+|(beam-temp|temp-beam)-.*|.*\._COPYING_|_.*\.(in-progress|pending)"
    r"|_.*_tmp_[-0-9a-f]{36}|.*\.inprogress\.[-0-9a-f]{36}"
    r"|(\d+\.){3}incomplete\w*|incomplete\.\w+_[.\d]+"
)


class Name(NamedTuple):
    """A plain name, or that of a shard set, whose `count` is None for `@*`."""

    folder: str
    prefix: str
    suffix: str = ""
    sharded: bool = False
    count: int | None = 1  # type: ignore[assignment]  # hides tuple.count

    @classmethod
    def parse(cls, path: str) -> Name:
        folder, name = split(path)
        match = SHARD_SET.fullmatch(name)
        if not match:
            return cls(folder, name)
        count = None if match[2] == "*" else int(match[2])
        if count is not None and not 0 < count <= MOST_SHARDS:
            raise Error(f"{path}: a shard set has from 1 to {MOST_SHARDS} shards")
        return cls(folder, match[1], match[3] or "", True, count)

    @classmethod
    def of_shard(cls, path: str) -> Name | None:
        """The set that the file at `path` is a shard of, going by its name."""
        folder, name = split(path)
        marks = list(SHARD_MARK.finditer(name))
        if not marks or not 0 < int(marks[-1][2]) <= MOST_SHARDS:
            return None
        mark = marks[-1]
        return cls(folder, name[: mark.start()], name[mark.end() :], True, int(mark[2]))

    def __str__(self) -> str:
        mark = f"@{self.count or '*'}" if self.sharded else ""
        return f"{self.folder}{self.prefix}{mark}{self.suffix}"

    def file_names(self, count: int) -> list[str]:
        if not self.sharded:
            return [self.prefix]
        width = max(5, len(str(count)))
        return [
            f"{self.prefix}-{index:0{width}}-of-{count:0{width}}{self.suffix}"
            for index in range(count)
        ]

    def shards_among(self, names: Iterable[str]) -> dict[str, int]:
        """The names that belong to this set with any count, and the count that each states."""
        shard = re.compile(re.escape(self.prefix) + SHARD_MARK.pattern + re.escape(self.suffix))
        return {name: int(match[2]) for name in names if (match := shard.fullmatch(name))}

    @property
    def work_folder(self) -> str:
        return f"{self._hidden}.pbstream"

    @property
    def journal(self) -> str:
        return self._hidden + JOURNAL_SUFFIX

    @property
    def _hidden(self) -> str:
        stem = f"{self.prefix}{'@' * self.sharded}{self.suffix}"
        encoded = stem.encode(errors="surrogateescape")
        if len(encoded) > LONGEST_STEM:
            stem = f"{stem[:40]}{crc32(encoded):08x}"
        return f"{self.folder}.{stem}"


def own_link(path: str) -> str:
    """The part of a chained URL that names the file: `zip://a.pb` of `zip://a.pb::set.zip`."""
    return next((link for link in links(path) if "://" in link), path)
