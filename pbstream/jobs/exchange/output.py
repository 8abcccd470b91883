"""Rows that are in their final order, into the parts of a sink."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Self

import numpy as np

from pbstream.jobs.exchange.rows import Rows
from pbstream.steps.keys import LABEL
from pbstream.where.grouping import rows_by_label
from pbstream.writing.layout import even_edges
from pbstream.writing.part_writer import PartWriter
from pbstream.writing.partitions import MOST_OPEN_FILES, PartitionWriters
from pbstream.writing.parts import Part
from pbstream.writing.sink import Sink

LEAST_SHARD, LARGEST_SHARD = 1 << 20, 128 << 20


class RowWriter:
    """As a context manager, it abandons its parts after an exception.

    Args:
        is_whole: Whether it is given all of each partition that it writes. Its parts then end
            where shards will, so that they need not be copied.
        records, size: How much it will be given, if it is whole and that is known.
    """

    def __init__(
        self, sink: Sink, *, is_whole: bool = False, records: int = 0, size: int | None = None
    ) -> None:
        self._edges: Sequence[int] = ()
        bounds = sink.options.max_records or sink.options.max_bytes
        if is_whole and sink.count is None and not bounds:
            shard = LARGEST_SHARD if size is None or sink.names else size // 8
            sink = sink.changed(max_bytes=min(max(shard, LEAST_SHARD), LARGEST_SHARD))
        elif is_whole and sink.count and not sink.names:
            self._edges = even_edges(records, sink.count)[1:-1]
        is_whole &= sink.options.format.part_framing is not None
        sink_for: Callable[[str], Sink] = sink.labelled if sink.names else lambda _: sink
        self._writers = PartitionWriters(sink_for, is_whole=is_whole)
        if is_whole and not sink.names:
            self._writers[""]  # an empty stream may need a header

    def write(self, rows: Rows) -> None:
        """Partitions are expected to follow one another, so only one file is open at a time."""
        if LABEL not in rows.keys:
            self._write(self._writers[""], rows)
            return
        for label, indices in rows_by_label(rows.keys[LABEL]):
            if label not in self._writers.by_key:
                self._writers.end_files()
            self._write(self._writers[label], _bare(rows).take(indices))

    def write_while_few(self, rows: Rows) -> Rows:
        """Write the partitions that came first, as many as can be open. Returns the other rows."""
        is_left, writers = np.ones(len(rows), np.bool_), self._writers
        for label, indices in rows_by_label(rows.keys[LABEL]):
            if label in writers.by_key or len(writers.by_key) < MOST_OPEN_FILES:
                self._write(writers[label], _bare(rows).take(indices))
                is_left[indices] = False
        return rows.take(np.flatnonzero(is_left))

    def finish(self) -> list[Part]:
        return self._writers.finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *rest: object) -> None:
        if kind:
            self._writers.abandon()

    def _write(self, writer: PartWriter, rows: Rows) -> None:
        done, edges = writer.written, self._edges
        ends = edges[bisect_right(edges, done) : bisect_right(edges, done + len(rows))]
        for number, (start, stop) in enumerate(pairwise([done, *ends, done + len(rows)])):
            if number:
                writer.end_file()
            for block in rows.take(slice(start - done, stop - done)).blocks():
                writer.write_encoded(block)


def _bare(rows: Rows) -> Rows:
    return Rows(rows.data, rows.places, {}, rows.is_framed)
