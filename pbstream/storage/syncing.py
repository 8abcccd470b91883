"""Local files for writing. Output goes to the disk as it grows, so that its last sync is short."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

from pbstream.core.threads import Threads

if TYPE_CHECKING:
    from concurrent.futures import Future

SYNC_STEP = 4 << 20
MOUNTS = "/proc/self/mountinfo"


@contextmanager
def naming(path: Any) -> Iterator[None]:
    """Put the path in the failure of a call on a descriptor, to show which disk is full."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or path
        raise


class NamedFile(io.FileIO):
    def write(self, data: Any, /) -> int:
        with naming(self.name):
            return super().write(data)


class SyncingFile(NamedFile):
    """Syncs on a thread as it grows. A hint to write back would leave data in the disk's cache."""

    _unsynced = 0
    _syncing: Future[None] | None = None

    def __init__(self, path: str, mode: str) -> None:
        self._threads, self._owner = Threads(1), os.getpid()
        super().__init__(path, mode)

    def write(self, data: Any, /) -> int:
        written = super().write(data)
        self._unsynced += written
        if self._unsynced >= SYNC_STEP and (not self._syncing or self._syncing.done()):
            self._await_sync()
            self._unsynced = 0
            if _is_on_fuse(os.fstat(self.fileno()).st_dev):
                return written
            self._syncing = self._threads.submit(getattr(os, "fdatasync", os.fsync), self.fileno())
        return written

    def close(self) -> None:
        try:
            if self._owner == os.getpid():  # a forked child has no such thread to wait for
                self._await_sync()
        finally:
            self._threads.close(wait=False)
            super().close()

    def _await_sync(self) -> None:
        """Wait for the sync under way, and raise its failure, which the system tells only once."""
        syncing, self._syncing = self._syncing, None
        if syncing:
            with naming(self.name):
                syncing.result()


@cache
def _is_on_fuse(device: int) -> bool:
    """Whether it may be a mounted bucket, which uploads the whole file anew at each sync."""
    if not os.path.exists(MOUNTS):
        return False
    number = f"{os.major(device)}:{os.minor(device)}"
    with open(MOUNTS, errors="replace") as mounts:
        kinds = [line.partition(" - ")[2] for line in mounts if line.split()[2] == number]
    return any(kind.startswith(("fuse ", "fuse.")) for kind in kinds)
