"""The types that a message's columns are decoded as, given `columns=` and `schema=`."""

from __future__ import annotations

import difflib
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from google.protobuf.descriptor import FieldDescriptor

from pbstream.columns.paths import Paths, path_tree
from pbstream.columns.schema import (
    MAX_LEVELS,
    SCALAR_TYPES,
    TIME_TYPES,
    TIMESTAMP,
    is_cut_off,
    is_message_set,
    unfolded_levels,
)
from pbstream.core.errors import Error
from pbstream.messages.descriptors import (
    AnyDescriptor,
    AnyField,
    fields_of,
    is_map,
    is_repeated,
    is_required,
)

_BINARY = (pa.binary(), pa.large_binary(), pa.binary_view())


def decoded_schema(
    descriptor: AnyDescriptor,
    columns: Sequence[str] | None,
    schema: pa.Schema | None,
    *,
    enum_numbers: bool,
    timestamps: str | None = None,
) -> pa.Schema:
    """The columns asked for, each as the type nearest to `schema`'s that the kernel can write."""
    if is_message_set(descriptor):
        raise Error(f"{descriptor.full_name} is a MessageSet, which has no columns; read messages")
    chooser = _Chooser(unfolded_levels(descriptor), enum_numbers, timestamps)
    tree = None if columns is None else path_tree(columns)
    return pa.schema(chooser.chosen_fields(descriptor, (descriptor,), tree, schema))


def unset_paths(descriptor: AnyDescriptor, columns: Any, may_be_unset: bool = False) -> list[str]:
    """The paths to the values that can be null, among the fields of a schema or a struct."""
    fields, paths = fields_of(descriptor), []
    for column in columns:
        field, kind, path = fields[column.name], column.type, column.name
        is_open = may_be_unset or (field.has_presence and not is_required(field))
        if is_repeated(field):  # a list is never null, and nor are its items
            kind, is_open = getattr(kind, "item_type", getattr(kind, "value_type", kind)), False
        if is_map(field):
            field, path = field.message_type.fields_by_number[2], f"{path}.value"
        is_open &= column.nullable
        if isinstance(kind, pa.StructType) and field.message_type:
            paths += [f"{path}.{each}" for each in unset_paths(field.message_type, kind, is_open)]
        elif is_open:
            paths.append(path)
    return paths


def spelt_out(descriptor: AnyDescriptor, columns: list[str] | None, wanted: Any) -> list[str]:
    """`columns`, or all of them, as paths that also reach what a struct in `wanted` omits."""
    fields = fields_of(descriptor)
    types = {field.name: field.type for field in wanted}
    paths = []
    for column in fields if columns is None else columns:
        name, _, inside = (column, "", "") if column in fields else column.partition(".")
        field, kind = fields.get(name), types.get(name)
        if field is not None and is_map(field):
            field, kind = field.message_type.fields_by_number[2], getattr(kind, "item_type", None)
        kind = getattr(kind, "value_type", kind)
        if field is not None and field.message_type and isinstance(kind, pa.StructType):
            inner = spelt_out(field.message_type, [inside] if inside else None, kind)
            paths += [f"{name}.{path}" for path in inner] or [name]
        else:
            paths.append(column)
    return paths


class _Chooser:
    """Turns descriptors into types. Unless asked for more, it goes `levels` messages deep."""

    def __init__(self, levels: int, enum_numbers: bool, timestamps: str | None) -> None:
        self._levels, self._enum_numbers = levels, enum_numbers
        self._time_types = {**TIME_TYPES, TIMESTAMP: pa.timestamp(timestamps or "ns", "UTC")}

    def chosen_fields(
        self, descriptor: AnyDescriptor, within: tuple[Any, ...], tree: Paths | None, wanted: Any
    ) -> list[pa.Field]:
        """`wanted` is a schema, a struct type or None."""
        if len(within) > MAX_LEVELS:
            raise Error(f"columns cannot reach more than {MAX_LEVELS} messages deep")
        fields = fields_of(descriptor)
        types = {field.name: field.type for field in wanted or ()}
        for name in (*types, *(tree or ())):
            if name not in fields:
                near = difflib.get_close_matches(name, fields) or list(fields)[:20]
                listed = ", ".join(near) or "none"
                raise Error(f"{descriptor.full_name} has no field {name!r}; it has {listed}")
        if tree is None:
            tree = dict.fromkeys(fields if wanted is None else types)
        return [
            pa.field(name, self._field_type(fields[name], within, inner, types.get(name)))
            for name, inner in tree.items()
        ]

    def _field_type(
        self, field: AnyField, within: tuple[Any, ...], tree: Paths | None, wanted: Any
    ) -> pa.DataType:
        if is_map(field):
            key, value = (field.message_type.fields_by_number[number] for number in (1, 2))
            return pa.map_(
                self._value_type(key, within, None, getattr(wanted, "key_type", None)),
                self._value_type(value, within, tree, getattr(wanted, "item_type", None)),
            )
        if is_repeated(field):
            item = getattr(wanted, "value_type", None)
            return pa.list_(self._value_type(field, within, tree, item))
        return self._value_type(field, within, tree, wanted)

    def _value_type(
        self, field: AnyField, within: tuple[Any, ...], tree: Paths | None, wanted: Any
    ) -> pa.DataType:
        message = field.message_type
        is_struct = isinstance(wanted, pa.StructType)
        if message is not None and not is_message_set(message) and (tree or is_struct):
            inner = wanted if is_struct else None
            return pa.struct(self.chosen_fields(message, (*within, message), tree, inner))
        if tree:
            raise Error(f"{field.full_name} is not a message, so it has no {next(iter(tree))!r}")
        natural = self._natural_type(field, within)
        if wanted is None:
            return natural
        if wanted in _BINARY and (message or field.type == FieldDescriptor.TYPE_STRING):
            return pa.binary()
        if field.enum_type is not None and pa.types.is_integer(wanted):
            return pa.int32()
        if message is not None and message.full_name in TIME_TYPES and wanted.id == natural.id:
            return wanted
        return natural

    def _natural_type(self, field: AnyField, within: tuple[Any, ...]) -> pa.DataType:
        message = field.message_type
        if message is None:
            numbered = self._enum_numbers and field.enum_type is not None
            return pa.int32() if numbered else SCALAR_TYPES[field.type]
        if message.full_name in TIME_TYPES and field.type != FieldDescriptor.TYPE_GROUP:
            return self._time_types[message.full_name]
        if is_cut_off(message, within, self._levels):
            return pa.binary()
        fields = self.chosen_fields(message, (*within, message), None, None)
        return pa.struct(fields) if fields else pa.bool_()
