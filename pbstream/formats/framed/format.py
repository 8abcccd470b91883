"""The formats whose records follow one another in a stream of bytes. A key is an offset."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from pbstream.core.block import Block, Item
from pbstream.core.errors import CorruptError, DecodeError, RecordError, option
from pbstream.formats import packed
from pbstream.formats.base import Format, Index, Split
from pbstream.formats.framed.index import fresh_stamp
from pbstream.framing import sniff_kernel
from pbstream.framing.deframer import Deframer, whole_tfrecord
from pbstream.framing.frames import UNLIMITED
from pbstream.framing.names import CODES, UNCHECKSUMMED
from pbstream.storage.disk import LOCAL

if TYPE_CHECKING:
    from array import array

    from pbstream.formats.opening import Reading
    from pbstream.formats.options import ReadOptions, WriteOptions
    from pbstream.storage.inputs import Input

SMALL_FILE = 1 << 16


class Framed(Format):
    part_framing: str
    fetch_ahead = 1

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.part_framing = name
        self.holds_one = name == "single"
        self.is_kept = not self.holds_one
        self.frame_code = CODES[name] if name in ("tfrecord", *UNCHECKSUMMED) else -1
        self.is_checked = self.is_cut_cheaply = name == "tfrecord"

    def read(self, reading: Reading) -> Iterator[Item]:
        assert reading.layout is not None
        window, options = reading.window(), reading.options
        is_early, table = window.offset < reading.split.start, reading.layout.table
        counts_from_table = table is not None and table.row_at(window.offset) == reading.index
        deframer = Deframer(
            window,
            self.part_framing,
            reading.split.input.name,
            max_record_size=options.max_record_size,
            index=reading.index,
            stop=reading.split.stop,
            size=reading.size if reading.layout.is_plain else None,
            recover=reading.recover,
            doubts_zeros=options.framing is None and table is None,
            # Threads that inflate get the GIL only between two blocks.
            reach=UNLIMITED if table is None else 2 * options.block_size,
            keeps_frames=options.keeps_frames,
        )
        is_packed = packed.may_be_packed(reading.layout)
        items = _from(reading.split, deframer, reading.recover) if is_early else deframer
        for item in items:
            reading.offset, reading.index = window.offset, deframer.index
            if isinstance(item, RecordError) and item.end is None:
                reading.offset = max(reading.offset, reading.size or 0)  # the rest is accounted for
            if isinstance(item, Block) and is_packed is None:
                is_packed = packed.is_packed(item, options.max_record_size)
            if isinstance(item, Block) and is_packed:
                yield from packed.unpack(item, options.max_record_size, options.block_size)
            elif isinstance(item, Block) and reading.layout.is_flawed:
                yield from _well_formed(item, self.name)
            else:
                yield item
        stated = table.row_at(window.offset) if table and counts_from_table else None
        if stated is not None and deframer.index not in (None, stated):
            reason = f"the file's table counts {stated} records up to here: `pbstream repair` it"
            name, end = reading.split.input.name, window.offset
            yield CorruptError(reason, name, end, deframer.index, end)

    def read_directly(
        self, split: Split, options: ReadOptions, recover: bool
    ) -> Iterable[Item] | None:
        if block := _read_small(split, options):
            return [block]
        if not (split.guessed or split.stop_guessed):
            return None
        from pbstream.formats.framed.guessing import read_guessed

        return read_guessed(split, options, recover)

    def extent(self, whole: Split, options: ReadOptions) -> int | None:
        if whole.table is not None:
            return whole.table.keys[-1]
        return whole.input.size if whole.is_plain and not self.holds_one else None

    def span(self, whole: Split, options: ReadOptions) -> int | None:
        if whole.is_plain or whole.enters_unaided or self.holds_one:
            return whole.stop
        from pbstream.formats.framed import tabled

        return tabled.span(whole)

    def cut(self, whole: Split, options: ReadOptions, size: int) -> Iterator[Split]:
        from pbstream.formats.framed import splitting, tabled

        if whole.table is not None:
            return tabled.cut(whole, whole.table, size)
        return splitting.cut(whole, options, size)

    def align(self, whole: Split, start: int, stop: int, options: ReadOptions) -> Split:
        from pbstream.formats.framed import splitting, tabled

        if whole.table is not None:
            return tabled.align(whole, whole.table, start, stop)
        return splitting.align(whole, start, stop, options)

    def entrances(self, whole: Split, options: ReadOptions) -> Callable[[int, int], Split]:
        from pbstream.formats.framed.entering import Entrances

        if whole.is_plain and not self.is_text:
            return Entrances(whole, options).split
        return super().entrances(whole, options)

    def true_start(self, split: Split, known: Split, options: ReadOptions) -> Split:
        from pbstream.formats.framed import splitting

        return splitting.true_start(split, known, options)

    def settled(self, whole: Split, options: ReadOptions) -> Split:
        from pbstream.formats.framed.lengths import settled_layout

        return whole._replace(layout=settled_layout(whole, options))

    def fresh_index(self, input: Input, options: ReadOptions) -> Index | None:
        return fresh_stamp(input, options.framing)

    def indexer(
        self, whole: Split, path: str | None, sources: Collection[str]
    ) -> Callable[[ReadOptions], tuple[int, str]]:
        from pbstream.formats.framed import indexing, tabled

        if self.is_text if whole.is_plain else self.holds_one:
            return super().indexer(whole, path, sources)
        if path:
            indexing.check_path(whole, path, sources)
        if whole.is_plain:
            return partial(indexing.write_edges, whole, path)
        return partial(tabled.write_table, whole, self.part_framing, self.records_in)

    def records_in(self, frames: Block) -> int:
        return len(frames)

    def edges(self, whole: Split, options: ReadOptions, index: str | None) -> array[int] | None:
        from pbstream.formats.framed import indexing, tabled

        if whole.table is not None:
            return tabled.edges(whole.table)
        return indexing.find_edges(Split(whole.input, whole.layout), index, options)

    def check_writing(self, options: WriteOptions) -> None:
        options.compressor.check()


def _read_small(split: Split, options: ReadOptions) -> Block | None:
    """A small local file of good TFRecord, for which a `Reading` costs more than the records."""
    input, largest = split.input, min(SMALL_FILE, options.block_size)
    if input.stated or split.deal or not input.is_local or not 0 < (input.size or 0) <= largest:
        return None
    is_plain = options.framing in (None, "tfrecord") and not options.is_compressed
    if split.start or split.stop is not None or options.follow or not is_plain:
        return None
    data = LOCAL.read_unchanged(input.absolute_name, input.size or 0, input.version)
    block = whole_tfrecord(data, input.name, options.max_record_size)
    if block and options.meter:
        options.meter(len(data))
    return block


def _from(split: Split, items: Iterable[Item], recover: bool) -> Iterator[Item]:
    """Leaves out what belongs to the split before: its records, and the faults that it skips."""
    for item in items:
        if isinstance(item, Block):
            if own := item.between(split.start):
                yield own
        elif item.key >= split.start or not recover or split.index is not None:
            yield item


def _well_formed(block: Block, framing: str) -> Iterator[Item]:
    """A fault for each record that is not protobuf, as a damaged length leads to stray bytes."""
    reason = f"the record is not protobuf. To take it as it is, add {option('framing', framing)}"
    start = 0
    while start < len(block):
        row = sniff_kernel.first_malformed(block.data, block.starts, block.ends, start)
        if row > start:
            yield block.take(slice(start, row))
        if row < len(block):
            error = block.error(DecodeError, row, reason)
            error.payload = block.payload(row)
            yield error
        start = row + 1
