"""One worker process, seen from both sides."""

from __future__ import annotations

import mmap
import os
import pickle
import signal
import tempfile
import traceback
from contextlib import suppress
from functools import cache
from typing import Any

from pbstream.errors import Error, FunctionError
from pbstream.framing.block import UNKNOWN
from pbstream.jobs.planning import Task
from pbstream.jobs.processes import start_pool
from pbstream.jobs.processing import Outcome, Processor, Workplace
from pbstream.schemas.portable import make_picklable

MARKER_SIZE = 24


class WorkerProcess:
    """Has an executor to itself, so that when it dies, it is known what it was doing."""

    def __init__(self, packed_job: bytes, workplace: Workplace) -> None:
        descriptor, self._marker_path = tempfile.mkstemp(prefix="pbstream-")
        with open(descriptor, "r+b") as file:
            file.write(b"\xff" * MARKER_SIZE)
            file.flush()
            self._marker = memoryview(mmap.mmap(descriptor, MARKER_SIZE)).cast("q")
        setting = packed_job, workplace, self._marker_path
        self._executor, self._process_id = start_pool(1, _begin, *setting)
        self.is_dead = self._is_busy = self._is_stopped = False

    def process(self, task: Task, name: str, limit: int | None) -> Outcome:
        from loky import BrokenProcessPool

        self._is_busy = True
        try:
            if self._is_stopped:
                raise Error("the job was stopped")
            packed, cause = self._executor.submit(_process, task, name, limit).result()
        except BrokenProcessPool as broken:
            self.is_dead = True
            return Outcome(failure=self._obituary(task, broken))
        finally:
            self._is_busy = False
        outcome: Outcome = pickle.loads(packed)
        if outcome.failure and cause:
            with suppress(Exception):  # the note on the failure has the traceback anyway
                outcome.failure.__cause__ = pickle.loads(cause)
        return outcome

    def stop(self) -> None:
        """Kill the process if it is at work. An idle one ends in `close`, and flushes its files."""
        self._is_stopped = True
        if self._is_busy and not self.is_dead:
            with suppress(Exception):
                os.kill(self._process_id.result(), getattr(signal, "SIGKILL", signal.SIGTERM))

    def close(self) -> None:
        self._executor.shutdown()
        with suppress(OSError):
            os.unlink(self._marker_path)

    def _obituary(self, task: Task, broken: Exception) -> FunctionError:
        offset, index, number = (None if value == UNKNOWN else value for value in self._marker)
        split = task.splits[min(number or 0, len(task.splits) - 1)]
        codes = str(broken).partition("workers are {")[2].partition("}")[0]
        reason = (
            f"a worker died here ({codes or 'no exit code'}): "
            "it crashed, exited, or was killed, perhaps for lack of memory"
        )
        return FunctionError(reason, split.input.name, offset, index)


_setting: tuple[bytes, Workplace, Any]


def _begin(packed_job: bytes, workplace: Workplace, marker_path: str) -> None:
    global _setting
    with open(marker_path, "r+b") as file:
        marker = memoryview(mmap.mmap(file.fileno(), MARKER_SIZE)).cast("q")
    with suppress(OSError):
        os.unlink(marker_path)
    _setting = packed_job, workplace, marker


@cache
def _processor() -> Processor:
    packed_job, workplace, marker = _setting
    try:
        job = pickle.loads(packed_job)
    except Exception as error:
        raise Error(f"a worker cannot load the job's function: {error!r}") from error
    return Processor(job, workplace, marker)


def _process(task: Task, name: str, limit: int | None) -> tuple[bytes, bytes | None]:
    import cloudpickle

    try:
        outcome, cause = _processor().process(task, name, limit), None
    except SystemExit as request:  # passed on, it would end the caller as if all were well
        os._exit(request.code if isinstance(request.code, int) else 1)
    for message_type in outcome.findings.types:
        make_picklable(message_type)
    if outcome.failure and (original := outcome.failure.__cause__):
        outcome.failure.add_note("In the worker:\n" + "".join(traceback.format_exception(original)))
        with suppress(Exception):
            cause = cloudpickle.dumps(original)
    return pickle.dumps(outcome), cause
