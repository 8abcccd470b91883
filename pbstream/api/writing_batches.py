"""Write columns as records."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

import pyarrow as pa
from google.protobuf.message import Message

from pbstream.columns.encode.encoder import Encoder
from pbstream.columns.encode.from_data import to_batches
from pbstream.columns.encode.slicing import coalesced, slices
from pbstream.columns.schema import SchemaLike
from pbstream.core.summary import Summary
from pbstream.core.threads import core_count, ordered_map
from pbstream.formats.options import WriteOptions
from pbstream.framing.names import DEFAULT_MAX_RECORD_SIZE
from pbstream.writing.sink import Sink, Target

# One thread frames and writes what the others encode, and more than these would only wait for it.
MAX_THREADS = 4


def write_batches(
    target: Target,
    data: Any,
    message_type: type[Message],
    *,
    schema: SchemaLike | None = None,
    allow_partial: bool = False,
    framing: str | None = None,
    compression: str | None = None,
    level: int | None = None,
    append: bool = False,
    max_records: int | None = None,
    max_bytes: int | None = None,
    overwrite: bool = False,
    max_record_size: int = DEFAULT_MAX_RECORD_SIZE,
) -> Summary:
    """Write each row of `data` as a record, without building a message for it.

    Args:
        target: A path, shard set, URL or binary file. It and the options from `framing` on are
            those of `Writer`.
        data: An Arrow table, batch or stream, a pandas or Polars DataFrame, a dict of NumPy arrays
            or lists, or an iterable of these.
        message_type: The class of the records. A column is a feature of an Example, and a field of
            any other type. A null is written as absent.
        schema: Types to cast columns to, such as `{"id": pa.int64()}`. Columns that it does not
            name are written as they are.
        allow_partial: Whether proto2 required fields may be missing.

    Raises:
        DecodeError: A value does not fit; the error names its column and row.
        Error: A column does not fit.
    """
    encoder = Encoder(message_type, schema=schema, allow_partial=allow_partial)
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
    work = _numbered_slices(to_batches(data, message_type.DESCRIPTOR))
    blocks = ordered_map(lambda job: encoder.encode(*job), work, min(core_count(), MAX_THREADS))
    with Sink(target, options) as sink, closing(blocks):
        for block in blocks:
            sink.write_block(block)
    return Summary(read=sink.written, written=sink.written, paths=list(sink.paths))


def _numbered_slices(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[pa.RecordBatch, int]]:
    row = 0
    for batch in coalesced(batches):
        for part in slices(batch):
            yield part, row
            row += part.num_rows
