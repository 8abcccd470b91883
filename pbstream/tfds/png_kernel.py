# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""PNG files of 8 bits a channel, with no palette or interlacing, which is what TFDS writes.

Pillow holds the GIL for longer than a small one takes to decode, and undoes row filters slowly.
"""

import struct
from typing import Any

import cython
from isal import igzip_lib

SIGNATURE = b"\x89PNG\r\n\x1a\n"
# The signature with the first chunk's length and type; the width and height; the kind of pixels.
HEADER = struct.Struct(">16sII5s")
CHUNK = struct.Struct(">I4s")
CHANNELS = {bytes([8, kind, 0, 0, 0]): count for kind, count in [(0, 1), (4, 2), (2, 3), (6, 4)]}


def shape_of(file: bytes) -> Any:
    """The height, width and channels, or None if it is no such file."""
    if len(file) < HEADER.size:
        return None
    start, width, height, kind = HEADER.unpack_from(file)
    is_plain = start == SIGNATURE + b"\0\0\0\rIHDR" and kind in CHANNELS
    return (height, width, CHANNELS[kind]) if is_plain else None


def decode_into(file: bytes, out: Any) -> bool:
    """Fill an array of bytes. False if the file has another shape, or its pixels are flawed."""
    if shape_of(file) != out.shape:
        return False
    at, pieces = len(SIGNATURE), []
    while at + CHUNK.size <= len(file):
        size, kind = CHUNK.unpack_from(file, at)
        if kind == b"IDAT":
            pieces.append(file[at + CHUNK.size : at + CHUNK.size + size])
        at += CHUNK.size + size + 4
    inflater, size = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB), out.size + len(out)
    try:
        rows = inflater.decompress(b"".join(pieces), size + 1)
    except igzip_lib.IsalError:
        return False
    is_whole = inflater.eof and len(rows) == size
    return is_whole and unfilter(rows, memoryview(out).cast("B"), len(out), out.shape[2])


@cython.cfunc
def unfilter(
    rows: bytes, out: cython.uchar[::1], height: cython.Py_ssize_t, channels: cython.Py_ssize_t
) -> cython.bint:
    """Each row is the number of its filter, and then each byte less what that filter predicts."""
    data: cython.p_const_uchar = rows
    width: cython.Py_ssize_t = len(out) // height
    row: cython.Py_ssize_t
    at: cython.Py_ssize_t
    kind: cython.int = 0
    left: cython.int
    above: cython.int
    corner: cython.int
    with cython.nogil:
        for row in range(height):
            kind = data[row * (width + 1)]
            if kind > 4:
                break
            for at in range(row * width, row * width + channels):
                above = out[at - width] if row else 0
                out[at] = data[at + row + 1] + predicted(kind, 0, above, 0) & 0xFF
            for at in range(row * width + channels, (row + 1) * width):
                left, above, corner = out[at - channels], 0, 0
                if row:
                    above, corner = out[at - width], out[at - width - channels]
                out[at] = data[at + row + 1] + predicted(kind, left, above, corner) & 0xFF
    return kind <= 4


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def predicted(
    kind: cython.int, left: cython.int, above: cython.int, corner: cython.int
) -> cython.int:
    if kind < 4:  # nothing, the left, the one above, or their mean
        return (left * (kind & 1) + above * (kind >> 1)) >> (kind == 3)
    # The nearest of the three to `left + above - corner`, with no branch for a noisy image to miss.
    from_left: cython.int = abs(above - corner)
    from_above: cython.int = abs(left - corner)
    from_corner: cython.int = abs(left + above - 2 * corner)
    nearest: cython.int = corner + (above - corner) * (from_above <= from_corner)
    return nearest + (left - nearest) * (from_left <= min(from_above, from_corner))
