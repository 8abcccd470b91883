"""One thing to read: a file, or a stream of the caller's."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple, Protocol, cast

from pbstream.core.block import Position
from pbstream.core.errors import Error
from pbstream.storage.filesystem import Entry, FileSystem, split


class Readable(Protocol):
    def read(self, size: int, /) -> bytes | None: ...


class Input(NamedTuple):
    """One file, or one stream of the caller's.

    Attributes:
        size: In bytes; None for pipes and the caller's streams.
        start: Where to read on from, if not the beginning.
    """

    name: str
    size: int | None = None
    version: str = ""
    filesystem: FileSystem | None = None
    stream: BinaryIO | None = None
    stream_start: int | None = None
    start: Position | None = None

    @classmethod
    def of(cls, filesystem: FileSystem, entry: Entry) -> Input:
        return cls(entry.path, entry.size, entry.version, filesystem)

    @property
    def is_local(self) -> bool:
        return self.filesystem is not None and self.filesystem.is_local

    @property
    def absolute_name(self) -> str:
        return self.filesystem.absolute(self.name) if self.filesystem else self.name

    @property
    def rereadable(self) -> bool:
        return self.size is not None or self.stream_start is not None

    @property
    def shared(self) -> bool:
        """Whether another process can open it, at any offset."""
        return self.size is not None and self.filesystem is not None and self.filesystem.shared

    def is_named_by(self, source: object) -> bool:
        """Whether `source` is this very file, and no pattern that happens to match it."""
        if not isinstance(source, str | os.PathLike):
            return True
        return split(os.fsdecode(source))[1] == split(self.name)[1]

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """The bytes from their beginning. The caller's own stream is left open."""
        if self.filesystem:
            with self.filesystem.open(self.name) as file:
                yield file
        else:
            assert self.stream is not None
            if self.stream_start is not None:
                self.stream.seek(self.stream_start)
            yield self.stream


def binary(stream: Any) -> BinaryIO:
    if isinstance(stream, io.TextIOBase):
        raise Error(f"{stream_name(stream)} is open in text mode: open it with 'b', or use .buffer")
    return cast(BinaryIO, stream)


def stream_name(stream: object) -> str:
    name = getattr(stream, "name", None)
    return name if name and isinstance(name, str) else f"<{type(stream).__name__}>"
