"""One worker's pass through one epoch: its batches, and how far it has got."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from pbstream.columns.decode.batching import resized
from pbstream.columns.decode.numpy_view import NumpyView
from pbstream.core.block import Block
from pbstream.reading import states
from pbstream.reading.scan import Scan
from pbstream.torch.dealing import Quota, Seat
from pbstream.torch.tensors import Batch, as_tensors

MOST_CONVERTED_AT_ONCE = 32


class EpochPass:
    """Begins at the epoch's start, or at a `place` that an earlier pass had reached.

    Attributes:
        quota: The batches and records to give in the whole epoch, with `equal_batches`.
    """

    def __init__(self, epoch: int, seat: Seat, place: dict[str, Any]) -> None:
        self.epoch, self.seat = epoch, seat
        self.quota = Quota(*place["quota"]) if place.get("quota") else None
        self._batches: int = place.get("batches", 0)
        self._records: int = place.get("records", 0)
        self._mark = place.get("mark")
        # Where the last record given lay, and the blocks that are read and not yet given.
        self._last: tuple[Scan, Block, int] | None = None
        self._ahead: deque[Block] = deque()
        self._rows_used = 0

    @property
    def place(self) -> dict[str, Any]:
        return {
            "seat": self.seat,
            "quota": self.quota,
            "batches": self._batches,
            "records": self._records,
            "mark": states.mark_of(*self._last) if self._last else self._mark,
        }

    def batches(self, scan: Scan, view: NumpyView, size: int, drop_last: bool) -> Iterator[Batch]:
        scan = states.resumed(scan, self._mark, self._records)
        with closing(self._decoded(scan)) as decoded:
            for rows, batch in self._sized(decoded, _Converter(scan, view), size):
                if rows == size or not drop_last:
                    self._advance(scan, rows)
                    yield batch

    def _sized(
        self, decoded: Iterator[pa.RecordBatch], converter: _Converter, size: int
    ) -> Iterator[tuple[int, Batch]]:
        if self.quota is None:
            return converter.of_size(decoded, size)
        batches = self.quota.batches - self._batches
        if self.quota.records is None or not batches:
            return islice(converter.of_size(decoded, size), batches)
        return converter.in_parts(decoded, self.quota.records - self._records, batches)

    def _decoded(self, scan: Scan) -> Generator[pa.RecordBatch]:
        with closing(scan.columns.with_blocks(scan.columns.new_pass())) as pairs:
            for batch, block in pairs:
                self._ahead.append(Block(b"", block.starts, block.ends, block.origin))
                yield batch

    def _advance(self, scan: Scan, rows: int) -> None:
        self._batches += 1
        self._records += rows
        self._rows_used += rows
        while self._rows_used > len(self._ahead[0]):
            self._rows_used -= len(self._ahead.popleft())
        self._last = scan, self._ahead[0], self._rows_used - 1


class _Converter:
    """Makes Arrow batches of any size into counted `Batch`es of the wanted sizes."""

    def __init__(self, scan: Scan, view: NumpyView) -> None:
        self._view, self._padded = view, scan.columns.padded
        # Padding goes by the longest list in the final batch.
        self._most_together = 1 if scan.options.get("pad") else MOST_CONVERTED_AT_ONCE

    def of_size(self, batches: Iterable[pa.RecordBatch], size: int) -> Iterator[tuple[int, Batch]]:
        """`size` rows each, but for the last. Several leave Arrow together, which is cheaper."""
        source = iter(batches)
        if (first := next(source, None)) is None:
            return
        together = min(max(len(first) // size, 1), self._most_together)
        for batch in resized(chain([first], source), size * together):
            columns = self._view(self._padded(batch))
            for start in range(0, len(batch), size):
                stop = min(start + size, len(batch))
                yield stop - start, Batch(as_tensors(columns, start, stop))

    def in_parts(
        self, batches: Iterable[pa.RecordBatch], rows: int, parts: int
    ) -> Iterator[tuple[int, Batch]]:
        """`rows` rows in exactly `parts` batches, whose sizes differ by one at most."""
        size, larger = divmod(rows, parts)
        source, left_over = iter(batches), []

        def first(rows: int) -> Iterator[pa.RecordBatch]:
            while rows and (batch := next(source, None)) is not None:
                if len(batch) > rows:
                    left_over.append(batch.slice(rows))
                yield batch.slice(0, rows)
                rows -= min(rows, len(batch))

        yield from self.of_size(first(larger * (size + 1)), size + 1)
        yield from islice(self.of_size(chain(left_over, source), size), parts - larger)
