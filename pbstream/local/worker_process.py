"""A job's worker process, seen from both sides."""

from __future__ import annotations

import gc
import mmap
import os
import tempfile
from contextlib import suppress
from typing import cast

from pbstream.core.block import UNKNOWN
from pbstream.core.errors import FunctionError
from pbstream.jobs.plan import JobPlan
from pbstream.jobs.planning import Task
from pbstream.jobs.processing import Outcome
from pbstream.local.processes import DiedError, PackedError, Process, pack_error, unpack_error

MARKER_SIZE = 24


class WorkerProcess(Process):
    """Shares a marker with its process, which tells at which record that died."""

    def __init__(self, packed_plan: bytes) -> None:
        super().__init__()
        descriptor, self._marker_path = tempfile.mkstemp(prefix="pbstream-")
        with open(descriptor, "r+b") as file:
            file.write(b"\xff" * MARKER_SIZE)
            file.flush()
            self._marker = memoryview(mmap.mmap(descriptor, MARKER_SIZE)).cast("q")
        self._setting = packed_plan, self._marker_path
        self._has_begun = False

    def process(self, task: Task, limit: int | None) -> Outcome:
        try:
            if not self._has_begun:
                self.call(_begin, *self._setting)
                self._has_begun = True
            outcome, cause = self.call(_process, task, limit)
        except DiedError as death:
            offset, index, number = (None if value == UNKNOWN else value for value in self._marker)
            split = task.splits[min(number or 0, len(task.splits) - 1)]
            return Outcome(failure=FunctionError(str(death), split.input.name, offset, index))
        if outcome.failure and cause:
            outcome.failure.__cause__, note = unpack_error(cause)
            outcome.failure.add_note(note)
        return cast(Outcome, outcome)

    def close(self) -> None:
        super().close()
        with suppress(OSError):
            os.unlink(self._marker_path)


_plan: JobPlan


def _begin(packed_plan: bytes, marker_path: str) -> None:
    global _plan
    gc.freeze()  # what is imported so far then costs no time in collections, or at the exit
    _plan = JobPlan.unpack(packed_plan)
    with open(marker_path, "r+b") as file:
        _plan.marker = memoryview(mmap.mmap(file.fileno(), MARKER_SIZE)).cast("q")
    with suppress(OSError):
        os.unlink(marker_path)  # now, as a parent that is killed would leave it


def _process(task: Task, limit: int | None) -> tuple[Outcome, PackedError | None]:
    outcome = _plan.run(task, limit)
    cause = outcome.failure and outcome.failure.__cause__
    return outcome, pack_error(cause) if cause else None
