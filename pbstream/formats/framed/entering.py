"""Enter one uncompressed file at many places, for a reader that keeps them all open.

Reading from a guessed start holds records until the guess is proved, which is too much memory for
so many. So each start is found or proved here, before its split is read.
"""

from __future__ import annotations

from array import array
from bisect import bisect_left
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache, cached_property, partial

from pbstream.core.block import Block
from pbstream.core.errors import RecordError
from pbstream.formats.base import Split
from pbstream.formats.framed.guessing import PROOF_SIZE, read_guessed
from pbstream.formats.framed.index import fresh_edges
from pbstream.formats.framed.lengths import record_ends
from pbstream.formats.framed.splitting import by_edges, can_guess, guess_start, true_start
from pbstream.formats.options import ReadOptions

LONGEST_WALK = PROOF_SIZE


class Entrances:
    """Ask for splits in the order of their starts: each walk goes on from the one before."""

    def __init__(self, whole: Split, options: ReadOptions) -> None:
        self._whole = self._known = whole
        self._options = replace(options, meter=None)
        self._guess = cache(partial(guess_start, whole.input))

    def split(self, start: int, stop: int) -> Split:
        """For the records that start from byte `start` up to byte `stop`."""
        whole = self._whole
        if edges := self._edges:
            return by_edges(whole._replace(start=start, stop=stop), edges)
        if self._can_guess:  # as `align` does, so that one split alone has a damaged header
            start, stop = (bound and self._guess(bound) for bound in (start, stop))
        if not start:
            return whole._replace(stop=stop)
        known = self._known if self._known.start <= start else whole
        if start - known.start > LONGEST_WALK and self._can_guess:
            guess = whole._replace(start=start, index=None, guessed=True)
            if self._is_true(guess):
                return guess._replace(stop=stop, guessed=False)
        self._known = self._walked(known, start)
        return self._known._replace(stop=stop)

    @cached_property
    def _edges(self) -> array[int] | None:
        return fresh_edges(self._whole)

    @cached_property
    def _can_guess(self) -> bool:
        return can_guess(self._whole, self._options)

    def _is_true(self, guess: Split) -> bool:
        first = guess._replace(stop=guess.start + 1)
        with closing(read_guessed(first, self._options, False)) as items:
            return guess.start == guess.input.size or isinstance(next(items, None), Block)

    def _walked(self, known: Split, start: int) -> Split:
        """`known`, moved on to the first record at or after `start`."""
        index = known.index or 0
        with suppress(RecordError):  # only the full reader can pass damage
            for ends in record_ends(known._replace(stop=start), self._options):
                if (row := bisect_left(ends, start)) < len(ends):
                    number = None if known.index is None else index + row + 1
                    return known._replace(start=ends[row], index=number)
                index += len(ends)
        return true_start(known._replace(start=start), known, self._options)
