"""Take a job's outcomes in order: check guessed starts, report faults, and add up the counts."""

from __future__ import annotations

from pbstream.core.errors import RecordError, Report
from pbstream.core.summary import Summary
from pbstream.formats.framed.splitting import true_start
from pbstream.formats.opening import Split
from pbstream.jobs import dead_letters
from pbstream.jobs.job import Job
from pbstream.jobs.planning import Task
from pbstream.jobs.processing import Outcome
from pbstream.writing.parts import Span


class Ledger:
    def __init__(
        self, job: Job, report: Report, letters: dead_letters.DeadLetters | None = None
    ) -> None:
        self.total = Outcome()
        self._job = job
        self._report = report
        self._letters = letters
        self._reached: Split | None = None  # starts where the last accepted task ended

    @property
    def room(self) -> int | None:
        """How many more records the job's limit allows."""
        return None if self._job.limit is None else self._job.limit - self.total.written

    def redo(self, task: Task, outcome: Outcome) -> Task | None:
        """The task to process in place of this one, with `room` as its limit, if there is need."""
        if task.guessed and self._reached and self._reached.start != task.splits[0].start:
            true = task.splits[0]._replace(
                start=self._reached.start, index=self._reached.index, guessed=False
            )
            return task._replace(splits=[true])
        # The task was started with more room than is left, so it may have gone too far.
        past_limit = outcome.failure or outcome.written >= (self.room or 0)
        return task if self.room != self._job.limit and past_limit else None

    def accept(self, task: Task, outcome: Outcome) -> None:
        """Count the next outcome, for which `redo` has nothing. Raises its failure, if any."""
        base = self._reached.index if task.guessed and self._reached else 0
        if outcome.failure:
            raise _rebased(outcome.failure, base)
        for block in Span(outcome.faults).blocks() if outcome.faults else ():
            faults = dead_letters.from_block(block)
            for error, payload in faults:
                self._report(_rebased(error, base), payload)
            if self._letters:
                self._letters.write_faults(faults)
        index = None if base is None or outcome.end_index is None else base + outcome.end_index
        self._reached = task.splits[-1]._replace(start=outcome.end_offset, index=index)
        self.total.read += outcome.read
        self.total.written += outcome.written
        self.total.failed += outcome.failed
        self.total.findings.add(outcome.findings)

    def raise_if_real(self, task: Task, outcome: Outcome) -> None:
        """Raise a failure out of its turn, unless a false start or the limit may excuse it."""
        if not outcome.failure or self._job.limit is not None:
            return
        if not task.guessed:
            raise outcome.failure
        split, known = task.splits[0], self._reached
        if not known or known.input != split.input or known.start > split.start:
            known = Split(split.input, split.format)
        true = true_start(split, known, self._job.reading)
        if true.start == split.start:
            raise _rebased(outcome.failure, true.index)

    def summary(self, paths: list[str]) -> Summary:
        total = self.total
        dropped = max(0, total.read - total.failed - total.written + total.findings.extra)
        unknown = min(total.findings.unknown, dropped)
        return Summary(total.read, total.written, dropped, total.failed, paths, unknown)


def _rebased(error: RecordError, base: int | None) -> RecordError:
    if error.index is not None:
        error.index = None if base is None else base + error.index
    return error
