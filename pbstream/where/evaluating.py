"""Runs a compiled expression on blocks: what filters and keys have in common."""

from collections.abc import Callable, Collection
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from google.protobuf.message import Message

from pbstream.columns.decode.decoder import Decoder
from pbstream.core import errors
from pbstream.core.block import Block
from pbstream.core.errors import FunctionError, RecordError, Report
from pbstream.messages.parsing import has_features
from pbstream.where.buffers import Integers, Mask
from pbstream.where.conditions import condition
from pbstream.where.operands import Operands
from pbstream.where.records import FeatureNames, FieldNames
from pbstream.where.syntax import Source
from pbstream.where.values import Scope

T = TypeVar("T")


class Outcome(NamedTuple, Generic[T]):
    """An expression's result for the records of a block that decode.

    Attributes:
        result: What the compiled expression returned.
        rows: The block's row of each entry in `result`.
        sound: The entries on which the expression did not fail.
        seen: The named features that occurred.
    """

    result: T
    rows: Integers
    sound: Mask
    seen: frozenset[str]


class Evaluator(Generic[T]):
    """An expression, checked against a message type. Threads can share one.

    Args:
        asked_by: The option that holds the expression, for errors.
        optional: Features that `check_seen` does not ask for.

    Attributes:
        columns: The features or field paths that the expression reads.

    Raises:
        Error: The expression is not well formed, or does not suit the type.
    """

    def __init__(
        self,
        expression: str,
        message_type: type[Message],
        *,
        asked_by: str = "where",
        optional: Collection[str] = (),
        allow_partial: bool = False,
    ) -> None:
        is_example = has_features(message_type)
        self._names = FeatureNames(message_type) if is_example else FieldNames(message_type)
        self._source = Source(expression, self._names.naming_hint, asked_by)
        self._evaluate = self._compile(Operands(self._source, self._names, condition))
        self._optional = frozenset(optional)
        self.columns = columns = self._names.columns()
        self._decoder = Decoder(
            message_type,
            columns=columns,
            optional=columns,  # `check_seen` below can point at the name
            mixed_kinds=True,
            enum_numbers=True,
            allow_partial=allow_partial,
        )

    def check_seen(self, seen: Collection[str]) -> None:
        """Raise if the expression names a feature that no record had: it is likely misspelt."""
        if isinstance(self._names, FeatureNames):
            for label, node in self._names.named.items():
                if label not in seen and not self._names.is_among(label, self._optional):
                    path = self._source.path_around(node)
                    raise self._source.error(node, self._names.unseen_problem(label, seen, path))

    def _compile(self, operands: Operands) -> Callable[[Scope], T]:
        raise NotImplementedError

    def _run(self, block: Block, report: Report) -> Outcome[T] | None:
        """Report the records that do not decode or that fail. None if no record decodes."""
        faults: dict[int, tuple[type[RecordError], str]] = {}

        def collect(error: RecordError, payload: bytes | None) -> None:
            assert error.index is not None
            faults[error.index] = type(error), error.wording

        # With no origin, an error's index is its row, so both kinds can be reported in order.
        batch, decoded = self._decoder.decode(Block(block.data, block.starts, block.ends), collect)
        outcome = None
        if len(decoded):
            rows = np.arange(len(block), dtype=np.longlong)
            rows = np.delete(rows, list(faults)) if faults else rows
            sound = np.ones(len(decoded), np.bool_)
            scope = Scope(sound, [], self._names.binder(batch, sound))
            with np.errstate(all="ignore"):  # rows without a value are worked out too
                result = self._evaluate(scope)
            for failed, reason in scope.faults:
                sound = sound & ~failed
                for row in rows[failed].tolist():
                    faults.setdefault(
                        row, (FunctionError, errors.label(self._source.asked_by) + reason)
                    )
            outcome = Outcome(result, rows, sound, self._names.seen(batch, decoded))
        for row, (kind, reason) in sorted(faults.items()):
            report(block.error(kind, row, reason), block.payload(row))
        return outcome
