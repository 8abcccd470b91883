"""Reading and writing, record by record."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Iterable
from itertools import islice
from typing import Any

from crc32c import crc32c

import pbstream
from benchmarks import peers
from benchmarks.harness import Task, consume, floors, messages_in, records_in, synced
from benchmarks.workloads import Workload
from pbstream.storage.syncing import SyncingFile

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CHUNK = 1 << 18
ODD_SHAPES = ("corpus", "20 MB records", "10 records", "5000 files")


def drain(file: Any) -> None:
    while chunk := file.read(CHUNK):
        crc32c(chunk)


def read_and_checksum(w: Workload, out: str) -> None:
    for path in w.files:
        with open(path, "rb", buffering=0) as file:
            drain(file)


def tf_read(w: Workload, out: str) -> Any:
    return consume(peers.tf_records(w.files))


def peer_messages(w: Workload, out: str) -> Any:
    return consume(peers.messages(w))


def canonical(w: Workload, result: Any) -> Any:
    return result[0], result[1].SerializeToString(deterministic=True)


def read_pipe(w: Workload, out: str) -> Any:
    with subprocess.Popen(["cat", w.path], stdout=subprocess.PIPE) as cat:
        assert cat.stdout
        return consume(pbstream.read(cat.stdout))


def pipe_alone(w: Workload, out: str) -> None:
    with subprocess.Popen(["cat", w.path], stdout=subprocess.PIPE, bufsize=0) as cat:
        drain(cat.stdout)


def unzstd_alone(w: Workload, out: str) -> None:
    with zstd.open(w.zstd) as file:
        drain(file)


def zstd_alone(w: Workload, out: str) -> None:
    with open(w.path, "rb") as plain, zstd.open(f"{out}/out", "wb") as packed:
        while chunk := plain.read(CHUNK):
            packed.write(chunk)
    synced(f"{out}/out")


def read_one_by_one(w: Workload, out: str) -> Any:
    def messages(read_one: Any, message_type: Any) -> Iterable[Any]:
        with open(w.path, "rb") as file:
            while (message := read_one(file, message_type)) is not None:
                yield message

    return consume(messages(pbstream.read_one, w.message_type))


def some_messages(w: Workload) -> Iterable[Any]:
    return islice(map(w.message_type.FromString, w.payloads), 300_000)


def write_one_by_one(w: Workload, out: str) -> str:
    with open(f"{out}/out.pb", "wb") as file:
        for message in some_messages(w):
            pbstream.write_one(file, message)
    return synced(file.name)


def write_all(suffix: str) -> Any:
    return lambda w, out: pbstream.write(f"{out}/out.tfrecord{suffix}", w.payloads).paths[0]


def write_each(w: Workload, out: str) -> str:
    with pbstream.Writer(f"{out}/out.tfrecord") as writer:
        for payload in w.payloads:
            writer.write(payload)
    return writer.paths[0]


def tf_write(compression: str) -> Any:
    return lambda w, out: peers.tf_write(f"{out}/out.tfrecord", w.payloads, compression)


def disk_alone(w: Workload, out: str) -> None:
    chunk = os.urandom(CHUNK)
    with SyncingFile(f"{out}/out", "w") as file:
        for _ in range(os.path.getsize(w.path) // CHUNK):
            file.write(chunk)
    synced(file.name)


def our_shuffle(w: Workload, out: str) -> int:
    return consume(pbstream.read(w.path, shuffle=0))[0]


def their_shuffle(w: Workload, out: str) -> int:
    import tensorflow as tf

    held = 700 if w.name == "images" else 10_000  # what pbstream's default buffer holds
    batches = tf.data.TFRecordDataset(w.path).shuffle(held, 0).batch(peers.batch_size(w))
    return sum(len(batch.numpy()) for batch in batches)


TASKS = [
    Task(
        "read, bytes",
        lambda w, out: consume(pbstream.read(w.path)),
        floors(6, 3, 3, 1.5, also=ODD_SHAPES),
        {"TensorFlow": tf_read},
        {"read + CRC": read_and_checksum},
        goal=12,
        tiny_bound=0.0002,
    ),
    Task(
        "read, shuffled",
        our_shuffle,
        floors(also=["tiny", "wide", "images"]),
        {"tf.data": their_shuffle},
    ),
    Task(
        "read, gzip",
        lambda w, out: consume(pbstream.read(w.gzip)),
        floors(2, 2, 2, also=["corpus"]),
        {"TensorFlow": lambda w, out: consume(peers.tf_records([w.gzip], "GZIP"))},
        goal=4,
        needs=["gzip"],
    ),
    Task(
        "read, typed",
        lambda w, out: consume(pbstream.read(w.path, w.message_type)),
        floors(1.5, 1.1, 1.1, None, 1.5, also=["corpus", "sequences", "deep", "10 records"]),
        {"a script": peer_messages},
        {"FromString": lambda w, out: consume(map(w.message_type.FromString, w.payloads))},
        goal=2.5,
        needs=["payloads"],
        essence=canonical,
    ),
    Task(
        "read, zstd",
        lambda w, out: consume(pbstream.read(w.zstd)),
        floors(also=["tiny", "wide"]),
        limits={"the codec": unzstd_alone},
        needs=["zstd"],
    ),
    Task(
        "read, pipe",
        read_pipe,
        floors(also=["tiny", "images"]),
        limits={"the pipe + CRC": pipe_alone},
    ),
    Task(
        "read_one",
        read_one_by_one,
        floors(also=["clicks"]),
        {"parse_length_prefixed": peer_messages},
        essence=canonical,
    ),
    Task(
        "count",
        lambda w, out: pbstream.count(w.path),
        floors(also=["tiny", "images", "5000 files"]),
        {"TensorFlow": lambda w, out: tf_read(w, out)[0]},
        {"read + CRC": read_and_checksum},
    ),
    Task(
        "write",
        write_all(""),
        floors(3, 1.5, 1.5, 1, also=ODD_SHAPES[:3]),
        {"TensorFlow": tf_write("")},
        {"the disk": disk_alone},
        goal=6,
        needs=["payloads"],
        essence=records_in,
    ),
    Task(
        "write, a call a record",
        write_each,
        floors(also=["tiny", "wide"]),
        {"TensorFlow": tf_write("")},
        needs=["payloads"],
        essence=records_in,
    ),
    Task(
        "write, gzip",
        write_all(".gz"),
        floors(3, 3, 3, also=["corpus"]),
        {"TensorFlow": tf_write("GZIP")},
        goal=6,
        needs=["payloads"],
        essence=records_in,
    ),
    Task(
        "write, zstd",
        write_all(".zst"),
        floors(also=["tiny", "wide"]),
        limits={"the codec": zstd_alone},
        needs=["payloads"],
    ),
    Task(
        "write_one",
        write_one_by_one,
        floors(also=["clicks"]),
        {
            "serialize_length_prefixed": lambda w, out: peers.write_messages(
                w, out, some_messages(w)
            )
        },
        needs=["payloads"],
        essence=messages_in,
    ),
]
