"""`WriteRecords`. Each bundle writes parts of its own, so no record is shuffled."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

import apache_beam as beam
from apache_beam.io.filesystems import FileSystems
from apache_beam.transforms.window import GlobalWindows

from pbstream.beam.filesystem import locate, portable_path
from pbstream.beam.plumbing import Gather, count, members, shown
from pbstream.beam.publishing import Publish, summary_or_raise
from pbstream.core.errors import Error
from pbstream.core.keywords import SinkKeywords, picked, public
from pbstream.core.summary import Summary
from pbstream.formats.options import WriteOptions
from pbstream.messages.parsing import check_type
from pbstream.storage.filesystem import locator_for
from pbstream.storage.output import unique_name
from pbstream.writing.partitions import PartitionWriters, partition_counts
from pbstream.writing.parts import Part
from pbstream.writing.sink import Sink

if TYPE_CHECKING:
    from google.protobuf.message import Message


class WriteParts(beam.DoFn):  # type: ignore[misc]
    """Gives the parts that a bundle has written."""

    def __init__(self, sink: Sink) -> None:
        super().__init__()
        self._sink = sink
        self._is_open = False
        self._writers: PartitionWriters | None = None

    def display_data(self) -> dict[str, Any]:
        return _shown(self._sink)

    def start_bundle(self) -> None:
        self.teardown()
        self._writers = PartitionWriters(self._open)
        self._write: Callable[[Any], object] = self._write_first

    def process(self, record: Any) -> Any:
        self._write(record)

    def finish_bundle(self) -> Any:
        assert self._writers is not None
        finished = self._writers.finish()
        if not self._sink.is_account:
            count(written=sum(part.records for part in finished))
        return list(map(GlobalWindows.windowed_value, finished))

    def teardown(self) -> None:
        """Writers are left only by a bundle that failed."""
        if self._writers:
            self._writers.abandon()

    def sink_for(self, key: Any) -> Sink:
        return self._sink

    def _open(self, key: Any) -> Sink:
        """A bundle may come before the step that begins its output."""
        if not self._is_open:
            output: Any = self._sink.output
            output.check_absent()
            output.open()
            self._is_open = True
        return self.sink_for(key)

    def _write_first(self, record: Any) -> None:
        assert self._writers is not None
        self._write = self.method_of(self._writers[None])
        self._write(record)

    def method_of(self, writer: Any) -> Any:
        return writer.write


class _WriteTables(WriteParts):
    def method_of(self, writer: Any) -> Any:
        return writer.write_batches


class _WriteByDestination(WriteParts):
    _writers: PartitionWriters

    def __init__(
        self, sink: Sink, destination: Callable[[Any], object], known: set[Sink] | None
    ) -> None:
        super().__init__(sink)
        self._destination = destination
        self._known = known

    def process(self, record: Any) -> Any:
        name = self._destination(record)
        key = type(name), name  # True equals 1, and has another name
        (self._writers.by_key.get(key) or self._writers[key]).write(record)

    def sink_for(self, key: Any) -> Sink:
        sink = self._sink.partition(destination=key[1])
        if self._known is not None and sink not in self._known:
            raise Error(f"the destination {key[1]!r:.80} is not among destinations=")
        return sink


class Write(beam.PTransform):  # type: ignore[misc]
    """What the writing transforms share. `new_sink` takes a name for the run."""

    def __init__(self, new_sink: Callable[..., Sink], *placeholders: str) -> None:
        super().__init__()
        self._new_sink = new_sink
        self._sink = new_sink(run="")
        if set(self._sink.names) != set(placeholders):
            raise Error("a function as destination= and {destination} in the target go together")

    def writer(self, sink: Sink) -> WriteParts:
        return WriteParts(sink)

    def outputs(self, sink: Sink) -> list[Sink]:
        """The partitions that are written even if they get no record."""
        return []

    def display_data(self) -> dict[str, Any]:
        return _shown(self._sink)

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        if not elements.is_bounded:
            raise Error("a set of shards is committed once, so its PCollection must be bounded")
        if not elements.windowing.is_default():
            elements |= "OneWindow" >> beam.WindowInto(GlobalWindows())
        sink = self._new_sink(run=unique_name())
        labels = [each.label for each in self.outputs(sink)]
        if not FileSystems.get_scheme(sink.path):  # other storage may be the workers' alone
            output: Any = sink.output
            output.check_absent(labels or None)
        begun = (
            elements.pipeline
            | "Outputs" >> beam.Create([sink])
            | "Begin" >> beam.Map(_begin, labels).with_output_types(Any)
        )
        parts = elements | "WriteParts" >> beam.ParDo(self.writer(sink)).with_output_types(Any)
        return (
            (begun, parts)
            | beam.Flatten()
            | "AwaitParts" >> Gather()
            | "LayOut" >> beam.FlatMap(_lay_out, labels)
            | Publish()
            | "Report" >> beam.Map(summary_or_raise)
        )


def _sinks(target: Any, message_type: Any, options: Mapping[str, Any]) -> Callable[..., Sink]:
    message_type = message_type and check_type(message_type)
    writing = picked(WriteOptions, {**options, "message_type": message_type})
    locator = locator_for(options.get("storage_options"), locate)
    return partial(Sink.of, portable_path(target), writing, locator)


def _shown(sink: Sink) -> dict[str, Any]:
    options = sink.options
    return shown(
        target=sink.path,
        framing=options.format.name,
        compression=options.compression or "none",
        max_records=options.max_records,
        max_bytes=options.max_bytes,
        overwrite=options.overwrite,
    )


def _begin(sink: Any, labels: list[Any]) -> Any:
    sink.output.recover()
    sink.output.check_absent(labels or None)
    sink.output.open()
    return sink


def _lay_out(group: Any, labels: list[Any]) -> Iterator[Any]:
    items = members(group)
    sink = next(item for item in items if isinstance(item, Sink))
    parts = [item for item in items if isinstance(item, Part)]
    parts.sort(key=lambda part: (-part.records, part.path))
    total = sum(part.records for part in parts)
    yield from (sink, Summary(total, total, partitions=partition_counts(sink, parts)))
    try:
        yield from sink.lay_out(parts, labels)
    except Error as error:
        yield error


class WriteRecords(Write):
    """Write a bounded PCollection of messages or bytes. Gives a PCollection of one `Summary`.

    Each output appears whole or not at all, however often bundles are retried.

    Args:
        target: A path or URL. `out@8` makes eight even shards, `out@*` as many as suit the runner,
            and a plain name one file. With `destination`, it has `{destination}` in it.
        destination: Takes a record, and names its output.
        destinations: All the names that `destination` may give. These outputs are checked before
            the work starts, and are written even if they get no record.
        max_records, max_bytes: With `@*`, the most that a shard holds, before compression.
        overwrite: Replace existing output, and every shard of an existing set.
        message_type, options: The others are those of `Writer`.
    """

    @public
    def __init__(
        self,
        target: Any,
        message_type: type[Message] | None = None,
        *,
        destination: Callable[[Any], str | int] | None = None,
        destinations: Iterable[str | int] | None = None,
        **options: Unpack[SinkKeywords],
    ) -> None:
        if destination and options.get("overwrite") is True:
            options["overwrite"] = "touched"
        super().__init__(
            _sinks(target, message_type, options), *["destination"] * callable(destination)
        )
        if destinations is not None and (destination is None or isinstance(destinations, str)):
            raise Error("destinations= is a list of the names that destination= may give")
        self._destination = destination
        self._destinations = None if destinations is None else list(destinations)

    def writer(self, sink: Sink) -> WriteParts:
        if self._destination is None:
            return WriteParts(sink)
        known = None if self._destinations is None else set(self.outputs(sink))
        return _WriteByDestination(sink, self._destination, known)

    def outputs(self, sink: Sink) -> list[Sink]:
        return [sink.partition(destination=name) for name in self._destinations or ()]


class WriteBatches(Write):
    """Write each row of a bounded PCollection of tables as a record. Gives one `Summary`.

    An element is whatever `write_batches` takes: an Arrow batch or table, a DataFrame, or a dict.

    Args:
        message_type, schema: As in `write_batches`.
        target, options: As in `WriteRecords`, without destinations.
    """

    @public
    def __init__(
        self, target: Any, message_type: type[Message], **options: Unpack[SinkKeywords]
    ) -> None:
        super().__init__(_sinks(target, check_type(message_type), options))
        _ = self._sink.row_encoder  # a bad option fails before the job is sent

    def writer(self, sink: Sink) -> WriteParts:
        return _WriteTables(sink)
