"""Compressed files with tables of restart points."""

from __future__ import annotations

import os
from functools import cache
from pathlib import Path
from typing import Any

import pbstream
from benchmarks import peers
from benchmarks.harness import Task, consume, floors
from benchmarks.training import picks
from benchmarks.workloads import Workload

RANDOM_READS = 2000
GROUP_BYTES = 128 << 10  # that of a gzip segment


def shares(path: str) -> int:
    return sum(consume(pbstream.read(path, shard=(index, 8)))[0] for index in range(8))


@cache
def our_dataset(w: Workload) -> Any:
    return pbstream.Dataset(w.our_gzip)


@cache
def array_record(w: Workload, grouped: bool) -> Any:
    """With its default codec, and either a record or as many as a segment of ours in a group."""
    from array_record.python.array_record_data_source import ArrayRecordDataSource
    from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

    size = max(1, GROUP_BYTES * len(our_dataset(w)) // os.path.getsize(w.path)) if grouped else 1
    path = f"{w.path}.zstd-{size}.array_record"
    if not Path(path).exists():
        writer = ArrayRecordWriter(path, f"group_size:{size}")
        for payload in pbstream.read(w.path):
            writer.write(payload)
        writer.close()
    if not grouped:
        return ArrayRecordDataSource(path)
    return ArrayRecordReader(path, "readahead_buffer_size:0,max_parallelism:0")


def rows(w: Workload) -> list[int]:
    return picks(len(our_dataset(w)))[:RANDOM_READS]


def from_groups(w: Workload, out: str) -> int:
    reader = array_record(w, True)
    return sum(len(reader.read([row])[0]) for row in rows(w))


TASKS = [
    Task(
        "read, our gzip",
        lambda w, out: consume(pbstream.read(w.our_gzip)),
        floors(8, 4, 3.5),
        {"TensorFlow": lambda w, out: consume(peers.tf_records([w.our_gzip], "GZIP"))},
        goal=8,
        needs=["our_gzip"],
    ),
    Task(
        "eight shares of our gzip",
        lambda w, out: shares(w.our_gzip),
        floors(also=["tiny", "wide"]),
        limits={"one read": lambda w, out: consume(pbstream.read(w.our_gzip))},
        needs=["our_gzip"],
    ),
    Task(
        "Dataset[i], our gzip",
        lambda w, out: sum(len(our_dataset(w)[row]) for row in rows(w)),
        floors(also=["tiny", "wide", "tokens", "images"]),
        limits={
            "ArrayRecord, in groups as large": from_groups,
            "ArrayRecord, a record a group": lambda w, out: sum(
                len(array_record(w, False)[row]) for row in rows(w)
            ),
        },
        needs=["our_gzip"],
        opens=True,
    ),
]
