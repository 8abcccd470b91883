"""Questions about a message type that its descriptor answers."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from google.protobuf.descriptor import FieldDescriptor

# The runtime's descriptors are of a different class under each of its backends.
AnyDescriptor = Any
AnyField = Any

FEATURE_LISTS = "feature_lists"
TIMESTAMP_SECONDS = range(-62_135_596_800, 253_402_300_800)  # the years 1 to 9999

VARINT, FIXED64, DELIMITED, GROUP, FIXED32 = 0, 1, 2, 3, 5
_WIRE_TYPES = {
    FieldDescriptor.TYPE_DOUBLE: FIXED64,
    FieldDescriptor.TYPE_FIXED64: FIXED64,
    FieldDescriptor.TYPE_SFIXED64: FIXED64,
    FieldDescriptor.TYPE_STRING: DELIMITED,
    FieldDescriptor.TYPE_BYTES: DELIMITED,
    FieldDescriptor.TYPE_MESSAGE: DELIMITED,
    FieldDescriptor.TYPE_GROUP: GROUP,
    FieldDescriptor.TYPE_FLOAT: FIXED32,
    FieldDescriptor.TYPE_FIXED32: FIXED32,
    FieldDescriptor.TYPE_SFIXED32: FIXED32,
}

_TYPE_NAMES = {
    getattr(FieldDescriptor, name): name.removeprefix("TYPE_").lower()
    for name in dir(FieldDescriptor)
    if name.startswith("TYPE_")
}
_cached = lru_cache(maxsize=1024)
_LISTS = {
    "bytes_list": (1, FieldDescriptor.TYPE_BYTES),
    "float_list": (2, FieldDescriptor.TYPE_FLOAT),
    "int64_list": (3, FieldDescriptor.TYPE_INT64),
}


def is_repeated(field: AnyField) -> bool:
    """Whether a field is a list or a map. Protobuf 7 has no `label`; 5 has nothing else."""
    if hasattr(field, "is_repeated"):
        return bool(field.is_repeated)
    return bool(field.label == FieldDescriptor.LABEL_REPEATED)


def is_required(field: AnyField) -> bool:
    if hasattr(field, "is_required"):
        return bool(field.is_required)
    return bool(field.label == FieldDescriptor.LABEL_REQUIRED)


def is_map(field: AnyField) -> bool:
    entry = field.message_type
    return entry is not None and entry.has_options and entry.GetOptions().map_entry


def value_field(field: AnyField) -> AnyField:
    """The field that gives the type of a map's values. For any other field, itself."""
    return field.message_type.fields_by_number[2] if is_map(field) else field


def wire_type(field: AnyField) -> int:
    """How one value of a field is written, when it is not packed."""
    return _WIRE_TYPES.get(field.type, VARINT)


def type_name(field: AnyField) -> str:
    """As in a .proto file, such as "sint32"; or "enum", "message" or "group"."""
    return _TYPE_NAMES[field.type]


def all_fields(descriptor: AnyDescriptor) -> list[AnyField]:
    """A type's own fields, then the extensions of it that its pool knows."""
    if not descriptor.extension_ranges:
        return list(descriptor.fields)
    extensions = descriptor.file.pool.FindAllExtensions(descriptor)
    return [*descriptor.fields, *sorted(extensions, key=lambda field: field.number)]


def reachable(descriptor: AnyDescriptor) -> list[AnyDescriptor]:
    """This type, then every other that its messages can hold, map entries and extensions too."""
    found, seen = [descriptor], {descriptor.full_name}
    for holder in found:
        for field in all_fields(holder):
            held = field.message_type
            if held is not None and held.full_name not in seen:
                seen.add(held.full_name)
                found.append(held)
    return found


def messages_in(message: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """A message and all those inside it, each after its path, such as `stops[0].place.`."""
    yield path, message
    for field, value in message.ListFields():
        if value_field(field).message_type is None:
            continue
        if not is_repeated(field):
            yield from messages_in(value, f"{path}{field.name}.")
            continue
        for key in value if is_map(field) else range(len(value)):
            if not isinstance(key, bytes):  # a key that is not UTF-8 cannot be looked up
                yield from messages_in(value[key], f"{path}{field.name}[{key!r}].")


@_cached
def may_lack_required(descriptor: AnyDescriptor) -> bool:
    """Whether `IsInitialized` can ever be false. An extension imported later could make it so."""
    return any(
        held.extension_ranges or any(map(is_required, held.fields))
        for held in reachable(descriptor)
    )


@_cached
def is_example(descriptor: AnyDescriptor) -> bool:
    """Whether a type has the fields of `tensorflow.Example`, whatever its name and pool."""
    return len(descriptor.fields) == 1 and _is_features(_child(descriptor, "features", 1))


@_cached
def is_sequence_example(descriptor: AnyDescriptor) -> bool:
    """Whether a type has the fields of `tensorflow.SequenceExample`."""
    feature_list = _map_value(_child(descriptor, "feature_lists", 2), "feature_list")
    return (
        len(descriptor.fields) == 2
        and _is_features(_child(descriptor, "context", 1))
        and feature_list is not None
        and len(feature_list.fields) == 1
        and _is_feature(_child(feature_list, "feature", 1, repeated=True))
    )


def _field(holder: AnyDescriptor, name: str, number: int, kind: int, repeated: bool) -> AnyField:
    field = None if holder is None else holder.fields_by_name.get(name)
    if field is None or (field.number, field.type, is_repeated(field)) != (number, kind, repeated):
        return None
    return field


def _child(holder: AnyDescriptor, name: str, number: int, repeated: bool = False) -> AnyDescriptor:
    field = _field(holder, name, number, FieldDescriptor.TYPE_MESSAGE, repeated)
    return None if field is None else field.message_type


def _map_value(holder: AnyDescriptor, name: str) -> AnyDescriptor:
    """The value type, if `holder` is nothing but a map from strings to messages."""
    entry = _child(holder, name, 1, repeated=True)
    if entry is None or len(holder.fields) != 1 or not is_map(holder.fields[0]):
        return None
    if _field(entry, "key", 1, FieldDescriptor.TYPE_STRING, False) is None:
        return None
    return _child(entry, "value", 2)


def _is_features(holder: AnyDescriptor) -> bool:
    return _is_feature(_map_value(holder, "feature"))


def _is_feature(feature: AnyDescriptor) -> bool:
    if feature is None or len(feature.fields) != 3:
        return False
    if [len(oneof.fields) for oneof in feature.oneofs] != [3]:
        return False
    for name, (number, kind) in _LISTS.items():
        values = _child(feature, name, number)
        if _field(values, "value", 1, kind, True) is None or len(values.fields) != 1:
            return False
    return True


def fields_of(descriptor: AnyDescriptor) -> dict[str, AnyDescriptor]:
    """A message's fields by column name, then the extensions its pool knows as `[full.name]`."""
    return {
        f"[{field.full_name}]" if field.is_extension else field.name: field
        for field in all_fields(descriptor)
    }
