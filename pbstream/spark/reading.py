"""A scan as Spark's partitions."""

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa
from pyspark.sql.datasource import DataSourceReader, InputPartition

import pbstream
from pbstream.spark.options import arguments

SPLIT_SIZE = 32 << 20


def scan_of(texts: Mapping[str, str], schema: pa.Schema | None = None) -> pbstream.Scan:
    """List the source. `schema` is the user's own, if any."""
    source, message_type, options = arguments(texts, pbstream.Scan)
    options.pop("split_size", None)
    if schema is not None:
        added = ["filename"] if options.get("with_filename") else []
        options["schema"] = pa.schema(field for field in schema if field.name not in added)
    return pbstream.Scan(source, message_type, **options).settled()


class RecordsReader(DataSourceReader):  # type: ignore[misc]
    def __init__(self, scan: pbstream.Scan, schema: pa.Schema, texts: Mapping[str, str]) -> None:
        size = texts.get("split_size", str(SPLIT_SIZE))
        if not size.isdecimal() or not int(size):
            raise pbstream.Error(f"the option 'split_size' is a number of bytes, not {size!r}")
        self._names, self._tasks = schema.names, scan.narrowed(schema=schema).tasks(int(size))

    def __getstate__(self) -> dict[str, Any]:
        """Spark sends the reader with every partition, so the others stay behind."""
        return {"_names": self._names}

    def partitions(self) -> list[InputPartition]:
        return [InputPartition(task) for task in self._tasks] or [InputPartition(None)]

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        for batch in partition.value.batches() if partition.value else ():
            yield batch.select(self._names)
