"""Lengths, indexing and loops, on lists and maps. Items are pointed at, never copied."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa

from pbstream.where.buffers import Integers, Mask
from pbstream.where.operations import compare
from pbstream.where.values import INT64_END, Part, Scope, Truth, Value, children, entries

# A loop inside a loop multiplies the rows, so they are taken this many at a time.
MAX_ITEMS_AT_ONCE = 2**18


def lengths(value: Value) -> Value:
    """How many items each list has, or bytes each byte string."""
    spans = [(part.spans(), part.valid) for part in value]
    return [Part(ends - starts, None, valid) for (starts, ends), valid in spans]


def only_item(scope: Scope, value: Value, too_many: str) -> Value:
    """A feature as its one value: unknown if it is empty, and a fault if it has more."""
    result = []
    for part in value:
        starts, ends = part.spans()
        sizes = ends - starts
        valid = part.valid & (sizes == 1)
        items = part.values.values
        if part.rows is None and len(items) == len(valid) and valid.all():
            result += entries(items, None, valid)
        else:
            scope.fail(part.valid & (sizes > 1), too_many)
            result += entries(items, starts * valid, valid)
    return result


def item_at(scope: Scope, value: Value, index: Value, not_whole: str) -> Value:
    """`value[index]`, counting from the end if negative, and unknown if out of range."""
    positions = np.zeros(len(scope.live), np.int64)
    usable = scope.full(False)
    for part in index:
        if part.is_number and part.values.dtype.kind != "f":
            fits = part.valid & (part.values <= part.values.dtype.type(INT64_END - 1))
            positions = np.where(fits, part.values.astype(np.int64), positions)
            usable |= fits
        else:
            scope.fail(part.valid & scope.known(value), not_whole)
    result = []
    for part in value:
        starts, ends = part.spans()
        valid = part.valid & usable & (positions < ends - starts) & (positions >= starts - ends)
        rows = np.where(positions < 0, ends, starts) + positions
        result += entries(part.values.values, rows * valid, valid)
    return result


class Items:
    """Items of some rows' lists, laid end to end: `sizes[row]` of them from `starts[row]` on."""

    def __init__(self, array: pa.Array, starts: Integers, sizes: Integers) -> None:
        self.array = array
        self.sizes = sizes
        self.ends = np.cumsum(sizes)
        self.count = int(self.ends[-1])
        self.shifts = starts - (self.ends - sizes)

    @cached_property
    def parents(self) -> Integers:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def value(self, valid: Mask) -> Value:
        shifts = self.shifts[self.sizes > 0]
        if (shifts == shifts[0]).all():
            return entries(self.array.slice(shifts[0], self.count), None, valid)
        return entries(self.array, np.arange(self.count) + self.shifts[self.parents], valid)

    def first(self, flags: Mask) -> tuple[Integers, Integers]:
        """The rows that have a flagged item, and the first such item of each."""
        flagged = np.flatnonzero(flags)
        before = np.searchsorted(flagged, self.ends - self.sizes)
        rows = np.flatnonzero(np.searchsorted(flagged, self.ends) > before)
        return rows, flagged[before[rows]]

    def scope(self, outer: Scope) -> Scope:
        live = np.ones(self.count, np.bool_)
        value = self.value(live)
        return Scope(live, [], lambda name: value, outer, lambda: self.parents)


def _items(part: Part, wanted: Mask) -> Iterator[Items]:
    """The items of the rows in `wanted`, from which the caller may take rows between steps."""
    starts, ends = part.spans()
    while True:
        sizes = (ends - starts) * (wanted & part.valid)
        totals = np.cumsum(sizes)
        if totals[-1]:
            sizes = np.clip(MAX_ITEMS_AT_ONCE - (totals - sizes), 0, sizes)
            yield Items(part.values.values, starts, sizes)
            starts = starts + sizes
        if totals[-1] <= MAX_ITEMS_AT_ONCE:
            return


def search(
    scope: Scope, value: Value, condition: Callable[[Scope], Truth]
) -> tuple[Truth, Integers]:
    """Python's `any` over each list, and the place of the item that made it true."""
    true, unsure = scope.full(False), scope.full(False)
    places = np.zeros(len(true), np.int64)
    undecided = scope.live.copy()
    for part in value:
        for items in _items(part, undecided):
            inner = items.scope(scope)
            truth = condition(inner)
            rows, first = items.first(inner.union([truth.true, *(m for m, _ in inner.faults)]))
            true[rows], undecided[rows] = True, False
            places[rows] = first + items.shifts[rows]
            unsure[items.first(~(truth.true | truth.false))[0]] = True
            for failed, reason in inner.faults:
                failed_rows = scope.full(False)
                failed_rows[rows] = failed[first]
                scope.fail(failed_rows, reason)
    return Truth(true, scope.known(value) & ~(true | unsure)), places


def find(
    scope: Scope, value: Value, item: Callable[[Scope], Value], wanted: Value, text: str
) -> tuple[Truth, Integers]:
    """`wanted in value`, and where. `item` gives what to compare, in a loop over `value`."""

    def is_wanted(inner: Scope) -> Truth:
        assert inner.parents is not None
        repeated = [
            part._replace(valid=inner.live) if part.is_literal else part.take(inner.parents())
            for part in wanted
        ]
        return compare(inner, "==", item(inner), repeated, text)

    known = scope.known(wanted)
    truth, places = search(scope.only(known), value, is_wanted)
    return Truth(truth.true, truth.false & known), places


def value_at(scope: Scope, maps: Value, key: Value, text: str) -> Value:
    """`maps[key]`, unknown where the key is not there."""
    found, places = find(scope, maps, lambda inner: children(inner.bound(""), ["key"]), key, text)
    pairs = [pair for part in maps for pair in entries(part.values.values, places, found.true)]
    return children(pairs, ["value"])
