# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""The per-record loops behind `Block`."""

from array import array
from typing import Any

import cython

from pbstream.wire.bytes_inline import copy_bytes


def zeros(count: cython.Py_ssize_t) -> Any:
    return array("q", (0,)) * count


def counting(first: cython.longlong, count: cython.Py_ssize_t) -> Any:
    """The `count` numbers from `first` on."""
    result = zeros(count)
    out: cython.longlong[::1] = result
    step: cython.Py_ssize_t
    for step in range(count):
        out[step] = first + step
    return result


def shifted(values: cython.const[cython.longlong][::1], by: cython.longlong) -> Any:
    """`values + by`. A negative number means unknown, in both and in the result."""
    result = zeros(len(values))
    out: cython.longlong[::1] = result
    step: cython.Py_ssize_t
    for step in range(len(values)):
        out[step] = -1 if by < 0 or values[step] < 0 else values[step] + by
    return result


def gather(values: cython.const[cython.longlong][::1], rows: Any) -> Any:
    """`values[rows]`, for a buffer of 64-bit row numbers."""
    picks: cython.const[cython.longlong][::1] = rows
    result = zeros(len(picks))
    out: cython.longlong[::1] = result
    step: cython.Py_ssize_t
    for step in range(len(picks)):
        if not 0 <= picks[step] < len(values):
            raise IndexError(f"no row {picks[step]} in a block of {len(values)}")
        out[step] = values[picks[step]]
    return result


def cut_payloads(
    data: bytes,
    starts: cython.const[cython.longlong][::1],
    ends: cython.const[cython.longlong][::1],
) -> list[bytes]:
    raw: cython.p_const_uchar = data
    return [raw[starts[row] : ends[row]] for row in range(len(starts))]


def boundaries(payloads: list[bytes]) -> Any:
    """Where each payload starts when they are joined, and then where the last one ends."""
    result = zeros(len(payloads) + 1)
    out: cython.longlong[::1] = result
    row: cython.Py_ssize_t
    for row in range(len(payloads)):
        out[row + 1] = out[row] + len(payloads[row])
    return result


def join_records(blocks: list[Any]) -> tuple[bytes, Any]:
    """The blocks' records end to end, and their `boundaries`."""
    joined = bytearray(sum([total_size(block.starts, block.ends) for block in blocks]))
    result = zeros(sum([len(block) for block in blocks]) + 1)
    edges: cython.longlong[::1] = result
    out: cython.p_uchar = joined
    raw: cython.p_const_uchar
    starts: cython.const[cython.longlong][::1]
    ends: cython.const[cython.longlong][::1]
    at: cython.Py_ssize_t = 0
    row: cython.Py_ssize_t
    for block in blocks:
        data: bytes = block.data
        raw, starts, ends = data, block.starts, block.ends
        for row in range(len(starts)):
            edges[at + 1] = copy_bytes(out, edges[at], raw, starts[row], ends[row] - starts[row])
            at += 1
    return bytes(joined), result


def total_size(
    starts: cython.const[cython.longlong][::1], ends: cython.const[cython.longlong][::1]
) -> cython.longlong:
    total: cython.longlong = 0
    row: cython.Py_ssize_t
    for row in range(len(starts)):
        total += ends[row] - starts[row]
    return total
