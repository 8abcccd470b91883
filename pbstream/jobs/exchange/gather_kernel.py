# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""Copy records that lie in many buffers into one."""

from typing import Any

import cython

from pbstream.core.block_kernel import zeros
from pbstream.wire.bytes_inline import copy_bytes

# A record's buffer, start, end and number.
PLACE = cython.declare(cython.Py_ssize_t, 4)


def addresses_of(buffers: list[bytes]) -> Any:
    """For `gather`, which reads the buffers without the GIL."""
    result = zeros(len(buffers))
    out: cython.longlong[::1] = result
    raw: cython.p_const_uchar
    number: cython.Py_ssize_t
    if cython.compiled:
        for number in range(len(buffers)):
            data: bytes = buffers[number]
            raw = data
            out[number] = cython.cast(cython.size_t, raw)
    return result


def gather(
    buffers: list[bytes],
    addresses: cython.const[cython.longlong][::1],
    places: cython.const[cython.longlong][::1],
    size: cython.Py_ssize_t,
    before: cython.Py_ssize_t,
    after: cython.Py_ssize_t,
) -> tuple[bytes, Any, Any]:
    """The records end to end, each with so many bytes around it, and their starts and ends.

    `size` is that of the result.
    """
    count: cython.Py_ssize_t = len(places) // PLACE
    data, new_starts, new_ends = bytearray(size), zeros(count), zeros(count)
    out: cython.p_uchar = data
    starts: cython.longlong[::1] = new_starts
    ends: cython.longlong[::1] = new_ends
    raw: cython.p_const_uchar
    at: cython.Py_ssize_t = 0
    first: cython.Py_ssize_t
    last: cython.Py_ssize_t
    row: cython.Py_ssize_t
    with cython.nogil:
        if cython.compiled:  # these loads wait for memory side by side, and the copies would not
            for row in range(count):
                raw = cython.cast(cython.p_const_uchar, addresses[places[PLACE * row]])
                first, last = places[PLACE * row + 1] - before, places[PLACE * row + 2] + after - 1
                starts[row] = raw[first] + raw[last] if first <= last else 0
        for row in range(count):
            if cython.compiled:
                raw = cython.cast(cython.p_const_uchar, addresses[places[PLACE * row]])
            else:
                raw = buffers[places[PLACE * row]]
            first = places[PLACE * row + 1] - before
            starts[row] = at + before
            at = copy_bytes(out, at, raw, first, places[PLACE * row + 2] + after - first)
            ends[row] = at - after
    return bytes(data), new_starts, new_ends
