"""Whatever a caller gives as a source, as a list of inputs."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple, Protocol, TypeAlias, cast

from pbstream.errors import Error, NoMatchError
from pbstream.framing.block import Position
from pbstream.storage.filesystem import Entry, FileSystem, Locator, locate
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
    if isinstance(source, Input):
        return [source]
    if isinstance(source, Position):
        return [found._replace(start=source) for found in resolve(source.path, locator)]
    if isinstance(source, str | os.PathLike):
        if not os.fspath(source):
            raise NoMatchError("the source is an empty name")
        filesystem, path = locator(os.fsdecode(source))
        return [Input.of(filesystem, entry) for entry in match(filesystem, path)]
    if hasattr(source, "read"):
        stream = binary(source)
        seekable = hasattr(stream, "seekable") and stream.seekable()
        return [Input(stream_name(stream), stream=stream, stream_start=_tell(stream, seekable))]
    if isinstance(source, bytes | bytearray | memoryview) or not isinstance(source, Iterable):
        raise Error(
            f"a source is a path, glob, URL, binary file or a list of them, not {_kind(source)}; "
            "for bytes in memory use io.BytesIO"
        )
    inputs = [found for one in source for found in resolve(one, locator)]
    if not inputs:
        raise NoMatchError("the list of sources is empty")
    return inputs


def binary(stream: Any) -> BinaryIO:
    if isinstance(stream, io.TextIOBase):
        raise Error(f"{stream_name(stream)} is open in text mode: open it with 'b', or use .buffer")
    return cast(BinaryIO, stream)


def stream_name(stream: object) -> str:
    name = getattr(stream, "name", None)
    return name if name and isinstance(name, str) else f"<{_kind(stream)}>"


def _tell(stream: BinaryIO, seekable: bool) -> int | None:
    return stream.tell() if seekable else None


def _kind(value: object) -> str:
    return type(value).__name__
