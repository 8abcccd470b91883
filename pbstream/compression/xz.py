"""xz. A segment is a stream."""

from __future__ import annotations

from collections.abc import Sequence

from pbstream.compression.base import Data, Match, match_magic
from pbstream.compression.decompression import Decompressor, MemberCodec

MEMORY_LIMIT = 256 << 20  # `xz -9` needs 65 MiB, and a header can ask for 4 GiB


class Xz(MemberCodec):
    levels = range(10)
    magic = b"\xfd7zXZ\x00"

    def match(self, head: bytes) -> Match:
        return match_magic(head, self.magic)

    def decompressor(self) -> tuple[Decompressor, type[Exception]]:
        import lzma

        return lzma.LZMADecompressor(lzma.FORMAT_XZ, MEMORY_LIMIT), lzma.LZMAError

    def compress(self, pieces: Sequence[Data], level: int | None) -> list[bytes]:
        import lzma

        preset = lzma.PRESET_DEFAULT if level is None else level
        filters = [{"id": lzma.FILTER_LZMA2, "preset": preset, "dict_size": self.segment_size}]
        return [lzma.compress(piece, filters=filters) for piece in pieces]
