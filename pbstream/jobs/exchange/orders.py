"""The orders that an exchange can put records in. Each depends on the records alone."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pbstream.jobs.exchange.rows import Rows
from pbstream.steps.keys import HASH, LABEL, columns_of
from pbstream.steps.sampling import random_ranks
from pbstream.where import buffers
from pbstream.where.buffers import Integers
from pbstream.where.grouping import grouped, unknown_rows, words_of

NUMBER_BITS = np.uint64(40)


@dataclass(frozen=True)
class Order:
    """By partition, then by the keys of `sort_by` or at random, then by the records' numbers.

    Attributes:
        limit: How many of the first records are wanted, if not all.
    """

    by_partition: bool = False
    sorts: bool = False
    descending: bool = False
    seed: int | None = None
    limit: int | None = None
    drops_duplicates: ClassVar[bool] = False

    @property
    def phase(self) -> str:
        """What to call the work, in a progress bar."""
        if self.sorts or self.seed is not None:
            return "sorting" if self.sorts else "shuffling"
        return "partitioning" if self.by_partition else "ordering"

    def thinned(self, rows: Rows) -> Rows:
        """Less those that these rows alone show to be unwanted."""
        return rows

    def arranged(self, rows: Rows) -> Rows:
        return rows.take(self.indices(rows))

    def indices(self, rows: Rows) -> Integers:
        if (ranks := self._ranks(rows)) is not None or (ranks := self._packed(rows)) is not None:
            return np.argsort(ranks)
        return self._compared(rows)

    def _compared(self, rows: Rows) -> Integers:
        # Arrow's sort is stable, and puts NaN and then nulls last in either direction.
        by_number = np.argsort(rows.numbers, kind="stable")
        keys = [(key, d) for key, d in self._keys(rows) if key.null_count < len(key)]
        if not keys:
            return by_number
        names = list(map(str, range(len(keys))))
        batch = pa.RecordBatch.from_arrays([key for key, _ in keys], names=names)
        directions = list(zip(names, (direction for _, direction in keys), strict=True))
        indices = pc.sort_indices(batch.take(buffers.number_array(by_number)), sort_keys=directions)
        return by_number[np.asarray(buffers.numbers(indices)).view(np.int64)]

    def buckets(self, rows: Rows, bounds: Rows) -> Integers:
        """For each row, how many of the `bounds`, which are in this order, come before it."""
        if (ranks := self._ranks(rows)) is not None:
            return np.asarray(np.searchsorted(self._ranks(bounds), ranks))
        both = Rows.joined([rows, bounds])
        if (ranks := self._packed(both)) is not None:
            return np.asarray(np.searchsorted(ranks[len(rows) :], ranks[: len(rows)]))
        indices = self._compared(both)
        buckets = np.empty(len(indices), np.int64)
        buckets[indices] = np.cumsum(indices >= len(rows))
        return buckets[: len(rows)]

    def _ranks(self, rows: Rows) -> Any:
        """One number for each row that says it all, if there is one."""
        if self.sorts or (self.by_partition and self.seed is not None):
            return None
        if self.seed is not None:
            return self._random(rows)
        numbers = rows.numbers.astype(np.uint64)
        # Partitions whose hashes agree in these bits are interleaved, which the writer allows for.
        return words_of(rows.keys[LABEL]) << NUMBER_BITS | numbers if self.by_partition else numbers

    def _packed(self, rows: Rows) -> Any:
        """Ranks among these rows alone, if their keys are numbers that fit in 64 bits together."""
        ranks = _distances(rows.numbers)
        used = int(ranks.max()).bit_length()
        for key, direction in reversed(self._keys(rows)):
            values = None if key.null_count else buffers.numbers(key)
            if values is None or np.isnan(values.max()):
                return None
            distances = _distances(values)
            most = distances.max()
            shift, used = np.uint64(used), used + int(most).bit_length()
            if used > 64:
                return None
            ranks |= (distances if direction == "ascending" else most - distances) << shift
        return ranks

    def _random(self, rows: Rows) -> Any:
        return random_ranks(rows.numbers, f"shuffle {self.seed}")

    def _keys(self, rows: Rows) -> list[tuple[pa.Array, str]]:
        ranks = [words_of(rows.keys[LABEL])] if self.by_partition else []
        ranks += [] if self.seed is None else [self._random(rows)]
        direction = "descending" if self.descending else "ascending"
        keys = [(key, direction) for key in columns_of("sort_by", rows.keys) if self.sorts]
        return [(buffers.number_array(each), "ascending") for each in ranks] + keys


@dataclass(frozen=True)
class Unique(Order):
    """Brings equal keys together by their hashes, and keeps the first of each."""

    drops_duplicates = True

    @property
    def phase(self) -> str:
        return "finding duplicates"

    def thinned(self, rows: Rows) -> Rows:
        rows = rows.take(np.argsort(rows.numbers, kind="stable"))
        keys = columns_of("unique_by", rows.keys)
        is_kept = unknown_rows(keys)
        is_kept[grouped(keys).firsts] = True
        return rows if is_kept.all() else rows.take(np.flatnonzero(is_kept))

    def arranged(self, rows: Rows) -> Rows:
        """Without the keys, which have done their work."""
        rows = self.thinned(rows)
        keys = {n: key for n, key in rows.keys.items() if not n.startswith(("unique_by", HASH))}
        return Rows(rows.data, rows.places, keys, rows.is_framed)

    def _ranks(self, rows: Rows) -> Any:
        return buffers.numbers(rows.keys[HASH])


def _distances(values: Any) -> Any:
    """Unsigned integers from 0 up, in the order of these numbers."""
    if values.dtype.kind == "f":
        bits = (values + values.dtype.type(0)).view(f"i{values.itemsize}")  # -0 becomes 0
        values = np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)
    return values.astype(np.uint64) - values.min(keepdims=True).astype(np.uint64)
