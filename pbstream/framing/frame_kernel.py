# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""Put frames round the records of a block."""

import cython
from crc32c import crc32c

from pbstream.framing.tfrecord_inline import (
    DELIMITED,
    FIELD,
    FIXED32BE,
    FIXED32LE,
    FIXED64LE,
    HEADER,
    LINES,
    TFRECORD,
    TRAILER,
    masked,
    short_crc,
    swapped,
)
from pbstream.wire.bytes_inline import copy_bytes, store32, store_varint, varint_size

SHORT_PAYLOAD = cython.declare(cython.Py_ssize_t, 512)
FIELD_TAG = cython.declare(cython.uchar, 0x0A)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def frame_size(size: cython.Py_ssize_t, framing: cython.int) -> cython.Py_ssize_t:
    if framing == TFRECORD:
        return HEADER + size + TRAILER
    if framing in (DELIMITED, FIELD):
        return (framing == FIELD) + varint_size(size) + size
    if framing in (FIXED32LE, FIXED32BE):
        return 4 + size
    if framing == FIXED64LE:
        return 8 + size
    return size + (framing == LINES)


def fit(
    starts: cython.const[cython.longlong][::1],
    ends: cython.const[cython.longlong][::1],
    framing: cython.int,
    budget: cython.longlong,
) -> tuple[int, int]:
    """How many of the first records fit in `budget` bytes when framed, and the bytes they take."""
    total: cython.longlong = 0
    size: cython.Py_ssize_t
    row: cython.Py_ssize_t
    for row in range(len(starts)):
        size = frame_size(ends[row] - starts[row], framing)
        if size > budget - total:
            return row, total
        total += size
    return len(starts), total


def first_longer(
    starts: cython.const[cython.longlong][::1],
    ends: cython.const[cython.longlong][::1],
    limit: cython.longlong,
) -> int:
    """The first row whose record is longer than `limit`, or -1."""
    row: cython.Py_ssize_t
    for row in range(len(starts)):
        if ends[row] - starts[row] > limit:
            return row
    return -1


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def store_prefix(
    out: cython.p_uchar, at: cython.Py_ssize_t, size: cython.Py_ssize_t, framing: cython.int
) -> cython.Py_ssize_t:
    length: cython.uint = cython.cast(cython.uint, size)
    if framing == TFRECORD:
        store32(out, at, length)
        store32(out, at + 4, 0)
        store32(out, at + 8, masked(short_crc(out, at, at + 8)))
        return at + HEADER
    if framing == FIELD:
        out[at] = FIELD_TAG
        return store_varint(out, at + 1, size)
    if framing == DELIMITED:
        return store_varint(out, at, size)
    if framing in (FIXED32LE, FIXED32BE):
        store32(out, at, swapped(length) if framing == FIXED32BE else length)
        return at + 4
    if framing == FIXED64LE:
        store32(out, at, length)
        store32(out, at + 4, 0)
        return at + 8
    return at


def frame_one(payload: bytes, framing: cython.int) -> bytearray:
    size: cython.Py_ssize_t = len(payload)
    result = bytearray(frame_size(size, framing))
    out: cython.p_uchar = result
    at: cython.Py_ssize_t = copy_bytes(out, store_prefix(out, 0, size, framing), payload, 0, size)
    if framing == TFRECORD:
        store32(out, at, masked(crc32c(payload)))
    return result


def frame(
    data: bytes,
    starts: cython.const[cython.longlong][::1],
    ends: cython.const[cython.longlong][::1],
    framing: cython.int,
    checksummed: cython.bint,
) -> bytearray:
    """The framed records. With `checksummed`, TFRecord frames are copied from `data`."""
    raw: cython.p_const_uchar = data
    result = bytearray(fit(starts, ends, framing, 1 << 62)[1])
    out: cython.p_uchar = result
    at: cython.Py_ssize_t = 0
    long_payloads: cython.bint = False
    row: cython.Py_ssize_t
    size: cython.Py_ssize_t
    with cython.nogil:
        for row in range(len(starts)):
            size = ends[row] - starts[row]
            if framing == TFRECORD and checksummed:
                at = copy_bytes(out, at, raw, starts[row] - HEADER, HEADER + size + TRAILER)
                continue
            at = copy_bytes(out, store_prefix(out, at, size, framing), raw, starts[row], size)
            if framing == LINES:
                out[at] = 10
                at += 1
            elif framing == TFRECORD:
                if size <= SHORT_PAYLOAD:
                    store32(out, at, masked(short_crc(raw, starts[row], ends[row])))
                else:
                    long_payloads = True
                at += TRAILER
    if long_payloads:
        view = memoryview(data)
        at = 0
        for row in range(len(starts)):
            size = ends[row] - starts[row]
            at += HEADER + size + TRAILER
            if size > SHORT_PAYLOAD:
                store32(out, at - TRAILER, masked(crc32c(view[starts[row] : ends[row]])))
    return result
