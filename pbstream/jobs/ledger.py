"""Take a job's outcomes in order: check guessed starts, report faults, and gather the parts."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pbstream.core.errors import Error, RecordError, Report, option
from pbstream.core.summary import Summary
from pbstream.formats.base import Split
from pbstream.formats.registry import format_of
from pbstream.jobs import dead_letters
from pbstream.jobs.guards import Sources
from pbstream.jobs.planning import Task
from pbstream.jobs.processing import Outcome
from pbstream.jobs.tally import Tally
from pbstream.reading.ranges import Reach, rebased
from pbstream.storage.inputs import Input
from pbstream.writing.part_writer import PartWriter
from pbstream.writing.parts import Span

if TYPE_CHECKING:
    from pbstream.jobs.exchange.intake import Intake
    from pbstream.jobs.exchange.runs import Run
    from pbstream.jobs.plan import JobPlan


class Ledger:
    """Adds up a job's outcomes. As a context manager, it abandons its files if the job fails.

    Args:
        report: Is given each fault that the workers have skipped.
        gathers: Whether a target of one file takes in each part as it comes.
    """

    def __init__(self, plan: JobPlan, report: Report, *, gathers: bool = False) -> None:
        self.total = Outcome()
        self._plan, self._report, sink = plan, report, plan.sink
        self._limit = plan.scan.policy.limit
        self._reused = 0
        self._reach = Reach()
        is_one_file = sink.count == 1 and sink.options.format.part_framing is not None
        gathers = gathers and is_one_file and not plan.exchange
        self._whole = PartWriter(sink, is_whole=True) if gathers else None
        self._intake: Intake | None = None
        self._letters: PartWriter | None = None

    def __enter__(self) -> Ledger:
        if self._plan.letters:
            self._letters = PartWriter(self._plan.letters, is_whole=True)
        if self._plan.exchange:
            from pbstream.jobs.exchange.intake import Intake

            self._intake = Intake(self._plan.sink, self._plan.exchange)
        return self

    def __exit__(self, kind: object, *rest: object) -> None:
        if self._intake:
            self._intake.__exit__(kind, *rest)
        for writer in filter(None, (self._whole, self._letters)) if kind else ():
            writer.abandon()

    @property
    def room(self) -> int | None:
        """How many more records the job's limit allows."""
        return None if self._limit is None else self._limit - self.total.written

    def redo(self, task: Task, outcome: Outcome) -> Task | None:
        """The task to process in place of this one, with `room` as its limit, if there is need."""
        if true := self._reach.corrected(task.splits[0]):
            return task._replace(splits=[true])
        # The task was started with more room than is left, so it may have gone too far.
        past_limit = outcome.failure or outcome.written >= (self.room or 0)
        return task if self.room != self._limit and past_limit else None

    def accept(self, task: Task, outcome: Outcome) -> None:
        """Count the next outcome, for which `redo` has nothing. Raises its failure, if any."""
        base = self._reach.take_in(task.splits[-1], outcome.end_offset, outcome.end_index)
        if outcome.failure:
            raise rebased(outcome.failure, base)
        for block in Span(outcome.faults).blocks() if outcome.faults else ():
            for fault in dead_letters.from_block(block):
                self._account_for(rebased(fault, base))
        self.total.written += outcome.written
        self.total.failed += outcome.failed
        self.total.findings.add(outcome.findings)
        self.total.unknown_keys += outcome.unknown_keys
        self._reused += outcome.is_reused
        if self._intake:
            self._intake.add(outcome.runs)
            outcome.runs = []  # those that it has spilled can now be freed
        for part in outcome.parts:
            if not self._whole:
                self.total.parts.append(part)
                continue
            self._whole.copy(part)
            if not self._plan.resumes:
                part.filesystem.remove(part.path)

    def raise_if_real(self, task: Task, outcome: Outcome) -> None:
        """Raise a failure out of its turn, unless a false start or the limit may excuse it."""
        if not outcome.failure or self._limit is not None:
            return
        if not task.guessed:
            raise outcome.failure

        split, known = task.splits[0], self._reach.end
        if not known or known.input != split.input or known.start > split.start:
            known = Split(split.input, split.layout)
        true = format_of(split.layout).true_start(split, known, self._plan.scan.reading)
        if true.start == split.start:
            raise rebased(outcome.failure, true.index)

    def settle(self, inputs: list[Input]) -> tuple[Tally, list[Run]]:
        """Once every outcome is in, check the options' names. The runs are for the exchange."""
        plan, total, found = self._plan, self.total, self.total.findings
        plan.scan.twin().over(inputs).check_names(found, [], is_through=self.room != 0)
        runs, parts = self._intake.finish() if self._intake else ([], total.parts)
        parts = self._whole.finish() if self._whole else parts
        letters = self._letters.sink.lay_out(self._letters.finish()) if self._letters else []
        dropped = found.dropped(total.written, total.failed)
        summary = Summary(
            found.read,
            total.written,
            dropped,
            total.failed,
            unknown=min(found.unknown, dropped),
            reused=self._reused,
            unknown_keys=total.unknown_keys,
        )
        types = [] if plan.sink.options.format.part_framing else found.types
        return Tally(summary, parts, types, letters, Sources.of(plan.sink, inputs)), runs

    def _account_for(self, fault: RecordError) -> None:
        is_kept = self._letters is not None and fault.payload is not None
        if self._plan.learnt.is_in_place and not is_kept:
            keeping = f", or keep them with {option('dead_letter')}" * (fault.payload is not None)
            raise Error(
                f"{fault.describe(str)}. The job would replace its source, and lose these bytes "
                f"for good, so nothing was changed: write to another target{keeping}"
            ) from fault
        if self._letters:
            self._letters.write(dead_letters.to_example(fault))
        self._report(fault, None)
