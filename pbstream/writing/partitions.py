"""Write to many partitions of one sink, with few files open and few buffers held."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from pbstream.core.threads import core_count
from pbstream.writing.part_writer import PartWriter
from pbstream.writing.parts import Part
from pbstream.writing.sink import Sink

MOST_OPEN_FILES = 32
MOST_WRITERS = 1024
FILES_WITH_THREADS = 8


class PartitionWriters:
    """One attempt's writers, by key. `sink_for` gives the sink of a key, ready to be written to.

    `is_whole` is as for `PartWriter`.
    """

    def __init__(self, sink_for: Callable[[Any], Sink], *, is_whole: bool = False) -> None:
        self._is_whole = is_whole
        self.by_key: dict[Any, PartWriter] = {}
        self._sink_for = sink_for
        self._with_open_file: list[PartWriter] = []
        self._finished: list[Part] = []

    def __getitem__(self, key: Any) -> PartWriter:
        if key not in self.by_key:
            if len(self.by_key) == MOST_WRITERS:
                self.finish()
            self.by_key[key] = _Member(self._sink_for(key), self._with_open_file, self._is_whole)
        return self.by_key[key]

    def end_files(self) -> None:
        """Close the open files. Further records for their partitions begin new ones."""
        while self._with_open_file:
            self._with_open_file[0].end_file()

    def finish(self) -> list[Part]:
        """The parts of every writer so far."""
        self._finished += [part for writer in self.by_key.values() for part in writer.finish()]
        self.by_key.clear()
        return self._finished

    def abandon(self) -> None:
        while self.by_key:
            self.by_key.popitem()[1].abandon()


def partition_counts(sink: Sink, parts: Iterable[Part]) -> dict[str, int]:
    """The records in each partition, for `Summary.partitions`."""
    counts = Counter[str]()
    for part in parts if sink.names else ():
        counts[part.partition] += part.records
    return dict(sorted(counts.items()))


class _Member(PartWriter):
    def __init__(self, sink: Sink, with_open_file: list[PartWriter], is_whole: bool) -> None:
        self._with_open_file = with_open_file
        super().__init__(sink, is_whole=is_whole)

    def _new_file(self, threads: int | None = None) -> Any:
        others = self._with_open_file
        if self in others:
            others.remove(self)
        if len(others) == MOST_OPEN_FILES:
            others[0].end_file()
        others.append(self)
        # Each compressing thread has segments in hand, so later files get fewer, and then none.
        cores = core_count() if self._is_whole else 1
        is_early = len(others) <= max(cores, FILES_WITH_THREADS)
        return super()._new_file(max(cores // len(others), min(cores, 2)) if is_early else 1)

    def end_file(self) -> None:
        if self in self._with_open_file:
            self._with_open_file.remove(self)
        super().end_file()
