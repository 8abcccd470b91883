"""From the rows of a stored table to records: what Parquet and other tables have in common."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sized

import numpy as np
import pyarrow as pa
from google.protobuf.message import Message

from pbstream.columns.encode.encoder import Encoder
from pbstream.columns.encode.examples import holds_steps
from pbstream.columns.encode.slicing import slices
from pbstream.columns.schema import (
    FOLDER_TYPES,
    FOLDER_TYPES_KEY,
    KINDS_COLUMN,
    KINDS_KEY,
    MESSAGE_TYPE_KEY,
    SCALAR_TYPES,
    TIMESTAMP,
    as_schema,
)
from pbstream.core.block import Block, Item, Origin
from pbstream.core.errors import DecodeError, Error
from pbstream.formats.options import ReadOptions
from pbstream.messages.descriptors import (
    FEATURE_LISTS,
    AnyField,
    fields_of,
    is_required,
    is_sequence_example,
)
from pbstream.messages.parsing import has_features
from pbstream.storage.inputs import Input

_KINDLESS = pa.struct([("int64_list", pa.null())])


class TableRecords:
    """Makes records of the rows of one file, whose columns are `stored`.

    Attributes:
        columns: The stored columns that are used. The others need not be read.
    """

    def __init__(
        self, input: Input, stored: pa.Schema, message_type: type[Message], options: ReadOptions
    ) -> None:
        self._name, self._options = input.name, options
        descriptor = message_type.DESCRIPTOR
        self._fields = None if has_features(message_type) else fields_of(descriptor)
        self._always = {KINDS_COLUMN}
        if is_sequence_example(descriptor):  # their names are spelt in several ways
            self._always |= {FEATURE_LISTS, *(field.name for field in stored if holds_steps(field))}
        self._always.update(
            key for key, field in (self._fields or {}).items() if is_required(field)
        )
        names = stored.names
        folders = dict(input.folders or ())
        # Our own files may be partitioned by an expression, for which their type has no field.
        is_own = self._fields is not None and MESSAGE_TYPE_KEY in (stored.metadata or {})
        types = json.loads((stored.metadata or {}).get(FOLDER_TYPES_KEY, b"{}"))
        self._constants = {
            key: self._constant(key, value, types.get(key))
            for key, value in folders.items()
            if key not in names and self._uses(key) and not (is_own and self._lacks(key))
        }
        self.columns = list(filter(self._uses, names))
        self._dropped = [
            column
            for column in dict.fromkeys([*names, *folders])
            if self._fields is None and options.needs.drops(column) and not self._uses(column)
        ]
        schema = options.schema
        if schema is not None and not options.casts_all:
            unfit = {field.name for field in stored if _needs_cast(field)} | set(self._constants)
            wanted = as_schema(schema) if self._fields is None else ()
            schema = pa.schema([field for field in wanted if field.name in unfit])
        partial = options.allow_partial
        self._encoder = Encoder(message_type, schema=schema, allow_partial=partial, stored=True)

    def items(self, batch: pa.RecordBatch, first_row: int) -> Iterator[Item]:
        """A record for each row, or an error for one with a value that would be lost.

        `batch` has `columns`. If there are none, it still has its number of rows.
        """
        try:
            for part in slices(batch):
                for start, outcome in self._encoder.pieces(self._completed(part)):
                    row = first_row + start
                    if isinstance(outcome, Block):
                        outcome.origin = Origin.of_rows(self._name, row, len(outcome))
                        yield outcome
                    else:
                        yield DecodeError(outcome.describe(row), self._name, index=row)
                first_row += len(part)
        except Error as error:
            if type(error) is not Error:
                raise
            raise Error(f"{self._name}: {error.wording}") from error

    def _lacks(self, column: str) -> bool:
        return self._fields is not None and column not in self._fields

    def _uses(self, column: str) -> bool:
        if self._options.drop_unknown and self._lacks(column):
            return False
        return column in self._always or self._options.needs.uses(column)

    def _constant(self, key: str, value: int | bytes | None, written: str | None) -> pa.Scalar:
        """A folder's value, as the type of its field, or the type that it was `written` from."""
        field = (self._fields or {}).get(key)
        own = pa.type_for_alias(written) if field is None and written in FOLDER_TYPES else None
        if value is None or (field is None and own is None and isinstance(value, int)):
            return pa.scalar(value)
        try:
            text = pa.scalar(value).cast(pa.string())
        except pa.ArrowInvalid:
            return pa.scalar(value)
        kind = type_of_text(field) if field else own
        try:
            return text if kind is None else text.cast(kind)
        except pa.ArrowInvalid:
            raise Error(f"{self._name}: the folder {key}={text} holds no {kind}") from None

    def _completed(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        rows = len(batch)
        added = {key: pa.repeat(value, rows) for key, value in self._constants.items()}
        if self._dropped:  # one row keeps their keys, so that `drop` finds that they occur
            later = pa.array(np.arange(rows) > 0)
            key = pa.StructArray.from_arrays([pa.nulls(rows)], fields=list(_KINDLESS), mask=later)
            added |= dict.fromkeys(self._dropped, key)
        if added:
            fields = [*batch.schema, *(pa.field(name, each.type) for name, each in added.items())]
            batch = pa.record_batch([*batch.columns, *added.values()], schema=pa.schema(fields))
        if self._options.looks and self._fields is None and not self._encoder.fits(batch):
            for index, field in enumerate(batch.schema):
                if not self._encoder.fits(batch.select([index])):
                    batch = batch.set_column(index, field.name, _as_text(batch.column(index)))
        return batch


def empty_records(name: str, rows: Sized, first_row: int) -> Iterator[Item]:
    """A record for each row, for counting: no column is used."""
    yield Block.of([b""] * len(rows), Origin.of_rows(name, first_row, len(rows)))


def type_of_text(field: AnyField) -> pa.DataType | None:
    if field.message_type is not None:
        return pa.timestamp("us") if field.message_type.full_name == TIMESTAMP else None
    return SCALAR_TYPES[field.type]


def innermost(kind: pa.DataType) -> pa.DataType:
    return innermost(kind.value_type) if hasattr(kind, "value_type") else kind


def _needs_cast(field: pa.Field) -> bool:
    kind = innermost(field.type)
    is_double = kind == pa.float64() and KINDS_KEY not in (field.metadata or {})
    return bool(is_double or pa.types.is_decimal(kind) or pa.types.is_temporal(kind))


def _as_text(column: pa.Array) -> pa.Array:
    """A column that no feature can hold, as text that shows each value in full."""
    if not pa.types.is_nested(column.type):
        return column.cast(pa.large_string())
    rows = column.to_pylist()
    return pa.array(
        [None if row is None else json.dumps(row, default=str) for row in rows], pa.large_string()
    )
