"""Whatever a caller gives as a source, as a list of inputs."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import TypeAlias, cast

from pbstream.core.block import Position
from pbstream.core.errors import Error, NoMatchError
from pbstream.storage.filesystem import Locator, locate
from pbstream.storage.inputs import Input, Readable, binary, stream_name
from pbstream.storage.matching import match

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
            "a source is a path, glob, URL, binary file or a list of them, "
            f"not {type(source).__name__}; for bytes in memory use io.BytesIO"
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
