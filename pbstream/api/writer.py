"""`Writer`, `write` and `write_batches`."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Unpack

from pbstream.core.errors import Error
from pbstream.core.keywords import WriteKeywords, picked, public
from pbstream.core.summary import Summary
from pbstream.formats.options import WriteOptions
from pbstream.messages.parsing import check_type
from pbstream.storage.locating import locator_for
from pbstream.storage.output import Target
from pbstream.writing.part_writer import CLOSED, FORKED, PartWriter
from pbstream.writing.sink import Sink

if TYPE_CHECKING:
    from google.protobuf.message import Message


class Writer(PartWriter):
    """Writes messages, dicts or bytes. The output appears whole when it is closed, or not at all.

    Use it as a context manager. Threads may share it; forked processes may not.

    Args:
        target: A path, shard set (`out@8`, `out@*`), URL or binary file.
        message_type: The class of records that come as bytes or as rows, if the format needs it.
        framing, compression: By default as the name says, or else plain TFRecord.
        level: The compression level.
        append: Add to a local file in place, keeping its format; `flush` then publishes.
        max_records, max_bytes: With `@*`, the most that a shard holds, before compression.
        overwrite: Replace an existing shard set. A single file is replaced anyway, as by `open`.
        plain, drop_unknown, schema, timestamps: As in `convert`.
        allow_partial: Accept messages that lack a proto2 required field.
        max_record_size: A longer record is refused, and the writer stays usable.

    Attributes:
        paths: The files written, once the writer is closed.
    """

    _is_open = False

    @public
    def __init__(
        self,
        target: Target,
        message_type: type[Message] | None = None,
        **options: Unpack[WriteKeywords],
    ) -> None:
        self.paths: list[str] = []
        message_type = message_type and check_type(message_type)
        writing = picked(WriteOptions, {**options, "message_type": message_type})
        locator = locator_for(options.get("storage_options"))
        sink = Sink.of(target, writing, locator, replaces_file=True)
        try:
            sink.begin()
            super().__init__(sink, is_whole=True)
        except BaseException:
            sink.close(failed=True)
            raise
        self._is_open = True

    def close(self) -> None:
        """Finish and publish the output."""
        if self._limit == CLOSED:
            return
        try:
            shards = self.sink.lay_out(self.finish())
            self.paths = self.sink.commit(self.sink.build_all(shards))
        except BaseException:
            self._release(failed=True)
            raise
        self._release(failed=False)

    def abandon(self) -> None:
        try:
            super().abandon()
        finally:
            self._release(failed=True)

    def __exit__(self, kind: object, *rest: object) -> None:
        self._give_up() if kind else self.close()

    def __del__(self) -> None:
        if self._is_open and self._limit != FORKED:
            self._give_up()
            if not self.sink.options.append:
                warnings.warn("a Writer was never closed, so its records are lost", stacklevel=1)

    def _give_up(self) -> None:
        if self.sink.options.append:  # a log keeps what it was given
            with suppress(Error, OSError):
                self.close()
        if self._is_open:
            self.abandon()

    def _release(self, *, failed: bool) -> None:
        if self._is_open and self._limit != FORKED:
            self._is_open = False
            self.sink.close(failed=failed)


@public
def write(
    target: Target,
    records: Iterable[Message | dict[str, Any] | bytes],
    message_type: type[Message] | None = None,
    **options: Unpack[WriteKeywords],
) -> Summary:
    """Write all of `records`, with the options of `Writer`."""
    if type(records).__name__ == "DataFrame":  # it would yield the names of its columns
        raise Error("write takes records one by one; write a table with write_batches")
    with Writer(target, message_type, **options) as writer:
        writer.write_all(records)
    return Summary(read=writer.written, written=writer.written, paths=writer.paths)


@public
def write_batches(
    target: Target, data: Any, message_type: type[Message], **options: Unpack[WriteKeywords]
) -> Summary:
    """Write each row of `data` as a record, without building a message for it.

    Args:
        target: A path, shard set, URL or binary file. It and most options are those of `Writer`.
        data: An Arrow table, batch or stream, a pandas or Polars DataFrame, a dict of NumPy arrays
            or lists, or an iterable of these.
        message_type: The class of the records. A column is a feature of an Example, and a field of
            any other type. A null is written as absent.
        schema: Types to cast columns to, such as `{"id": pa.int64()}`. Columns that it does not
            name are written as they are.

    Raises:
        DecodeError: A value does not fit; the error names its column and row.
        Error: A column does not fit.
    """
    with Writer(target, check_type(message_type), **options) as writer:
        writer.write_batches(data)
    return Summary(read=writer.written, written=writer.written, paths=writer.paths)
