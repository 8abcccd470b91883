"""`where=` as an expression."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pbstream.core.block import Block
from pbstream.core.errors import Report, ignore_error
from pbstream.formats.needs import Needs
from pbstream.messages.parsing import has_features, needed_type
from pbstream.steps.base import Findings, Step
from pbstream.where import Where

if TYPE_CHECKING:
    from pbstream.steps.options import StepOptions


class Filter(Step):
    def __init__(self, expression: str, options: "StepOptions") -> None:
        message_type = needed_type(options.message_type, "a where expression")
        self._where = Where(
            expression, message_type, optional=options.optional, allow_partial=options.allow_partial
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
