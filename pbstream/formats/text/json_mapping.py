"""Plans for the JSON kernel, and the few types whose JSON the protobuf runtime converts."""

import json
import re
from contextlib import suppress
from datetime import datetime
from typing import Any

from google.protobuf import json_format
from google.protobuf.message_factory import GetMessageClass

from pbstream.core.errors import option
from pbstream.formats.text import json_values
from pbstream.formats.text.json_kernel import Shape, from_json, to_json
from pbstream.messages import descriptors
from pbstream.messages.classes import PARSE_ERRORS
from pbstream.messages.misfit import MisfitError, shown
from pbstream.messages.unknown import discard_unknown

# The well-known types that the kernel handles: each one's form, and its JSON when it is empty.
_FORMS = {
    "google.protobuf.Struct": ("sole", b"{}"),
    "google.protobuf.ListValue": ("sole", b"[]"),
    "google.protobuf.Value": ("value", b"null"),
    "google.protobuf.BoolValue": ("sole", b"false"),
    "google.protobuf.BytesValue": ("sole", b'""'),
    "google.protobuf.StringValue": ("sole", b'""'),
    "google.protobuf.DoubleValue": ("sole", b"0.0"),
    "google.protobuf.FloatValue": ("sole", b"0.0"),
    "google.protobuf.Int32Value": ("sole", b"0"),
    "google.protobuf.UInt32Value": ("sole", b"0"),
    "google.protobuf.Int64Value": ("sole", b'"0"'),
    "google.protobuf.UInt64Value": ("sole", b'"0"'),
}
_STRINGS = {f"google.protobuf.{name}" for name in ("Timestamp", "Duration", "FieldMask")}
_ANY = "google.protobuf.Any"
_TIMESTAMP = "google.protobuf.Timestamp"
_RFC_3339 = re.compile(
    r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?(Z|[-+]\d\d:?[0-5]\d)", re.ASCII
)


def plain_plan(descriptor: descriptors.AnyDescriptor) -> Shape:
    """The plan for an Example or a SequenceExample, with features as plain lists."""
    features = descriptor.fields_by_number[1].message_type
    forms = {features.full_name: ("sole", b"{}")}
    forms[_map_value(features).full_name] = ("feature", b"null")
    if descriptors.is_example(descriptor):
        forms[descriptor.full_name] = ("sole", b"{}")
    else:
        lists = descriptor.fields_by_number[2].message_type
        forms[lists.full_name] = ("sole", b"{}")
        forms[_map_value(lists).full_name] = ("sole", b"[]")
        forms[_map_value(lists).fields[0].message_type.full_name] = ("feature", b"null")
    return plan(descriptor, forms=_FORMS | forms)


def _map_value(holder: descriptors.AnyDescriptor) -> descriptors.AnyDescriptor:
    return holder.fields[0].message_type.fields_by_name["value"].message_type


def plan(
    descriptor: descriptors.AnyDescriptor,
    *,
    drop_unknown: bool = False,
    forms: dict[str, tuple[str, bytes]] = _FORMS,
) -> Shape:
    """The plan for protobuf's own mapping. With other `forms`, names are written in snake case."""
    types = descriptors.reachable(descriptor)
    plans = {}
    for held in types:
        name = held.full_name
        if name == _ANY:
            plans[name] = Shape(name, "special", special=_AnyMapping(held, drop_unknown))
        elif name == _TIMESTAMP:
            plans[name] = Shape(name, "special", special=_TimestampMapping(held))
        elif name in _STRINGS or held.GetOptions().message_set_wire_format:
            plans[name] = Shape(name, "special", special=_RuntimeMapping(held))
        else:
            plans[name] = Shape(name, *forms.get(name, ("object", b"{}")))
    for held in types:
        for field in descriptors.all_fields(held):
            child = field.message_type and plans[field.message_type.full_name]
            plans[held.full_name].add(field, child, snake_case=forms is not _FORMS)
    return plans[descriptor.full_name]


def _quoted(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


class _RuntimeMapping:
    """A type that `json_format` converts."""

    def __init__(self, descriptor: descriptors.AnyDescriptor) -> None:
        self._type: Any = GetMessageClass(descriptor)
        self._pool = descriptor.file.pool
        self._json_type = str if descriptor.full_name in _STRINGS else tuple

    def to_json(self, payload: bytes) -> bytes:
        message = self._type.FromString(payload)
        try:
            return _quoted(json_format.MessageToDict(message, descriptor_pool=self._pool))
        except (json_format.Error, ValueError, TypeError, OverflowError) as error:
            raise MisfitError(str(error)) from None

    def from_json(self, value: Any) -> Any:
        if not isinstance(value, self._json_type):
            raise json_values.expected(f"a {self._type.DESCRIPTOR.name}", value)
        message = self._type()
        try:
            json_format.ParseDict(json_values.to_dicts(value), message, descriptor_pool=self._pool)
        except (json_format.Error, ValueError, TypeError, OverflowError) as error:
            raise MisfitError(str(error)) from None
        return message.SerializePartialToString()


class _TimestampMapping(_RuntimeMapping):
    """Logs have a Timestamp in every record, and the runtime's `strptime` would take most time."""

    def to_json(self, payload: bytes) -> bytes:
        try:
            return f'"{self._type.FromString(payload).ToJsonString()}"'.encode()
        except ValueError as error:
            raise MisfitError(str(error)) from None

    def from_json(self, value: Any) -> Any:
        if isinstance(value, str) and (match := _RFC_3339.fullmatch(value)):
            whole, fraction, zone = match.groups("")
            with suppress(ValueError):
                seconds = int(datetime.fromisoformat(whole + zone).timestamp())
                if seconds in descriptors.TIMESTAMP_SECONDS:
                    nanos = int(fraction.ljust(9, "0"))
                    return self._type(seconds=seconds, nanos=nanos).SerializeToString()
        raise json_values.expected('a Timestamp such as "2024-01-31T12:00:00Z"', value)


class _AnyMapping:
    """An Any, whose contents are looked up in its own pool and checked like any other message."""

    def __init__(self, descriptor: descriptors.AnyDescriptor, drop_unknown: bool) -> None:
        self._type: Any = GetMessageClass(descriptor)
        self._pool = descriptor.file.pool
        self._drop_unknown = drop_unknown
        self._contents: dict[str, tuple[Any, Shape, bool]] = {}

    def to_json(self, payload: bytes) -> bytes:
        if not payload:
            return b"{}"
        packed = self._type.FromString(payload)
        cls, shape, wrapped = self._resolve(packed.type_url)
        try:
            message = cls.FromString(packed.value)
        except PARSE_ERRORS:
            raise MisfitError(f"this Any does not hold a {cls.DESCRIPTOR.full_name}") from None
        if discard_unknown(message) and not self._drop_unknown:
            raise MisfitError(
                "this Any has unknown fields that JSON has no place for; "
                f"leave them out with {option('drop_unknown', True)}"
            )
        inner = to_json(shape, message.SerializePartialToString(deterministic=True))
        members = b',"value":' + inner if wrapped else b"," + inner[1:-1]
        return b'{"@type":%b%b}' % (_quoted(packed.type_url), members.removesuffix(b","))

    def from_json(self, value: Any) -> bytes:
        if value == ():
            return b""
        pairs = value if isinstance(value, tuple) else ()
        urls = [item for name, item in pairs if name == "@type"]
        if len(urls) != 1 or not isinstance(urls[0], str) or not urls[0].isprintable():
            raise json_values.expected('an object with one "@type"', value)
        cls, shape, wrapped = self._resolve(urls[0])
        inner = tuple(pair for pair in pairs if pair[0] != "@type")
        if wrapped:
            if [name for name, _ in inner] != ["value"]:
                raise MisfitError(f'expected "@type" and "value" for a {cls.DESCRIPTOR.name}')
            inner = inner[0][1]
        message = cls.FromString(from_json(shape, inner))
        contents = message.SerializePartialToString(deterministic=True)
        return self._type(type_url=urls[0], value=contents).SerializeToString()  # type: ignore[no-any-return]

    def _resolve(self, url: str) -> tuple[Any, Shape, bool]:
        """The class and plan for a type URL, and whether its JSON goes under "value"."""
        name = url.rpartition("/")[2]
        if name not in self._contents:
            try:
                descriptor = self._pool.FindMessageTypeByName(name)
            except KeyError:
                raise MisfitError(
                    f"this Any holds the unknown type {shown(name)}; "
                    "load its .proto file with the others, or import its module"
                ) from None
            shape = plan(descriptor, drop_unknown=self._drop_unknown)
            wrapped = name in _FORMS or name in _STRINGS or name == _ANY
            self._contents[name] = GetMessageClass(descriptor), shape, wrapped
        return self._contents[name]
