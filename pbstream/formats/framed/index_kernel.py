# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""Print and parse an index: a line of offset and size, in decimal, for each record."""

from typing import Any

import cython

from pbstream.core.block_kernel import zeros

ZERO = cython.declare(cython.int, ord("0"))
SPACE = cython.declare(cython.int, ord(" "))
NEWLINE = cython.declare(cython.int, ord("\n"))
MOST_DIGITS = cython.declare(cython.Py_ssize_t, 18)  # sums of two such numbers fit 63 bits
SHORTEST_LINE = 4


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def print_before(
    out: cython.p_uchar, at: cython.Py_ssize_t, value: cython.ulonglong, separator: cython.int
) -> cython.Py_ssize_t:
    """Write a number and a separator so that they end at `at`, and return where they start."""
    at -= 1
    out[at] = separator
    while True:
        at -= 1
        out[at] = ZERO + value % 10
        value //= 10
        if not value:
            return at


def print_lines(start: cython.longlong, ends: cython.const[cython.longlong][::1]) -> Any:
    """The lines of adjoining records, the first at `start`. Digits come out backwards."""
    row: cython.Py_ssize_t = len(ends) - 1
    text = bytearray(len(ends) * 2 * (len(str(ends[row])) + 1))
    out: cython.p_uchar = text
    at: cython.Py_ssize_t = len(text)
    offset: cython.longlong
    with cython.nogil:
        while row >= 0:
            offset = ends[row - 1] if row else start
            at = print_before(out, at, ends[row] - offset, NEWLINE)
            at = print_before(out, at, offset, SPACE)
            row -= 1
    return memoryview(text)[at:]


def parse_lines(text: bytes, start: cython.longlong) -> Any:
    """Where each line's record ends. None unless they adjoin from `start` on, a line each."""
    raw: cython.p_const_uchar = text
    result = zeros(len(text) // SHORTEST_LINE + 1)
    ends: cython.longlong[::1] = result
    count: cython.Py_ssize_t = 0
    numbers: cython.Py_ssize_t = 0
    digits: cython.Py_ssize_t = 0
    value: cython.longlong = 0
    at: cython.Py_ssize_t
    for at in range(len(text)):
        if ZERO <= raw[at] < ZERO + 10 and digits < MOST_DIGITS:
            value = 10 * value + raw[at] - ZERO
            digits += 1
            continue
        if raw[at] > SPACE:
            return None
        if digits:
            numbers += 1
            if numbers == 2 and value:
                start += value
                ends[count] = start
                count += 1
            elif numbers != 1 or value != start:
                return None
            digits = value = 0
        if raw[at] == NEWLINE:
            if numbers == 1:
                return None
            numbers = 0
    return None if digits or numbers else result[:count]
