"""Unknown fields: bytes in a record for which its message type has no place."""

from collections.abc import Iterator
from functools import cache

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet

from pbstream import protos
from pbstream.core.block import Block, without_faults
from pbstream.core.errors import Report, option
from pbstream.messages import descriptors, unknown_kernel
from pbstream.messages.classes import PARSE_ERRORS

# Records with a larger share of unknown fields are taken to be of another type.
FOREIGN_SHARE = 0.5


class UnknownFields:
    """Finds the records that hold unknown fields, at any depth."""

    def __init__(self, message_type: type[Message]) -> None:
        self._type = message_type
        self._table = unknown_kernel.build_table(list(_entries(message_type.DESCRIPTOR)))

    def has_suspects(self, block: Block) -> bool:
        """False if no record has unknown fields. It parses none."""
        return bool(self._scan(block)[0])

    def rows(self, block: Block) -> list[int]:
        """The rows with unknown fields. One that does not parse is left for its decoder."""
        suspects, _, _ = self._scan(block)
        return [row for row in suspects if self._holds_unknown(block.payload(row))]

    def share(self, block: Block) -> float:
        """The share of the records' fields that are unknown, from 0 to 1.

        A known message counts as the fields in it.
        """
        _, known, unknown = self._scan(block)
        return unknown / (known + unknown or 1)

    def refuse(self, block: Block, report: Report) -> Block:
        """Report each record with unknown fields, and return the others."""
        faults = {row: self.reason(block.payload(row)) for row in self.rows(block)}
        return without_faults(block, block, faults, report)

    def reason(self, payload: bytes, lack: str = "this target has no place for") -> str:
        """Why a record that has unknown fields is refused."""
        descriptor = self._type.DESCRIPTOR
        place = next(_places(self._type.FromString(payload), descriptor.name), "in an Any")
        advice = "check the message type"
        if descriptors.is_example(descriptor) and not _sequences().rows(Block.of([payload])):
            advice = "read it as a SequenceExample, which it looks like"
        return (
            f"has unknown fields ({place}) that {lack}; {advice}, "
            f"or leave them out with {option('drop_unknown', True)}"
        )

    def _scan(self, block: Block) -> tuple[list[int], int, int]:
        return unknown_kernel.scan(self._table, block.data, block.starts, block.ends)

    def _holds_unknown(self, payload: bytes) -> bool:
        try:
            return discard_unknown(self._type.FromString(payload))
        except PARSE_ERRORS:
            return False


@cache
def _sequences() -> UnknownFields:
    return UnknownFields(protos.SequenceExample)


def discard_unknown(message: Message) -> bool:
    """Remove a message's unknown fields, and say whether it had any."""
    size = len(message.SerializePartialToString())
    message.DiscardUnknownFields()
    return len(message.SerializePartialToString()) != size


def _places(message: Message, path: str) -> Iterator[str]:
    """Where the unknown fields are, in words."""
    for inner, holder in descriptors.messages_in(message, f"{path}."):
        if len(unknown := UnknownFieldSet(holder)):
            yield f"number {unknown[0].field_number} in {inner.removesuffix('.')}"


def _entries(descriptor: descriptors.AnyDescriptor) -> Iterator[tuple[int, int, str, int]]:
    """What the kernel does for each tag that a type and its parts accept."""
    types = descriptors.reachable(descriptor)
    scopes = {held.full_name: scope for scope, held in enumerate(types)}
    for scope, held in enumerate(types):
        for field in descriptors.all_fields(held):
            action, target, enum = "plain", 0, field.enum_type
            if field.type == FieldDescriptor.TYPE_GROUP:
                action = "group"
            elif field.message_type is not None:
                action, target = "message", scopes[field.message_type.full_name]
            elif enum is not None and enum.is_closed:
                if enum.full_name not in scopes:
                    scopes[enum.full_name] = len(scopes)
                    for value in enum.values:
                        yield scopes[enum.full_name], value.number, "plain", 0
                action, target = "enum", scopes[enum.full_name]
            wire_type = descriptors.wire_type(field)
            yield scope, field.number << 3 | wire_type, action, target
            can_pack = wire_type not in (descriptors.DELIMITED, descriptors.GROUP)
            if can_pack and descriptors.is_repeated(field):
                packed = "packed enum" if action == "enum" else action
                yield scope, field.number << 3 | descriptors.DELIMITED, packed, target
