"""Pools of worker processes that leave Ctrl-C to their parent, and die with it."""

import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


def start_pool(
    count: int, begin: Callable[..., None], *arguments: object
) -> tuple[Any, Future[int]]:
    """An executor whose workers first call `begin`, and the process id of one of them."""
    from multiprocessing import resource_tracker

    from loky import ProcessPoolExecutor

    setting = (os.getpid(), begin, *arguments)
    executor = ProcessPoolExecutor(count, initializer=_begin, initargs=setting)
    if not hasattr(signal, "pthread_sigmask"):
        return executor, executor.submit(os.getpid)
    # Workers inherit the mask, so Ctrl-C cannot catch one that is still starting.
    resource_tracker.ensure_running()  # it would clear the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        return executor, executor.submit(os.getpid)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _begin(parent: int, begin: Callable[..., None], *arguments: object) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
    begin(*arguments)


def _die_with(parent: int) -> None:
    """An orphan must not go on writing into a folder that the next run has taken over."""
    while os.getppid() == parent:
        time.sleep(0.05)
    os._exit(1)
