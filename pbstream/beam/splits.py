"""From patterns to blocks: files are cut into splits, which a runner may divide further."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.io.restriction_trackers import OffsetRange, OffsetRestrictionTracker

from pbstream.core.block import Block
from pbstream.core.errors import RecordError
from pbstream.formats.framed.splitting import cut, is_splittable, probe, read_aligned
from pbstream.formats.opening import Split, read_splits
from pbstream.formats.options import ReadOptions
from pbstream.storage.inputs import Input


class File(NamedTuple):
    """`context` is whatever the reader needs to know of the whole source."""

    input: Input
    split_size: int
    context: Any = None


class Share(NamedTuple):
    """A split of a file. With no `stop`, it is a whole file that cannot be divided."""

    split: Split
    context: Any = None


def shares(file: File, options: ReadOptions) -> Iterator[Share]:
    whole = Split(file.input, probe(file.input, options))
    if not file.input.size or not is_splittable(file.input, whole.format):
        yield Share(whole, file.context)
        return
    splits = list(cut(whole, options, file.split_size))
    guessed = splits[-1].guessed  # the first split must check its neighbour too
    for split in splits:
        stop = file.input.size if split.stop is None else split.stop
        yield Share(split._replace(stop=stop, guessed=guessed), file.context)


class _Ranges(beam.RestrictionProvider):  # type: ignore[misc]
    def initial_restriction(self, share: Share) -> OffsetRange:
        split = share.split
        return OffsetRange(0, 1) if split.stop is None else OffsetRange(split.start, split.stop)

    def create_tracker(self, restriction: OffsetRange) -> OffsetRestrictionTracker:
        return OffsetRestrictionTracker(restriction)

    def restriction_size(self, share: Share, restriction: OffsetRange) -> int:
        is_whole = share.split.stop is None
        return int(restriction.size() * (share.split.input.size if is_whole else 1))


class ReadShare(beam.DoFn):  # type: ignore[misc]
    """Gives `(block or fault, context)` for what starts within the restriction.

    A range that the runner has split off is reached by reading from its split's start. That is
    quick beside Beam's work on each element, and guesses nothing.
    """

    def __init__(self, options: ReadOptions, recover: bool) -> None:
        super().__init__()
        self._options = options
        self._recover = recover

    def process(
        self,
        share: Share,
        tracker: Any = beam.DoFn.RestrictionParam(_Ranges()),  # noqa: B008
    ) -> Iterator[Any]:
        split = share.split
        if split.stop is not None:
            items = _claimed(read_aligned(split, self._options, self._recover), tracker)
        elif tracker.try_claim(tracker.current_restriction().start):
            items = read_splits([split], self._options, self._recover)
        else:
            return
        with closing(items):
            for item in items:
                if isinstance(item, RecordError) and not self._recover:
                    raise item
                yield item, share.context


def _claimed(items: Generator[Block | RecordError], tracker: Any) -> Generator[Block | RecordError]:
    """One claim a block. After a failed claim the stop is final, so the block is cut there."""
    start = tracker.current_restriction().start
    claimed = start - 1
    with closing(items):
        for item in items:
            last = _offsets(item)[-1]
            if last < start:
                continue
            is_inside = last <= claimed or tracker.try_claim(last)
            claimed = max(claimed, last)
            if isinstance(item, Block):
                stop = last + 1 if is_inside else tracker.current_restriction().stop
                first, end = (bisect_left(_offsets(item), edge) for edge in (start, stop))
                if first < end:
                    yield item if end - first == len(item) else item.take(slice(first, end))
            elif is_inside:
                yield item
            if not is_inside:
                return
    tracker.try_claim(tracker.current_restriction().stop)


def _offsets(item: Block | RecordError) -> Any:
    if isinstance(item, RecordError):
        return [item.offset or 0]
    assert item.origin is not None
    return item.origin.offsets
