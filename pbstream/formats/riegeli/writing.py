"""Write Riegeli and ArrayRecord files, in simple chunks."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import repeat
from typing import Any, BinaryIO

from pbstream.compression.zstd import zstd_library
from pbstream.core.block import Block
from pbstream.core.threads import ordered_map
from pbstream.formats.riegeli import chunk_kernel, footer, simple_kernel
from pbstream.formats.riegeli.layout_inline import (
    BLOCK,
    BLOCK_HEADER,
    CHUNK_HEADER,
    METADATA,
    PADDING,
    PLAIN,
    SIGNATURE,
    SIMPLE,
    ZSTD,
)
from pbstream.framing.frames import Quota
from pbstream.framing.varint_kernel import varint
from pbstream.storage.output import write_all

CHUNK_SIZE = 1 << 20
WORTH_THREADS = 2048  # a record's mean size; smaller ones would spend their time on the GIL


class Packer:
    """Makes the bodies of chunks: with zstd, unless `level` is None. It is for one thread."""

    def __init__(self, level: int | None) -> None:
        self._codec = bytes([PLAIN if level is None else ZSTD])
        self._compressor: Any = None if level is None else zstd_library().ZstdCompressor(level)

    def part(self, data: bytes) -> bytes:
        if (compressor := self._compressor) is None:
            return data
        return bytes(varint(len(data)) + compressor.compress(data, compressor.FLUSH_FRAME))

    def opening(self, first_part: bytes) -> bytes:
        part = self.part(first_part)
        return bytes(self._codec + varint(len(part)) + part)

    def simple(self, block: Block) -> bytes:
        sizes = simple_kernel.sizes_of(block.starts, block.ends)
        return self.opening(sizes) + self.part(b"".join(block.payloads()))

    def each(self, block: Block) -> list[bytes]:
        """A body for each record."""
        records, compressor = block.payloads(), self._compressor

        @lru_cache(None)
        def start(size: int) -> bytes:
            return self.opening(varint(size)) + (varint(size) if compressor else b"")

        stored: Iterable[bytes] = records
        if compressor:
            stored = map(compressor.compress, records, repeat(compressor.FLUSH_FRAME))
        return list(map(bytes.__add__, map(start, map(len, records)), stored))

    def metadata(self, message: bytes) -> bytes:
        """A transposed chunk with one bucket, two buffers, and one state that copies `message`."""
        length = varint(len(message))
        bucket = self.part(message + length)
        one_state = bytes([1, 1, 0, 0, 0])  # the count; its tag, successor and buffer; the first
        header = bytes([1, 2]) + varint(len(bucket)) + length + varint(len(length)) + one_state
        return self.opening(header) + bucket + self.part(b"")


class ChunkWriter:
    """Starts the file with its signature. `offset` is where the next chunk will begin."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.offset = file, 0
        self.write(SIGNATURE, [b""], [0], [0])

    def write(self, kind: int, bodies: list[bytes], counts: Any, sizes: Any) -> array[int]:
        """Returns where each chunk begins."""
        data, begins = chunk_kernel.laid_out(self.offset, kind, bodies, counts, sizes)
        write_all(self._file, data)
        self.offset += len(data)
        return begins  # type: ignore[no-any-return]

    def write_simple(self, body: bytes, block: Block) -> None:
        self.write(SIMPLE, [body], [len(block)], [block.payload_size])

    def pad(self) -> None:
        """Up to a block, or to the one after it if there is no room for a header."""
        if room := -self.offset % BLOCK:
            size = room - CHUNK_HEADER + (BLOCK - BLOCK_HEADER) * (room < CHUNK_HEADER)
            self.write(PADDING, [bytes(size)], [0], [0])


def write_riegeli(blocks: Iterable[Block], file: BinaryIO, level: int | None, note: bytes) -> None:
    """`note` is the message for the metadata chunk, or empty for none."""
    writer = ChunkWriter(file)
    if note:
        writer.write(METADATA, [Packer(level).metadata(note)], [0], [len(note)])
    for body, block in ordered_map(lambda one: (Packer(level).simple(one), one), _chunks(blocks)):
        writer.write_simple(body, block)


def write_array_record(blocks: Iterable[Block], file: BinaryIO, level: int | None) -> None:
    """A record to a chunk, as random access and Grain want it."""

    def packed_if_worth_it(block: Block) -> tuple[Block, list[bytes]]:
        is_worth_it = block.payload_size >= WORTH_THREADS * len(block)
        return block, Packer(level).each(block) if is_worth_it else []

    writer, offsets, sizes = ChunkWriter(file), array("q"), array("q")
    for block, bodies in ordered_map(packed_if_worth_it, _chunks(blocks)):
        own_sizes = array("q", map(int.__sub__, block.ends, block.starts))
        bodies = bodies or Packer(level).each(block)
        offsets += writer.write(SIMPLE, bodies, [1] * len(block), own_sizes)
        sizes += own_sizes
    codec = "uncompressed" if level is None else f"zstd:{level},window_log:20"
    options = f"group_size:1,transpose:false,pad_to_block_boundary:false,{codec}"
    for records, packer in (
        (footer.footer_records(offsets, sizes, options), Packer(level)),
        (footer.postscript_records(writer.offset), Packer(None)),
    ):
        writer.write_simple(packer.simple(records), records)
        writer.pad()


def _chunks(blocks: Iterable[Block]) -> Iterator[Block]:
    """The records in blocks of about `CHUNK_SIZE` bytes, or of one record."""
    quota, held = Quota("tfrecord", max_bytes=CHUNK_SIZE), []
    for block in blocks:
        for piece in quota.cut(block):
            if piece is not None:
                held.append(piece)
                continue
            yield Block.joined(held)
            held = []
    if any(map(len, held)):
        yield Block.joined(held)
