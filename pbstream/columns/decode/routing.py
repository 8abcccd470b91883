"""The column of one feature, and the routes by which the kernel fills it."""

from __future__ import annotations

import functools
from array import array
from typing import NamedTuple, TypeAlias

import pyarrow as pa

from pbstream.columns.decode import routes_inline as kernel
from pbstream.columns.decode.layout import Place, tabulate
from pbstream.columns.schema import KINDS
from pbstream.core.errors import Error, option
from pbstream.messages.descriptors import FEATURE_LISTS

Key: TypeAlias = tuple[int, bytes]
"""A feature's space (`CONTEXT` or `SEQUENCE`) and its name."""

CONTEXT: int = kernel.CONTEXT
SEQUENCE: int = kernel.SEQUENCE
Routed: TypeAlias = "tuple[pa.DataType, array[int], array[int]]"
KIND_NAMES = dict(enumerate(KINDS, 1))  # by field number, as the kernel has them

_NULL = pa.null()
ANY_WIDTH = -1
_NO_STRUCT = -1
# By the type of a column's values: what the kernel does with each kind.
_ACTIONS = {
    pa.binary(): {"bytes_list": kernel.COPY_BYTES},
    pa.string(): {"bytes_list": kernel.COPY_TEXT},
    pa.int64(): {"int64_list": kernel.COPY_INTS, "float_list": kernel.FLOATS_TO_INTS},
    pa.float32(): {"float_list": kernel.COPY_FLOATS, "int64_list": kernel.INTS_TO_FLOATS},
    pa.float64(): {"float_list": kernel.FLOATS_TO_DOUBLES, "int64_list": kernel.INTS_TO_DOUBLES},
}
_LISTS = (pa.ListType, pa.LargeListType, pa.ListViewType, pa.LargeListViewType)


class Column(NamedTuple):
    """One feature in a plan.

    Attributes:
        field: Its name and type as decoded.
        table: The rows of its arrays.
        routes: For each kind of cell an action, the positions of column and items among those
            rows, a width, and the position of the struct of kinds.
    """

    field: pa.Field
    table: array[int]
    routes: array[int]

    @classmethod
    def of(cls, key: Key, layout: Routed) -> Column:
        kind, table, routes = layout
        return cls(pa.field(key[1].decode(), kind), table, routes)


@functools.lru_cache(maxsize=256)
def routed(feature: pa.DataType, space: int, is_fixed: bool) -> Routed:
    """A column's type, table and routes. `feature` is the type of a feature, or of one step."""
    kind = pa.list_(feature) if space == SEQUENCE else feature
    table, outer = tabulate(kind)
    place = outer.children[0] if space == SEQUENCE else outer
    is_mixed = isinstance(feature, pa.StructType)
    holder = place.at if is_mixed else _NO_STRUCT
    routes = array("q", (kernel.PASS_OVER, 0, 0, 0, holder))
    for name, natural in KINDS.items():
        target: Place | None = place
        if is_mixed:
            position = feature.get_field_index(name)
            target = place.children[position] if position >= 0 else None
        if target is None or target.type == _NULL:
            routes.extend((kernel.REFUSE if is_fixed else kernel.UNPLANNED, 0, 0, 0, holder))
            continue
        items = target.children[0] if target.children else target
        width = getattr(target.type, "list_size", ANY_WIDTH if target.children else 1)
        action = kernel.REFUSE
        if is_fixed or items.type == natural:
            action = _ACTIONS.get(items.type, {}).get(name, kernel.REFUSE)
        routes.extend((action, target.at, items.at, width, holder))
    routes.extend((kernel.OPEN_STEPS, outer.at, place.at, ANY_WIDTH, _NO_STRUCT))
    return kind, table, routes


def decoded_type(name: str, wanted: pa.DataType) -> pa.DataType:
    """The type nearest to `wanted` that the kernel can write a feature as."""
    if isinstance(wanted, pa.BaseExtensionType):
        return decoded_type(name, wanted.storage_type)
    if isinstance(wanted, pa.StructType) and all(field.name in KINDS for field in wanted):
        if not any(isinstance(field.type, pa.StructType) for field in wanted):
            return pa.struct([(field.name, decoded_type(name, field.type)) for field in wanted])
    elif isinstance(wanted, pa.FixedSizeListType):
        return pa.list_(_value_type(name, wanted.value_type), wanted.list_size)
    elif isinstance(wanted, _LISTS):
        return pa.list_(_value_type(name, wanted.value_type))
    return _value_type(name, wanted)


def _value_type(name: str, wanted: pa.DataType) -> pa.DataType:
    if isinstance(wanted, pa.DictionaryType):
        return _value_type(name, wanted.value_type)
    if wanted in _ACTIONS or wanted == _NULL:
        return wanted
    if pa.types.is_nested(wanted):
        raise Error(
            f"feature {name!r} cannot hold {wanted}: it is one value, or a list of numbers or "
            f"bytes. A SequenceExample's lists of lists go under {FEATURE_LISTS!r}, and for a "
            "shape there is pyarrow.fixed_shape_tensor"
        )
    if wanted in (pa.large_string(), pa.string_view()):
        return pa.string()
    if wanted in (pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(wanted):
        return pa.binary()
    is_fraction = pa.types.is_floating(wanted) or pa.types.is_decimal(wanted)
    return pa.float64() if is_fraction else pa.int64()


@functools.cache
def open_routed(kinds: frozenset[int], mixed_kinds: bool, space: int) -> Routed:
    """For a feature not in `schema`. Cached by its kinds, since hashing an Arrow type is slow."""
    lists = {KIND_NAMES[kind]: pa.list_(KINDS[KIND_NAMES[kind]]) for kind in sorted(kinds)}
    if mixed_kinds:
        return routed(pa.struct(lists or {"int64_list": pa.list_(pa.int64())}), space, False)
    return routed(next(iter(lists.values()), _NULL), space, False)


def fixed_types(schema: pa.Schema, *, sequences: bool) -> dict[Key, pa.DataType]:
    types = {}
    for field in schema:
        if not (sequences and field.name == FEATURE_LISTS):
            types[CONTEXT, field.name.encode()] = decoded_type(field.name, field.type)
            continue
        if not isinstance(field.type, pa.StructType):
            raise Error(
                f"in {option('schema')}, {FEATURE_LISTS!r} must be a struct of lists of steps"
            )
        for steps in field.type:
            if not isinstance(steps.type, (*_LISTS, pa.FixedSizeListType)):
                raise Error(
                    f"in {option('schema')}, feature list {steps.name!r} must be a list of steps"
                )
            types[SEQUENCE, steps.name.encode()] = decoded_type(steps.name, steps.type.value_type)
    return types
