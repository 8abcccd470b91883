"""One thing to read: a file, or a stream of the caller's."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple, Protocol, TypeVar, cast

from pbstream.core.block import Position
from pbstream.core.errors import Error
from pbstream.storage.disk import LOCAL
from pbstream.storage.filesystem import Entry, FileSystem
from pbstream.storage.hive import FolderValues

R = TypeVar("R")


class Readable(Protocol):
    def read(self, size: int, /) -> bytes | None: ...


class Stated(NamedTuple):
    """A shard's count of records by its TFDS folder, and the range of them that is wanted.

    `size_fits` says that the sizes of the split's files are just what its stated records need.
    """

    folder: str
    records: int
    first: int
    stop: int
    size_fits: bool = False

    @property
    def is_slice(self) -> bool:
        return self.stop - self.first < self.records


class Input(NamedTuple):
    """One file, or one stream of the caller's.

    Attributes:
        size: In bytes; None for pipes and the caller's streams.
        start: Where to read on from, if not the beginning.
        is_match: Whether a folder or a glob led to it.
        folders: What its `key=value` folders say; None if no file of its source has any.
        notes: What its format keeps about it.
    """

    name: str
    size: int | None = None
    version: str = ""
    filesystem: FileSystem | None = None
    stream: BinaryIO | None = None
    stream_start: int | None = None
    start: Position | None = None
    is_match: bool = False
    folders: FolderValues | None = None
    notes: Any = None
    stated: Stated | None = None

    @classmethod
    def of(cls, filesystem: FileSystem, entry: Entry) -> Input:
        return cls(entry.path, entry.size, entry.version, filesystem)

    @property
    def entry(self) -> Entry:
        return Entry(self.name, self.size, self.version)

    @property
    def is_slice(self) -> bool:
        return self.stated is not None and self.stated.is_slice

    @property
    def weight(self) -> int:
        """About how many of its stored bytes are wanted."""
        if not (self.size and self.stated and self.stated.is_slice):
            return self.size or 0
        return max(self.size * (self.stated.stop - self.stated.first) // self.stated.records, 1)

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

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """The bytes from their beginning. The caller's own stream is left open."""
        if self.filesystem:
            with self.filesystem.open_entry(self.entry) as file:
                yield file
        else:
            assert self.stream is not None
            if self.stream_start is not None:
                self.stream.seek(self.stream_start)
            yield self.stream


def map_inputs(
    function: Callable[..., R], inputs: Sequence[Input], *more: Sequence[Any]
) -> list[R]:
    """As `map`, but side by side if the inputs are on a store."""
    files = (inputs[0].filesystem if inputs else None) or LOCAL
    return [*files.each(lambda row: function(*row), zip(inputs, *more, strict=True))]


def binary(stream: Any) -> BinaryIO:
    if isinstance(stream, io.TextIOBase):
        raise Error(f"{stream_name(stream)} is open in text mode: open it with 'b', or use .buffer")
    return cast(BinaryIO, stream)


def stream_name(stream: object) -> str:
    name = getattr(stream, "name", None)
    return name if name and isinstance(name, str) else f"<{type(stream).__name__}>"
