"""`Writer` and `write`."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from contextlib import suppress
from types import TracebackType
from typing import TYPE_CHECKING, Self, TypedDict, Unpack

from pbstream.core.block import Block
from pbstream.core.errors import Error, TooLargeError
from pbstream.core.summary import Summary
from pbstream.formats.options import WriteOptions
from pbstream.framing.names import DEFAULT_MAX_RECORD_SIZE
from pbstream.messages.records_kernel import Collector
from pbstream.writing.sink import Sink, Target

if TYPE_CHECKING:
    from google.protobuf.message import Message

BLOCK_SIZE = 1 << 18
CLOSED = -1  # as the size limit, it makes `write` refuse everything at no cost to an open writer


class WriterOptions(TypedDict, total=False):
    framing: str | None
    compression: str | None
    level: int | None
    append: bool
    max_records: int | None
    max_bytes: int | None
    overwrite: bool
    allow_partial: bool
    max_record_size: int


class Writer(Collector):
    """Writes messages or bytes. The output appears whole when it is closed, or not at all.

    Use it as a context manager, from one thread at a time.

    Args:
        target: A path, shard set (`out@8`, `out@*`), URL or binary file.
        framing, compression: By default as the name says, or else plain TFRecord.
        level: The compression level.
        append: Add to a local file in place, keeping its format; `flush` then publishes.
        max_records, max_bytes: With `@*`, the most that a shard holds, before compression.
        overwrite: Replace an existing shard set. A single file is replaced anyway, as by `open`.
        allow_partial: Accept messages that lack a proto2 required field.
        max_record_size: A longer record is refused, and the writer stays usable.
    """

    _sink: Sink | None = None

    def __init__(
        self,
        target: Target,
        *,
        framing: str | None = None,
        compression: str | None = None,
        level: int | None = None,
        append: bool = False,
        max_records: int | None = None,
        max_bytes: int | None = None,
        overwrite: bool = False,
        allow_partial: bool = False,
        max_record_size: int = DEFAULT_MAX_RECORD_SIZE,
    ) -> None:
        options = WriteOptions(
            framing=framing,
            compression=compression,
            level=level,
            append=append,
            max_records=max_records,
            max_bytes=max_bytes,
            overwrite=overwrite,
            max_record_size=max_record_size,
        )
        self._sink = Sink(target, options)
        self._appends = append
        super().__init__(BLOCK_SIZE, self._sink.encoding.max_record_size, allow_partial)

    if TYPE_CHECKING:

        def write(self, record: Message | bytes) -> None: ...
        def write_all(self, records: Iterable[Message | bytes]) -> None: ...

    @property
    def paths(self) -> list[str]:
        """The files written, once the writer is closed."""
        return self._open_sink.paths

    def flush(self) -> None:
        """With `append`, and on a pipe or file object, make all records so far readable."""
        self._drain()
        self._open_sink.flush()

    def close(self) -> None:
        """Finish and publish the output."""
        self._limit = CLOSED
        self._drain()
        self._open_sink.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None
    ) -> None:
        if kind:
            self._give_up()
        else:
            self.close()

    def __del__(self) -> None:
        if self._sink and self._limit != CLOSED and self._sink.is_ours:
            self._give_up()
            if not self._appends:
                warnings.warn("a Writer was never closed, so its records are lost", stacklevel=1)

    @property
    def _open_sink(self) -> Sink:
        assert self._sink is not None
        return self._sink

    def _give_up(self) -> None:
        if self._appends:  # a log keeps what it was given
            with suppress(Error, OSError):
                self.close()
        self._limit = CLOSED
        self._take()
        self._open_sink.abort()

    def _drain(self) -> None:
        if payloads := self._take():
            self._open_sink.write_block(Block.of(payloads))

    def _refusal(self, size: int, pending: int) -> Exception:
        if self._limit == CLOSED:
            return Error("the writer is closed")
        sink = self._open_sink
        return TooLargeError(sink.encoding.too_large(size), index=sink.written + pending)


def write(
    target: Target, records: Iterable[Message | bytes], **options: Unpack[WriterOptions]
) -> Summary:
    """Write all of `records`, with the options of `Writer`."""
    with Writer(target, **options) as writer:
        writer.write_all(records)
    written = writer._open_sink.written
    return Summary(read=written, written=written, paths=writer.paths)
