"""A sink as Spark's writer, with its save modes."""

import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyspark.sql.datasource import DataSourceArrowWriter, WriterCommitMessage

import pbstream
from pbstream.spark.options import arguments

IN_FOLDER = "part-{job}@*.tfrecord"


@dataclass
class Staged(WriterCommitMessage):  # type: ignore[misc]
    parts: list[Any]


class Destination:
    """What `save` was given: a folder, a target with `{job}`, or a file or shard set."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        self.path, self._type, self._options = arguments(texts, pbstream.Sink)
        if "overwrite" in self._options or "schema" in self._options:
            raise pbstream.Error("in Spark, mode() and cast() stand for overwrite and schema")
        self._target = self.path
        self._is_folder = not set(".@{") & set(self.path.rpartition("/")[2]) and not self._is_file()
        if self._is_folder:
            self._target = f"{self.path.rstrip('/')}/{IN_FOLDER}"

    def _is_file(self) -> bool:
        try:
            return bool(self.sink().existing())
        except pbstream.Error:  # a folder; any other cause is met again
            return False

    def sink(self, overwrite: Any = False) -> pbstream.Sink:
        return pbstream.Sink(self._target, self._type, overwrite=overwrite, **self._options)

    def scan(self, **options: Any) -> pbstream.Scan:
        shared = self._options.keys() & {"storage_options", "framing", "allow_partial"}
        options.update({name: self._options[name] for name in shared})
        return pbstream.Scan(self.path, self._type, **options)

    def existing(self) -> list[str]:
        """The record files that are there now."""
        return self.scan(allow_missing=True).paths if self._is_folder else self.sink().existing()


class RecordsWriter(DataSourceArrowWriter):  # type: ignore[misc]
    """Every attempt stages parts of its own. Spark passes on one attempt's for each partition."""

    def __init__(self, destination: Destination, overwrite: bool) -> None:
        sink, job = destination.sink(True), f"{time.time_ns()}{secrets.token_hex(4)}"
        self._kept = None
        if "job" not in sink.names:
            self._kept = None if overwrite else destination
        elif not overwrite:
            sink = destination.sink().filled(job=job)
        elif others := set(destination.existing()).difference(sink.existing()):
            raise pbstream.OutputExistsError(
                f"{min(others)} would stay and be read with the new records, as overwriting "
                f"replaces only {sink.path}: remove it, or save to its name"
            )
        else:
            sink = destination.sink("all").partition(job=job)
        self._sink = sink
        sink.begin()

    def write(self, iterator: Iterator[pa.RecordBatch]) -> Staged:
        with self._sink.part() as writer:
            writer.write_batches(iterator)
        return Staged(writer.parts)

    def commit(self, messages: Sequence[Any]) -> None:
        try:
            parts = [part for message in messages for part in message.parts]
            self._sink.publish([*self._old_parts(), *parts])
        finally:
            self._sink.close()

    def abort(self, messages: Sequence[Any]) -> None:
        self._sink.close()

    def _old_parts(self) -> list[Any]:
        """A file or a shard set grows by being written again, so that it changes in one commit."""
        if not (self._kept and self._kept.existing()):
            return []
        with self._sink.part() as writer:
            for block in self._kept.scan().blocks():
                writer.write_block(block)
        return writer.parts
