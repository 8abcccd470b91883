"""Between records and messages."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pbstream.core.errors import Error, option

if TYPE_CHECKING:
    from google.protobuf.message import Message


class MissingTypeError(Error):
    """The work needs the records' fields, and no message type was given."""


class Parser:
    """How to parse one message type. As in Java, a missing required field is an error.

    Attributes:
        quickly: If set, it is tried before `parse`, and gives None for a record that it declines.
    """

    quickly: Callable[[bytes], Any] | None = None

    def __init__(self, message_type: type[Message], *, allow_partial: bool = False) -> None:
        from google.protobuf.message import DecodeError

        from pbstream.messages.descriptors import may_lack_required

        self.message_type = check_type(message_type)
        self.parse: Callable[[bytes], Any] = message_type.FromString
        self.failures = (DecodeError, UnicodeDecodeError)
        self.checks_required = not allow_partial and may_lack_required(message_type.DESCRIPTOR)

    def explain(self, failure: Exception) -> str:
        name = self.message_type.DESCRIPTOR.full_name
        return f"the record does not parse as {name} ({str(failure).rpartition(': ')[2]})"

    @cached_property
    def parse_group(self) -> Any:
        """Parses records, framed as a repeated field `items`, in one call. None if it cannot."""
        from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
        from google.protobuf.descriptor_pb2 import FileDescriptorProto
        from google.protobuf.message_factory import GetMessageClass

        item: Any = self.message_type.DESCRIPTOR
        package = f"pbstream_groups.{item.full_name}"
        file = FileDescriptorProto(name=f"{package}.proto", package=package)
        file.dependency.append(item.file.name)
        file.message_type.add(name="_Group").field.add(
            name="items",
            number=1,
            label=Field.LABEL_REPEATED,
            type=Field.TYPE_MESSAGE,
            type_name=f".{item.full_name}",
        )
        with suppress(TypeError):  # a pool that takes no further files
            added = item.file.pool.AddSerializedFile(file.SerializeToString())
            group: Any = GetMessageClass(added.message_types_by_name["_Group"])
            if type(group().items.add()) is self.message_type:
                return group.FromString
        return None


class DictParser(Parser):
    """Gives what `to_dict` would. A message is built only for a record that the kernel declines."""

    parse_group = None

    def __init__(self, message_type: type[Message]) -> None:
        from pbstream.messages.plain import dict_reader, to_dict

        super().__init__(message_type)
        self.quickly = dict_reader(message_type.DESCRIPTOR)
        if self.quickly is None:
            name = message_type.DESCRIPTOR.full_name
            raise Error(f"{option('as_dict')} is for Examples and SequenceExamples, not {name}")
        self.parse = lambda record: to_dict(message_type.FromString(record))


def parser_for(
    message_type: type[Message] | None, allow_partial: bool, as_dict: bool = False
) -> Parser | None:
    if as_dict:
        return DictParser(needed_type(message_type, option("as_dict")))
    return None if message_type is None else Parser(message_type, allow_partial=allow_partial)


def check_type(message_type: Any) -> type[Message]:
    if not (isinstance(message_type, type) and getattr(message_type, "DESCRIPTOR", None)):
        if hasattr(message_type, "SerializeToString"):
            name = type(message_type).__name__
            raise Error(f"message_type must be a message class, not a message: pass {name}")
        advice = "; pbstream.message_type(name) finds one" if isinstance(message_type, str) else ""
        raise Error(f"message_type must be a message class, not {message_type!r:.80}{advice}")
    return message_type


def needed_type(message_type: type[Message] | None, needed_by: str) -> type[Message]:
    if message_type is None:
        raise MissingTypeError(f"{needed_by} needs the message type ({option('message_type')})")
    return message_type


def type_of_records(cls: Any, usual: Any) -> type[Message] | None:
    """The message type that objects of `cls` are written as. Bytes have none.

    A dict is of the `usual` type if that is a kind of Example, and otherwise an Example.
    """
    if not issubclass(cls, dict):
        return cls if hasattr(cls, "DESCRIPTOR") else None
    from pbstream.messages.plain import dict_reader
    from pbstream.protos import Example

    return usual if usual and dict_reader(usual.DESCRIPTOR) else Example


def traits_of(record_type: Any) -> tuple[bool, bool]:
    """Whether such a message can lack a required field, and is upb's. Refuses other things."""
    from pbstream.messages.descriptors import may_lack_required

    if not hasattr(record_type, "SerializePartialToString"):
        is_column = record_type.__module__.startswith(("pyarrow", "polars", "numpy"))
        advice = "; write a table with write_batches" * is_column
        raise Error(f"a record is a message, a dict or bytes, not {record_type.__name__}{advice}")
    owner = getattr(record_type.SerializePartialToString, "__objclass__", object)
    return may_lack_required(record_type.DESCRIPTOR), owner.__module__.startswith("google._upb")


def missing_required(message: Message) -> str:
    from pbstream.messages.required import missing_fields

    fields = ", ".join(missing_fields(message)) or "in an extension"
    return (
        f"{message.DESCRIPTOR.full_name} lacks required fields: {fields}; pass "
        f"{option('allow_partial', True)} to accept that"
    )


def has_features(message_type: type[Message]) -> bool:
    """Whether the columns of this type are features, so that only its records can name them."""
    from pbstream.messages.descriptors import is_example, is_sequence_example

    descriptor = check_type(message_type).DESCRIPTOR
    return is_example(descriptor) or is_sequence_example(descriptor)


def dict_advice(record: Any, failure: Exception) -> str:
    """What to do if a function failed by using an Example as a dict. Otherwise empty."""
    kind, text = type(record), str(failure)
    if not (hasattr(kind, "DESCRIPTOR") and has_features(kind)):
        return ""
    is_item = isinstance(failure, TypeError) and f"{kind.__name__}' object" in text
    is_method = isinstance(failure, AttributeError) and hasattr(dict, failure.name or text)
    advice = f"it is given a message; for a dict of features, pass {option('as_dict', True)}"
    return advice if is_item or is_method else ""
