"""Typed messages with less parsing: `select`, `as_dict`, and a `map` of some fields."""

from __future__ import annotations

from typing import Any

import pbstream
from benchmarks import jobs, peers
from benchmarks.functions import bump_dict
from benchmarks.harness import Task, consume, floors, messages_in
from benchmarks.workloads import Workload

KINDS = {int: "int64_list", float: "float_list", bytes: "bytes_list"}


def sum_of_labels(w: Workload, messages: Any) -> int:
    if w.is_tfrecord:
        return sum(each.features.feature["label"].int64_list.value[0] for each in messages)
    return sum(each.label for each in messages)


def dicts_by_hand(w: Workload, out: str) -> Any:
    return consume(
        {
            name: list(getattr(feature, kind).value) if (kind := feature.WhichOneof("kind")) else []
            for name, feature in example.features.feature.items()
        }
        for example in peers.messages(w)
    )


def write_by_hand(w: Workload, out: str) -> str:
    def example(row: dict[str, Any]) -> Any:
        message = w.message_type()
        for name, values in row.items():
            getattr(message.features.feature[name], KINDS[type(values[0])]).value.extend(values)
        return message.SerializeToString()

    return peers.tf_write(f"{out}/out", map(example, w.some_dicts))


TASKS = [
    Task(
        "read(select=)",
        lambda w, out: sum_of_labels(w, pbstream.read(w.path, w.message_type, select="label")),
        floors(2.5, 4, 4, also=["clicks", "images", "2000 features", "5000 files"]) | {"sparse": 4},
        {"a script": lambda w, out: sum_of_labels(w, peers.messages(w))},
        goal=8,
    ),
    Task(
        "read(as_dict=True)",
        lambda w, out: consume(pbstream.read(w.path, w.message_type, as_dict=True)),
        floors(7, 7, 4, also=["shuffled", "sparse", "corpus"]),
        {"a script": dicts_by_hand},
        goal=15,
    ),
    Task(
        "write, dicts",
        lambda w, out: pbstream.write(f"{out}/out", w.some_dicts).paths[0],
        floors(also=["tiny", "wide", "tokens"]),
        {"a script": write_by_hand},
        needs=["some_dicts"],
        essence=messages_in,
    ),
    Task(
        "convert(map=, columns=)",
        lambda w, out: jobs.converted(w, out, map=jobs.bump(w), columns=["label"]),
        floors(2.5, 3, 3, also=["clicks", "sparse"]),
        {"a script": jobs.map_script},
        goal=6,
        essence=messages_in,
    ),
    Task(
        "convert(map=, as_dict=True)",
        lambda w, out: jobs.converted(w, out, map=bump_dict, as_dict=True),
        floors(also=["tiny", "wide"]),
        {"a script": jobs.map_script},
        essence=messages_in,
    ),
]
