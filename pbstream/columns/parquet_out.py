"""Records to a Parquet file, a row group at a time."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import closing
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from google.protobuf.message import Message

from pbstream.columns.decoding import Decoder
from pbstream.columns.pipeline import Pipeline
from pbstream.columns.schema import MESSAGE_TYPE_KEY, SchemaLike
from pbstream.errors import Error, Report
from pbstream.framing.block import Block

ROW_GROUP_BYTES = 2**26
ROW_GROUP_ROWS = 2**20
_CODECS = ("none", "gzip", "zstd")


def write_parquet(
    binary_file: Any,
    blocks: Iterable[Block],
    message_type: type[Message],
    schema: SchemaLike | None,
    report: Report,
    *,
    compression: str | None = None,
    allow_partial: bool = False,
    threads: int | None = None,
) -> int:
    """Write the records as rows of `schema`, and return how many. The file is left open.

    For Examples, pass the schema that `infer_from_blocks` gives for the same records. Other types
    may go without one. Pages are compressed with zstd unless `compression` says otherwise.
    """
    if compression is not None and compression not in _CODECS:
        raise Error(f"Parquet has no {compression} compression: choose from {', '.join(_CODECS)}")
    decoder = Decoder(message_type, schema=schema, allow_partial=allow_partial)
    if decoder.can_widen:
        raise Error("Parquet needs all its columns before the first row: give them in schema=")
    name = message_type.DESCRIPTOR.full_name
    stored = decoder.schema.with_metadata(
        {**(decoder.schema.metadata or {}), MESSAGE_TYPE_KEY: name}
    )
    group: list[pa.RecordBatch] = []
    written = rows = size = 0
    with (
        pq.ParquetWriter(
            binary_file, stored, compression=compression or "zstd", write_page_checksum=True
        ) as writer,
        closing(Pipeline(decoder, report, threads=threads).batches(blocks)) as batches,
    ):
        for batch in batches:
            if not batch.num_columns:
                raise Error(
                    f"these {name} records have no columns, and Parquet cannot count rows without "
                    "one; write another format"
                )
            group.append(batch)
            rows, size = rows + len(batch), size + batch.get_total_buffer_size()
            if rows >= ROW_GROUP_ROWS or size >= ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group), row_group_size=rows)
                group, written, rows, size = [], written + rows, 0, 0
        if group:
            writer.write_table(pa.Table.from_batches(group), row_group_size=rows)
    return written + rows
