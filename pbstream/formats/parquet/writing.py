"""Records to a Parquet file. Threads encode its row groups, each as a file of its own."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing
from typing import IO

import pyarrow as pa

from pbstream.columns.decode.batching import MAX_THREADS, decoded_batches
from pbstream.columns.decode.decoder import Decoder
from pbstream.columns.decode.sparse import join_sparse
from pbstream.columns.schema import FOLDER_TYPES_KEY, MESSAGE_TYPE_KEY
from pbstream.core.block import Block
from pbstream.core.errors import Error, raise_error
from pbstream.core.threads import Threads, core_count
from pbstream.formats.parquet.joining import Joiner
from pbstream.formats.parquet.old_arrow import parquet_writer

ROW_GROUP_BYTES = 2**25
ROW_GROUP_ROWS = 2**20
# Each column of each group has an entry in the footer, so a table with very many has larger groups.
COLUMN_BYTES = 2**12
MAX_ROW_GROUP_BYTES = 2**26
# What a sparse batch's column takes beside its buffers, with the run of nulls before it.
SPARSE_OVERHEAD = 2**11


def write_parquet(
    binary_file: IO[bytes],
    blocks: Iterable[Block],
    decoder: Decoder,
    type_name: str,
    *,
    compression: str | None = None,
    level: int | None = None,
    threads: Callable[[], int] = core_count,
    in_folders: Sequence[str] = (),
) -> int:
    """Write the records as rows, and return how many. The file is left open.

    Args:
        decoder: Its schema is settled, and the records fit it.
        compression: Of the pages; by default zstd.
        threads: Says how many groups may be encoded at once.
        in_folders: Columns to leave out, as the file's `key=value` folders hold them.
    """
    schema = decoder.schema
    facts = {**(schema.metadata or {}), MESSAGE_TYPE_KEY: type_name}
    if in_folders:
        facts[FOLDER_TYPES_KEY] = json.dumps(
            {name: str(schema.field(name).type) for name in in_folders}
        )
    stored = pa.schema([field for field in schema if field.name not in in_folders], facts)

    def encoded(batches: list[pa.RecordBatch]) -> memoryview:
        table, sink = join_sparse(batches, schema).drop_columns(in_folders), pa.BufferOutputStream()
        batches.clear()
        with parquet_writer(
            sink,
            stored,
            compression=compression or "zstd",
            compression_level=level,
            write_page_checksum=True,
            write_page_index=False,
        ) as writer:
            if len(table):
                writer.write_table(table, row_group_size=len(table))
        return memoryview(sink.getvalue()).cast("B")

    joiner, pending = Joiner(binary_file), deque[Future[memoryview]]()
    with (
        closing(
            decoded_batches(decoder, blocks, raise_error, min(threads(), MAX_THREADS))
        ) as batches,
        closing(Threads(MAX_THREADS)) as pool,
    ):
        for group in _row_groups(batches, len(schema), decoder.is_sparse, type_name):
            if decoder.is_sparse:  # a writer takes memory for each column, so none may overlap
                joiner.add(encoded(group))
                continue
            while len(pending) >= min(threads(), MAX_THREADS):
                joiner.add(pending.popleft().result())
            pending.append(pool.submit(encoded, group))
        while pending:
            joiner.add(pending.popleft().result())
    joiner.finish()
    return joiner.rows


def _row_groups(
    batches: Iterable[pa.RecordBatch], columns: int, is_sparse: bool, type_name: str
) -> Iterator[list[pa.RecordBatch]]:
    """With no batches, there is one empty group."""
    limit = max(ROW_GROUP_BYTES, min(COLUMN_BYTES * columns, MAX_ROW_GROUP_BYTES))
    group: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        if not columns:
            raise Error(
                f"these {type_name} records have no columns, and Parquet cannot count rows "
                "without one; write another format"
            )
        if rows >= ROW_GROUP_ROWS or size >= limit:
            yield group
            group, rows, size = [], 0, 0
        group.append(batch)
        rows += len(batch)
        size += batch.get_total_buffer_size() + SPARSE_OVERHEAD * batch.num_columns * is_sparse
    yield group
