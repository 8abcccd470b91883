"""`select=`, `drop=` and `rename=`."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import cast

from google.protobuf.message import Message

from pbstream.columns.edit.projection import Projection
from pbstream.core.block import Block
from pbstream.core.errors import Report, ignore_error
from pbstream.formats.needs import Needs
from pbstream.steps.base import Findings, Step


class Select(Step):
    """`message_type` is that of the input. With `follows_map`, the records may be of any other."""

    names_features = True

    def __init__(
        self,
        new_projection: Callable[[type[Message] | None], Projection],
        message_type: type[Message] | None,
        needs: Needs,
        *,
        follows_map: bool,
    ) -> None:
        self._projection = cast(Callable[..., Projection], cache(new_projection))
        self._type, self._follows_map = message_type, follows_map
        self._needs = needs
        self._seen = frozenset[str]()
        if not follows_map:
            self.names_features = bool(self._projection(message_type).features)

    def needs(self, later: Needs) -> Needs:
        return self._needs

    def apply(self, block: Block, report: Report, findings: Findings) -> Iterator[Block]:
        cut, seen = self._projection(block.message_type or self._type).apply(block, report)
        cut.message_type = block.message_type
        findings.saw("select", seen)
        yield cut

    def notice(self, block: Block, findings: Findings) -> None:
        if not self._follows_map:
            self._look(block, findings)

    def search(self, block: Block, findings: Findings) -> None:
        if not self._follows_map or self._type in findings.types:
            self._look(block, findings)

    def check(self, findings: Findings) -> None:
        types = findings.types if self._follows_map else [self._type]
        for message_type in types if "select" in findings.seen else ():
            self._projection(message_type).check_seen(findings.seen["select"])

    def _look(self, block: Block, findings: Findings) -> None:
        projection = self._projection(self._type)
        if not self._seen.issuperset(projection.features):
            self._seen |= projection.apply(block, ignore_error).seen
        findings.saw("select", self._seen)
