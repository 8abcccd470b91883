"""Parquet files as a source of records."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, pairwise
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq
from google.protobuf.message import Message

from pbstream.columns.decode.decoder import has_features
from pbstream.columns.encode.encoder import Encoder
from pbstream.columns.encode.slicing import slices
from pbstream.columns.schema import KINDS_KEY, MESSAGE_TYPE_KEY, as_schema
from pbstream.core.block import Block, Item, Origin
from pbstream.core.errors import CorruptError, DecodeError, Error
from pbstream.formats.options import ReadOptions
from pbstream.formats.parquet.old_arrow import parquet_file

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


class ParquetSource:
    """An open Parquet file.

    Attributes:
        type_name: The full name of the message type, if pbstream wrote the file.
    """

    def __init__(self, binary_file: IO[bytes], name: str) -> None:
        self._name = name
        with _reading(name):
            # With a buffer size, pages are read as they are needed, and not a row group at a time.
            self._file = file = parquet_file(
                binary_file, buffer_size=2**16, pre_buffer=False, page_checksum_verification=True
            )
            self._fields = file.schema_arrow
            stored = (self._fields.metadata or {}).get(MESSAGE_TYPE_KEY)
            self.type_name: str | None = None if stored is None else stored.decode()
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        self.group_sizes: list[int] = [group.num_rows for group in groups]
        self.rows = sum(self.group_sizes)

    def empty_records(self, rows: range) -> Iterator[Block]:
        """A record for each row, for counting: no column is read."""
        for first in rows[::MAX_BATCH_ROWS]:
            count = min(MAX_BATCH_ROWS, rows.stop - first)
            yield Block.of([b""] * count, Origin.of_rows(self._name, first, count))

    def records(
        self, rows: range, message_type: type[Message], options: ReadOptions
    ) -> Iterator[Item]:
        """A record for each row, or an error for one with a value that would be lost."""
        schema = options.schema
        if schema is not None and not options.casts_all:
            unfit = {field.name for field in self._fields if _needs_cast(field)}
            wanted = as_schema(schema) if has_features(message_type) else ()
            schema = pa.schema([field for field in wanted if field.name in unfit])
        partial = options.allow_partial
        encoder = Encoder(message_type, schema=schema, allow_partial=partial, stored=True)
        for group, (row, end) in enumerate(pairwise(accumulate(self.group_sizes, initial=0))):
            if end <= rows.start or rows.stop <= row:
                continue
            for batch in _batches(self._file, group, self._name):
                first = max(row, rows.start)
                for part in slices(batch.slice(first - row, max(rows.stop - first, 0))):
                    yield from _items(encoder, part, self._name, first)
                    first += part.num_rows
                row += batch.num_rows
                if rows.stop <= row < end:
                    return
            if row != end:
                reason = f"row group {group} does not have the rows it should"
                raise CorruptError(reason, self._name)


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


def _items(encoder: Encoder, batch: pa.RecordBatch, name: str, first_row: int) -> Iterator[Item]:
    try:
        for start, outcome in encoder.pieces(batch):
            row = first_row + start
            if isinstance(outcome, Block):
                outcome.origin = Origin.of_rows(name, row, len(outcome))
                yield outcome
            else:
                yield DecodeError(outcome.describe(row), name, index=row)
    except Error as error:
        if type(error) is not Error:
            raise
        raise Error(f"{name}: {error.wording}") from error
