"""bzip2. A segment is a stream."""

from __future__ import annotations

from collections.abc import Sequence

from pbstream.compression.base import Data, Match, match_magic
from pbstream.compression.decompression import Decompressor, MemberCodec


class Bzip2(MemberCodec):
    levels = range(1, 10)
    magic = b"BZh"
    segment_size = 880_000  # within one of its blocks

    def match(self, head: bytes) -> Match:
        return match_magic(head, self.magic) if head[3:4] in b"123456789" else Match.NONE

    def decompressor(self) -> tuple[Decompressor, type[Exception]]:
        import bz2

        return bz2.BZ2Decompressor(), OSError

    def compress(self, pieces: Sequence[Data], level: int | None) -> list[bytes]:
        import bz2

        return [bz2.compress(piece, level or 9) for piece in pieces]
