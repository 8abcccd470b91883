"""Columns as the fields of any message type: the inverse of the mapping in `columns.schema`."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message_factory import GetMessageClass

from pbstream.columns.dense import list_lengths
from pbstream.columns.encode.arrays import (
    LIST_TYPES,
    Lists,
    Unfit,
    children,
    flattened,
    is_tensor,
    overlap,
    without_nulls,
)
from pbstream.columns.encode.casting import (
    conform,
    is_bytes,
    is_number,
    is_text,
    to_bytes,
    to_number,
)
from pbstream.columns.encode.encode_kernel import (
    Fixed,
    Node,
    PackedFixed,
    PackedVarints,
    Strings,
    Submessage,
    Varints,
    sequence,
    write_records,
)
from pbstream.columns.schema import SCALAR_TYPES, TIME_TYPES
from pbstream.core.checks import near_names
from pbstream.core.errors import Error, option
from pbstream.messages.classes import PARSE_ERRORS
from pbstream.messages.descriptors import (
    DELIMITED,
    GROUP,
    TIMESTAMP_SECONDS,
    VARINT,
    AnyDescriptor,
    AnyField,
    fields_of,
    is_map,
    is_repeated,
    is_required,
    wire_type,
)

END_GROUP = 4
MAX_DEPTH = 100
_ZIGZAG = (FieldDescriptor.TYPE_SINT32, FieldDescriptor.TYPE_SINT64)
_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_DURATION_SECONDS = range(-315_576_000_000, 315_576_000_001)


_fields_of = functools.lru_cache(maxsize=1024)(fields_of)


def check_fields(descriptor: AnyDescriptor, columns: Iterable[str], prefix: str = "") -> None:
    """Raise for a column that the message type has no field for."""
    fields = _fields_of(descriptor)
    for name in columns:
        if name not in fields:
            raise Error(
                f"column {prefix + name!r} is not a field of {descriptor.full_name}"
                + near_names(name, fields)
            )


@dataclass(frozen=True)
class MessageNodes:
    """Builds the nodes for a batch."""

    allow_partial: bool

    def body(
        self,
        descriptor: AnyDescriptor,
        columns: list[tuple[str, pa.Array]],
        rows: int,
        *,
        prefix: str = "",
        absent: int = 0,
    ) -> Node:
        """The fields of a message. In `absent` rows it is not set, and its columns are null."""
        fields = _fields_of(descriptor)
        check_fields(descriptor, (name for name, _ in columns), prefix)
        given: dict[str, pa.Array] = {}
        for name, array in columns:
            if name in given:
                raise Error(f"two columns are named {prefix + name!r}")
            given[name] = _set_or_null(fields[name], array)
        for oneof in descriptor.oneofs:
            members = [field.name for field in oneof.fields if field.name in given]
            if overlap([given[name] for name in members]):
                both = [repr(name) for name in members if given[name].null_count < rows]
                raise Unfit(prefix + oneof.name, f"{' and '.join(both)} of this oneof are both set")
        if not self.allow_partial:
            for name, field in fields.items():
                if (
                    is_required(field)
                    and (given[name].null_count if name in given else rows) > absent
                ):
                    raise Unfit(prefix + name, _MISSING)
        ordered = sorted(given, key=lambda name: fields[name].number)
        nodes = [
            self._field(fields[name], given[name], prefix + name)
            for name in ordered
            if given[name].type != pa.null()
        ]
        return sequence(nodes, rows)

    def _field(self, field: AnyField, array: pa.Array, name: str) -> Node:
        if not is_repeated(field):
            return self._values(field, array, name, implicit=not field.has_presence)
        if is_map(field) and isinstance(array.type, pa.StructType):  # as Arrow infers from dicts
            entries = [
                self._entry(field, pa.repeat(key, len(array)), values, name)
                for key, values in children(array)
                if values.type != pa.null()
            ]
            return sequence(entries, len(array))
        if not isinstance(array.type, LIST_TYPES):
            raise _mismatch(field, array, name)
        while is_tensor(array.type):
            array = flattened(array, name)
        lists = Lists.of(array)
        values = without_nulls(_set_or_null(field, lists.values), name)
        if values.type == pa.null():
            return lists.node(Node(0))
        if is_map(field):
            return lists.node(self._entries(field, lists, name))
        return lists.node(self._values(field, values, name, packed=field.is_packed))

    def _entries(self, field: AnyField, lists: Lists, name: str) -> Node:
        if not isinstance(lists.values.type, pa.StructType) or lists.values.type.num_fields != 2:
            raise _mismatch(field, lists.column, name)
        parts = dict(children(lists.values))
        keys, values = (
            (parts["key"], parts["value"]) if parts.keys() == {"key", "value"} else parts.values()
        )
        if len(keys) == 0:
            return Node(0)
        without_nulls(_set_or_null(field.message_type.fields_by_number[2], values), name)
        entry = self._entry(field, without_nulls(keys, name), values, name)
        _refuse_repeated_keys(lists.column, keys, name)
        return entry

    def _entry(self, field: AnyField, keys: pa.Array, values: pa.Array, name: str) -> Node:
        key_field, value_field = (field.message_type.fields_by_number[number] for number in (1, 2))
        values = _set_or_null(value_field, values)
        nodes = [self._values(key_field, keys, name), self._values(value_field, values, name)]
        return Submessage(values, sequence(nodes, len(keys)), field.number << 3 | DELIMITED)

    def _values(
        self,
        field: AnyField,
        array: pa.Array,
        name: str,
        *,
        implicit: bool = False,
        packed: bool = False,
    ) -> Node:
        tag = field.number << 3
        if field.message_type is not None:
            body = self._message(field, array, name)
            if field.type == FieldDescriptor.TYPE_GROUP:
                return Submessage(array, body, tag | GROUP, tag | END_GROUP)
            return Submessage(array, body, tag | DELIMITED)
        if field.type in (FieldDescriptor.TYPE_STRING, FieldDescriptor.TYPE_BYTES):
            if not is_bytes(array.type):
                raise _mismatch(field, array, name)
            text = field.type == FieldDescriptor.TYPE_STRING and _needs_utf8(field)
            return Strings(*to_bytes(array, name, text=text), tag | DELIMITED, implicit)
        if field.enum_type is not None:
            numbers = _enum_numbers(field, array, name)
        elif is_number(array.type):
            numbers = to_number(array, SCALAR_TYPES[field.type], name)
        elif pa.types.is_decimal(array.type) and pa.types.is_integer(SCALAR_TYPES[field.type]):
            numbers = conform(array, pa.field(name, SCALAR_TYPES[field.type]), name)
        else:
            raise _mismatch(field, array, name)
        if wire_type(field) != VARINT:
            if packed:
                return PackedFixed(numbers, tag | DELIMITED)
            return Fixed(numbers, tag | wire_type(field), implicit)
        if numbers.type.bit_width < 64:
            numbers = numbers.cast(pa.int64())
        if field.type in _ZIGZAG:
            doubled = pc.add(numbers, numbers)
            numbers = pc.if_else(pc.less(numbers, 0), pc.bit_wise_not(doubled), doubled)
        if packed:
            return PackedVarints(numbers, tag | DELIMITED)
        return Varints(numbers, tag | VARINT, implicit)

    def _message(self, field: AnyField, array: pa.Array, name: str) -> Node:
        message, kind = field.message_type, array.type
        if isinstance(kind, pa.StructType):
            columns = children(array)
        elif kind == pa.bool_() and not _fields_of(message):
            columns = []
        elif message.full_name in TIME_TYPES and pa.types.is_temporal(kind):
            columns = _seconds_and_nanos(field, array, name)
        elif is_bytes(kind) and not is_text(kind):
            self._check_serialized(message, array, name)
            return Strings(*to_bytes(array, name), 0)
        else:
            raise _mismatch(field, array, name)
        if name.count(".") >= MAX_DEPTH and array.null_count < len(array):
            raise Unfit(
                name.partition(".")[0], f"it nests over {MAX_DEPTH} deep, which no parser reads"
            )
        return self.body(message, columns, len(array), prefix=f"{name}.", absent=array.null_count)

    def _check_serialized(self, message: AnyDescriptor, array: pa.Array, name: str) -> None:
        message_type = GetMessageClass(message)
        parsed = map(message_type.FromString, array.drop_null().to_pylist())
        try:
            if not all(self.allow_partial or each.IsInitialized() for each in parsed):
                raise Unfit(name, f"inside its bytes, {_MISSING}")
        except PARSE_ERRORS:
            raise Unfit(name, f"its bytes are not a serialized {message.full_name}") from None


_MISSING = f"a required field is not set; set it, or pass {option('allow_partial', True)}"


def _set_or_null(field: AnyField, array: pa.Array) -> pa.Array:
    """Turns false into null in the boolean column of a message with no fields."""
    if field.message_type is not None and array.type == pa.bool_():
        return pc.if_else(array, array, None)
    return array


@functools.lru_cache(maxsize=1024)
def _needs_utf8(field: AnyField) -> bool:
    """Whether a string field refuses other bytes. Descriptors do not say, so this parses some."""
    record, _ = write_records(Strings(pa.array([b"\xff"]), False, field.number << 3 | DELIMITED), 0)
    try:
        GetMessageClass(field.containing_type).FromString(record)
    except PARSE_ERRORS:
        return True
    return False


def _mismatch(field: AnyField, array: pa.Array, name: str) -> Error:
    target = field.message_type or field.enum_type
    wanted = target.full_name if target else str(SCALAR_TYPES[field.type])
    if is_repeated(field):
        wanted = "a map" if is_map(field) else f"a list of {wanted}"
    return Error(
        f"column {name!r} is {array.type}, but {field.full_name} is {wanted}; "
        f"convert the column, or give {option('schema')} a type to cast it to"
    )


def _refuse_repeated_keys(column: pa.Array, keys: pa.Array, name: str) -> None:
    counts = list_lengths(column)
    if counts.max() < 2:
        return
    codes = np.asarray(keys.dictionary_encode().indices)
    pairs = np.sort(np.repeat(np.arange(len(counts)) << 32, counts) | codes)
    if (pairs[1:] == pairs[:-1]).any():
        raise Unfit(name, "the map has a key twice, and a reader would keep only the last value")


@functools.lru_cache(maxsize=1024)
def _enum_values(enum: AnyDescriptor) -> tuple[pa.Array, pa.Array]:
    return (
        pa.array([value.name for value in enum.values], pa.string()),
        pa.array([value.number for value in enum.values], pa.int32()),
    )


def _enum_numbers(field: AnyField, array: pa.Array, name: str) -> pa.Array:
    enum = field.enum_type
    names, known = _enum_values(enum)
    if is_bytes(array.type):
        array, _ = to_bytes(array, name, text=True)
        numbers = known.take(pc.index_in(array, names))
        if numbers.null_count == array.null_count:
            return numbers
        is_unnamed = pc.and_(numbers.is_null(), array.is_valid())
        unnamed = array.filter(is_unnamed)
        words = unnamed.filter(pc.invert(pc.match_substring_regex(unnamed, r"^-?[0-9]{1,10}$")))
        if len(words):
            word = words[0].as_py()[:100]
            raise Unfit(
                name,
                f"{word!r} is not a value of {enum.full_name}"
                + near_names(word, names.to_pylist()),
            )
        array = pc.replace_with_mask(numbers.cast(pa.int64()), is_unnamed, unnamed.cast(pa.int64()))
    elif not is_number(array.type):
        raise _mismatch(field, array, name)
    numbers = to_number(array, pa.int32(), name)
    if enum.is_closed:
        strangers = numbers.filter(pc.invert(pc.is_in(numbers, known))).drop_null()
        if len(strangers):
            raise Unfit(name, f"{strangers[0].as_py()} is not a value of {enum.full_name}")
    return numbers


def _seconds_and_nanos(field: AnyField, array: pa.Array, name: str) -> list[tuple[str, pa.Array]]:
    moment = pa.types.is_timestamp(TIME_TYPES[field.message_type.full_name])
    if moment and pa.types.is_date(array.type):
        array = array.cast(pa.timestamp("ms"))
    if not (pa.types.is_timestamp if moment else pa.types.is_duration)(array.type):
        raise _mismatch(field, array, name)
    rate = _TICKS_A_SECOND[array.type.unit]
    ticks = np.asarray(array.view(pa.int64()).fill_null(0))
    seconds = ticks // rate
    if not moment:  # a Duration's two parts have one sign, while a Timestamp's nanos count forward
        seconds += (ticks < 0) & (seconds * rate != ticks)
    allowed = TIMESTAMP_SECONDS if moment else _DURATION_SECONDS
    if len(seconds) and not allowed.start <= seconds.min() <= seconds.max() < allowed.stop:
        raise Unfit(name, f"it is outside the range of {field.message_type.full_name}")
    nanos = (ticks - seconds * rate) * (10**9 // rate)
    return [("seconds", pa.array(seconds)), ("nanos", pa.array(nanos.astype(np.int32)))]
