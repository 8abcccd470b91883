# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""Checked readers of the protobuf wire format, for kernels that parse untrusted bytes.

Each reads `data[at:end]` and no further. The position it returns is negative for malformed bytes.
"""

import cython

MALFORMED = cython.declare(cython.const[cython.int], -1)
MAX_DEPTH = cython.declare(cython.const[cython.int], 100)
LOW_BITS = cython.declare(cython.const[cython.ulonglong], 0xFFFFFFFF)

VARINT = cython.declare(cython.const[cython.int], 0)
FIXED64 = cython.declare(cython.const[cython.int], 1)
DELIMITED = cython.declare(cython.const[cython.int], 2)
START_GROUP = cython.declare(cython.const[cython.int], 3)
END_GROUP = cython.declare(cython.const[cython.int], 4)
FIXED32 = cython.declare(cython.const[cython.int], 5)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def wrap64(value: cython.ulonglong) -> cython.ulonglong:
    """The low 64 bits. Integers wrap by themselves only when compiled."""
    return value & (LOW_BITS << 32 | LOW_BITS)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def read_varint(
    data: cython.p_const_uchar, at: cython.Py_ssize_t, end: cython.Py_ssize_t
) -> tuple[cython.Py_ssize_t, cython.ulonglong]:
    """The position after a varint of up to ten bytes, and its low 64 bits."""
    value: cython.ulonglong = 0
    shift: cython.int = 0
    if at < end and data[at] < 0x80:
        return at + 1, data[at]
    while at < end and shift < 70:
        value |= cython.cast(cython.ulonglong, data[at] & 0x7F) << shift
        if data[at] < 0x80:
            return at + 1, wrap64(value)
        at += 1
        shift += 7
    return MALFORMED, 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def read_tag(
    data: cython.p_const_uchar, at: cython.Py_ssize_t, end: cython.Py_ssize_t
) -> tuple[cython.Py_ssize_t, cython.uint]:
    """The position after a tag, and the tag: `number << 3 | wire type`, with a number above 0."""
    after: cython.Py_ssize_t
    tag: cython.ulonglong
    if at < end and 8 <= data[at] < 0x80:
        return at + 1, data[at]
    after, tag = read_varint(data, at, end)
    if after - at > 5 or tag < 8 or tag > LOW_BITS:
        return MALFORMED, 0
    return after, cython.cast(cython.uint, tag)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def read_span(
    data: cython.p_const_uchar, at: cython.Py_ssize_t, end: cython.Py_ssize_t
) -> tuple[cython.Py_ssize_t, cython.Py_ssize_t]:
    """Where the bytes behind a length prefix start and stop. Both are negative if malformed."""
    start: cython.Py_ssize_t
    size: cython.ulonglong
    if at < end and data[at] < 0x80 and data[at] < end - at:
        return at + 1, at + 1 + data[at]
    start, size = read_varint(data, at, end)
    if start < 0 or start - at > 5 or size > cython.cast(cython.ulonglong, end - start):
        return MALFORMED, MALFORMED
    return start, start + cython.cast(cython.Py_ssize_t, size)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def skip_field(
    data: cython.p_const_uchar,
    at: cython.Py_ssize_t,
    end: cython.Py_ssize_t,
    tag: cython.uint,
    depth: cython.int,
) -> cython.Py_ssize_t:
    """The position after the value at `at`, whose tag has been read.

    `depth` is that of the message which holds the field; a record's own is 0.
    """
    wire_type: cython.int = tag & 7
    inner: cython.uint
    if wire_type == DELIMITED:
        return read_span(data, at, end)[1]
    if wire_type == VARINT:
        return read_varint(data, at, end)[0]
    if wire_type == FIXED64:
        return at + 8 if end - at >= 8 else MALFORMED
    if wire_type == FIXED32:
        return at + 4 if end - at >= 4 else MALFORMED
    if wire_type != START_GROUP or depth >= MAX_DEPTH:
        return MALFORMED
    while at >= 0:
        at, inner = read_tag(data, at, end)
        if at < 0 or inner == tag - START_GROUP + END_GROUP:
            break
        at = skip_field(data, at, end, inner, depth + 1)
    return at
