"""Open files that are read at any offset, by any thread."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import BinaryIO

from pbstream.storage.inputs import Input
from pbstream.storage.watching import WatchedFile


class Handle:
    """Closes when it is garbage collected, so no thread reads from a reused descriptor.

    Attributes:
        read: Takes a size and an offset. Keep the handle while you use it.
        read_unchecked: As `read`, but a change to the file shows only at the next `check`.
    """

    def __init__(self, input: Input) -> None:
        self.read: Callable[[int, int], bytes]
        self.read_unchecked: Callable[[int, int], bytes]
        self.check: Callable[[], None] = lambda: None
        if fetch := getattr(input.filesystem, "fetch", None):
            entry, end = input.entry, input.size or 0
            self.read = lambda size, offset: fetch(entry, offset, min(offset + size, end))
            self.read_unchecked = self.read
            return
        resources = ExitStack()
        weakref.finalize(self, resources.close)
        file = resources.enter_context(input.open())
        if isinstance(file, WatchedFile) and hasattr(os, "pread"):
            self.read, self.check = file.read_at, file.check
            self.read_unchecked = partial(os.pread, file.fileno())
        else:
            self.read = self.read_unchecked = _seeking(file)


def _seeking(file: BinaryIO) -> Callable[[int, int], bytes]:
    lock = threading.Lock()

    def read(size: int, offset: int) -> bytes:
        with lock:
            file.seek(offset)
            return file.read(size)

    return read
