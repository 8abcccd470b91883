"""Records to a Parquet file. Threads encode its row groups, each as a file of its own."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing
from typing import IO

import pyarrow as pa

from pbstream.columns.decode.batching import decoded_batches
from pbstream.columns.decode.decoder import Decoder
from pbstream.columns.decode.sparse import join_sparse
from pbstream.columns.schema import (
    FOLDER_TYPES,
    FOLDER_TYPES_KEY,
    KINDS_KEY,
    MESSAGE_TYPE_KEY,
    NULLS_KEY,
)
from pbstream.core.block import Block
from pbstream.core.errors import Error, option, raise_error
from pbstream.core.threads import MOST_THREADS, Threads
from pbstream.formats.options import WriteOptions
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
    options: WriteOptions,
    threads: Callable[[], int],
) -> None:
    """Write the records as rows. The file is left open.

    Args:
        decoder: Its schema is settled, and the records fit it.
        threads: Says how many groups may be encoded at once.
    """
    schema = decoder.schema
    in_folders = _in_folders(schema, options)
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
            compression=options.compression or "zstd",
            compression_level=options.level,
            write_page_checksum=True,
            write_page_index=False,
        ) as writer:
            if len(table):
                writer.write_table(table, row_group_size=len(table))
        return memoryview(sink.getvalue()).cast("B")

    joiner, pending = Joiner(binary_file), deque[Future[memoryview]]()
    decoded = decoded_batches(decoder, blocks, raise_error, threads())
    with closing(decoded), closing(Threads(MOST_THREADS)) as pool:
        for group in _row_groups(decoded, len(schema), decoder.is_sparse, type_name):
            if decoder.is_sparse:  # a writer takes memory for each column, so none may overlap
                joiner.add(encoded(group))
                continue
            while len(pending) >= threads():
                joiner.add(pending.popleft().result())
            pending.append(pool.submit(encoded, group))
        while pending:
            joiner.add(pending.popleft().result())
    joiner.finish()


def _row_groups(
    batches: Iterable[pa.RecordBatch], columns: int, is_sparse: bool, type_name: str
) -> Iterator[list[pa.RecordBatch]]:
    """The batches in row groups. With no batches, there is one empty group."""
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


def _in_folders(schema: pa.Schema, options: WriteOptions) -> list[str]:
    """The columns to leave out, as pyarrow and Spark refuse one that is also a folder's key.

    One stays if its folder could not give it back, or if the file would have no other.
    """
    names = []
    for field in (field for field in schema if field.name in options.folder_columns):
        if not options.folder_columns[field.name]:
            raise Error(
                f"the target's folders would give {field.name!r} other values than that column "
                f"has: name the partition differently, or {option('drop')} the column"
            )
        is_plain = str(field.type) in FOLDER_TYPES or pa.types.is_dictionary(field.type)
        if is_plain and not {KINDS_KEY, NULLS_KEY} & (field.metadata or {}).keys():
            names.append(field.name)
    return names if len(names) < len(schema) else []
