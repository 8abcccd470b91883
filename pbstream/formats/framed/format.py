"""The formats whose records follow one another in a stream of bytes. A key is an offset."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from pbstream.compression.segments import Compressor
from pbstream.core.block import Block, Item
from pbstream.core.errors import DecodeError, RecordError, option
from pbstream.formats import packed
from pbstream.formats.base import Format, Split
from pbstream.framing import sniff_kernel
from pbstream.framing.deframer import Deframer

if TYPE_CHECKING:
    from array import array

    from pbstream.compression.table import Table
    from pbstream.formats.opening import Reading
    from pbstream.formats.options import ReadOptions, WriteOptions


class Framed(Format):
    part_framing: str
    fetch_ahead = 1

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.part_framing = name
        self.is_kept = name != "single"
        self.is_checked = self.is_cut_cheaply = name == "tfrecord"

    def read(self, reading: Reading) -> Iterator[Item]:
        assert reading.layout is not None
        window, options = reading.window(), reading.options
        is_early = window.offset < reading.split.start
        deframer = Deframer(
            window,
            self.part_framing,
            reading.split.input.name,
            max_record_size=options.max_record_size,
            index=reading.index,
            stop=reading.split.stop,
            size=reading.size if reading.layout.compression == "none" else None,
            recover=reading.recover,
            doubts_zeros=options.framing is None and reading.layout.table is None,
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

    def extent(self, whole: Split, options: ReadOptions) -> int | None:
        if (table := _table_of(whole)) is not None:
            return table.keys[-1]
        is_plain = whole.layout and whole.layout.compression == "none"
        return whole.input.size if is_plain and self.name != "single" else None

    def cut(self, whole: Split, options: ReadOptions, size: int) -> Iterator[Split]:
        from pbstream.formats.framed import splitting, tabled

        if (table := _table_of(whole)) is not None:
            return tabled.cut(whole, table, size)
        return splitting.cut(whole, options, size)

    def align(self, whole: Split, start: int, stop: int, options: ReadOptions) -> Split:
        from pbstream.formats.framed import splitting, tabled

        if (table := _table_of(whole)) is not None:
            return tabled.align(whole, table, start, stop)
        return splitting.align(whole, start, stop, options)

    def true_start(self, split: Split, known: Split, options: ReadOptions) -> Split:
        from pbstream.formats.framed import splitting

        return splitting.true_start(split, known, options)

    def edges(self, whole: Split, options: ReadOptions, index: str | None) -> array[int] | None:
        from pbstream.formats.framed import indexing, tabled

        assert whole.layout is not None
        if whole.layout.table is not None:
            return tabled.edges(whole.layout.table)
        return indexing.find_edges(whole.input, whole.layout, index, options)

    def check_writing(self, options: WriteOptions) -> None:
        Compressor(options.compression or "none", options.level).check()


def _table_of(split: Split) -> Table | None:
    return split.layout.table if split.layout else None


def _from(split: Split, items: Iterable[Item], recover: bool) -> Iterator[Item]:
    """Leaves out what belongs to the split before: its records, and the faults that it skips."""
    for item in items:
        if isinstance(item, Block):
            if (row := bisect_left(item.keys, split.start)) < len(item):
                yield item.take(slice(row, None)) if row else item
        elif item.key >= split.start or not recover or split.index is not None:
            yield item


def _well_formed(block: Block, framing: str) -> Iterator[Item]:
    """A damaged length would otherwise give stray bytes as records to a reader without a type."""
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
