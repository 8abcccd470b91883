"""How a task is described, and how one contender is timed."""

from __future__ import annotations

import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import pbstream
from benchmarks.workloads import Workload

Contender = Callable[[Workload, str], Any]
"""Does the task once. It is given the workload, and an empty folder for its output."""

MOST_RUNS = 30
ENOUGH_SECONDS = 1.5
DIFFERENCE_RUNS = 3
SHORTEST_DIFFERENCE = 0.05  # less than this is lost in the noise of starting a pipeline
SAMPLE_STEP = 97


def same(workload: Workload, result: Any) -> Any:
    return result


@dataclass(frozen=True)
class Task:
    """Something to time.

    Attributes:
        floors: The workloads, each with the least speed-up that is promised, if any.
        peers: Rivals by name. One that does not suit a workload returns `NotImplemented`.
        limits: Parts of the work done alone, which say how much faster it could get.
        bound: The most seconds that it may take.
        tiny_bound: The most seconds that ten records may take. There no ratio is promised.
        less_start_up: Whether the time that the sample takes is subtracted.
        needs: The workload's attributes to make ready before timing.
        opens: Whether a contender's first run prepares what it keeps, and so must not be timed.
        essence: What must be equal in every contender's result.
    """

    name: str
    ours: Contender
    floors: Mapping[str, float | None]
    peers: Mapping[str, Contender] = field(default_factory=dict)
    limits: Mapping[str, Contender] = field(default_factory=dict)
    goal: float | None = None
    bound: float | None = None
    tiny_bound: float | None = None
    less_start_up: bool = False
    needs: Sequence[str] = ()
    opens: bool = False
    essence: Callable[[Workload, Any], Any] = same

    def bound_for(self, workload: str) -> float | None:
        return self.tiny_bound if workload == "10 records" else self.bound


def floors(*values: float | None, also: Iterable[str] = ()) -> dict[str, float | None]:
    """For tiny, wide, tokens, images and clicks in turn, and then workloads that have no floor."""
    named = zip(("tiny", "wide", "tokens", "images", "clicks"), values, strict=False)
    return {name: value for name, value in named if value} | dict.fromkeys(also)


def measure(task: Task, contender: Contender, workload: Workload, sample: Workload) -> Any:
    """The best time, the result's essence and the output's size; or None if it does not apply.

    A first run on `sample` pays for imports, so that slow contenders need only one timed run.
    """
    out = workload.folder / "out"
    if _run(task, contender, sample, out)[1] is NotImplemented:
        return None
    times: list[float] = []
    if task.opens:
        _run(task, contender, workload, out)
    least_runs = DIFFERENCE_RUNS if task.less_start_up else 0
    start_ups = [_run(task, contender, sample, out)[0] for _ in range(least_runs)]
    while len(times) < least_runs or (len(times) < MOST_RUNS and sum(times) < ENOUGH_SECONDS):
        seconds, result = _run(task, contender, workload, out)
        times.append(seconds)
    essence = None if contender in task.limits.values() else task.essence(workload, result)
    size = sum(path.stat().st_size for path in out.iterdir())
    shutil.rmtree(out)
    best = max(min(times) - min(start_ups), SHORTEST_DIFFERENCE) if start_ups else min(times)
    return best, essence, size


def _run(task: Task, contender: Contender, workload: Workload, out: Path) -> tuple[float, Any]:
    for need in ("files", "message_type", *task.needs):
        getattr(workload, need)
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()
    os.sync()
    start = time.perf_counter()
    result = contender(workload, str(out))
    return time.perf_counter() - start, result


def synced(path: str) -> str:
    """pbstream syncs what it writes, so its peers must too."""
    with open(path, "rb") as file:
        os.fsync(file.fileno())
    return path


def consume(records: Iterable[Any]) -> tuple[int, Any]:
    """How many there are, and the last."""
    count, record = 0, None
    for count, record in enumerate(records, 1):  # noqa: B007
        pass
    return count, record


def records_in(workload: Workload, path: str) -> str:
    """A digest of every record's bytes."""
    digest = hashlib.sha256()
    for record in pbstream.read(path):
        digest.update(len(record).to_bytes(8) + record)
    return digest.hexdigest()


def messages_in(workload: Workload, path: str) -> tuple[int, str]:
    """The count, and a digest of a sample in canonical form: the order of map entries varies."""
    digest = hashlib.sha256()
    for record in islice(pbstream.read(path), 0, None, SAMPLE_STEP):
        digest.update(
            workload.message_type.FromString(record).SerializeToString(deterministic=True)
        )
    return pbstream.count(path), digest.hexdigest()
