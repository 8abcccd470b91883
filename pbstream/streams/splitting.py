"""Cut an uncompressed file into splits that can be read apart.

Inside a TFRecord file a start is guessed: the first valid header past an offset. A payload that
holds TFRecord bytes makes that guess false, so whoever reads the split before must check that it
ends exactly there. Where the opening records hold such bytes, and under the other framings, the
boundaries come from walking the lengths.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace

from pbstream.framing import recovery, scan_kernel
from pbstream.framing.block import Block
from pbstream.framing.names import HEADER_SIZE
from pbstream.framing.window import Window
from pbstream.storage.chunks import read_chunks
from pbstream.storage.sources import Input
from pbstream.streams.detection import Format
from pbstream.streams.options import ReadOptions
from pbstream.streams.reading import Reading, Split

OPENING_SIZE = 1 << 18
GUESS_CHUNK = 1 << 16


def probe(input: Input, options: ReadOptions) -> Format | None:
    """The format of an input that can be read again; None if it is foreign."""
    with Reading(Split(input), replace(options, meter=None)) as reading:
        return reading.format


def is_splittable(input: Input, format: Format | None) -> bool:
    whole = (None, "single", "parquet")
    plain = format is not None and format.compression == "none" and format.framing not in whole
    return plain and input.shared and not input.start


def cut(whole: Split, options: ReadOptions, size: int) -> Iterator[Split]:
    """Splits of about `size` bytes that together are `whole`, a splittable file with its format."""
    boundaries = _guessed if can_guess(whole, options) else walked
    split = whole
    for offset, index, guessed in boundaries(whole, options, size):
        yield split._replace(stop=offset)
        split = whole._replace(start=offset, index=index, guessed=guessed)
    yield split


def can_guess(whole: Split, options: ReadOptions) -> bool:
    """Whether a file is TFRecord, and no payload near its start holds a TFRecord header."""
    if not whole.format or whole.format.framing != "tfrecord":
        return False
    opening = whole._replace(start=0, stop=OPENING_SIZE)
    with Reading(opening, replace(options, meter=None)) as reading:
        return not any(
            scan_kernel.find_header(Block.of(item.payloads()).data, 0) >= 0
            for item in reading
            if isinstance(item, Block)
        )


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


def walked(whole: Split, options: ReadOptions, size: int) -> Iterator[tuple[int, int | None, bool]]:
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
    before = known._replace(stop=split.start)
    with Reading(before, replace(options, meter=None), recover=True) as reading:
        for _ in reading:
            pass
        return split._replace(start=reading.offset, index=reading.index, guessed=False)


def _guessed(whole: Split, _: ReadOptions, size: int) -> Iterator[tuple[int, int | None, bool]]:
    offset = whole.start
    while (offset := guess_start(whole.input, offset + size)) != whole.input.size:
        yield offset, None, True
