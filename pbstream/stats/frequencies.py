"""The most common values, from a table of bounded size (Misra and Gries's summary, merged)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pbstream.where import buffers
from pbstream.where.buffers import Integers
from pbstream.where.hashing import hash_values
from pbstream.where.values import Part

CAPACITY = 1024
SHOWN_BYTES = 80


class Text(NamedTuple):
    """A byte string's first `SHOWN_BYTES`, its size, and its hash."""

    start: bytes
    size: int
    key: int


@dataclass(frozen=True, eq=False)
class Frequencies:
    """How often values of one type occur. Exact while there are at most `CAPACITY` of them.

    Beyond that, every value's weight is cut by the same amount until few enough have any left.
    A count is then too low by at most `error`, which is at most a `CAPACITY`th of all the values.

    Attributes:
        keys: The numbers themselves, or the hashes of byte strings.
        counts: The occurrences since each key last came into the table.
        weights: The counts less the cuts.
        texts: For each byte string, a struct of its opening bytes and its size. None for numbers.
    """

    keys: Any
    counts: Integers
    weights: Integers
    error: int = 0
    texts: pa.Array | None = None

    @classmethod
    def of_numbers(cls, values: Any) -> Frequencies:
        keys, counts = np.unique(values, return_counts=True)
        return cls(keys, counts, counts)._trimmed(np.arange(len(keys)))

    @classmethod
    def of_texts(cls, texts: Part) -> Frequencies:
        [hashes] = hash_values([texts])
        order, firsts = _runs(hashes.values)
        counts, rows = np.diff(firsts, append=len(order)), order[firsts]
        fields = [pc.binary_slice(texts.values, 0, SHOWN_BYTES), pc.binary_length(texts.values)]
        shown = pa.StructArray.from_arrays(fields, ["start", "size"])
        entries = texts.by_row(np.arange(len(texts.values)))[rows]
        return cls(hashes.values[rows], counts, counts, 0, shown)._trimmed(entries)

    def merged(self, other: Frequencies) -> Frequencies:
        keys = np.concatenate([self.keys, other.keys])
        order, firsts = _runs(keys)
        rows = order[firsts]

        def added(mine: Integers, theirs: Integers) -> Any:
            return np.add.reduceat(np.concatenate([mine, theirs])[order], firsts)

        texts = None if self.texts is None else pa.concat_arrays([self.texts, other.texts])
        counts, weights = added(self.counts, other.counts), added(self.weights, other.weights)
        table = Frequencies(keys[rows], counts, weights, self.error + other.error, texts)
        return table._trimmed(rows)

    def _trimmed(self, entries: Integers) -> Frequencies:
        """Cut down to `CAPACITY`. `entries` are the keys' places in `texts`."""
        cut = 0
        if len(self.keys) > CAPACITY:
            cut = int(np.partition(self.weights, -CAPACITY - 1)[-CAPACITY - 1])
        kept = np.flatnonzero(self.weights > cut)
        texts = None if self.texts is None else self.texts.take(buffers.number_array(entries[kept]))
        weights = self.weights[kept] - cut
        return Frequencies(self.keys[kept], self.counts[kept], weights, self.error + cut, texts)

    def items(self) -> list[tuple[int | float | Text, int]]:
        values = self.keys.tolist()
        if self.texts is not None:
            values = list(map(Text, *(field.to_pylist() for field in self.texts.flatten()), values))
        return list(zip(values, self.counts.tolist(), strict=True))


def _runs(keys: Any) -> tuple[Integers, Integers]:
    """The order that sorts keys, and where in it each run of equal keys starts."""
    order = np.argsort(keys)
    ordered = keys[order]
    is_first = np.ones(len(keys), np.bool_)
    is_first[1:] = ordered[1:] != ordered[:-1]
    return order, np.flatnonzero(is_first)
