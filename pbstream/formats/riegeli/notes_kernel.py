# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""The small messages in which a file describes itself. Malformed bytes are a `ValueError`."""

from array import array
from typing import Any

import cython

from pbstream.framing.varint_kernel import varint
from pbstream.wire.bytes_inline import store_varint
from pbstream.wire.wire_inline import (
    DELIMITED,
    VARINT,
    read_span,
    read_tag,
    read_varint,
    skip_field,
)

ENTRY_FIELDS = cython.declare(cython.const[cython.int], 3)
LONGEST_ENTRY = cython.declare(cython.const[cython.int], 33)


def field(number: int, value: Any) -> bytes:
    """A field that holds a whole number or bytes."""
    if isinstance(value, bytes):
        return varint(number << 3 | DELIMITED) + varint(len(value)) + value
    return varint(number << 3 | VARINT) + varint(value)


def fields_of(message: bytes, number: cython.uint, kind: Any) -> list[Any]:
    """The values of a field that holds this kind: `int` or `bytes`."""
    wanted: cython.uint = number << 3 | (VARINT if kind is int else DELIMITED)
    end: cython.Py_ssize_t = len(message)
    at: cython.Py_ssize_t = 0
    found: list[Any] = []
    while at < end:
        start, tag = read_tag(message, at, end)
        at = skip_field(message, start, end, tag, 0) if start >= 0 else start
        if at < 0:
            raise ValueError("a message in it is malformed")
        if tag == wanted and kind is int:
            found.append(read_varint(message, start, end)[1])
        elif tag == wanted:
            found.append(message[read_span(message, start, end)[0] : at])
    return found


def read_entries(
    data: bytes,
    starts: cython.const[cython.longlong][::1],
    ends: cython.const[cython.longlong][::1],
) -> tuple[Any, Any]:
    """Each chunk's offset and count of records, from the entries of an ArrayRecord footer."""
    raw: cython.p_const_uchar = data
    offset_array, count_array = array("q", (0,)) * len(starts), array("q", (0,)) * len(starts)
    offsets: cython.longlong[::1] = offset_array
    counts: cython.longlong[::1] = count_array
    row: cython.Py_ssize_t
    at: cython.Py_ssize_t
    tag: cython.uint
    value: cython.ulonglong
    for row in range(len(starts)):
        at = starts[row]
        while at < ends[row]:
            at, tag = read_tag(raw, at, ends[row])
            if at >= 0:
                at, value = read_varint(raw, at, ends[row])
            if at < 0 or tag & 7 != VARINT or value >> 62:
                raise ValueError("an entry in it is malformed")
            if tag >> 3 == 1:
                offsets[row] = value
            elif tag >> 3 == ENTRY_FIELDS:
                counts[row] = value
        if not counts[row] or offsets[row] <= (offsets[row - 1] if row else 0):
            raise ValueError("its entries are out of order")
    return offset_array, count_array


def write_entries(
    offsets: cython.const[cython.longlong][::1], sizes: cython.const[cython.longlong][::1]
) -> tuple[bytes, Any]:
    """The footer's entries for chunks of one record each, end to end, and their edges."""
    result, edge_array = bytearray(len(sizes) * LONGEST_ENTRY), array("q", (0,)) * (len(sizes) + 1)
    out: cython.p_uchar = result
    edges: cython.longlong[::1] = edge_array
    at: cython.Py_ssize_t = 0
    row: cython.Py_ssize_t
    for row in range(len(sizes)):
        at = store_varint(out, store_varint(out, at, 1 << 3), offsets[row])
        at = store_varint(out, store_varint(out, at, 2 << 3), sizes[row])
        at = store_varint(out, store_varint(out, at, ENTRY_FIELDS << 3), 1)
        edges[row + 1] = at
    return bytes(result[:at]), edge_array
