"""Steps that find records which are not of the message type."""

from collections.abc import Iterator

from google.protobuf.message import Message

from pbstream.core.block import Block
from pbstream.core.errors import DecodeError, Report
from pbstream.formats.registry import format_named
from pbstream.messages.unknown import FOREIGN_SHARE, UnknownFields
from pbstream.steps.base import Edit, Findings, Step

JUDGED_RECORDS = 1000


def refusing_unknown_fields(message_type: type[Message]) -> Step:
    unknown = UnknownFields(message_type)
    return Edit(lambda block, report: [unknown.refuse(block, report)])


class JudgeType(Step):
    """Reports a file whose opening records have mostly unknown fields, and keeps the records."""

    uses_all = False

    def __init__(self, message_type: type[Message], advice: str = "") -> None:
        self._unknown, self._name = UnknownFields(message_type), message_type.DESCRIPTOR.full_name
        self._advice = advice

    def wants_apart(self, block: Block) -> bool:
        are_records = not (block.framing and format_named(block.framing).needs_type)
        return are_records and len(block) > 0 and self._is_foreign(block)

    def apply(self, block: Block, report: Report, findings: Findings) -> Iterator[Block]:
        if self._is_foreign(block):
            reason = (
                f"most fields are unknown to {self._name}: the file seems to be of another type"
            )
            report(DecodeError(reason + self._advice, block.path_of(0)), None)
        yield block

    def _is_foreign(self, block: Block) -> bool:
        is_opening = block.keys[0] == 0
        return is_opening and self._unknown.share(block.take(slice(JUDGED_RECORDS))) > FOREIGN_SHARE
