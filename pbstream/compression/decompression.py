"""Decompress a stream of members or frames, in bounded memory, with a fault wherever it breaks."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import chain
from typing import Any, Protocol, TypeAlias

from pbstream.core.errors import CorruptError, Error, RecordError, TruncatedError

COMPRESSIONS = ("none", "gzip", "zlib", "zstd")
COMPRESSION_SUFFIXES = {"gz": "gzip", "gzip": "gzip", "zlib": "zlib", "zst": "zstd", "zstd": "zstd"}
GZIP_MAGIC = b"\x1f\x8b\x08"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
# What a flush of deflate ends with. In our own files nothing after one refers back across it.
FLUSH_MARK = b"\x00\x00\xff\xff"
# Where decompression can begin again after a fault. zlib's magic is too weak to look for.
RESTARTS = {"gzip": (GZIP_MAGIC, FLUSH_MARK), "zlib": (FLUSH_MARK,), "zstd": (ZSTD_MAGIC,)}
TRAILER_SIZES = {"gzip": 8, "zlib": 4}
# How much of a member from a pipe is kept, in order to save its last records if it breaks.
LONGEST_HISTORY = 8 << 20

Reread: TypeAlias = Callable[[int, int], Iterable[bytes]]


class Decompressor(Protocol):
    eof: bool
    needs_input: bool
    unused_data: bytes

    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


def zstd_library() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd


def compression_named(name: str | None) -> str | None:
    """The canonical spelling. As in TensorFlow, the empty name means none."""
    if name is None:
        return None
    canonical = str(name).lower() or "none"
    if canonical not in COMPRESSIONS:
        raise Error(f"unknown compression {name!r}: choose from {', '.join(COMPRESSIONS)}")
    return canonical


def compression_by_magic(head: bytes) -> str | None:
    """The compression that a stream could have, going by its first bytes."""
    if len(head) < 2:
        return None
    if GZIP_MAGIC.startswith(head[:3]):
        return "gzip"
    skippable_frame = head[0] >> 4 == 5 and head[1:4] == b"\x2a\x4d\x18"
    if ZSTD_MAGIC.startswith(head[:4]) or skippable_frame:
        return "zstd"
    deflate, dictionary = head[0] & 0x8F == 8, head[1] & 0x20
    return "zlib" if deflate and not dictionary and int.from_bytes(head[:2]) % 31 == 0 else None


def new_decompressor(compression: str) -> tuple[Decompressor, Any]:
    """A decompressor for one member, or bare "deflate" data, and the exception that it raises."""
    if compression == "zstd":
        zstd = zstd_library()
        return zstd.ZstdDecompressor(), zstd.ZstdError
    from isal import igzip_lib

    flag = getattr(igzip_lib, f"DECOMP_{compression.upper()}")
    return igzip_lib.IgzipDecompressor(flag=flag), igzip_lib.IsalError


class Decompression:
    """Iterates over decompressed chunks. A fault's `offset` is where its member's output began.

    After a corrupt member it goes on at the next member, or flush, that it can find.

    Args:
        reread: Gives the compressed bytes between two offsets again, if the source can.
    """

    def __init__(
        self, chunks: Iterable[bytes], compression: str, chunk_size: int, reread: Reread | None
    ) -> None:
        self._chunks = iter(chunks)
        self._compression = compression
        self._chunk_size = chunk_size
        self._reread = reread
        self._expected = compression  # or "deflate", for the rest of a broken member
        self._unused = b""
        self._taken = 0  # compressed bytes, those in `_unused` apart
        self._given = 0  # decompressed bytes

    def __iter__(self) -> Iterator[bytes | RecordError]:
        reported_at = None
        while (first := self._take()) is not None:
            if not first:
                yield first
                continue
            fault = yield from self._member(first)
            if fault:
                # What only looked like a member gives no bytes, and is part of the same damage.
                if reported_at != self._given:
                    reported_at = self._given
                    yield fault
                yield from self._find_restart()
            elif self._expected != self._compression:
                self._expected = self._compression
                yield from self._pass(TRAILER_SIZES[self._compression])

    def _take(self) -> bytes | None:
        chunk, self._unused = self._unused or next(self._chunks, None), b""
        self._taken += len(chunk or b"")
        return chunk

    def _put_back(self, unused: bytes) -> None:
        self._unused = unused
        self._taken -= len(unused)

    def _member(self, chunk: bytes | None) -> Generator[bytes, None, RecordError | None]:
        assert chunk is not None
        decompressor, failure = new_decompressor(self._expected)
        start, output_start = self._taken - len(chunk), self._given
        history: list[bytes] = []
        while chunk is not None:
            if not chunk:
                yield chunk
            else:
                try:
                    for output in self._outputs(decompressor, chunk):
                        self._given += len(output)
                        yield output
                except failure as error:
                    yield from self._salvage(start, output_start, history, chunk)
                    reason = f"the {self._compression} stream is corrupt ({error})"
                    return CorruptError(reason, offset=output_start)
                if decompressor.eof:
                    self._put_back(decompressor.unused_data)
                    return None
                history.append(chunk)
                if self._reread or self._taken - start > LONGEST_HISTORY:
                    history.clear()
            chunk = self._take()
        return TruncatedError(f"the {self._compression} stream is cut short", offset=output_start)

    def _outputs(self, decompressor: Decompressor, chunk: bytes) -> Iterator[bytes]:
        while True:
            output = decompressor.decompress(chunk, self._chunk_size)
            if output:
                yield output
            # A full output can leave more in the library's own buffer, though it wants input.
            if decompressor.eof or (decompressor.needs_input and len(output) < self._chunk_size):
                return
            chunk = b""

    def _salvage(
        self, start: int, output_start: int, history: Iterable[bytes], chunk: bytes
    ) -> Iterator[bytes]:
        """Give the output that the failing call swallowed, by redoing its input byte by byte."""
        chunk_start = self._taken - len(chunk)
        if self._reread and chunk_start > start:
            history = self._reread(start, chunk_start)
        elif sum(map(len, history)) != chunk_start - start:
            return  # the chunk goes too, as a restart inside it could repeat records
        decompressor, failure = new_decompressor(self._expected)
        position, used = output_start, start - chunk_start
        saved = bytearray()
        try:
            for piece in chain(history, (chunk[at : at + 1] for at in range(len(chunk)))):
                used += len(piece)
                for output in self._outputs(decompressor, piece):
                    saved += output[max(0, self._given + len(saved) - position) :]
                    position += len(output)
                if decompressor.eof or len(saved) > 64 * self._chunk_size:
                    break
        except failure:
            pass
        # The next member may have begun within the bytes that this one took for its own.
        self._put_back(chunk[max(start - chunk_start + 1, used - 16, 0) :])
        self._given += len(saved)
        if saved:
            yield bytes(saved)

    def _find_restart(self) -> Iterator[bytes]:
        pattern, tail = b"|".join(map(re.escape, RESTARTS[self._compression])), b""
        while (chunk := self._take()) is not None:
            if not chunk:
                yield chunk
            elif found := re.search(pattern, tail := tail[-3:] + chunk):
                is_flush = found[0] == FLUSH_MARK
                self._expected = "deflate" if is_flush else self._compression
                self._put_back(tail[found.end() if is_flush else found.start() :])
                return

    def _pass(self, size: int) -> Iterator[bytes]:
        while size > 0 and (chunk := self._take()) is not None:
            if not chunk:
                yield chunk
            self._put_back(chunk[size:])
            size -= len(chunk)
