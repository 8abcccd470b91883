"""Find a file's records by their length prefixes, passing over the payloads."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from dataclasses import replace

from pbstream.core.block import blocks_of
from pbstream.core.errors import RecordError, changed
from pbstream.formats.base import Layout, Split
from pbstream.formats.opening import Reading
from pbstream.formats.options import ReadOptions
from pbstream.formats.packed import is_packed, may_be_packed
from pbstream.framing import scan_kernel
from pbstream.framing.deframer import ZERO_TAIL
from pbstream.framing.frames import UNLIMITED
from pbstream.framing.names import CODES, HEADER_SIZE, TRAILER_SIZE, UNCHECKSUMMED

# From this size on, a read for each prefix is cheaper than reading the payloads too.
LARGE_RECORD = 1 << 14
MOST_HELD = 1 << 12


def settled_layout(whole: Split, options: ReadOptions) -> Layout:
    """With `packed` known: the first record that is not empty shows it."""
    layout = whole.layout
    assert layout is not None
    packed = may_be_packed(layout)
    if packed is None:
        with Reading(whole._replace(layout=layout._replace(packed=False)), options) as raw:
            blocks = (item for item in raw if not isinstance(item, RecordError))
            filled = next((block for block in blocks if block.payload_size), None)
        packed = is_packed(filled, options.max_record_size) if filled else False
    return layout._replace(framing=layout.framing or "tfrecord", packed=packed)


def record_ends(split: Split, options: ReadOptions) -> Iterator[array[int]]:
    """The offset after each record, some at a time. A bad prefix or a cut record raises."""
    input, layout = split.input, split.layout
    assert layout and layout.framing and input.size is not None
    size, longest = input.size, min(options.max_record_size, UNLIMITED)
    if layout.framing == "single":
        yield from [array("q", [size])] if size else ()
        return
    code, trailer = CODES[layout.framing], TRAILER_SIZE * (layout.framing == "tfrecord")
    offset = told = split.start
    index, stop = 0, split.stop or size
    step, ends = options.block_size, array("q")
    with input.open() as file:
        if layout.framing in UNCHECKSUMMED and not options.framing and size >= ZERO_TAIL:
            file.seek(size - ZERO_TAIL)
            if file.read(ZERO_TAIL) == bytes(ZERO_TAIL):
                _raise_first_fault(Split(input, layout._replace(is_flawed=False)), options)
        while offset < stop:
            file.seek(offset)
            data = file.read(min(step, size - offset))
            base, found = offset, 0
            if step > HEADER_SIZE and (
                located := scan_kernel.locate_frames(data, 0, len(data), code, longest, base)
            ):
                ends += located[4]
                offset, found = ends[-1], len(located[4])
            start, length = scan_kernel.read_prefix(data, offset - base, code)
            if start >= 0 and length <= longest and base + start + length + trailer <= size:
                offset = base + start + length + trailer
                ends.append(offset)
                found += 1
            if not found:
                _raise_first_fault(Split(input, layout, offset, offset + 1, index), options)
                raise changed(input.name)
            index += found
            step = HEADER_SIZE if offset - base > LARGE_RECORD * found else options.block_size
            if len(ends) >= MOST_HELD or offset >= stop:
                if options.meter:
                    options.meter(offset - told)
                yield ends
                ends, told = array("q"), offset


def _raise_first_fault(split: Split, options: ReadOptions) -> None:
    """The ordinary reader says what is wrong, if anything is."""
    with Reading(split, replace(options, meter=None)) as reading:
        for _ in blocks_of(reading):
            pass
