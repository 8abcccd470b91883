"""A sliding view of a stream that arrives in chunks."""

from collections.abc import Callable, Iterator
from itertools import chain, repeat
from typing import TypeAlias

from pbstream.core.errors import RecordError

Chunks: TypeAlias = Iterator[bytes | RecordError]
"""A stream's bytes. An empty chunk means "no more for now"; an error marks a break.

If that error has an `end`, the bytes after it start at that offset, with a record.
"""

ZEROS_AT_ONCE = 1 << 16


class Window:
    """`data[at:]` is what has arrived and is not used yet; `base` is the offset of `data`.

    `fetch`, where the stream allows one, takes the place of the chunks. It gives at least so many
    bytes from an offset, if there are, and more only if its third argument allows. Reading a cut
    record again is cheaper than joining buffers.
    """

    fetch: Callable[[int, int, bool], bytes] | None = None

    def __init__(self, chunks: Chunks, offset: int = 0) -> None:
        self._source = self._chunks = chunks
        self.data = b""
        self.at = 0
        self.base = offset
        self.ended = False
        self.fault: RecordError | None = None

    @property
    def offset(self) -> int:
        return self.base + self.at

    def __len__(self) -> int:
        return len(self.data) - self.at

    def fill(self, size: int, *, wait: bool = True) -> bool:
        """Take chunks until `size` bytes are in view, and say whether they are."""
        held = len(self)
        if held >= size:
            return True
        if self.fetch and not self.ended:
            self.base, self.at, self.data = self.offset, 0, self.fetch(self.offset, size, True)
            self.ended = len(self.data) < size
            return not self.ended
        pieces: list[bytes | memoryview] = [memoryview(self.data)[self.at :]] if held else []
        arrived = held
        while arrived < size and not self.ended:
            chunk = next(self._chunks, None)
            if chunk is None or isinstance(chunk, RecordError):
                self.ended, self.fault = True, chunk
            elif chunk:
                pieces.append(chunk)
                arrived += len(chunk)
            elif not wait:
                break
        if arrived > held:
            self.base, self.at, self.data = self.offset, 0, b"".join(pieces)
        return arrived >= size

    def skip(self, size: int) -> bool:
        """Pass over `size` bytes without holding them, and say whether there were that many."""
        while size and self.fill(1):
            step = min(size, len(self))
            self.at += step
            size -= step
        return not size

    def zeros_ahead(self) -> tuple[int, bool]:
        """How many zero bytes come next, and whether nothing follows them. None is used up."""
        start = self.offset
        while self.fill(1, wait=False) and not (rest := self.data[self.at :].lstrip(b"\0")):
            self.at = len(self.data)
        if not len(self):
            rest = b""
        count = self.base + len(self.data) - len(rest) - start
        if start >= self.base:
            self.at = start - self.base
            return count, not rest
        whole, odd = divmod(count, ZEROS_AT_ONCE)  # they are made again, and were never held
        last = filter(None, (bytes(odd) + rest, self.fault))
        self._chunks = chain(repeat(bytes(ZEROS_AT_ONCE), whole), last, self._source)  # type: ignore[arg-type]
        self.data, self.at, self.base, self.ended, self.fault = b"", 0, start, False, None
        return count, not rest

    def go_on(self) -> None:
        """Drop what is in view, and take the chunks that follow a break."""
        self.at = len(self.data)
        if self.fault and self.fault.end is not None:
            self.data, self.at, self.base = b"", 0, self.fault.end
        self.ended, self.fault = False, None

    def rest(self) -> Chunks:
        """All that is not used yet, as chunks."""
        if len(self):
            unused, self.data, self.at = self.data[self.at :], b"", 0
            yield unused
            del unused
        if self.fault:
            yield self.fault
        yield from self._chunks
