"""Find a file's records by their length prefixes, passing over the payloads."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from shlex import quote

from pbstream.core.errors import Error, RecordError
from pbstream.formats.detection import Layout
from pbstream.formats.framed.packed import is_packed
from pbstream.formats.opening import Reading, Split
from pbstream.formats.options import ReadOptions
from pbstream.framing import scan_kernel
from pbstream.framing.frames import UNLIMITED
from pbstream.framing.names import CODES, HEADER_SIZE, TRAILER_SIZE
from pbstream.storage.inputs import Input

# From this size on, a read for each prefix is cheaper than reading the payloads too.
LARGE_RECORD = 1 << 14
MOST_HELD = 1 << 12


def plain_format(input: Input, options: ReadOptions, purpose: str) -> Layout:
    """The format of a file whose records can be read at their offsets. Any other is refused."""
    if input.size is None or input.start:
        raise Error(f"{input.name}: {purpose} needs whole files, not a stream or a position")
    with Reading(Split(input), options) as reading:
        if reading.format is None:
            raise _fault(reading, input)
        format = reading.format
        if format.compression != "none":
            suffix = "tfrecord" if format.framing in (None, "tfrecord") else "pb"
            raise Error(
                f"{input.name} is compressed ({format.compression}), and {purpose} needs plain "
                f"files. Make one with: pbstream convert {quote(input.name)} plain.{suffix}"
            )
        if format.packed is None:  # the first record that is not empty shows it
            with Reading(Split(input, format._replace(packed=False)), options) as raw:
                blocks = (item for item in raw if not isinstance(item, RecordError))
                filled = next((block for block in blocks if block.payload_size), None)
            packed = is_packed(filled, options.max_record_size) if filled else False
            format = format._replace(packed=packed)
    return format._replace(framing=format.framing or "tfrecord")


def record_ends(input: Input, format: Layout, options: ReadOptions) -> Iterator[array[int]]:
    """The offset after each record, some at a time. A bad prefix or a cut record raises."""
    assert format.framing and input.size is not None
    size, longest = input.size, min(options.max_record_size, UNLIMITED)
    if format.framing == "single":
        yield from [array("q", [size])] if size else ()
        return
    code, trailer = CODES[format.framing], TRAILER_SIZE * (format.framing == "tfrecord")
    offset = index = told = 0
    step, ends = options.block_size, array("q")
    with input.open() as file:
        while offset < size:
            file.seek(offset)
            data = file.read(min(step, size - offset))
            base, found = offset, 0
            if step > HEADER_SIZE and (
                found := scan_kernel.count_frames(data, 0, len(data), code, longest)
            ):
                ends += scan_kernel.locate_frames(data, 0, found, code, base, 0)[4]
                offset = ends[-1]
            start, length = scan_kernel.read_prefix(data, offset - base, code)
            if start >= 0 and length <= longest and base + start + length + trailer <= size:
                offset = base + start + length + trailer
                ends.append(offset)
                found += 1
            if not found:
                with Reading(Split(input, format, offset, offset + 1, index), options) as reading:
                    raise _fault(reading, input)
            index += found
            step = HEADER_SIZE if offset - base > LARGE_RECORD * found else options.block_size
            if len(ends) >= MOST_HELD or offset == size:
                if options.meter:
                    options.meter(offset - told)
                yield ends
                ends, told = array("q"), offset


def changed(input: Input) -> Error:
    return Error(f"{input.name} has changed while in use: start again once it is written")


def _fault(reading: Reading, input: Input) -> Error:
    """The ordinary reader's account of what is wrong."""
    return next((item for item in reading if isinstance(item, RecordError)), changed(input))
