"""Zstandard. A segment is a frame."""

from __future__ import annotations

import struct
import sys
from collections.abc import Sequence
from typing import Any

from pbstream.compression.base import Data, Match, match_magic
from pbstream.compression.decompression import Decompressor, MemberCodec

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
SKIPPABLE = struct.Struct("<II")
SKIPPABLE_MAGIC = 0x184D2A5B  # the last digit is free, and E is that of zstd's own seek table


def zstd_library() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd


class Zstd(MemberCodec):
    levels = range(-7, 23)
    magic = ZSTD_MAGIC
    segment_size = 256 << 10
    keeps_table = True

    def match(self, head: bytes) -> Match:
        is_skippable = head[0] >> 4 == 5 and head[1:4] == b"\x2a\x4d\x18"
        return Match.SURE if is_skippable else match_magic(head, ZSTD_MAGIC)

    def decompressor(self) -> tuple[Decompressor, type[Exception]]:
        zstd = zstd_library()
        return zstd.ZstdDecompressor(), zstd.ZstdError

    def compress(self, pieces: Sequence[Data], level: int | None) -> list[bytes]:
        zstd = zstd_library()
        compressor = zstd.ZstdCompressor(
            options={
                zstd.CompressionParameter.compression_level: level or 0,
                zstd.CompressionParameter.checksum_flag: 1,
            }
        )
        return [compressor.compress(piece, compressor.FLUSH_FRAME) for piece in pieces]

    def wrap(self, payload: bytes) -> bytes:
        return SKIPPABLE.pack(SKIPPABLE_MAGIC, len(payload)) + payload

    def unwrap(self, wrapped: bytes) -> bytes:
        return wrapped[SKIPPABLE.size :]
