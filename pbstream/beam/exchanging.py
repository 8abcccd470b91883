"""The rounds of a job's exchange. Blocks of records go through the runner's own shuffle."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple

import apache_beam as beam

from pbstream.beam.job_steps import JobStep, Setting
from pbstream.beam.plumbing import Gather, Spread, members
from pbstream.core.errors import Error
from pbstream.jobs.exchange.output import RowWriter
from pbstream.jobs.exchange.rounds import Deal, Piece
from pbstream.jobs.exchange.runs import Run
from pbstream.jobs.plan import JobPlan, Learnt
from pbstream.jobs.tally import Tally
from pbstream.writing.parts import Part
from pbstream.writing.sink import Sink

LEAST_SHARE = 1 << 20
# The key of the elements that only pass through a round.
ASIDE = -1


class Exchange(beam.PTransform):  # type: ignore[misc]
    """The round of this number. It takes and gives what `next_work` gives, and any sinks."""

    def __init__(self, setting: Setting, number: int) -> None:
        super().__init__()
        self._arguments = setting, number

    def expand(self, items: beam.PCollection) -> beam.PCollection:
        return (
            items
            | "SpreadDeals" >> Spread(_deal_number)
            | "Deal" >> beam.ParDo(_Deal(*self._arguments))
            | "ByBucket" >> beam.Map(_keyed).with_output_types(tuple[int, Any])
            | "Shuffle" >> beam.GroupByKey()
            | "Order" >> beam.ParDo(_Order(*self._arguments))
            | "AwaitBuckets" >> Gather()
            | "Count" >> beam.ParDo(_Count(*self._arguments))
        )


def next_work(
    plan: JobPlan, tally: Tally, runs: list[Run], number: int, workers: int
) -> Iterator[Any]:
    """The work of the round of this number, or after the last round what `Publish` takes."""
    if number == len(plan.rounds):
        yield from tally.lay_out(plan.sink)
        yield tally.summary
        return
    share = max(sum(run.size for run in runs) // (4 * workers), LEAST_SHARE)
    yield _Books(plan.learnt, tally, sum(run.records for run in runs))
    for deal in plan.rounds[number].deals(runs, share, share):
        yield _Dealing(deal, None if deal.number else plan.learnt)


class _Books(NamedTuple):
    learnt: Learnt
    tally: Tally
    entered: int


class _Dealing(NamedTuple):
    """Only the first deal has `learnt`, which is enough for it to reach every bucket."""

    deal: Deal
    learnt: Learnt | None


class _Dealt(NamedTuple):
    bucket: int
    piece: Piece
    learnt: Learnt | None


class _Bucket(NamedTuple):
    number: int
    runs: list[Run]
    parts: list[Part]


def _deal_number(item: Any) -> object:
    return item.deal.number if isinstance(item, _Dealing) else None


def _keyed(item: Any) -> tuple[int, Any]:
    return item.bucket if isinstance(item, _Dealt) else ASIDE, item


class _RoundStep(JobStep):
    def __init__(self, setting: Setting, number: int) -> None:
        super().__init__(setting)
        self._number = number


class _Deal(_RoundStep):
    def step(self, item: Any) -> Iterator[Any]:
        if not isinstance(item, _Dealing):
            yield item
            return
        for bucket, piece in enumerate(self._plan.rounds[self._number].pieces(item.deal)):
            yield _Dealt(bucket, piece, item.learnt)


class _Order(_RoundStep):
    def step(self, group: Any) -> Iterator[Any]:
        bucket, items = group
        if bucket == ASIDE:
            yield from items
            return
        rounds, learnt = self._plan.rounds, list[Learnt]()

        def pieces() -> Iterator[Piece]:
            for item in items:
                learnt.extend(filter(None, [item.learnt]))
                yield item.piece

        if self._number < len(rounds) - 1:
            yield _Bucket(bucket, rounds[self._number].runs(pieces()), [])
            return
        ordered = rounds[self._number].ordered(pieces())
        first = list(islice(ordered, 1))  # by now every piece has come
        if not learnt:  # the first deal failed, and its error is on its way
            return
        with RowWriter(self._knowing(learnt[0]).sink) as writer:
            for rows in chain(first, ordered):
                writer.write(rows)
            yield _Bucket(bucket, [], writer.finish())


class _Count(_RoundStep):
    def process(self, group: Any) -> Any:
        items = members(group)
        return [*(item for item in items if isinstance(item, Sink)), *super().process(items)]

    def step(self, items: list[Any]) -> Iterator[Any]:
        if failures := [item for item in items if isinstance(item, Error)]:
            raise failures[0]
        learnt, tally, entered = next(item for item in items if isinstance(item, _Books))
        buckets = sorted(
            (item for item in items if isinstance(item, _Bucket)), key=lambda b: b.number
        )
        plan = self._knowing(learnt)
        round = plan.rounds[self._number]
        runs = round.for_next([run for bucket in buckets for run in bucket.runs])
        parts = [part for bucket in buckets for part in bucket.parts]
        tally = replace(tally, parts=parts)  # a retry may be given the same element
        left = sum(run.records for run in runs) + sum(part.records for part in parts)
        tally.count_round(round.order, entered, left)
        yield from next_work(plan, tally, runs, self._number + 1, self._setting.workers)
