# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""Whole values on the wire: text, and packed varints."""

import cython

from pbstream.wire.bytes_inline import load64
from pbstream.wire.wire_inline import LOW_BITS, MALFORMED, read_varint, wrap64

LOW_SEVENS = cython.declare(cython.const[cython.ulonglong], 0x7F7F7F7F7F7F7F7F)
ONES = cython.declare(cython.const[cython.ulonglong], 0x0101010101010101)
EVEN_BYTES = cython.declare(cython.const[cython.ulonglong], 0x00FF00FF00FF00FF)
EVEN_PAIRS = cython.declare(cython.const[cython.ulonglong], 0x0000FFFF0000FFFF)
MIXER = cython.declare(cython.const[cython.ulonglong], 0x5851F42D4C957F2D)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def signed(value: cython.ulonglong) -> cython.longlong:
    """The two's complement reading of 64 bits."""
    if cython.compiled:
        return cython.cast(cython.longlong, value)
    else:  # noqa: RET505 (Cython drops only a dead branch)
        return value - (value >> 63 << 64)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def signed32(value: cython.ulonglong) -> cython.longlong:
    """The two's complement reading of the low 32 bits."""
    return cython.cast(cython.longlong, value & LOW_BITS) - cython.cast(
        cython.longlong, (value >> 31 & 1) << 32
    )


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def mix(state: cython.ulonglong, word: cython.ulonglong) -> cython.ulonglong:
    """One step of a hash, whose high bits are the good ones."""
    return wrap64((state ^ state >> 32 ^ word) * MIXER)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def is_text(
    data: cython.p_const_uchar,
    at: cython.Py_ssize_t,
    end: cython.Py_ssize_t,
    limit: cython.Py_ssize_t,
) -> cython.bint:
    """`is_utf8`, quick for ASCII, given that `data` may be looked at up to `limit`."""
    while end - at >= 8 and not load64(data, at) & ONES << 7:
        at += 8
    if end - at < 8 <= limit - at and not wrap64(
        (load64(data, at) & ONES << 7) << 1 << 63 - 8 * (end - at)
    ):
        return True
    return is_utf8(data, at, end)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def has_controls(
    data: cython.p_const_uchar, at: cython.Py_ssize_t, end: cython.Py_ssize_t
) -> cython.bint:
    """Whether there is an ASCII control character other than white space and escape."""
    step: cython.Py_ssize_t
    byte: cython.uchar
    found: cython.uchar = 0
    for step in range(at, end):  # with no branch, so that C compilers vectorise it
        byte = data[step]
        found |= (byte < 9) | (byte > 13) & (byte < 32) & (byte != 27)
    return found != 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def is_utf8(
    data: cython.p_const_uchar, at: cython.Py_ssize_t, end: cython.Py_ssize_t
) -> cython.bint:
    lead: cython.int
    size: cython.Py_ssize_t
    step: cython.Py_ssize_t
    while at < end:
        if end - at >= 8 and not load64(data, at) & ONES << 7:
            at += 8
            continue
        lead = data[at]
        if lead < 0x80:
            at += 1
            continue
        size = 2 if lead < 0xE0 else 3 if lead < 0xF0 else 4
        if lead < 0xC2 or lead > 0xF4 or size > end - at:
            return False
        # The second byte gives away overlong forms, surrogates and what lies past U+10FFFF.
        if data[at + 1] < (0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80):
            return False
        if data[at + 1] > (0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF):
            return False
        for step in range(2, size):
            if data[at + step] & 0xC0 != 0x80:
                return False
        at += size
    return True


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def read_padded_varint(
    data: cython.p_const_uchar,
    at: cython.Py_ssize_t,
    end: cython.Py_ssize_t,
    limit: cython.Py_ssize_t,
) -> tuple[cython.Py_ssize_t, cython.ulonglong]:
    """`read_varint` without a loop, given that `data` may be looked at up to `limit`."""
    if at < end and data[at] < 0x80:
        return at + 1, data[at]
    return read_long_varint(data, at, end, limit)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def read_long_varint(
    data: cython.p_const_uchar,
    at: cython.Py_ssize_t,
    end: cython.Py_ssize_t,
    limit: cython.Py_ssize_t,
) -> tuple[cython.Py_ssize_t, cython.ulonglong]:
    """A function of its own, so that C compilers inline the one-byte case by itself."""
    word: cython.ulonglong
    stops: cython.ulonglong
    if limit - at < 8:
        return read_varint(data, at, end)
    word = load64(data, at)
    stops = ~word & ONES << 7
    if not stops:
        return read_varint(data, at, end)
    stops ^= stops - 1  # all the bits of the varint's bytes
    at += cython.cast(cython.Py_ssize_t, wrap64((stops & ONES) * ONES) >> 56)
    word &= stops & LOW_SEVENS
    word = word & EVEN_BYTES | (word & ~EVEN_BYTES) >> 1
    word = word & EVEN_PAIRS | (word & ~EVEN_PAIRS) >> 2
    return at if at <= end else MALFORMED, word & LOW_BITS | word >> 32 << 28


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def count_varints(
    data: cython.p_const_uchar, start: cython.Py_ssize_t, end: cython.Py_ssize_t
) -> cython.Py_ssize_t:
    """How many varints fill `data[start:end]`; negative if one is cut or longer than ten bytes."""
    at: cython.Py_ssize_t = start
    carried: cython.Py_ssize_t = 0
    run: cython.Py_ssize_t = 0
    maybe_long: cython.bint = False
    more: cython.ulonglong
    if start < end and data[end - 1] > 0x7F:
        return MALFORMED
    while end - at >= 8:
        more = load64(data, at) >> 7 & ONES
        carried += wrap64(more * ONES) >> 56
        # Ten carrying bytes in a row cover half of a word, unless they reach past the last word.
        maybe_long |= (more & LOW_BITS == ONES >> 32) | (more >> 32 == ONES >> 32)
        at += 8
    while at < end:
        carried += data[at] >> 7
        at += 1
    if carried >= 10:
        for at in range(start if maybe_long else max(start, end - 12), end):
            run = (run + 1) * (data[at] >> 7)
            if run >= 10:
                return MALFORMED
    return end - start - carried


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def unpack_varints(
    out: cython.p_ulonglong,
    first: cython.Py_ssize_t,
    count: cython.Py_ssize_t,
    data: cython.p_const_uchar,
    start: cython.Py_ssize_t,
    end: cython.Py_ssize_t,
) -> cython.void:
    """Decode what `count_varints` has counted into `out[first:first + count]`."""
    at: cython.Py_ssize_t
    item: cython.Py_ssize_t = first + count
    value: cython.ulonglong = 0
    carries: cython.longlong
    if count == end - start:
        for at in range(count):
            out[first + at] = data[start + at]
        return
    # Backwards, a varint is its last byte and then shifts by seven. So no branch hangs on the data.
    for at in range(end - 1, start - 1, -1):
        carries = data[at] >> 7
        value = wrap64(value << 7 & cython.cast(cython.ulonglong, -carries)) | data[at] & 0x7F
        item += carries - 1
        out[item] = value
