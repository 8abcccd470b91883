"""Start-up, memory and scaling, each measured in a new process. Linux only."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.workloads import Workload

Row = tuple[list[str], bool]

PRELUDE = """
import resource, sys, time, pbstream
from pbstream.protos import Example
def bump(example):
    example.features.feature["label"].int64_list.value[0] += 1
    return example
def job(source, target):
    {job}
source, sample, target = sys.argv[1:]
job(sample, target)
start = time.perf_counter()
job(source, target + "2")
seconds = time.perf_counter() - start
own = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
print(seconds, max(own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) / 1024)
"""

# The code, the most megabytes that a process may take, and the least gain from a second core.
JOBS = {
    "read, typed": ("for _ in pbstream.read(source, Example): pass", 100, None),
    "read and write, gzip": ("pbstream.write(target + '.gz', pbstream.read(source))", 100, None),
    "convert(map=)": ("pbstream.convert(source, target, Example, map=bump)", 100, 1.7),
    "convert(where=)": ("pbstream.convert(source, target, Example, where='label < 5')", 300, 1.7),
    "convert(shuffle=), spilling": (
        "pbstream.convert(source, target, shuffle=0, memory='64MB')",
        300,
        None,
    ),
    "read_batches": ("for _ in pbstream.read_batches(source, Example): pass", 300, 1.7),
    "Dataset": ("pbstream.Dataset(source)[5]", 400, None),
}


def start_up(small: Workload) -> Iterator[Row]:
    script = (
        "import sys, pbstream.protos as p, pbstream; list(pbstream.read(sys.argv[1], p.Example))"
    )
    commands = {
        "`import pbstream`, and reading a small file": (["-c", script], 0.15),
        "`pbstream count` on it": (["-m", "pbstream", "count"], 0.3),
    }
    for name, (arguments, limit) in commands.items():
        times = []
        for _ in range(10):
            start = time.perf_counter()
            _python(*arguments, small.path)
            times.append(time.perf_counter() - start)
        holds = min(times) < limit
        yield [name, f"{min(times):.3f} s", f"{limit} s" + " **missed**" * (not holds)], holds


def scaling(workload: Workload, sample: Workload) -> Iterator[Row]:
    tenfold, out = Path(workload.path + ".tenfold"), workload.folder / "out"
    if not tenfold.exists():
        with tenfold.open("wb") as file:
            file.writelines([Path(workload.path).read_bytes()] * 10)
    cores = sorted(os.sched_getaffinity(0))

    def best(code: str, source: str | Path, core_count: int, runs: int) -> list[float]:
        def pin() -> None:
            os.sched_setaffinity(0, cores[:core_count])

        results = []
        for _ in range(runs):
            shutil.rmtree(out, ignore_errors=True)
            os.sync()
            printed = _python(
                "-c", PRELUDE.format(job=code), source, sample.path, out / "out", pin=pin
            )
            results.append(list(map(float, printed.split())))
        shutil.rmtree(out, ignore_errors=True)
        return min(results)

    for name, (code, most_memory, least_gain) in JOBS.items():
        seconds, memory = best(code, workload.path, 2, 3)
        longer, more_memory = best(code, tenfold, 2, 2)
        gain = best(code, workload.path, 1, 3)[0] / seconds if least_gain else 0
        problems = ["**too much memory**"] * (max(memory, more_memory) > most_memory)
        problems += [f"**gains under {least_gain}x**"] * (gain < (least_gain or 0))
        cells = [f"{memory:.0f} MB", f"{more_memory:.0f} MB", f"{longer / seconds:.1f}x"]
        gained = f"{gain:.2f}x" if gain else ""
        yield [name, workload.name, *cells, gained, "; ".join(problems)], not problems


def _python(*arguments: str | Path, pin: Callable[[], None] | None = None) -> str:
    return subprocess.check_output([sys.executable, *arguments], preexec_fn=pin, text=True)
