"""The records of one split, in order."""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import closing
from operator import sub

from pbstream.core.block import UNKNOWN, Block, Item, Origin
from pbstream.core.block_kernel import counting
from pbstream.core.errors import CorruptError, TooLargeError, TruncatedError
from pbstream.core.threads import ordered_map, thread_count
from pbstream.formats.base import Split
from pbstream.formats.options import ReadOptions
from pbstream.formats.riegeli import footer
from pbstream.formats.riegeli.chunk_kernel import keys_of
from pbstream.formats.riegeli.decoding import Loss, Run, Stretch, decode, largest_chunk
from pbstream.formats.riegeli.layout_inline import BEGIN, COUNT, END, WIDTH
from pbstream.formats.riegeli.walking import ChunkFile
from pbstream.framing.frames import too_long

WORTH_THREADS = 16 << 20  # a job's splits are smaller, and it shares them out itself
UNFINISHED = "this was joined to a file that has no footer, so records may be missing"


class SplitReader:
    """Leaves out ArrayRecord's own chunks, wherever they are.

    Args:
        needs_footer: Whether the file is known to be an ArrayRecord.
    """

    def __init__(
        self, file: ChunkFile, split: Split, options: ReadOptions, needs_footer: bool
    ) -> None:
        self._file, self._split, self._options = file, split, options
        self._needs_footer = needs_footer
        self._footer_at = footer.footer_offset(file)
        last_key = file.size if self._footer_at is None else self._footer_at
        # The split with the last record also checks all that follows it.
        self._stop = file.size if split.stop is None or split.stop >= last_key else split.stop

    def items(self, recover: bool) -> Iterator[Item]:
        split, name = self._split, self._file.name
        index = split.index
        for result in self.runs():
            if isinstance(result, Loss):
                error, count = result
                is_begun = error.key < split.start
                error.path, error.index = name, None if is_begun else index
                # A planner's split has a neighbour that reports what begins there.
                if not (is_begun and recover and split.layout):
                    yield error
                    if not recover:
                        return
                index = None if index is None or count is None or is_begun else index + count
                continue
            block = _located(result, name, split.start, self._stop, index)
            index = None if index is None else index + len(block)
            yield from _within(block, self._options.max_record_size)

    def runs(self) -> Iterator[Run | Loss]:
        """Whole chunks of records, and the faults among them."""
        file, start, footer_at = self._file, self._split.start, self._footer_at
        is_sound, chunks, rows = True, 0, 0
        for result in self._decoded():
            if isinstance(result, Loss):
                is_sound = False
                yield result
            elif footer_at is None:
                for piece in footer.without_footers(result):
                    if isinstance(piece, Run):
                        yield piece
                        continue
                    self._needs_footer = True
                    if is_sound and footer.follows_unfinished(file, piece):
                        yield Loss(CorruptError(UNFINISHED, offset=piece, end=piece), 0)
            else:
                records, rest = _parted(result, footer_at)
                chunks, rows = chunks + len(records.table) // WIDTH, rows + len(records.block)
                yield from [records] if records.table else ()
                if rest and rest.table[BEGIN] == footer_at and is_sound and not start:
                    yield from _disagreement(rest, [chunks, rows])
        is_last = self._stop == file.size and (start < file.size or not start)
        if is_last and is_sound and self._needs_footer and footer.stated_offset(file) is None:
            reason = "the file ends without ArrayRecord's footer, so records may be missing"
            yield Loss(TruncatedError(reason, offset=file.size))

    def _decoded(self) -> Iterator[Run | Loss]:
        split, limit = self._split, largest_chunk(self._options.max_record_size)
        if split.start > self._file.size:
            yield Loss(TruncatedError("the file ends before this position", offset=split.start))
            return

        def work(found: Stretch | Loss) -> list[Run | Loss]:
            return [found] if isinstance(found, Loss) else decode(found, limit)

        is_long = split.stop is None or self._stop - split.start > WORTH_THREADS
        threads = thread_count() if is_long else 1
        with closing(ordered_map(work, self._metered(limit), threads)) as results:
            for each in results:
                yield from each

    def _metered(self, limit: int) -> Iterator[Stretch | Loss]:
        told, meter = self._split.start, self._options.meter
        for found in self._file.stretches(told, self._stop, limit):
            if meter and isinstance(found, Stretch):
                end = min(found.table[-WIDTH + END], self._stop)
                meter(end - told)
                told = end
            yield found


def _located(run: Run, name: str, start: int, stop: int, index: int | None) -> Block:
    """The run's records with keys from `start` up to `stop`. The first has the number `index`."""
    keys = keys_of(run.column(BEGIN), run.column(END), run.column(COUNT))
    count = len(run.block)
    first, last = bisect_left(keys, start, 0, count), bisect_left(keys, stop, 0, count)
    block = run.block if last - first == count else run.block.take(slice(first, last))
    indices = array("q", (UNKNOWN,)) * len(block) if index is None else counting(index, len(block))
    block.origin = Origin(name, indices, keys[first:last], keys[first + 1 : last + 1])
    return block


def _within(block: Block, most: int) -> Iterator[Item]:
    """The block in pieces, around an error for each record of more than `most` bytes."""
    first = 0
    sizes = map(sub, block.ends, block.starts) if len(block.data) > most else ()
    for row, size in enumerate(sizes):
        if size > most:
            yield from [block.take(slice(first, row))] if first < row else ()
            yield block.error(TooLargeError, row, too_long(size, most))
            first = row + 1
    if first < len(block):
        yield block.take(slice(first, None)) if first else block


def _parted(run: Run, offset: int) -> tuple[Run, Run | None]:
    """The chunks that begin before `offset`, and the rest, if any."""
    if run.table[-WIDTH + BEGIN] < offset:
        return run, None
    chunks = bisect_left(run.column(BEGIN), offset)
    rows, at = sum(run.column(COUNT)[:chunks]), chunks * WIDTH
    before = Run(run.table[:at], run.block.take(slice(rows)))
    return before, Run(run.table[at:], run.block.take(slice(rows, None)))


def _disagreement(run: Run, seen: list[int]) -> Iterator[Loss]:
    """A fault if the footer, with which the run begins, does not count what was read."""
    stated = footer.Footer.of(run.block.take(slice(run.table[COUNT])))
    if not stated or [len(stated.counts), sum(stated.counts)] != seen:
        reason = f"the footer does not agree with the {seen[1]} records before it"
        yield Loss(CorruptError(reason, offset=run.table[BEGIN], end=run.table[END]), 0)
