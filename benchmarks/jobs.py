"""`convert` and `verify`."""

from __future__ import annotations

import json
from collections.abc import Iterable
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from google.protobuf import json_format

import pbstream
from benchmarks import columns, peers, records
from benchmarks.functions import bump_batch, bump_example, bump_field, is_low
from benchmarks.harness import Task, consume, floors, messages_in, synced
from benchmarks.workloads import Workload


def bump(w: Workload) -> Any:
    return bump_example if w.is_tfrecord else bump_field


def converted(w: Workload, out: str, source: str = "", name: str = "", **options: Any) -> str:
    target = f"{out}/{name or 'out' + w.suffix}"
    pbstream.convert(source or w.path, target, w.message_type, **options)
    return target


def map_script(w: Workload, out: str) -> str:
    return peers.write_messages(w, out, map(bump(w), peers.messages(w)))


def gzip_map_script(w: Workload, out: str) -> str:
    examples = map(w.message_type.FromString, peers.tf_records([w.gzip], "GZIP"))
    payloads = (bump_example(example).SerializeToString() for example in examples)
    return peers.tf_write(f"{out}/out", payloads, "GZIP")


def where_script(w: Workload, out: str) -> str:
    if not w.is_tfrecord:
        return peers.write_messages(w, out, (m for m in peers.messages(w) if m.label < 5))
    parse = w.message_type.FromString
    return peers.tf_write(f"{out}/out", (r for r in peers.tf_records(w.files) if is_low(parse(r))))


def where_tf_data(w: Workload, out: str) -> Any:
    import tensorflow as tf

    if not w.is_tfrecord:
        return NotImplemented
    spec = {"label": tf.io.FixedLenFeature([], tf.int64)}
    kept = columns.tf_batches(w).map(
        lambda batch: tf.boolean_mask(batch, tf.io.parse_example(batch, spec)["label"] < 5),
        tf.data.AUTOTUNE,
    )
    batches = kept.prefetch(tf.data.AUTOTUNE).as_numpy_iterator()
    return peers.tf_write(f"{out}/out", chain.from_iterable(batches))


def drop_script(w: Workload, out: str) -> str:
    def drop(example: Any) -> Any:
        del example.features.feature["label"]
        return example

    return peers.write_messages(w, out, map(drop, peers.messages(w)))


def to_json_script(w: Workload, out: str) -> str:
    with open(f"{out}/out.jsonl", "w") as file:
        for message in peers.messages(w, [w.tenth]):
            file.write(json.dumps(json_format.MessageToDict(message)) + "\n")
    return synced(file.name)


def from_json_script(w: Workload, out: str) -> str:
    with open(w.jsonl) as file:
        parsed = (json_format.ParseDict(json.loads(line), w.message_type()) for line in file)
        return peers.write_messages(w, out, parsed)


def as_records(w: Workload, path: str) -> Any:
    pbstream.convert(path, path + w.suffix, w.message_type)
    return messages_in(w, path + w.suffix)


def to_parquet_script(w: Workload, out: str) -> str:
    batches = columns.bsl_batches(w, w.files) if w.is_tfrecord else iter([columns.ptars_batch(w)])
    first = next(batches)
    with pq.ParquetWriter(f"{out}/out.parquet", first.schema, compression="zstd") as writer:
        group = [first]
        for batch in batches:
            group.append(batch)
            if len(group) == 64:
                writer.write_table(pa.Table.from_batches(group))
                group = []
        writer.write_table(pa.Table.from_batches(group, first.schema))
    return synced(f"{out}/out.parquet")


def as_lists(batch: Any) -> Any:
    """tfx-bsl takes only large lists, and only of binary for text."""
    offsets, lists = pa.array(range(len(batch) + 1), pa.int64()), []
    for column in batch.columns:
        if pa.types.is_list(column.type):
            lists.append(column.cast(pa.large_list(column.type.value_type)))
        else:
            values = column.cast(pa.large_binary()) if pa.types.is_string(column.type) else column
            lists.append(pa.LargeListArray.from_arrays(offsets, values))
    return pa.record_batch(lists, names=batch.schema.names)


def from_parquet_script(w: Workload, out: str) -> Any:
    batches: Iterable[Any] = pq.ParquetFile(w.parquet).iter_batches(8192)
    return columns.peer_write(w, out, map(as_lists, batches))


WHERE_PEERS = {"tf.data": where_tf_data, "a script": where_script}

TASKS = [
    Task(
        "convert(map=)",
        lambda w, out: converted(w, out, map=bump(w)),
        floors(2, 1.3, None, None, 1.7, also=["images", "10 records", "5000 files"]),
        {"a script": map_script},
        goal=3,
        tiny_bound=0.003,
        essence=messages_in,
    ),
    Task(
        "convert(map=), one gzip file",
        lambda w, out: converted(w, out, w.gzip, "out.tfrecord.gz", map=bump(w)),
        floors(also=["tiny", "wide"]),
        {"a script": gzip_map_script},
        needs=["gzip"],
        essence=messages_in,
    ),
    Task(
        "convert(where=)",
        lambda w, out: converted(w, out, where="label < 5"),
        floors(
            10, 3, 3, None, 5, also=["2000 features", "20 MB records", "10 records", "5000 files"]
        )
        | {"shuffled": 3, "sparse": 3},
        WHERE_PEERS,
        goal=20,
        tiny_bound=0.003,
        essence=messages_in,
    ),
    Task(
        "convert(map_batches=)",
        lambda w, out: converted(w, out, map_batches=bump_batch, columns=["label"]),
        floors(also=["tiny", "wide"]),
        {"a script": map_script},
        essence=messages_in,
    ),
    Task(
        "convert(drop=)",
        lambda w, out: converted(w, out, drop=["label"]),
        floors(also=["tiny", "wide"]),
        {"a script": drop_script},
        essence=messages_in,
    ),
    Task(
        "to JSON Lines",
        lambda w, out: converted(w, out, w.tenth, "out.jsonl"),
        floors(also=["tiny", "wide", "clicks"]),
        {"json_format": to_json_script},
        needs=["tenth"],
        essence=as_records,
    ),
    Task(
        "from JSON Lines",
        lambda w, out: converted(w, out, w.jsonl),
        floors(also=["tiny", "wide", "clicks"]),
        {"json_format": from_json_script},
        needs=["jsonl"],
        essence=messages_in,
    ),
    Task(
        "to Parquet",
        lambda w, out: converted(w, out, name="out.parquet"),
        floors(also=["tiny", "wide", "tokens", "clicks"]),
        {"tfx-bsl or ptars, and pyarrow": to_parquet_script},
        essence=lambda w, path: columns.tally(w, pq.ParquetFile(path).iter_batches()),
    ),
    Task(
        "from Parquet",
        lambda w, out: converted(w, out, w.parquet),
        floors(also=["tiny", "wide", "tokens"]),
        {"pyarrow and tfx-bsl": from_parquet_script},
        needs=["parquet"],
        essence=messages_in,
    ),
    Task(
        "verify",
        lambda w, out: pbstream.verify(w.path).records,
        floors(also=["tiny", "images", "5000 files"]),
        {"TensorFlow": lambda w, out: records.tf_read(w, out)[0]},
        {"read + CRC": records.read_and_checksum},
    ),
    Task(
        "verify, typed",
        lambda w, out: pbstream.verify(w.path, w.message_type).records,
        floors(also=["tiny", "wide"]),
        {"a script": lambda w, out: consume(peers.messages(w))[0]},
    ),
]
