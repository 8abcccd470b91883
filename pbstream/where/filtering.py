"""Applies a `where` expression to blocks."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from google.protobuf.message import Message

from pbstream.columns.decode.decoder import Decoder, has_features
from pbstream.core.block import Block
from pbstream.core.errors import FunctionError, RecordError, Report
from pbstream.where.conditions import condition
from pbstream.where.operands import Operands
from pbstream.where.records import FeatureNames, FieldNames
from pbstream.where.syntax import Source
from pbstream.where.values import Scope


class Filtered(NamedTuple):
    """The kept records, how many were dropped as unknown, and the named features that occurred."""

    block: Block
    unknown: int = 0
    seen: frozenset[str] = frozenset()


class Where:
    """An expression, checked against a message type. Threads can share one.

    Raises:
        Error: The expression is not well formed, or does not suit the type.
    """

    def __init__(
        self, expression: str, message_type: type[Message], *, allow_partial: bool = False
    ) -> None:
        is_example = has_features(message_type)
        self._names = FeatureNames(message_type) if is_example else FieldNames(message_type)
        self._source = Source(expression, self._names.naming_hint)
        self._condition = condition(Operands(self._source, self._names), self._source.tree)
        self._decoder = Decoder(
            message_type,
            columns=self._names.columns(),
            mixed_kinds=True,
            enum_numbers=True,
            allow_partial=allow_partial,
        )

    def apply(self, block: Block, report: Report) -> Filtered:
        """Filter a block, reporting records that do not decode or that the expression fails on."""
        faults: dict[int, tuple[type[RecordError], str]] = {}

        def collect(error: RecordError, payload: bytes | None) -> None:
            assert error.index is not None
            faults[error.index] = type(error), error.wording

        # With no origin, an error's index is its row, so both kinds can be reported in order.
        batch, decoded = self._decoder.decode(Block(block.data, block.starts, block.ends), collect)
        rows = np.delete(np.arange(len(block)), list(faults)) if faults else None
        kept, unknown, seen = np.arange(0), 0, frozenset[str]()
        if len(decoded):
            live = np.ones(len(decoded), np.bool_)
            scope = Scope(live, [], self._names.binder(batch, live))
            with np.errstate(all="ignore"):  # rows without a value are worked out too
                true, false = self._condition(scope)
            for failed, reason in scope.faults:
                true, false = true & ~failed, false | failed
                for row in (np.flatnonzero(failed) if rows is None else rows[failed]).tolist():
                    faults.setdefault(row, (FunctionError, f"where: {reason}"))
            kept = true.nonzero()[0] if rows is None else rows[true]
            unknown = len(decoded) - len(kept) - int(np.count_nonzero(false))
            seen = self._names.seen(batch, decoded)
        for row, (kind, reason) in sorted(faults.items()):
            report(block.error(kind, row, reason), block.payload(row))
        return Filtered(block.take(kept.data), unknown, seen)

    def check_seen(self, seen: Collection[str]) -> None:
        """Raise if the expression names a feature that no record had: it is likely misspelt."""
        if isinstance(self._names, FeatureNames):
            for label, node in self._names.named.items():
                if label not in seen:
                    raise self._source.error(node, self._names.unseen_problem(label, seen))
