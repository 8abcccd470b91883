"""Hadoop's layout for codecs that work on one block at a time. It has no magic and no checksum.

A file is a run of groups, and a segment is one. A group is its size after decompression, and then
blocks until that size is reached. A block is its stored size and its bytes. Sizes take four bytes,
big-endian.

Nothing can end a file but an empty group, at which Hadoop would stop after `cat`. So each of our
groups but the last starts with a block of one byte, which says that more must follow.
"""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import pairwise

from pbstream.compression.base import Codec, Data, Match, Reread, Segment
from pbstream.core.errors import CorruptError, RecordError, TruncatedError
from pbstream.framing.window import Chunks, Window

SIZE = 4
WRITTEN_BLOCK = 128 << 10  # Hadoop reads a block, grown or not, through buffers of 256 KiB
LARGEST_BLOCK = 16 << 20


class BlockCodec(Codec):
    joins = False  # Hadoop takes the empty group that may end a file for the end of all
    marks_last = True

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
        return [b"".join(self._group(memoryview(piece), is_last=False)) for piece in pieces]

    def placed(self, stored: Data, *, is_last: bool) -> Data:
        size, first = int.from_bytes(stored[:SIZE]), int.from_bytes(stored[SIZE : 2 * SIZE])
        opening = self.unpack(bytes(stored[2 * SIZE : 2 * SIZE + first]), WRITTEN_BLOCK)
        if (len(opening) == 1 < size) != is_last:
            return stored
        data = b"".join(self._blocks_of_group(Window(iter([bytes(stored[SIZE:])])), size))
        return b"".join(self._group(memoryview(data), is_last=is_last))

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
        is_more_due = False
        while (yield from arrival(window, 1)) or is_more_due:
            size = int.from_bytes((yield from self.take(window, SIZE)))
            is_more_due = yield from self._blocks_of_group(window, size)

    def _blocks_of_group(self, window: Window, size: int) -> Generator[bytes, None, bool]:
        """Returns whether another group must follow."""
        left, is_marked = size, False
        while left:
            stored = int.from_bytes((yield from self.take(window, SIZE)))
            if not 0 < stored < min(largest_stored(left), LARGEST_BLOCK):
                raise ValueError(f"a block of {stored} bytes")
            block = self.unpack((yield from self.take(window, stored)), min(left, LARGEST_BLOCK))
            is_marked |= left == size and len(block) == 1 < size
            left -= len(block)
            if block:
                yield block
        return is_marked

    def take(self, window: Window, size: int) -> Generator[bytes, None, bytes]:
        if not (yield from arrival(window, size)):
            raise TruncatedError(f"the {self.name} stream is cut short")
        window.at += size
        return window.data[window.at - size : window.at]

    def _group(self, data: memoryview, *, is_last: bool) -> Iterator[bytes]:
        yield len(data).to_bytes(SIZE)
        edges = {0, *range(0 if is_last else 1, len(data), WRITTEN_BLOCK), len(data)}
        for start, stop in pairwise(sorted(edges)):
            block = self.pack(data[start:stop])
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
