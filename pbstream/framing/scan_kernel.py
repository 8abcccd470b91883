# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""Find and check the frames in a buffer.

One pass checks the prefixes and notes the boundaries. The payloads of a TFRecord block are then
checked together, by one call into the crc32c package.
"""

import threading
from typing import Any

import cython
from crc32c import crc32c

from pbstream.core.block_kernel import zeros
from pbstream.framing.tfrecord_inline import (
    DELIMITED,
    FIXED32BE,
    FIXED64LE,
    HEADER,
    LINES,
    ONES,
    TFRECORD,
    TRAILER,
    masked,
    short_crc,
    swapped,
    unmasked,
)
from pbstream.wire.bytes_inline import copy_bytes, load32, load64, store32

# What `read_prefix` gives in place of a payload's start.
INCOMPLETE = -1
MALFORMED = -2

MAX_BLOCK_RECORDS = cython.declare(cython.Py_ssize_t, 1 << 16)
# From this mean size on, a call for each record is cheaper than a copy of the block.
LARGE_RECORD = cython.declare(cython.Py_ssize_t, 1 << 13)
READ_STEP = cython.declare(cython.Py_ssize_t, 1 << 20)
COPY_STEP = cython.declare(cython.Py_ssize_t, 1 << 13)
LARGEST_SCRATCH = 4 << 20
_scratch = threading.local()
CASTAGNOLI = 0x82F63B78

SHORT_LENGTH = cython.declare(cython.ulonglong, 512)
HEADER_CHECKSUMS = cython.declare(cython.uint[512])
for _length in range(512):
    HEADER_CHECKSUMS[_length] = masked(crc32c(_length.to_bytes(8, "little")))


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def header_holds(data: cython.p_const_uchar, at: cython.Py_ssize_t) -> cython.bint:
    if load64(data, at) < SHORT_LENGTH:
        return HEADER_CHECKSUMS[load64(data, at)] == load32(data, at + 8)
    return masked(short_crc(data, at, at + 8)) == load32(data, at + 8)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def payload_start(
    data: cython.p_const_uchar,
    at: cython.Py_ssize_t,
    end: cython.Py_ssize_t,
    framing: cython.int,
    length: cython.p_ulonglong,
) -> cython.Py_ssize_t:
    """Where the payload of the frame at `at` starts, or -1 (incomplete) or -2 (malformed)."""
    if framing != TFRECORD:
        return unchecked_start(data, at, end, framing, length)
    if end - at < HEADER:
        return -1
    length[0] = load64(data, at)
    return at + HEADER if header_holds(data, at) else -2


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def unchecked_start(
    data: cython.p_const_uchar,
    at: cython.Py_ssize_t,
    end: cython.Py_ssize_t,
    framing: cython.int,
    length: cython.p_ulonglong,
) -> cython.Py_ssize_t:
    """The same for the framings with no checksum. They are apart so that TFRecord's is inlined."""
    step: cython.Py_ssize_t
    if framing == DELIMITED:
        length[0] = 0
        for step in range(10):
            if step == end - at:
                return -1
            if step == 9 and data[at + step] > 1:
                return -2
            length[0] |= cython.cast(cython.ulonglong, data[at + step] & 0x7F) << 7 * step
            if data[at + step] < 0x80:
                return at + step + 1
    if framing == LINES:
        step = at
        while step < end and data[step] != 10:
            step += 1
        length[0] = step - at
        return at
    if framing == FIXED64LE:
        if end - at < 8:
            return -1
        length[0] = load64(data, at)
        return at + 8
    if end - at < 4:
        return -1
    length[0] = swapped(load32(data, at)) if framing == FIXED32BE else load32(data, at)
    return at + 4


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def trailer_size(framing: cython.int) -> cython.Py_ssize_t:
    return TRAILER if framing == TFRECORD else 1 if framing == LINES else 0


def read_prefix(data: bytes, at: cython.Py_ssize_t, framing: cython.int) -> tuple[int, int]:
    """The payload's start (or `INCOMPLETE` or `MALFORMED`) and length, for the frame at `at`."""
    length = cython.declare(cython.ulonglong[1], [0])
    return payload_start(data, at, len(data), framing, length), length[0]


def take_frame(read: Any, framing: cython.int, max_size: cython.ulonglong) -> Any:
    """Ask `read` for one frame and no more. Returns `(payload, None)`, or else `(None, taken)`.

    `taken` is all that was read of a frame that is absent, cut or wrong; None if `read` gave None.
    """
    length = cython.declare(cython.ulonglong[1], [0])
    start: cython.Py_ssize_t = -1
    size: cython.Py_ssize_t = 1 if framing == DELIMITED else HEADER if framing == TFRECORD else 4
    prefix: bytes = b""
    if framing == FIXED64LE:
        size = 8
    while start == -1:
        piece: bytes = _read_up_to(read, size)
        if piece is None:
            return None, None
        prefix = prefix + piece if prefix else piece
        if len(piece) < size:
            return None, prefix
        start = payload_start(prefix, 0, len(prefix), framing, length)
    if start < 0 or length[0] > max_size:
        return None, prefix
    size = length[0]
    body: bytes = _read_up_to(read, size + trailer_size(framing))
    if body is None:
        return None, None
    if len(body) < size + trailer_size(framing):
        return None, prefix + body
    if framing != TFRECORD:
        return body, None
    return (body[:size], None) if payload_holds(body, 0, size) else (None, prefix + body)


@cython.cfunc
def _read_up_to(read: Any, size: cython.Py_ssize_t) -> Any:
    """Memory is taken as bytes arrive, not on the word of a length prefix."""
    piece = read(min(size, READ_STEP)) if size else b""
    if not piece or len(piece) == size:
        return piece
    pieces = []
    while piece:
        pieces.append(piece)
        size -= len(piece)
        piece = read(min(size, READ_STEP)) if size else b""
    return None if piece is None else b"".join(pieces)


def locate_frames(
    data: bytes,
    at: cython.Py_ssize_t,
    stop: cython.Py_ssize_t,
    framing: cython.int,
    max_size: cython.ulonglong,
    base: cython.longlong = 0,
    index: cython.longlong = 0,
) -> list[Any]:
    """The whole, well-prefixed frames that follow one another from `at` and start before `stop`.

    Gives their starts, ends, indices, offsets and next offsets, or an empty list if there are none.
    `base` is the offset of `data` in its file; `index` is the first frame's, or -1.
    """
    raw: cython.p_const_uchar = data
    end: cython.Py_ssize_t = len(data)
    trailer: cython.Py_ssize_t = trailer_size(framing)
    length = cython.declare(cython.ulonglong[1], [0])
    most: cython.Py_ssize_t = min(min(stop, end) - at, MAX_BLOCK_RECORDS)
    if most <= 0:
        return []
    if len(getattr(_scratch, "starts", ())) < most:
        _scratch.starts, _scratch.ends = zeros(most), zeros(most)
    starts: cython.longlong[::1] = _scratch.starts
    ends: cython.longlong[::1] = _scratch.ends
    first: cython.Py_ssize_t = at
    count: cython.Py_ssize_t = 0
    start: cython.Py_ssize_t
    with cython.nogil:
        while at < stop and at < end and count < most:
            start = payload_start(raw, at, end, framing, length)
            if start < 0 or length[0] > max_size:
                break
            if cython.cast(cython.Py_ssize_t, length[0]) > end - start - trailer:
                break
            at = start + cython.cast(cython.Py_ssize_t, length[0])
            starts[count], ends[count] = start, at
            at += trailer
            count += 1
    if not count:
        return []
    columns = [_scratch.starts[:count], *[_scratch.ends[:count] for _ in range(4)]]
    indices: cython.longlong[::1] = columns[2]
    offsets: cython.longlong[::1] = columns[3]
    next_offsets: cython.longlong[::1] = columns[4]
    row: cython.Py_ssize_t
    for row in range(count):
        indices[row] = index + row if index >= 0 else -1
    for row in range(count):
        next_offsets[row] += base + trailer
    offsets[0] = base + first
    for row in range(1, count):
        offsets[row] = next_offsets[row - 1]
    return columns


def payload_holds(data: bytes, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> bool:
    """Whether the TFRecord payload `data[start:end]` agrees with the checksum after it."""
    return trailer_holds(memoryview(data)[start:end], data, end)


def trailer_holds(payload: Any, data: bytes, at: cython.Py_ssize_t) -> bool:
    """Whether the checksum at `data[at:]` is this payload's."""
    return masked(crc32c(payload)) == load32(data, at)


def all_payloads_hold(
    data: bytes,
    starts: cython.const[cython.longlong][::1],
    ends: cython.const[cython.longlong][::1],
) -> bool:
    """Check adjoining TFRecord frames with one checksum over a patched copy of them.

    A CRC register that is fed its own value becomes zero, and zeros keep it there. So each header
    is zeroed, the bytes after it are inverted (a CRC starts from ones), and each trailer is
    replaced by the register that it promises. The register ends at zero if every record is right,
    and one wrong record leaves it non-zero to the end.
    """
    first: cython.Py_ssize_t = starts[0] - HEADER
    count: cython.Py_ssize_t = len(ends)
    last: cython.Py_ssize_t = ends[count - 1] + TRAILER
    raw: cython.p_const_uchar = data
    copy = getattr(_scratch, "copy", b"")
    if len(copy) < last - first:
        copy = bytearray(last - first)
        if last - first <= LARGEST_SCRATCH:
            _scratch.copy = copy
    out: cython.p_uchar = copy
    row: cython.Py_ssize_t
    start: cython.Py_ssize_t
    end: cython.Py_ssize_t
    size: cython.Py_ssize_t
    copied: cython.Py_ssize_t = 0
    with cython.nogil:
        for row in range(count):
            start = starts[row] - first
            end = ends[row] - first
            if end + TRAILER > copied:  # in stretches that stay in the nearest cache
                size = min(max(end + TRAILER - copied, COPY_STEP), last - first - copied)
                copied = copy_bytes(out, copied, raw, first + copied, size)
            store32(out, end, unmasked(load32(out, end)) ^ ONES)
            store32(out, start - 12, 0)
            store32(out, start - 8, 0)
            store32(out, start - 4, 0)
            store32(out, start, load32(out, start) ^ ONES)
    return crc32c(memoryview(copy)[: last - first], ONES) == ONES


def count_intact(data: bytes, starts: Any, ends: Any) -> int:
    """How many of these adjoining TFRecord frames come before the first with a wrong checksum."""
    count: cython.Py_ssize_t = len(starts)
    row: cython.Py_ssize_t
    small = ends[count - 1] - starts[0] < LARGE_RECORD * count
    if small and all_payloads_hold(data, starts, ends):
        return count
    for row in range(count):
        if not payload_holds(data, starts[row], ends[row]):
            return row
    return count


def find_header(data: bytes, at: cython.Py_ssize_t, stop: cython.longlong = 1 << 62) -> int:
    """The first place in `data[at:stop]` that holds a TFRecord header, or -1."""
    raw: cython.p_const_uchar = data
    last: cython.Py_ssize_t = min(len(data), stop) - HEADER
    with cython.nogil:
        # No record is a terabyte long, which rules out most places without a checksum.
        while at <= last and not (load32(raw, at + 4) < 256 and header_holds(raw, at)):
            at += 1
    return at if at <= last else -1


def end_by_checksum(data: bytes, at: cython.Py_ssize_t, stop: cython.Py_ssize_t) -> int:
    """Where the TFRecord frame at `at` ends, going by its payload's checksum alone; or -1.

    The places tried are `stop` and, before it, each header that does not follow a frame.
    """
    view = memoryview(data)
    summed: cython.Py_ssize_t = at + HEADER
    end: cython.Py_ssize_t = summed + TRAILER
    crc = 0
    while end <= stop:
        end = find_header(data, end, stop)
        end = stop if end < 0 else end
        crc = crc32c(view[summed : end - TRAILER], crc)
        summed = end - TRAILER
        if masked(crc) == load32(data, summed):
            return end
        while end <= stop - HEADER and header_holds(data, end):
            if load64(data, end) > cython.cast(cython.ulonglong, stop - end):
                break
            end += HEADER + cython.cast(cython.Py_ssize_t, load64(data, end)) + TRAILER
        end += 1
    return -1


def length_from_checksum(data: bytes, at: cython.Py_ssize_t) -> int:
    """The one length under 2**32 that fits the checksum of the header at `at`."""
    state: cython.uint = unmasked(load32(data, at + 8)) ^ ONES
    for _ in range(64):  # run the register backwards over the eight bytes
        state = ((state ^ CASTAGNOLI) << 1 | 1) & ONES if state >> 31 else state << 1
    return state ^ ONES


def header_for(length: int) -> bytes:
    stated = length.to_bytes(8, "little")
    return stated + int(masked(crc32c(stated))).to_bytes(4, "little")
