"""Read large local files on several threads, each of which reads and checks a range of its own.

A range's bytes then stay in one core's cache from the read to the last step.
"""

from __future__ import annotations

from collections.abc import Generator, Iterable
from dataclasses import replace
from itertools import groupby
from typing import TypeVar

from pbstream.core.block import UNKNOWN, Block, Item
from pbstream.core.block_kernel import shifted
from pbstream.formats.base import Split
from pbstream.formats.opening import Reading
from pbstream.formats.options import ReadOptions
from pbstream.formats.registry import format_of
from pbstream.reading.splits import read_splits, splits_of, whole_split

RANGE_SIZE = 2 << 20
FEWEST_RANGES = 4

AnyItem = TypeVar("AnyItem", bound=Item)


class Reach:
    """Tracks the end of the splits read so far. A guessed start is true only if it equals that."""

    def __init__(self) -> None:
        self.end: Split | None = None  # a split that starts there

    def corrected(self, split: Split) -> Split | None:
        """The split to read in place of this one, if its start has proved false."""
        if not (split.guessed and self.end and self.end.start != split.start):
            return None
        return split._replace(start=self.end.start, index=self.end.index, guessed=False)

    def take_in(self, split: Split, end_offset: int, end_index: int | None) -> int | None:
        """Move past a split that was read `unchecked`. Returns what to add to its indices."""
        base = self.end.index if split.guessed and self.end else 0
        index = None if base is None or end_index is None else base + end_index
        self.end = split._replace(start=end_offset, index=index)
        return base


def unchecked(split: Split) -> Split:
    """For a reader whose bounds a `Reach` checks. After a guess, indices count from its start."""
    index = 0 if split.guessed else split.index
    return split._replace(index=index, guessed=False, stop_guessed=False)


def rebased(item: AnyItem, base: int | None) -> AnyItem:
    if not isinstance(item, Block):
        item.index = None if base is None or item.index is None else base + item.index
    elif item.origin and base != 0:
        indices = shifted(item.origin.indices, UNKNOWN if base is None else base)
        item.origin = item.origin._replace(indices=indices)
    return item


def items_or_ranges(
    splits: Iterable[Split], options: ReadOptions, recover: bool
) -> Generator[Item | Split]:
    """As `read_splits`, but with ranges for others to read in place of each file that suits."""

    def suits(split: Split) -> bool:
        input = split.input
        is_large = input.is_local and split.size >= FEWEST_RANGES * RANGE_SIZE
        # A range is held whole, and `splits_of` does not cut a shard with a stated length.
        if not is_large or input.stated or split != Split.of(input):
            return False
        whole = whole_split(input, options)
        return whole.is_plain and format_of(whole.layout).is_cut_cheaply

    for is_suited, run in groupby(splits, suits):
        if not is_suited:
            yield from read_splits(run, options, recover)
        for split in run if is_suited else ():
            yield from splits_of(split, options, RANGE_SIZE)


def read_range(
    split: Split, options: ReadOptions, recover: bool
) -> tuple[list[Item], int, int | None]:
    """Its items, and the offset and index at which it ended."""
    options = replace(options, block_size=2 * RANGE_SIZE, meter=None)
    with Reading(unchecked(split), options, recover=recover) as reading:
        return list(reading), reading.offset, reading.index
