"""Applies a `where` expression to blocks."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from google.protobuf.message import Message

from pbstream.core.block import Block
from pbstream.core.errors import Report
from pbstream.where.conditions import condition
from pbstream.where.evaluating import Evaluator
from pbstream.where.values import Truth


class Filtered(NamedTuple):
    """The kept records, how many were dropped as unknown, and the named features that occurred."""

    block: Block
    unknown: int = 0
    seen: frozenset[str] = frozenset()


class Where(Evaluator[Truth]):
    """A condition, checked against a message type. `optional` features need not occur.

    Raises:
        Error: The expression is not well formed, or does not suit the type.
    """

    def __init__(
        self,
        expression: str,
        message_type: type[Message],
        *,
        optional: Collection[str] = (),
        allow_partial: bool = False,
    ) -> None:
        super().__init__(
            expression,
            message_type,
            lambda operands: condition(operands, operands.source.tree),
            asked_by="where",
            optional=optional,
            allow_partial=allow_partial,
        )

    def apply(self, block: Block, report: Report) -> Filtered:
        """Filter a block, reporting records that do not decode or that the expression fails on."""
        if (outcome := self._run(block, report)) is None:
            return Filtered(block.take(slice(0)))
        (true, false), rows, sound, seen = outcome
        unknown = int(np.count_nonzero(sound & ~(true | false)))
        return Filtered(block.take(rows[true & sound].data), unknown, seen)
