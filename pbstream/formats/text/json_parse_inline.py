# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""Parsed JSON to wire bytes, by protobuf's mapping. A value that would change is refused.

An object is a tuple of (name, value) pairs, which keeps duplicate names in sight. The bytes are
valid but not canonical: lengths are padded, lists unpacked and defaults written.
"""

from struct import pack
from typing import Any

import cython

from pbstream.formats.text import json_values
from pbstream.formats.text.json_plan_inline import (
    BOOL,
    BYTES,
    ENUM,
    FEATURE,
    MESSAGE,
    REAL,
    SOLE,
    SPECIAL,
    STRING,
    UNSIGNED,
    VALUE,
    ZIGZAG,
    Shape,
    Slot,
)
from pbstream.messages.feature_inline import FLOAT_LIST, FOREIGN, kind_of, put_values, utf8
from pbstream.messages.misfit import MisfitError, shown
from pbstream.messages.output_inline import Output
from pbstream.wire.bytes_inline import store32
from pbstream.wire.wire_inline import END_GROUP, FIXED32, START_GROUP, VARINT, wrap64

# The field of google.protobuf.Value for each type. Numbers are the rest.
VALUE_FIELDS = {type(None): 1, str: 3, bool: 4, tuple: 5, list: 6}
KEY_BOOLS = {"true": True, "false": False}


@cython.cfunc
def put_message(output: Output, shape: Shape, value: Any) -> cython.void:
    if shape.form == SOLE:
        put_field(output, shape.by_number[1], value)
    elif shape.form == VALUE:
        put_field(output, shape.by_number[VALUE_FIELDS.get(type(value), 2)], value)
    elif shape.form == SPECIAL:
        output.raw(shape.special.from_json(value))  # type: ignore[attr-defined]
    elif shape.form == FEATURE and (type(value) is not tuple or not value):
        put_plain_feature(output, value)
    elif type(value) is tuple:
        put_object(output, shape, value)
    else:
        raise json_values.expected(f"an object ({shape.name})", value)


@cython.cfunc
def put_plain_feature(output: Output, value: Any) -> cython.void:
    values = value if type(value) is list else [] if value is None else [value]
    kind: cython.int = kind_of(values)
    if kind == FOREIGN:
        raise json_values.expected("a number, a string or a flat list of them", value)
    if kind == FLOAT_LIST:
        for item in values:
            check_finite(item)
            if type(item) is float and abs(cython.cast(cython.double, item)) > 2**24:
                json_values.check_whole(item)
    put_values(output, values, kind)


@cython.cfunc
@cython.inline
def check_finite(value: Any) -> cython.void:
    """The parser turns a number such as 1e999 into infinity. A spelt-out one is of a subclass."""
    number: cython.double
    if type(value) is float:
        number = value
        if number - number != 0:
            raise MisfitError("a number is too large for a float")


@cython.cfunc
def put_object(output: Output, shape: Shape, pairs: tuple) -> cython.void:  # type: ignore[type-arg]
    seen: set[object] = set()
    for name, value in pairs:
        slot: Slot = shape.by_name.get(name)  # type: ignore[assignment]
        if slot is None:
            raise json_values.no_such_field(shape.name, name, shape.by_name)
        if slot in seen:
            raise json_values.duplicate(name)
        seen.add(slot)
        if value is None and (slot.repeated or not slot.takes_null):
            continue
        if slot.oneof is not None:
            if slot.oneof in seen:
                raise MisfitError(f"{shown(name)} is a second field of the oneof {slot.oneof!r}")
            seen.add(slot.oneof)
        try:
            put_field(output, slot, value)
        except MisfitError as misfit:
            raise misfit.within(name) from None


@cython.cfunc
def put_field(output: Output, slot: Slot, value: Any) -> cython.void:
    if slot.is_map:
        if type(value) is not tuple:
            raise json_values.expected("an object", value)
        put_map(output, slot, value)
    elif slot.repeated:
        if type(value) is not list:
            raise json_values.expected("a list", value)
        for item in cython.cast(list, value):
            put_value(output, slot, item)
    else:
        put_value(output, slot, value)


@cython.cfunc
def put_map(output: Output, slot: Slot, pairs: tuple) -> cython.void:  # type: ignore[type-arg]
    key_slot: Slot = slot.child.by_number[1]  # type: ignore[assignment]
    value_slot: Slot = slot.child.by_number[2]  # type: ignore[assignment]
    seen: set[object] = set()
    for name, value in pairs:
        key = name
        if key_slot.kind == BOOL:
            key = KEY_BOOLS.get(name, name)
        elif key_slot.kind != STRING:
            key = to_integer(name)
        if key in seen:
            raise json_values.duplicate(name)
        seen.add(key)
        entry: cython.Py_ssize_t = output.begin(slot.number)
        try:
            put_value(output, key_slot, key)
            put_value(output, value_slot, value)
        except MisfitError as misfit:
            raise misfit.within(shown(name)) from None
        output.finish(entry)


@cython.cfunc
def put_value(output: Output, slot: Slot, value: Any) -> cython.void:
    start: cython.Py_ssize_t
    if slot.wire_type == START_GROUP:
        output.varint(slot.number << 3 | START_GROUP)
        put_message(output, slot.child, value)
        output.varint(slot.number << 3 | END_GROUP)
    elif slot.kind == MESSAGE:
        start = output.begin(slot.number)
        put_message(output, slot.child, value)
        output.finish(start)
    elif slot.kind == STRING:
        if type(value) is not str:
            raise json_values.expected("a string", value)
        output.delimited(slot.number, utf8(value))
    elif slot.kind == BYTES:
        output.delimited(slot.number, json_values.to_bytes(value))
    else:
        output.varint(slot.number << 3 | slot.wire_type)
        if slot.kind == REAL:
            put_real(output, slot, value)
        elif slot.kind == BOOL:
            if type(value) is not bool:
                raise json_values.expected("true or false", value)
            output.byte(value)
        else:
            put_integer(output, slot, to_enum(slot, value) if slot.kind == ENUM else value)


@cython.cfunc
def put_real(output: Output, slot: Slot, value: Any) -> cython.void:
    check_finite(value)
    try:
        number = value if type(value) is float else json_values.to_float(value)
        output.raw(pack("<f" if slot.wire_type == FIXED32 else "<d", number))
    except OverflowError:
        raise MisfitError(f"{shown(value)} is too large for a {slot.type_name}") from None


@cython.cfunc
def to_enum(slot: Slot, value: Any) -> object:
    if value is None and slot.takes_null:
        return 0
    if type(value) is str:
        if value in slot.enum_numbers:
            return slot.enum_numbers[value]
        if not value.lstrip("-").isdigit():
            raise json_values.expected(f"one of {shown(list(slot.enum_numbers))}", value)
    number = to_integer(value)
    if slot.closed and number not in slot.enum_numbers.values():
        raise MisfitError(f"{shown(number)} is not a value of this closed enum")
    return number


@cython.cfunc
def to_integer(value: Any) -> object:
    if type(value) is int:
        return value
    if type(value) is str and len(value) <= 20 and value.isascii() and value.isdigit():
        return int(value)
    return json_values.to_integer(value)


@cython.cfunc
def put_integer(output: Output, slot: Slot, value: Any) -> cython.void:
    number: Any = to_integer(value)
    if not slot.lowest <= number <= slot.highest:
        raise MisfitError(f"{shown(value)} does not fit in {slot.type_name}")
    bits: cython.ulonglong
    signed: cython.longlong
    if slot.kind == UNSIGNED:
        bits = number
    else:
        signed = number
        bits = wrap64(cython.cast(cython.ulonglong, signed))
        if slot.kind == ZIGZAG:
            bits = wrap64(~(bits << 1) if signed < 0 else bits << 1)
    if slot.wire_type == VARINT:
        output.varint(bits)
    else:
        output.reserve(8)
        store32(output.out, output.at, cython.cast(cython.uint, bits))
        store32(output.out, output.at + 4, cython.cast(cython.uint, bits >> 32))
        output.at += 4 if slot.wire_type == FIXED32 else 8
