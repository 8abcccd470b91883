"""Reading and writing record files the usual way: with TensorFlow, or protobuf's own helpers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from google.protobuf import proto

from benchmarks.harness import synced
from benchmarks.workloads import Workload


def tf_records(paths: Iterable[str], compression: str = "") -> Iterator[bytes]:
    import tensorflow as tf

    options = tf.io.TFRecordOptions(compression)
    return chain.from_iterable(tf.compat.v1.io.tf_record_iterator(path, options) for path in paths)


def tf_write(path: str, records: Iterable[bytes], compression: str = "") -> str:
    import tensorflow as tf

    with tf.io.TFRecordWriter(path, compression) as writer:
        for record in records:
            writer.write(record)
    return synced(path)


def messages(workload: Workload, paths: list[str] | None = None) -> Iterator[Any]:
    paths = paths or workload.files
    if workload.is_tfrecord:
        return map(workload.message_type.FromString, tf_records(paths))
    return _delimited_messages(paths[0], workload.message_type)


def _delimited_messages(path: str, message_type: Any) -> Iterator[Any]:
    file: Any
    with open(path, "rb") as file:
        while (message := proto.parse_length_prefixed(message_type, file)) is not None:
            yield message


def write_messages(workload: Workload, out: str, records: Iterable[Any]) -> str:
    path = f"{out}/out{workload.suffix}"
    if workload.is_tfrecord:
        return tf_write(path, (message.SerializeToString() for message in records))
    file: Any
    with open(path, "wb") as file:
        for message in records:
            proto.serialize_length_prefixed(message, file)
    return synced(path)


def in_lists(records: Iterator[bytes], workload: Workload) -> Iterator[list[bytes]]:
    size = batch_size(workload)
    return iter(lambda: list(islice(records, size)), [])


def batch_size(workload: Workload) -> int:
    return {"images": 32, "20 MB records": 1, "tiny": 4096}.get(workload.name, 1024)
