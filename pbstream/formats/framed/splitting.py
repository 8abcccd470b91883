"""Cut an uncompressed file into splits that can be read apart.

Inside a TFRecord file a start is guessed: the first valid header past an offset. A payload that
holds TFRecord bytes makes that guess false, so whoever reads the split before must check that it
ends exactly there. Where the opening records hold such bytes, and under the other framings, the
boundaries come from walking the lengths. An index that is known to be fresh spares both, and so do
records so large that one can hop from prefix to prefix.
"""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import TypeAlias

from pbstream.core.block import Block
from pbstream.core.errors import Error, RecordError
from pbstream.formats.detection import Layout
from pbstream.formats.framed.index import fresh_edges
from pbstream.formats.opening import Reading, Split
from pbstream.formats.options import ReadOptions
from pbstream.framing import recovery, scan_kernel
from pbstream.framing.names import CODES, HEADER_SIZE, TEXT_FORMATS, TRAILER_SIZE
from pbstream.framing.window import Window
from pbstream.storage.chunks import read_chunks
from pbstream.storage.inputs import Input

OPENING_SIZE = 1 << 18
GUESS_CHUNK = 1 << 16
# From this mean size on, a read for each prefix is cheaper than a search, on an object store too.
HOPPED_RECORD = 1 << 20

Boundary: TypeAlias = tuple[int, int | None, bool]
"""A record's offset, its index if known, and whether it is only guessed."""


def probe(input: Input, options: ReadOptions) -> Layout | None:
    """The format of an input that can be read again; None if it is foreign."""
    with Reading(Split(input), replace(options, meter=None)) as reading:
        return reading.format


def is_splittable(input: Input, format: Layout | None) -> bool:
    return has_ranges(input, format) and input.shared


def has_ranges(input: Input, format: Layout | None) -> bool:
    """Whether this process can read the file from any record on."""
    whole = (None, "single", "parquet")
    plain = format is not None and format.compression == "none" and format.framing not in whole
    return plain and input.size is not None and not input.start


def cut(whole: Split, options: ReadOptions, size: int) -> Iterator[Split]:
    """Splits of about `size` bytes that together are `whole`, a splittable file with its format."""
    if edges := _edges(whole):
        boundaries = _indexed(edges, whole.start, size)
    else:
        boundaries = _unindexed(whole, options, size)
    split = whole
    for offset, index, guessed in boundaries:
        yield split._replace(stop=offset)
        split = whole._replace(start=offset, index=index, guessed=guessed)
    yield split


def align(whole: Split, start: int, stop: int, options: ReadOptions) -> Split:
    """The split for the records of `whole` that start from byte `start` up to byte `stop`.

    The bounds may lie anywhere. If the result is `guessed`, so is its stop, and only
    `read_aligned` may read it.
    """
    if edges := _edges(whole):
        first = min(bisect_left(edges, start), len(edges) - 1)
        return whole._replace(start=edges[first], stop=stop, index=first)
    if can_guess(whole, options):
        start, stop = (bound and guess_start(whole.input, bound) for bound in (start, stop))
        return whole._replace(start=start, stop=stop, index=None if start else 0, guessed=True)
    return true_start(whole._replace(start=start, stop=stop), whole, options)


def read_aligned(
    split: Split, options: ReadOptions, recover: bool
) -> Generator[Block | RecordError]:
    """Read a split from `align`, and raise if it shows that a neighbour's start is false."""
    assert split.stop is not None
    if split.start >= split.stop:
        return
    is_doubtful = split.guessed and split.index is None
    with Reading(split, options, recover=recover) as reading:
        for item in reading:
            if isinstance(item, RecordError) and is_doubtful:  # a false start looks like damage
                true = true_start(split, Split(split.input, split.format), options)
                if true.start != split.start:
                    raise _false_start(split.input, split.start)
                is_doubtful = False
            yield item
            if isinstance(item, RecordError) and not recover:
                return
        if split.guessed and reading.offset != split.stop:
            raise _false_start(split.input, split.stop)


def read_range(
    whole: Split, start: int, stop: int, options: ReadOptions, recover: bool
) -> Generator[Block | RecordError]:
    """The records that start from byte `start` up to byte `stop` of a splittable file.

    Ranges that adjoin give each record and each fault once, or one of them raises an `Error`.
    """
    yield from read_aligned(align(whole, start, stop, options), options, recover)


def _false_start(input: Input, offset: int) -> Error:
    return Error(
        f"{input.name}: what looks like a record at offset {offset} lies inside another, so this "
        f"file cannot be shared out without an index: run `pbstream index` on it, and read again"
    )


def can_guess(whole: Split, options: ReadOptions) -> bool:
    """Whether a file is TFRecord, and no payload near its start holds a TFRecord header."""
    if not whole.format or whole.format.framing != "tfrecord":
        return False
    opening = whole._replace(start=0, stop=OPENING_SIZE)
    with Reading(opening, replace(options, meter=None)) as reading:
        return not any(recovery.holds_headers(item) for item in reading if isinstance(item, Block))


def guess_start(input: Input, offset: int) -> int:
    """The first offset from `offset` on that holds a TFRecord header, or else the file's size."""
    assert input.size is not None
    if offset > input.size - HEADER_SIZE:
        return input.size
    with input.open() as file:
        file.seek(offset)
        window = Window(read_chunks(file, input.name, GUESS_CHUNK, input.size - offset), offset)
        recovery.advance_to_header(window)
        return window.offset


def _walked(whole: Split, options: ReadOptions, size: int) -> Iterator[Boundary]:
    """True boundaries, `size` or a little more apart. Faults are left for the splits' readers."""
    assert whole.format is not None
    still_packed = whole._replace(format=whole.format._replace(packed=False))
    due = whole.start + size
    with Reading(still_packed, replace(options, meter=None), recover=True) as reading:
        for item in reading:
            while isinstance(item, Block) and item.origin and item.origin.offsets[-1] >= due:
                _, index, offset = item.position(bisect_left(item.origin.offsets, due))
                yield offset, index, False
                due = offset + size


def true_start(split: Split, known: Split, options: ReadOptions) -> Split:
    """`split`, from the first true boundary at or after its start. `known` starts at one before."""
    still_packed = known.format and known.format._replace(packed=False)
    before = known._replace(stop=split.start, format=still_packed)
    with Reading(before, replace(options, meter=None), recover=True) as reading:
        for _ in reading:
            pass
        return split._replace(start=reading.offset, index=reading.index, guessed=False)


def _unindexed(whole: Split, options: ReadOptions, size: int) -> Iterator[Boundary]:
    rest = yield from _hopped(whole, options, size)
    if rest:
        yield from (_guessed if can_guess(whole, options) else _walked)(rest, options, size)


def _hopped(
    whole: Split, options: ReadOptions, size: int
) -> Generator[Boundary, None, Split | None]:
    """True boundaries, while records are large and prefixes sound. Returns what is left to cut."""
    assert whole.format and whole.format.framing and whole.input.size is not None
    framing, rest, offset, passed = whole.format.framing, whole, whole.start, 0
    if framing in TEXT_FORMATS:
        return whole
    with whole.input.open() as file:
        while offset - whole.start >= HOPPED_RECORD * passed:
            if offset == whole.input.size:
                return None
            file.seek(offset)
            start, length = scan_kernel.read_prefix(file.read(HEADER_SIZE), 0, CODES[framing])
            end = offset + start + length + TRAILER_SIZE * (framing == "tfrecord")
            if start < 0 or length > options.max_record_size or end > whole.input.size:
                break
            if offset >= rest.start + size:
                index = None if whole.index is None else whole.index + passed
                rest = whole._replace(start=offset, index=index)
                yield offset, index, False
            offset, passed = end, passed + 1
    return rest


def _guessed(whole: Split, _: ReadOptions, size: int) -> Iterator[Boundary]:
    offset = whole.start
    while (offset := guess_start(whole.input, offset + size)) != whole.input.size:
        yield offset, None, True


def _edges(whole: Split) -> array[int] | None:
    return fresh_edges(whole.input, whole.format.framing) if whole.format else None


def _indexed(edges: array[int], offset: int, size: int) -> Iterator[Boundary]:
    while (index := bisect_left(edges, offset + size)) < len(edges) - 1:
        offset = edges[index]
        yield offset, index, False
