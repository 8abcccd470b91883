"""`Convert`: the steps of `convert`, on any runner. Records are shuffled only to be reordered."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import apache_beam as beam
import cloudpickle

from pbstream.beam.exchanging import Exchange, next_work
from pbstream.beam.filesystem import locate, portable_path, portable_paths
from pbstream.beam.job_steps import JobStep, Setting, with_traceback
from pbstream.beam.keywords import BeamJobKeywords, in_our_words
from pbstream.beam.plumbing import (
    Gather,
    Spread,
    count,
    members,
    report_lineage,
    shown,
    worker_count,
)
from pbstream.beam.publishing import Publish, summary_or_raise
from pbstream.beam.shipping import packed_for_workers
from pbstream.core.checks import check_count
from pbstream.core.errors import Error, RecordError, option, raise_error
from pbstream.core.keywords import public
from pbstream.core.summary import Summary
from pbstream.jobs.dead_letters import dump_error, load_error
from pbstream.jobs.ledger import Ledger
from pbstream.jobs.plan import JobPlan, Learnt
from pbstream.jobs.planning import Task, split_size
from pbstream.jobs.processing import Outcome
from pbstream.storage.inputs import Input
from pbstream.storage.locating import path_text, target_locator
from pbstream.storage.names import Name
from pbstream.storage.output import unique_name

if TYPE_CHECKING:
    from google.protobuf.message import Message

SPLITS_IN_BATCH = 8
MOST_FILES_IN_BATCH = 1024


class Convert(beam.PTransform):  # type: ignore[misc]
    """Filter, transform and re-encode files, in order. Gives a PCollection of one `Summary`.

    It starts a pipeline and needs bounded input. The output appears whole or not at all.

    Args:
        source: A path, glob, folder, shard set or URL, or a list of them.
        target: A path, shard set or URL. With `@*`, nothing is copied to make the shards.
        message_type: The records' class: any class, even one that workers cannot import.
        jobs: How many workers to plan for. It sets the splits' size, and on Dask is the most that
            work at once. The default is 16, or `--direct_num_workers`.
        split_size: The bytes of input in a split, in place of what `jobs` leads to.
        on_error: As in `convert`. A function is called on one worker, after the records are done.
        options: The others are those of `convert`.
    """

    @public
    def __init__(
        self,
        source: Any,
        target: Any,
        message_type: type[Message] | None = None,
        **options: Unpack[BeamJobKeywords],
    ) -> None:
        super().__init__()
        given = in_our_words(options)
        self._jobs, self._split_size = given.pop("jobs", None), given.pop("split_size", None)
        check_count("jobs", self._jobs, 1)
        check_count("split_size", self._split_size, 1)
        self._sources, target = portable_paths(source), portable_path(target)
        self.target = path_text(target)
        self.locator = target_locator(target, self._sources, given, locate)
        if given.get("dead_letter") is not None:
            given["dead_letter"] = portable_path(given["dead_letter"])
            letters = Name.parse(path_text(given["dead_letter"]))
            if letters.work_folder == Name.parse(self.target).work_folder:
                raise Error(f"{option('dead_letter')} names the target: name another file")
        self._new_plan = partial(JobPlan, target, message_type, given, locate, source=self._sources)
        self._plan = self._new_plan("")
        self._plan.check()  # a bad option fails before the job is sent
        self._plan.pack()
        self._functions = [given.get(name) for name in ("where", "map", "map_batches", "on_error")]
        self._on_error = given.get("on_error", "raise")
        self._shown = shown(
            source=self._sources, target=self.target, message_type=message_type, **given
        )

    def display_data(self) -> dict[str, Any]:
        return self._shown

    def clear_up(self) -> None:
        """Remove the temporary files of a job that is known to have stopped part of the way."""
        with suppress(Error, OSError):
            self._plan.close(failed=True)

    def expand(self, begin: Any) -> beam.PCollection:
        return self.result(begin) | "Report" >> beam.Map(report)

    def _pack(self) -> tuple[bytes, bytes]:
        return self._plan.pack(), cloudpickle.dumps(self._on_error)

    def result(self, begin: Any) -> beam.PCollection:
        """The steps, up to a PCollection that holds the `Summary` or else the `Error`."""
        workers = self._jobs or worker_count(begin.pipeline)
        self._plan = self._new_plan(unique_name())
        plan, on_error = packed_for_workers(self._pack, self._functions, begin.pipeline)
        setting = Setting(plan, on_error, self._shown, workers)
        items = (
            begin
            # Dask never has more partitions than the first step has elements.
            | "Lanes" >> beam.Create(range(workers), reshuffle=False)
            | "Begin" >> beam.ParDo(_Begin(setting, self._sources, self._split_size))
            | "SpreadFiles" >> Spread(_place)
            | "Plan" >> beam.ParDo(_Plan(setting))
            | "SpreadTasks" >> Spread(_place)
            | "Process" >> beam.ParDo(_Process(setting))
            | "AwaitTasks" >> Gather()
            | "Settle" >> beam.ParDo(_Settle(setting))
        )
        for number, round in enumerate(self._plan.rounds):
            items |= round.order.phase.title().replace(" ", "") >> Exchange(setting, number)
        return items | Publish()


def report(result: Any) -> Summary:
    """Raise a failure, or count a summary."""
    summary = summary_or_raise(result)
    count(**summary.counts)
    return summary


class _Batch(NamedTuple):
    """Files for one worker to plan."""

    place: tuple[int, ...]
    learnt: Learnt
    inputs: list[Input]
    split_size: int


class _Work(NamedTuple):
    place: tuple[int, ...]
    learnt: Learnt
    task: Task
    outcome: Outcome | None = None


def _place(item: Any) -> object:
    return getattr(item, "place", None)


def _outcome(plan: JobPlan, task: Task, limit: int | None) -> Outcome:
    outcome = plan.run(task, limit)
    if outcome.failure:
        with_traceback(outcome.failure)
    return outcome


class _Begin(JobStep):
    def __init__(self, setting: Setting, sources: list[str], size: int | None) -> None:
        super().__init__(setting)
        self._arguments = sources, size

    def step(self, lane: int) -> Iterator[Any]:
        if lane:
            return
        sources, size = self._arguments
        inputs, learnt = self._plan.begin(sources)
        marks: Any = self._plan.sink.output
        if learnt.is_in_place and marks.read("commit"):  # Flink may begin a whole job again
            raise Error(
                f"{self._plan.sink.path}: the runner restarted this job after it had replaced its "
                "source. The output is complete: do not run the job again."
            )
        report_lineage(inputs)
        yield learnt  # for `_Settle`, even if there is no input
        total = sum(input.size or 0 for input in inputs)
        size = size or split_size(total, workers=self._setting.workers, parts_are_shards=True)
        for number, batch in enumerate(_batches(inputs, SPLITS_IN_BATCH * size)):
            yield _Batch((number,), learnt, batch, size)


def _batches(inputs: list[Input], size: int) -> Iterator[list[Input]]:
    start = filled = 0
    for stop, input in enumerate(inputs, 1):
        filled += input.size or 0
        if filled >= size or stop in (len(inputs), start + MOST_FILES_IN_BATCH):
            yield inputs[start:stop]
            start, filled = stop, 0


class _Plan(JobStep):
    def step(self, batch: _Batch) -> Iterator[Any]:
        tasks = self._knowing(batch.learnt).tasks(batch.inputs, batch.split_size)
        for number, task in enumerate(tasks):
            yield _Work((*batch.place, number), batch.learnt, task)


class _Process(JobStep):
    def display_data(self) -> dict[str, Any]:
        """Some runners drop that of composite transforms."""
        return self._setting.shown

    def step(self, work: _Work) -> Iterator[Any]:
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


class _Settle(JobStep):
    """Goes through the outcomes in order, redoes what false starts spoilt, and lays out shards."""

    def process(self, group: Any) -> Any:
        return [*self._plan.sinks, *super().process(members(group))]

    def step(self, items: list[Any]) -> Iterator[Any]:
        if failures := [item for item in items if isinstance(item, Error)]:
            raise min(failures, key=_position)
        works = sorted(
            (item for item in items if isinstance(item, _Work)), key=lambda work: work.place
        )
        plan = self._knowing(next(item for item in items if isinstance(item, Learnt)))
        with Ledger(plan, plan.faults(pickle.loads(self._setting.on_error)).report) as ledger:
            for _, _, task, outcome in works:
                assert outcome is not None
                if ledger.room == 0:
                    break
                if again := ledger.redo(task, outcome):
                    task, outcome = again, _outcome(plan, again, ledger.room)
                ledger.accept(task, outcome)
            inputs = dict.fromkeys(split.input for work in works for split in work.task.splits)
            tally, runs = ledger.settle(list(inputs))
        yield from next_work(plan, tally, runs, 0, self._setting.workers)


def _position(error: Error) -> tuple[str, int]:
    return getattr(error, "path", None) or "", getattr(error, "offset", None) or 0
