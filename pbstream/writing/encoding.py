"""Blocks to the bytes of one file."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain
from typing import BinaryIO, NamedTuple

from pbstream.compression.base import Data, Segment
from pbstream.compression.segments import Compressor
from pbstream.core.block import Block
from pbstream.core.errors import Error, TooLargeError
from pbstream.core.keywords import DEFAULT_MAX_RECORD_SIZE
from pbstream.core.threads import OrderedPool
from pbstream.formats.options import WriteOptions
from pbstream.framing import frame_kernel
from pbstream.framing.frames import Quota, frame, too_long
from pbstream.framing.names import LARGEST_RECORD
from pbstream.storage.output import Stream, write_all

# A thread is given segments until the next might take them past this size.
TASK_SIZE = 1 << 20
# Uncompressed blocks are joined only up to this size, since joining copies them.
LEAST_WRITE = 1 << 16


class Encoding(NamedTuple):
    framing: str = "tfrecord"
    compressor: Compressor = Compressor()
    max_record_size: int = DEFAULT_MAX_RECORD_SIZE
    holds_one: bool = False

    @classmethod
    def of(cls, options: WriteOptions) -> Encoding:
        """The encoding of the parts of an output."""
        longest = min(options.max_record_size, LARGEST_RECORD)
        if framing := options.format.part_framing:
            return cls(framing, options.compressor, longest, options.format.holds_one)
        return cls("delimited", Compressor(), longest)


class FileEncoder:
    """Frames and compresses records into an open file.

    The bytes depend on the records alone: not on how they are cut into blocks, nor on `threads`.
    """

    def __init__(self, file: BinaryIO, encoding: Encoding, threads: int | None = None) -> None:
        self.encoding = encoding
        self.records = 0
        self.segments: list[Segment] = []
        self._file = file
        self._codec = encoding.compressor.codec
        self._compressed = encoding.compressor != Compressor()
        self._pool: OrderedPool[list[tuple[Data, Segment]]] = OrderedPool(
            threads if self._compressed else 1
        )
        self._quota = Quota(encoding.framing, max_bytes=self._codec.segment_size)
        self._framed: list[bytearray] = []
        self._framed_records = self._framed_size = 0
        self._task: list[tuple[Data, int]] = []
        self._members = 0
        self._held: tuple[Data, Segment] | None = None  # until it is known if it is the last

    def write_block(self, block: Block) -> None:
        self._check(block)
        self.records += len(block)
        for piece in self._quota.cut(block):
            if piece is not None:
                self._framed.append(frame(piece, self.encoding.framing))
                self._framed_records += len(piece)
                self._framed_size += len(self._framed[-1])
            is_due = not self._compressed and self._framed_size >= LEAST_WRITE
            if self._framed and (piece is None or is_due):
                self._end_segment()
                if sum(len(data) for data, _ in self._task) + self._codec.segment_size > TASK_SIZE:
                    task, self._task = self._task, []
                    self._store(self._pool.submit(self.encoding.compressor.compress, task))

    def write_segment(self, stored: bytes, segment: Segment) -> None:
        """Add a segment that another encoder of the same encoding has made."""
        self._store_all()
        self._check_single(segment.records)
        self.records += segment.records
        self._store([[(stored, segment)]])

    def settle(self) -> None:
        """Write out every record so far. The member goes on."""
        self._store_all()
        self._release(is_last=True)

    def end_member(self, *, is_last: bool = False) -> list[Segment]:
        """Make the file whole, and return the member's segments. More records begin another.

        A member that is all of the file gets its table of restart points.
        """
        self.settle()
        segments, self.segments = self.segments, []
        if segments or not self._members:
            if is_last and not self._members:
                ending = self.encoding.compressor.ending(segments, self.encoding.framing)
            else:
                ending = self._codec.trailer(segments)
            write_all(self._file, ending if segments else self._codec.header + ending)
            self._members += 1
        return segments

    def close(self) -> None:
        """Stop the threads. The file is the caller's."""
        self._pool.close()

    def _check(self, block: Block) -> None:
        row = frame_kernel.first_longer(block.starts, block.ends, self.encoding.max_record_size)
        if row >= 0:
            size = block.ends[row] - block.starts[row]
            raise block.error(TooLargeError, row, too_long(size, self.encoding.max_record_size))
        self._check_single(len(block))
        if self.encoding.holds_one and len(block) and not block.payload_size:
            raise Error('framing "single" cannot hold an empty message: it would read as no record')

    def _check_single(self, more: int) -> None:
        if self.encoding.holds_one and self.records + more > 1:
            raise Error('framing "single" holds one record, and there are more')

    def _end_segment(self) -> None:
        framed, self._framed = self._framed, []
        records, self._framed_records, self._framed_size = self._framed_records, 0, 0
        self._task.append((framed[0] if len(framed) == 1 else b"".join(framed), records))

    def _store_all(self) -> None:
        if self._framed:
            self._end_segment()
        task, self._task = self._task, []
        # On this thread, which would only wait; and no other can be started in an exit handler.
        last = [self.encoding.compressor.compress(task)] if task else []
        self._quota.reset()
        self._store([*self._pool.drain(), *last])

    def _store(self, results: Iterable[list[tuple[Data, Segment]]]) -> None:
        for result in chain.from_iterable(results):
            self._release(is_last=False)
            self._held = result
            if not self._codec.marks_last:
                self._release(is_last=False)

    def _release(self, *, is_last: bool) -> None:
        if not self._held:
            return
        (stored, segment), self._held = self._held, None
        stored = self._codec.placed(stored, is_last=is_last)
        if not self.segments:
            write_all(self._file, self._codec.header)
        write_all(self._file, stored)
        self.segments.append(segment._replace(stored_size=len(stored)))


class StreamFile(FileEncoder):
    """Writes straight to a target that cannot be staged."""

    def __init__(self, stream: Stream, encoding: Encoding) -> None:
        super().__init__(stream.open(), encoding)
        self._stream = stream

    def flush(self) -> None:
        if self._codec.joins:
            self.end_member()
        else:
            self.settle()
        self._stream.flush()

    def finish(self) -> None:
        self.end_member(is_last=True)
        self._stream.flush()
        self.close()

    def abandon(self) -> None:
        self.close()
