"""bzip2. A file is one stream, so that any reader sees a cut. A segment is some of its blocks."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from itertools import islice

from pbstream.compression.base import Data, Match, Segment
from pbstream.compression.decompression import Decompressor, StreamCodec

BLOCK_MARK, END_MARK = bytes.fromhex("314159265359"), bytes.fromhex("177245385090")
# A block holds 100,000 bytes for each level, after a first stage that can add a quarter.
BLOCK_SIZE = 79_000
CRC_SIZE = 4
SYMBOLS_AT = 105  # bits of a block's mark, checksum, flag and origin
LONGEST_OPENING = 16 << 10  # a block's selectors end within so many bytes


class Bzip2(StreamCodec):
    levels = range(1, 10)
    magic = b"BZh"
    header = b"BZh9"
    flush_mark = BLOCK_MARK
    segment_size = 9 * BLOCK_SIZE

    def match(self, head: bytes) -> Match:
        return super().match(head) if head[3:4] in b"123456789" else Match.NONE

    def decompressor(self) -> tuple[Decompressor, type[Exception]]:
        import bz2

        return bz2.BZ2Decompressor(), OSError

    def segments(self, pieces: Sequence[Data], level: int | None) -> list[tuple[Data, int]]:
        return [self._segment(memoryview(piece), level or 9) for piece in pieces]

    def trailer(self, segments: Sequence[Segment]) -> bytes:
        checksum = _combined(segment.checksum for segment in segments) % 2**32
        return END_MARK + checksum.to_bytes(CRC_SIZE)

    def _segment(self, data: memoryview, level: int) -> tuple[bytes, int]:
        import bz2

        step = level * BLOCK_SIZE
        streams = (bz2.compress(data[at : at + step], level) for at in range(0, len(data), step))
        blocks = [_in_whole_bytes(stream[len(self.header) :]) for stream in streams]
        crcs = (block[len(BLOCK_MARK) : len(BLOCK_MARK) + CRC_SIZE] for block in blocks)
        return b"".join(blocks), _combined(1 << 32 | int.from_bytes(crc) for crc in crcs)


def _combined(checksums: Iterable[int]) -> int:
    """Each has its count of blocks above its 32 bits. A block rotates the sum so far by one."""
    blocks = crc = 0
    for checksum in checksums:
        count, own = divmod(checksum, 2**32)
        crc = (crc << count % 32 | crc >> 32 - count % 32) % 2**32 ^ own
        blocks += count
    return blocks << 32 | crc


def _in_whole_bytes(ending: bytes) -> bytes:
    """The one block of a stream, from all that follows the stream's header.

    A block is a run of bits. It lists a table's number, a selector, for each 50 symbols, and
    decoders pass over spare ones. So spare selectors of one bit each fill it up to a whole byte.
    """
    bits, mark = int.from_bytes(ending), int.from_bytes(END_MARK)
    spare = next(n for n in range(8) if int.from_bytes(ending[-11:]) >> n + 32 & 2**48 - 1 == mark)
    opening = f"{int.from_bytes(ending[:LONGEST_OPENING]):0{8 * len(ending[:LONGEST_OPENING])}b}"
    # A map of 16 bits tells which further maps of 16 follow. Then come 3 bits, and 15 for a count.
    first = SYMBOLS_AT + 16 + 16 * opening.count("1", SYMBOLS_AT, SYMBOLS_AT + 16) + 3 + 15
    selectors = re.compile("1*0").finditer(opening, first)
    last = next(islice(selectors, int(opening[first - 15 : first], 2) - 1, None)).end()
    size = 8 * len(ending) - 80 - spare
    block, rest = bits >> 80 + spare, size - last
    before, after = (block >> rest) + (spare << last - first), block & (1 << rest) - 1
    return (before << spare + rest | after).to_bytes((size + spare) // 8)
