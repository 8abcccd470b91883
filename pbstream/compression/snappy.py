"""Snappy, in Hadoop's layout or in TensorFlow's, which has no groups and is only read."""

from __future__ import annotations

from collections.abc import Iterator

from pbstream.compression.base import Match
from pbstream.compression.blocks import SIZE, BlockCodec, arrival, largest_stored
from pbstream.framing.names import LARGEST_RECORD
from pbstream.framing.varint_kernel import varint_at
from pbstream.framing.window import Window

GREATEST_RATIO = 32
LONGEST_VARINT = 5
# TensorFlow's empty block starts as Hadoop's group of one byte does.
EMPTY_BLOCK = b"\0\0\0\1\0"
GROUP_OF_ONE = EMPTY_BLOCK + b"\0\0\3\1"


class Snappy(BlockCodec):
    def pack(self, data: memoryview) -> bytes:
        import cramjam

        return bytes(cramjam.snappy.compress_raw(data))

    def unpack(self, block: bytes, most: int) -> bytes:
        import cramjam

        _check_sizes(block, len(block), most)
        try:
            return bytes(cramjam.snappy.decompress_raw(block))
        except cramjam.DecompressionError as failure:
            raise ValueError(failure) from None

    def match(self, head: bytes) -> Match:
        if not _is_tensorflows(head):
            return super().match(head)
        try:
            _check_sizes(head[SIZE:], int.from_bytes(head[:SIZE]), LARGEST_RECORD)
        except ValueError:
            return Match.NONE
        return Match.FAINT

    def blocks(self, window: Window) -> Iterator[bytes]:
        yield from arrival(window, len(GROUP_OF_ONE))
        if not _is_tensorflows(window.data[: len(GROUP_OF_ONE)]):
            yield from super().blocks(window)
            return
        while (yield from arrival(window, 1)):
            stored = int.from_bytes((yield from self.take(window, SIZE)))
            start = yield from self.take(window, min(stored, LONGEST_VARINT))
            _check_sizes(start, stored, LARGEST_RECORD)  # before the block is held
            window.at -= len(start)
            if block := self.unpack((yield from self.take(window, stored)), LARGEST_RECORD):
                yield block


def _is_tensorflows(head: bytes) -> bool:
    """Hadoop's second size starts with a zero byte, and TensorFlow's first block does not."""
    if head.startswith(EMPTY_BLOCK):
        return not head.startswith(GROUP_OF_ONE)
    return any(head[SIZE : SIZE + 1])


def _check_sizes(start: bytes, stored: int, most: int) -> None:
    """A block starts with its size after decompression, as a varint. It must suit `stored`."""
    size = varint_at(start[:LONGEST_VARINT], 0)[1]
    if size > min(most, GREATEST_RATIO * stored) or stored >= largest_stored(size):
        raise ValueError(f"a block of {stored} bytes states an impossible size")
