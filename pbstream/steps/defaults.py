"""`defaults=`."""

from collections.abc import Iterator

from pbstream.columns.edit.defaults import Defaults
from pbstream.core.block import Block
from pbstream.core.errors import Report
from pbstream.formats.needs import Needs
from pbstream.steps.base import Findings, Step


class Fill(Step):
    def __init__(self, defaults: Defaults) -> None:
        self._defaults = defaults

    def needs(self, later: Needs) -> Needs:
        return later

    def apply(self, block: Block, report: Report, findings: Findings) -> Iterator[Block]:
        return self._defaults.apply(block, report)
