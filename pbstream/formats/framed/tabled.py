"""Compressed files: cut them by their restart points, and index or measure those with none."""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise
from shlex import quote
from typing import BinaryIO

from pbstream.compression.base import Codec
from pbstream.compression.inflating import packed_seed, stored_checksum
from pbstream.compression.registry import codec_named
from pbstream.compression.table import Table
from pbstream.core.block import Block, blocks_of
from pbstream.core.errors import Error, RecordError, StorageError, changed
from pbstream.formats import restarts, sidecars
from pbstream.formats.base import Split
from pbstream.formats.opening import LARGE_CHUNK, Reading
from pbstream.formats.options import ReadOptions
from pbstream.storage.chunks import read_chunks
from pbstream.storage.download import expect
from pbstream.storage.inputs import Input

LEAST_SPACING = 1 << 20
# The library holds 32 KiB for each point until it has found them all.
MOST_POINTS = 4096
# A file with no restart point is still indexed up to this size, as a short shard of a set may be.
LARGEST_UNDIVIDED = 8 << 20


def cut(whole: Split, table: Table, size: int) -> Iterator[Split]:
    """Splits of whole segments, with about `size` stored bytes each."""
    assert whole.stop is not None
    start, segment = whole.start, table.segment_of(whole.start)
    while start < whole.stop:
        segment = min(bisect_left(table.stored, table.stored[segment] + size), len(table))
        stop = min(table.keys[segment], whole.stop)
        if stop > start:
            yield align(whole, table, start, stop)
        start = max(start, stop)


def align(whole: Split, table: Table, start: int, stop: int) -> Split:
    """A start that is no segment's first record has no index. The reader goes on to the next."""
    assert whole.layout is not None
    return whole._replace(
        layout=whole.layout._replace(table=table.between(start, stop)),
        start=start,
        stop=stop,
        index=table.row_at(start),
    )


def span(whole: Split) -> int | None:
    """About the size of a compressed file's content, by the file alone.

    A damaged file has none. Nor has one with too little content for a restart point.
    """
    input, layout = whole.input, whole.layout
    if not (layout and layout.framing and input.filesystem and input.size):
        return None
    if input.start or input.is_slice:
        return None
    codec = codec_named(layout.compression)
    with input.open() as file:
        size = codec.likely_size(restarts.reader_of(file, input.name), input.size)
        size = size or whole.stop or _inflated_size(input, file, codec)
    return size if size > LEAST_SPACING else None


def _inflated_size(input: Input, file: BinaryIO, codec: Codec) -> int:
    """Zero if it is damaged."""
    file.seek(0)
    expect(file)
    stored, size = read_chunks(file, input.name, LARGE_CHUNK, input.size), 0
    for chunk in codec.decompress(stored, LARGE_CHUNK):
        if isinstance(chunk, RecordError):
            return 0
        size += len(chunk)
    return size


def edges(table: Table) -> array[int]:
    """For each record, the key of the first in its segment; and then the extent."""
    keys = array("q")
    for key, (first, stop) in zip(table.keys, pairwise(table.rows), strict=False):
        keys += array("q", [key]) * (stop - first)
    return keys + table.keys[-1:]


def write_table(
    whole: Split, framing: str, records_in: Callable[[Block], int], options: ReadOptions
) -> tuple[int, str]:
    """Index a compressed file. Returns how many records it has, and the file with its table."""
    input, layout = whole.input, whole.layout
    assert input.filesystem and input.size is not None and layout
    if layout.table is not None and layout.table.seeds is None:
        return layout.table.rows[-1], input.name
    identity = sidecars.settled_identity(input)
    whole = Split(input, layout._replace(packed=False, table=None))
    records = frames = extent = 0
    for block in _blocks(whole, options):
        records += records_in(block)
        frames, extent = frames + len(block), block.position_after(-1).offset
    codec, spacing = codec_named(layout.compression), max(LEAST_SPACING, extent // MOST_POINTS)
    stored, plain, seeds = array("q", [0]), array("q", [0]), array("q", [0, 0])
    path = restarts.table_path(input.name)
    with input.filesystem.replacing(path) as out, input.open() as file:
        try:
            for point in (each for each in codec.restarts(file, spacing) if each.plain < extent):
                stored.append(point.stored)
                plain.append(point.plain)
                out.write(seed := packed_seed(point))
                seeds.append(seeds[-1] + len(seed))
        except StorageError:
            raise
        except Error as error:
            raise Error(f"{input.name}: {error.wording}") from None
        if len(plain) == 1 and extent > LARGEST_UNDIVIDED:
            raise Error(
                f"{input.name} is {layout.compression} with no place to restart at. Write it again "
                f"with: pbstream convert {quote(input.name)} new.{layout.framing}.zst"
            )
        stored.append(input.size)
        plain.append(extent)
        keys, rows = _first_records(whole, replace(options, meter=None), plain, frames)
        table = Table(framing, stored, plain, keys, rows, array("q"), seeds)
        read_at = restarts.reader_of(file, input.name)
        table.checksums.extend(stored_checksum(table, at, read_at) for at in range(len(plain) - 1))
        out.write(restarts.table_ending(table, layout.compression, identity))
        if sidecars.identity(input) != identity:
            raise changed(input.name)
    return records, path


def _first_records(
    whole: Split, options: ReadOptions, plain: array[int], records: int
) -> tuple[array[int], array[int]]:
    """The key and the number of the first record at or after each offset."""
    keys, rows, seen = array("q"), array("q"), 0
    for block in _blocks(whole, options):
        while (row := bisect_left(block.keys, plain[len(keys)])) < len(block):
            keys.append(block.keys[row])
            rows.append(seen + row)
        seen += len(block)
    left = len(plain) - len(keys)
    return keys + plain[-1:] * left, rows + array("q", [records]) * left


def _blocks(whole: Split, options: ReadOptions) -> Iterator[Block]:
    with Reading(whole, options) as reading:
        yield from blocks_of(reading)
