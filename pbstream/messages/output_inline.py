# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""The buffer into which the JSON and Example kernels write."""

import cython

from pbstream.wire.bytes_inline import copy_bytes, store_varint, varint_size
from pbstream.wire.wire_inline import DELIMITED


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
        self.byte(0)
        return self.at

    @cython.cfunc
    def finish(self, start: cython.Py_ssize_t) -> cython.void:
        """Fill in a length. If it needs more than one byte, the contents move up."""
        size: cython.Py_ssize_t = self.at - start
        extra: cython.Py_ssize_t = varint_size(size) - 1
        if extra:
            self.reserve(extra)
            self.buffer[start + extra : self.at + extra] = self.out[start : self.at]
            self.at += extra
        store_varint(self.out, start - 1, size)

    @cython.cfunc
    def contents(self) -> bytes:
        return bytes(self.out[: self.at])
