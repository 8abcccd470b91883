"""Casts decoded batches to a user's `schema=`, and finds the rows whose values would change."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from pbstream.core.errors import Error, option


class SchemaCast:
    """Casts batches of `decoded`, a schema that the kernels write, to the fields `wanted`."""

    def __init__(self, decoded: pa.Schema, wanted: pa.Schema) -> None:
        self.decoded = decoded
        fields = {field.name: field for field in wanted}
        names = wanted.names if set(wanted.names) == set(decoded.names) else decoded.names
        self.schema = pa.schema(
            [_pruned(fields.get(name), decoded.field(name)) for name in names], wanted.metadata
        )
        self._changed = [field for field in self.schema if field != decoded.field(field.name)]
        self._is_same = self.schema.equals(decoded, check_metadata=True)
        for field in self._changed:
            source = decoded.field(field.name).type
            try:
                _cast(pa.array([], source), field)
            except pa.ArrowException:
                raise Error(
                    f"column {field.name!r} is {source}, which cannot become {field.type}; "
                    f"change its type in {option('schema')}"
                ) from None

    def apply(self, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, dict[int, str]]:
        """The batch in the wanted types, unless there are rows that do not fit, with reasons."""
        if self._is_same or not batch.num_columns:
            return batch, {}
        if not self._changed and self.schema.names == self.decoded.names:
            return pa.RecordBatch.from_arrays(batch.columns, schema=self.schema), {}
        columns = dict(zip(self.decoded.names, batch.columns, strict=True))
        misfits: dict[int, str] = {}
        for field in self._changed:
            try:
                columns[field.name] = _cast(columns[field.name], field)
            except pa.ArrowInvalid as error:
                if not (found := dict(_misfits(columns[field.name], field, 0))):
                    raise Error(
                        f"column {field.name!r} has too many values for {field.type} ({error}); "
                        f"change its type in {option('schema')}"
                    ) from None
                misfits = found | misfits
        if misfits:
            return batch, misfits
        arrays = [columns[name] for name in self.schema.names]
        return pa.RecordBatch.from_arrays(arrays, schema=self.schema), {}


def _pruned(wanted: pa.Field | None, decoded: pa.Field) -> pa.Field:
    """`wanted`, with the struct fields of `decoded`, which `columns=` may have narrowed."""
    if wanted is None:
        return decoded
    kind, source = wanted.type, decoded.type
    if isinstance(kind, pa.StructType) and isinstance(source, pa.StructType):
        fields = {field.name: field for field in kind}
        kind = pa.struct([_pruned(fields.get(field.name), field) for field in source])
    elif isinstance(kind, pa.MapType) and isinstance(source, pa.MapType):
        kind = pa.map_(kind.key_field, _pruned(kind.item_field, source.item_field))
    elif type(source) is pa.ListType and type(kind) in (pa.ListType, pa.FixedSizeListType):
        item = _pruned(kind.value_field, source.value_field)
        kind = pa.list_(item, getattr(kind, "list_size", -1))
    elif type(source) is pa.ListType and type(kind) is pa.LargeListType:
        kind = pa.large_list(_pruned(kind.value_field, source.value_field))
    return wanted.with_type(kind)


def _cast(array: pa.Array, field: pa.Field) -> pa.Array:
    if array.null_count and not field.nullable:
        raise pa.ArrowInvalid("it is missing, and the field is not nullable")
    if array.type == field.type:
        return array
    if isinstance(field.type, pa.StructType) and isinstance(array, pa.StructArray):
        # One field at a time, because Arrow's cast of a list of nulls to itself loses items.
        children = [
            _cast(array.field(child.name), child.with_nullable(True)) for child in field.type
        ]
        for child, values in zip(field.type, array.flatten(), strict=True):
            if not child.nullable and values.null_count > array.null_count:
                raise pa.ArrowInvalid(f"{child.name!r} is missing, and the field is not nullable")
        return pa.StructArray.from_arrays(children, fields=list(field.type), mask=array.is_null())
    result = array.cast(field.type)
    # Arrow's safe cast still rounds floats, makes 2 true, and drops the time of a date.
    for before, after in zip(_leaves(array), _leaves(result), strict=False):
        if before.type != after.type and pa.types.is_primitive(before.type) and len(before):
            back = after.cast(before.type, safe=False)
            old, new = (each.drop_null().to_numpy(zero_copy_only=False) for each in (before, back))
            if not np.array_equal(old, new, equal_nan=pa.types.is_floating(before.type)):
                raise pa.ArrowInvalid("the cast would change a value")
    return result


def _leaves(array: pa.Array) -> Iterator[pa.Array]:
    if isinstance(array, pa.ExtensionArray):
        yield from _leaves(array.storage)
    elif isinstance(array, pa.MapArray):
        first, last = array.offsets[0].as_py(), array.offsets[-1].as_py()
        yield from _leaves(array.values[first:last])
    elif isinstance(array, pa.StructArray):
        for child in array.flatten():
            yield from _leaves(child)
    elif pa.types.is_nested(array.type):
        yield from _leaves(array.flatten())
    else:
        yield array


def _misfits(array: pa.Array, field: pa.Field, first: int) -> Iterator[tuple[int, str]]:
    """Find by halves the rows that cannot be cast."""
    try:
        _cast(pa.concat_arrays([array]), field)  # a copy, as a cast can look past a slice's ends
    except pa.ArrowInvalid as error:
        if len(array) == 1:
            yield (
                first,
                f"column {field.name!r} does not fit {field.type} in {option('schema')}: {error}",
            )
        else:
            half = len(array) // 2
            yield from _misfits(array[:half], field, first)
            yield from _misfits(array[half:], field, first + half)


def widened(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """A batch of Examples under a later schema, which has more features or knows more kinds."""
    if batch.schema.equals(schema):
        return batch
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    return pa.RecordBatch.from_arrays(_widened(columns, schema, batch.num_rows), schema=schema)


def _widened(columns: dict[str, pa.Array], fields: pa.Schema, rows: int) -> list[pa.Array]:
    arrays = []
    nulls: dict[pa.DataType, pa.Array] = {}  # shared, so that absent features take no memory
    for field in fields:
        array, kind = columns.get(field.name), field.type
        if isinstance(kind, pa.StructType) and (array is None or array.type != kind):
            names = [] if array is None else [child.name for child in array.type]
            inner = dict(zip(names, () if array is None else array.flatten(), strict=True))
            array = pa.StructArray.from_arrays(_widened(inner, kind, rows), fields=list(kind))
        elif array is None or array.type == pa.null():
            array = nulls[kind] = nulls[kind] if kind in nulls else pa.nulls(rows, kind)
        arrays.append(array if array.type == kind else array.cast(kind))
    return arrays
