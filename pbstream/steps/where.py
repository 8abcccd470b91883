"""`where=` as an expression."""

from collections.abc import Collection, Iterator

from google.protobuf.message import Message

from pbstream.core.block import Block
from pbstream.core.errors import Report, ignore_error
from pbstream.formats.needs import Needs
from pbstream.messages.parsing import has_features
from pbstream.steps.base import Findings, Step
from pbstream.where import Where


class Filter(Step):
    def __init__(
        self,
        expression: str,
        message_type: type[Message],
        allow_partial: bool,
        optional: Collection[str],
    ) -> None:
        self._where = Where(
            expression, message_type, optional=optional, allow_partial=allow_partial
        )
        self.names_features = has_features(message_type)

    def needs(self, later: Needs) -> Needs:
        return later.plus(self._where.columns)

    def apply(self, block: Block, report: Report, findings: Findings) -> Iterator[Block]:
        kept, unknown, seen = self._where.apply(block, report)
        findings.unknown += unknown
        findings.saw("where", seen)
        yield kept

    def search(self, block: Block, findings: Findings) -> None:
        findings.saw("where", self._where.apply(block, ignore_error).seen)

    def check(self, findings: Findings) -> None:
        if "where" in findings.seen:
            self._where.check_seen(findings.seen["where"])
