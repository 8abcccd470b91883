"""Work on other threads, in order and in bounded memory."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Generic, TypeVar

from pbstream.core.container import cpu_quota, memory_limit

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

T = TypeVar("T")
R = TypeVar("R")

# A worker process with Arrow loaded and its blocks in flight, and room for the user's function.
MEMORY_PER_WORKER = 256 << 20
# One thread feeds a pool and takes its results, and could not keep more busy.
MOST_THREADS = 8


def core_count() -> int:
    """How many workers to run by default: the cores that this process has time and memory for."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1, cpu_quota()]
    if memory := memory_limit():
        limits.append(max(1, memory // MEMORY_PER_WORKER))
    return min(filter(None, limits))


def thread_count(most: int = MOST_THREADS) -> int:
    return min(core_count(), most)


class Threads:
    """A pool of threads, started when first needed.

    Python refuses pools any work once the main thread has ended, as it has in exit handlers. Calls
    then run in the caller's thread, after those before them.
    """

    def __init__(self, count: int) -> None:
        self._count = count
        self._executor: ThreadPoolExecutor | None = None

    def submit(self, function: Callable[..., R], *arguments: object) -> Future[R]:
        from concurrent import futures  # small inputs never get here

        try:
            self._executor = self._executor or futures.ThreadPoolExecutor(self._count, "pbstream")
            return self._executor.submit(function, *arguments)
        except RuntimeError as refusal:
            if "shutdown" not in str(refusal):
                raise
        if self._executor:
            self._executor.shutdown()
        return finished(partial(function, *arguments))

    def close(self, *, wait: bool = True) -> None:
        """Drop the calls that have not begun."""
        if self._executor:
            self._executor.shutdown(wait, cancel_futures=True)


class OrderedPool(Generic[R]):
    """Runs calls on threads and hands their results back in order. The first runs at once.

    The caller counts as one of the threads: while it waits, it runs calls that have not begun.
    """

    def __init__(self, threads: int | None = None) -> None:
        self._threads = threads or thread_count()
        self._executor = Threads(self._threads - 1)
        self._pending: deque[tuple[Future[R], Callable[[], R]]] = deque()
        self._used = False

    def submit(self, function: Callable[..., R], *arguments: object) -> Iterator[R]:
        """Start a call, and yield a result if one is due. Exhaust it before the next call."""
        if self._threads == 1 or not self._used:
            self._used = True
            yield function(*arguments)
            return
        call, pending = partial(function, *arguments), self._pending
        pending.append((self._executor.submit(call), call))
        # One result at most: the threads would run out of calls while the caller used several.
        if len(pending) > 2 * self._threads or pending[0][0].done():
            yield self._next_result()

    def drain(self) -> Iterator[R]:
        """Wait for all the remaining results."""
        while self._pending:
            yield self._next_result()

    def close(self) -> None:
        self._pending.clear()
        self._executor.close()

    def _next_result(self) -> R:
        pending = self._pending
        for at in range(len(pending)):
            if pending[0][0].done():
                break
            future, call = pending[at]
            if future.cancel():
                pending[at] = finished(call), call
        return pending.popleft()[0].result()


def finished(call: Callable[[], R]) -> Future[R]:
    """Run it in this thread, and keep its result or its failure for later."""
    from concurrent.futures import Future

    future: Future[R] = Future()
    try:
        future.set_result(call())
    except Exception as error:
        future.set_exception(error)
    return future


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
        if count >= after:
            break
        yield item
    else:
        return
    owner = os.getpid()
    executor = Threads(1)
    pending: deque[Future[list[T]]] = deque([executor.submit(list, [item])])
    del item
    try:
        while True:
            while len(pending) <= depth:
                pending.append(executor.submit(list, islice(items, 1)))
            fetched = pending.popleft().result()
            if not fetched:
                return
            yield fetched.pop()
            if os.getpid() != owner:  # the thread stayed in the parent, so waiting would hang
                raise RuntimeError("a reader cannot go on after a fork: open it in the child")
    finally:
        executor.close(wait=os.getpid() == owner)
