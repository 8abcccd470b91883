"""Write an object by concurrent parts, in bounded memory."""

from __future__ import annotations

import io
from collections import deque
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from pbstream.storage.download import SHARED

if TYPE_CHECKING:
    from concurrent.futures import Future

    from pbstream.storage.objects import ObjectStore

PART_SIZE = 8 << 20
# S3 takes 10,000 parts of up to 5 GiB. Doubling reaches 8 TB within both limits.
PARTS_BEFORE_DOUBLING = 1000
MOST_IN_FLIGHT = 64 << 20


class Upload(io.RawIOBase):
    """The object appears at `complete`, and not at all if the file is merely closed."""

    def __init__(self, store: ObjectStore, path: str) -> None:
        self.name = path
        self._store = store
        self._buffer = bytearray()
        self._written = 0
        self._upload: str | None = None
        self._sending: deque[Future[str]] = deque()
        self._tags: list[str] = []

    def write(self, data: Any, /) -> int:
        view = memoryview(data).cast("B")
        size = len(view)
        while len(view) > (room := self._part_size() - len(self._buffer)):
            self._buffer += view[:room]
            view = view[room:]
            self._send_part()
        self._buffer += view
        self._written += size
        return size

    def complete(self) -> None:
        store = self._store
        if self._upload is None:
            store.write_bytes(self.name, bytes(self._buffer))
        else:
            self._send_part()
            self._wait(leaving=0)
            store.change(self.name, store.join_parts, self._upload, self._tags)
        self._upload, self._buffer = None, bytearray()
        self.close()

    def abandon(self) -> None:
        upload, self._upload, self._buffer = self._upload, None, bytearray()
        while self._sending:  # a part that arrived after the abort would stay
            if not (part := self._sending.pop()).cancel():
                part.exception()
        if upload is not None:
            with suppress(OSError):
                self._store.change(self.name, self._store.drop_parts, upload)
        self.close()

    def _part_size(self) -> int:
        parts = len(self._tags) + len(self._sending)
        return self._store.fixed_part_size or PART_SIZE << parts // PARTS_BEFORE_DOUBLING

    def _send_part(self) -> None:
        store = self._store
        if self._upload is None:
            self._upload = store.change(self.name, store.begin_parts)
        self._wait(leaving=max(MOST_IN_FLIGHT // self._part_size() - 1, 0))
        number = len(self._tags) + len(self._sending) + 1
        part = self._upload, number, bytes(self._buffer)
        self._buffer = bytearray()
        self._sending.append(SHARED.threads.submit(store.change, self.name, store.put_part, *part))

    def _wait(self, leaving: int) -> None:
        while len(self._sending) > leaving:
            self._tags.append(self._sending[0].result())
            self._sending.popleft()

    def tell(self) -> int:
        return self._written

    def writable(self) -> bool:
        return True
