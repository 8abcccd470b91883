"""Scratch files that stay in memory while there is room, for threads to hand to one another."""

from __future__ import annotations

import io
import threading
from typing import Any, BinaryIO, cast

from pbstream.storage.filesystem import LocalFileSystem

MOST_HELD = 32 << 20


class HeldFileSystem(LocalFileSystem):
    """A file is read back in the pieces that it was written in, and these are not copied."""

    shared = False

    def __init__(self) -> None:
        super().__init__(scratch=True)
        self._files: dict[str, _HeldFile] = {}
        self._room = MOST_HELD
        self._lock = threading.Lock()

    def create(self, path: str) -> BinaryIO:
        self._forget(path)
        file = self._files[path] = _HeldFile(self, path)
        return cast(BinaryIO, file)

    def open(self, path: str) -> BinaryIO:
        file = self._files[path]
        return cast(BinaryIO, _Pieces(file.pieces, super().open(path) if file.spilled else None))

    def remove(self, path: str) -> None:
        self._forget(path)
        super().remove(path)

    def _forget(self, path: str) -> None:
        if file := self._files.pop(path, None):
            self._reserve(-file.held)

    def _reserve(self, size: int) -> bool:
        with self._lock:
            fits = size <= self._room
            self._room -= size * fits
            return fits


class _HeldFile(io.RawIOBase):
    """Its start is in `pieces`, by offset. What found no room is on disk, at its own offset."""

    def __init__(self, filesystem: HeldFileSystem, path: str) -> None:
        self.pieces: dict[int, Any] = {}
        self.held = 0
        self.spilled: BinaryIO | None = None
        self._filesystem, self._path = filesystem, path

    def write(self, data: Any, /) -> int:
        if not self.spilled and self._filesystem._reserve(len(data)):
            self.pieces[self.held] = data
            self.held += len(data)
            return len(data)
        if not self.spilled:
            self.spilled = LocalFileSystem.create(self._filesystem, self._path)
            self.spilled.seek(self.held)
        return self.spilled.write(data)

    def close(self) -> None:
        if self.spilled:
            self.spilled.close()


class _Pieces(io.RawIOBase):
    def __init__(self, pieces: dict[int, Any], rest: BinaryIO | None) -> None:
        self._pieces, self._rest, self._at = pieces, rest, 0

    def seek(self, offset: int, whence: int = 0, /) -> int:
        self._at = offset
        return offset

    def read(self, size: int = -1, /) -> bytes:
        piece = self._pieces.get(self._at, b"")
        if not piece and self._rest:
            self._rest.seek(self._at)
            piece = self._rest.read(size)
        self._at += len(piece)
        return cast(bytes, piece)

    def close(self) -> None:
        if self._rest:
            self._rest.close()
