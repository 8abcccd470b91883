"""Work on other threads, in order and in bounded memory."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Generic, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

T = TypeVar("T")
R = TypeVar("R")


def core_count() -> int:
    """The cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _can_start_threads() -> bool:
    """Executors refuse work once the main thread has ended, as it has in exit handlers."""
    return threading.main_thread().is_alive()


def _executor(threads: int) -> ThreadPoolExecutor:
    from concurrent.futures import ThreadPoolExecutor  # small inputs never get here

    return ThreadPoolExecutor(threads, thread_name_prefix="pbstream")


class OrderedPool(Generic[R]):
    """Runs calls on threads and hands their results back in order. The first runs at once."""

    def __init__(self, threads: int | None = None) -> None:
        self._threads = threads or core_count()
        self._executor: ThreadPoolExecutor | None = None
        self._pending: deque[Future[R]] = deque()
        self._used = False

    def submit(self, function: Callable[..., R], *arguments: object) -> Iterator[R]:
        """Start a call, and yield the results that are due. Exhaust it before the next call."""
        if self._threads == 1 or not self._used or not _can_start_threads():
            self._used = True
            yield from self.drain()
            yield function(*arguments)
            return
        self._executor = self._executor or _executor(self._threads)
        self._pending.append(self._executor.submit(function, *arguments))
        while self._pending and (len(self._pending) > 2 * self._threads or self._pending[0].done()):
            yield self._pending.popleft().result()

    def drain(self) -> Iterator[R]:
        """Wait for all the remaining results."""
        while self._pending:
            yield self._pending.popleft().result()

    def close(self) -> None:
        self._pending.clear()
        if self._executor:
            self._executor.shutdown(cancel_futures=True)


def ordered_map(
    function: Callable[[T], R], items: Iterable[T], threads: int | None = None
) -> Generator[R, None, None]:
    """`map` on threads. If `items` raises, the results of the items before come out first."""
    pool: OrderedPool[R] = OrderedPool(threads)
    iterator = iter(items)
    try:
        while True:
            try:
                item = next(iterator)
            except StopIteration:
                break
            except Exception:
                yield from pool.drain()
                raise
            yield from pool.submit(function, item)
        yield from pool.drain()
    finally:
        pool.close()


def ahead(items: Iterator[T], depth: int = 4, after: int = 2) -> Generator[T, None, None]:
    """`items`, fetched `depth` ahead on another thread once `after` of them have gone by."""
    for count, item in enumerate(items):
        if count >= after and _can_start_threads():
            break
        yield item
    else:
        return
    owner = os.getpid()
    executor = _executor(1)
    pending: deque[Future[list[T]]] = deque([executor.submit(list, [item])])
    del item
    try:
        while True:
            while len(pending) <= depth and _can_start_threads():
                pending.append(executor.submit(list, islice(items, 1)))
            fetched = pending.popleft().result() if pending else list(islice(items, 1))
            if not fetched:
                return
            yield fetched.pop()
            if os.getpid() != owner:  # the thread stayed in the parent, so waiting would hang
                raise RuntimeError("a reader cannot go on after a fork: open it in the child")
    finally:
        executor.shutdown(wait=os.getpid() == owner, cancel_futures=True)
