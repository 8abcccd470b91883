"""Which proto2 required fields a message lacks."""

from itertools import islice
from typing import Any

from google.protobuf.message import DecodeError

from pbstream.core.block import Block
from pbstream.core.errors import option
from pbstream.messages.descriptors import is_required, messages_in

MOST_NAMED = 10


def missing_fields(message: Any) -> list[str]:
    """The paths of the first few. upb's `FindInitializationErrors` can crash on a nested map."""
    paths = (
        path + field.name
        for path, holder in messages_in(message)
        for field in holder.DESCRIPTOR.fields
        if is_required(field) and not holder.HasField(field.name)
    )
    return list(islice(paths, MOST_NAMED))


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
