"""Random schemas, messages and wire bytes, and what the protobuf runtime makes of them.

Everything random takes a `random.Random`, so a seed repeats a case.
"""

import functools
import itertools
import math
import random
import struct

import pyarrow as pa
from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    duration_pb2,
    message,
    message_factory,
    text_format,
    timestamp_pb2,
)
from google.protobuf.descriptor import FieldDescriptor as Field

from pbstream.columns.schema import KINDS
from pbstream.messages.descriptors import FEATURE_LISTS, fields_of, is_map, is_repeated, is_required
from pbstream.protos import Example, SequenceExample
from tests.wire import varint

SCALARS = [
    n for n in range(1, 19) if n not in (Field.TYPE_GROUP, Field.TYPE_MESSAGE, Field.TYPE_ENUM)
]
KEYS = [n for n in SCALARS if n not in (Field.TYPE_DOUBLE, Field.TYPE_FLOAT, Field.TYPE_BYTES)]
TEXTS = [
    "",
    "a",
    "b",
    "é",
    "日本語",
    "\U0001f600",
    "\0",
    "sixteen bytes ok",
    "x" * 17,
    "long " * 40,
]
BYTES = [*(text.encode() for text in TEXTS), b"\xff", b"a\0\0", b"\xed\xa0\x80"]
FLOATS = [0.0, -0.0, 1.0, -2.5, 2.0**24, 2.0**100, math.inf, math.nan]
NAMES = [
    "",
    "a",
    "b",
    "é",
    "image/height",
    "eight_ch",
    "a_long_name_1_with_a_tail",
    "a_long_name_2_with_a_tail",
]


def classes_of(file):
    """The classes of a FileDescriptorProto (or its text format) by name, in a pool of their own."""
    if isinstance(file, str):
        file = text_format.Parse(file, descriptor_pb2.FileDescriptorProto(name="test.proto"))
    pool = descriptor_pool.DescriptorPool()
    for module in (timestamp_pb2, duration_pb2):
        pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
        file.dependency.append(module.DESCRIPTOR.name)
    types = pool.AddSerializedFile(file.SerializeToString()).message_types_by_name
    return {name: message_factory.GetMessageClass(each) for name, each in types.items()}


@functools.cache
def random_type(seed):
    """A class with fields of every sort: proto2 for even seeds, proto3 for odd ones."""
    rng = random.Random(seed)
    proto2 = seed % 2 == 0
    file = descriptor_pb2.FileDescriptorProto(name="t.proto", syntax=f"proto{3 - proto2}")
    enum = file.enum_type.add(name="E")
    for number in [1, 0, -3, 500] if proto2 else [0, 1, -3, 500]:
        enum.value.add(name=f"V{number}".replace("-", "_"), number=number)
    file.message_type.add(name="Nothing")
    for index in range(3):
        holder = file.message_type.add(name=f"M{index}")
        numbers = rng.sample(
            [*range(1, 20), 64, 2047, 2048, 2**29 - 1], rng.randint(2, 14 - 4 * index)
        )
        holder.oneof_decl.add(name="choice")
        for position, number in enumerate(numbers):
            _add_field(rng, holder, number, proto2, in_oneof=position < min(3, len(numbers) - 1))
        if proto2 and index == 0:
            holder.extension_range.add(start=100, end=200)
            extension = file.extension.add(name="extra", number=100, extendee=".M0")
            extension.label = rng.choice([Field.LABEL_OPTIONAL, Field.LABEL_REPEATED])
            _choose_type(rng, extension)
    return classes_of(file)["M0"]


def _add_field(rng, holder, number, proto2, in_oneof):
    field = holder.field.add(name=f"f{number}", number=number, label=Field.LABEL_OPTIONAL)
    shape = "oneof" if in_oneof else rng.choice(["one", "one", "other", "list", "list", "map"])
    if shape == "map":
        entry = holder.nested_type.add(name=f"F{number}Entry")
        entry.options.map_entry = True
        entry.field.add(name="key", number=1, label=Field.LABEL_OPTIONAL, type=rng.choice(KEYS))
        _choose_type(rng, entry.field.add(name="value", number=2, label=Field.LABEL_OPTIONAL))
        if proto2 and entry.field[1].type == Field.TYPE_ENUM:  # a map's enum must start at zero
            entry.field[1].ClearField("type_name")
            entry.field[1].type = Field.TYPE_BOOL
        field.label, field.type = Field.LABEL_REPEATED, Field.TYPE_MESSAGE
        field.type_name = f".{holder.name}.{entry.name}"
        return
    _choose_type(rng, field)
    if proto2 and field.type_name.startswith((".M", ".N")) and rng.random() < 0.4:
        field.type = Field.TYPE_GROUP
    if shape == "oneof":
        field.oneof_index = 0
    elif shape == "list":
        field.label = Field.LABEL_REPEATED
        if field.type not in (
            Field.TYPE_STRING,
            Field.TYPE_BYTES,
            Field.TYPE_MESSAGE,
            Field.TYPE_GROUP,
        ):
            field.options.packed = rng.random() < 0.6
    elif shape == "other" and not proto2:
        field.proto3_optional, field.oneof_index = True, len(holder.oneof_decl)
        holder.oneof_decl.add(name=f"_{field.name}")
    elif shape == "other" and field.type in SCALARS:
        field.label = Field.LABEL_REQUIRED


def _choose_type(rng, field):
    roll = rng.random()
    if roll < 0.55:
        field.type = rng.choice(SCALARS)
    elif roll < 0.68:
        field.type, field.type_name = Field.TYPE_ENUM, ".E"
    else:
        times = [".google.protobuf.Timestamp", ".google.protobuf.Duration"]
        field.type = Field.TYPE_MESSAGE
        field.type_name = rng.choice([".M0", ".M1", ".M1", ".M2", ".M2", ".Nothing", *times])


def random_integer(rng, bits=64, signed=True):
    low, high = (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1)
    any_size = rng.randint(low, high) >> rng.randrange(bits)
    return rng.choice([0, 1, 127, 128, low, high, any_size, any_size, any_size])


def _random_scalar(rng, field):
    if field.enum_type:
        numbers = [value.number for value in field.enum_type.values]
        return rng.choice(numbers if field.enum_type.is_closed else [*numbers, 7, -(2**31)])
    pools = {
        Field.TYPE_STRING: TEXTS,
        Field.TYPE_BYTES: BYTES,
        Field.TYPE_BOOL: [False, True],
        Field.TYPE_FLOAT: FLOATS,
        Field.TYPE_DOUBLE: [*FLOATS, 0.1],
    }
    if field.type in pools:
        return rng.choice(pools[field.type])
    bits = 32 if field.cpp_type in (Field.CPPTYPE_INT32, Field.CPPTYPE_UINT32) else 64
    return random_integer(rng, bits, field.cpp_type in (Field.CPPTYPE_INT32, Field.CPPTYPE_INT64))


def random_message(rng, message_type):
    """A valid message, all of whose values fit their columns."""
    return _filled(rng, message_type(), 3)


def _filled(rng, target, depth):
    target.SetInParent()
    if target.DESCRIPTOR.full_name in ("google.protobuf.Timestamp", "google.protobuf.Duration"):
        target.FromNanoseconds(max(random_integer(rng), 1 - 2**63))
        return target
    for field in fields_of(target.DESCRIPTOR).values():
        required = is_required(field)
        if not required and (rng.random() < 0.45 or (field.message_type and depth <= 0)):
            continue
        if is_map(field):
            key, value = field.message_type.fields
            for _ in range(rng.randint(1, 3)):
                entries, name = _get(target, field), _random_scalar(rng, key)
                if value.message_type:
                    _filled(rng, entries[name], depth - 1)
                else:
                    entries[name] = _random_scalar(rng, value)
        elif is_repeated(field):
            for _ in range(rng.choice([1, 2] if field.message_type else [1, 2, 12])):
                if field.message_type:
                    _filled(rng, _get(target, field).add(), depth - 1)
                else:
                    _get(target, field).append(_random_scalar(rng, field))
        elif field.message_type:
            _filled(rng, _get(target, field), depth - 1)
        elif field.is_extension:
            target.Extensions[field] = _random_scalar(rng, field)
        else:
            setattr(target, field.name, _random_scalar(rng, field))
    return target


def _get(holder, field):
    return holder.Extensions[field] if field.is_extension else getattr(holder, field.name)


def random_example(rng, sequences=False, mixed_kinds=False):
    """An Example or a SequenceExample. Unless `mixed_kinds`, a name always has the same kind."""

    def fill(feature, name):
        kind = rng.choice(list(KINDS)) if mixed_kinds else list(KINDS)[NAMES.index(name) % 3]
        if rng.random() < 0.9:
            values = getattr(feature, kind)
            values.SetInParent()
            pool = {"bytes_list": BYTES, "float_list": FLOATS}.get(kind)
            count = rng.choice([0, 1, 1, 1, 2, 3, 20])
            values.value.extend(
                rng.choice(pool) if pool else random_integer(rng) for _ in range(count)
            )

    result = SequenceExample() if sequences else Example()
    for name in rng.sample(NAMES, rng.randint(0, 5)):
        fill((result.context if sequences else result.features).feature[name], name)
    for name in rng.sample(NAMES, rng.randint(0, 3) * sequences):
        steps = result.feature_lists.feature_list[name]
        for _ in range(rng.randint(0, 3)):
            fill(steps.feature.add(), name)
    return result


def example_of(**features):
    """An Example. A value is a list, None for no kind, or a kind's name for an empty list."""
    result = Example()
    for name, values in features.items():
        set_feature(result.features.feature[name], values)
    return result


def set_feature(feature, values):
    if isinstance(values, str):
        getattr(feature, values).SetInParent()
    elif values is not None:
        kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(values[0])]
        getattr(feature, kind).value.extend(values)


def _read_varint(data, at):
    value = shift = 0
    while True:
        value |= (data[at] & 127) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 128:
            return value, at


def _split(data, at=0):
    """Valid wire bytes as (number, wire type, body), and where they or their group ended."""
    fields = []
    while at < len(data):
        tag, start = _read_varint(data, at)
        if tag & 7 == 4:
            return fields, at, start
        if tag & 7 == 0:
            end = at = _read_varint(data, start)[1]
        elif tag & 7 == 2:
            size, start = _read_varint(data, start)
            end = at = start + size
        elif tag & 7 == 3:
            _, end, at = _split(data, start)
        else:
            end = at = start + (8 if tag & 7 == 1 else 4)
        fields.append((tag >> 3, tag & 7, data[start:end]))
    return fields, at, at


def _padded(rng, encoded, rate, most):
    if rng.random() >= rate or len(encoded) >= most:
        return encoded
    padding = b"\x80" * rng.randrange(most - len(encoded))
    return encoded[:-1] + bytes([encoded[-1] | 128]) + padding + b"\0"


def non_canonical(rng, payload, descriptor, rate=0.1):
    """Valid bytes as no serializer writes them, which need not mean the same message.

    Fields are shuffled, repeated, left out, split, packed the other way, padded, or unknown.
    """
    known = {field.number: field for field in fields_of(descriptor).values()}
    fields = []
    for number, wire_type, body in _split(payload)[0]:
        field = known.get(number)
        bodies = [body] * (rng.choice([0, 2]) if rng.random() < rate / 2 else 1)
        for body in bodies:
            if field is not None and field.message_type:
                fields.append(
                    (number, wire_type, non_canonical(rng, body, field.message_type, rate))
                )
            elif field is not None and is_repeated(field) and rng.random() < rate:
                fields += _repacked(rng, field, wire_type, body)
            else:
                fields.append((number, wire_type, body))
    if rng.random() < rate:
        strays = [(0, b"\x07"), (1, bytes(8)), (2, b""), (3, b"\x7b\x08\x01\x7c"), (5, b"abcd")]
        fields.append((rng.choice([*known, 99]), *rng.choice(strays)))
    if rng.random() < 3 * rate:
        rng.shuffle(fields)
    out = b""
    for number, wire_type, body in fields:
        out += _padded(rng, varint(number << 3 | wire_type), rate / 4, 5)
        if wire_type == 2:
            out += _padded(rng, varint(len(body)), rate / 4, 5)
        out += _padded(rng, body, rate, 10) if wire_type == 0 else body
        if wire_type == 3:
            out += varint(number << 3 | 4)
    return out


def _repacked(rng, field, wire_type, body):
    if field.type in (Field.TYPE_STRING, Field.TYPE_BYTES) or wire_type != 2:
        return [(field.number, 2, body)]
    if field.type in (Field.TYPE_DOUBLE, Field.TYPE_FIXED64, Field.TYPE_SFIXED64):
        wire_type, edges = 1, list(range(0, len(body) + 1, 8))
    elif field.type in (Field.TYPE_FLOAT, Field.TYPE_FIXED32, Field.TYPE_SFIXED32):
        wire_type, edges = 5, list(range(0, len(body) + 1, 4))
    else:
        wire_type, edges = 0, [0, *(at + 1 for at, byte in enumerate(body) if byte < 128)]
    items = [body[start:end] for start, end in itertools.pairwise(edges)]
    return [(field.number, rng.choice([2, wire_type]), item) for item in items]


def mutated(rng, payload):
    """The bytes with a little damage. Most results are malformed, and some are not."""
    data = bytearray(payload)
    for _ in range(rng.choice([1, 1, 2])):
        at = rng.randint(0, len(data))
        change = rng.randrange(5)
        if change == 0:
            del data[at:]
        elif change == 1:
            del data[at : at + 1]
        elif change == 2:
            data[at:at] = rng.choice([b"\0", b"\x0b", b"\x0c", b"\xff" * 10, rng.randbytes(2)])
        elif at < len(data):
            data[at] ^= 1 << rng.randrange(8)
    return bytes(data)


def assorted_payloads(rng, make, count):
    """Payloads of the messages that `make()` gives: plain, non-canonical, merged and damaged."""
    payloads = []
    for _ in range(count):
        made = make()
        payload = made.SerializeToString(deterministic=True)
        roll = rng.randrange(8)
        if roll in (0, 1, 2):
            payload = non_canonical(rng, payload, made.DESCRIPTOR, rng.choice([0.02, 0.2]))
        if roll == 3:
            payload += make().SerializeToString(deterministic=True)
        payloads.append(mutated(rng, payload) if roll in (2, 4, 5) else payload)
    return payloads


def parsed(message_type, payload, allow_partial=False):
    """The runtime's message, or None if it refuses the bytes or they lack a required field."""
    try:
        result = message_type.FromString(payload)
    except message.DecodeError:
        return None
    return result if allow_partial or result.IsInitialized() else None


class NoColumnHolds(Exception):
    """A valid message has a string that is not UTF-8, or a time out of range."""


def message_row(source, fields):
    """What a row with these Arrow fields must hold for a message, in the form of `rows_of`."""
    known = fields_of(source.DESCRIPTOR)
    row = {}
    for column in fields:
        field, kind = known[column.name], column.type
        value = _get(source, field)
        if is_map(field):
            key, item = field.message_type.fields
            row[column.name] = {
                _value(key, name, kind.key_type): _value(item, entry, kind.item_type)
                for name, entry in _entries(value)
            }
        elif is_repeated(field):
            row[column.name] = [_value(field, item, kind.value_type) for item in value]
        elif field.has_presence and not any(field == each for each, _ in source.ListFields()):
            row[column.name] = None
        else:
            row[column.name] = _value(field, value, kind)
    return row


def _entries(entries):
    try:
        return list(entries.items())
    except UnicodeDecodeError:  # a key that is not UTF-8 cannot be looked up
        raise NoColumnHolds from None


def _value(field, value, kind):
    if field.enum_type and kind == pa.string():
        named = field.enum_type.values_by_number.get(value)
        return named.name if named else str(value)
    if field.type == Field.TYPE_STRING and isinstance(value, bytes):
        raise NoColumnHolds
    if not field.message_type:
        return _comparable(value)
    if isinstance(kind, pa.StructType):
        return message_row(value, kind)
    if kind == pa.binary():
        return Serialized(value)
    if kind == pa.bool_():
        return True
    total = value.seconds * 10**9 + value.nanos
    wrong_sign = value.nanos < 0 if pa.types.is_timestamp(kind) else value.seconds * value.nanos < 0
    if wrong_sign or abs(value.nanos) >= 10**9 or abs(total) >= 2**63:
        raise NoColumnHolds
    return total


class Serialized:
    """Equal to any bytes that parse as this message, unknown fields aside."""

    def __init__(self, source):
        self.type = type(source)
        self.canonical = self._canonical(source.SerializePartialToString())

    def _canonical(self, payload):
        copy = self.type.FromString(payload)
        copy.DiscardUnknownFields()
        return copy.SerializePartialToString(deterministic=True)

    def __eq__(self, other):
        return self.canonical == self._canonical(other)


def _comparable(value):
    if isinstance(value, float):
        return "nan" if math.isnan(value) else struct.pack("<d", value)
    return value


def rows_of(batch):
    """A batch's or a table's rows, with maps as dicts, times as integers, and floats as bits."""

    def plain_type(kind):
        if isinstance(kind, pa.MapType):
            return pa.map_(kind.key_type, plain_type(kind.item_type))
        if isinstance(kind, pa.ListType):
            return pa.list_(plain_type(kind.value_type))
        if isinstance(kind, pa.StructType):
            return pa.struct([(field.name, plain_type(field.type)) for field in kind])
        return pa.int64() if pa.types.is_temporal(kind) else kind

    def with_plain_type(column):
        kind = plain_type(column.type)
        return column if kind == column.type else column.cast(kind)

    def plain(value):
        if isinstance(value, dict):
            return {name: plain(item) for name, item in value.items()}
        return [plain(item) for item in value] if isinstance(value, list) else _comparable(value)

    batch.validate(full=True)
    columns = {
        field.name: with_plain_type(column).to_pylist(maps_as_pydicts="strict")
        for field, column in zip(batch.schema, batch.columns, strict=True)
    }
    return [
        {name: plain(values[row]) for name, values in columns.items()} for row in range(len(batch))
    ]


def example_row(source, schema):
    """What a row of `schema` must hold for an Example or a SequenceExample, like `message_row`."""
    sequences = "context" in source.DESCRIPTOR.fields_by_name
    context = (source.context if sequences else source.features).feature
    row = {}
    for column in schema:
        if not (sequences and column.name == FEATURE_LISTS):
            row[column.name] = _feature(context.get(column.name), column.type)
            continue
        row[FEATURE_LISTS] = {}
        for field in column.type:
            steps = source.feature_lists.feature_list.get(field.name)
            row[FEATURE_LISTS][field.name] = steps and [
                _feature(step, field.type.value_type) for step in steps.feature
            ]
    return row


def _feature(feature, kind):
    which = feature and feature.WhichOneof("kind")
    if feature is not None and isinstance(kind, pa.StructType):
        row = dict.fromkeys(field.name for field in kind)
        return row | ({which: _feature(feature, kind.field(which).type)} if which else {})
    if not which:
        return None
    item = getattr(kind, "value_type", kind)
    values = list(getattr(feature, which).value)
    if item == pa.string():
        values = [value.decode() for value in values]
    elif pa.types.is_floating(item):  # an integer that changes stays itself, to fail the comparison
        values = [_comparable(float(v)) if float(v) == v or v != v else v for v in values]
    return values[0] if item is kind and len(values) == 1 else values


def feature_names(source):
    """The columns that an Example or a SequenceExample needs, as `columns=` names them."""
    if "context" not in source.DESCRIPTOR.fields_by_name:
        return set(source.features.feature)
    lists = source.feature_lists.feature_list
    return {*source.context.feature, *(f"{FEATURE_LISTS}.{name}" for name in lists)}
