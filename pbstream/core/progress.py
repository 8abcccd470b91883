"""Progress through the stored bytes of a source."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable
from typing import Any, Self, TypeAlias

Progress: TypeAlias = bool | Callable[[int, int | None], object]
"""True for a bar, or a function given the bytes done and, if known, the bytes in all."""

SECONDS_BEFORE_BAR = 0.7


class Meter:
    """Adds up bytes. The bar shows only on a terminal, and only once the work has proved long."""

    def __init__(self, progress: Progress, sizes: list[int | None]) -> None:
        self._total = None if None in sizes else sum(size or 0 for size in sizes)
        self._done = 0
        self._callback = progress if callable(progress) else None
        self._wants_bar = progress is True and sys.stderr is not None and sys.stderr.isatty()
        self._bar_due = time.monotonic() + SECONDS_BEFORE_BAR
        self._bar: Any = None
        self._lock = threading.Lock()

    def advance(self, size: int) -> None:
        self._done += size
        if self._callback:
            self._callback(self._done, self._total)
        elif self._wants_bar and time.monotonic() >= self._bar_due:
            with self._lock:
                self._bar = self._bar or _start_bar(self._total, self._done)
            self._bar.update(self._bar.task_ids[0], completed=self._done)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar:
            self._bar.stop()


def _start_bar(total: int | None, done: int) -> Any:
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,  # records may be going there
    )
    bar.add_task("", total=total, completed=done)
    bar.start()
    return bar
