"""Make the segments of a compressed file, and its end."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from crc32c import crc32c

from pbstream.compression.base import Codec, Data, Segment
from pbstream.compression.registry import codec_named
from pbstream.compression.table import table_for
from pbstream.core.errors import CorruptError, Error, RecordError, option


class Compressor(NamedTuple):
    """A codec and its level, in a form that pickles."""

    name: str = "none"
    level: int | None = None

    @property
    def codec(self) -> Codec:
        return codec_named(self.name)

    def check(self) -> None:
        levels = self.codec.levels
        if self.level is not None and not (
            hasattr(self.level, "__index__") and self.level in levels
        ):
            allowed = "for compressed output, by a codec that has levels"
            raise Error(
                f"{option('level', self.level)} does not suit compression {self.name}: it is "
                + (f"from {levels[0]} to {levels[-1]}" if levels else allowed)
            )

    def compress(self, pieces: Sequence[tuple[Data, int]]) -> list[tuple[Data, Segment]]:
        """A segment for each piece, which is some framed records and their count."""
        codec, results = self.codec, []
        compressed = codec.segments([data for data, _ in pieces], self.level)
        for (data, records), (stored, checksum) in zip(pieces, compressed, strict=True):
            checksums = checksum, crc32c(stored) if codec.keeps_table else 0
            results.append((stored, Segment(records, len(data), len(stored), *checksums)))
        return results

    def decompress(self, stored: bytes, segment: Segment) -> bytes:
        return b"".join(exactly(segment.size, self.codec.resume([stored], segment.size + 1)))

    def ending(self, segments: Sequence[Segment], framing: str) -> bytes:
        """What ends a whole file of these segments: the trailer, and any table."""
        trailer = self.codec.trailer(segments)
        if not self.codec.keeps_table or framing == "single":
            return trailer
        return trailer + table_for(self.codec, segments, trailer, framing)


def exactly(size: int, chunks: Iterable[bytes | RecordError]) -> Iterator[bytes]:
    """The chunks, up to the fault that ends a part of a stream. Raises unless they fill `size`."""
    for chunk in chunks:
        if isinstance(chunk, RecordError) or (size := size - len(chunk)) < 0:
            break
        yield chunk
    if size:
        raise CorruptError("a compressed segment is damaged, or is not of its stated size")
