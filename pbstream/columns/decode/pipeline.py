"""Blocks to batches: filtered and decoded on several threads, and handed on in order."""

from __future__ import annotations

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import accumulate, repeat

import numpy as np
import pyarrow as pa

from pbstream.columns.decode.decoder import Decoder
from pbstream.columns.decode.pending_block import too_large
from pbstream.columns.decode.schema_cast import widened
from pbstream.core.block import Block, Origin
from pbstream.core.errors import RecordError, Report
from pbstream.core.threads import core_count, ordered_map
from pbstream.steps.where import Filter

BLOCK_SIZE = 2**20
# More could not be fed by the one thread that reads, and each holds two batches.
MAX_THREADS = 8
# Rows times arrays, shared among the threads: sparse features take memory even where absent.
CELL_BUDGET = 2**23


class _Task:
    """Some blocks as one. Its origins are its own row numbers, by which faults are put in order."""

    def __init__(self, parts: list[Block]) -> None:
        self._parts = parts
        self._firsts = list(accumulate(map(len, parts), initial=0))
        data, starts, ends = parts[0].data, parts[0].starts, parts[0].ends
        if len(parts) > 1:
            bases = np.cumsum([0, *(len(part.data) for part in parts[:-1])])
            shifts = np.repeat(bases, np.diff(self._firsts))
            data = b"".join([part.data for part in parts])
            starts = _table(np.concatenate([part.starts for part in parts]) + shifts)
            ends = _table(np.concatenate([part.ends for part in parts]) + shifts)
        rows = _table(np.arange(len(starts)))
        self.block = Block(data, starts, ends, Origin("", rows, rows, rows))

    def locate(self, error: RecordError) -> RecordError:
        """Give an error about `block` the place that its record really has."""
        assert error.index is not None
        part = bisect_right(self._firsts, error.index) - 1
        real = self._parts[part].error(RecordError, error.index - self._firsts[part], "")
        error.path, error.offset, error.index, error.end = (
            real.path,
            real.offset,
            real.index,
            real.end,
        )
        return error


@dataclass
class _Result:
    """A task once filtered, and with a batch if `kept` could be decoded out of turn."""

    task: _Task
    kept: Block
    seen: frozenset[str] = frozenset()
    unknown: int = 0
    batch: pa.RecordBatch | None = None
    faults: list[tuple[RecordError, bytes | None]] = field(default_factory=list)

    def collect(self, error: RecordError, payload: bytes | None) -> None:
        self.faults.append((error, payload))


class _Damage(list[tuple[RecordError, bytes | None]]):
    """The faults that the source met between two blocks."""


class Pipeline:
    """One pass over some blocks.

    Attributes:
        seen: The features of the filter that records had; None until there has been a record.
        unknown: How many records the filter dropped as neither true nor false.
    """

    def __init__(
        self,
        decoder: Decoder,
        report: Report,
        *,
        keep: Filter | None = None,
        threads: int | None = None,
        is_live: bool = False,
    ) -> None:
        """With `is_live`, the next block may be long in coming, so nothing waits for it."""
        self._decoder = decoder
        self._report = report
        self._keep = keep
        self._is_live = is_live
        self._threads = 1 if is_live else threads or min(core_count(), MAX_THREADS)
        self.seen: set[str] | None = None
        self.unknown = 0
        self._damage = _Damage()

    def report_in_turn(self, error: RecordError, payload: bytes | None) -> None:
        """The report for the source of the blocks, which is read ahead of what is handed on."""
        if self._is_live:
            self._report(error, payload)
        else:
            self._damage.append((error, payload))

    def batches(self, blocks: Iterable[Block]) -> Generator[pa.RecordBatch]:
        """Non-empty batches, whose schemas only widen. The rows before a fault come before it."""
        with closing(
            ordered_map(self._work, self._spaced(self._groups(blocks)), self._threads)
        ) as results:
            for result in filter(None, results):
                if isinstance(result, _Damage):
                    for fault in result:
                        self._report(*fault)
                    continue
                self.seen = (self.seen or set()) | result.seen
                self.unknown += result.unknown
                yield from self._deliver(result)

    @property
    def _max_rows(self) -> int:
        arrays = self._decoder.array_count + 1
        return max(64, CELL_BUDGET // max(2, self._threads) // arrays)

    def _groups(self, blocks: Iterable[Block]) -> Iterator[list[Block] | _Damage]:
        """Small blocks go together, so that many small files cost no more than one large one."""
        group: list[Block] = []
        size = rows = 0
        try:
            for block in blocks:
                if self._damage:
                    yield from self._with_damage(group)
                    group, size, rows = [], 0, 0
                for piece in self._pieces(block):
                    is_small = len(piece.data) < BLOCK_SIZE // 3 and not self._is_live
                    if group and (not is_small or rows + len(piece) > self._max_rows):
                        yield group
                        group, size, rows = [], 0, 0
                    group.append(piece)
                    size, rows = size + len(piece.data), rows + len(piece)
                    if not is_small or size >= BLOCK_SIZE:
                        yield group
                        group, size, rows = [], 0, 0
        except Exception:
            yield from self._with_damage(group)
            raise
        yield from self._with_damage(group)

    def _with_damage(self, group: list[Block]) -> list[list[Block] | _Damage]:
        damage, self._damage = self._damage, _Damage()
        return [each for each in (group, damage) if each]

    def _spaced(self, groups: Iterator[list[Block] | _Damage]) -> Iterator[list[Block] | _Damage]:
        """The look-ahead counts tasks, so empty ones follow a group with very large records."""
        for group in groups:
            yield group
            if not isinstance(group, _Damage) and len(group[0].data) > 4 * BLOCK_SIZE:
                yield from repeat(
                    [], min(group[0].payload_size // (4 * BLOCK_SIZE), 2 * self._threads - 1)
                )

    def _pieces(self, block: Block) -> list[Block]:
        count = -(-len(block) // self._max_rows)
        if count == 1:
            return [block]
        edges = [len(block) * number // count for number in range(1, count + 1)]
        return [block.take(slice(*pair)) for pair in zip([0, *edges], edges, strict=False)]

    def _work(self, parts: list[Block] | _Damage) -> _Result | _Damage | None:
        if isinstance(parts, _Damage):
            return parts
        if not parts:
            return None
        task = _Task(parts)
        result = _Result(task, task.block)
        if self._keep is not None:
            result.kept, result.unknown, result.seen = self._keep.apply(task.block, result.collect)
            self._decoder.notice(task.block)
        if 0 < len(result.kept) <= self._max_rows:
            decoded = self._decoder.try_decode(result.kept, result.collect)
            result.batch, result.kept = decoded or (None, result.kept)
        return result

    def _deliver(self, result: _Result) -> Iterator[pa.RecordBatch]:
        if result.batch is not None:
            batch = result.batch
            if self._decoder.can_widen:  # an earlier task may have done so since
                batch = widened(batch, self._decoder.schema)
            yield from self._up_to_fault(result, batch, _rows(result.kept))
        elif len(result.kept):
            self._decoder.learn(result.kept)
            for piece in self._pieces(result.kept):
                batch, kept = self._decoder.decode(piece, result.collect)
                yield from self._up_to_fault(result, batch, _rows(kept))
        for error, payload in sorted(result.faults, key=_row_of):
            self._report(result.task.locate(error), payload)

    def _up_to_fault(
        self, result: _Result, batch: pa.RecordBatch, rows: array[int]
    ) -> Iterator[pa.RecordBatch]:
        """Report the faults before the batch's last row. If one raises, the batch ends there."""
        result.faults.sort(key=_row_of, reverse=True)
        while rows and result.faults and (row := _row_of(result.faults[-1])) < rows[-1]:
            error, payload = result.faults.pop()
            try:
                self._report(result.task.locate(error), payload)
            except Exception:
                if row > rows[0]:
                    yield batch.slice(0, bisect_left(rows, row))
                raise
        if rows:
            yield batch


def _row_of(fault: tuple[RecordError, bytes | None]) -> int:
    return fault[0].index or 0


def _rows(block: Block) -> array[int]:
    assert block.origin is not None
    return block.origin.indices


def _table(values: np.ndarray) -> array[int]:
    return array("q", values.astype(np.int64, copy=False).tobytes())


def resized(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    """The same rows in batches of `size`, but for the last, which also comes before an error."""
    held: list[pa.RecordBatch] = []
    missing = size
    try:
        for batch in batches:
            start = 0
            while len(batch) - start >= missing:
                pieces, held = [*held, batch.slice(start, missing)], []
                start, missing = start + missing, size
                yield _joined(pieces)
            if start < len(batch):
                held.append(batch.slice(start))
                missing -= len(batch) - start
    except Exception:
        if held:
            yield _joined(held)
        raise
    if held:
        yield _joined(held)


def _joined(pieces: list[pa.RecordBatch]) -> pa.RecordBatch:
    if len(pieces) == 1:
        return pieces[0]
    schema = pieces[-1].schema
    if not schema.names:
        rows = pa.nulls(sum(map(len, pieces)))
        return pa.record_batch([rows], ["rows"]).select([])
    try:
        table = pa.Table.from_batches([widened(piece, schema) for piece in pieces])
        batch, *rest = table.combine_chunks().to_batches()
    except (pa.ArrowInvalid, pa.ArrowCapacityError) as error:  # offsets of 32 bits overflow
        raise too_large() from error
    if rest:
        raise too_large()
    return batch
