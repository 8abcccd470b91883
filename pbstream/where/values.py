"""The value of an expression in each row of a block, and the rows that it is worked out for."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from pbstream.where import buffers
from pbstream.where.buffers import Integers, Mask

Literal: TypeAlias = int | float | bytes
INT64_END = 2**63


class Part(NamedTuple):
    """Values of one type, for the rows where `valid` is set. Elsewhere they mean nothing.

    Numbers are a NumPy array with an entry for each row, or with no axes for a literal. Anything
    else stays in its Arrow array, and `rows` gives each row's place there (None if the same).
    """

    values: Any
    rows: Integers | None
    valid: Mask

    @property
    def is_number(self) -> bool:
        return not isinstance(self.values, pa.Array)

    @property
    def is_literal(self) -> bool:
        return self.is_number and not self.values.ndim

    def by_row(self, entries: Any) -> Any:
        """Something worked out for each entry of the Arrow array, rearranged by row."""
        return entries if self.rows is None else entries[self.rows]

    def spans(self) -> tuple[Integers, Integers]:
        """Where each row's list or byte string starts and ends."""
        edges = buffers.edges(self.values)
        return self.by_row(edges[:-1]), self.by_row(edges[1:])

    def take(self, rows: Integers) -> Part:
        if self.is_number:
            values = self.values if self.is_literal else self.values[rows]
            return Part(values, None, self.valid[rows])
        return Part(self.values, rows if self.rows is None else self.rows[rows], self.valid[rows])


Value: TypeAlias = list[Part]
"""A part for each type that occurs, as a feature's kind can vary. A row in none is unknown."""


class Truth(NamedTuple):
    """Three-valued logic: a row that is neither true nor false is unknown."""

    true: Mask
    false: Mask

    def negated(self) -> Truth:
        return Truth(self.false, self.true)


class Scope(NamedTuple):
    """Rows being evaluated: a block's records, or inside `any` and `all` the items of lists.

    Attributes:
        live: The rows that Python's `and`, `or` and `any` would get to. Only they can fail.
        faults: Failed rows and why, in the order of evaluation.
        bound: The names that this scope brings in: columns, or one loop variable.
        outer: The enclosing scope.
        parents: Gives each row's row in `outer`.
    """

    live: Mask
    faults: list[tuple[Mask, str]]
    bound: Callable[[str], Value]
    outer: Scope | None = None
    parents: Callable[[], Integers] | None = None

    def full(self, flag: bool) -> Mask:
        return np.full(len(self.live), flag)

    def only(self, rows: Mask) -> Scope:
        return self._replace(live=self.live & rows)

    def fail(self, rows: Mask, reason: str) -> None:
        rows = rows & self.live
        if rows.any():
            self.faults.append((rows, reason))

    def of_kind(self, value: Value, reason: str, *, numbers: bool) -> Value:
        """The parts that are numbers, or else those that are not. The rows of the others fail."""
        self.fail(self.known([part for part in value if part.is_number != numbers]), reason)
        return [part for part in value if part.is_number == numbers]

    def look_up(self, name: str, levels_out: int) -> Value:
        if not levels_out:
            return self.bound(name)
        assert self.outer is not None and self.parents is not None
        return [part.take(self.parents()) for part in self.outer.look_up(name, levels_out - 1)]

    def known(self, value: Value) -> Mask:
        return self.union(part.valid for part in value)

    def union(self, masks: Iterable[Mask]) -> Mask:
        result = None
        for mask in masks:
            result = mask if result is None else result | mask
        return self.full(False) if result is None else result

    def truth(self, outcomes: list[tuple[Mask, Mask]]) -> Truth:
        """The truth made of each part's outcome and the rows where that counts."""
        return Truth(
            self.union(outcome & valid for outcome, valid in outcomes),
            self.union(~outcome & valid for outcome, valid in outcomes),
        )


def entries(array: pa.Array, rows: Integers | None, valid: Mask) -> Value:
    """The entries of `array` at `rows`. Numbers become int64, uint64, float32 or float64."""
    if array.null_count == len(array):
        return []
    part = Part(array, rows, valid)
    if (present := buffers.validity(array)) is not None:
        valid = valid & part.by_row(present)
    if (numbers := buffers.numbers(array)) is None:
        return [Part(array, rows, valid)]
    numbers = part.by_row(numbers)
    if numbers.itemsize < 8 and numbers.dtype.kind != "f":
        numbers = numbers.astype(np.int64)
    return [Part(numbers, None, valid)]


def children(value: Value, names: Iterable[str]) -> Value:
    """These fields of structs."""
    return [
        child
        for array, rows, valid in value
        for name in names
        if (index := array.type.get_field_index(name)) >= 0
        for child in entries(array.field(index), rows, valid)
    ]


def constant(literal: Literal) -> Callable[[Scope], Value]:
    if isinstance(literal, bytes):
        array = buffers.binary_array([literal])
        return lambda scope: [Part(array, np.zeros(len(scope.live), np.int64), scope.live)]
    dtype: Any = np.float64
    if isinstance(literal, int):
        wide = np.uint64 if INT64_END <= literal < 2 * INT64_END else object
        dtype = np.int64 if -INT64_END <= literal < INT64_END else wide
    number = np.array(literal, dtype)
    return lambda scope: [Part(number, None, scope.live)]
