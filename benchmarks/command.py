"""The `pbstream` command. Its times include starting Python; its peers' do not."""

from __future__ import annotations

import subprocess
import sys
from typing import Any

from benchmarks import jobs, records
from benchmarks.harness import Task, floors, messages_in, synced
from benchmarks.workloads import Workload


def pbstream(*arguments: str, stdout: Any = subprocess.PIPE) -> bytes:
    command = [sys.executable, "-m", "pbstream", *arguments]
    return subprocess.run(command, stdout=stdout, stderr=subprocess.DEVNULL, check=True).stdout


def cat(w: Workload, out: str) -> str:
    with open(f"{out}/out.jsonl", "wb") as file:
        pbstream("cat", w.tenth, stdout=file)
    return synced(file.name)


def convert(w: Workload, out: str) -> str:
    pbstream("convert", w.path, f"{out}/out.tfrecord", "--where", "label < 5")
    return f"{out}/out.tfrecord"


TASKS = [
    Task(
        "pbstream count",
        lambda w, out: int(pbstream("count", w.path)),
        floors(also=["tiny"]),
        {"TensorFlow": lambda w, out: records.tf_read(w, out)[0]},
    ),
    Task(
        "pbstream cat",
        cat,
        floors(also=["tiny", "wide"]),
        {"json_format": jobs.to_json_script},
        needs=["tenth"],
        essence=jobs.as_records,
    ),
    Task(
        "pbstream convert --where",
        convert,
        floors(also=["tiny", "wide"]),
        jobs.WHERE_PEERS,
        essence=messages_in,
    ),
]
