"""Progress through the stored bytes of a source."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable
from typing import Any, TypeAlias

from pbstream.core.contexts import Closing

Progress: TypeAlias = bool | Callable[[int, int | None], object]
"""True for a bar, or a function given the bytes done and, if known, the bytes in all."""

SECONDS_BEFORE_BAR = 0.7


class Meter(Closing):
    """Adds up bytes. The bar shows only on a terminal, and only once the work has proved long.

    Work that goes through its input in several `phases` counts the input's bytes for each.
    """

    def __init__(self, progress: Progress, sizes: list[int | None] | None, phases: int = 1) -> None:
        self._size = None if sizes is None or None in sizes else sum(size or 0 for size in sizes)
        self._phases, self._phase, self._name = phases, 0, "reading" * (phases > 1)
        self._done, self._goal = 0, self._size
        self._callback = progress if callable(progress) else None
        self._wants_bar = progress is True and sys.stderr is not None and sys.stderr.isatty()
        self._bar_due = time.monotonic() + SECONDS_BEFORE_BAR
        self._bar: Any = None
        self._lock = threading.Lock()

    def begin(self, name: str, goal: int) -> None:
        """Go on to the next phase, in which `advance` counts up to `goal`, in any unit."""
        self._size = self._done if self._size is None else self._size
        self._phase, self._name, self._done, self._goal = self._phase + 1, name, 0, goal
        if self._bar:
            self._bar.reset(self._bar.task_ids[0], total=self._size, description=self._title)
        self.advance(0)

    def advance(self, amount: int) -> None:
        self._done += amount
        size, done = self._size, self._done
        if self._phase and size is not None:
            done = size * done // self._goal if self._goal else size
        if self._callback:
            self._callback(self._phase * (size or 0) + done, size and self._phases * size)
        elif self._wants_bar and time.monotonic() >= self._bar_due:
            with self._lock:
                self._bar = self._bar or _start_bar(self._title, size, done)
            self._bar.update(self._bar.task_ids[0], completed=done)

    @property
    def _title(self) -> str:
        return self._name and f"{self._phase + 1}/{self._phases} {self._name}"

    def close(self) -> None:
        if self._bar:
            self._bar.stop()


def _start_bar(title: str, total: int | None, done: int) -> Any:
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        *[progress.TextColumn("{task.description}")] * bool(title),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,  # records may be going there
    )
    bar.add_task(title, total=total, completed=done)
    bar.start()
    return bar
