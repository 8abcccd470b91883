"""A view of a record whose type is not known."""

import base64
import math
import struct
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.internal.type_checkers import ToShortestFloat
from google.protobuf.message import DecodeError as WireError
from google.protobuf.unknown_fields import UnknownFieldSet

from pbstream.messages import descriptors

# Each level copies its bytes, so the depth bounds the work.
MAX_DEPTH = 16
LARGE = 1 << 14
_LAYOUT = str.maketrans("", "", "\t\n\r")


def dump_fields(payload: bytes, most_items: int | None = None) -> dict[str, Any]:
    """A record as JSON-ready values by field number, with a list where a number repeats.

    The wire does not say what a field means, so each is shown as its likeliest reading: a signed
    integer, a float, text, a message, or `{"base64": ...}`. A record that is not protobuf at all
    gives `{"text": ...}` or `{"base64": ...}`. In a `LARGE` message, only the first `most_items`
    messages of a list are filled in.
    """
    fields = _as_message(payload, 0, most_items)
    if fields is not None:
        return fields
    text = _as_text(payload)
    return _as_base64(payload) if text is None else {"text": text}


def is_nested(dumped: Any) -> bool:
    """Whether a value of `dump_fields` is a message."""
    return isinstance(dumped, dict) and "base64" not in dumped


def _as_message(payload: bytes, depth: int, most: int | None) -> dict[str, Any] | None:
    if depth > MAX_DEPTH:
        return None
    try:
        fields = UnknownFieldSet(Empty.FromString(payload))
    except WireError:
        return None
    if any(fields[at].field_number == 0 for at in range(len(fields))):
        return None
    return _by_number(fields, depth, most if len(payload) >= LARGE else None)


def _by_number(fields: Any, depth: int, most: int | None) -> dict[str, Any]:
    values: dict[str, list[Any]] = {}
    for field in fields:
        found = values.setdefault(str(field.field_number), [])
        is_left_out = most and len(found) >= most and is_nested(found[0])
        found.append({} if is_left_out else _value(field, depth, most))
    return {number: found[0] if len(found) == 1 else found for number, found in values.items()}


def _value(field: Any, depth: int, most: int | None) -> Any:
    data = field.data
    if field.wire_type == descriptors.VARINT:
        return data - 2**64 if data >> 63 else data
    if field.wire_type == descriptors.FIXED32:
        return _float_or_integer(data, "<I", "<f")
    if field.wire_type == descriptors.FIXED64:
        return _float_or_integer(data, "<Q", "<d")
    if field.wire_type == descriptors.GROUP:
        return _by_number(data, depth + 1, most)
    text = _as_text(data)
    # A message whose first field is a long string reads as text too, but starts with a newline.
    if text is not None and not text.startswith("\n"):
        return text
    return _as_message(data, depth + 1, most) or text or _as_base64(data)


def _float_or_integer(bits: int, integer_format: str, float_format: str) -> float | int:
    """The bits as a float, unless it is very small or large, as an integer's bits make it."""
    [value] = struct.unpack(float_format, struct.pack(integer_format, bits))
    if not (math.isfinite(value) and 1e-15 < abs(value) < 1e15):
        return bits
    return ToShortestFloat(value) if float_format == "<f" else value


def _as_text(data: bytes) -> str | None:
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return None
    return text if text.translate(_LAYOUT).isprintable() else None


def _as_base64(data: bytes) -> dict[str, Any]:
    return {"base64": base64.b64encode(data).decode()}
