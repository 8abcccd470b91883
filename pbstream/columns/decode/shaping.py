"""`Tensor` and `pad=`: the columns whose shape differs from what the kernels write."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from pbstream.columns.decode.tensors import TensorColumn
from pbstream.columns.dense import from_dense, is_list, leaf_type, to_dense
from pbstream.columns.schema import PADDED_KEY
from pbstream.columns.tensor import Tensor
from pbstream.core.errors import Error, option
from pbstream.messages.descriptors import FEATURE_LISTS


class Shaping:
    """Gives decoded columns the shapes that `Tensor` types and `pad` ask for.

    Attributes:
        stored: The schema to decode to.
        cells: The values that padding can add to a row, whatever its record holds.
    """

    def __init__(self, schema: pa.Schema | None, pad: Mapping[str, Any] | None) -> None:
        if pad is not None and not (
            isinstance(pad, Mapping)
            and all(isinstance(name, str) and value is not None for name, value in pad.items())
        ):
            raise Error(f'{option("pad")} takes a dict such as {{"tokens": 0}}, not {pad!r:.80}')
        self.pad = dict(pad or {})
        self._columns: dict[str, tuple[pa.Field, TensorColumn]] = {}
        self.stored = None
        if schema is not None:
            self.stored = pa.schema(map(self._stored_field, schema), schema.metadata)
        self.cells = sum(column.fixed_size for _, column in self._columns.values())

    def _stored_field(self, field: pa.Field) -> pa.Field:
        tensor, fill = Tensor.of_field(field), None
        if field.name in self.pad and not isinstance(field.type, pa.StructType):
            fill = _checked_fill(field.name, self.pad[field.name], field.type)
            if tensor is None and isinstance(field.type, pa.FixedShapeTensorType):
                tensor = Tensor(field.type.value_type, field.type.shape)
            elif tensor is None and isinstance(field.type, pa.FixedSizeListType):
                tensor = Tensor(field.type.value_type, [field.type.list_size])
            elif tensor is None and not is_list(field.type):  # as inferred from lists of one
                return field.with_type(pa.list_(field.type))
        if tensor is None:
            return field
        column = TensorColumn(field, tensor, fill)
        self._columns[field.name] = field, column
        return pa.field(field.name, column.stored_type, field.nullable or fill is not None)

    def schema(self, stored: pa.Schema) -> pa.Schema:
        """The schema of what `apply` makes of such batches."""
        if not self._columns:
            return stored
        fields = (self._columns.get(field.name, (field,))[0] for field in stored)
        return pa.schema(fields, stored.metadata)

    def apply(self, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, dict[int, str]]:
        """The batch in the user's schema, unless there are rows that do not fit, with reasons."""
        misfits: dict[int, str] = {}
        for name, (field, column) in self._columns.items():
            if (index := batch.schema.get_field_index(name)) < 0:
                continue
            array, problems = column.apply(batch.column(index))
            for row, problem in problems.items():
                misfits.setdefault(
                    row, f"{name!r} {problem}, so it does not fit {option('schema')}"
                )
            if not problems:
                batch = batch.set_column(index, field, array)
        return batch, misfits

    def padded(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """The batch with each list that `pad` names as long as the longest in its column."""
        for index, field in enumerate(batch.schema if self.pad else ()):
            column = batch.column(index)
            if field.name == FEATURE_LISTS and isinstance(field.type, pa.StructType):
                lists = zip(field.type, column.flatten(), strict=True)
                parts = [self._padded(f, steps, self._list_name(f.name)) for f, steps in lists]
                fields, arrays = zip(*parts, strict=True)
                column = pa.StructArray.from_arrays(arrays, fields=fields)
                batch = batch.set_column(index, field.with_type(column.type), column)
            elif field.name in self.pad:
                batch = batch.set_column(index, *self._padded(field, column, field.name))
        return batch

    def _list_name(self, name: str) -> str:
        spellings = (f"{FEATURE_LISTS}.{name}", name)
        return next((each for each in spellings if each in self.pad), FEATURE_LISTS)

    def _padded(self, field: pa.Field, array: pa.Array, name: str) -> tuple[pa.Field, pa.Array]:
        """`name` is the column as `pad` spells it."""
        kind = field.type
        if name not in self.pad or isinstance(kind, pa.BaseExtensionType):
            return field, array
        if kind != pa.null():
            if not is_list(kind) or pa.types.is_nested(leaf_type(kind)):
                raise Error(f"{option('pad')} is for lists of values, and {name!r} is {kind}")
            array = from_dense(to_dense(array, _checked_fill(name, self.pad[name], kind)), kind)
        return field.with_metadata({**(field.metadata or {}), PADDED_KEY: b"true"}), array


def _checked_fill(name: str, value: Any, kind: pa.DataType) -> Any:
    from pbstream.columns.encode.arrays import Unfit  # these load pyarrow.compute, which is slow
    from pbstream.columns.encode.casting import to_number

    leaf = leaf_type(kind)
    try:
        given = pa.array([value])
        if leaf == pa.null():
            return value
        if pa.types.is_floating(given.type) and leaf == pa.float32():
            return to_number(given, leaf, name)[0].as_py()
        if pa.types.is_primitive(given.type) == pa.types.is_primitive(leaf):
            return given.cast(leaf)[0].as_py()
    except Unfit:
        raise Error(
            f"{option('pad')} gives {name!r} the value {value!r}, which float32 would change: "
            "pass numpy.float32(value) to round it"
        ) from None
    except (pa.ArrowException, OverflowError, TypeError):
        pass
    raise Error(f"{option('pad')} gives {name!r} the value {value!r:.80}, which is no {leaf}")
