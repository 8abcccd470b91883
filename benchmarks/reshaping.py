"""`shuffle`, `sort_by`, `unique_by` and `partition_by`, beside scripts that hold all in memory."""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pbstream
from benchmarks import peers
from benchmarks.harness import Task, floors, records_in
from benchmarks.jobs import converted
from benchmarks.workloads import Workload


def key_name(w: Workload) -> str:
    """A float that is different in nearly every record."""
    return "score" if w.name == "tiny" else "dense_0"


def key_of(w: Workload) -> Callable[[bytes], float]:
    parse, name = w.message_type.FromString, key_name(w)
    return lambda record: parse(record).features.feature[name].float_list.value[0]


def shuffle_script(w: Workload, out: str) -> str:
    records = list(peers.tf_records(w.files))
    random.Random(0).shuffle(records)
    return peers.tf_write(f"{out}/out", records)


def sort_script(w: Workload, out: str) -> str:
    return peers.tf_write(f"{out}/out", sorted(peers.tf_records(w.files), key=key_of(w)))


def unique_script(w: Workload, out: str) -> str:
    firsts: dict[float, bytes] = {}
    key = key_of(w)
    for record in peers.tf_records(w.files):
        firsts.setdefault(key(record), record)
    return peers.tf_write(f"{out}/out", firsts.values())


def partition_script(w: Workload, out: str) -> list[str]:
    partitions, parse = defaultdict(list), w.message_type.FromString
    for record in peers.tf_records(w.files):
        partitions[parse(record).features.feature["label"].int64_list.value[0]].append(record)
    return [peers.tf_write(f"{out}/{label}", partitions[label]) for label in sorted(partitions)]


def partitioned(w: Workload, out: str) -> list[str]:
    target = f"{out}/{{label}}.tfrecord"
    return pbstream.convert(w.path, target, w.message_type, partition_by=["label"]).paths


def spilling_shuffle(w: Workload, out: str) -> str:
    return converted(w, out, shuffle=0, memory=Path(w.path).stat().st_size // 10 + 1)


def in_any_order(w: Workload, path: str) -> Any:
    return sum(map(pbstream.stable_hash, pbstream.read(path)))


TASKS = [
    Task(
        "convert(shuffle=)",
        lambda w, out: converted(w, out, shuffle=0),
        floors(6, 2),
        {"a script": shuffle_script},
        {"with a tenth of its size as memory,": spilling_shuffle},
        goal=15,
        essence=in_any_order,
    ),
    Task(
        "convert(sort_by=)",
        lambda w, out: converted(w, out, sort_by=key_name(w)),
        floors(6, 4),
        {"a script": sort_script},
        goal=15,
        essence=records_in,
    ),
    Task(
        "convert(unique_by=)",
        lambda w, out: converted(w, out, unique_by=key_name(w)),
        floors(also=["tiny", "wide"]),
        {"a script": unique_script},
        essence=records_in,
    ),
    Task(
        "convert(partition_by=)",
        partitioned,
        floors(10, 5),
        {"a script": partition_script},
        goal=15,
        essence=lambda w, paths: [records_in(w, path) for path in paths],
    ),
]
