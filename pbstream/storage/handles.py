"""Open files that are read at any offset, by any thread."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from copy import copy
from functools import partial
from typing import BinaryIO

from pbstream.storage.inputs import Input


class Handle:
    """Closes when its last user lets go, so no thread can be left with a reused descriptor.

    Attributes:
        read: Takes a size and an offset. Keep the handle while you use it.
    """

    def __init__(self, input: Input) -> None:
        resources = ExitStack()
        weakref.finalize(self, resources.close)
        file = resources.enter_context(in_this_process(input).open())
        cache = getattr(getattr(file, "file", file), "cache", None)  # that of the driver's own file
        self.read: Callable[[int, int], bytes]
        if input.is_local and hasattr(os, "pread"):
            self.read = partial(os.pread, file.fileno())
        elif fetch := getattr(cache, "fetcher", None):
            # Past fsspec's cache, which reads far ahead and serves one thread at a time.
            self.read = lambda size, offset: fetch(offset, offset + size)
        else:
            self.read = partial(_seek_and_read, file, threading.Lock())


def in_this_process(input: Input) -> Input:
    """With a driver of its own, since connections do not survive a fork."""
    return input if input.is_local else input._replace(filesystem=copy(input.filesystem))


def _seek_and_read(file: BinaryIO, lock: threading.Lock, size: int, offset: int) -> bytes:
    with lock:
        file.seek(offset)
        return file.read(size)
