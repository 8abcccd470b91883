# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""The framings' numbers and TFRecord's checksums, for the kernels that read and write frames.

A call into the crc32c package costs as much as checksumming some hundred bytes, and holds the GIL.
So headers and short payloads go through tables, which that package fills.
"""

import cython
from crc32c import crc32c

from pbstream.framing import names
from pbstream.wire.bytes_inline import load32

TFRECORD = cython.declare(cython.int, names.CODES["tfrecord"])
DELIMITED = cython.declare(cython.int, names.CODES["delimited"])
FIXED32LE = cython.declare(cython.int, names.CODES["fixed32le"])
FIXED32BE = cython.declare(cython.int, names.CODES["fixed32be"])
FIXED64LE = cython.declare(cython.int, names.CODES["fixed64le"])
LINES = cython.declare(cython.int, names.CODES["lines"])
FIELD = cython.declare(cython.int, names.CODES["field"])
HEADER = cython.declare(cython.Py_ssize_t, names.HEADER_SIZE)
TRAILER = cython.declare(cython.Py_ssize_t, names.TRAILER_SIZE)

ONES = cython.declare(cython.uint, 0xFFFFFFFF)
MASK_DELTA = cython.declare(cython.uint, 0xA282EAD8)

# Entry 256 * k + b is what byte b adds to the register when k more bytes follow it.
CRC_TABLE = cython.declare(cython.uint[2048])
for _entry in range(2048):
    CRC_TABLE[_entry] = crc32c(bytes([_entry % 256]) + bytes(_entry // 256), ONES) ^ ONES


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def crc_of_word(word: cython.uint, table: cython.Py_ssize_t) -> cython.uint:
    return (
        CRC_TABLE[table + 768 + (word & 0xFF)]
        ^ CRC_TABLE[table + 512 + (word >> 8 & 0xFF)]
        ^ CRC_TABLE[table + 256 + (word >> 16 & 0xFF)]
        ^ CRC_TABLE[table + (word >> 24)]
    )


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def short_crc(
    data: cython.p_const_uchar, at: cython.Py_ssize_t, end: cython.Py_ssize_t
) -> cython.uint:
    state: cython.uint = ONES
    while end - at >= 8:
        state = crc_of_word(load32(data, at) ^ state, 1024) ^ crc_of_word(load32(data, at + 4), 0)
        at += 8
    while at < end:
        state = CRC_TABLE[(state ^ data[at]) & 0xFF] ^ state >> 8
        at += 1
    return state ^ ONES


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def masked(crc: cython.uint) -> cython.uint:
    return ((crc >> 15 | crc << 17) + MASK_DELTA) & ONES


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def unmasked(stored: cython.uint) -> cython.uint:
    rotated: cython.uint = (stored - MASK_DELTA) & ONES
    return (rotated >> 17 | rotated << 15) & ONES


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def swapped(word: cython.uint) -> cython.uint:
    return (word & 0xFF) << 24 | (word & 0xFF00) << 8 | word >> 8 & 0xFF00 | word >> 24
