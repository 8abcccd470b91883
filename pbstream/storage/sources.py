"""Whatever a caller gives as a source, as a list of inputs."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple, Protocol, TypeAlias, cast

from pbstream.errors import Error, NoMatchError
from pbstream.framing.block import Position
from pbstream.storage.filesystem import Entry, FileSystem, Locator, locate, split
from pbstream.storage.matching import match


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


OneSource: TypeAlias = "str | os.PathLike[str] | Readable | Position | Input"
Source: TypeAlias = "OneSource | Iterable[OneSource]"


def resolve(source: Source, locator: Locator = locate) -> list[Input]:
    """The inputs that `source` stands for, in reading order. There is at least one."""
    inputs = [found for one in each_source(source) for found in _resolve_one(one, locator)]
    if not inputs:
        raise NoMatchError("the list of sources is empty")
    return inputs


def each_source(source: Source) -> Iterator[OneSource]:
    if isinstance(source, Input | Position | str | os.PathLike) or hasattr(source, "read"):
        yield cast(OneSource, source)
    elif isinstance(source, Iterable) and not isinstance(source, bytes | bytearray | memoryview):
        for one in source:
            yield from each_source(one)
    else:
        raise Error(
            f"a source is a path, glob, URL, binary file or a list of them, not {_kind(source)}; "
            "for bytes in memory use io.BytesIO"
        )


def _resolve_one(source: OneSource, locator: Locator) -> list[Input]:
    if isinstance(source, Input):
        return [source]
    if isinstance(source, Position):
        return [found._replace(start=source) for found in resolve(source.path, locator)]
    if isinstance(source, str | os.PathLike):
        if not os.fspath(source):
            raise NoMatchError("the source is an empty name")
        filesystem, path = locator(os.fsdecode(source))
        return [Input.of(filesystem, entry) for entry in match(filesystem, path)]
    stream = binary(source)
    start = stream.tell() if hasattr(stream, "seekable") and stream.seekable() else None
    return [Input(stream_name(stream), stream=stream, stream_start=start)]


def binary(stream: Any) -> BinaryIO:
    if isinstance(stream, io.TextIOBase):
        raise Error(f"{stream_name(stream)} is open in text mode: open it with 'b', or use .buffer")
    return cast(BinaryIO, stream)


def stream_name(stream: object) -> str:
    name = getattr(stream, "name", None)
    return name if name and isinstance(name, str) else f"<{_kind(stream)}>"


def _kind(value: object) -> str:
    return type(value).__name__
