"""A job as stages, for a cluster's engine that can group small items and call a function on them.

Start from `StagedJob.begin`. For each of its `stages`, group the items by the stage's `key` and
`run` each group, anywhere and as often as need be. What is left is the shards to build and a
`Summary`, or else an `Error`. A refusal is passed on as an item, as a retry would only repeat it.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, islice
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar
from zlib import crc32

from pbstream.core.errors import Error, RecordError, raise_error, worker_note
from pbstream.jobs.dead_letters import dump_error, load_error
from pbstream.jobs.exchange.output import RowWriter
from pbstream.jobs.exchange.rounds import Deal, Piece
from pbstream.jobs.exchange.runs import Run
from pbstream.jobs.ledger import Ledger
from pbstream.jobs.plan import JobPlan, Learnt
from pbstream.jobs.planning import Task, split_size
from pbstream.jobs.processing import Outcome
from pbstream.jobs.tally import Tally
from pbstream.reading.sources import Source
from pbstream.storage.inputs import Input
from pbstream.writing.parts import Part

T = TypeVar("T")

SPLITS_IN_BATCH = 8
MOST_FILES_IN_BATCH = 1024
LEAST_SHARE = 1 << 20
# The key of the items that a stage does not share out.
ASIDE = -1


class Stage(NamedTuple):
    """It shares out the items of the class `takes` by their `place`, and passes the others on.

    With no `takes`, its step is given all the items at once.
    """

    name: str
    step: Callable[..., Iterator[Any]]
    takes: type[Any] | None = None

    def key(self, item: Any) -> int:
        return int(item.place) if self.takes and isinstance(item, self.takes) else ASIDE


class _Batch(NamedTuple):
    """Files for one worker to plan."""

    place: int
    learnt: Learnt
    inputs: list[Input]
    split_size: int


class _Work(NamedTuple):
    order: tuple[int, int]
    learnt: Learnt
    task: Task
    outcome: Outcome | None = None

    @property
    def place(self) -> int:
        return crc32(ascii(self.order).encode())


class _Books(NamedTuple):
    """The job so far, and how many records have `entered` the round in hand."""

    learnt: Learnt
    tally: Tally
    entered: int


class _Dealing(NamedTuple):
    """Only the first deal has `learnt`, which is enough for it to reach every bucket."""

    place: int
    deal: Deal
    learnt: Learnt | None


class _Dealt(NamedTuple):
    place: int
    piece: Piece
    learnt: Learnt | None


class _Bucket(NamedTuple):
    place: int
    runs: list[Run]
    parts: list[Part]


class StagedJob:
    """It pickles. Each copy sets the user's function up once.

    Args:
        plan, on_error: Both pickled. The plan has a `run`.
        workers: How many to plan for.
    """

    def __init__(self, plan: bytes, on_error: bytes, workers: int) -> None:
        self._packed, self._on_error, self._workers = plan, on_error, workers
        self._known: JobPlan | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return StagedJob, (self._packed, self._on_error, self._workers)

    @staticmethod
    def stages(plan: JobPlan) -> Iterator[Stage]:
        yield Stage("Plan", StagedJob._tasks, _Batch)
        yield Stage("Process", StagedJob._process, _Work)
        yield Stage("Settle", StagedJob._settle)
        for number, round in enumerate(plan.rounds):
            name = round.order.phase.title().replace(" ", "")
            yield Stage(f"{name}Deal", partial(StagedJob._deal, number=number), _Dealing)
            yield Stage(f"{name}Order", partial(StagedJob._order, number=number), _Dealt)
            yield Stage(f"{name}Count", partial(StagedJob._count, number=number))

    def begin(
        self, source: Source, size: int | None, on_inputs: Callable[[list[Input]], object]
    ) -> list[Any]:
        """The first items. `size` is the bytes in a split, if the user has chosen it."""
        return _listed(self._begin(source, size, on_inputs))

    def run(self, stage: Stage, key: int, items: Iterable[Any]) -> Iterable[Any]:
        if stage.takes:
            return items if key == ASIDE else _listed(stage.step(self, items))
        items = list(items)
        if failures := _of(Error, items):
            return [min(failures, key=_position)]
        return _listed(stage.step(self, items))

    @cached_property
    def _plan(self) -> JobPlan:
        return JobPlan.unpack(self._packed)

    def _knowing(self, learnt: Learnt) -> JobPlan:
        if not self._known or self._known.learnt != learnt:
            self._known = self._plan.knowing(learnt)
        return self._known

    def _begin(
        self, source: Source, size: int | None, on_inputs: Callable[[list[Input]], object]
    ) -> Iterator[Any]:
        inputs, learnt = self._plan.begin(source)
        marks: Any = self._plan.sink.output
        if learnt.is_in_place and marks.read("commit"):  # Flink may begin a whole job again
            raise Error(
                f"{self._plan.sink.path}: the runner restarted this job after it had replaced its "
                "source. The output is complete: do not run the job again."
            )
        on_inputs(inputs)
        yield learnt  # for `_settle`, even if there is no input
        total = sum(input.size or 0 for input in inputs)
        size = size or split_size(total, workers=self._workers, parts_are_shards=True)
        for number, batch in enumerate(_batches(inputs, SPLITS_IN_BATCH * size)):
            yield _Batch(number, learnt, batch, size)

    def _tasks(self, batches: Iterable[_Batch]) -> Iterator[_Work]:
        for place, learnt, inputs, size in batches:
            for number, task in enumerate(self._knowing(learnt).tasks(inputs, size)):
                yield _Work((place, number), learnt, task)

    def _process(self, works: Iterable[_Work]) -> Iterator[_Work]:
        for work in works:
            plan = self._knowing(work.learnt)
            marks: Any = plan.sink.output
            if failure := marks.read("failure"):
                raise load_error(failure)
            outcome = _outcome(plan, work.task, plan.scan.policy.limit)
            try:
                Ledger(plan, raise_error).raise_if_real(work.task, outcome)
            except RecordError as error:
                marks.write("failure", dump_error(error))  # spares the tasks yet to start
                raise
            yield work._replace(outcome=outcome)

    def _settle(self, items: list[Any]) -> Iterator[Any]:
        """Go through the outcomes in order, and redo what false starts have spoilt."""
        works = sorted(_of(_Work, items), key=attrgetter("order"))
        plan = self._knowing(_of(Learnt, items)[0])
        with Ledger(plan, plan.faults(pickle.loads(self._on_error)).report) as ledger:
            for _, _, task, outcome in works:
                assert outcome is not None
                if ledger.room == 0:
                    break
                if again := ledger.redo(task, outcome):
                    task, outcome = again, _outcome(plan, again, ledger.room)
                ledger.accept(task, outcome)
            inputs = dict.fromkeys(split.input for work in works for split in work.task.splits)
            tally, runs = ledger.settle(list(inputs))
        yield from self._next_work(plan, tally, runs, 0)

    def _next_work(
        self, plan: JobPlan, tally: Tally, runs: list[Run], number: int
    ) -> Iterator[Any]:
        """The work of the round of this number, or after the last round the shards."""
        if number == len(plan.rounds):
            yield from tally.lay_out(plan.sink)
            yield tally.summary
            return
        share = max(sum(run.size for run in runs) // (4 * self._workers), LEAST_SHARE)
        yield _Books(plan.learnt, tally, sum(run.records for run in runs))
        for deal in plan.rounds[number].deals(runs, share, share):
            yield _Dealing(deal.number, deal, None if deal.number else plan.learnt)

    def _deal(self, dealings: Iterable[_Dealing], number: int) -> Iterator[_Dealt]:
        for _, deal, learnt in dealings:
            for bucket, piece in enumerate(self._plan.rounds[number].pieces(deal)):
                yield _Dealt(bucket, piece, learnt)

    def _order(self, dealt: Iterable[_Dealt], number: int) -> Iterator[_Bucket]:
        round, bucket, learnt = self._plan.rounds[number], 0, None

        def pieces() -> Iterator[Piece]:
            nonlocal bucket, learnt
            for each in dealt:
                bucket, learnt = each.place, learnt or each.learnt
                yield each.piece

        if number < len(self._plan.rounds) - 1:
            runs = round.runs(pieces())
            yield _Bucket(bucket, runs, [])
            return
        ordered = round.ordered(pieces())
        first = list(islice(ordered, 1))  # by now every piece has come
        if not learnt:  # the first deal failed, and its error is on its way
            return
        with RowWriter(self._knowing(learnt).sink) as writer:
            for rows in chain(first, ordered):
                writer.write(rows)
            yield _Bucket(bucket, [], writer.finish())

    def _count(self, items: list[Any], number: int) -> Iterator[Any]:
        learnt, tally, entered = _of(_Books, items)[0]
        buckets = sorted(_of(_Bucket, items), key=attrgetter("place"))
        plan = self._knowing(learnt)
        round = plan.rounds[number]
        runs = round.for_next([run for bucket in buckets for run in bucket.runs])
        parts = [part for bucket in buckets for part in bucket.parts]
        tally = replace(tally, parts=parts)  # a retry may be given the same item
        left = sum(run.records for run in runs) + sum(part.records for part in parts)
        tally.count_round(round.order, entered, left)
        yield from self._next_work(plan, tally, runs, number + 1)


def _of(kind: type[T], items: Iterable[object]) -> list[T]:
    return [item for item in items if isinstance(item, kind)]


def _listed(results: Iterator[Any]) -> list[Any]:
    try:
        return list(results)
    except Error as error:
        return [_with_traceback(error)]


def _batches(inputs: list[Input], size: int) -> Iterator[list[Input]]:
    start = filled = 0
    for stop, input in enumerate(inputs, 1):
        filled += input.size or 0
        if filled >= size or stop in (len(inputs), start + MOST_FILES_IN_BATCH):
            yield inputs[start:stop]
            start, filled = stop, 0


def _outcome(plan: JobPlan, task: Task, limit: int | None) -> Outcome:
    outcome = plan.run(task, limit)
    if outcome.failure:
        _with_traceback(outcome.failure)
    return outcome


def _with_traceback(error: Error) -> Error:
    """A cause does not survive pickling, and with it would go the line in the user's function."""
    if isinstance(error, RecordError) and error.__cause__:
        error.add_note(worker_note(error.__cause__))
        error.__cause__ = None
    return error


def _position(error: Error) -> tuple[str, int]:
    return getattr(error, "path", None) or "", getattr(error, "offset", None) or 0
