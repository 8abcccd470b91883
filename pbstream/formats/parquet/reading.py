"""Parquet files as a source of records."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, pairwise
from typing import IO

import pyarrow as pa
from google.protobuf.message import Message

from pbstream.columns.schema import MESSAGE_TYPE_KEY
from pbstream.core.block import Item
from pbstream.core.errors import CorruptError
from pbstream.formats.options import ReadOptions
from pbstream.formats.parquet.old_arrow import parquet_file
from pbstream.formats.parquet.sizing import MAX_BATCH_ROWS, batch_rows
from pbstream.formats.tables import TableRecords, empty_records
from pbstream.storage.inputs import Input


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
        self._binary_file, self._name = binary_file, name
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

    def empty_records(self, rows: range) -> Iterator[Item]:
        for at in range(0, len(rows), MAX_BATCH_ROWS):
            yield from empty_records(self._name, rows[at : at + MAX_BATCH_ROWS], rows[at])

    def records(
        self, input: Input, rows: range, message_type: type[Message], options: ReadOptions
    ) -> Iterator[Item]:
        """A record for each row, or an error for one with a value that would be lost."""
        table = TableRecords(input, self._fields, message_type, options)
        used = set(table.columns)
        paths = self._file.reader.column_paths
        leaves = [leaf for leaf, path in enumerate(paths) if path[0] in used]
        for group, (row, end) in enumerate(pairwise(accumulate(self.group_sizes, initial=0))):
            if end <= rows.start or rows.stop <= row or row == end:
                continue
            for batch in self._batches(group, table.columns, leaves):
                first = max(row, rows.start)
                if count := max(min(rows.stop, row + batch.num_rows) - first, 0):
                    yield from table.items(batch.slice(first - row, count), first)
                row += batch.num_rows
                if rows.stop <= row < end:
                    return
            if row != end:
                reason = f"row group {group} does not have the rows it should"
                raise CorruptError(reason, self._name)

    def _batches(
        self, group: int, columns: list[str], leaves: list[int]
    ) -> Iterator[pa.RecordBatch]:
        is_all = len(columns) == len(self._fields)
        with _reading(self._name):
            rows = batch_rows(self._binary_file, self._file, group, leaves)
            named = None if is_all else columns
            for batch in self._file.iter_batches(rows, [group], named, use_threads=False):
                batch.validate(full=True)  # the reader does not check that strings are UTF-8
                # pyarrow takes "a.b" to mean both the column of that name and a field of "a".
                yield batch if batch.num_columns == len(columns) else batch.select(columns)
