"""Blocks to framed bytes, and the bookkeeping of filling a byte budget with them."""

from collections.abc import Iterator

from pbstream.core.block import Block
from pbstream.core.errors import option
from pbstream.framing import frame_kernel
from pbstream.framing.names import CODES

UNLIMITED = 1 << 62


def frame(block: Block, framing: str) -> bytearray:
    checksummed = block.has_frames
    return frame_kernel.frame(block.data, block.starts, block.ends, CODES[framing], checksummed)


class Quota:
    """Cuts a run of blocks into groups of bounded size, wherever the blocks themselves end.

    A record that is larger than `max_bytes` is a group by itself.
    """

    def __init__(
        self, framing: str, max_records: int | None = None, max_bytes: int | None = None
    ) -> None:
        self._framing = CODES[framing]
        self._max_records = max_records or UNLIMITED
        self._max_bytes = max_bytes or UNLIMITED
        self._records = self._bytes = 0

    def reset(self, max_records: int | None = None) -> None:
        """Begin a new group, and from now on with this bound if one is given."""
        self._max_records = max_records or self._max_records
        self._records = self._bytes = 0

    def cut(self, block: Block) -> Iterator[Block | None]:
        """Pieces of `block`, with a None wherever a group ends and another begins."""
        starts, ends = memoryview(block.starts), memoryview(block.ends)
        row = 0
        while row < len(block):
            stop = row + self._max_records - self._records
            room = self._max_bytes - self._bytes
            count, size = frame_kernel.fit(starts[row:stop], ends[row:stop], self._framing, room)
            if not count:
                if self._records:
                    self.reset()
                    yield None
                    continue
                count, size = 1, self._max_bytes + 1
            self._records += count
            self._bytes += size
            yield block if count == len(block) else block.take(slice(row, row + count))
            row += count


def too_long(size: int, limit: int) -> str:
    return f"a record of {size} bytes is over {option('max_record_size', limit)}"
