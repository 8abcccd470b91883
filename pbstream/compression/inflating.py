"""Decompress a file by its table: from any segment, on several cores, and checking each."""

from __future__ import annotations

import zlib
from bisect import bisect_right
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, nullcontext, suppress
from itertools import chain
from typing import TypeAlias

from crc32c import crc32c

from pbstream.compression.base import Codec, Restart
from pbstream.compression.segments import exactly
from pbstream.compression.table import ReadAt, Table
from pbstream.core.errors import CorruptError, Error, RecordError
from pbstream.core.threads import ordered_map
from pbstream.framing.window import Chunks
from pbstream.storage import chunks as files

# A larger segment is streamed, and never held whole.
LARGEST_HELD = 4 << 20
STORED_CHUNK = 1 << 20
# Each run costs its thread a wait for the GIL, but a longer one than either leaves the cache.
THREADED_RUN, THREADED_STORED_RUN = 5 << 19, 1 << 19

Run: TypeAlias = tuple[int, int, bytes | None, bytes]
"""Segments from one up to another, their stored bytes unless they are streamed, and their seed."""


class Inflation:
    """The bytes of a file after decompression. A damaged segment gives none.

    A fault stands in for it, with the `end` and `index` of the record at which the bytes go on.
    Only the thread that iterates reads the file.

    Args:
        chunk_size: Adjoining segments are decompressed by one call, up to this size. On several
            threads runs are longer, but not at the start or the end, where a core would stand idle.
    """

    def __init__(self, codec: Codec, table: Table, read_at: ReadAt, chunk_size: int) -> None:
        self._codec, self._table, self._read_at = codec, table, read_at
        self._chunk_size = min(chunk_size, LARGEST_HELD)

    def chunks(self, first: int, due: int, threads: int) -> Generator[bytes | RecordError]:
        """From the first record of segment `first` on. Nothing from `due` on is read ahead."""
        table = self._table
        offset, floor = table.plain[first], table.keys[first]
        later = (run for at in range(due, len(table)) for run in self._runs(at, at + 1))
        planned = ordered_map(self._inflated, self._runs(first, due, threads), threads)
        with table.home.open() if table.home else nullcontext() as self._home, closing(planned):
            for result in chain.from_iterable(chain(planned, map(self._inflated, later))):
                if isinstance(result, bytes):
                    offset += len(result)
                    if offset > floor:
                        yield result[max(len(result) - (offset - floor), 0) :]
                    continue
                offset, end = table.plain[result + 1], table.keys[result + 1]
                if end > floor:
                    reason = f"a {self._codec.name} segment does not match its checksum or size"
                    yield CorruptError(reason, index=table.rows[result + 1], end=end)
                floor = end

    def _runs(self, first: int, stop: int, threads: int = 1) -> Iterator[Run]:
        plain, stored, start = self._table.plain, self._table.stored, self._table.plain[first]
        while first < stop:
            last = _run_end(plain, first, stop, self._chunk_size)
            if threads > 1:
                ramp = min(plain[first] - start, plain[stop] - plain[first]) // 3
                longer = _run_end(plain, first, stop, min(ramp, THREADED_RUN))
                last = max(last, _run_end(stored, first, longer, THREADED_STORED_RUN))
            is_held = max(plain[last] - plain[first], stored[last] - stored[first]) <= LARGEST_HELD
            last = last if is_held else first + 1
            data = self._read_at(stored[first], stored[last]) if is_held else None
            yield first, last, data, self._seed(first)
            first = last

    def _seed(self, segment: int) -> bytes:
        table = self._table
        start, stop = table.seeds[segment : segment + 2] if table.seeds else (0, 0)
        if start == stop or not (table.home and self._home):
            return b""
        with suppress(zlib.error):
            seed = zlib.decompress(files.read_at(self._home, table.home.name, stop - start, start))
            if seed.startswith(table.plain[segment].to_bytes(8, "little")):
                return seed[8:]
        raise Error(f"{table.home.name} is damaged, or was replaced: run `pbstream index` again")

    def _inflated(self, run: Run) -> Iterator[bytes | int]:
        """Chunks, and the number of each segment that is lost. What is held is done at once."""
        first, last, data, seed = run
        if data is None:
            return self._streamed(first, seed)
        table, view, base = self._table, memoryview(data), self._table.stored[first]
        if all(
            crc32c(view[table.stored[at] - base : table.stored[at + 1] - base])
            == table.checksums[at]
            for at in range(first, last)
        ):
            try:
                return iter(list(self._output(first, last, iter([data]), seed)))
            except RecordError:
                pass
        if last == first + 1:
            return iter([first])
        singly = (each for at in range(first, last) for each in self._runs(at, at + 1))
        return chain.from_iterable(map(self._inflated, singly))

    def _streamed(self, segment: int, seed: bytes) -> Iterator[bytes | int]:
        """A large segment's chunks. The last is held back until the checksum has been checked."""
        checksum, last = 0, b""

        def summed() -> Iterator[bytes]:
            nonlocal checksum
            for chunk in stored_chunks(self._table, segment, self._read_at):
                checksum = crc32c(chunk, checksum)
                yield chunk

        stored = summed()
        try:
            for chunk in self._output(segment, segment + 1, stored, seed):
                if last:
                    yield last
                last = chunk
        except RecordError:
            yield segment
            return
        for _ in stored:
            pass
        yield last if checksum == self._table.checksums[segment] else segment

    def _output(
        self, first: int, last: int, stored: Iterator[bytes], seed: bytes
    ) -> Iterator[bytes]:
        size = self._table.plain[last] - self._table.plain[first]
        step = size + 1 if size <= LARGEST_HELD else self._chunk_size  # one more shows an excess
        if self._table.stored[first]:
            chunks: Chunks = self._codec.resume(stored, step, seed)
        else:
            chunks = self._codec.decompress(stored, step)
        return exactly(size, chunks)


def _run_end(offsets: Sequence[int], first: int, stop: int, size: int) -> int:
    """The segment after those from `first` that fit in `size`, of which there is at least one."""
    return bisect_right(offsets, offsets[first] + size, first + 2, stop + 1) - 1


def packed_seed(point: Restart) -> bytes:
    """A seed, compressed with its offset, so that one from a newer table is detected."""
    return zlib.compress(point.plain.to_bytes(8, "little") + point.seed) if point.seed else b""


def stored_chunks(table: Table, segment: int, read_at: ReadAt) -> Iterator[bytes]:
    start, stop = table.stored[segment : segment + 2]
    return (read_at(at, min(at + STORED_CHUNK, stop)) for at in range(start, stop, STORED_CHUNK))


def stored_checksum(table: Table, segment: int, read_at: ReadAt) -> int:
    checksum = 0
    for chunk in stored_chunks(table, segment, read_at):
        checksum = crc32c(chunk, checksum)
    return checksum
