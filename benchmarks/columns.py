"""Records to columns, and back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.internal.encoder import _VarintBytes  # type: ignore[attr-defined]

import pbstream
from benchmarks import peers
from benchmarks.harness import Task, floors, messages_in, synced
from benchmarks.workloads import Workload

OTHER_SHAPES = ("corpus", "2000 features", "sequences", "deep", "20 MB records")


def label_name(w: Workload) -> str:
    return "age" if w.name == "corpus" else "label"


def tally(w: Workload, batches: Iterable[Any]) -> tuple[int, int]:
    """The rows, and the sum of their labels."""
    rows = total = 0
    for batch in batches:
        labels = batch[label_name(w)]
        rows += len(labels)
        total += pc.sum(labels if pa.types.is_integer(labels.type) else labels.flatten()).as_py()
    return rows, total


def tf_spec(schema: Any) -> dict[str, Any]:
    """Dense where a feature has one value, with a default where it may be missing."""
    import tensorflow as tf

    spec = {}
    for field in schema:
        kind = getattr(field.type, "value_type", field.type)
        dtype, default = (tf.string, "")
        if pa.types.is_integer(kind) or pa.types.is_floating(kind):
            dtype, default = (tf.int64 if pa.types.is_integer(kind) else tf.float32), 0  # type: ignore[assignment]
        dense = tf.io.FixedLenFeature([], dtype, default)
        spec[field.name] = dense if kind == field.type else tf.io.RaggedFeature(dtype)
    return spec


def tf_batches(w: Workload) -> Any:
    import tensorflow as tf

    return tf.data.TFRecordDataset(w.files, buffer_size=1 << 20).batch(peers.batch_size(w))


def tf_data(w: Workload, out: str) -> Any:
    import tensorflow as tf

    if not w.is_tfrecord or w.name == "sequences":
        return NotImplemented
    spec, rows, total = tf_spec(w.schema), 0, 0
    parsed = tf_batches(w).map(lambda batch: tf.io.parse_example(batch, spec), tf.data.AUTOTUNE)
    for batch in parsed.prefetch(tf.data.AUTOTUNE):
        labels = batch[label_name(w)].numpy()
        rows, total = rows + len(labels), total + int(labels.sum())
    return rows, total


def bsl_batches(w: Workload, paths: list[str]) -> Iterator[Any]:
    from tfx_bsl.coders import example_coder, sequence_example_coder

    if w.name == "sequences":
        decoder = sequence_example_coder.SequenceExamplesToRecordBatchDecoder("##SEQUENCE##")
    else:
        decoder = example_coder.ExamplesToRecordBatchDecoder()
    return map(decoder.DecodeBatch, peers.in_lists(peers.tf_records(paths), w))


def tfx_bsl(w: Workload, out: str) -> Any:
    return tally(w, bsl_batches(w, w.files)) if w.is_tfrecord else NotImplemented


def ptars_pool(w: Workload) -> Any:
    import ptars

    return ptars.HandlerPool([w.message_type.DESCRIPTOR.file])


def ptars_batch(w: Workload) -> Any:
    return ptars_pool(w).read_size_delimited_file(w.path, w.message_type.DESCRIPTOR)


def ptars_read(w: Workload, out: str) -> Any:
    return NotImplemented if w.is_tfrecord else tally(w, [ptars_batch(w)])


@lru_cache(maxsize=1)
def peer_batches(w: Workload) -> list[Any]:
    """Each peer encodes the columns that it has decoded itself."""
    return list(bsl_batches(w, w.files)) if w.is_tfrecord else [ptars_batch(w)]


def peer_write(w: Workload, out: str, batches: Iterable[Any]) -> Any:
    if w.name == "sequences":
        return NotImplemented
    if w.is_tfrecord:
        from tfx_bsl.coders.example_coder import RecordBatchToExamples

        return peers.tf_write(
            f"{out}/out", chain.from_iterable(map(RecordBatchToExamples, batches))
        )
    handler = ptars_pool(w).get_for_message(w.message_type.DESCRIPTOR)
    prefix = cache(_VarintBytes)
    with open(f"{out}/out", "wb") as file:
        for batch in batches:
            payloads = handler.record_batch_to_array(batch).to_pylist()
            file.write(b"".join([prefix(len(payload)) + payload for payload in payloads]))
    return synced(file.name)


def to_numpy(w: Workload, out: str) -> tuple[int, int]:
    batches = pbstream.read_batches(w.path, w.message_type, schema=w.schema, batch_size=1024)
    sums = [(len(batch["label"]), batch["label"].sum()) for batch in batches.numpy()]
    rows, total = np.sum(sums, axis=0).tolist()
    return rows, total


def ours_read(w: Workload, out: str) -> tuple[int, int]:
    return tally(w, pbstream.read_batches(w.path, w.message_type))


@lru_cache(maxsize=1)
def payload_column(w: Workload) -> Any:
    return pa.array(w.payloads, pa.binary())


def ours_decode(w: Workload, out: str) -> tuple[int, int]:
    return tally(w, pbstream.decode(payload_column(w), w.message_type).to_batches())


def peer_decode(w: Workload, out: str) -> tuple[int, int]:
    if w.is_tfrecord:
        from tfx_bsl.coders.example_coder import ExamplesToRecordBatchDecoder

        lists = peers.in_lists(iter(w.payloads), w)
        return tally(w, map(ExamplesToRecordBatchDecoder().DecodeBatch, lists))
    handler = ptars_pool(w).get_for_message(w.message_type.DESCRIPTOR)
    return tally(w, [handler.list_to_record_batch(w.payloads)])


def labels_in(w: Workload, path: str) -> Any:
    """Peers differ over whether an absent feature is written as one with no kind."""
    if w.name in ("tiny", "wide", "tokens"):
        return messages_in(w, path)
    return tally(w, pbstream.read_batches(path, w.message_type, columns=[label_name(w)]))


READERS = {"tf.data": tf_data, "tfx-bsl": tfx_bsl, "ptars": ptars_read}

TASKS = [
    Task(
        "read_batches",
        ours_read,
        floors(10, 6, 6, 1.5, 2, also=[*OTHER_SHAPES, "10 records", "5000 files"])
        | {"shuffled": 3, "sparse": 3},
        READERS,
        goal=10,
        needs=["schema"],
    ),
    Task("read_batches, NumPy", to_numpy, floors(also=["tiny", "wide"]), READERS, needs=["schema"]),
    Task(
        "write_batches",
        lambda w, out: pbstream.write_batches(
            f"{out}/out{w.suffix}", w.batches, w.message_type
        ).paths[0],
        floors(3, 3, 3, None, 1.2, also=OTHER_SHAPES[:4]) | {"sparse": 3},
        {"tfx-bsl or ptars": lambda w, out: peer_write(w, out, peer_batches(w))},
        goal=10,
        needs=["batches"],
        opens=True,
        essence=labels_in,
    ),
    Task(
        "decode",
        ours_decode,
        floors(also=["tiny", "wide", "tokens", "clicks"]),
        {"tfx-bsl or ptars": peer_decode},
        needs=["payloads"],
        opens=True,
    ),
    Task(
        "statistics",
        lambda w, out: pbstream.statistics(w.path, w.message_type).to_dict()["records"],
        floors(also=["tiny", "wide", "tokens", "clicks", "sparse"]),
        limits={"read_batches": ours_read},
    ),
]
