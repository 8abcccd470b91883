"""Time each task beside its peers, check that the results agree, and print Markdown tables.

The exit status is 1 if results differ, a floor is missed, or a peer is faster.
"""

from __future__ import annotations

import argparse
import os
import platform
import re
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from importlib import metadata
from itertools import chain
from math import inf
from multiprocessing import get_context
from operator import itemgetter
from pathlib import Path
from typing import Any

from benchmarks import resources
from benchmarks.catalogue import AREAS, tasks, time_one
from benchmarks.harness import Task
from benchmarks.resources import Row
from benchmarks.workloads import Workload

PACKAGES = (
    "protobuf pyarrow tensorflow tfx-bsl ptars apache-beam tfrecord array-record torch ray pyspark"
)
SAMPLE_SCALE = 0.001
# A ratio within this factor of its floor or bound, on either side, is settled by further rounds.
CLOSE_CALL = 1.5


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def row(task: Task, name: str, results: dict[str, Any]) -> Row:
    """The table's cells, and whether the results agree and the floor holds."""
    seconds, essence, size = results["pbstream"]
    rivals = {peer: results[peer] for peer in task.peers if results.get(peer)}
    notes = [f"{limit} alone {duration(results[limit][0])}" for limit in task.limits]
    problems = [f"differs from {peer}" for peer, result in rivals.items() if result[1] != essence]
    floor, versus = task.floors[name], ["", ""]
    if rivals:
        peer = min(rivals, key=lambda peer: rivals[peer][0])
        ratio = rivals[peer][0] / seconds
        versus = [f"{peer} {duration(rivals[peer][0])}", f"{ratio:.1f}x"]
        if ratio < (floor or 1) and name != "10 records":
            problems.append("below the floor" if floor else "slower than the peer")
        if task.name == "write, gzip":
            notes.append(f"{size / rivals[peer][2] - 1:+.0%} in size")
            problems += ["too large"] * (size > 1.1 * rivals[peer][2])
    aims = f"{floor} / {task.goal or '-'}" if floor else ""
    if bound := task.bound_for(name):
        aims = duration(bound)
        problems += ["over the bound"] * (seconds > bound)
    remarks = "; ".join(notes + [f"**{problem}**" for problem in problems])
    return [task.name, name, duration(seconds), *versus, aims, remarks], not problems


def made(name: str, options: argparse.Namespace) -> tuple[Workload, Workload]:
    """The workload and its sample."""
    folder = options.data.resolve()
    workload, sample = Workload(name, folder), Workload(name, folder / "sample")
    workload.make(options.scale, options.seed, options.corpus)
    sample.make(SAMPLE_SCALE, options.seed, options.corpus)
    return workload, sample


def comparisons(area: str, options: argparse.Namespace) -> Iterator[Row]:
    """Each area has new processes, as some peers cannot be imported together. Peers have their own,
    so that TensorFlow's threads and allocator do not act on pbstream's times."""
    spawn = get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as ours, ProcessPoolExecutor(1, spawn) as theirs:
        for task in tasks(area).values():
            for name in task.floors if re.search(options.task, task.name) else ():
                if re.search(options.workload, name) and (name != "corpus" or options.corpus):
                    results = in_turn(area, task, name, options, ours, theirs)
                    for _ in range(options.rounds - 1 if is_close(task, name, results) else 0):
                        again = in_turn(area, task, name, options, ours, theirs)
                        results = {
                            contender: result and min(result, again[contender], key=itemgetter(0))
                            for contender, result in results.items()
                        }
                    yield row(task, name, results)


def in_turn(
    area: str, task: Task, name: str, options: argparse.Namespace, ours: Executor, theirs: Executor
) -> dict[str, Any]:
    """What `measure` gives for each contender."""
    folder, results = made(name, options)[0].folder, {}
    for contender in ("pbstream", *task.limits, *(() if options.alone else task.peers)):
        side = theirs if contender in task.peers else ours
        results[contender] = side.submit(
            time_one, area, task.name, contender, name, folder
        ).result()
    return results


def is_close(task: Task, name: str, results: dict[str, Any]) -> bool:
    times = [results[peer][0] for peer in task.peers if results.get(peer)]
    allowed = task.bound_for(name) or min(times, default=0) / (task.floors[name] or inf)
    return bool(1 / CLOSE_CALL < allowed / results["pbstream"][0] < CLOSE_CALL)


def table(header: str, rows: Iterable[Row]) -> bool:
    """Print the rows as they come, and say whether all hold."""
    verdicts: list[bool] = []
    for cells, holds in rows:
        if not verdicts:
            print(f"\n| {header} |\n{'|---' * len(cells)}|")
        print(f"| {' | '.join(cells)} |", flush=True)
        verdicts.append(holds)
    return all(verdicts)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, default=Path("out/benchmarks"), help="where inputs are, or are made")
    add("--task", default="", help="a regular expression for tasks, `start-up` and `scaling` too")
    add("--workload", default="", help="the same for workloads")
    add("--scale", type=float, default=1.0, help="the size of the inputs that are made")
    add("--seed", type=int, default=0)
    add("--corpus", type=Path, help="a file of real Examples with an `age`, to repeat to size")
    add("--rounds", type=int, default=3, help="how many times a close call is timed")
    add("--alone", action="store_true", help="leave out the peers")
    options = parser.parse_args()
    os.environ |= {"TF_CPP_MIN_LOG_LEVEL": "3", "PYTHONWARNINGS": "ignore"}
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # installed packages have their bytecode cached

    installed = {found.name.replace("_", "-"): found.version for found in metadata.distributions()}
    versions = [f"{name} {installed[name]}" for name in PACKAGES.split() if name in installed]
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores;", ", ".join(versions))
    header = "Task | Workload | pbstream | Fastest peer | Ratio | Floor / goal | Notes"
    holds = table(header, chain.from_iterable(comparisons(area, options) for area in AREAS))
    if re.search(options.task, "start-up"):
        holds &= table(
            "Start-up | Time | Limit", resources.start_up(made("10 records", options)[0])
        )
    if re.search(options.task, "scaling"):
        names = [name for name in ("tiny", "wide") if re.search(options.workload, name)]
        rows = chain.from_iterable(resources.scaling(*made(name, options)) for name in names)
        header = (
            "Job | Workload | Memory | At 10x the size | Time at 10x | Two cores over one | Notes"
        )
        holds &= table(header, rows)
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
