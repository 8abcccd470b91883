"""Which proto2 required fields a message lacks."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from google.protobuf.message import DecodeError

from pbstream.core.block import Block
from pbstream.core.errors import option
from pbstream.messages.descriptors import is_map, is_repeated, is_required

MOST_NAMED = 10


def missing_fields(message: Any) -> list[str]:
    """The paths of the first few. upb's `FindInitializationErrors` can crash on a nested map."""
    return list(islice(_paths(message, ""), MOST_NAMED))


def incomplete_rows(block: Block, message_type: Any, step: str) -> dict[int, str]:
    """The rows that a step has left without a required field, or unreadable, each with why."""
    faults = {}
    for row, payload in enumerate(block.payloads()):
        try:
            message = message_type.FromString(payload)
        except DecodeError as error:
            faults[row] = str(error)
            continue
        if not message.IsInitialized():
            faults[row] = (
                f"after {step} it lacks the required {', '.join(missing_fields(message))}; "
                f"set it, or pass {option('allow_partial', True)}"
            )
    return faults


def _paths(holder: Any, path: str) -> Iterator[str]:
    for field in holder.DESCRIPTOR.fields:
        if is_required(field) and not holder.HasField(field.name):
            yield path + field.name
    for field, value in holder.ListFields():
        if is_map(field):
            has_messages = field.message_type.fields_by_number[2].message_type is not None
            for key in value if has_messages else ():
                if not isinstance(key, bytes):  # a key that is not UTF-8 cannot be looked up
                    yield from _paths(value[key], f"{path}{field.name}[{key!r}].")
        elif field.message_type is not None and is_repeated(field):
            for index, item in enumerate(value):
                yield from _paths(item, f"{path}{field.name}[{index}].")
        elif field.message_type is not None:
            yield from _paths(value, f"{path}{field.name}.")
