"""`WriteRecords`. Each bundle writes parts of its own, so no record is shuffled."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import apache_beam as beam
from apache_beam.io.filesystems import FileSystems
from apache_beam.transforms.window import GlobalWindows

from pbstream.api.writer import BLOCK_SIZE
from pbstream.beam.filesystem import portable_path
from pbstream.beam.plumbing import Gather, count, members, shown
from pbstream.beam.publishing import Publish, shards, summary_or_raise
from pbstream.beam.staging import Staging, unique_name
from pbstream.core.block import Block
from pbstream.core.errors import Error, TooLargeError
from pbstream.core.summary import Summary
from pbstream.formats.options import WriteOptions
from pbstream.framing.frames import UNLIMITED, Quota
from pbstream.framing.names import DEFAULT_MAX_RECORD_SIZE, LARGEST_RECORD
from pbstream.jobs.gathering import ShardBuilder, lay_out
from pbstream.jobs.job import Job
from pbstream.jobs.stages import Findings
from pbstream.messages.records_kernel import Collector
from pbstream.storage.names import Name
from pbstream.writing.encoding import Encoding
from pbstream.writing.parts import Part, PartWriter, Span

PLACEHOLDER = "{destination}"
# Nothing that would leave the folder, hide the file, or read as a shard set or a pattern.
DESTINATION = re.compile(r"[^./\\@*?\[\x00-\x1f][^/\\@*?\[\x00-\x1f]*")
MOST_OPEN_FILES = 32
MOST_BUFFERS = 1024


@dataclass(frozen=True)
class Plan:
    """What a sink's workers need to know."""

    staging: Staging
    encoding: Encoding
    options: WriteOptions
    allow_partial: bool

    def display_data(self) -> dict[str, Any]:
        return shown(
            target=self.staging.path,
            framing=self.encoding.framing,
            compression=self.encoding.codec.name,
            max_records=self.options.max_records,
            max_bytes=self.options.max_bytes,
            overwrite=self.staging.overwrite,
        )

    def encoding_of(self, staging: Staging) -> Encoding:
        """A destination's name may bring a suffix."""
        return Encoding.choose(staging.path, self.options)

    def staging_of(self, destination: object) -> Staging:
        if not isinstance(destination, str | int) or not DESTINATION.fullmatch(str(destination)):
            raise Error(
                f"a destination is a number or a plain name, with no / \\ @ * ? [ or leading dot, "
                f"not {destination!r:.80}"
            )
        return replace(self.staging, path=self.staging.path.replace(PLACEHOLDER, str(destination)))


class Buffer(Collector):
    """What one bundle writes to one output."""

    def __init__(self, plan: Plan, staging: Staging, open_files: list[Buffer]) -> None:
        super().__init__(BLOCK_SIZE, plan.encoding.max_record_size, plan.allow_partial)
        self._encoding, options = plan.encoding_of(staging), plan.options
        self._staging, self._open_files = staging, open_files
        self._quota = Quota(self._encoding.framing, options.max_records, options.max_bytes)
        self._attempt = unique_name()
        self._writer: PartWriter | None = None
        self._parts: list[Part] = []

    def write_block(self, block: Block) -> None:
        if not self._staging.is_account:
            count(written=len(block))
        for piece in self._quota.cut(block):
            if piece is None:
                self._end_part()
            else:
                (self._writer or self._new_part()).write_block(piece)

    def finish(self) -> tuple[Staging, list[Part]]:
        self._drain()
        self._end_part()
        self._staging.confirm(self._attempt)
        return self._staging, self._parts

    def abandon(self) -> None:
        if self._writer:
            self._writer.abandon()
            self._parts.append(self._writer.part)
        for part in self._parts:
            part.filesystem.remove(part.path)

    def _new_part(self) -> PartWriter:
        if len(self._open_files) == MOST_OPEN_FILES:
            self._open_files[0]._end_part()
        output = self._staging.output()
        files = output.filesystem.for_scratch() if output.name.count else output.filesystem
        path = output.staged(f"part-{self._attempt}-{len(self._parts)}")
        self._writer = PartWriter(files, path, self._encoding, threads=1, durable=False)
        self._open_files.append(self)
        return self._writer

    def _end_part(self) -> None:
        if self._writer:
            self._parts.append(self._writer.finish())
            self._writer = None
            self._open_files.remove(self)

    def _drain(self) -> None:
        if payloads := self._take():
            self.write_block(Block.of(payloads))

    def _refusal(self, size: int, pending: int) -> Exception:
        return TooLargeError(self._encoding.too_large(size), self._staging.path)


class WriteParts(beam.DoFn):  # type: ignore[misc]
    """Gives `(staging, parts)` for each output that a bundle has written to."""

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self._plan = plan
        self._opened: set[Staging] = set()
        self._buffers: dict[object, Buffer] = {}

    def display_data(self) -> dict[str, Any]:
        return self._plan.display_data()

    def start_bundle(self) -> None:
        self.teardown()
        self._open_files: list[Buffer] = []
        self._finished: list[tuple[Staging, list[Part]]] = []
        self._write: Callable[[Any], object] = self._write_first

    def process(self, record: Any) -> Any:
        self._write(record)

    def finish_bundle(self) -> Any:
        self._finish_buffers()
        return [GlobalWindows.windowed_value(finished) for finished in self._finished]

    def teardown(self) -> None:
        """Buffers are left only by a bundle that failed."""
        while self._buffers:
            self._buffers.popitem()[1].abandon()

    def buffer(self, key: object, staging: Staging) -> Buffer:
        if key not in self._buffers:
            if len(self._buffers) == MOST_BUFFERS:
                self._finish_buffers()
            if staging not in self._opened:
                staging.check()
                staging.open()
                self._opened.add(staging)
            self._buffers[key] = Buffer(self._plan, staging, self._open_files)
        return self._buffers[key]

    def _write_first(self, record: Any) -> None:
        self._write = self.buffer(None, self._plan.staging).write
        self._write(record)

    def _finish_buffers(self) -> None:
        self._finished += [buffer.finish() for buffer in self._buffers.values()]
        self._buffers = {}


class _WriteByDestination(WriteParts):
    def __init__(
        self, plan: Plan, destination: Callable[[Any], object], known: set[Staging] | None
    ) -> None:
        super().__init__(plan)
        self._destination = destination
        self._known = known

    def process(self, record: Any) -> Any:
        name = self._destination(record)
        buffer = self._buffers.get(name) if type(name) in (str, int) else None
        (buffer or self._buffer_for(name)).write(record)

    def _buffer_for(self, name: object) -> Buffer:
        staging = self._plan.staging_of(name)
        if self._known is not None and staging not in self._known:
            raise Error(f"the destination {name!r:.80} is not among destinations=")
        return self.buffer(name if type(name) is int else str(name), staging)


class Write(beam.PTransform):  # type: ignore[misc]
    """What the writing transforms share."""

    def __init__(
        self,
        target: Any,
        *,
        framing: str | None = None,
        compression: str | None = None,
        level: int | None = None,
        max_records: int | None = None,
        max_bytes: int | None = None,
        overwrite: bool = False,
        allow_partial: bool = False,
        max_record_size: int = DEFAULT_MAX_RECORD_SIZE,
    ) -> None:
        super().__init__()
        path = portable_path(target)
        options = WriteOptions(
            framing=framing,
            compression=compression,
            level=level,
            max_records=max_records,
            max_bytes=max_bytes,
            max_record_size=max_record_size,
        )
        if Name.parse(path).count is not None and (max_records or max_bytes):
            raise Error("max_records and max_bytes need a target with @*, as in out@*.tfrecord")
        encoding = Encoding.choose(path, options)
        self._plan = Plan(Staging(path, "", overwrite), encoding, options, allow_partial)

    def writer(self, plan: Plan) -> WriteParts:
        return WriteParts(plan)

    def outputs(self, plan: Plan) -> list[Staging]:
        """Those that are written even if they get no record."""
        return [plan.staging]

    def display_data(self) -> dict[str, Any]:
        return self._plan.display_data()

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        if not elements.is_bounded:
            raise Error("a set of shards is committed once, so its PCollection must be bounded")
        if not elements.windowing.is_default():
            elements |= "OneWindow" >> beam.WindowInto(GlobalWindows())
        plan = replace(self._plan, staging=replace(self._plan.staging, run=unique_name()))
        outputs = self.outputs(plan)
        for staging in outputs:
            if not FileSystems.get_scheme(staging.path):  # other storage may be the workers' alone
                staging.check()
        begun = (
            elements.pipeline
            | "Outputs" >> beam.Create([outputs])
            | "Begin" >> beam.FlatMap(_begin).with_output_types(Any)
        )
        parts = elements | "WriteParts" >> beam.ParDo(self.writer(plan)).with_output_types(Any)
        return (
            (begun, parts)
            | beam.Flatten()
            | "AwaitParts" >> Gather(_path)
            | "LayOut" >> beam.FlatMap(_lay_out, plan)
            | Publish()
            | "Report" >> beam.Map(summary_or_raise)
        )


def _begin(outputs: Any) -> Iterator[Any]:
    for staging in outputs:
        staging.recover()
    for staging in outputs:
        staging.open()
        yield staging, []
    yield None, []  # so that there is a Summary even with no output


def _path(item: tuple[Staging | None, list[Part]]) -> object:
    return item[0] and item[0].path


def _lay_out(group: Any, plan: Plan) -> Iterator[Any]:
    items = members(group)
    yield Summary()
    for staging in {staging for staging, _ in items if staging}:
        parts = [part for own, parts in items if own == staging for part in parts]
        parts.sort(key=lambda part: (-part.records, part.path))
        options = plan.options
        if options.max_records or options.max_bytes:
            layout = _fill(parts, options.max_records or UNLIMITED, options.max_bytes or UNLIMITED)
        else:
            layout = lay_out(parts, Name.parse(staging.path).count)
        builder = ShardBuilder(Job(encoding=plan.encoding_of(staging)), parts, Findings())
        total = sum(part.records for part in parts)
        yield from (staging, Summary(total, total), *shards(staging, builder, layout))


def _fill(parts: Sequence[Part], max_records: int, max_bytes: int) -> list[list[Span]]:
    """Shards within the bounds. Bundles keep their parts within them, but leave some short."""
    layout: list[list[Span]] = [[]]
    records = size = 0
    for part in parts:
        first = 0
        while first < part.records:
            if layout[-1] and (records == max_records or size + part.size > max_bytes):
                layout.append([])
                records = size = 0
            stop = min(part.records, first + max_records - records)
            layout[-1].append(Span(part, first, stop))
            records, size, first = records + stop - first, size + part.size, stop
    return layout


class WriteLetters(Write):
    """The sink of a reader's dead letters, which count as failed and not as written."""

    def __init__(self, target: Any, *, overwrite: bool) -> None:
        super().__init__(target, overwrite=overwrite, max_record_size=LARGEST_RECORD)
        self._plan = replace(self._plan, staging=replace(self._plan.staging, is_account=True))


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
        framing, compression, level, allow_partial, max_record_size: As in `Writer`.
    """

    def __init__(
        self,
        target: Any,
        *,
        destination: Callable[[Any], str | int] | None = None,
        destinations: Iterable[str | int] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(target, **options)
        if (PLACEHOLDER in self._plan.staging.path) != callable(destination):
            raise Error(f"a function as destination= and {PLACEHOLDER} in the target go together")
        if destinations is not None and (destination is None or isinstance(destinations, str)):
            raise Error("destinations= is a list of the names that destination= may give")
        self._destination = destination
        self._destinations = None if destinations is None else list(destinations)

    def writer(self, plan: Plan) -> WriteParts:
        if self._destination is None:
            return WriteParts(plan)
        known = None if self._destinations is None else set(self.outputs(plan))
        return _WriteByDestination(plan, self._destination, known)

    def outputs(self, plan: Plan) -> list[Staging]:
        if self._destination is None:
            return [plan.staging]
        return [plan.staging_of(name) for name in self._destinations or ()]
