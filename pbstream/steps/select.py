"""`select=`, `drop=` and `rename=`."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, cast

from pbstream.columns.edit.projection import Projection
from pbstream.core.block import Block
from pbstream.core.errors import Report
from pbstream.formats.needs import Needs
from pbstream.steps.base import Findings, Step

if TYPE_CHECKING:
    from pbstream.steps.options import StepOptions


class Select(Step):
    """After `map`, the records may be of another type than the input's."""

    names_features = True

    def __init__(self, options: "StepOptions") -> None:
        self._projection = cast(Callable[..., Projection], cache(options.projection))
        self._type, self._follows_map = options.message_type, options.map is not None
        self._needs = Needs.of(options.select, options.drop)
        if not self._follows_map:
            self.names_features = bool(self._projection(self._type).features)

    def needs(self, later: Needs) -> Needs:
        return self._needs

    def apply(self, block: Block, report: Report, findings: Findings) -> Iterator[Block]:
        cut, seen = self._projection(block.message_type or self._type).apply(block, report)
        cut.message_type = block.message_type
        findings.saw("select", seen)
        yield cut

    def notice(self, block: Block, findings: Findings) -> None:
        if not self._follows_map:
            findings.saw("select", self._projection(self._type).notice(block))

    def search(self, block: Block, findings: Findings) -> None:
        if not self._follows_map or self._type in findings.types:
            findings.saw("select", self._projection(self._type).notice(block))

    def check(self, findings: Findings) -> None:
        types = findings.types if self._follows_map else [self._type]
        for message_type in types if "select" in findings.seen else ():
            self._projection(message_type).check_seen(findings.seen["select"])
