"""xz. A file is one stream, so that any reader sees a cut. A segment is one of its blocks."""

from __future__ import annotations

from collections.abc import Sequence
from zlib import crc32

from pbstream.compression.base import Data, Segment
from pbstream.compression.decompression import Decompressor, StreamCodec
from pbstream.framing.varint_kernel import varint

MEMORY_LIMIT = 256 << 20  # `xz -9` needs 65 MiB, and a header can ask for 4 GiB
FLAGS = b"\0\1"  # each block ends with a CRC-32
BLOCK_HEADER = b"\2\0\x21\1\x10\0\0\0"  # no sizes, and LZMA2 with a dictionary of 1 MiB


def _crc(data: Data) -> bytes:
    return crc32(data).to_bytes(4, "little")


class Xz(StreamCodec):
    levels = range(10)
    magic = b"\xfd7zXZ\x00"
    header = magic + FLAGS + _crc(FLAGS)
    flush_mark = BLOCK_HEADER + _crc(BLOCK_HEADER)

    def decompressor(self) -> tuple[Decompressor, type[Exception]]:
        import lzma

        return lzma.LZMADecompressor(lzma.FORMAT_XZ, MEMORY_LIMIT), lzma.LZMAError

    def segments(self, pieces: Sequence[Data], level: int | None) -> list[tuple[Data, int]]:
        """Each piece's block, and in place of a checksum its padding, which the trailer needs."""
        import lzma

        preset = lzma.PRESET_DEFAULT if level is None else level
        filters = [{"id": lzma.FILTER_LZMA2, "preset": preset, "dict_size": 1 << 20}]
        segments: list[tuple[Data, int]] = []
        for piece in pieces:
            packed = lzma.compress(piece, lzma.FORMAT_RAW, filters=filters)
            padding = -len(packed) % 4
            segments.append((self.flush_mark + packed + bytes(padding) + _crc(piece), padding))
        return segments

    def trailer(self, segments: Sequence[Segment]) -> bytes:
        """The stream's index of its blocks, and its footer."""
        sizes = (n for each in segments for n in (each.stored_size - each.checksum, each.size))
        index = b"\0" + b"".join(map(varint, [len(segments), *sizes]))
        index += bytes(-len(index) % 4)
        footer = (len(index) // 4).to_bytes(4, "little") + FLAGS
        return index + _crc(index) + _crc(footer) + footer + b"YZ"
