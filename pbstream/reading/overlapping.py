"""Begin the next compressed files while one is being read. One stream inflates on one core."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from threading import Event
from typing import TYPE_CHECKING

from pbstream.core.block import Block, Item
from pbstream.core.threads import MOST_THREADS, Threads, thread_count
from pbstream.formats.base import Split
from pbstream.formats.registry import suffixes_of

if TYPE_CHECKING:
    from concurrent.futures import Future

SMALLEST_FILE = 256 << 10
HELD_PER_FILE = 16 << 20


class _Begun:
    """A split whose first items are read on another thread, until its turn comes."""

    def __init__(self, items: Generator[Item], threads: Threads) -> None:
        self._items, self._is_due = items, Event()
        self._held: deque[Item] = deque()
        self._done: Future[None] = threads.submit(self._hold)

    def _hold(self) -> None:
        size = 0
        while size < HELD_PER_FILE and not self._is_due.is_set():
            if (item := next(self._items, None)) is None:
                return
            self._held.append(item)
            # Each record also has five offsets and a frame. A fault ends the reading ahead.
            size += item.payload_size + 56 * len(item) if isinstance(item, Block) else HELD_PER_FILE

    def __iter__(self) -> Generator[Item]:
        self._is_due.set()
        failure = self._done.exception()
        while self._held:
            yield self._held.popleft()
        if failure:
            raise failure
        yield from self._items

    def close(self) -> None:
        self._is_due.set()
        self._done.exception()
        self._items.close()


def overlapped(
    splits: Iterable[Split], read: Callable[[Split], Generator[Item]]
) -> Generator[Item]:
    """The items of each split, in order. Nothing is read ahead during the first."""
    begun: deque[_Begun] = deque()
    threads, owner, room = Threads(MOST_THREADS), os.getpid(), 0

    def drain(keep: int) -> Generator[Item]:
        while len(begun) > keep:
            yield from begun[0]
            begun.popleft()

    try:
        for number, split in enumerate(splits):
            if number and _is_worthwhile(split):
                room = room or thread_count()
                if room > 1:
                    begun.append(_Begun(read(split), threads))
                    yield from drain(room - 1)
                    continue
            yield from drain(0)
            yield from read(split)
        yield from drain(0)
    finally:
        if os.getpid() == owner:  # the threads did not come along in a fork
            for each in begun:
                each.close()
            threads.close()


def _is_worthwhile(split: Split) -> bool:
    is_whole = split.stop is None and (split.input.size or 0) >= SMALLEST_FILE
    return is_whole and suffixes_of(split.input.name)[1] is not None
