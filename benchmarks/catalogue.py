"""Every task by name, so that another process can be asked to time one."""

from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.harness import Task, measure
from benchmarks.workloads import Workload

AREAS = (
    "records",
    "compressed",
    "columns",
    "jobs",
    "reshaping",
    "typed",
    "training",
    "containers",
    "command",
    "stores",
    "beam",
    "engines",
)


def tasks(area: str) -> dict[str, Task]:
    return {task.name: task for task in import_module(f"benchmarks.{area}").TASKS}


@lru_cache(maxsize=2)
def workload(name: str, folder: Path) -> Workload:
    return Workload(name, folder)


def time_one(area: str, task_name: str, contender: str, name: str, folder: Path) -> Any:
    task = tasks(area)[task_name]
    function = {"pbstream": task.ours, **task.peers, **task.limits}[contender]
    return measure(task, function, workload(name, folder), workload(name, folder / "sample"))
