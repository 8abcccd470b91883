"""Blocks to a target."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import TracebackType
from typing import Protocol, Self

from pbstream.core.block import Block
from pbstream.core.errors import Error
from pbstream.formats.options import WriteOptions
from pbstream.framing.frames import Quota
from pbstream.storage.filesystem import Locator, locate
from pbstream.storage.output import Output, Stream, Target, output_for
from pbstream.writing.encoding import Encoding, FileEncoder
from pbstream.writing.parts import Part, PartWriter, assemble, deal

__all__ = ["Sink", "Target"]


class Destination(Protocol):
    encoding: Encoding

    def write_block(self, block: Block) -> None: ...
    def flush(self) -> None: ...
    def commit(self) -> list[str]: ...
    def abort(self) -> None: ...


class Sink:
    """Writes blocks. Files appear when it is closed, and not at all if anything has failed."""

    def __init__(self, target: Target, options: WriteOptions, locator: Locator = locate) -> None:
        self._destination: Destination | None = _destination(target, options, locator)
        self._failed = False
        self.encoding = self._destination.encoding
        self._process = os.getpid()
        self.paths: list[str] = []
        self.written = 0

    @property
    def is_ours(self) -> bool:
        """Whether it is open, and not a copy that a forked child has inherited."""
        return self._destination is not None and self._process == os.getpid()

    def write_block(self, block: Block) -> None:
        with self._guarded() as destination:
            destination.write_block(block)
        self.written += len(block)

    def flush(self) -> None:
        with self._guarded() as destination:
            destination.flush()

    def close(self) -> None:
        if self._destination or self._failed:
            with self._guarded() as destination:
                self.paths = destination.commit()
            self._destination = None

    def abort(self) -> None:
        destination, self._destination = self._destination, None
        if destination:
            destination.abort()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None
    ) -> None:
        if kind:
            self.abort()
        else:
            self.close()

    @contextmanager
    def _guarded(self) -> Iterator[Destination]:
        """After a failure part of a block may be written, so nothing more can be."""
        if not self._destination:
            raise Error("an earlier write failed" if self._failed else "the writer is closed")
        try:
            yield self._destination
        except BaseException:
            self._failed = True
            self.abort()
            raise


def _destination(target: Target, options: WriteOptions, locator: Locator) -> Destination:
    output = output_for(target, overwrite=options.overwrite, replace_file=True, locator=locator)
    rolls = options.max_records or options.max_bytes
    if rolls and (isinstance(output, Stream) or output.name.count is not None):
        raise Error("max_records and max_bytes need a target with @* in it, as in out@*.tfrecord")
    if isinstance(output, Stream):
        return _Streamed(output, Encoding.choose(output.name, options))
    if not options.append:
        return _Staged(output, options)
    if output.name.sharded or not output.filesystem.is_local:
        raise Error(f"{output.name}: only a single local file can be appended to")
    from pbstream.writing.appending import Appender

    return Appender(output.filesystem, output.path, options)


class _Staged:
    def __init__(self, output: Output, options: WriteOptions) -> None:
        self.encoding = Encoding.choose(output.path, options)
        self._output = output
        self._quota = Quota(self.encoding.framing, options.max_records, options.max_bytes)
        self._parts: list[Part] = []
        self._is_dealt = (output.name.count or 1) > 1
        output.begin()
        try:
            self._writer = self._new_part()
        except BaseException:
            output.end()
            raise

    def write_block(self, block: Block) -> None:
        for piece in self._quota.cut(block):
            if piece is None:
                self._parts.append(self._writer.finish())
                self._writer = self._new_part()
            else:
                self._writer.write_block(piece)

    def flush(self) -> None:
        """Nothing shows before the commit."""

    def commit(self) -> list[str]:
        output = self._output
        self._parts.append(self._writer.finish())
        staged = [part.path for part in self._parts]
        if self._is_dealt:  # only now is the count known, and with it each shard's share
            staged = [
                assemble(spans, output.filesystem, output.staged(f"shard-{number}"), self.encoding)
                for number, spans in enumerate(deal(self._parts, output.name.count or 1))
            ]
        paths = output.commit(staged)
        output.end()
        return paths

    def abort(self) -> None:
        self._writer.abandon()
        self._output.end()

    def _new_part(self) -> PartWriter:
        files, path = self._output.filesystem, self._output.staged(f"part-{len(self._parts)}")
        files = files.for_scratch() if self._is_dealt else files
        return PartWriter(files, path, self.encoding, durable=not self._is_dealt)


class _Streamed:
    def __init__(self, stream: Stream, encoding: Encoding) -> None:
        self.encoding = encoding
        self._stream = stream
        self._encoder = FileEncoder(stream.open(), encoding)

    def write_block(self, block: Block) -> None:
        self._encoder.write_block(block)

    def flush(self) -> None:
        if self.encoding.codec.name == "zlib":  # TensorFlow would drop a second stream silently
            self._encoder.settle()
        else:
            self._encoder.end_member()
        self._stream.flush()

    def commit(self) -> list[str]:
        self._encoder.end_member()
        self._stream.flush()
        self._encoder.close()
        self._stream.close()
        return self._stream.paths

    def abort(self) -> None:
        self._encoder.close()
        with suppress(OSError):
            self._stream.close()
