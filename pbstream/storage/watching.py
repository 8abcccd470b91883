"""Notice that a local file is rewritten in place while it is read. Appending is no change."""

from __future__ import annotations

import io
import os
import time
from typing import Any

from pbstream.core.errors import changed

SAMPLE_SIZE = 256
# A write stamps the file's time first and its size last.
APPEND_PAUSES = (0, 0.01, 0.05, 0.25)


class WatchedFile(io.FileIO):
    """Each read is followed by a look at the file's time, so no byte of a new version gets out."""

    def __init__(self, path: str, name: str) -> None:
        super().__init__(path)
        status = os.fstat(self.fileno())
        self._shown_name, self._time, self._size = name, status.st_mtime_ns, status.st_size
        self._ends = self._sample()
        self.is_watched = self._size > 0

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        self.check()
        return data

    def readinto(self, buffer: Any, /) -> int:
        size = super().readinto(buffer)
        self.check()
        return size or 0

    def read_at(self, size: int, offset: int) -> bytes:
        """For any thread, where the system has `pread`."""
        data = os.pread(self.fileno(), size, offset)
        self.check()
        return data

    def check(self) -> None:
        if not self.is_watched or os.fstat(self.fileno()).st_mtime_ns == self._time:
            return
        for pause in APPEND_PAUSES:
            time.sleep(pause)
            status = os.fstat(self.fileno())
            if status.st_size != self._size:
                break
        if status.st_size <= self._size or self._sample() != self._ends:
            raise changed(self._shown_name)
        self._time = status.st_mtime_ns

    def _sample(self) -> list[bytes]:
        size = min(SAMPLE_SIZE, self._size)
        return [self._peek(size, offset) for offset in (0, self._size - size)]

    def _peek(self, size: int, offset: int) -> bytes:
        if hasattr(os, "pread"):
            return os.pread(self.fileno(), size, offset)
        position = self.tell()
        self.seek(offset)
        data = super().read(size)
        self.seek(position)
        return data
