"""Between Arrow's columns and Beam's rows, which DataFrames, SQL and YAML work on."""

from __future__ import annotations

import dataclasses
import keyword
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from itertools import accumulate, pairwise, repeat
from typing import Any, Optional

import apache_beam as beam
import pyarrow as pa
import pyarrow.compute as pc
from apache_beam.typehints import schemas
from apache_beam.typehints.row_type import RowTypeConstraint
from apache_beam.utils.timestamp import Timestamp

from pbstream.columns.encode.arrays import LIST_TYPES
from pbstream.core.errors import Error, option

# What Arrow's test says of a type; the type in a row; and what the column is cast to for that.
_SCALARS: tuple[tuple[Any, Any, Any], ...] = (
    (pa.types.is_boolean, bool, None),
    (pa.types.is_integer, int, pa.int64()),
    (pa.types.is_floating, float, pa.float64()),
    (pa.types.is_string, str, None),
    (pa.types.is_large_string, str, None),
    (pa.types.is_dictionary, str, pa.large_string()),
    (pa.types.is_binary, bytes, None),
    (pa.types.is_large_binary, bytes, None),
    (pa.types.is_fixed_size_binary, bytes, None),
    (pa.types.is_null, bytes, None),
    (pa.types.is_decimal, Decimal, None),
    (pa.types.is_timestamp, Timestamp, pa.timestamp("us", "UTC")),
)
_PLAIN = frozenset((type(None), bool, int, float, str, bytes))


class Rows:
    """Makes rows of the batches that have `schema`. `rename` gives columns their fields' names.

    Attributes:
        type: The rows' class, a named tuple that Beam knows the schema of.
    """

    def __init__(self, schema: pa.Schema, rename: Mapping[str, str]) -> None:
        if unknown := rename.keys() - set(schema.names):
            raise Error(f"{option('rename')} names {min(unknown)!r}, which is no column")
        fields = [field.with_name(rename.get(field.name, field.name)) for field in schema]
        if len({field.name for field in fields}) < len(fields):
            raise Error(f"{option('rename')} gives two columns one name")
        self._schema = schemas.named_fields_to_schema(_named_hints(fields))
        self.type = schemas.named_tuple_from_schema(self._schema)

    def __getstate__(self) -> bytes:
        return bytes(self._schema.SerializeToString())

    def __setstate__(self, state: bytes) -> None:
        self._schema = schemas.schema_pb2.Schema.FromString(state)
        self.type = schemas.named_tuple_from_schema(self._schema)

    def of(self, batch: pa.RecordBatch) -> list[Any]:
        return _rows(batch.columns, self._schema, len(batch))


def _named_hints(fields: Iterable[pa.Field]) -> list[tuple[str, Any]]:
    hints = []
    for field in fields:
        name = field.name
        if not name.isidentifier() or keyword.iskeyword(name) or name.startswith("_"):
            raise Error(
                f"Beam's rows cannot have a field named {name!r}: give it another name with "
                f"{option('rename')}, or leave it out with {option('columns')}"
            )
        hints.append((name, Optional[_hint(field.type, name)]))  # noqa: UP045
    return hints


def _hint(kind: pa.DataType, name: str) -> Any:
    generic: Any
    if pa.types.is_map(kind):
        generic = Mapping
        return generic[_hint(kind.key_type, name), _hint(kind.item_type, name)]
    if isinstance(kind, LIST_TYPES):
        generic, item = Sequence, _hint(kind.value_type, name)
        is_nested = isinstance(kind.value_type, LIST_TYPES)  # a step of a feature list may be null
        return generic[Optional[item] if is_nested else item]  # noqa: UP045
    if pa.types.is_struct(kind):
        return RowTypeConstraint.from_fields(_named_hints(kind))
    if pa.types.is_duration(kind):  # Beam has no such type
        return RowTypeConstraint.from_fields([("seconds", int), ("nanos", int)])
    for is_kind, hint, _ in _SCALARS:
        if is_kind(kind):
            return hint
    raise Error(f"Beam's rows have no type for {name!r}, a {kind}: set one in {option('schema')}")


def _rows(columns: list[pa.Array], schema: Any, count: int) -> list[Any]:
    values = [
        _values(column, field.type, field.name)
        for column, field in zip(columns, schema.fields, strict=True)
    ]
    row_type = schemas.named_tuple_from_schema(schema)
    tuples = zip(*values, strict=True) if values else repeat((), count)
    return list(map(tuple.__new__, repeat(row_type), tuples))


def _values(column: pa.Array, field_type: Any, name: str) -> list[Any]:
    """`field_type` is the column's in Beam's schema."""
    kind = column.type
    if pa.types.is_map(kind):
        entries = column.cast(pa.list_(pa.struct([kind.key_field, kind.item_field])))
        keys, items = entries.flatten().flatten()
        types = field_type.map_type
        pairs = zip(
            _values(keys, types.key_type, name), _values(items, types.value_type, name), strict=True
        )
        values: list[Any] = list(map(dict, _cut(list(pairs), entries)))
    elif isinstance(kind, LIST_TYPES):
        values = _cut(_values(column.flatten(), field_type.array_type.element_type, name), column)
    elif pa.types.is_struct(kind):
        values = _rows(column.flatten(), field_type.row_type.schema, len(column))
    elif pa.types.is_duration(kind):
        nanos = column.cast(pa.duration("ns")).cast(pa.int64())
        seconds = pc.divide(nanos, 10**9)
        parts = [seconds, pc.subtract(nanos, pc.multiply(seconds, 10**9))]
        values = _rows(parts, field_type.row_type.schema, len(column))
    else:
        return _scalars(column, name)
    if not column.null_count:
        return values
    nulls = column.is_null().to_pylist()
    return [None if is_null else value for value, is_null in zip(values, nulls, strict=True)]


def _cut(items: list[Any], lists: pa.Array) -> list[list[Any]]:
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy().tolist()
    return [items[start:stop] for start, stop in pairwise(accumulate(lengths, initial=0))]


def _scalars(column: pa.Array, name: str) -> list[Any]:
    hint, wanted = next((hint, cast) for is_kind, hint, cast in _SCALARS if is_kind(column.type))
    try:
        column = column.cast(wanted) if wanted else column
    except pa.ArrowInvalid as error:
        advice = option("timestamps", "us") if hint is Timestamp else "a string in schema="
        raise Error(f"Beam's rows cannot hold {name!r} ({error}): ask for {advice}") from error
    if hint is Timestamp:
        micros = column.cast(pa.int64()).to_pylist()
        return [None if each is None else Timestamp(micros=each) for each in micros]
    # NumPy makes Python's values many times faster, but has no null for a number.
    is_quick = not column.null_count or hint in (str, bytes)
    return list(column.to_numpy(zero_copy_only=False).tolist() if is_quick else column.to_pylist())


def is_row(element: object) -> bool:
    is_named_tuple = isinstance(element, tuple) and hasattr(element, "_fields")
    return is_named_tuple or isinstance(element, beam.Row) or _is_dataclass(element)


def _is_dataclass(element: object) -> bool:
    return dataclasses.is_dataclass(element) and not isinstance(element, type)


def to_columns(rows: list[Any]) -> dict[str, list[Any]]:
    """What `write_batches` takes. A field that only some rows have is null in the others."""
    if len(set(map(type, rows))) == 1 and isinstance(rows[0], tuple):
        names: Any = rows[0]._fields  # type: ignore[attr-defined]
        columns = dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
    else:
        dicts = list(map(_fields, rows))
        names = dict.fromkeys(name for row in dicts for name in row)
        columns = {name: [row.get(name) for row in dicts] for name in names}
    return {name: _plain_list(values) for name, values in columns.items()}


def _fields(row: Any) -> dict[str, Any]:
    if not is_row(row):
        raise Error(f"a PCollection of rows also holds a {type(row).__name__}")
    if _is_dataclass(row):
        return {field.name: getattr(row, field.name) for field in dataclasses.fields(row)}
    return dict(row._asdict())


def _plain_list(values: Any) -> Any:
    return values if _PLAIN.issuperset(map(type, values)) else list(map(_plain, values))


def _plain(value: Any) -> Any:
    if type(value) is list:
        return _plain_list(value)
    if isinstance(value, Timestamp):
        return value.to_utc_datetime(has_tz=True)
    if isinstance(value, Mapping) or is_row(value):
        fields = value if isinstance(value, Mapping) else _fields(value)
        return {name: _plain(each) for name, each in fields.items()}
    return _plain_list(list(value)) if isinstance(value, tuple) else value
