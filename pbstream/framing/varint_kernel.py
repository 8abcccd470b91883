# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""One varint at a time, for code outside the kernels."""

import cython

from pbstream.wire.bytes_inline import store_varint
from pbstream.wire.wire_inline import read_varint


def varint(value: cython.ulonglong) -> bytes:
    out = bytearray(10)
    return bytes(out[: store_varint(out, 0, value)])


def varint_at(data: bytes, at: cython.Py_ssize_t) -> tuple[int, int]:
    """The position after a varint, and its value."""
    value: cython.ulonglong
    at, value = read_varint(data, at, len(data))
    if at < 0:
        raise ValueError("a length in it is malformed")
    return at, value
