"""Lanes: the places at which a share is read at once, so that a shuffle draws on all of it.

The share's files are put in a random order, laid end to end in a ring, and cut into equal lanes.
A cut moves to a file's end if that is near, or if the file cannot be entered midway.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache
from itertools import accumulate, pairwise
from math import ceil
from random import Random
from typing import Any, TypeAlias

from pbstream.core.block import Block, Item
from pbstream.core.errors import RecordError
from pbstream.formats.base import Split
from pbstream.formats.options import ReadOptions
from pbstream.formats.registry import format_of
from pbstream.reading.shares import Stretch, going_on, part_of, span_of, stretches_of
from pbstream.reading.shuffle_kernel import rows_filling
from pbstream.reading.splits import read_splits, whole_split
from pbstream.steps.base import Findings
from pbstream.steps.chain import Chain
from pbstream.storage.download import fetching_ahead
from pbstream.storage.inputs import Input

Piece: TypeAlias = tuple[Block, int, int, int]
"""A block, a range of its rows, and the number of their file."""

SMALLEST_RECORD = 16
MOST_GROUPS = 256  # of a table's, among which its lanes' starts are chosen
LANE_BLOCK_SIZE = 1 << 18
# Small remote files are requested before their turn: so many by all lanes, of at most this size.
FILES_AHEAD, LARGEST_AHEAD = 32, 1 << 20


class Share:
    """The files that one worker reads of one source, and how to open a stretch of one.

    Args:
        first_file: The number of the first input among all that the scan has.
        splits: The only parts to read, one of each input, if an engine has chosen them.
    """

    def __init__(
        self,
        inputs: Sequence[Input],
        options: ReadOptions,
        recover: bool,
        first_file: int = 0,
        splits: Sequence[Split] | None = None,
    ) -> None:
        self.inputs, self.options, self.recover = inputs, options, recover
        self.first_file = first_file
        self.lane_options = replace(options, block_size=min(options.block_size, LANE_BLOCK_SIZE))
        self._splits = splits
        self._whole = cache(lambda file: whole_split(inputs[file], options))
        self._span = cache(lambda file: span_of(self._whole(file), options))
        self._entrances: dict[int, Callable[[int, int], Split]] = {}
        self.decoding = Chain([], options)

    def size_of(self, stretch: Stretch) -> int:
        stored = (self._splits or self.inputs)[stretch.file].size
        return max(1, ceil((stored or 0) * (stretch.high - stretch.low)))

    def lanes(self, count: int, random: Random | None) -> list[list[Stretch]]:
        """At most `count` lanes that together are the share. Without `random`, one, in order."""
        if self._splits is None:
            stretches = stretches_of(self.inputs, self.options, self._whole)
        else:
            stretches = list(map(Stretch, range(len(self._splits))))
        if random:
            random.shuffle(stretches)
        # Pipes are read one after another, as their writers may be waiting in turn.
        if not (random and stretches) or count == 1 or any(i.size is None for i in self.inputs):
            return [stretches]
        ends = list(accumulate(map(self.size_of, stretches), initial=0))
        total, options = ends[-1], self.options
        fits = total <= min(options.shuffle_bytes, options.shuffle_buffer * SMALLEST_RECORD)

        def settled(cut: int) -> int:
            number = bisect_right(ends, cut) - 1
            nearest = min(ends[number : number + 2], key=lambda end: abs(end - cut))
            first, last = ends[number : number + 2]
            # Looking into a file costs requests, which many files of like sizes do not need.
            is_one_of_many = 2 * len(stretches) >= count and (last - first) * count <= 3 * total
            is_near = 4 * count * abs(nearest - cut) <= total
            if fits or self._splits or is_one_of_many or is_near:
                return nearest % total
            entry = self._entry_near(stretches[number], Fraction(cut - first, last - first))
            return (nearest if entry is None else first + ceil(entry * (last - first))) % total

        def between(start: int, stop: int) -> Generator[Stretch]:
            for number in range(bisect_right(ends, start) - 1, bisect_right(ends, stop - 1)):
                stretch, (first, last) = stretches[number], ends[number : number + 2]
                if first < start or stop < last:
                    scale = Fraction(stretch.high - stretch.low, last - first)
                    low, high = max(start, first) - first, min(stop, last) - first
                    stretch = stretch._replace(
                        low=stretch.low + low * scale, high=stretch.low + high * scale
                    )
                yield stretch

        turn = random.randrange(total)
        cuts = sorted({settled((turn + lane * total) // count) for lane in range(count)})
        lanes = [list(between(*pair)) for pair in pairwise([*cuts, total])]
        lanes[-1] += between(0, cuts[0])
        return lanes

    def _entry_near(self, stretch: Stretch, part: Fraction) -> Fraction | None:
        """A part of a stretch near this one, at which its file can be entered, if any."""
        whole = self._whole(stretch.file)
        if not (whole.stop and self._span(stretch.file)):
            return None
        if not format_of(whole.layout).takes_schema:
            return part
        # A table is decoded from the start of a row group.
        groups = format_of(whole.layout).cut(whole, self.options, whole.size // MOST_GROUPS + 1)
        starts = (split.start for split in groups)
        length = stretch.high - stretch.low
        parts = ((Fraction(start, whole.stop) - stretch.low) / length for start in starts)
        inner = [each for each in parts if 0 < each < 1]
        return min([Fraction(0), *inner, Fraction(1)], key=lambda each: abs(each - part))

    def request(self, stretches: Sequence[Stretch]) -> None:
        """Start to fetch the small remote files among these."""
        inputs = (self.inputs[stretch.file] for stretch in stretches)
        small = [each for each in inputs if not each.is_local and (each.size or 0) <= LARGEST_AHEAD]
        if small:
            list(fetching_ahead([None, *small], lambda input: input))

    def split_of(self, stretch: Stretch, bounds: Sequence[Any] | None) -> Split:
        """The split for a stretch. Its `bounds`, if known, spare the search for its records."""
        if self._splits:
            return self._splits[stretch.file]
        if stretch.is_whole:
            return Split.of(self.inputs[stretch.file])
        whole = self._whole(stretch.file)
        if not (whole.stop and (span := self._span(stretch.file))):
            return part_of(whole, stretch, self.options)
        if bounds and bounds[1] is not None:  # they have no stop if it has been indexed since
            return whole._replace(start=bounds[0], stop=bounds[1])
        enter = format_of(whole.layout).entrances(whole, self.options)
        return self._entrances.setdefault(stretch.file, enter)(*stretch.keys(span, whole.stop))


class Lane:
    """Reads its stretches one after another, as many records at a time as it is asked for.

    Attributes:
        taken: The bytes that it has given.
        is_over: Whether it was asked for a record, and had none.
    """

    def __init__(self, share: Share, stretches: list[Stretch], lanes: int) -> None:
        self._share, self._stretches = share, stretches
        self._files_ahead = FILES_AHEAD // lanes
        self.size = sum(map(share.size_of, stretches)) or 1
        self.taken, self.is_over = 0, False
        # After the last record given: its stretch's number and bounds, and the next key and index.
        self._place: list[Any] = [0, None, 0, None]
        self._reading: tuple[int, list[Any]] = 0, []
        self._items: Generator[Item] | None = None
        self._block: Block | None = None
        self._row = 0

    @property
    def cursor(self) -> list[Any]:
        return [self.taken, self.is_over, *self._place]

    def go_to(self, cursor: Sequence[Any]) -> None:
        self.taken, self.is_over, *self._place = cursor

    def request(self) -> None:
        """Start to fetch its next files, if they are remote."""
        self._share.request(self._stretches[self._place[0] :][: self._files_ahead])

    def take(
        self, most: int, room: int, pieces: list[Piece]
    ) -> Generator[RecordError, None, tuple[int, int]]:
        """Add up to `most` records to `pieces`, until they fill `room` bytes.

        It yields the faults on its way, and returns the records' count and size.
        """
        count = size = 0
        while count < most and size < room:
            if (block := self._block) is None:
                self._items = self._items or self._read()
                if (item := next(self._items, None)) is None:
                    self.is_over = True
                    break
                if isinstance(item, RecordError):
                    yield item
                elif len(item):
                    self._block, self._row = item, 0
                continue
            stop, filled = rows_filling(block, self._row, most - count, room - size)
            file = self._share.first_file + self._stretches[self._reading[0]].file
            pieces.append((block, self._row, stop, file))
            count, size, self.taken = count + stop - self._row, size + filled, self.taken + filled
            _, index, key = block.position_after(stop - 1)
            self._place = [*self._reading, key, index]
            self._block, self._row = None if stop == len(block) else block, stop
        return count, size

    def close(self) -> None:
        if self._items:
            self._items.close()

    def _read(self) -> Generator[Item]:
        share, (first, bounds, key, index) = self._share, self._place
        for number in range(first, len(self._stretches)):
            share.request(self._stretches[(due := number + self._files_ahead) : due + 1])
            split = share.split_of(self._stretches[number], bounds)
            self._reading = number, [split.start, split.stop]
            if bounds:
                split, bounds = going_on(split, key, index), None
            for item in read_splits([split], share.lane_options, share.recover):
                may_decode = isinstance(item, Block) and item.framing and not item.has_frames
                for each in share.decoding.run(item, Findings()) if may_decode else [item]:
                    yield each.compacted() if isinstance(each, Block) else each
