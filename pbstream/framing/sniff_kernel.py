# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""Tell whether bytes are protobuf, with no schema."""

import cython

from pbstream.wire.wire_inline import DELIMITED, START_GROUP, read_tag, read_varint, skip_field

LONGEST_SCALAR_FIELD = cython.declare(cython.Py_ssize_t, 15)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def fields_end(
    data: cython.p_const_uchar, at: cython.Py_ssize_t, end: cython.Py_ssize_t
) -> cython.Py_ssize_t:
    """The end of the whole, well-formed fields that follow one another from `at`."""
    after: cython.Py_ssize_t
    tag: cython.uint
    while at < end:
        after, tag = read_tag(data, at, end)
        if after >= 0:
            after = skip_field(data, after, end, tag, 0)
        if after < 0:
            break
        at = after
    return at


def tally(
    data: bytes,
    starts: cython.const[cython.longlong][::1],
    ends: cython.const[cython.longlong][::1],
) -> tuple[int, int, int]:
    """How many records are empty, how many malformed, and how many are filled before any is."""
    raw: cython.p_const_uchar = data
    empty: cython.Py_ssize_t = 0
    malformed: cython.Py_ssize_t = 0
    leading: cython.Py_ssize_t = 0
    row: cython.Py_ssize_t
    for row in range(len(starts)):
        if starts[row] == ends[row]:
            empty += 1
        elif fields_end(raw, starts[row], ends[row]) != ends[row]:
            malformed += 1
        elif not malformed:
            leading += 1
    return empty, malformed, leading


def first_malformed(
    data: bytes,
    starts: cython.const[cython.longlong][::1],
    ends: cython.const[cython.longlong][::1],
    row: cython.Py_ssize_t,
) -> int:
    """The first record from `row` on that is not well-formed, or else their count."""
    raw: cython.p_const_uchar = data
    while row < len(starts) and fields_end(raw, starts[row], ends[row]) == ends[row]:
        row += 1
    return row


def could_begin(data: bytes, start: cython.Py_ssize_t, length: cython.Py_ssize_t) -> bool:
    """Whether `data[start:]` could be the beginning of a message of `length` bytes."""
    raw: cython.p_const_uchar = data
    end: cython.Py_ssize_t = len(data)
    at: cython.Py_ssize_t = fields_end(raw, start, end)
    tag: cython.uint
    size: cython.ulonglong
    if end - at < LONGEST_SCALAR_FIELD:
        return True
    at, tag = read_tag(raw, at, end)
    if at < 0 or tag & 7 != DELIMITED:
        return at >= 0 and tag & 7 == START_GROUP
    at, size = read_varint(raw, at, end)
    return at >= 0 and size <= cython.cast(cython.ulonglong, start + length - at)
