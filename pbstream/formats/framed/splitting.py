"""Cut an uncompressed file into splits that can be read apart.

Inside a TFRecord file a start is guessed: the first valid header past an offset. A payload that
holds TFRecord bytes makes that guess false, so it must be proved, by `guessing` or by a job's
ledger. Where the opening records hold such bytes, and under the other framings, the
boundaries come from walking the lengths. An index that is known to be fresh spares both, and so do
records so large that one can hop from prefix to prefix.
"""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections.abc import Generator, Iterator
from dataclasses import replace

from pbstream.core.block import Block
from pbstream.formats.base import Split
from pbstream.formats.framed.index import fresh_edges
from pbstream.formats.opening import Reading
from pbstream.formats.options import ReadOptions
from pbstream.framing import recovery, scan_kernel
from pbstream.framing.names import CODES, FRAMINGS, HEADER_SIZE, TRAILER_SIZE
from pbstream.framing.window import Window
from pbstream.storage.chunks import read_chunks
from pbstream.storage.inputs import Input

OPENING_SIZE = 1 << 18
GUESS_CHUNK = 1 << 16
# From this mean size on, a read for each prefix is cheaper than a search, on an object store too.
HOPPED_RECORD = 1 << 20


def cut(whole: Split, options: ReadOptions, size: int) -> Iterator[Split]:
    """Splits of about `size` bytes that together are `whole`, a splittable file with its format."""
    split = whole
    for rest in _boundaries(whole, options, size):
        yield split._replace(stop=rest.start, stop_guessed=rest.guessed)
        split = rest
    yield split


def align(whole: Split, start: int, stop: int, options: ReadOptions) -> Split:
    """The split for the records of `whole` that start from byte `start` up to byte `stop`."""
    if edges := fresh_edges(whole):
        return by_edges(whole._replace(start=start, stop=stop), edges)
    if can_guess(whole, options):
        start, stop = (bound and guess_start(whole.input, bound) for bound in (start, stop))
        split = whole._replace(start=start, stop=stop, index=None if start else 0)
        return split._replace(guessed=start > 0, stop_guessed=True)
    return true_start(whole._replace(start=start, stop=stop), whole, options)


def by_edges(split: Split, edges: array[int]) -> Split:
    """As `true_start`, by an index."""
    first = min(bisect_left(edges, split.start), len(edges) - 1)
    return split._replace(start=edges[first], index=first)


def can_guess(whole: Split, options: ReadOptions) -> bool:
    """Whether a file is TFRecord, and no payload near its start holds a TFRecord header."""
    if not whole.layout or whole.layout.framing != "tfrecord":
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


def _walked(whole: Split, options: ReadOptions, size: int) -> Iterator[Split]:
    """True boundaries, `size` or a little more apart. Faults are left for the splits' readers."""
    assert whole.layout is not None
    still_packed = whole._replace(layout=whole.layout._replace(packed=False, is_flawed=False))
    due = whole.start + size
    with Reading(still_packed, replace(options, meter=None), recover=True) as reading:
        for item in reading:
            while isinstance(item, Block) and item.origin and item.origin.offsets[-1] >= due:
                _, index, offset = item.position(bisect_left(item.origin.offsets, due))
                yield whole._replace(start=offset, index=index)
                due = offset + size


def true_start(split: Split, known: Split, options: ReadOptions) -> Split:
    """`split`, from the first true boundary at or after its start. `known` starts at one before."""
    still_packed = known.layout and known.layout._replace(packed=False)
    before = known._replace(stop=split.start, layout=still_packed)
    with Reading(before, replace(options, meter=None), recover=True) as reading:
        for _ in reading:
            pass
        return split._replace(start=reading.offset, index=reading.index, guessed=False)


def _boundaries(whole: Split, options: ReadOptions, size: int) -> Iterator[Split]:
    """`whole` from each boundary on: by an index; or else by hops, and then guesses or a walk."""
    rest = whole
    if edges := fresh_edges(whole):
        while (rest := by_edges(whole._replace(start=rest.start + size), edges)).start < edges[-1]:
            yield rest
        return
    for passed, offset in enumerate(hops(whole, options, HOPPED_RECORD), 1):
        if offset == whole.input.size:
            return
        if offset >= rest.start + size:
            index = None if whole.index is None else whole.index + passed
            yield (rest := whole._replace(start=offset, index=index))
    if not can_guess(whole, options):
        yield from _walked(rest, options, size)
        return
    while (offset := guess_start(whole.input, rest.start + size)) != whole.input.size:
        yield (rest := whole._replace(start=offset, index=None, guessed=True))


def hops(whole: Split, options: ReadOptions, least_mean: int, free: int = 0) -> Generator[int]:
    """Where each record ends, by a read for each prefix, while a sound one or the end follows.

    It stops once the records, but for `free` of them, are smaller than `least_mean` on average.
    """
    assert whole.layout and whole.input.size is not None
    framing, offset, passed = whole.layout.framing or "", whole.start, 0
    with whole.input.open() as file:
        while framing in FRAMINGS and offset < whole.input.size:
            file.seek(offset)
            start, length = scan_kernel.read_prefix(file.read(HEADER_SIZE), 0, CODES[framing])
            end = offset + start + length + TRAILER_SIZE * (framing == "tfrecord")
            if start < 0 or length > options.max_record_size or end > whole.input.size:
                return
            if not length and framing != "tfrecord":  # it may be the start of a tail of zeros
                return
            if passed:
                yield offset
            offset, passed = end, passed + 1
            if offset == whole.input.size:
                yield offset
            if offset - whole.start < least_mean * (passed - free):
                return
