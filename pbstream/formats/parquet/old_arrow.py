"""Parquet with the types that pyarrow before version 26 gets wrong. Later versions skip all this.

A file keeps its Arrow schema in the footer. Going by that schema, those versions can neither write
nor read a null in a fixed-size list, and they read a duration inside a map as an integer. So the
schema is hidden from them, and the data is cast on the way.
"""

from __future__ import annotations

import base64
import io
from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

SCHEMA_KEY = b"ARROW:schema"
IS_OLD = int(pa.__version__.partition(".")[0]) < 26


def parquet_file(file: IO[bytes], **options: Any) -> pq.ParquetFile:
    opened = pq.ParquetFile(file, **options)
    if IS_OLD and (stored := (opened.metadata.metadata or {}).get(SCHEMA_KEY)):
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored)))
        if any(map(_is_misread, _nested(pa.struct(schema)))):
            return _CastingFile(file, opened.metadata, schema, **options)
    return opened


def parquet_writer(file: Any, schema: pa.Schema, **options: Any) -> pq.ParquetWriter:
    if IS_OLD and any(map(pa.types.is_fixed_size_list, _nested(pa.struct(schema)))):
        return _CastingWriter(file, schema, **options)
    return pq.ParquetWriter(file, schema, **options)


class _CastingFile(pq.ParquetFile):  # type: ignore[misc]
    def __init__(
        self, file: IO[bytes], footer: pq.FileMetaData, schema: pa.Schema, **options: Any
    ) -> None:
        copy = io.BytesIO()
        footer.write_metadata_file(copy)
        # A footer cannot be edited, so the key is renamed in its bytes.
        hidden = io.BytesIO(copy.getvalue().replace(SCHEMA_KEY, SCHEMA_KEY.lower()))
        super().__init__(file, metadata=pq.read_metadata(hidden), **options)
        self._stored = schema

    @property
    def schema_arrow(self) -> pa.Schema:
        return self._stored

    def iter_batches(self, *arguments: Any, **options: Any) -> Iterator[pa.RecordBatch]:
        for batch in super().iter_batches(*arguments, **options):
            fields = [self._stored.field(name) for name in batch.schema.names]
            yield batch.cast(pa.schema(fields, self._stored.metadata)) if fields else batch


class _CastingWriter(pq.ParquetWriter):  # type: ignore[misc]
    def __init__(self, file: Any, schema: pa.Schema, **options: Any) -> None:
        loose = pa.schema(map(_with_plain_lists, schema))
        super().__init__(file, loose, store_schema=False, **options)
        stored = base64.b64encode(schema.serialize())
        self.add_key_value_metadata({**(schema.metadata or {}), SCHEMA_KEY: stored})

    def write_table(self, table: pa.Table, row_group_size: int | None = None) -> None:
        # `take` empties the null lists, which the cast leaves at their fixed size.
        rows = pa.array(range(len(table)), pa.int64())
        super().write_table(table.cast(self.schema).take(rows), row_group_size)


def _with_plain_lists(field: pa.Field) -> pa.Field:
    kind = getattr(field.type, "storage_type", field.type)
    if pa.types.is_fixed_size_list(kind) or pa.types.is_list(kind):
        kind = pa.list_(_with_plain_lists(kind.value_field))
    elif pa.types.is_struct(kind):
        kind = pa.struct(map(_with_plain_lists, kind))
    return field.with_type(kind)


def _is_misread(kind: pa.DataType) -> bool:
    if pa.types.is_map(kind):
        return any(map(pa.types.is_duration, _nested(kind)))
    return bool(pa.types.is_fixed_size_list(kind))


def _nested(kind: pa.DataType) -> Iterator[pa.DataType]:
    kind = getattr(kind, "storage_type", kind)
    yield kind
    for number in range(kind.num_fields):
        yield from _nested(kind.field(number).type)
