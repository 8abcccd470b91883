# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""Byte primitives that kernels share. The caller checks bounds unless `end` is a parameter."""

import cython


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def load32(data: cython.p_const_uchar, at: cython.Py_ssize_t) -> cython.uint:
    """Four little-endian bytes. C compilers make one load of this, if the offsets are constants."""
    if cython.compiled:
        data, at = data + at, 0
    return (
        cython.cast(cython.uint, data[at])
        | cython.cast(cython.uint, data[at + 1]) << 8
        | cython.cast(cython.uint, data[at + 2]) << 16
        | cython.cast(cython.uint, data[at + 3]) << 24
    )


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def load64(data: cython.p_const_uchar, at: cython.Py_ssize_t) -> cython.ulonglong:
    if cython.compiled:
        data, at = data + at, 0
    return load32(data, at) | cython.cast(cython.ulonglong, load32(data, at + 4)) << 32


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def store32(out: cython.p_uchar, at: cython.Py_ssize_t, value: cython.uint) -> cython.void:
    if cython.compiled:
        out, at = out + at, 0
    out[at] = value & 0xFF
    out[at + 1] = value >> 8 & 0xFF
    out[at + 2] = value >> 16 & 0xFF
    out[at + 3] = value >> 24 & 0xFF


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def copy_bytes(
    out: cython.p_uchar,
    at: cython.Py_ssize_t,
    data: cython.p_const_uchar,
    start: cython.Py_ssize_t,
    size: cython.Py_ssize_t,
) -> cython.Py_ssize_t:
    """Copy `size` bytes, and return the position after them. C compilers vectorise the loop."""
    step: cython.Py_ssize_t
    for step in range(size):
        out[at + step] = data[start + step]
    return at + size


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def varint_size(value: cython.ulonglong) -> cython.Py_ssize_t:
    size: cython.Py_ssize_t = 1
    while value > 0x7F:
        value >>= 7
        size += 1
    return size


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def store_varint(
    out: cython.p_uchar, at: cython.Py_ssize_t, value: cython.ulonglong
) -> cython.Py_ssize_t:
    """Write a varint, and return the position after it."""
    while value > 0x7F:
        out[at] = value & 0x7F | 0x80
        value >>= 7
        at += 1
    out[at] = value & 0x7F
    return at + 1
