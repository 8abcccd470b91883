# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""HighwayHash-64 under Riegeli's key.

The state is four vectors of four lanes: `v0`, `v1`, `m0` and `m1`, one after another. Lanes 0 and 1
do not meet lanes 2 and 3 until the end, so each pair goes through the data alone, in registers.
"""

import struct

import cython

from pbstream.wire.bytes_inline import copy_bytes, load64, store32
from pbstream.wire.wire_inline import LOW_BITS, wrap64

PACKET = cython.declare(cython.const[cython.int], 32)
BYTE = cython.declare(cython.const[cython.ulonglong], 0xFF)


def _first_state() -> list[int]:
    key = struct.unpack("<4Q", b"Riegeli/records\n" * 2)
    m0 = [0xDBE6D5D5FE4CCE2F, 0xA4093822299F31D0, 0x13198A2E03707344, 0x243F6A8885A308D3]
    m1 = [0x3BD39E10CB0EF593, 0xC0ACF169B5F18A8C, 0xBE5466CF34E90C6C, 0x452821E638D01377]
    v0 = [lane ^ part for lane, part in zip(m0, key, strict=True)]
    v1 = [lane ^ (part >> 32 | part << 32) % 2**64 for lane, part in zip(m1, key, strict=True)]
    return v0 + v1 + m0 + m1


FIRST_STATE = cython.declare(cython.ulonglong[16], _first_state())


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _zipped_low(low: cython.ulonglong, high: cython.ulonglong) -> cython.ulonglong:
    """Bytes 3, 12, 2, 5, 14, 1, 15 and 0 of a pair of lanes."""
    return (
        (low & BYTE << 24 | high & BYTE << 32) >> 24
        | (low & BYTE << 40 | high & BYTE << 48) >> 16
        | low & BYTE << 16
        | (low & BYTE << 8) << 32
        | (high & BYTE << 56) >> 8
        | (low & BYTE) << 56
    )


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _zipped_high(low: cython.ulonglong, high: cython.ulonglong) -> cython.ulonglong:
    """Bytes 11, 4, 10, 13, 9, 6, 8 and 7."""
    return (
        (high & BYTE << 24 | low & BYTE << 32) >> 24
        | high & BYTE << 16
        | (high & BYTE << 40) >> 16
        | (high & BYTE << 8) << 24
        | (low & BYTE << 48) >> 8
        | (high & BYTE) << 48
        | low & BYTE << 56
    )


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _absorb(
    state: cython.p_ulonglong,
    data: cython.p_const_uchar,
    start: cython.Py_ssize_t,
    packets: cython.Py_ssize_t,
) -> cython.void:
    pair: cython.Py_ssize_t
    packet: cython.Py_ssize_t
    v0a: cython.ulonglong
    v0b: cython.ulonglong
    v1a: cython.ulonglong
    v1b: cython.ulonglong
    m0a: cython.ulonglong
    m0b: cython.ulonglong
    m1a: cython.ulonglong
    m1b: cython.ulonglong
    for pair in range(2):
        lane: cython.Py_ssize_t = 2 * pair
        v0a, v0b, v1a, v1b = state[lane], state[lane + 1], state[lane + 4], state[lane + 5]
        m0a, m0b, m1a, m1b = state[lane + 8], state[lane + 9], state[lane + 12], state[lane + 13]
        for packet in range(packets):
            at: cython.Py_ssize_t = start + packet * PACKET + lane * 8
            v1a = wrap64(v1a + m0a + load64(data, at))
            v1b = wrap64(v1b + m0b + load64(data, at + 8))
            m0a ^= (v1a & LOW_BITS) * (v0a >> 32)
            m0b ^= (v1b & LOW_BITS) * (v0b >> 32)
            v0a, v0b = wrap64(v0a + m1a), wrap64(v0b + m1b)
            m1a ^= (v0a & LOW_BITS) * (v1a >> 32)
            m1b ^= (v0b & LOW_BITS) * (v1b >> 32)
            v0a, v0b = wrap64(v0a + _zipped_low(v1a, v1b)), wrap64(v0b + _zipped_high(v1a, v1b))
            v1a, v1b = wrap64(v1a + _zipped_low(v0a, v0b)), wrap64(v1b + _zipped_high(v0a, v0b))
        state[lane], state[lane + 1], state[lane + 4], state[lane + 5] = v0a, v0b, v1a, v1b
        state[lane + 8], state[lane + 9], state[lane + 12], state[lane + 13] = m0a, m0b, m1a, m1b


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _rotated(half: cython.ulonglong, bits: cython.Py_ssize_t) -> cython.ulonglong:
    return (half << bits | half >> (32 - bits)) & LOW_BITS


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def store64(out: cython.p_uchar, at: cython.Py_ssize_t, value: cython.ulonglong) -> cython.void:
    store32(out, at, value & LOW_BITS)
    store32(out, at + 4, value >> 32)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def highway(
    data: cython.p_const_uchar, start: cython.Py_ssize_t, size: cython.Py_ssize_t
) -> cython.ulonglong:
    state = cython.declare(cython.ulonglong[16])
    packet = cython.declare(cython.uchar[32])
    step: cython.Py_ssize_t
    lane: cython.Py_ssize_t
    left: cython.Py_ssize_t = size % PACKET
    end: cython.Py_ssize_t = start + size
    for lane in range(16):
        state[lane] = FIRST_STATE[lane]
    _absorb(state, data, start, size // PACKET)
    if left:
        for lane in range(4):
            state[lane] = wrap64(state[lane] + left * (LOW_BITS + 2))
            high: cython.ulonglong = _rotated(state[lane + 4] >> 32, left)
            state[lane + 4] = high << 32 | _rotated(state[lane + 4] & LOW_BITS, left)
            store64(packet, lane * 8, 0)
        odd: cython.Py_ssize_t = left & 3
        copy_bytes(packet, 0, data, end - left, left - odd)
        if left >= 16:
            copy_bytes(packet, 28, data, end - 4, 4)
        elif odd:
            packet[16] = data[end - odd]
            packet[17] = data[end - odd + odd // 2]
            packet[18] = data[end - 1]
        _absorb(state, packet, 0, 1)
    for step in range(4):  # noqa: B007
        for lane in range(4):
            store64(packet, lane * 8, wrap64(state[lane ^ 2] >> 32 | state[lane ^ 2] << 32))
        _absorb(state, packet, 0, 1)
    return wrap64(state[0] + state[4] + state[8] + state[12])
