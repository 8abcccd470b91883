# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""The buffer into which the JSON and Example kernels write."""

import cython

from pbstream.wire.bytes_inline import copy_bytes, store_varint
from pbstream.wire.wire_inline import DELIMITED

LENGTH_SIZE = cython.declare(cython.const[cython.int], 5)


@cython.final
@cython.cclass
class Output:
    """A growing buffer. Call `reserve` before writing to `out` directly."""

    buffer: bytearray
    out: cython.p_uchar
    at: cython.Py_ssize_t

    def __init__(self) -> None:
        self.buffer = bytearray(256)
        self.out = self.buffer
        self.at = 0

    @cython.cfunc
    @cython.inline
    def reserve(self, size: cython.Py_ssize_t) -> cython.void:
        if size > len(self.buffer) - self.at:
            self.buffer.extend(bytes(size + self.at))
            self.out = self.buffer

    @cython.cfunc
    @cython.inline
    def byte(self, value: cython.uchar) -> cython.void:
        self.reserve(1)
        self.out[self.at] = value
        self.at += 1

    @cython.cfunc
    def raw(self, value: bytes) -> cython.void:
        self.reserve(len(value))
        self.at = copy_bytes(self.out, self.at, value, 0, len(value))

    @cython.cfunc
    @cython.inline
    def varint(self, value: cython.ulonglong) -> cython.void:
        self.reserve(10)
        self.at = store_varint(self.out, self.at, value)

    @cython.cfunc
    def delimited(self, number: cython.ulonglong, value: bytes) -> cython.void:
        self.varint(number << 3 | DELIMITED)
        self.varint(len(value))
        self.raw(value)

    @cython.cfunc
    def begin(self, number: cython.ulonglong) -> cython.Py_ssize_t:
        """Start a length-delimited field. Pass the result to `finish` after its contents."""
        self.varint(number << 3 | DELIMITED)
        self.reserve(LENGTH_SIZE)
        self.at += LENGTH_SIZE
        return self.at

    @cython.cfunc
    def finish(self, start: cython.Py_ssize_t) -> cython.void:
        """Fill in a length, padded so that nothing moves. The runtime writes it short again."""
        size: cython.Py_ssize_t = self.at - start
        at: cython.Py_ssize_t
        for at in range(start - LENGTH_SIZE, start - 1):
            self.out[at] = size & 0x7F | 0x80
            size >>= 7
        self.out[start - 1] = size & 0x7F

    @cython.cfunc
    def contents(self) -> bytes:
        return bytes(self.out[: self.at])
