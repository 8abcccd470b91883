"""From patterns to blocks: files are cut into splits, which a runner may divide further."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.io.restriction_trackers import OffsetRange, OffsetRestrictionTracker

from pbstream.core.block import Block, Item
from pbstream.core.errors import RecordError
from pbstream.core.faults import Faults
from pbstream.formats.base import Split
from pbstream.reading.scan import Scan
from pbstream.reading.splits import splits_of


class Work(NamedTuple):
    """A split, the stored bytes that its parts should have, and what is known of its source."""

    split: Split
    size: int = 0
    context: Any = None


def divided(work: Work, scan: Scan) -> Iterator[Work]:
    return (work._replace(split=each) for each in splits_of(work.split, scan.reading, work.size))


class _Ranges(beam.RestrictionProvider):  # type: ignore[misc]
    """A range of keys. A split with no `stop` is a whole file that cannot be divided."""

    def initial_restriction(self, work: Work) -> OffsetRange:
        split = work.split
        return OffsetRange(0, 1) if split.stop is None else OffsetRange(split.start, split.stop)

    def create_tracker(self, restriction: OffsetRange) -> OffsetRestrictionTracker:
        return OffsetRestrictionTracker(restriction)

    def restriction_size(self, work: Work, restriction: OffsetRange) -> int:
        whole = self.initial_restriction(work).size()
        return int(restriction.size() * (work.split.size or whole) // (whole or 1))


class ReadSplit(beam.DoFn):  # type: ignore[misc]
    """Gives `(block or fault, context)` for what starts within the restriction.

    A range that the runner has split off is reached by reading from its split's start. That is
    quick beside Beam's work on each element, and guesses nothing.
    """

    def __init__(self, scan: Scan) -> None:
        super().__init__()
        self._scan = scan

    def process(
        self,
        work: Work,
        tracker: Any = beam.DoFn.RestrictionParam(_Ranges()),  # noqa: B008
    ) -> Iterator[Any]:
        recover = Faults(self._scan.policy.on_error).skips
        items = self._scan.items([work.split], recover, self._scan.reading)
        if work.split.stop is not None:
            items = _claimed(items, tracker)
        elif not tracker.try_claim(tracker.current_restriction().start):
            return
        with closing(items):
            for item in items:
                if isinstance(item, RecordError) and not recover:
                    raise item
                yield item, work.context


def _claimed(items: Generator[Item], tracker: Any) -> Generator[Item]:
    """One claim a block. After a failed claim the stop is final, so the block is cut there."""
    start = tracker.current_restriction().start
    claimed = start - 1
    with closing(items):
        for item in items:
            last = item.key if isinstance(item, RecordError) else item.keys[-1]
            if last < start:
                continue
            is_inside = last <= claimed or tracker.try_claim(last)
            claimed = max(claimed, last)
            if isinstance(item, Block):
                if own := item.between(
                    start, None if is_inside else tracker.current_restriction().stop
                ):
                    yield own
            elif is_inside:
                yield item
            if not is_inside:
                return
    tracker.try_claim(tracker.current_restriction().stop)
