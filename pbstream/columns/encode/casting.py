"""Changes of type that keep every value, and the one that may round: to float32."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pbstream.columns.dense import list_lengths
from pbstream.columns.encode.arrays import (
    LIST_TYPES,
    Lists,
    Unfit,
    children,
    flattened,
    is_tensor,
    plain,
    relisted,
)
from pbstream.core.errors import Error, Option, marked, option

# Up to these, a float32 and a float64 hold every whole number.
FLOAT32_WHOLE = 2**24
FLOAT64_WHOLE = 2**53
_ANY_LIST = (*LIST_TYPES, pa.ListViewType, pa.LargeListViewType)
_TEXT = {kind.id for kind in (pa.string(), pa.large_string())}
_BYTES = {kind.id for kind in (pa.binary(), pa.large_binary(), pa.binary(1))}


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_())


def is_text(kind: pa.DataType) -> bool:
    return kind.id in _TEXT


def is_bytes(kind: pa.DataType) -> bool:
    """Whether the values are bytes or text."""
    return kind.id in _BYTES or kind.id in _TEXT


def schema_hint(name: str, kind: str) -> str:
    return marked(Option("schema", f"{{{name!r}: {kind}}}"))


def _shown(array: pa.Array, bad: Any) -> str:
    return repr(array[int(np.argmax(bad))].as_py())


def _cast(array: pa.Array, kind: pa.DataType, name: str) -> pa.Array:
    try:
        return array.cast(kind)
    except pa.ArrowInvalid as error:
        raise Unfit(name, f"the value does not fit {kind} ({str(error)[:200]})") from None


def to_number(array: pa.Array, kind: pa.DataType, name: str, rounds: bool = False) -> pa.Array:
    """Numbers or booleans as another such type. Floats from 2**24 up need `rounds` to change."""
    source = array.type
    if source == kind:
        return array
    if source == pa.float16():
        return to_number(array.cast(pa.float32()), kind, name, rounds)
    if source == pa.bool_():
        return array.cast(kind)
    if pa.types.is_integer(kind):
        if source == pa.float64():
            _refuse_rounded_integers(array, name)
        return _cast(array, kind, name)
    if source == pa.float64() and kind == pa.float32():
        return _narrowed(array, name, rounds)
    result = array.cast(kind, safe=False)
    changed = pc.not_equal(result.cast(source, safe=False), array)
    if pa.types.is_floating(source) and kind != pa.bool_():
        changed = pc.and_(changed, pc.invert(pc.is_nan(array)))
    elif pa.types.is_integer(source) and kind in (pa.float32(), pa.float64()):
        # One past the largest integer would, on some processors, be cast back to the largest.
        limit = 2.0 ** (source.bit_width - pa.types.is_signed_integer(source))
        changed = pc.or_(changed, pc.greater_equal(result, limit))
    if changed.true_count:
        raise Unfit(name, f"{kind} cannot hold {array.filter(changed)[0].as_py()!r} exactly")
    return result


def _refuse_rounded_integers(array: pa.Array, name: str) -> None:
    large = np.abs(array.to_numpy(zero_copy_only=False)) >= FLOAT64_WHOLE
    if large.any():
        raise Unfit(
            name,
            f"{_shown(array, large)} is a float of 2**53 or more, so its last digits may be lost "
            "already; keep the column as integers (in pandas, dtype 'Int64')",
        )


def _narrowed(array: pa.Array, name: str, rounds: bool) -> pa.Array:
    result = array.cast(pa.float32(), safe=False)
    before = array.to_numpy(zero_copy_only=False)  # a null becomes NaN, which passes
    if not (np.abs(before) > FLOAT32_WHOLE).any():
        return result
    after = result.to_numpy(zero_copy_only=False)
    changed = (after != before) & (np.abs(before) > FLOAT32_WHOLE)
    if (overflow := changed & np.isinf(after)).any():
        raise Unfit(name, f"{_shown(array, overflow)} is beyond the range of float32")
    if rounds or not changed.any():
        return result
    value = float(before[changed][0])
    advice = f"{schema_hint(name, 'pa.float32()')} to round it"
    if value.is_integer():
        advice = f"{schema_hint(name, 'pa.int64()')} to write integers, or {advice}"
    whole = "the whole number " * value.is_integer()
    raise Unfit(name, f"float32 would change {whole}{value!r}; pass {advice}")


def parsed_floats(array: pa.Array, kind: pa.DataType, name: str) -> pa.Array:
    """Text or decimals as float64, unless the float type `kind` would change an integer there."""
    numbers = _cast(array, pa.float64(), name)
    is_double = kind == pa.float64()
    large = pc.greater_equal(pc.abs(numbers), float(FLOAT64_WHOLE if is_double else FLOAT32_WHOLE))
    if not large.true_count or not (is_double or is_bytes(array.type)):
        return numbers
    written = array.filter(large).cast(pa.large_string()).to_pylist()
    held = numbers.filter(large).cast(kind, safe=False).to_pylist()
    for text, number in zip(written, held, strict=True):
        # A float32 is printed with zeros for its last digits, as in 123456790.0.
        digits = (re.sub(r"\.0*$", "", text) if is_double else text).lstrip("+-")
        if math.isinf(number) and not digits.isalpha():
            raise Unfit(name, f"{text:.60} is beyond the range of {kind}")
        if digits.isdigit() and digits.lstrip("0") != f"{abs(number):.0f}":
            raise Unfit(name, f"{kind} cannot hold {text:.60} exactly")
    return numbers


def to_bytes(array: pa.Array, name: str, *, text: bool = False) -> tuple[pa.Array, bool]:
    """Bytes or text in a layout with offsets, and whether those have 64 bits."""
    if text and not is_text(array.type):
        return _cast(array, pa.large_string(), name), True
    if isinstance(array.type, pa.FixedSizeBinaryType):
        return array.cast(pa.large_binary()), True
    return array, array.type in (pa.large_binary(), pa.large_string())


def conform(array: pa.Array, field: pa.Field, name: str) -> pa.Array:
    """An array with the values, list sizes and nulls that a field of `schema=` asks for."""
    array = plain(array)
    if array.null_count and not field.nullable:
        raise Unfit(name, f"it is null, which {option('schema')} does not allow")
    return _conform(array, field.type, name)


def _conform(array: pa.Array, kind: pa.DataType, name: str) -> pa.Array:
    if array.type == kind:
        return array
    if isinstance(kind, pa.DictionaryType | pa.RunEndEncodedType):
        return _conform(array, kind.value_type, name)
    if isinstance(kind, pa.BaseExtensionType):
        return _conform(array, kind.storage_type, name)
    if array.type == pa.null():
        return plain(pa.nulls(len(array), kind))
    if kind == pa.null():
        if array.null_count < len(array):
            raise Unfit(name, f"it has a value, but its type in {option('schema')} is null")
        return pa.nulls(len(array))
    if isinstance(array.type, pa.StructType) and isinstance(kind, pa.StructType):
        return _conform_struct(array, kind, name)
    if isinstance(kind, pa.MapType):
        kind = pa.list_(pa.struct({"key": kind.key_type, "value": kind.item_type}))
    if isinstance(array.type, LIST_TYPES) or isinstance(kind, _ANY_LIST):
        return _conform_lists(array, kind, name)
    try:
        return _conform_values(array, kind, name)
    except (pa.ArrowNotImplementedError, pa.ArrowTypeError):
        raise Error(f"column {name!r} is {array.type}, which cannot be cast to {kind}") from None


def _conform_struct(array: pa.Array, kind: pa.DataType, name: str) -> pa.Array:
    types = {field.name: field.type for field in kind}
    fields, arrays = [], []
    for field, (key, child) in zip(array.type, children(array), strict=True):
        arrays.append(_conform(child, types[key], f"{name}.{key}") if key in types else child)
        fields.append(field.with_type(arrays[-1].type).with_nullable(True))
    if not fields:
        return array
    return pa.StructArray.from_arrays(arrays, fields=fields, mask=array.is_null())


def _conform_lists(array: pa.Array, kind: pa.DataType, name: str) -> pa.Array:
    """A scalar and a list of one value stand for each other, as they do in a feature."""
    item = kind.value_type if isinstance(kind, _ANY_LIST) else kind
    size = getattr(kind, "list_size", None) if isinstance(kind, _ANY_LIST) else 1
    if not isinstance(array.type, LIST_TYPES):
        if size not in (None, 1) and array.null_count < len(array):
            raise Unfit(name, f"it has one value, but {option('schema')} asks for {kind}")
        return _conform(array, item, name)
    while is_tensor(array.type) and not pa.types.is_nested(item):
        array = flattened(array, name)
    if size is not None:
        counts = list_lengths(array)
        if (wrong := (counts != size) & np.asarray(array.is_valid())).any():
            raise Unfit(
                name, f"it has {counts[wrong][0]} values, but {option('schema')} asks for {kind}"
            )
    lists = Lists.of(array)
    values = _conform(lists.values, item, name)
    if isinstance(kind, pa.FixedSizeListType) and size and not array.null_count:
        return pa.FixedSizeListArray.from_arrays(values, size)  # it may be part of a tensor
    return relisted(lists.column, values)


def _conform_values(array: pa.Array, kind: pa.DataType, name: str) -> pa.Array:
    source = array.type
    if is_number(kind):
        if pa.types.is_temporal(source) and source.bit_width <= 64:
            array = array.view(pa.int64() if source.bit_width == 64 else pa.int32())
        elif not is_number(source) and pa.types.is_floating(kind):
            array = parsed_floats(array, kind, name)
    if is_number(kind) and is_number(array.type):
        return to_number(array, kind, name, rounds=True)
    if pa.types.is_temporal(source) and pa.types.is_date(kind):  # Arrow would drop the time of day
        days = _cast(array, kind, name)
        if pc.not_equal(days.cast(source), array).true_count:
            raise Unfit(name, f"{kind} cannot hold its time of day")
        return days
    if is_bytes(kind) and not is_bytes(source):
        array = _cast(array, pa.large_string(), name)
    return plain(_cast(array, kind, name))
