"""`WriteRecords` and `WriteBatches`. Of bounded input, each bundle writes parts of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

import apache_beam as beam
from apache_beam.io.filesystems import FileSystems
from apache_beam.transforms.trigger import DefaultTrigger
from apache_beam.transforms.window import FixedWindows, GlobalWindows, WindowedValue

from pbstream.beam.coders import code_messages
from pbstream.beam.filesystem import locate, portable_path
from pbstream.beam.keywords import BeamWriteKeywords, in_our_words
from pbstream.beam.panes import DOUBTFUL, Doubt, WritePanes, packed, window_name
from pbstream.beam.plumbing import Gather, count, shown
from pbstream.beam.publishing import Publish, summary_or_raise
from pbstream.beam.rows import is_row, to_columns
from pbstream.core.block import Block
from pbstream.core.errors import Error, option
from pbstream.core.keywords import picked, public
from pbstream.core.summary import Summary
from pbstream.formats.options import WriteOptions
from pbstream.messages.parsing import check_type
from pbstream.steps.base import Findings
from pbstream.storage.locating import path_text, target_locator
from pbstream.storage.output import unique_name
from pbstream.writing.partitions import PartitionWriters, partition_counts
from pbstream.writing.parts import Part
from pbstream.writing.routing import Dialect, Router, Routing
from pbstream.writing.sink import Sink

if TYPE_CHECKING:
    from google.protobuf.message import Message

USUAL_FREQUENCY = 60
# A runner may discard a bundle and keep its worker, so one report of the names would not do.
REPORTING_BUNDLES = 100
_DIALECT = Dialect(window_name, is_row, to_columns)


class WriteParts(beam.DoFn):  # type: ignore[misc]
    """Gives the parts that a bundle has written, and its `Findings`."""

    def __init__(self, routing: Routing) -> None:
        super().__init__()
        self._routing, self._is_open = routing, False
        self._writers: PartitionWriters | None = None

    def display_data(self) -> dict[str, Any]:
        return _shown(self._routing.sink)

    def start_bundle(self) -> None:
        self.teardown()
        writers = self._writers = PartitionWriters(self._open)
        self._router = Router(self._routing, lambda label, _, b: writers[label].write_block(b))
        self._add: Any = self._router.add if self._routing.destination else self._add_first

    def process(self, element: Any) -> Any:
        self._add(element)

    def finish_bundle(self) -> Any:
        assert self._writers is not None
        self._router.flush()
        parts = self._writers.finish()
        if not self._routing.sink.is_account:
            count(written=sum(part.records for part in parts))
        found = self._router.findings
        findings = [found] if self._routing.keying or found.seen else []
        return list(map(GlobalWindows.windowed_value, [*parts, *findings]))

    def teardown(self) -> None:
        """Writers are left only by a bundle that failed."""
        if self._writers:
            self._writers.abandon()

    def _add_first(self, element: Any) -> None:
        """All go to one place, so the rest need no routing."""
        self._add = self._router.open(element)
        self._add(element)

    def _open(self, label: str) -> Sink:
        """A bundle may come before the step that begins its output."""
        sink = self._routing.sink
        if not self._is_open:
            output: Any = sink.output
            output.check_absent()
            output.open()
            self._is_open = True
        sink = sink.labelled(label) if sink.names else sink.changed()
        sink.checks_names = False  # the router has looked for them
        return sink


class _WriteWindowParts(WriteParts):
    """Takes `(window, element)`."""

    def process(self, element: Any) -> Any:
        self._router.add(element[1], element[0])


class _ToBlocks(beam.DoFn):  # type: ignore[misc]
    """Gives what `WritePanes` takes. Until this worker has met every name, that is `Doubt`s."""

    def __init__(self, routing: Routing) -> None:
        super().__init__()
        self._routing, self._found, self._reports = routing, Findings(), 0

    def display_data(self) -> dict[str, Any]:
        return _shown(self._routing.sink)

    def start_bundle(self) -> None:
        self._ready: list[tuple[Any, Any, bytes]] = []
        self._router = Router(self._routing, self._keep)
        self._has_reported = self._reports >= REPORTING_BUNDLES

    def process(self, element: Any, window: Any = beam.DoFn.WindowParam) -> Any:
        self._router.add(element, window)
        return self._take() if self._ready else None

    def finish_bundle(self) -> Any:
        self._router.flush()
        return self._take()

    def _keep(self, label: str, window: Any, block: Block) -> None:
        sink = self._routing.sink
        template = sink.template
        target = f"{template.folder}{template.name_of(label)}" if template else sink.path
        key = target, "" if self._routing.has_window else window_name(window)
        self._ready.append((window, key, packed(block)))

    def _take(self) -> list[WindowedValue]:
        ready, self._ready, found = self._ready, [], self._found
        found.add(self._router.findings)
        try:
            self._routing.check(found)
        except Error:
            ready = [(at, DOUBTFUL, Doubt(found, [(key, b)]).packed()) for at, key, b in ready]
        else:
            if ready and any(found.seen.values()) and not self._has_reported:
                self._has_reported, self._reports = True, self._reports + 1
                first = min((at for at, _, _ in ready), key=lambda at: at.max_timestamp())
                ready.append((first, DOUBTFUL, Doubt(found).packed()))
        return [WindowedValue((key, b), at.max_timestamp(), [at]) for at, key, b in ready]


class Write(beam.PTransform):  # type: ignore[misc]
    """What the writing transforms share.

    Args:
        new_sink: Takes a target, a name for the `run`, and perhaps another `locator`.
        routing: The keywords of `Routing`.
    """

    def __init__(
        self,
        new_sink: Callable[..., Sink],
        target: str,
        frequency: float | None = None,
        **routing: Any,
    ) -> None:
        super().__init__()
        if frequency is not None and not (type(frequency) in (int, float) and frequency > 0):
            raise Error(f"{option('triggering_frequency')} takes seconds, not {frequency!r:.80}")
        self._new_sink, self._target, self._frequency = new_sink, target, frequency
        self._routing = routing
        self._sink = Routing(new_sink(target, run=""), _DIALECT, **routing).sink

    def display_data(self) -> dict[str, Any]:
        return _shown(self._sink)

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        routing = Routing(
            self._new_sink(self._target, run=unique_name()), _DIALECT, **self._routing
        )
        code_messages(routing.sink.options.message_type)
        windows, frequency = elements.windowing.windowfn, self._frequency
        if not (elements.is_bounded or isinstance(elements.windowing.triggerfn, DefaultTrigger)):
            frequency = frequency or USUAL_FREQUENCY
        if elements.is_bounded and not routing.has_window:
            if not elements.windowing.is_default():
                elements |= "OneWindow" >> beam.WindowInto(GlobalWindows())
            return _write_once(elements, WriteParts, routing)
        # Until they are grouped, sessions are a window for each element.
        if isinstance(windows, GlobalWindows) or (windows.is_merging() and not routing.has_window):
            if not frequency and isinstance(windows, GlobalWindows):
                reason = "{window} in the target" if elements.is_bounded else "unbounded input"
                advice = option("triggering_frequency", USUAL_FREQUENCY)
                raise Error(f"{reason} needs windows: apply WindowInto first, or set {advice}")
            elements |= "Windows" >> beam.WindowInto(FixedWindows(frequency or USUAL_FREQUENCY))
            frequency = None
        if elements.is_bounded:
            paired = elements | "WithWindow" >> beam.Map(_with_window).with_output_types(Any)
            paired |= "OneWindow" >> beam.WindowInto(GlobalWindows())
            return _write_once(paired, _WriteWindowParts, routing)
        new_sink = partial(_pane_sink, self._new_sink, routing.sink)
        keyed = tuple[tuple[str, str], bytes]
        blocks = elements | "ToBlocks" >> beam.ParDo(_ToBlocks(routing)).with_output_types(keyed)
        return blocks | "Panes" >> WritePanes(new_sink, frequency, routing.check)


def _pane_sink(new_sink: Callable[..., Sink], whole: Sink, target: str, run: str) -> Sink:
    sink = new_sink(target, run=run, locator=whole.locator)
    sink = sink.changed(folder_columns=whole.options.folder_columns)
    sink.checks_names = False  # the stream's have been checked
    return sink


def _with_window(element: Any, window: Any = beam.DoFn.WindowParam) -> Any:
    return window, element


def _write_once(elements: Any, writer: type[WriteParts], routing: Routing) -> beam.PCollection:
    if not FileSystems.get_scheme(routing.sink.path):  # other storage may be the workers' alone
        output: Any = routing.sink.output
        output.check_absent(routing.expected or None)
    begun = (
        elements.pipeline
        | "Outputs" >> beam.Impulse()
        | "Begin" >> beam.Map(_begin, routing).with_output_types(Any)
    )
    parts = elements | "WriteParts" >> beam.ParDo(writer(routing)).with_output_types(Any)
    return (
        (begun, parts)
        | beam.Flatten()
        | "AwaitParts" >> Gather()
        | "LayOut" >> beam.FlatMap(_lay_out, routing)
        | Publish([routing.sink])
        | "Report" >> beam.Map(summary_or_raise)
    )


def _begin(_: bytes, routing: Routing) -> Any:
    """Its result only makes sure that there is a group to lay out, and that this is done first."""
    output: Any = routing.sink.output
    output.recover()
    output.check_absent(routing.expected or None)
    output.open()


def _lay_out(group: Any, routing: Routing) -> Iterator[Any]:
    items, sink, findings = list(group[1]), routing.sink, Findings()
    parts = [item for item in items if isinstance(item, Part)]
    parts.sort(key=lambda part: (-part.records, part.path))
    total = sum(part.records for part in parts)
    yield Summary(total, total, partitions=partition_counts(sink, parts))
    try:
        for each in (item for item in items if isinstance(item, Findings)):
            findings.add(each)
        routing.check(findings)
        yield from sink.lay_out(parts, routing.expected)
    except Error as error:
        yield error


def _arguments(target: Any, message_type: Any, options: Mapping[str, Any]) -> tuple[Any, ...]:
    """The first three of `Write`."""
    given = {**in_our_words(options), "message_type": message_type and check_type(message_type)}
    locator = target_locator(target, None, options, locate)
    new_sink = partial(Sink.of, options=picked(WriteOptions, given), locator=locator)
    return new_sink, path_text(portable_path(target)), options.get("triggering_frequency")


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


class WriteRecords(Write):
    """Write messages, bytes or rows. Gives one `Summary`, or of unbounded input one for each pane.

    The output, or each pane, appears whole or not at all, however often bundles are retried.

    Args:
        target: A path or URL. `out@8` makes eight even shards, `out@*` as many as suit the runner,
            and a plain name one file. `{window}` in it is the start and end of a record's window.
        message_type: What rows become. By default, Examples.
        destination: Takes a record, and gives the value of `{destination}` in the target, or a
            dict with the values of several `{name}`s.
        destinations: All that `destination` may give. Of bounded input, these outputs are checked
            before the work starts, and are written even if they get no record.
        partition_by: Fills `{name}`s by expressions, as in `convert`.
        defaults: Values for absent features. With None, a key or `schema` may name one that no
            record has; otherwise that fails the job, and a stream when its first pane is due.
        triggering_frequency: The seconds in a window, if the input has none. If it has, the most
            seconds that unbounded input waits for a pane.
        max_records, max_bytes: With `@*`, the most that a shard holds, before compression.
        overwrite: Replace existing output, and every shard of an existing set. Panes never do.
        options: The others are those of `Writer`.
    """

    @public
    def __init__(
        self,
        target: Any,
        message_type: type[Message] | None = None,
        *,
        destination: Callable[[Any], Any] | None = None,
        destinations: Iterable[Any] | None = None,
        **options: Unpack[BeamWriteKeywords],
    ) -> None:
        if destination and options.get("overwrite") is True:
            options["overwrite"] = "touched"
        if not (destinations is None or isinstance(destinations, str)):
            destinations = list(destinations)
        super().__init__(
            *_arguments(target, message_type, options),
            destination=destination,
            destinations=destinations,
            partition_by=options.get("partition_by"),
            defaults=options.get("defaults"),
        )


class WriteBatches(Write):
    """Write each row of a PCollection of tables as a record. Gives what `WriteRecords` gives.

    An element is whatever `write_batches` takes: an Arrow batch or table, a DataFrame, or a dict.

    Args:
        message_type, schema: As in `write_batches`.
        target, options: As in `WriteRecords`, without destinations.
    """

    @public
    def __init__(
        self, target: Any, message_type: type[Message], **options: Unpack[BeamWriteKeywords]
    ) -> None:
        arguments = _arguments(target, check_type(message_type), options)
        routing: Any = {name: options.get(name) for name in ("partition_by", "defaults")}
        super().__init__(*arguments, **routing, takes_tables=True)
        _ = self._sink.row_encoder  # a bad option fails before the job is sent
