"""One worker's share of a source.

The files are laid end to end, and each share takes an equal stretch of their stored bytes. So at
most two files are held in part. Of one that can be entered midway, a share has the records that
start in its stretch. Any other is read whole, and its records are dealt out in proportion.

Shares depend on the files' sizes alone. Workers agree on them whatever their seeds, and whether or
not they see an index.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from fractions import Fraction
from functools import cache
from itertools import accumulate
from math import ceil

from pbstream.core.block import Position
from pbstream.formats.base import Deal, Split
from pbstream.formats.options import ReadOptions
from pbstream.formats.registry import format_of
from pbstream.reading.splits import whole_split
from pbstream.storage.inputs import Input

# To spare a second worker from decompressing a whole file, a share may be off by this part.
SLACK = Fraction(1, 40)


def share_of(inputs: Sequence[Input], options: ReadOptions, start: Position | None) -> list[Split]:
    """The splits of `options.shard` from `start` on, in the order of their files."""
    ends = list(accumulate((input.size or 0 for input in inputs), initial=0))
    whole = cache(lambda file: whole_split(inputs[file], options))

    def edge(low: Fraction, high: Fraction, index: int, count: int) -> Fraction:
        step = (high - low) / count
        at = low + index * step
        if not 0 < index < count or not step:
            return at
        file = bisect_right(ends, at) - 1
        nearest = min(ends[file : file + 2], key=lambda end: abs(end - at))
        is_near = 0 < abs(nearest - at) <= SLACK * step
        return Fraction(nearest) if is_near and not whole(file).stop else at

    low, high = Fraction(0), Fraction(ends[-1])
    index, count = options.shard or (0, 1)
    worker, workers = options.subshard
    for number, parts in (index, count), (worker, workers):
        low, high = edge(low, high, number, parts), edge(low, high, number + 1, parts)

    first = [input.name for input in inputs].index(start.path) if start else 0
    splits = []
    for file, input in list(enumerate(inputs))[first:]:
        if not input.size:  # a stream, of which each worker has its own copy
            at, part, hands = index * workers + worker, Fraction(1, count * workers), count
            stretch = at * part, (at + 1) * part
        elif ends[file] < high and low < ends[file + 1]:
            bounds = ((bound - ends[file]) / input.size for bound in (low, high))
            stretch = max(next(bounds), Fraction(0)), min(next(bounds), Fraction(1))
            hands = count if input.size == ends[-1] else 1
        else:
            continue
        resume = start if file == first else None
        if stretch[1] - stretch[0] == 1:
            splits.append(Split.of(input._replace(start=resume) if resume else input))
        else:
            splits.append(_part_of(whole(file), stretch, hands, resume, options))
    return splits


def _part_of(
    whole: Split,
    stretch: tuple[Fraction, Fraction],
    hands: int,
    resume: Position | None,
    options: ReadOptions,
) -> Split:
    low, high = (ceil(bound * (whole.stop or hands << 32)) for bound in stretch)
    if not whole.stop:
        return whole._replace(
            stop=None, deal=Deal(hands, low, high, resume.offset if resume else 0)
        )
    split = format_of(whole.layout).align(whole, low, high, options)
    if resume and resume.offset > split.start:
        return split._replace(start=resume.offset, index=resume.index, guessed=False)
    return split
