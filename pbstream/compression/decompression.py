"""Decompress a stream of members or frames, in bounded memory, with a fault wherever it breaks."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import BinaryIO, Protocol

from pbstream.compression.base import Codec, Reread, Restart
from pbstream.core.errors import CorruptError, RecordError, TruncatedError
from pbstream.framing.window import Chunks

# How much of a member from a pipe is kept, in order to save its last records if it breaks.
LONGEST_HISTORY = 8 << 20
INDEXING_CHUNK = 1 << 18
OPENING_SIZE = 32  # the bytes of a member that tell whether it is a segment or a trailer


class Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


class MemberCodec(Codec):
    """A codec whose library decompresses one member at a time, as its bytes arrive.

    Attributes:
        flush_mark: What lies between two segments, if segments lie inside a member.
        segment_mark: What each segment starts with, if each is a member and a trailer must follow.
        trailer_size: The bytes of a member that follow what `inner_decompressor` takes.
    """

    flush_mark = segment_mark = b""
    trailer_size = 0

    def decompressor(self) -> tuple[Decompressor, type[Exception]]:
        """A decompressor for one member, and the exception that it raises."""
        raise NotImplementedError

    def inner_decompressor(self) -> tuple[Decompressor, type[Exception]]:
        """As `decompressor`, for the rest of a member from a `flush_mark` on."""
        raise NotImplementedError

    def decompress(
        self, chunks: Iterable[bytes], chunk_size: int, reread: Reread | None = None
    ) -> Chunks:
        return iter(Decompression(chunks, self, chunk_size, reread))

    def resume(self, chunks: Iterable[bytes], chunk_size: int, seed: bytes = b"") -> Chunks:
        return iter(Decompression(chunks, self, chunk_size, None, is_resumed=True))

    def stated_size(self, opening: bytes) -> int | None:
        """If a member that starts so is a trailer, the size of the segments that it closes."""
        return None

    def restarts(self, file: BinaryIO, spacing: int) -> Iterator[Restart]:
        file.seek(0)
        chunks = iter(partial(file.read, INDEXING_CHUNK), b"")
        decompression, due = Decompression(chunks, self, INDEXING_CHUNK, None), spacing
        for _ in decompression:
            if decompression.member.plain >= due:
                yield decompression.member
                due = decompression.member.plain + spacing


class StreamCodec(MemberCodec):
    """Its segments are blocks of one member, which start with `flush_mark` and need no other.

    Reading that goes on after damage also reports the member's end, whose checksum covers them all.
    """

    def inner_decompressor(self) -> tuple[Decompressor, type[Exception]]:
        decompressor, failure = self.decompressor()
        decompressor.decompress(self.header + self.flush_mark, 1)
        return decompressor, failure

    def resume(self, chunks: Iterable[bytes], chunk_size: int, seed: bytes = b"") -> Chunks:
        rest = iter(chunks)
        first = next(rest, b"")
        header = self.header if first.startswith(self.flush_mark) else b""
        return super().resume(chain([header + first], rest), chunk_size)


class Decompression:
    """Iterates over decompressed chunks. A fault's `offset` is where its member's output began.

    After a corrupt member it goes on at the next member, or flush, that it can find.

    Args:
        reread: Gives the compressed bytes between two offsets again, if the source can.
        is_inside: Whether the chunks start inside a member.
        is_resumed: Whether segments may have come before the chunks.

    Attributes:
        member: Where the member that gave the last chunk starts.
    """

    def __init__(
        self,
        chunks: Iterable[bytes],
        codec: MemberCodec,
        chunk_size: int,
        reread: Reread | None,
        is_inside: bool = False,
        is_resumed: bool = False,
    ) -> None:
        self.member = Restart(0, 0)
        self._chunks = iter(chunks)
        self._codec = codec
        self._chunk_size = chunk_size
        self._reread = reread
        self._is_inside = is_inside
        self._unused = b""
        self._taken = 0  # compressed bytes, those in `_unused` apart
        self._given = 0  # decompressed bytes
        self._opening = b""  # of the last member
        self._unclosed = 0  # decompressed bytes of the segments that no trailer has followed yet
        self._has_all = not is_resumed  # whether none of those segments can have been missed

    def __iter__(self) -> Iterator[bytes | RecordError]:
        reported_at = None
        while (first := self._take()) is not None:
            if not first:
                yield first
                continue
            fault = yield from self._member(first)
            if fault:
                self._unclosed, self._has_all = 0, False
                # What only looked like a member gives no bytes, and is part of the same damage.
                if reported_at != self._given:
                    reported_at = self._given
                    yield fault
                yield from self._find_restart()
            elif self._is_inside:
                self._is_inside = False
                yield from self._pass(self._codec.trailer_size)
            elif self._codec.segment_mark:
                yield from self._tally()
        if self._unclosed:
            yield self._cut_short(self._given)

    def _tally(self) -> Iterator[RecordError]:
        """Count a whole member against the trailer, to find a cut file that was joined to more."""
        if self._opening.startswith(self._codec.segment_mark):
            self._unclosed += self._given - self.member.plain
        elif (stated := self._codec.stated_size(self._opening)) is not None:
            if self._has_all and stated != self._unclosed:
                reason = f"the {self._codec.name} stream has lost frames before this place"
                yield CorruptError(reason, offset=self._given)
            self._unclosed, self._has_all = 0, True

    def _cut_short(self, offset: int) -> TruncatedError:
        reason = f"the {self._codec.name} stream is cut short"
        return TruncatedError(reason + self._other_cause(), offset=offset)

    def _other_cause(self, error: Exception | None = None) -> str:
        """What else than damage could have made the last member fail."""
        if "memory" in str(error).lower():
            return ", or was made with too large a window: decompress it first"
        first_byte = (self._codec.magic or self._codec.header)[:1]
        is_member = self._is_inside or self._opening.startswith(first_byte)
        is_extra = self.member.stored and self.member.plain == self._given and not is_member
        return ", or other bytes follow its end" if is_extra else ""

    def _decompressor(self) -> tuple[Decompressor, type[Exception]]:
        return self._codec.inner_decompressor() if self._is_inside else self._codec.decompressor()

    def _take(self) -> bytes | None:
        chunk, self._unused = self._unused or next(self._chunks, None), b""
        self._taken += len(chunk or b"")
        return chunk

    def _put_back(self, unused: bytes) -> None:
        self._unused = unused
        self._taken -= len(unused)

    def _member(self, chunk: bytes | None) -> Generator[bytes, None, RecordError | None]:
        assert chunk is not None
        decompressor, failure = self._decompressor()
        start, output_start = self._taken - len(chunk), self._given
        self.member, self._opening = Restart(start, output_start), b""
        history: list[bytes] = []
        while chunk is not None:
            if not chunk:
                yield chunk
            else:
                self._opening += chunk[: OPENING_SIZE - len(self._opening)]
                try:
                    for output in self._outputs(decompressor, chunk):
                        self._given += len(output)
                        yield output
                except failure as error:
                    yield from self._salvage(start, output_start, history, chunk)
                    reason = f"the {self._codec.name} stream is corrupt ({error})"
                    return CorruptError(reason + self._other_cause(error), offset=output_start)
                if decompressor.eof:
                    self._put_back(decompressor.unused_data)
                    return None
                history.append(chunk)
                if self._reread or self._taken - start > LONGEST_HISTORY:
                    history.clear()
            chunk = self._take()
        return self._cut_short(output_start)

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
        decompressor, failure = self._decompressor()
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
        marks = list(filter(None, (self._codec.magic, self._codec.flush_mark)))
        pattern, tail, overlap = b"|".join(map(re.escape, marks)), b"", max(map(len, marks)) - 1
        while (chunk := self._take()) is not None:
            if not chunk:
                yield chunk
            elif found := re.search(pattern, tail := tail[-overlap:] + chunk):
                self._is_inside = found[0] == self._codec.flush_mark
                self._put_back(tail[found.end() if self._is_inside else found.start() :])
                return

    def _pass(self, size: int) -> Iterator[bytes]:
        while size > 0 and (chunk := self._take()) is not None:
            if not chunk:
                yield chunk
            self._put_back(chunk[size:])
            size -= len(chunk)
