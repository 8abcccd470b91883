"""Compress in segments that stand alone, so that threads and workers can each make some.

A compressed file is a header, any segments, and a trailer. For gzip and zlib a segment is a run of
deflate blocks that ends on a byte and refers to nothing before it, so the file is one ordinary
member (TensorFlow drops a second zlib stream silently). For zstd it is a frame.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable
from typing import Any, NamedTuple

from pbstream.compression.decompression import GZIP_MAGIC, zstd_library
from pbstream.core.errors import Error, option

RAW_DEFLATE = -15
FINAL_BLOCK = b"\x03\x00"
HEADERS = {"gzip": GZIP_MAGIC + bytes(6) + b"\xff", "zlib": b"\x78\x9c"}
LEVELS = {"gzip": range(10), "zlib": range(10), "zstd": range(-7, 23)}
ADLER_MODULUS = 65521

# By default ISA-L deflates where a sample comes out nearly as small as with zlib-ng, which is five
# times slower. On other data it can be a third larger.
DEFAULT_LEVEL = 5
SAMPLE_SIZE = 48 << 10
TOLERATED_GROWTH = 1.085


class Segment(NamedTuple):
    """Whole records: their count, their bytes before and after compression, and their checksum."""

    records: int
    size: int
    stored_size: int
    checksum: int


class Codec(NamedTuple):
    name: str = "none"
    level: int | None = None

    def check(self) -> None:
        levels = LEVELS.get(self.name)
        if self.level is not None and (not levels or self.level not in levels):
            allowed = f"from {levels[0]} to {levels[-1]}" if levels else "for compressed output"
            raise Error(
                f"{option('level', self.level)} does not suit compression {self.name}: it is "
                f"{allowed}"
            )

    @property
    def header(self) -> bytes:
        return HEADERS.get(self.name, b"")

    def compress(self, data: bytes | bytearray, records: int) -> tuple[bytes | bytearray, Segment]:
        stored, checksum = data, 0
        if self.name == "zstd":
            zstd = zstd_library()
            options = {
                zstd.CompressionParameter.compression_level: self.level or 0,
                zstd.CompressionParameter.checksum_flag: 1,
            }
            stored = zstd.compress(data, options=options)
        elif self.name != "none":
            from isal import isal_zlib

            stored = _deflate(data, self.level)
            checksum = isal_zlib.crc32(data) if self.name == "gzip" else isal_zlib.adler32(data)
        return stored, Segment(records, len(data), len(stored), checksum)

    def decompress(self, stored: bytes) -> bytes:
        """The data of one segment."""
        if self.name == "none":
            return stored
        if self.name == "zstd":
            return bytes(zstd_library().decompress(stored))
        from isal import isal_zlib

        return isal_zlib.decompress(stored + FINAL_BLOCK, RAW_DEFLATE)

    def trailer(self, segments: Iterable[Segment]) -> bytes:
        """What ends a file of these segments."""
        checksum, size = int(self.name == "zlib"), 0
        for segment in segments:
            if self.name == "gzip":
                from zlib_ng import zlib_ng

                checksum = zlib_ng.crc32_combine(checksum, segment.checksum, segment.size)
            elif self.name == "zlib":
                checksum = _adler32_combine(checksum, segment.checksum, segment.size)
            size += segment.size
        if self.name == "gzip":
            return FINAL_BLOCK + struct.pack("<II", checksum, size % 2**32)
        if self.name == "zlib":
            return FINAL_BLOCK + struct.pack(">I", checksum)
        return b"" if size else bytes(self.compress(b"", 0)[0])


def _deflate(data: bytes | bytearray, level: int | None) -> bytes:
    from isal import isal_zlib
    from zlib_ng import zlib_ng

    def run(library: Any, level: int, data: Any) -> bytes:
        compressor = library.compressobj(level, library.DEFLATED, RAW_DEFLATE)
        return bytes(compressor.compress(data) + compressor.flush(library.Z_SYNC_FLUSH))

    if level is not None:
        return run(zlib_ng, level, data)
    if len(data) > 4 * SAMPLE_SIZE:
        sample = memoryview(data)[len(data) // 2 :][:SAMPLE_SIZE]
        tight = len(run(zlib_ng, DEFAULT_LEVEL, sample))
        if len(run(isal_zlib, 2, sample)) <= TOLERATED_GROWTH * tight:
            return run(isal_zlib, 2, data)
    return run(zlib_ng, DEFAULT_LEVEL, data)


def _adler32_combine(first: int, second: int, second_size: int) -> int:
    """The Adler-32 of two stretches, from each one's own."""
    carried = (first & 0xFFFF) - 1
    low = (carried + (second & 0xFFFF)) % ADLER_MODULUS
    high = ((first >> 16) + (second >> 16) + carried * second_size) % ADLER_MODULUS
    return high << 16 | low
