"""Find the chunks of a file: from any offset, and past damage."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from pbstream.core.block import Block
from pbstream.core.errors import CorruptError, TruncatedError
from pbstream.formats.riegeli import chunk_kernel
from pbstream.formats.riegeli.decoding import Loss, Run, Stretch, decode, too_large
from pbstream.formats.riegeli.layout_inline import (
    BLOCK,
    BLOCK_HEADER,
    CHUNK_HEADER,
    END,
)
from pbstream.storage.chunks import read_at

FIRST_READ = 1 << 16
LONGEST_READ = 1 << 20
RECORD_BYTES = 1 << 21  # in one stretch
MOST_TRIED = 16
JOINED = "another Riegeli file starts here: join such files with `pbstream convert`, not `cat`"


class ChunkFile(NamedTuple):
    """An open file of `size` bytes."""

    file: BinaryIO
    name: str
    size: int

    def between(self, start: int, stop: int) -> bytes:
        size = min(stop, self.size) - start
        return read_at(self.file, self.name, size, start) if size > 0 else b""

    def header(self, at: int) -> array[int] | None:
        """The table of the chunk that begins at `at`, if its header is sound."""
        data = self.between(at, at + CHUNK_HEADER + BLOCK_HEADER)
        return chunk_kernel.header_at(data, at, at)  # type: ignore[no-any-return]

    def chunk_across(self, boundary: int) -> range | None:
        """The extent of the chunk that a block header interrupts, if that header is sound."""
        data = self.between(boundary, boundary + BLOCK_HEADER)
        if len(data) < BLOCK_HEADER:
            return None
        stated, back, forth = struct.unpack("<3Q", data)
        begin, end = boundary - back, boundary + forth
        is_possible = begin >= 0 and BLOCK_HEADER < forth < 2**62
        is_possible &= not any(0 < edge % BLOCK <= BLOCK_HEADER for edge in (begin, end))
        return (
            range(begin, end) if is_possible and chunk_kernel.hash_of(data[8:]) == stated else None
        )

    def chunk(self, at: int, limit: int) -> Block | None:
        """The records of the chunk that begins at `at`, if it is sound and has any."""
        row = self.header(at)
        if not row or row[END] > min(self.size, at + limit):
            return None
        found = decode(Stretch(self.between(at, row[END]), at, row), limit)
        return found[0].block if found and isinstance(found[0], Run) else None

    def begin_before(self, offset: int) -> int:
        """The beginning of a chunk at `offset` or, mostly, within a block before it."""
        for boundary in range(offset - offset % BLOCK, 0, -BLOCK):
            if chunk := self.chunk_across(boundary):
                return chunk.start
        return 0

    def stretches(self, start: int, stop: int, limit: int) -> Iterator[Stretch | Loss]:
        """The chunks that reach into a range of offsets, in order. `limit` bounds their size."""
        at = base = self.begin_before(start)
        data, step, stop = b"", FIRST_READ, min(stop, self.size)
        while at < stop:
            table, at, needed = chunk_kernel.walk(data, base, at, start, stop, RECORD_BYTES)
            if table:
                yield Stretch(data, base, table)
            if needed > self.size:
                reason = "the file ends inside this chunk"
                yield Loss(TruncatedError(reason, offset=at))
                return
            if needed < 0:
                end = self._begin_after_damage(at)
                if end is None or end > start:
                    opening = self.between(0, BLOCK_HEADER)
                    is_joined = at and any(opening) and data.startswith(opening, at - base)
                    reason = JOINED if is_joined else "this chunk's header is damaged"
                    yield Loss(CorruptError(reason, offset=at, end=end))
                at = end or stop
            elif needed and needed - at > limit + limit // 64 and (row := self.header(at)):
                yield too_large(row, limit)
                at = row[END]
            elif needed:
                kept = data[at - base :]
                wanted = max(needed, min(at + len(kept) + step, stop + CHUNK_HEADER))
                data, base = kept + self.between(at + len(kept), wanted), at
                step = min(4 * step, LONGEST_READ)

    def _begin_after_damage(self, at: int) -> int | None:
        """Where to go on after the damaged header at `at`. None if nothing is left."""
        boundary = at - at % BLOCK + BLOCK
        chunk = self.chunk_across(boundary)
        if not (chunk and chunk.start <= at) and (end := self._proven_end(at, boundary)):
            return end
        while not chunk and (boundary := boundary + BLOCK) < self.size:
            chunk = self.chunk_across(boundary)
        begin = chunk and (chunk.start if chunk.start > at else chunk.stop)
        return begin if begin and begin < self.size else None

    def _proven_end(self, at: int, boundary: int) -> int | None:
        """The end of a chunk inside one block, if the rest of its damaged header vouches for it.

        A sound header alone proves nothing, as a record may hold a whole Riegeli file.
        """
        data = self.between(at, boundary + CHUNK_HEADER + BLOCK_HEADER)
        chunk = chunk_kernel.unblocked(data, at, boundary)
        if len(chunk) < CHUNK_HEADER:
            return None
        header_hash, _, data_hash = struct.unpack_from("<3Q", chunk)
        tried = 0
        for size in range(len(chunk) - CHUNK_HEADER + 1):
            end = chunk_kernel.after(at, CHUNK_HEADER + size)
            if chunk_kernel.header_at(data, at, end):
                found = chunk_kernel.hash_of(chunk[CHUNK_HEADER : CHUNK_HEADER + size])
                mended = struct.pack("<2Q", size, found) + chunk[24:CHUNK_HEADER]
                if found == data_hash or chunk_kernel.hash_of(mended) == header_hash:
                    return int(end)
                if (tried := tried + 1) == MOST_TRIED:
                    break
        return None
