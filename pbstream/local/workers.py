"""Run a job's tasks on this machine's cores."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import cached_property
from typing import TYPE_CHECKING

from pbstream.core.contexts import Closing
from pbstream.core.threads import Threads, finished
from pbstream.jobs.ledger import Ledger
from pbstream.jobs.plan import JobPlan
from pbstream.jobs.planning import Task
from pbstream.jobs.processing import Outcome
from pbstream.local.processes import Processes, can_start_processes

if TYPE_CHECKING:
    from pbstream.local.worker_process import WorkerProcess

# Unless it is plain that they will pay, processes start once a job has run this long without them.
SECONDS_ALONE = 0.25
# A later task's failure waits this long for the earlier ones, so that the first fault is named.
SECONDS_OF_GRACE = 1.0


class Workers(Closing):
    """`count` threads. If the work holds the GIL, each hands its tasks to a process of its own.

    Args:
        eager: Whether to start them at once. Otherwise the first tasks run in the caller's thread.
    """

    def __init__(self, plan: JobPlan, count: int, *, eager: bool) -> None:
        self._plan = plan
        self._count = count
        self._packed = plan.pack() if plan.learnt.holds_gil and count > 1 else None
        self._due = time.monotonic() + (0 if eager else SECONDS_ALONE)
        self._threads = Threads(count)
        self._processes = Processes(self._new_process)

    @property
    def depth(self) -> int:
        """How many tasks to have under way."""
        is_due = self._count > 1 and time.monotonic() >= self._due
        return 2 * self._count + 1 if is_due and (not self._packed or can_start_processes()) else 1

    def submit(self, task: Task, limit: int | None) -> Future[Outcome]:
        if self.depth > 1:
            return self._threads.submit(
                self._elsewhere if self._packed else self._here.run, task, limit
            )
        return finished(lambda: self._here.run(task, limit))

    def close(self) -> None:
        self.stop()
        self._processes.close()

    def stop(self) -> None:
        """End the work under way. The processes take a moment to exit, which can be put to use."""
        if "_here" in vars(self) and "processor" in vars(self._here):
            self._here.processor.stopped = True
        self._threads.close(wait=False)
        self._processes.stop()
        self._threads.close()

    @cached_property
    def _here(self) -> JobPlan:
        """Has its own copy of the functions, so that a job behaves alike at any size."""
        return JobPlan.unpack(self._packed) if self._packed else self._plan

    def _elsewhere(self, task: Task, limit: int | None) -> Outcome:
        return self._processes.own().process(task, limit)

    def _new_process(self) -> WorkerProcess:
        from pbstream.local.worker_process import WorkerProcess

        assert self._packed is not None
        return WorkerProcess(self._packed)


def run(tasks: Iterable[Task], workers: Workers, ledger: Ledger) -> Iterator[Task]:
    """Each task, in order, once the ledger has accepted its outcome."""
    waiting, limit = iter(tasks), ledger.room
    pending: deque[tuple[Task, Future[Outcome]]] = deque()
    while ledger.room != 0:
        while len(pending) < workers.depth and (task := next(waiting, None)):
            pending.append((task, workers.submit(task, limit)))
        if not pending:
            return
        task, future = pending.popleft()
        outcome = _result(future, {later: task for task, later in pending}, ledger)
        if again := ledger.redo(task, outcome):
            task, outcome = again, workers.submit(again, ledger.room).result()
        ledger.accept(task, outcome)
        yield task


def _result(future: Future[Outcome], later: dict[Future[Outcome], Task], ledger: Ledger) -> Outcome:
    """Wait for `future`, but not for long once a later task has failed."""
    while not future.done():
        for done in wait([future, *later], return_when=FIRST_COMPLETED).done - {future}:
            task = later.pop(done)
            failed = done.exception() or done.result().failure
            if failed and not wait([future], SECONDS_OF_GRACE).done:
                ledger.raise_if_real(task, done.result())
    return future.result()
