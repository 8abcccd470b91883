"""Parquet files as a source of records."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from google.protobuf.message import Message

from pbstream.columns.decode.decoder import has_features
from pbstream.columns.encode.encoder import Encoder
from pbstream.columns.encode.slicing import slices
from pbstream.columns.schema import KINDS_KEY, MESSAGE_TYPE_KEY, SchemaLike, as_schema
from pbstream.core.block import UNKNOWN, Block, Origin
from pbstream.core.errors import CorruptError, DecodeError, Error, Report

BATCH_BYTES = 2**22
MAX_BATCH_ROWS = 2**15
_SAMPLE_ROWS = 8


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if getattr(error, "errno", None) is not None:  # the storage failed, not the format
            raise
        raise CorruptError(f"cannot be read as Parquet: {error}", name) from error


def _open(binary_file: IO[bytes], name: str) -> pq.ParquetFile:
    if not binary_file.seekable():
        raise Error(f"{name}: Parquet keeps its index at the end, so it cannot come from a pipe")
    with _reading(name):
        # With a buffer size, pages are read as they are needed, and not a row group at a time.
        return pq.ParquetFile(
            binary_file, buffer_size=2**16, pre_buffer=False, page_checksum_verification=True
        )


def _sizes(file: pq.ParquetFile) -> list[int]:
    return [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]


def row_group_sizes(binary_file: IO[bytes], name: str) -> list[int]:
    """How many rows each row group has."""
    return _sizes(_open(binary_file, name))


def stored_type_name(binary_file: IO[bytes], name: str) -> str | None:
    """The full name of the message type, if pbstream wrote the file."""
    file = _open(binary_file, name)
    with _reading(name):
        stored = (file.schema_arrow.metadata or {}).get(MESSAGE_TYPE_KEY)
        return None if stored is None else str(stored.decode())


def parquet_blocks(
    binary_file: IO[bytes],
    name: str,
    message_type: type[Message],
    report: Report,
    *,
    row_groups: Iterable[int] | None = None,
    schema: SchemaLike | None = None,
    casts_all: bool = True,
    allow_partial: bool = False,
) -> Iterator[Block]:
    """A record for each row. Its origin's index is its row in the whole file.

    A row with a value that would be lost is reported, after the rows before it have been yielded.
    Without `casts_all`, `schema` applies only to the columns that no feature holds as they are.
    """
    file = _open(binary_file, name)
    if schema is not None and not casts_all:
        with _reading(name):
            unfit = {field.name for field in file.schema_arrow if _needs_cast(field)}
        wanted = as_schema(schema) if has_features(message_type) else ()
        schema = pa.schema([field for field in wanted if field.name in unfit])
    encoder = Encoder(message_type, schema=schema, allow_partial=allow_partial, stored=True)
    sizes = _sizes(file)
    for group in range(len(sizes)) if row_groups is None else row_groups:
        row = sum(sizes[:group])
        end = row + sizes[group]
        for batch in _batches(file, group, name):
            for part in slices(batch):
                yield from _blocks(encoder, part, name, row, report)
                row += part.num_rows
        if row != end:
            raise CorruptError(f"row group {group} does not have the rows it should", name)


def _needs_cast(field: pa.Field) -> bool:
    kind = field.type
    while hasattr(kind, "value_type"):
        kind = kind.value_type
    is_double = kind == pa.float64() and KINDS_KEY not in (field.metadata or {})
    return bool(is_double or pa.types.is_decimal(kind) or pa.types.is_temporal(kind))


def _batches(file: pq.ParquetFile, group: int, name: str) -> Iterator[pa.RecordBatch]:
    facts = file.metadata.row_group(group)
    if not facts.num_rows:
        return
    with _reading(name):
        row_size = facts.total_byte_size // facts.num_rows
        if facts.num_rows > 8 * _SAMPLE_ROWS and row_size < 2**16:
            # The stated size counts a value in a dictionary once, however many rows have it.
            for sample in file.iter_batches(_SAMPLE_ROWS, [group], use_threads=False):
                row_size = max(row_size, sample.nbytes // _SAMPLE_ROWS)
                break
        rows = min(max(BATCH_BYTES // (row_size + 1), 1), MAX_BATCH_ROWS)
        for batch in file.iter_batches(rows, [group], use_threads=False):
            batch.validate(full=True)  # the reader does not check that strings are UTF-8
            yield batch


def _blocks(
    encoder: Encoder, batch: pa.RecordBatch, name: str, first_row: int, report: Report
) -> Iterator[Block]:
    try:
        for start, outcome in encoder.pieces(batch):
            row = first_row + start
            if isinstance(outcome, Block):
                nowhere = array("q", (UNKNOWN,)) * len(outcome)
                indices = array("q", np.arange(row, row + len(outcome), dtype=np.int64).tobytes())
                outcome.origin = Origin(name, indices, nowhere, nowhere)
                yield outcome
            else:
                report(DecodeError(outcome.describe(row), name, index=row), None)
    except Error as error:
        if type(error) is not Error:
            raise
        raise Error(f"{name}: {error.wording}") from error
