"""gzip and zlib.

A segment is a run of deflate blocks that ends on a byte and refers to nothing before it. So the
records are all in one ordinary member, which even readers that stop after the first will read.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, BinaryIO

from pbstream.compression.base import Data, Match, Restart, Segment
from pbstream.compression.decompression import Decompression, Decompressor, MemberCodec
from pbstream.framing.window import Chunks

RAW_DEFLATE = -15
MEMORY_LEVEL = 9  # the largest makes fewer blocks, each of which costs a reader new tables
FINAL_BLOCK = b"\x03\x00"
ADLER_MODULUS = 65521
GZIP_MAGIC = b"\x1f\x8b\x08"

# By default ISA-L deflates where a sample comes out nearly as small as with zlib-ng, which is five
# times slower. On other data it can be a third larger, which is also slower to read.
DEFAULT_LEVEL = 5
SAMPLE_SIZE = 48 << 10
TOLERATED_GROWTH = 1.05
# Data that shrinks this many times loses most by restarts, and the next level costs it little.
REPETITIVE = 7

# An empty member whose extra field has one subfield: the field's size, our id, and its own size.
EXTRA_HEADER = struct.Struct("<10sH2sH")
EMPTY_ENDING = FINAL_BLOCK + bytes(8)
LONGEST_SUBFIELD = 65_000

# A gzip trailer is believed if, within this part, it fits how the file's opening was compressed.
OPENING_SIZE, TOLERATED_ERROR = 128 << 10, 1 / 8
PIECE_SIZE = 4 << 10  # inflates to 4 MiB at most


class _Deflate(MemberCodec):
    levels = range(10)
    flush_mark = b"\x00\x00\xff\xff"

    def decompressor(self) -> tuple[Decompressor, type[Exception]]:
        return _inflater(self.name.upper())

    def inner_decompressor(self) -> tuple[Decompressor, type[Exception]]:
        return _inflater("DEFLATE")

    def resume(self, chunks: Iterable[bytes], chunk_size: int, seed: bytes = b"") -> Chunks:
        """A seed is a count of bits, the byte whose last bits they are, and the output before."""
        if seed:
            from pbstream.compression.deflate_points import lead_in

            chunks = chain([lead_in(seed[0], seed[1], seed[2:])], chunks)
        unwanted = len(seed[2:])
        for chunk in Decompression(chunks, self, chunk_size, None, is_inside=True):
            if unwanted and isinstance(chunk, bytes):
                chunk, unwanted = chunk[unwanted:], max(unwanted - len(chunk), 0)
            if chunk:
                yield chunk

    def compress(self, pieces: Sequence[Data], level: int | None) -> list[bytes]:
        from isal import isal_zlib
        from zlib_ng import zlib_ng

        choice: tuple[Any, int] = zlib_ng, DEFAULT_LEVEL if level is None else level
        if level is None and sum(map(len, pieces)) > 4 * SAMPLE_SIZE:
            longest = max(pieces, key=len)
            sample = memoryview(longest)[len(longest) // 2 :][:SAMPLE_SIZE]
            tight = len(_deflated(sample, *choice))
            if len(_deflated(sample, isal_zlib, 2)) <= TOLERATED_GROWTH * tight:
                choice = isal_zlib, 2
            elif REPETITIVE * tight < len(sample):
                choice = zlib_ng, DEFAULT_LEVEL + 1
        return [_deflated(piece, *choice) for piece in pieces]

    def restarts(self, file: BinaryIO, spacing: int) -> Iterator[Restart]:
        from pbstream.compression.deflate_points import find_points

        return find_points(file, spacing, self.trailer_size)


class Gzip(_Deflate):
    header = GZIP_MAGIC + bytes(6) + b"\xff"
    magic = GZIP_MAGIC
    trailer_size = 8
    segment_size = 128 << 10
    keeps_table = True

    def checksum(self, data: Data) -> int:
        from isal import isal_zlib

        return isal_zlib.crc32(data)

    def trailer(self, segments: Sequence[Segment]) -> bytes:
        from zlib_ng import zlib_ng

        checksum = 0
        for segment in segments:
            checksum = zlib_ng.crc32_combine(checksum, segment.checksum, segment.size)
        size = sum(segment.size for segment in segments)
        return FINAL_BLOCK + struct.pack("<II", checksum, size % 2**32)

    def likely_size(self, read_at: Callable[[int, int], bytes], size: int) -> int | None:
        """The trailer has only the last member's size, and only its low 32 bits."""
        import zlib  # unlike ISA-L, it holds back no output that the input so far allows

        opening, inflater = read_at(0, min(size, OPENING_SIZE)), zlib.decompressobj(wbits=31)
        pieces = (opening[at : at + PIECE_SIZE] for at in range(0, len(opening), PIECE_SIZE))
        try:
            guess = sum(len(inflater.decompress(each)) for each in pieces) * size / len(opening)
        except zlib.error:
            return None
        if inflater.eof or size <= OPENING_SIZE:
            return None
        stated = int.from_bytes(read_at(size - 4, size), "little")
        return stated if abs(stated - guess) <= TOLERATED_ERROR * guess else None

    def wrap(self, payload: bytes) -> bytes:
        """Only the first member is short, so that the payload's end is in one piece."""
        start, members = GZIP_MAGIC + b"\x04" + self.header[4:], []
        for end in range(len(payload), 0, -LONGEST_SUBFIELD):
            piece = payload[max(end - LONGEST_SUBFIELD, 0) : end]
            header = EXTRA_HEADER.pack(start, len(piece) + 4, b"Pb", len(piece))
            members.append(header + piece + EMPTY_ENDING)
        return b"".join(reversed(members))

    def unwrap(self, wrapped: bytes) -> bytes:
        step = EXTRA_HEADER.size + LONGEST_SUBFIELD + len(EMPTY_ENDING)
        members = [wrapped[max(end - step, 0) : end] for end in range(len(wrapped), 0, -step)]
        return b"".join(each[EXTRA_HEADER.size : -len(EMPTY_ENDING)] for each in reversed(members))


class Zlib(_Deflate):
    header = b"\x78\x9c"
    trailer_size = 4
    joins = False  # TensorFlow silently stops after the first stream

    def match(self, head: bytes) -> Match:
        is_deflate, has_dictionary = head[0] & 0x8F == 8, head[1] & 0x20
        if not is_deflate or has_dictionary or int.from_bytes(head[:2]) % 31:
            return Match.NONE
        return Match.FAIR if head[0] == self.header[0] else Match.FAINT

    def checksum(self, data: Data) -> int:
        from isal import isal_zlib

        return isal_zlib.adler32(data)

    def trailer(self, segments: Sequence[Segment]) -> bytes:
        low, high = 1, 0
        for segment in segments:  # the Adler-32 of two stretches follows from each one's own
            high = (high + (segment.checksum >> 16) + (low - 1) * segment.size) % ADLER_MODULUS
            low = (low - 1 + (segment.checksum & 0xFFFF)) % ADLER_MODULUS
        return FINAL_BLOCK + struct.pack(">HH", high, low)


def _inflater(wrapping: str) -> tuple[Decompressor, type[Exception]]:
    from isal import igzip_lib

    flag = getattr(igzip_lib, f"DECOMP_{wrapping}")
    return igzip_lib.IgzipDecompressor(flag=flag), igzip_lib.IsalError  # type: ignore[return-value]


def _deflated(data: Any, library: Any, level: int) -> bytes:
    compressor = library.compressobj(level, library.DEFLATED, RAW_DEFLATE, MEMORY_LEVEL)
    return bytes(compressor.compress(data) + compressor.flush(library.Z_SYNC_FLUSH))
