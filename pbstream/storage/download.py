"""Read remote files by concurrent ranges, ahead of the reader and in bounded memory."""

from __future__ import annotations

import io
import os
import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Generator, Hashable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

from pbstream.core.threads import Threads, finished
from pbstream.storage.filesystem import Entry
from pbstream.storage.inputs import Input

if TYPE_CHECKING:
    from concurrent.futures import Future

    from pbstream.storage.remote import RemoteFileSystem as Store

SMALL_OBJECT = 8 << 20  # fetched whole, by one request
OPENING_SIZE = 1 << 20  # the first request for any other: enough to tell its format
RANGE_SIZE = 4 << 20
LEAST_AHEAD = 64 << 10
MOST_AHEAD = 96 << 20  # shared by the files that are being read through
MOST_OPENINGS = 128 << 20
MOST_FILES = 4096
MOST_SPARE = 16 << 20
RAMP = 32  # times the bytes read so far, so that a reader that stops early has wasted little
REQUEST_THREADS = 64


class _Range(NamedTuple):
    start: int
    stop: int
    data: Future[bytes]


class _Shared:
    """What a process's transfers have in common.

    A file is opened several times, to tell its format and type and then to read it. So the
    openings of the latest files are kept.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.process = os.getpid()
        self.threads = Threads(REQUEST_THREADS)
        self.streaming: weakref.WeakSet[Download] = weakref.WeakSet()
        self._openings: OrderedDict[Hashable, _Range] = OrderedDict()
        self._held = 0
        self._lock = threading.Lock()

    def request(self, store: Store, entry: Entry, start: int, stop: int) -> _Range:
        return _Range(start, stop, self.threads.submit(store.fetch, entry, start, stop))

    def opening(self, store: Store, entry: Entry, fetched: _Range | None = None) -> _Range:
        """A file's first range. `fetched` is one from an earlier call, to be kept again."""
        key = store.lookup, entry
        with self._lock:
            if found := self._openings.pop(key, None):
                self._held -= found.stop
            found = found or fetched
            if not found or (not fetched and found.data.done() and found.data.exception()):
                found = self.request(store, entry, 0, _opening_size(entry))
            self._openings[key] = found
            self._held += found.stop
            while self._held > MOST_OPENINGS or len(self._openings) > MOST_FILES:
                self._held -= self._openings.popitem(last=False)[1].stop
            return found


SHARED = _Shared()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=SHARED.reset)


def _opening_size(entry: Entry) -> int:
    size = entry.size or 0
    return size if size <= SMALL_OBJECT else OPENING_SIZE


class Download(io.RawIOBase):
    """One version of a remote file. It asks for more at a time while reading goes forward."""

    def __init__(self, store: Store, entry: Entry) -> None:
        self.name = entry.path
        self._store, self._entry, self._size = store, entry, entry.size or 0
        self._position = self._run_start = 0
        self._expected_stop: int | None = None
        self._ranges: deque[_Range] = deque()  # in order, with no gaps
        self._spare: deque[_Range] = deque()  # a format that jumps about often comes back
        self._process = SHARED.process

    def expect(self, stop: int | None) -> None:
        self._expected_stop = self._size if stop is None else min(stop, self._size)

    def begin(self) -> None:
        """Request the first `MOST_SPARE` bytes, which are kept if the reader turns elsewhere."""
        self._move_to(0)
        if self._store.concurrency > 1:
            self._request_through(0, min(MOST_SPARE, self._size))

    def read(self, size: int | None = -1, /) -> bytes:
        start = self._position
        stop = self._size if size is None or size < 0 else min(start + size, self._size)
        if start >= stop:
            return b""
        self._move_to(start)
        self._request_through(start, stop)
        pieces = []
        try:
            for each in self._ranges:
                if start < min(each.stop, stop):
                    data = memoryview(each.data.result())
                    pieces.append(data[start - each.start : stop - each.start])
                    start = each.stop
        except BaseException:
            self._drop_ranges()
            self._spare.clear()
            raise
        self._position = stop
        return b"".join(pieces)

    def readinto(self, buffer: Any, /) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)

    def _move_to(self, start: int) -> None:
        ranges = self._ranges
        if self._process != SHARED.process:  # the threads stayed in the parent
            self._process = SHARED.process
            ranges.clear()
            self._spare.clear()
        if not ranges or not ranges[0].start <= start <= ranges[-1].stop + OPENING_SIZE:
            self._run_start = start
        if ranges and not ranges[0].start <= start <= ranges[-1].stop:
            self._drop_ranges()
        while len(ranges) > 2 and ranges[1].stop <= start:  # one stays, for a step back
            self._set_aside(ranges.popleft())
        if not ranges and start < _opening_size(self._entry):
            ranges.append(SHARED.opening(self._store, self._entry))

    def _request_through(self, start: int, stop: int) -> None:
        asked = self._ranges[-1].stop if self._ranges else start
        ahead, end = start - self._run_start, self._size
        if self._expected_stop is not None and stop <= self._expected_stop:
            ahead, end = RAMP * (stop - self._run_start), self._expected_stop
        elif self._expected_stop is not None:  # the rest of the last record
            ahead = stop - self._expected_stop
        is_streaming = ahead >= RANGE_SIZE and self._store.concurrency > 1
        if is_streaming:
            SHARED.streaming.add(self)
        room = MOST_AHEAD // len(SHARED.streaming) if is_streaming else RANGE_SIZE
        limit = min(stop + max(min(ahead, room), LEAST_AHEAD), end)
        while asked < stop or (is_streaming and asked < min(asked + RANGE_SIZE, end) <= limit):
            spare = next((each for each in self._spare if each.start <= asked < each.stop), None)
            if spare:
                self._spare.remove(spare)
            span = asked, min(asked + RANGE_SIZE, limit)
            self._ranges.append(spare or SHARED.request(self._store, self._entry, *span))
            asked = self._ranges[-1].stop

    def _set_aside(self, passed: _Range) -> None:
        if self._expected_stop is None and passed.start and not passed.data.cancelled():
            self._spare.append(passed)
            while sum(each.stop - each.start for each in self._spare) > MOST_SPARE:
                self._spare.popleft()

    def _drop_ranges(self) -> None:
        for each in self._ranges:
            if each.start and self._process == SHARED.process:  # an opening is shared
                each.data.cancel()
                self._set_aside(each)
        self._ranges.clear()

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._drop_ranges()
        self._spare.clear()
        SHARED.streaming.discard(self)
        super().close()


class Opening:
    """A file's first range, fetched in one process for another. Unpickling hands it over."""

    def __init__(self, input: Input) -> None:
        self._store, self._entry = cast("Store", input.filesystem), input.entry
        self._range = SHARED.opening(self._store, self._entry)

    def __reduce__(self) -> tuple[Any, ...]:
        fetched = self._range.data
        data = None if fetched.exception() else fetched.result()  # the worker will meet the error
        return _received, (self._store, self._entry, data)


def _received(store: Store, entry: Entry, data: bytes | None) -> None:
    if data is not None:
        SHARED.opening(store, entry, _Range(0, len(data), finished(lambda: data)))


def is_worth_fetching(input: Input | None) -> bool:
    return bool(input and input.size and input.filesystem and input.filesystem.concurrency > 1)


def expect(file: object, stop: int | None = None) -> None:
    """Say that an open file will be read straight on, up to the byte `stop` or else to its end."""
    if isinstance(file, Download):
        file.expect(stop)


T = TypeVar("T")


def fetching_ahead(items: Iterable[T], input_of: Callable[[T], Input | None]) -> Generator[T]:
    """`items`, while the openings of the remote files of the next ones are being fetched.

    The first comes alone, for readers that want only a glance. `input_of` gives None for an item
    that does not need its file's opening.
    """
    waiting: deque[tuple[T, Any, Entry, _Range]] = deque()
    held, process = 0, SHARED.process

    def next_due() -> T:
        nonlocal held
        item, store, entry, opening = waiting.popleft()
        held -= opening.stop
        if process == SHARED.process:
            SHARED.opening(store, entry, opening)
        return item

    for number, item in enumerate(items):
        input = input_of(item)
        if not (number and input and is_worth_fetching(input)):
            while waiting:
                yield next_due()
            yield item
            continue
        store = cast("Store", input.filesystem)
        waiting.append((item, store, input.entry, SHARED.opening(store, input.entry)))
        held += waiting[-1][3].stop
        while len(waiting) > store.concurrency or held > MOST_OPENINGS // 2:
            yield next_due()
    while waiting:
        yield next_due()
