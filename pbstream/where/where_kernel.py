# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""What neither Arrow nor NumPy has: XXH64, and Python's integer arithmetic with faults by row.

Integers are worked on as a sign and a 64-bit magnitude, which covers int64 and uint64 alike.
Byte strings are a buffer with starts and ends, so that one can be used many times uncopied.
"""

import cython

from pbstream.wire.bytes_inline import load32, load64

ADD = cython.declare(cython.int, 0)
SUBTRACT = cython.declare(cython.int, 1)
MULTIPLY = cython.declare(cython.int, 2)
FLOOR_DIVIDE = cython.declare(cython.int, 3)
MODULO = cython.declare(cython.int, 4)
OPERATORS = {"+": ADD, "-": SUBTRACT, "*": MULTIPLY, "//": FLOOR_DIVIDE, "%": MODULO}

IS_SIGNED = cython.declare(cython.uchar, 0)
IS_UNSIGNED = cython.declare(cython.uchar, 1)
HAS_NO_VALUE = cython.declare(cython.uchar, 2)
OVERFLOWS = cython.declare(cython.uchar, 3)
SIGNED, UNSIGNED, OVERFLOW = IS_SIGNED, IS_UNSIGNED, OVERFLOWS

ALL_BITS = cython.declare(cython.ulonglong, 0xFFFFFFFFFFFFFFFF)
TOP_BIT = cython.declare(cython.ulonglong, 0x8000000000000000)
PRIME_1 = cython.declare(cython.ulonglong, 0x9E3779B185EBCA87)
PRIME_2 = cython.declare(cython.ulonglong, 0xC2B2AE3D27D4EB4F)
PRIME_3 = cython.declare(cython.ulonglong, 0x165667B19E3779F9)
PRIME_4 = cython.declare(cython.ulonglong, 0x85EBCA77C2B2AE63)
PRIME_5 = cython.declare(cython.ulonglong, 0x27D4EB2F165667C5)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def negated(value: cython.ulonglong) -> cython.ulonglong:
    return (~value + 1) & ALL_BITS


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def rotated(value: cython.ulonglong, bits: cython.int) -> cython.ulonglong:
    value &= ALL_BITS
    return (value << bits | value >> (64 - bits)) & ALL_BITS


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def mixed(lane: cython.ulonglong, word: cython.ulonglong) -> cython.ulonglong:
    return rotated(lane + word * PRIME_2, 31) * PRIME_1 & ALL_BITS


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def merged(state: cython.ulonglong, lane: cython.ulonglong) -> cython.ulonglong:
    return ((state ^ mixed(0, lane)) * PRIME_1 + PRIME_4) & ALL_BITS


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def xxh64(
    data: cython.p_const_uchar, at: cython.Py_ssize_t, end: cython.Py_ssize_t
) -> cython.ulonglong:
    size: cython.ulonglong = end - at
    state: cython.ulonglong = PRIME_5
    a: cython.ulonglong = (PRIME_1 + PRIME_2) & ALL_BITS
    b: cython.ulonglong = PRIME_2
    c: cython.ulonglong = 0
    d: cython.ulonglong = negated(PRIME_1)
    if size >= 32:
        while end - at >= 32:
            a = mixed(a, load64(data, at))
            b = mixed(b, load64(data, at + 8))
            c = mixed(c, load64(data, at + 16))
            d = mixed(d, load64(data, at + 24))
            at += 32
        state = rotated(a, 1) + rotated(b, 7) + rotated(c, 12) + rotated(d, 18)
        state = merged(merged(merged(merged(state, a), b), c), d)
    state += size
    while end - at >= 8:
        state = rotated(state ^ mixed(0, load64(data, at)), 27) * PRIME_1 + PRIME_4
        at += 8
    if end - at >= 4:
        state = rotated(state ^ load32(data, at) * PRIME_1, 23) * PRIME_2 + PRIME_3
        at += 4
    while at < end:
        state = rotated(state ^ data[at] * PRIME_5, 11) * PRIME_1
        at += 1
    state &= ALL_BITS
    state = (state ^ state >> 33) * PRIME_2 & ALL_BITS
    state = (state ^ state >> 29) * PRIME_3 & ALL_BITS
    return state ^ state >> 32


def hash_spans(
    data: cython.const[cython.uchar][::1],
    starts: cython.const[cython.longlong][::1],
    ends: cython.const[cython.longlong][::1],
    out: cython.longlong[::1],
) -> None:
    """The low 63 bits of each span's XXH64."""
    pointer: cython.p_const_uchar = cython.address(data[0]) if cython.compiled else data
    row: cython.Py_ssize_t
    with cython.nogil:
        for row in range(len(out)):
            out[row] = xxh64(pointer, starts[row], ends[row]) & (TOP_BIT - 1)


def order_spans(
    left: cython.const[cython.uchar][::1],
    left_starts: cython.const[cython.longlong][::1],
    left_ends: cython.const[cython.longlong][::1],
    right: cython.const[cython.uchar][::1],
    right_starts: cython.const[cython.longlong][::1],
    right_ends: cython.const[cython.longlong][::1],
    out: cython.longlong[::1],
) -> None:
    """For each pair of spans, a number with the sign of their difference in byte order."""
    row: cython.Py_ssize_t
    here: cython.Py_ssize_t
    there: cython.Py_ssize_t
    with cython.nogil:
        for row in range(len(out)):
            here, there = left_starts[row], right_starts[row]
            while here < left_ends[row] and there < right_ends[row] and left[here] == right[there]:
                here += 1
                there += 1
            if here < left_ends[row] and there < right_ends[row]:
                out[row] = left[here] - right[there]
            else:
                out[row] = (left_ends[row] - here) - (right_ends[row] - there)


def calculate(
    operator: cython.int,
    left: cython.const[cython.ulonglong][::1],
    left_signed: cython.bint,
    right: cython.const[cython.ulonglong][::1],
    right_signed: cython.bint,
    out: cython.ulonglong[::1],
    outcomes: cython.uchar[::1],
) -> None:
    """One of `OPERATORS` on each pair. An outcome says how to read the result's bits, if at all."""
    row: cython.Py_ssize_t
    a: cython.ulonglong
    b: cython.ulonglong
    size: cython.ulonglong
    a_negative: cython.bint
    b_negative: cython.bint
    negative: cython.bint
    lost: cython.bint
    with cython.nogil:
        for row in range(len(out)):
            a_negative = left_signed and left[row] >= TOP_BIT
            b_negative = right_signed and right[row] >= TOP_BIT
            a = negated(left[row]) if a_negative else left[row]
            b = negated(right[row]) if b_negative else right[row]
            negative = a_negative != b_negative
            lost = False
            if operator <= SUBTRACT:
                if negative == (operator == SUBTRACT):
                    size = (a + b) & ALL_BITS
                    lost = size < a
                    negative = a_negative
                else:
                    size = a - b if a >= b else b - a
                    negative = a_negative == (a >= b)
            elif operator == MULTIPLY:
                size = a * b & ALL_BITS
                lost = (a | b) >> 32 != 0 and a != 0 and size // a != b
            elif b == 0:
                outcomes[row] = HAS_NO_VALUE
                continue
            elif operator == FLOOR_DIVIDE:
                size = a // b
                if negative and a % b != 0:
                    size += 1
            else:
                size = a % b
                if negative and size != 0:
                    size = b - size
                negative = b_negative

            if negative and size != 0:
                out[row] = negated(size)
                outcomes[row] = OVERFLOWS if lost or size > TOP_BIT else IS_SIGNED
            elif left_signed and right_signed:
                out[row] = size
                outcomes[row] = OVERFLOWS if lost or size >= TOP_BIT else IS_SIGNED
            else:
                out[row] = size
                outcomes[row] = OVERFLOWS if lost else IS_UNSIGNED


def divide(
    left: cython.const[cython.ulonglong][::1],
    left_signed: cython.bint,
    right: cython.const[cython.ulonglong][::1],
    right_signed: cython.bint,
    out: cython.double[::1],
) -> None:
    """Integer `/`, rounded once as in Python. Rows with a zero divisor are left as they are."""
    row: cython.Py_ssize_t
    a_negative: cython.bint
    b_negative: cython.bint
    result: cython.double
    with cython.nogil:
        for row in range(len(out)):
            if right[row] != 0:
                a_negative = left_signed and left[row] >= TOP_BIT
                b_negative = right_signed and right[row] >= TOP_BIT
                result = ratio(
                    negated(left[row]) if a_negative else left[row],
                    negated(right[row]) if b_negative else right[row],
                )
                out[row] = -result if a_negative != b_negative else result


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def ratio(a: cython.ulonglong, b: cython.ulonglong) -> cython.double:
    if a == 0 or (a | b) >> 53 == 0:
        return cython.cast(cython.double, a) / cython.cast(cython.double, b)
    # Long division to 55 bits, the last of them sticky, so that the conversion rounds correctly.
    quotient: cython.ulonglong = a // b
    rest: cython.ulonglong = a % b
    scale: cython.double = 1.0
    while quotient >> 54 == 0:
        quotient <<= 1
        scale *= 0.5
        if rest >= b - rest:
            rest -= b - rest
            quotient += 1
        else:
            rest += rest
    if rest != 0:
        quotient |= 1
    return cython.cast(cython.double, quotient) * scale
