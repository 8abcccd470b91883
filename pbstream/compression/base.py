"""What a codec is. Everything outside its own module works through these methods alone."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import IntEnum
from typing import BinaryIO, NamedTuple, TypeAlias

from pbstream.framing.window import Chunks

Data: TypeAlias = bytes | bytearray
Reread: TypeAlias = Callable[[int, int], Iterable[bytes]]
"""Gives the stored bytes between two offsets."""


class Match(IntEnum):
    """How strongly a stream's first bytes point to a codec."""

    NONE = 0
    FAINT = 1  # plain records often start so
    FAIR = 2  # they seldom do
    SURE = 3


class Segment(NamedTuple):
    """Whole records that are compressed by themselves.

    Attributes:
        size, stored_size: Their bytes before and after compression.
        checksum: What the codec needs of it to make the file's trailer.
        stored_checksum: The CRC-32C of the stored bytes, if the codec keeps a table.
    """

    records: int
    size: int
    stored_size: int
    checksum: int
    stored_checksum: int = 0


class Restart(NamedTuple):
    """A place where decompression can begin. `seed` is what `Codec.resume` needs to do so."""

    stored: int
    plain: int
    seed: bytes = b""


class Codec:
    """A way to compress a stream. This class itself leaves the bytes as they are.

    A file that is written is `header`, any segments, and `trailer`. So threads and workers can each
    make some segments.

    Attributes:
        magic: What each stream or member starts with, if anything.
        segment_size: The most bytes of records in a segment, unless it has only one.
        joins: Whether other programs read all of two files that are joined end to end.
        keeps_table: Whether it has `wrap`, so that its files can carry their restart points.
        marks_last: Whether a file's last segment is stored otherwise, for want of a trailer.
    """

    levels = range(0)
    magic = header = b""
    segment_size = 1 << 20
    joins = True
    keeps_table = False
    marks_last = False

    def __init__(self, name: str) -> None:
        self.name = name

    def match(self, head: bytes) -> Match:
        """Judge the first bytes of a stream, of which there may be only two so far."""
        is_magic = self.magic and self.magic.startswith(head[: len(self.magic)])
        return Match.SURE if is_magic else Match.NONE

    def decompress(
        self, chunks: Iterable[bytes], chunk_size: int, reread: Reread | None = None
    ) -> Chunks:
        """A whole stream, in bounded memory. A fault's `offset` is where suspect output began."""
        return iter(chunks)

    def resume(self, chunks: Iterable[bytes], chunk_size: int, seed: bytes = b"") -> Chunks:
        """As `decompress`, from the start of a segment or from a `Restart`."""
        return self.decompress(chunks, chunk_size)

    def compress(self, pieces: Sequence[Data], level: int | None) -> Sequence[Data]:
        """The stored bytes of a segment for each piece."""
        return pieces

    def checksum(self, data: Data) -> int:
        return 0

    def segments(self, pieces: Sequence[Data], level: int | None) -> list[tuple[Data, int]]:
        """For each piece, its stored bytes and its `Segment.checksum`."""
        return list(zip(self.compress(pieces, level), map(self.checksum, pieces), strict=True))

    def placed(self, stored: Data, *, is_last: bool) -> Data:
        """With `marks_last`, a segment's stored bytes as its place in the file calls for."""
        return stored

    def trailer(self, segments: Sequence[Segment]) -> bytes:
        """What ends a file of these segments."""
        return b""

    def wrap(self, payload: bytes) -> bytes:
        """Bytes that readers pass over. At most a few follow the end of `payload` in them."""
        raise NotImplementedError

    def unwrap(self, wrapped: bytes) -> bytes:
        raise NotImplementedError

    def likely_size(self, read_at: Callable[[int, int], bytes], size: int) -> int | None:
        """The size of a file's content, if its ends give one. It depends on the bytes alone."""
        return None

    def restarts(self, file: BinaryIO, spacing: int) -> Iterator[Restart]:
        """The restart points of an intact file from any writer, each `spacing` or more from the
        last, in bytes of output. Its start is not among them."""
        return iter(())
