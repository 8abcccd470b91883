"""Applies a `where` expression to blocks."""

from typing import NamedTuple

import numpy as np

from pbstream.core.block import Block
from pbstream.core.errors import Report
from pbstream.where.conditions import condition
from pbstream.where.evaluating import Evaluator
from pbstream.where.operands import Operands
from pbstream.where.terms import Condition
from pbstream.where.values import Truth


class Filtered(NamedTuple):
    """The kept records, how many were dropped as unknown, and the named features that occurred."""

    block: Block
    unknown: int = 0
    seen: frozenset[str] = frozenset()


class Where(Evaluator[Truth]):
    """A condition on each record."""

    def _compile(self, operands: Operands) -> Condition:
        return condition(operands, operands.source.tree)

    def apply(self, block: Block, report: Report) -> Filtered:
        """Filter a block, reporting records that do not decode or that the expression fails on."""
        if (outcome := self._run(block, report)) is None:
            return Filtered(block.take(slice(0)))
        (true, false), rows, sound, seen = outcome
        unknown = int(np.count_nonzero(sound & ~(true | false)))
        return Filtered(block.take(rows[true & sound].data), unknown, seen)
