"""The types of a message's fields, and which of them an expression needs decoded."""

from google.protobuf.descriptor import FieldDescriptor

from pbstream.messages.descriptors import AnyDescriptor, AnyField, fields_of, is_map, is_repeated
from pbstream.where.terms import NUMBER, TEXT, Sort, Type

_SORTS = {"google.protobuf.Timestamp": Sort.TIMESTAMP, "google.protobuf.Duration": Sort.DURATION}
_SCALARS = {
    FieldDescriptor.TYPE_BOOL: Type(Sort.BOOL),
    FieldDescriptor.TYPE_STRING: TEXT,
    FieldDescriptor.TYPE_BYTES: TEXT,
}


class Selection:
    """Collects the paths that an expression names."""

    def __init__(self) -> None:
        self._paths: dict[tuple[str, ...], AnyDescriptor] = {}

    def field(self, message: Type, name: str) -> Type:
        """The type of a message's field, which is now to be decoded."""
        assert message.path is not None
        field, path = fields_of(message.descriptor)[name], (*message.path, name)
        if is_map(field):
            key, value = (field.message_type.fields_by_number[number] for number in (1, 2))
            return Type(Sort.MAP, _scalar_type(key), self._item(value, path), ("key",))
        item = self._item(field, path)
        return Type(Sort.LIST, item) if is_repeated(field) else item

    def _item(self, field: AnyField, path: tuple[str, ...]) -> Type:
        self._paths[path] = held = field.message_type
        if held is None:
            return _scalar_type(field)
        message = Type(_SORTS.get(held.full_name, Sort.MESSAGE), descriptor=held, path=path)
        if message.sort is not Sort.MESSAGE:  # as two numbers, since Arrow's times end in 2262
            self.field(message, "seconds")
            self.field(message, "nanos")
        return message

    def columns(self) -> list[str]:
        holders = {path[:-1] for path in self._paths}
        return [
            ".".join(path + _cheapest_field(held))
            for path, held in self._paths.items()
            if path not in holders
        ]


def _scalar_type(field: AnyField) -> Type:
    if field.enum_type is not None:
        return Type(Sort.ENUM, descriptor=field.enum_type)
    return _SCALARS.get(field.type, NUMBER)


def _cheapest_field(message: AnyDescriptor) -> tuple[str, ...]:
    """The one field to decode of a message that is only counted, or tested with `is None`."""
    fields = [] if message is None else [f for f in message.fields if f.message_type is None]
    fields.sort(key=lambda field: (_scalar_type(field) is TEXT, is_repeated(field)))
    return tuple(field.name for field in fields[:1])
