"""Keys: the value of an expression for each record, as one Arrow array."""

import ast
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pbstream.core.block import Block
from pbstream.core.errors import Error, Report
from pbstream.where import buffers
from pbstream.where.conditions import condition, is_condition
from pbstream.where.evaluating import Evaluator
from pbstream.where.operands import Operands
from pbstream.where.terms import SCALAR, Evaluate, Sort, Type
from pbstream.where.values import Part, Scope, Value

_WIDE_INTEGER = pa.decimal128(38, 0)


class Keyed(NamedTuple):
    """The records that did not fail, a key for each, and the named features that occurred."""

    block: Block
    keys: pa.Array
    seen: frozenset[str] = frozenset()


class Key(Evaluator[Value]):
    """An expression with one value for each record, checked against a message type.

    Keys are null where unknown, and otherwise bool, int64, uint64, float32, float64 or, for text,
    large_binary. A time is its nanoseconds. Only the records tell the type, so that of one block
    can differ from the next: see `of_one_type`.

    An enum is its number, but for `partition_by` its name.
    """

    _type = Type(Sort.BOOL)

    def apply(self, block: Block, report: Report) -> Keyed:
        """Report the records that do not decode or that the expression fails on."""
        if (outcome := self._run(block, report)) is None:
            return Keyed(block.take(slice(0)), pa.nulls(0))
        value, rows, sound, seen = outcome
        parts = [part._replace(valid=part.valid & sound) for part in value]
        keys = self._merged([part for part in parts if part.valid.any()], sound)
        return Keyed(block if len(keys) == len(block) else block.take(rows[sound].data), keys, seen)

    def _refusal(self, problem: str) -> Error:
        return self._source.error(self._source.tree, f"{problem}; a key needs one kind")

    def _compile(self, operands: Operands) -> Evaluate:
        node = operands.source.tree
        if isinstance(node, ast.Tuple):
            raise operands.source.error(node, "a key is one value; pass several keys as a list")
        if not is_condition(node):
            term = operands.scalar(operands.term(node), SCALAR, "a key is a single value")
            self._type = term.type
            return term.evaluate
        test = condition(operands, node)

        def evaluate(scope: Scope) -> Value:
            true, false = test(scope)
            return [Part(true, None, true | false)]

        return evaluate

    def _merged(self, parts: Value, sound: buffers.Mask) -> pa.Array:
        """One array with an entry for each sound row, from the part that has the row."""
        if not parts:
            return pa.nulls(int(np.count_nonzero(sound)))
        arrays = of_one_type([self._valid_values(part) for part in parts], self._refusal)
        if len(parts) == 1 and len(arrays[0]) == np.count_nonzero(sound):
            return arrays[0]
        places, start = np.full(len(sound), sum(map(len, arrays))), 0
        for part, array in zip(parts, arrays, strict=True):
            places[part.valid] = np.arange(start, start + len(array))
            start += len(array)
        joined = pa.concat_arrays([*arrays, pa.nulls(1, arrays[0].type)])
        return joined.take(buffers.number_array(places[sound]))

    def _valid_values(self, part: Part) -> pa.Array:
        if not part.is_number:
            texts = part.values.cast(pa.large_binary())
            if part.rows is None and part.valid.all():
                return texts
            rows = np.flatnonzero(part.valid) if part.rows is None else part.rows[part.valid]
            return texts.take(buffers.number_array(rows))
        numbers = np.broadcast_to(part.values, len(part.valid))[part.valid]
        if numbers.dtype == object:
            return pa.array(numbers.tolist(), _WIDE_INTEGER)
        if self._type.sort is Sort.BOOL:
            return buffers.number_array(numbers.astype(np.int64)).cast(pa.bool_())
        if self._type.sort is Sort.ENUM and self._source.asked_by == "partition_by":
            return _names_of(numbers, self._type.descriptor)
        return buffers.number_array(numbers)


def of_one_type(arrays: Sequence[pa.Array], refusal: Callable[[str], Error]) -> list[pa.Array]:
    """Keys of several blocks, cast to one type with no value changed.

    Raises:
        Error: Some are text and some are numbers, or no float holds the integers among floats.
    """
    kinds = {array.type for array in arrays} - {pa.null()}
    if len(kinds) < 2:
        kind = kinds.pop() if kinds else pa.null()
    elif pa.large_binary() in kinds:
        raise refusal("this is bytes in some records and a number in others")
    else:
        kind = pa.float64() if any(map(pa.types.is_floating, kinds)) else _WIDE_INTEGER
    try:
        return [array.cast(kind) for array in arrays]
    except pa.ArrowInvalid:
        raise refusal(
            "this is a float in some records, and in others an integer beyond 2**53"
        ) from None


def _names_of(numbers: Any, enum: Any) -> pa.Array:
    """A number with no name is its decimal digits, as in a column."""
    distinct, rows = np.unique(numbers, return_inverse=True)
    values = enum.values_by_number
    names = [values[n].name if n in values else str(n) for n in distinct.tolist()]
    return buffers.binary_array([name.encode() for name in names]).take(buffers.number_array(rows))
