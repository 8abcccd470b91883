# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""Simple chunks, many at a time. A body is a codec, the records' sizes, and their bytes.

Each of the last two is a *part*. A table of parts has three numbers for each: where its stored
bytes start and end, and its decoded size. Malformed bytes are a `ValueError`.
"""

from array import array
from typing import Any

import cython

from pbstream.formats.riegeli.layout_inline import (
    BODY,
    COUNT,
    DECODED,
    KIND,
    PLAIN,
    SIMPLE,
    SIZE,
    WIDTH,
)
from pbstream.wire.bytes_inline import copy_bytes, store_varint
from pbstream.wire.wire_inline import read_span, read_varint

LONGEST_VARINT = cython.declare(cython.const[cython.int], 10)


def run_length(bodies: bytearray, table: Any, first: cython.Py_ssize_t) -> int:
    """How many chunks from this one on are simple, have records, and share a codec."""
    cells: cython.const[cython.longlong][::1] = table
    raw: cython.p_uchar = bodies
    at: cython.Py_ssize_t = first * WIDTH
    while at < len(cells) and cells[at + KIND] == SIMPLE and cells[at + SIZE] and cells[at + COUNT]:
        if raw[cells[at + BODY]] != raw[cells[first * WIDTH + BODY]]:
            break
        at += WIDTH
    return at // WIDTH - first


@cython.cfunc
def _part(
    raw: cython.p_const_uchar, start: cython.Py_ssize_t, end: cython.Py_ssize_t, codec: cython.int
) -> tuple[cython.Py_ssize_t, cython.longlong]:
    """Where a part's stored bytes start, and its decoded size."""
    size: cython.ulonglong = end - start
    if start >= 0 and codec != PLAIN:
        start, size = read_varint(raw, start, end)
    if start < 0 or size >> 62:
        raise ValueError("a length in it is malformed")
    return start, cython.cast(cython.longlong, size)


@cython.cfunc
def _values(
    raw: cython.p_const_uchar,
    body: cython.Py_ssize_t,
    end: cython.Py_ssize_t,
    size: cython.longlong,
) -> cython.Py_ssize_t:
    start, decoded = _part(raw, read_span(raw, body + 1, end)[1], end, raw[body])
    if decoded != size:
        raise ValueError("its records do not have the size that its header states")
    return start


def lone_value(body: bytearray, size: cython.longlong) -> int:
    """Where the stored bytes of a chunk's records start."""
    if not body:
        raise ValueError("it is empty")
    return _values(body, 0, len(body), size)


def parts_of(bodies: bytearray, table: Any) -> tuple[Any, Any]:
    """The parts of a run that hold sizes, and those that hold records.

    The size of a chunk's only record is in its header, so that part is left out.
    """
    cells: cython.const[cython.longlong][::1] = table
    raw: cython.p_uchar = bodies
    chunks: cython.Py_ssize_t = len(cells) // WIDTH
    size_parts, value_parts = array("q", (0,)) * (3 * chunks), array("q", (0,)) * (3 * chunks)
    sizes: cython.longlong[::1] = size_parts
    values: cython.longlong[::1] = value_parts
    filled: cython.Py_ssize_t = 0
    chunk: cython.Py_ssize_t
    for chunk in range(chunks):
        at: cython.Py_ssize_t = chunk * WIDTH
        body: cython.Py_ssize_t = cells[at + BODY]
        end: cython.Py_ssize_t = body + cells[at + SIZE]
        values[3 * chunk] = _values(raw, body, end, cells[at + DECODED])
        values[3 * chunk + 1], values[3 * chunk + 2] = end, cells[at + DECODED]
        if cells[at + COUNT] > 1:
            start, end = read_span(raw, body + 1, end)
            start, size = _part(raw, start, end, raw[body])
            if not cells[at + COUNT] <= size <= cells[at + COUNT] * LONGEST_VARINT:
                raise ValueError("it does not have a size for each record")
            sizes[filled], sizes[filled + 1], sizes[filled + 2] = start, end, size
            filled += 3
    return size_parts[:filled], value_parts


def joined(bodies: bytearray, parts: cython.const[cython.longlong][::1]) -> tuple[bytearray, int]:
    """The parts' stored bytes end to end, and their decoded size."""
    raw: cython.p_uchar = bodies
    size: cython.Py_ssize_t = 0
    decoded: cython.longlong = 0
    part: cython.Py_ssize_t
    for part in range(len(parts) // 3):
        size += parts[3 * part + 1] - parts[3 * part]
        decoded += parts[3 * part + 2]
    result = bytearray(size)
    out: cython.p_uchar = result
    size = 0
    with cython.nogil:
        for part in range(len(parts) // 3):
            size = copy_bytes(
                out, size, raw, parts[3 * part], parts[3 * part + 1] - parts[3 * part]
            )
    return result, decoded


def edges_of(sizes: bytes, table: Any) -> Any:
    """Where each record of a run starts in the joined records, and then where the last ends."""
    cells: cython.const[cython.longlong][::1] = table
    raw: cython.p_const_uchar = sizes
    row: cython.Py_ssize_t = 0
    at: cython.Py_ssize_t = 0
    chunk: cython.Py_ssize_t
    size: cython.ulonglong
    for chunk in range(len(cells) // WIDTH):
        row += cells[chunk * WIDTH + COUNT]
    result = array("q", (0,)) * (row + 1)
    edges: cython.longlong[::1] = result
    row = 0
    for chunk in range(len(cells) // WIDTH):
        last: cython.Py_ssize_t = row + cells[chunk * WIDTH + COUNT]
        end: cython.longlong = edges[row] + cells[chunk * WIDTH + DECODED]
        if last == row + 1:
            edges[last], row = end, last
        while row < last:
            at, size = read_varint(raw, at, len(sizes))
            if at < 0 or size > cython.cast(cython.ulonglong, end - edges[row]):
                break
            edges[row + 1] = edges[row] + size
            row += 1
        if row < last or edges[last] != end:
            raise ValueError("its records' sizes do not add up")
    if at != len(sizes):
        raise ValueError("it has more sizes than records")
    return result


def sizes_of(
    starts: cython.const[cython.longlong][::1], ends: cython.const[cython.longlong][::1]
) -> bytes:
    """The records' sizes, as a chunk holds them."""
    result = bytearray(len(starts) * LONGEST_VARINT)
    out: cython.p_uchar = result
    at: cython.Py_ssize_t = 0
    row: cython.Py_ssize_t
    for row in range(len(starts)):
        at = store_varint(out, at, ends[row] - starts[row])
    return bytes(result[:at])
