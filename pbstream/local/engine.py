"""A whole job on this machine, from sources to commit."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from pbstream.core.checks import check_count
from pbstream.core.errors import Error
from pbstream.core.faults import Faults
from pbstream.core.progress import Meter, Progress
from pbstream.core.summary import Summary
from pbstream.core.threads import core_count
from pbstream.jobs.dead_letters import DeadLetters
from pbstream.jobs.gathering import Gatherer
from pbstream.jobs.job import Job
from pbstream.jobs.ledger import Ledger
from pbstream.jobs.planning import SMALLEST_SPLIT, Planner, split_size
from pbstream.jobs.prepass import check_features
from pbstream.jobs.processing import Workplace
from pbstream.jobs.stages import Stages
from pbstream.local.workers import Workers, run
from pbstream.reading.sources import Source, resolve
from pbstream.storage.filesystem import LOCAL
from pbstream.storage.held import HeldFileSystem
from pbstream.storage.inputs import Input
from pbstream.storage.output import Output, Stream, Target, output_for

# From this much input on, processes repay their start.
WORTH_PROCESSES = 12 << 20
# Opening a file takes as long as this many of its bytes do, and holds the GIL for most of it.
FILE_COST = 4 << 10
# Batches end where tasks do, so `map_batches` gets one plan, however many workers there are.
WORKERS_FOR_BATCHES = 8


@dataclass(frozen=True, kw_only=True)
class Run:
    """The options of `convert` that decide how a job is run."""

    jobs: int | None = None
    dead_letter: Target | None = None
    resume: bool = False
    overwrite: bool = False
    progress: Progress = False

    def __post_init__(self) -> None:
        check_count("jobs", self.jobs, 1)


def run_locally(
    source: Source, target: Target | None, job: Job, faults: Faults, how: Run
) -> Summary:
    """Without a target, records are only checked."""
    job = replace(job, skips=faults.skips)
    output = None if target is None else output_for(target, overwrite=how.overwrite)
    name = "" if output is None else output.name if isinstance(output, Stream) else output.path
    Stages(job.for_target(name, None))  # a bad option fails before anything is touched
    if how.resume and not isinstance(output, Output):
        raise Error("resume needs a file or shard set as its target")
    with ExitStack() as stack:
        if isinstance(output, Output):
            stack.enter_context(_holding(output, how.resume))
        inputs = resolve(source)  # only now: the commit just completed may be of these files
        letters = None
        if how.dead_letter is not None:
            refuse_as_target(how.dead_letter, inputs, "dead_letter")
            if _share_files(output, output_for(how.dead_letter, overwrite=True)):
                raise Error("dead_letter names the target: name another file")
            letters = stack.enter_context(DeadLetters(how.dead_letter, overwrite=how.overwrite))
        meter = stack.enter_context(Meter(how.progress, inputs))

        count, total = how.jobs or core_count(), sum(input.size or 0 for input in inputs)
        free_shards = isinstance(output, Output) and output.name.count is None
        planned = count if job.map_batches is None else WORKERS_FOR_BATCHES
        size = split_size(total, workers=planned, parts_are_shards=free_shards)
        # A file that cannot be split is better shared out, unless reading it is all the work.
        is_light = job.verifies and not job.parses
        feed_above = total * 5 // (4 * planned) if is_light else total // max(8, planned)
        planner = Planner(inputs, job, size, feed_above=feed_above, meter=meter.advance)
        input_framing = stack.enter_context(planner).first_framing()
        job = job.for_target(name, input_framing).with_schema(inputs)

        checkpoints = None
        if how.resume and isinstance(output, Output):
            from pbstream.jobs.resuming import Checkpoints

            checkpoints = Checkpoints(output, job)
            checkpoints.begin(inputs)
        workplace = stack.enter_context(_workplace(output, how.resume))
        processes = job.needs_processes(input_framing)
        is_sharded = isinstance(output, Output) and output.name.sharded
        if not (processes or how.resume or is_sharded or job.encoding.framing == "parquet"):
            folder = workplace.filesystem.absolute(workplace.folder)
            workplace = Workplace(HeldFileSystem(), folder)  # each part is soon gone
        opening = FILE_COST * sum(input.is_local for input in inputs)
        if not processes and how.jobs is None and 0 < total < 4 * opening:
            count = 1  # threads would only pass the GIL round
        worth = WORTH_PROCESSES - opening if processes and how.jobs is None else SMALLEST_SPLIT
        eager = (total > worth or not (processes or total)) and job.limit is None
        ledger = Ledger(job, faults.report, letters)
        gatherer = output and stack.enter_context(Gatherer(output, job, keep_parts=how.resume))
        workers = Workers(job, workplace, count, processes=processes, eager=eager)
        for task, outcome in run(planner, stack.enter_context(workers), ledger, checkpoints):
            if gatherer and outcome.part:
                gatherer.add(outcome.part)
            meter.advance(task.size)
        workers.stop()

        check_features(job, inputs, ledger.total.findings, ledger.room)
        staged = gatherer.stage(ledger.total.findings, count) if gatherer else []
        if letters:  # first, so that no output is ever seen without its account of losses
            letters.close()
        if isinstance(output, Output):
            return ledger.summary(output.commit(staged))
        return ledger.summary(output.paths if output else [])


def refuse_as_target(target: Target, inputs: list[Input], option: str) -> None:
    output = output_for(target, overwrite=True)
    for input in inputs:
        if isinstance(output, Output) and output.replaces(input.absolute_name):
            raise Error(
                f"{option} would replace {input.name}, which is a source: name another file"
            )


def _share_files(first: Output | Stream | None, second: Output | Stream) -> bool:
    if not (isinstance(first, Output) and isinstance(second, Output)):
        return False
    return any(
        one.replaces(other.filesystem.absolute(other.path))
        or one.name.work_folder == other.name.work_folder
        for one, other in ((first, second), (second, first))
    )


@contextmanager
def _holding(output: Output, resume: bool) -> Iterator[None]:
    output.begin(keep_work=resume)
    try:
        yield
    except BaseException:
        output.end(keep_work=resume)
        raise
    output.end()


@contextmanager
def _workplace(output: Output | Stream | None, resume: bool) -> Iterator[Workplace]:
    """Beside the output, unless parts are short-lived and would have to travel to get there."""
    if isinstance(output, Output):
        filesystem, folder = output.filesystem, output.name.work_folder
        if filesystem.is_local:
            kept = resume or output.name.count is None
            yield Workplace(
                filesystem if kept else filesystem.for_scratch(), folder, durable=resume
            )
            return
        if filesystem.shared and (resume or output.name.sharded):
            yield Workplace(filesystem, folder)
            return
        if resume:
            raise Error(f"{output.path}: resume needs a target that outlives this process")
    with tempfile.TemporaryDirectory(prefix="pbstream-") as folder:
        yield Workplace(LOCAL.for_scratch(), folder)
