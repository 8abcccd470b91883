"""The work of an exchange, as calls that an engine may make anywhere and repeat."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, pairwise
from math import isqrt
from typing import NamedTuple, TypeVar

import numpy as np

from pbstream.framing.frames import UNLIMITED
from pbstream.jobs.exchange.orders import Order
from pbstream.jobs.exchange.rows import Rows
from pbstream.jobs.exchange.runs import (
    Run,
    RunWriter,
    Spill,
    Spilled,
    loaded,
    numbered,
    remove_files,
)
from pbstream.where.grouping import rows_by_group
from pbstream.writing.sink import Sink

T = TypeVar("T")

# Each piece costs a fixed time, so buckets are few enough for pieces of about this size. One that
# is then too large for memory is dealt again.
LEAST_PIECE = 64 << 10
FEWEST_BUCKETS, MOST_BUCKETS = 16, 1024


class Deal(NamedTuple):
    """Runs to cut at `bounds`, which are the last rows of all buckets but one, dumped."""

    number: int
    runs: list[Run]
    bounds: bytes | None

    @property
    def size(self) -> int:
        return sum(run.size for run in self.runs)


class Piece(NamedTuple):
    """A deal's rows for one bucket, and how many it had for the buckets `before`."""

    deal: int
    before: int
    rows: Rows | Spilled | None


class SpilledPieces(Sequence[Piece]):
    """A deal's pieces in one file. There are very many, so each is kept as two numbers."""

    def __init__(self, pieces: Iterable[Piece], sink: Sink) -> None:
        self._edges, self._before = array("q", [0]), array("q")
        with Spill(sink) as spill:
            for piece in pieces:
                self._deal, self.file = piece.deal, spill.add(piece.rows and loaded(piece.rows))
                self._edges.append(self.file.stop)
                self._before.append(piece.before)

    def __len__(self) -> int:
        return len(self._before)

    def __getitem__(self, bucket: int) -> Piece:  # type: ignore[override]
        start, stop = self._edges[bucket], self._edges[bucket + 1]
        rows = self.file._replace(start=start, stop=stop) if start < stop else None
        return Piece(self._deal, self._before[bucket], rows)


class Round(NamedTuple):
    """One exchange: `deals` once, `pieces` for each deal, then `ordered` for each bucket.

    Attributes:
        room: The most bytes of rows that one call loads.
        is_local: Whether one machine does it all, so that more buckets give no more workers.
    """

    order: Order
    sink: Sink
    room: int
    is_local: bool

    def deals(self, runs: Sequence[Run], deal_size: int, bucket_size: int) -> list[Deal]:
        """Work of about these sizes, or less if `room` requires it."""
        bounds = self._bounds(runs, min(bucket_size, self.room * 2 // 3)) if runs else None
        deals: list[Deal] = []
        filled, most = 0, min(deal_size, self.room)
        for run in runs:
            if not deals or filled + run.size > most or run.is_held != deals[-1].runs[0].is_held:
                deals.append(Deal(len(deals), [], bounds))
                filled = 0
            deals[-1].runs.append(run)
            filled += run.size
        return deals

    def pieces(self, deal: Deal) -> Iterator[Piece]:
        """One for each bucket, in their order."""
        rows = self.order.thinned(Rows.joined([run.load() for run in deal.runs]))
        edges, limit = [0, len(rows)], self.order.limit
        if deal.bounds:
            bounds = Rows.load(deal.bounds)
            indices, edges = rows_by_group(self.order.buckets(rows, bounds), len(bounds) + 1)
            rows = rows.take(indices)
        for start, stop in pairwise(edges):
            is_wanted = start < stop and (limit is None or start < limit)
            yield Piece(deal.number, start, rows.take(slice(start, stop)) if is_wanted else None)

    def stored_pieces(self, deal: Deal) -> Sequence[Piece]:
        """For an engine with no shuffle of its own. They are held only if the runs were."""
        pieces = self.pieces(deal)
        return list(pieces) if deal.runs[0].is_held else SpilledPieces(pieces, self.sink)

    def ordered(self, pieces: Iterable[Piece]) -> Iterator[Rows]:
        """The wanted rows of a bucket, from all its pieces in any order."""
        before = 0

        def stored() -> Iterator[Rows | Spilled]:
            nonlocal before
            for piece in pieces:
                before += piece.before
                if piece.rows is not None:
                    yield piece.rows

        limit = self.order.limit
        for rows in self._sorted(stored()):  # which has taken every piece by now
            if limit is not None and before + len(rows) >= limit:
                yield from [rows.take(slice(limit - before))] if before < limit else ()
                return
            before += len(rows)
            yield rows

    def runs(self, pieces: Iterable[Piece], allowance: int = 0) -> list[Run]:
        """A bucket as runs, if another round follows. `for_next` takes those of all buckets."""
        with Spill(self.sink) as spill:
            writer = RunWriter(spill, self.room, allowance, renumbers=self._renumbers)
            for rows in self.ordered(pieces):
                writer.add(rows)
            return writer.finish()

    def held_runs(self, pieces: Sequence[Piece]) -> list[Run]:
        """As `runs`, for `stored_pieces`. They are held only if all of those were."""
        is_held = not any(isinstance(piece.rows, Spilled) for piece in pieces)
        return self.runs(pieces, UNLIMITED if is_held else 0)

    def for_next(self, runs: list[Run]) -> list[Run]:
        return list(numbered(runs)) if self._renumbers else runs

    @property
    def _renumbers(self) -> bool:
        """Whether the next round is to keep this one's order, and not that of the input."""
        return not self.order.drops_duplicates

    def _sorted(self, parts: Iterator[Rows | Spilled], most: int | None = None) -> Iterator[Rows]:
        """`most` is the count of the bucket that these were dealt from, if any."""
        held, taken, size = [], [], 0
        for part in parts:
            taken.append(part)
            held.append(loaded(part))
            if (size := size + held[-1].size) > self.room and len(held) > 1:
                del part, held
                yield from self._dealt_again(chain(_popped(taken), parts), most)
                return
        if held:
            del part, taken
            yield self.order.arranged(Rows.joined([*_popped(held)]))

    def _dealt_again(self, parts: Iterator[Rows | Spilled], most: int | None) -> Iterator[Rows]:
        runs = []
        with Spill(self.sink) as spill:
            writer = RunWriter(spill, self.room, 0, renumbers=False)
            for part in parts:
                if isinstance(part, Spilled) and part.stop - part.start >= LEAST_PIECE:
                    runs.append(writer.run_of(part.load())._replace(rows=part))
                else:
                    writer.add(loaded(part))
            runs += (rewritten := writer.finish())
        count = sum(run.records for run in runs)
        if count == most:  # a few huge records, or hashes that are all the same
            rows = runs[0].load()
            for run in runs[1:]:
                rows = self.order.thinned(Rows.joined([rows, run.load()])).compacted()
            yield self.order.arranged(rows)
            remove_files(run.rows for run in rewritten)
            return
        whole = self._replace(order=replace(self.order, limit=None), is_local=True)
        deals = whole.deals(runs, self.room, self.room)
        dealt = [SpilledPieces(whole.pieces(deal), self.sink) for deal in deals]
        remove_files(run.rows for run in rewritten)
        for pieces in zip(*dealt, strict=True):
            yield from self._sorted((each.rows for each in pieces if each.rows), count)
        remove_files(each.file for each in dealt)

    def _bounds(self, runs: Sequence[Run], bucket_size: int) -> bytes | None:
        samples = [run.samples() for run in runs]
        rows = Rows.joined(samples)  # refuses keys of mixed kinds, however few the buckets
        most = min(max(self.room // LEAST_PIECE, FEWEST_BUCKETS), MOST_BUCKETS)
        size = sum(run.size for run in runs)
        count = -(-size // bucket_size)
        if self.is_local and size > most * self.room:
            count = isqrt(count) + 1  # each is dealt again anyway, so both deals get large pieces
        count = min(count, most)
        if count < 2 or len(rows) < 2:
            return None
        counts = list(map(len, samples))
        weights = np.repeat(np.divide([run.size for run in runs], counts), counts)
        indices = self.order.indices(rows)
        ends = np.cumsum(weights[indices])
        chosen = np.searchsorted(ends[:-2], np.arange(1, count) * (ends[-1] / count))
        return rows.take(indices[np.unique(chosen)]).dump()


def _popped(held: list[T]) -> Iterator[T]:
    held.reverse()
    while held:
        yield held.pop()
