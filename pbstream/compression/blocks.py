"""Hadoop's layout for codecs that work on one block at a time. It has no magic and no checksum.

A file is a run of groups, and a segment is one. A group is its size after decompression, and then
blocks until that size is reached. A block is its stored size and its bytes. Sizes take four bytes,
big-endian.
"""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Sequence

from pbstream.compression.base import Codec, Data, Match, Reread, Segment
from pbstream.core.errors import CorruptError, RecordError, TruncatedError
from pbstream.framing.window import Chunks, Window

SIZE = 4
WRITTEN_BLOCK = 128 << 10  # Hadoop reads a block, grown or not, through buffers of 256 KiB
LARGEST_BLOCK = 16 << 20


class BlockCodec(Codec):
    joins = False  # Hadoop takes the empty group that may end a file for the end of all

    def pack(self, data: memoryview) -> bytes:
        raise NotImplementedError

    def unpack(self, block: bytes, most: int) -> bytes:
        """What a block holds. Raises `ValueError` if it is corrupt, or holds more than `most`."""
        raise NotImplementedError

    def match(self, head: bytes) -> Match:
        size, stored = int.from_bytes(head[:SIZE]), int.from_bytes(head[SIZE : 2 * SIZE])
        fits = (
            len(head) >= 2 * SIZE and size and 0 < stored < min(largest_stored(size), LARGEST_BLOCK)
        )
        return Match.FAINT if fits else Match.NONE

    def compress(self, pieces: Sequence[Data], level: int | None) -> list[bytes]:
        return [b"".join(self._group(memoryview(piece))) for piece in pieces]

    def trailer(self, segments: Sequence[Segment]) -> bytes:
        return b"" if segments else bytes(SIZE)

    def decompress(
        self, chunks: Iterable[bytes], chunk_size: int, reread: Reread | None = None
    ) -> Chunks:
        given = 0
        try:
            for block in self.blocks(Window(iter(chunks))):
                given += len(block)
                yield block
        except ValueError as failure:
            yield CorruptError(f"the {self.name} stream is corrupt ({failure})", offset=given)
        except RecordError as fault:
            yield fault

    def blocks(self, window: Window) -> Iterator[bytes]:
        while (yield from arrival(window, 1)):
            left = int.from_bytes((yield from self.take(window, SIZE)))
            while left:
                stored = int.from_bytes((yield from self.take(window, SIZE)))
                if not 0 < stored < min(largest_stored(left), LARGEST_BLOCK):
                    raise ValueError(f"a block of {stored} bytes")
                block = self.unpack(
                    (yield from self.take(window, stored)), min(left, LARGEST_BLOCK)
                )
                left -= len(block)
                if block:
                    yield block

    def take(self, window: Window, size: int) -> Generator[bytes, None, bytes]:
        if not (yield from arrival(window, size)):
            raise TruncatedError(f"the {self.name} stream is cut short")
        window.at += size
        return window.data[window.at - size : window.at]

    def _group(self, data: memoryview) -> Iterator[bytes]:
        yield len(data).to_bytes(SIZE)
        for at in range(0, len(data), WRITTEN_BLOCK):
            block = self.pack(data[at : at + WRITTEN_BLOCK])
            yield len(block).to_bytes(SIZE) + block


def arrival(window: Window, size: int) -> Generator[bytes, None, bool]:
    """Says whether `size` bytes come into view, and passes on each "no more for now"."""
    while not window.fill(size, wait=False):
        if window.ended:
            return False
        yield b""
    return True


def largest_stored(size: int) -> int:
    """Neither snappy nor lz4 makes so many bytes out of `size`."""
    return 33 + size + size // 6
