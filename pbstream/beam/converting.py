"""`Convert`: the steps of `convert`, on any runner. Only plans and counts are shuffled."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import apache_beam as beam
import cloudpickle

from pbstream.beam.filesystem import find_files, locate, portable_path, portable_paths
from pbstream.beam.plumbing import (
    Gather,
    Spread,
    count,
    dump_error,
    load_error,
    members,
    shown,
    worker_count,
)
from pbstream.beam.publishing import Publish, Staged, shards, summary_or_raise
from pbstream.beam.staging import Staging, unique_name
from pbstream.core.checks import check_count
from pbstream.core.errors import Error, RecordError, raise_error
from pbstream.core.faults import Faults, OnError
from pbstream.core.summary import Summary
from pbstream.jobs.dead_letters import DeadLetters
from pbstream.jobs.gathering import ShardBuilder, lay_out
from pbstream.jobs.job import Job
from pbstream.jobs.ledger import Ledger
from pbstream.jobs.planning import Planner, Task, split_size
from pbstream.jobs.prepass import check_features
from pbstream.jobs.processing import Outcome, Processor, Workplace
from pbstream.jobs.resuming import Checkpoints
from pbstream.jobs.stages import Stages
from pbstream.local.processes import worker_note
from pbstream.messages.portable import make_picklable
from pbstream.storage.inputs import Input
from pbstream.storage.names import Name, format_by_name
from pbstream.writing.encoding import Encoding

if TYPE_CHECKING:
    from google.protobuf.message import Message

WORKED_OUT = {"skips", "verifies", "parses", "encoding", "first_types"}
JOB_OPTIONS = {option.name for option in fields(Job)} - WORKED_OUT
SPLITS_IN_BATCH = 8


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
        dead_letter, resume, overwrite, options: As in `convert`: `where`, `map`, `limit` and so on.
    """

    def __init__(
        self,
        source: Any,
        target: Any,
        message_type: type[Message] | None = None,
        *,
        jobs: int | None = None,
        split_size: int | None = None,
        on_error: OnError = "raise",
        dead_letter: Any = None,
        resume: bool = False,
        overwrite: bool = False,
        **options: Any,
    ) -> None:
        super().__init__()
        if unknown := options.keys() - JOB_OPTIONS:
            raise Error(f"Convert has no option {min(unknown)!r}")
        check_count("jobs", jobs, 1)
        check_count("split_size", split_size, 1)
        self._sources = portable_paths(source)
        self._staging = Staging(portable_path(target), "", overwrite, resumable=resume)
        self._letters = None
        if dead_letter is not None:
            self._letters = Staging(portable_path(dead_letter), "", overwrite, is_account=True)
            on_error = "skip" if on_error == "raise" else on_error
            if Name.parse(self._letters.path).work_folder == Name.parse(self.target).work_folder:
                raise Error("dead_letter names the target: name another file")
            if format_by_name(self._letters.path)[0] == "parquet":
                raise Error(f"{dead_letter}: dead letters are written as records, or as JSON Lines")
        skips = Faults(on_error, options.get("max_errors")).skips
        job = Job(message_type=message_type, skips=skips, **options)
        Stages(job.for_target(self.target, None))  # a bad option fails before the job is sent
        self._packed = job.pack(), cloudpickle.dumps(on_error)
        self._jobs, self._split_size = jobs, split_size
        self._shown = shown(
            source=self._sources,
            target=self.target,
            message_type=message_type,
            on_error=on_error,
            dead_letter=dead_letter,
            **options,
        )

    @property
    def target(self) -> str:
        return self._staging.path

    def display_data(self) -> dict[str, Any]:
        return self._shown

    def clear_up(self) -> None:
        """Remove the temporary files of a job that is known to have stopped part of the way."""
        for staging in filter(None, (self._staging, self._letters)):
            with suppress(Error, OSError):
                staging.close(failed=True)

    def expand(self, begin: Any) -> beam.PCollection:
        return self.result(begin) | "Report" >> beam.Map(report)

    def result(self, begin: Any) -> beam.PCollection:
        """The steps, up to a PCollection that holds the `Summary` or else the `Error`."""
        run, workers = unique_name(), self._jobs or worker_count(begin.pipeline)
        setting = _Setting(
            *self._packed,
            replace(self._staging, run=run),
            self._letters and replace(self._letters, run=run),
            self._shown,
        )
        return (
            begin
            # Dask never has more partitions than the first step has elements.
            | "Lanes" >> beam.Create(range(workers), reshuffle=False)
            | "Begin" >> beam.ParDo(_Begin(setting), self._sources, workers, self._split_size)
            | "SpreadFiles" >> Spread(_place)
            | "Plan" >> beam.ParDo(_Plan(setting))
            | "SpreadTasks" >> Spread(_place)
            | "Process" >> beam.ParDo(_Process(setting))
            | "AwaitTasks" >> Gather()
            | "Settle" >> beam.ParDo(_Settle(setting))
            | Publish()
        )


def report(result: Any) -> Summary:
    """Raise a failure, or count a summary."""
    summary = summary_or_raise(result)
    count(**{name: value for name, value in asdict(summary).items() if name != "paths"})
    return summary


class _Setting(NamedTuple):
    job: bytes
    on_error: bytes
    staging: Staging
    letters: Staging | None
    shown: dict[str, Any]


class _Learnt(NamedTuple):
    """What the job takes from its inputs."""

    encoding: Encoding
    schema: Any
    first_types: Any


class _Batch(NamedTuple):
    """Files for one worker to plan."""

    place: tuple[int, ...]
    learnt: _Learnt
    inputs: list[Input]
    split_size: int


class _Work(NamedTuple):
    place: tuple[int, ...]
    learnt: _Learnt
    task: Task
    outcome: Outcome | None = None


def _place(item: Any) -> object:
    return getattr(item, "place", None)


class _Step(beam.DoFn):  # type: ignore[misc]
    """A refusal would only be repeated by a retry, so it is passed on as an element."""

    def __init__(self, setting: _Setting) -> None:
        super().__init__()
        self._setting = setting
        self._staging = setting.staging
        self._processor: tuple[_Learnt, Processor] | None = None

    def process(self, item: Any, *arguments: Any) -> Any:
        try:
            return [item] if isinstance(item, Error) else list(self.step(item, *arguments))
        except Error as error:
            return [_with_traceback(error)]

    def step(self, item: Any, *arguments: Any) -> Iterator[Any]:
        raise NotImplementedError

    @cached_property
    def _job(self) -> Job:
        try:
            job: Job = pickle.loads(self._setting.job)
        except Exception as error:
            raise Error(f"a worker cannot load the job's function: {error!r}") from error
        return job

    def _job_with(self, learnt: _Learnt) -> Job:
        return replace(self._job, **learnt._asdict())

    def _outcome(self, learnt: _Learnt, task: Task, limit: int | None) -> Outcome:
        output, job, resume = (
            self._staging.output(),
            self._job_with(learnt),
            self._staging.resumable,
        )
        checkpoints = Checkpoints(output, job) if resume else None
        if checkpoints and (outcome := checkpoints.load(task, limit)):
            return outcome
        if not self._processor or self._processor[0] != learnt:
            is_copied = output.name.count and not resume
            files = output.filesystem.for_scratch() if is_copied else output.filesystem
            workplace = Workplace(files, output.name.work_folder, durable=resume)
            self._processor = learnt, Processor(job, workplace)
        with self._staging.attempt() as name:
            outcome = self._processor[1].process(task, f"part-{name}", limit)
        if checkpoints and not outcome.failure:
            checkpoints.save(checkpoints.forget(task, limit), outcome)
        for message_type in outcome.findings.types:
            make_picklable(message_type)
        if outcome.failure:
            _with_traceback(outcome.failure)
        return outcome


def _with_traceback(error: Error) -> Error:
    """A cause does not survive pickling, and with it would go the line in the user's function."""
    if isinstance(error, RecordError) and error.__cause__:
        error.add_note(worker_note(error.__cause__))
        error.__cause__ = None
    return error


class _Begin(_Step):
    def step(self, lane: int, *arguments: Any) -> Iterator[Any]:
        if lane:
            return
        sources, workers, size = arguments
        staging, letters = self._staging, self._setting.letters
        staging.recover()
        inputs = find_files(sources)  # only now: the commit just completed may be of these files
        if letters:
            letters.recover()
            letters.spare(inputs)
            letters.open()
        output, total = staging.output(), sum(input.size or 0 for input in inputs)
        size = size or split_size(total, workers=workers, parts_are_shards=True)
        with Planner(inputs, self._job, size) as planner:
            job = self._job.for_target(staging.path, planner.first_framing()).with_schema(inputs)
        if staging.resumable:
            Checkpoints(output, job).begin(inputs)
        staging.open()
        learnt = _Learnt(job.encoding, job.schema, job.first_types)
        for number, batch in enumerate(_batches(inputs, SPLITS_IN_BATCH * size)):
            yield _Batch((number,), learnt, batch, size)


def _batches(inputs: list[Input], size: int) -> Iterator[list[Input]]:
    start = filled = 0
    for stop, input in enumerate(inputs, 1):
        filled += input.size or 0
        if filled >= size or stop == len(inputs):
            yield inputs[start:stop]
            start, filled = stop, 0


class _Plan(_Step):
    def step(self, batch: _Batch, *arguments: Any) -> Iterator[Any]:
        with Planner(batch.inputs, self._job_with(batch.learnt), batch.split_size) as planner:
            for task in planner:
                yield _Work((*batch.place, task.number), batch.learnt, task)


class _Process(_Step):
    def display_data(self) -> dict[str, Any]:
        """Some runners drop that of composite transforms."""
        return self._setting.shown

    def step(self, work: _Work, *arguments: Any) -> Iterator[Any]:
        if failure := self._staging.read("failure"):
            raise load_error(failure)
        outcome = self._outcome(work.learnt, work.task, self._job.limit)
        try:
            Ledger(self._job, raise_error).raise_if_real(work.task, outcome)
        except RecordError as error:
            self._staging.write("failure", dump_error(error))  # spares the tasks yet to start
            raise
        yield work._replace(outcome=outcome)


class _Settle(_Step):
    """Goes through the outcomes in order, redoes what false starts spoilt, and lays out shards."""

    def process(self, group: Any, *arguments: Any) -> Any:
        stagings = [staging for staging in (self._staging, self._setting.letters) if staging]
        return [*stagings, *super().process(members(group))]

    def step(self, items: list[Any], *arguments: Any) -> Iterator[Any]:
        if failures := [item for item in items if isinstance(item, Error)]:
            raise min(failures, key=_position)
        works, staging = sorted(items, key=lambda work: work.place), self._setting.letters
        job = self._job_with(works[0].learnt)
        if not staging:
            yield from self._settle(job, works, None)
            return
        with staging.attempt() as name:
            output = staging.output()
            draft = str(
                output.name._replace(folder=output.staged(""), prefix=name + _kind(output.name))
            )
            with DeadLetters(draft, overwrite=True, locator=locate) as letters:
                yield from self._settle(job, works, letters)
        for number, path in enumerate(letters.paths):
            yield Staged(staging, number, 0, path)

    def _settle(self, job: Job, works: list[_Work], letters: DeadLetters | None) -> Iterator[Any]:
        faults = Faults(pickle.loads(self._setting.on_error), job.max_errors)
        ledger, parts = Ledger(job, faults.report, letters), []
        for _, learnt, task, outcome in works:
            if ledger.room == 0:
                break
            assert outcome is not None
            if again := ledger.redo(task, outcome):
                task, outcome = again, self._outcome(learnt, again, ledger.room)
            ledger.accept(task, outcome)
            parts += [outcome.part] if outcome.part else []
        inputs = dict.fromkeys(split.input for work in works for split in work.task.splits)
        check_features(job, list(inputs), ledger.total.findings, ledger.room)
        builder = ShardBuilder(job, parts, ledger.total.findings)
        layout = lay_out(parts, Name.parse(self._staging.path).count)
        yield from shards(self._staging, builder, layout)
        yield ledger.summary([])


def _kind(name: Name) -> str:
    """The suffixes that say a file's format."""
    return "".join(name.prefix.partition(".")[1:])


def _position(error: Error) -> tuple[str, int]:
    return getattr(error, "path", None) or "", getattr(error, "offset", None) or 0
