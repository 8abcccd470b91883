"""Zstandard. A segment is a frame.

The format has no trailer, so a cut between frames would leave a whole file. Our frames therefore
have a header that other writers do not make, and a skippable frame must follow the last of them.
"""

from __future__ import annotations

import struct
import sys
from collections.abc import Sequence
from typing import Any

from pbstream.compression.base import Data, Match, Segment
from pbstream.compression.decompression import Decompressor, MemberCodec

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
SKIPPABLE = struct.Struct("<II")
SKIPPABLE_MAGIC = 0x184D2A5B  # the last digit is free, and E is that of zstd's own seek table
WINDOW_LOG = 22
# A size of four bytes and a checksum, and a window of 4.5 MiB, where others state a power of two.
SEGMENT_MARK = ZSTD_MAGIC + bytes([0b1000_0100, WINDOW_LOG - 10 << 3 | 1])
TRAILER_MARK = SKIPPABLE.pack(SKIPPABLE_MAGIC, 12) + b"PbE1"  # then the size of all segments


def zstd_library() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd


class Zstd(MemberCodec):
    levels = range(-7, 23)
    magic = ZSTD_MAGIC
    segment_mark = SEGMENT_MARK
    segment_size = 256 << 10
    keeps_table = True

    def match(self, head: bytes) -> Match:
        is_skippable = head[0] >> 4 == 5 and head[1:4] == b"\x2a\x4d\x18"
        return Match.SURE if is_skippable else super().match(head)

    def decompressor(self) -> tuple[Decompressor, type[Exception]]:
        zstd = zstd_library()
        return zstd.ZstdDecompressor(), zstd.ZstdError

    def compress(self, pieces: Sequence[Data], level: int | None) -> list[bytes]:
        zstd = zstd_library()
        compressor = zstd.ZstdCompressor(
            options={
                zstd.CompressionParameter.compression_level: level or 0,
                zstd.CompressionParameter.checksum_flag: 1,
                zstd.CompressionParameter.content_size_flag: 0,
                zstd.CompressionParameter.window_log: WINDOW_LOG,
            }
        )
        frames = (compressor.compress(piece, compressor.FLUSH_FRAME) for piece in pieces)
        # Without a size, the library's own header is as long as the mark.
        return [
            SEGMENT_MARK + len(piece).to_bytes(4, "little") + memoryview(frame)[len(SEGMENT_MARK) :]
            for piece, frame in zip(pieces, frames, strict=True)
        ]

    def trailer(self, segments: Sequence[Segment]) -> bytes:
        if not segments:
            return bytes(zstd_library().compress(b""))
        return TRAILER_MARK + sum(each.size for each in segments).to_bytes(8, "little")

    def stated_size(self, opening: bytes) -> int | None:
        size = opening[len(TRAILER_MARK) :][:8]
        return int.from_bytes(size, "little") if opening.startswith(TRAILER_MARK) else None

    def wrap(self, payload: bytes) -> bytes:
        return SKIPPABLE.pack(SKIPPABLE_MAGIC, len(payload)) + payload

    def unwrap(self, wrapped: bytes) -> bytes:
        return wrapped[SKIPPABLE.size :]
