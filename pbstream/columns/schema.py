"""Which Arrow type holds which protobuf value.

Examples. A feature is a column, `list<int64 | float32 | binary>`, of type `null` while no record
has given it a kind. The context of a SequenceExample is the same. Its feature lists are the fields
of one last struct column, `FEATURE_LISTS`, each a list with an item for every step, and a step is
typed like a feature. Where one type cannot hold a feature, it is a struct of kinds: a nullable list
under each of the `KINDS` names that occur, valid wherever the record has the key.

Other messages have a column for each of `fields_of`. A message is a struct, a repeated field a list
and a map a map. An enum is its name, or its number in decimal if it has none. `Timestamp` and
`Duration` are `TIME_TYPES`. A message with no fields is a boolean, true where set. A message inside
one of its own type, or deeper than `unfolded_levels`, is `binary`: its serialized bytes. Only a
field with presence is ever null.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import pyarrow as pa
from google.protobuf.descriptor import FieldDescriptor

from pbstream.columns.tensor import Tensor
from pbstream.core.errors import Error, option
from pbstream.messages.descriptors import FEATURE_LISTS, AnyDescriptor, fields_of, value_field

SchemaLike: TypeAlias = "pa.Schema | Mapping[str, Any]"

KINDS = {"bytes_list": pa.binary(), "float_list": pa.float32(), "int64_list": pa.int64()}

# Schema metadata: the full name of the message type.
MESSAGE_TYPE_KEY = b"pbstream.message_type"
# Schema metadata: as JSON, the type of each column that is left to the file's `key=value` folders.
FOLDER_TYPES_KEY = b"pbstream.folder_types"
FOLDER_TYPES = frozenset(
    ("bool", "int32", "int64", "uint32", "uint64", "float", "double", "string", "binary")
)
# Field metadata of an inferred feature that came as both: b"float_list,int64_list". Its column is
# float32, or float64 if it has integers that float32 cannot hold (those were int64).
KINDS_KEY = b"pbstream.kinds"
# Field metadata of an inferred feature: b"kindless" if each of its nulls is a key with no kind, and
# b"mixed" if only some are.
NULLS_KEY = b"pbstream.nulls"
# Field metadata of an inferred feature that has nulls, and of a column that `pad` has made dense.
GAPS_KEY = b"pbstream.gaps"
PADDED_KEY = b"pbstream.padded"
# A last column in Parquet, for the features whose own columns leave their kind open. It is a struct
# with a string for each: the kind's name, `NO_KIND`, or null where the record lacks the key.
KINDS_COLUMN = "__pbstream_kinds__"
NO_KIND = "none"

TIMESTAMP = "google.protobuf.Timestamp"
TIME_TYPES = {
    TIMESTAMP: pa.timestamp("ns", "UTC"),
    "google.protobuf.Duration": pa.duration("ns"),
}
SCALAR_TYPES = {
    FieldDescriptor.TYPE_DOUBLE: pa.float64(),
    FieldDescriptor.TYPE_FLOAT: pa.float32(),
    FieldDescriptor.TYPE_INT64: pa.int64(),
    FieldDescriptor.TYPE_UINT64: pa.uint64(),
    FieldDescriptor.TYPE_INT32: pa.int32(),
    FieldDescriptor.TYPE_FIXED64: pa.uint64(),
    FieldDescriptor.TYPE_FIXED32: pa.uint32(),
    FieldDescriptor.TYPE_BOOL: pa.bool_(),
    FieldDescriptor.TYPE_STRING: pa.string(),
    FieldDescriptor.TYPE_BYTES: pa.binary(),
    FieldDescriptor.TYPE_UINT32: pa.uint32(),
    FieldDescriptor.TYPE_ENUM: pa.string(),
    FieldDescriptor.TYPE_SFIXED32: pa.int32(),
    FieldDescriptor.TYPE_SFIXED64: pa.int64(),
    FieldDescriptor.TYPE_SINT32: pa.int32(),
    FieldDescriptor.TYPE_SINT64: pa.int64(),
}

# Arrow exchanges at most 64 levels, and a map of messages takes three.
MAX_LEVELS = 20
# Types that refer to each other in many ways unfold into exponentially many columns.
MAX_FIELDS = 10_000


def feature_names(fields: Iterable[pa.Field], *, sequences: bool) -> list[str]:
    """The features that a schema has, spelt as in `columns`."""
    names = []
    for field in fields:
        if sequences and field.name == FEATURE_LISTS and isinstance(field.type, pa.StructType):
            names += [f"{FEATURE_LISTS}.{steps.name}" for steps in field.type]
        else:
            names.append(field.name)
    return names


def is_message_set(descriptor: AnyDescriptor) -> bool:
    """Whether the type has the legacy MessageSet encoding, which is kept as serialized bytes."""
    return bool(descriptor.GetOptions().message_set_wire_format)


def is_cut_off(message: AnyDescriptor, within: tuple[Any, ...], levels: int) -> bool:
    """Whether a message inside the types `within` is kept as serialized bytes."""
    return message in within or len(within) >= levels or is_message_set(message)


@functools.lru_cache(maxsize=256)
def unfolded_levels(descriptor: AnyDescriptor) -> int:
    """How many levels of messages get columns, the record's own included."""
    paths: list[tuple[Any, ...]] = [(descriptor,)]
    total = 0
    for level in range(1, MAX_LEVELS + 1):
        deeper = []
        for path in paths:
            for field in fields_of(path[-1]).values():
                total += 1
                held = value_field(field).message_type
                if held and not is_cut_off(held, path, MAX_LEVELS):
                    deeper.append((*path, held))
            if total > MAX_FIELDS and level > 1:
                return level - 1
        paths = deeper
    return MAX_LEVELS


def as_schema(schema: SchemaLike) -> pa.Schema:
    """What a user gave as `schema=`, as a `pa.Schema`."""
    if isinstance(schema, Mapping):
        schema = [
            kind.field(name) if isinstance(kind, Tensor) else (name, kind)
            for name, kind in schema.items()
        ]
    try:
        result = schema if isinstance(schema, pa.Schema) else pa.schema(schema)
    except (TypeError, ValueError) as error:
        raise Error(
            f"{option('schema')} takes a pyarrow.Schema or a dict of column name to Arrow type "
            f"({error})"
        ) from error
    if len(set(result.names)) < len(result.names):
        raise Error(f"{option('schema')} names a column twice")
    return result
