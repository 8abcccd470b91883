"""Read and write record files with Ray Data."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Unpack

import pyarrow as pa

import pbstream
from pbstream.core.keywords import EngineKeywords, SinkKeywords, public

try:
    import ray
    from ray.data import Dataset, Datasink, Datasource, ReadTask
    from ray.data.block import BlockAccessor, BlockMetadata
except ModuleNotFoundError as error:
    error.add_note("pbstream.ray needs the extra: pip install 'pbstream[ray]'")
    raise

if TYPE_CHECKING:
    from google.protobuf.message import Message

__all__ = ["read", "write"]

# A task's stored bytes. One that starts within a file may read 16 MiB to be sure of its start.
LEAST_TASK, MOST_TASK = 16 << 20, 64 << 20
TASKS_PER_CORE = 2
PICKLED_OBJECTS = "ray.data.arrow_pickled_object"


@public
def read(
    source: Any,
    message_type: type[Message] | None = None,
    *,
    override_num_blocks: int | None = None,
    ray_options: Mapping[str, Any] | None = None,
    **options: Unpack[EngineKeywords],
) -> Dataset:
    """A dataset with a row for each record. The source is listed by this call.

    Args:
        override_num_blocks: About how many tasks read it. By default each has up to 64 MiB.
        ray_options: Further arguments of `ray.data.read_datasource`, such as `num_cpus`.
        options: Those of `pbstream.read_batches`.
    """
    if override_num_blocks is not None and not (
        isinstance(override_num_blocks, int) and override_num_blocks > 0
    ):
        raise pbstream.Error(f"override_num_blocks counts from 1, not {override_num_blocks!r}")
    scan = pbstream.Scan(source, message_type, **options)
    if override_num_blocks:
        size = scan.size // override_num_blocks + 1
    else:
        size = min(max(scan.size // _busy_tasks(), LEAST_TASK), MOST_TASK)
    records = RecordsDatasource(scan, size)
    # If files cannot be split, Ray cuts their rows into this many blocks once they are read.
    blocks = override_num_blocks or max(len(records.tasks), scan.size // size, 1)
    return ray.data.read_datasource(records, override_num_blocks=blocks, **(ray_options or {}))


@public
def write(
    dataset: Dataset,
    target: Any,
    message_type: type[Message],
    *,
    ray_options: Mapping[str, Any] | None = None,
    **options: Unpack[SinkKeywords],
) -> pbstream.Summary:
    """Write a record for each row. The output appears whole or not at all.

    Args:
        ray_options: Further arguments of `Dataset.write_datasink`, such as `concurrency`.
        options: Those of `pbstream.write_batches`, but `overwrite` is off unless it is set.
    """
    with pbstream.Sink(target, message_type, **options) as sink:
        records = RecordsDatasink(sink)
        dataset.write_datasink(records, **(ray_options or {}))
        paths = sink.publish(records.parts, _map_on_cluster)
    count = sum(part.records for part in records.parts)
    return pbstream.Summary(read=count, written=count, paths=paths)


def _busy_tasks() -> int:
    """How many tasks keep the cluster busy. Like Ray's own readers, this connects to it."""
    if not ray.is_initialized():
        ray.init()
    return TASKS_PER_CORE * max(int(ray.cluster_resources().get("CPU", 0)), 1)


def _map_on_cluster(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    remote = ray.remote(lambda item: function(item))
    return list(ray.get([remote.remote(item) for item in items]))


class RecordsDatasource(Datasource):  # type: ignore[misc]
    """The tasks of one scan, which are the same however often Ray plans."""

    def __init__(self, scan: pbstream.Scan, size: int) -> None:
        super().__init__()
        self.tasks, self._schema = scan.tasks(size), scan.schema

    def estimate_inmemory_data_size(self) -> int:
        return sum(task.size for task in self.tasks)

    def get_read_tasks(
        self, parallelism: int, per_task_row_limit: int | None = None, data_context: Any = None
    ) -> list[ReadTask]:
        return [
            ReadTask(
                _reader_of(task),
                BlockMetadata(
                    num_rows=None, size_bytes=task.size, exec_stats=None, input_files=task.paths
                ),
                self._schema,
                per_task_row_limit,
            )
            for task in self.tasks
        ]


def _reader_of(task: Any) -> Callable[[], Iterator[pa.Table]]:
    def read_records() -> Iterator[pa.Table]:
        return (pa.Table.from_batches([batch]) for batch in task.batches())

    return read_records


class RecordsDatasink(Datasink):  # type: ignore[misc]
    """`parts` are those of the attempts that Ray accepted, one for each task, in order."""

    def __init__(self, sink: pbstream.Sink) -> None:
        self._sink = sink
        self.parts: list[Any] = []

    def write(self, blocks: Iterable[Any], ctx: Any) -> tuple[int, list[Any]]:
        return ctx.task_idx, self._sink.stage(map(_table, blocks))

    def on_write_complete(self, write_result: Any) -> None:
        done = sorted(write_result.write_returns, key=lambda attempt: attempt[0])
        self.parts = [part for _, parts in done for part in parts]


def _table(block: Any) -> pa.Table:
    """Ray pickles what Arrow has no type for, and the pickles would pass for bytes."""
    table = BlockAccessor.for_block(block).to_arrow()
    for field in table.schema if table.num_rows else ():
        if getattr(field.type, "extension_name", None) == PICKLED_OBJECTS:
            raise pbstream.Error(
                f"column {field.name!r} holds Python objects; give it values of one Arrow type"
            )
    return table
