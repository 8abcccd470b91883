"""A record as named values, and a value as text that fits a width."""

import base64
from collections.abc import Iterator
from copy import copy
from itertools import islice
from typing import Any, NamedTuple

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.internal.type_checkers import ToShortestFloat
from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet
from rich import filesize

from pbstream.cli.terminal import UNBOUNDED, cut, escaped, width_of
from pbstream.cli.tfds import labelled
from pbstream.messages import descriptors
from pbstream.messages.dump import dump_fields, is_nested
from pbstream.messages.images import describe_image
from pbstream.messages.parsing import has_features
from pbstream.messages.plain import to_dict
from pbstream.messages.unknown import discard_unknown

MOST_ITEMS = 3  # of a list of messages
MOST_FIELDS = 40  # of a nested record
_TIMES = ("google.protobuf.Timestamp", "google.protobuf.Duration")
_LAYOUT = str.maketrans("", "", "\t\n\r\x1b")

Fields = Iterator[tuple[str, Any]]


class Word(NamedTuple):
    """Text that is shown without quotes, such as an enum's name."""

    text: str


class Floats(list[float]):
    """32-bit floats, which are shown with no more digits than they have."""


def fields_of(payload: bytes, message_type: type[Message] | None, full: bool) -> dict[str, Any]:
    """A record's values by path. Unknown fields go by their numbers."""
    message = None if message_type is None else message_type.FromString(payload)
    if message is not None and _is_plain(message):
        return _features(message)
    dumped = dump_fields(payload, None if full else MOST_ITEMS) if message is None else None
    # Fewer items of each list leave room for more of the record's outline.
    for most in [UNBOUNDED] if full else range(MOST_ITEMS, 0, -1):
        fields = _dumped(dumped, "", most) if message is None else _fields(message, "", most)
        shown = dict(islice(fields, UNBOUNDED if full else MOST_FIELDS))
        if not next(fields, None):
            return shown
    return {**shown, "…": Word("more (--full shows all)")}


def _is_plain(message: Message) -> bool:
    """Whether it is all features, with no unknown field."""
    return has_features(type(message)) and not discard_unknown(copy(message))


def _features(example: Message) -> dict[str, Any]:
    def values(found: list[Any]) -> Any:
        return Floats(found) if found and isinstance(found[0], float) else found

    plain = to_dict(example)
    if descriptors.is_example(example.DESCRIPTOR):
        return {name: _Feature(values(found)) for name, found in plain.items()}
    fields: dict[str, Any] = {
        name: _Feature(values(found)) for name, found in plain["context"].items()
    }
    for name, steps in plain["feature_lists"].items():
        fields[f"{name}[]"] = [values(step) for step in steps]
    return fields


class _Feature(NamedTuple):
    """A list that is shown as its value if it has just one."""

    values: list[Any]


def with_names(value: Any, names: list[str]) -> Any:
    """A feature of class labels, with its name after each number."""
    if not isinstance(value, _Feature):
        return value
    return _Feature(
        [Word(labelled(each, names)) if type(each) is int else each for each in value.values]
    )


def _fields(message: Any, prefix: str, most: int) -> Fields:
    for field, value in message.ListFields():
        path = prefix + (f"[{field.full_name}]" if field.is_extension else field.name)
        if descriptors.is_map(field):
            inner = field.message_type.fields_by_name["value"]
            for key in sorted(value)[:most]:
                yield from _value(inner, value[key], f"{path}[{key!r}]", most)
            yield from _rest(path, len(value), most)
        elif not descriptors.is_repeated(field):
            yield from _value(field, value, path, most)
        elif field.message_type is not None:
            for at, item in enumerate(value[:most]):
                yield from _value(field, item, f"{path}[{at}]", most)
            yield from _rest(path, len(value), most)
        elif field.type == FieldDescriptor.TYPE_FLOAT:
            yield path, Floats(value)
        else:
            yield path, [_scalar(field, item) for item in value]
    if len(UnknownFieldSet(message)):
        rest = type(message).FromString(message.SerializePartialToString())
        for field, _ in rest.ListFields():
            rest.ClearExtension(field) if field.is_extension else rest.ClearField(field.name)
        for path, value in _dumped(dump_fields(rest.SerializePartialToString()), "", most):
            yield f"{prefix}(unknown).{path}", value


def _value(field: Any, value: Any, path: str, most: int) -> Fields:
    if field.message_type is None:
        yield path, _scalar(field, value)
    elif time := _as_time(value):
        yield path, time
    elif not value.ListFields() and not len(UnknownFieldSet(value)):
        yield path, Word("{}")
    else:
        yield from _fields(value, f"{path}.", most)


def _as_time(message: Any) -> Word | None:
    if message.DESCRIPTOR.full_name not in _TIMES or len(UnknownFieldSet(message)):
        return None
    try:
        return Word(message.ToJsonString())
    except ValueError:  # out of range
        return None


def _scalar(field: Any, value: Any) -> Any:
    if field.enum_type is not None and value in field.enum_type.values_by_number:
        return Word(field.enum_type.values_by_number[value].name)
    return ToShortestFloat(value) if field.type == FieldDescriptor.TYPE_FLOAT else value


def _rest(path: str, count: int, most: int) -> Fields:
    if count > most:
        yield f"{path}[…]", Word(f"{count - most:,} more")


def _dumped(value: Any, path: str, most: int) -> Fields:
    if isinstance(value, list) and any(is_nested(item) for item in value):
        for at, item in enumerate(value[:most]):
            yield from _dumped(item, f"{path}[{at}]", most)
        yield from _rest(path, len(value), most)
    elif isinstance(value, list):
        yield path, list(map(_undumped, value))
    elif is_nested(value):
        for key, item in value.items():
            yield from _dumped(item, f"{path}.{key}" if path else key, most)
    else:
        yield path or "bytes", _undumped(value)


def _undumped(value: Any) -> Any:
    return base64.b64decode(value["base64"]) if isinstance(value, dict) else value


def is_number(value: Any) -> bool:
    if isinstance(value, _Feature) and len(value.values) == 1:
        value = value.values[0]
    return isinstance(value, int | float)


def shown(value: Any, width: int) -> str:
    """Safe to print, and no wider than `width`. What is left out is summed up."""
    if isinstance(value, _Feature):
        values = value.values
        return shown(next(_items(values)) if len(values) == 1 else values, width)
    if isinstance(value, Word):
        return cut(value.text, width)
    if isinstance(value, list):
        return _list(value, width)
    if isinstance(value, bytes):
        return _bytes(value, width)
    if isinstance(value, str):
        return _text(value, width)
    return cut(str(value).lower(), width)


def _items(values: list[Any]) -> Iterator[Any]:
    return map(ToShortestFloat, values) if isinstance(values, Floats) else iter(values)


def _list(values: list[Any], width: int) -> str:
    items: list[str] = []
    used = 0
    for item in _items(values):
        items.append(shown(item, max(width // min(len(values), 2) - 2, 20)))
        used += width_of(items[-1]) + 2
        if used > width:
            break
    else:
        return cut(f"[{', '.join(items)}]", width)
    ending = f"…] ({len(values):,})"
    while items and used + len(ending) + 1 > width:
        used -= width_of(items.pop()) + 2
    return cut(f"[{', '.join([*items, ending])}", width)


def _text(text: str, width: int) -> str:
    start = escaped(text[:width].replace("\\", "\\\\").replace('"', '\\"'))
    if len(text) <= width and width_of(start) + 2 <= width:
        return f'"{start}"'
    return f'"{cut(start, width - 2)}"' if width > 2 else "…"


def _bytes(data: bytes, width: int) -> str:
    if width < UNBOUNDED // 2**16 and (image := describe_image(data)):
        label = f"<{image}, {filesize.decimal(len(data))}>"
        return cut(label if len(label) <= width else f"<{image.split()[0]}>", width)
    try:
        return _text(data.decode(), width) if _is_mostly_text(data) else _binary(data, width)
    except UnicodeDecodeError:
        return _binary(data, width)


def _is_mostly_text(data: bytes) -> bool:
    start = data[:200].decode(errors="ignore").translate(_LAYOUT)
    return 10 * sum(not each.isprintable() for each in start) <= len(start)


def _binary(data: bytes, width: int) -> str:
    if 2 * len(data) + 2 <= width:
        return f"0x{data.hex()}"
    size = f"<{filesize.decimal(len(data))}>"
    start = data[: min(max(width - len(size) - 4, 0) // 2, 8)].hex()
    return cut(f"0x{start}… {size}" if start else size, width)
