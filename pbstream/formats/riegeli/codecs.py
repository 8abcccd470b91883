"""Decompress the parts of chunks. A stated size is allocated only if the data bears it out."""

from __future__ import annotations

import threading
from functools import cache
from typing import Any

from pbstream.compression.zstd import zstd_library
from pbstream.formats.riegeli.layout_inline import BROTLI, PLAIN, SNAPPY, ZSTD
from pbstream.framing.varint_kernel import varint_at

PIECE = 1 << 22
USUAL_RATIO = 32  # more than Snappy can reach
LARGEST_WINDOW_LOG = 31
WRONG_SIZE = "it does not decompress to the size that it states"
_contexts = threading.local()


def is_plausible(size: int, stored_size: int) -> bool:
    return size <= PIECE + USUAL_RATIO * stored_size


def inflate(codec: int, stored: bytes | bytearray, size: int) -> bytes:
    """Exactly `size` bytes, or a `ValueError`. Any number of zstd frames take one call."""
    try:
        if codec == ZSTD and size and is_plausible(size, len(stored)):
            return _arrow_codec("zstd").decompress(stored, size, asbytes=True)  # type: ignore[no-any-return]
        data = _carefully(codec, bytes(stored), size)
    except (OSError, EOFError, zstd_library().ZstdError) as error:
        raise ValueError(f"it does not decompress ({error})") from error
    if len(data) != size:
        raise ValueError(WRONG_SIZE)
    return data


def inflate_alone(codec: int, stored: bytes, size: int) -> bytes:
    """As `inflate`, for one small frame. Arrow would spend most of the time on a new context."""
    if codec == ZSTD and 0 < size <= PIECE:
        library, context = _contexts.zstd if hasattr(_contexts, "zstd") else _new_context()
        try:
            if library.frame_content_size(stored) in (size, -1):
                data: bytes = context.decompress(stored, size, allow_extra_data=False)
                if len(data) == size:
                    return data
        except library.ZstdError:
            pass  # there may be several frames
    return inflate(codec, stored, size)


def _new_context() -> Any:
    import zstandard

    _contexts.zstd = zstandard, zstandard.ZstdDecompressor()
    return _contexts.zstd


def inflate_part(codec: int, part: bytes, most: int) -> bytes:
    """A part that starts with its own decoded size, unless it is plain."""
    if codec == PLAIN:
        return part
    start, size = varint_at(part, 0)
    if size > most:
        raise ValueError("a part of it is larger than its records could need")
    return inflate(codec, part[start:], size)


def _carefully(codec: int, stored: bytes, size: int) -> bytes:
    if codec == PLAIN or not stored:
        return stored
    if codec == SNAPPY:
        if varint_at(stored, 0)[1] != size or not is_plausible(size, len(stored)):
            raise ValueError(WRONG_SIZE)
        return bytes(_arrow_codec("snappy").decompress(stored, size, asbytes=True))
    if codec == ZSTD:
        from io import BytesIO

        zstd = zstd_library()
        options = {zstd.DecompressionParameter.window_log_max: LARGEST_WINDOW_LOG}
        return _read(zstd.ZstdFile(BytesIO(stored), options=options), size)
    if codec == BROTLI:  # as a stream, since Arrow's one call does not tell of a short result
        import pyarrow as pa

        return _read(pa.CompressedInputStream(pa.BufferReader(stored), "brotli"), size)
    raise ValueError(f"its compression, {codec:#04x}, is unknown")


def _read(stream: Any, size: int) -> bytes:
    """Up to one byte more than `size`."""
    pieces, left = [], size + 1
    with stream:
        while left and (piece := stream.read(min(left, PIECE))):
            pieces.append(piece)
            left -= len(piece)
    return b"".join(pieces)


@cache
def _arrow_codec(name: str) -> Any:
    import pyarrow as pa

    return pa.Codec(name)
