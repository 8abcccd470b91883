"""Indexes, random access and loaders."""

from __future__ import annotations

import random
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import pbstream
from benchmarks.harness import Task, floors, synced
from benchmarks.workloads import Workload

BATCH_SIZE = 256
READS = 20_000


def tfrecord2idx(w: Workload, out: str) -> str:
    from tfrecord.tools.tfrecord2idx import create_index

    create_index(w.path, f"{out}/index")
    return synced(f"{out}/index")


def tally(batches: Iterable[Any]) -> tuple[int, int]:
    sums = [(len(batch["label"]), int(batch["label"].sum())) for batch in batches]
    return sum(rows for rows, _ in sums), sum(total for _, total in sums)


def our_loader(w: Workload, out: str, shuffle: int | None = None) -> tuple[int, int]:
    from torch.utils.data import DataLoader

    from pbstream.torch import BatchDataset

    dataset = BatchDataset(
        w.tenth, w.message_type, batch_size=BATCH_SIZE, schema=w.schema, shuffle=shuffle
    )
    return tally(DataLoader(dataset, batch_size=None))


def their_loader(w: Workload, out: str, queue: int | None = None) -> tuple[int, int]:
    from tfrecord.torch.dataset import TFRecordDataset
    from torch.utils.data import DataLoader

    dataset = TFRecordDataset(w.tenth, None, shuffle_queue_size=queue)
    return tally(DataLoader(dataset, batch_size=BATCH_SIZE))


@cache
def our_dataset(w: Workload) -> Any:
    return pbstream.Dataset(w.path)


@cache
def array_record(w: Workload) -> Any:
    """One record a group and no compression: its fastest layout for random access."""
    from array_record.python.array_record_data_source import ArrayRecordDataSource
    from array_record.python.array_record_module import ArrayRecordWriter

    path = w.path + ".array_record"
    if not Path(path).exists():
        writer = ArrayRecordWriter(path, "group_size:1,uncompressed")
        for payload in pbstream.read(w.path):
            writer.write(payload)
        writer.close()
    return ArrayRecordDataSource(path)


@cache
def picks(size: int) -> list[int]:
    return random.Random(0).choices(range(size), k=min(READS, 2 * size))


def one_by_one(dataset: Any) -> int:
    return sum(len(dataset[row]) for row in picks(len(dataset)))


def in_batches(dataset: Any) -> int:
    rows = picks(len(dataset))
    batches = (rows[at : at + BATCH_SIZE] for at in range(0, len(rows), BATCH_SIZE))
    return sum(sum(map(len, dataset.__getitems__(batch))) for batch in batches)


TASKS = [
    Task(
        "write_index",
        lambda w, out: pbstream.write_index(w.path, index=f"{out}/index").paths[0],
        floors(10, 10, also=["images"]),
        {"tfrecord2idx": tfrecord2idx},
        essence=lambda w, path: Path(path).read_bytes(),
    ),
    Task(
        "PyTorch loader",
        our_loader,
        floors(10, 10),
        {"tfrecord": their_loader},
        needs=["tenth", "schema"],
    ),
    Task(
        "PyTorch loader, shuffled",
        lambda w, out: our_loader(w, out, 0),
        floors(10, 10),
        {"tfrecord": lambda w, out: their_loader(w, out, 10_000)},
        needs=["tenth", "schema"],
    ),
    Task(
        "Dataset[i]",
        lambda w, out: one_by_one(our_dataset(w)),
        floors(2, 2, also=["tokens", "images"]),
        {"ArrayRecord": lambda w, out: one_by_one(array_record(w))},
        opens=True,
    ),
    Task(
        "Dataset.__getitems__",
        lambda w, out: in_batches(our_dataset(w)),
        floors(2, 2, also=["tokens", "images"]),
        {"ArrayRecord": lambda w, out: in_batches(array_record(w))},
        opens=True,
    ),
]
