"""One worker's share of a source.

The files are laid end to end, and each share takes an equal stretch of their stored bytes. So at
most two files are held in part. Of one that can be entered midway, a share has the records that
start in its stretch. The same goes for a compressed file with no index, which is read from its
start. A file with no `Format.span` is read whole, and its records are dealt out in proportion.

Workers agree on shares whatever their seeds, and whether or not they see a file's index.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache
from itertools import accumulate
from math import ceil
from typing import NamedTuple

from pbstream.core.block import Position
from pbstream.formats.base import Deal, Split
from pbstream.formats.options import ReadOptions
from pbstream.formats.registry import format_of
from pbstream.framing.frames import UNLIMITED
from pbstream.reading.splits import whole_split
from pbstream.storage.inputs import Input

# To spare a second worker from decompressing a whole file, a share may be off by this part.
SLACK = Fraction(1, 40)


class Stretch(NamedTuple):
    """A part of the file with this number, between two fractions of it. See `Deal` for `hands`."""

    file: int
    low: Fraction | int = 0
    high: Fraction | int = 1
    hands: int = 1

    @property
    def is_whole(self) -> bool:
        return self.high - self.low == 1

    def keys(self, span: int, end: int) -> tuple[int, int]:
        """Its part of the keys below `span`. The last stretch of a file goes on to `end`."""
        return ceil(self.low * span), end if self.high == 1 else ceil(self.high * span)


def share_of(inputs: Sequence[Input], options: ReadOptions, start: Position | None) -> list[Split]:
    """The splits of `options.shard` from `start` on, in the order of their files."""
    whole = cache(lambda file: whole_split(inputs[file], options))
    first = _input_with(start, inputs) if start else 0
    splits = []
    for stretch in stretches_of(inputs, options, whole):
        input, resume = inputs[stretch.file], start if stretch.file == first else None
        if stretch.file < first:
            continue
        if stretch.is_whole:
            splits.append(Split.of(input._replace(start=resume) if resume else input))
        else:
            split = part_of(whole(stretch.file), stretch, options)
            splits.append(going_on(split, resume.offset, resume.index) if resume else split)
    return splits


def _input_with(start: Position, inputs: Sequence[Input]) -> int:
    """Several slices may be of one file."""
    named = [file for file, input in enumerate(inputs) if input.name == start.path]
    for file in named:
        if (stated := inputs[file].stated) and stated.first <= (start.index or 0) <= stated.stop:
            return file
    return named[0]


def stretches_of(
    inputs: Sequence[Input], options: ReadOptions, whole: Callable[[int], Split]
) -> list[Stretch]:
    """What `options.shard` has of each file. `whole` gives a file's `whole_split`."""
    index, count = options.shard or (0, 1)
    worker, workers = options.subshard
    if count * workers == 1:
        return list(map(Stretch, range(len(inputs))))
    ends = list(accumulate((input.weight for input in inputs), initial=0))

    def edge(low: Fraction, high: Fraction, index: int, count: int) -> Fraction:
        step = (high - low) / count
        at = low + index * step
        if not 0 < index < count or not step:
            return at
        file = bisect_right(ends, at) - 1
        nearest = min(ends[file : file + 2], key=lambda end: abs(end - at))
        is_near = 0 < abs(nearest - at) <= SLACK * step
        return Fraction(nearest) if is_near and not whole(file).enters_unaided else at

    low, high = Fraction(0), Fraction(ends[-1])
    for number, parts in (index, count), (worker, workers):
        low, high = edge(low, high, number, parts), edge(low, high, number + 1, parts)

    stretches = []
    for file, input in enumerate(inputs):
        if not input.size:  # a stream, of which each worker has its own copy
            at, part = index * workers + worker, Fraction(1, count * workers)
            stretches.append(Stretch(file, at * part, (at + 1) * part, count))
        elif ends[file] < high and low < ends[file + 1]:
            start, stop = ((bound - ends[file]) / input.weight for bound in (low, high))
            hands = count if input.weight == ends[-1] else 1
            stretches.append(Stretch(file, max(start, Fraction(0)), min(stop, Fraction(1)), hands))
    return stretches


def part_of(whole: Split, stretch: Stretch, options: ReadOptions) -> Split:
    """The split for a stretch of a file that is not all of it."""
    if not (span := span_of(whole, options)):
        points = stretch.hands << 32
        return whole._replace(stop=None, deal=Deal(stretch.hands, *stretch.keys(points, points)))
    if not whole.stop:
        return whole._replace(deal=Deal(0, *stretch.keys(span, UNLIMITED)))
    return format_of(whole.layout).align(whole, *stretch.keys(span, whole.stop), options)


def span_of(whole: Split, options: ReadOptions) -> int | None:
    return format_of(whole.layout).span(whole, options)


def going_on(split: Split, key: int, index: int | None) -> Split:
    """What is left of `split` from the record with this key and number on."""
    if split.deal:
        return split._replace(deal=split.deal._replace(first_key=key))
    return split._replace(start=key, index=index, guessed=False) if key > split.start else split
