"""Put a job's parts together as its output, and commit it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import BinaryIO, Self

from pbstream.core.errors import Error
from pbstream.core.threads import ordered_map
from pbstream.jobs.job import Job
from pbstream.jobs.stages import Findings
from pbstream.storage.output import Output, Stream
from pbstream.writing.encoding import FileEncoder
from pbstream.writing.parts import Part, PartWriter, Span, assemble, deal

# With `@*`, small parts are joined: up to this size, or to a sixteenth of the whole output.
SMALL_SHARD = 64 << 20


class Gatherer:
    """Takes parts in order. A single file of records takes in each as it comes."""

    def __init__(self, output: Output | Stream, job: Job, *, keep_parts: bool = False) -> None:
        self._output = output
        self._job = job
        self._keep_parts = keep_parts
        self._parts: list[Part] = []
        self._resources = ExitStack()
        self._encoder: FileEncoder | None = None
        self._stream: BinaryIO | None = None

    def __enter__(self) -> Self:
        output, encoding = self._output, self._job.encoding
        if isinstance(output, Stream):
            self._stream = output.open()
            self._resources.callback(output.close)
        if encoding.framing == "parquet":
            return self
        if self._stream:
            self._encoder = FileEncoder(self._stream, encoding, 1)
        elif isinstance(output, Output) and not output.name.sharded:
            writer = PartWriter(output.filesystem, output.staged("whole"), encoding, threads=1)
            self._resources.callback(writer.abandon)
            self._encoder = writer
        return self

    def __exit__(self, *exception: object) -> None:
        self._resources.close()

    def add(self, part: Part) -> None:
        if not self._encoder:
            self._parts.append(part)
            return
        Span(part).copy_to(self._encoder)
        if not self._keep_parts:
            part.filesystem.remove(part.path)

    def stage(self, findings: Findings, threads: int | None = None) -> list[str]:
        """Finish the output's files, and return them for `Output.commit`. A stream is then done."""
        output = self._output
        shards = ShardBuilder(self._job, self._parts, findings)
        if isinstance(output, Stream):
            if self._encoder:
                self._encoder.end_member()
            elif self._stream:
                shards.write_parquet([Span(part) for part in self._parts], self._stream)
            output.flush()
            return []
        if isinstance(self._encoder, PartWriter):
            return [self._encoder.finish().path]
        layout = enumerate(lay_out(self._parts, output.name.count))
        return list(ordered_map(lambda shard: shards.build(output, *shard), layout, threads))


def lay_out(parts: Sequence[Part], count: int | None) -> list[list[Span]]:
    """The spans of each shard. With no `count`, parts become shards as they are, unless small."""
    if count:
        return deal(parts, count)
    small = min(sum(part.size for part in parts) // 16, SMALL_SHARD)
    shards: list[list[Span]] = []
    size = small
    for part in parts:
        if part.records:
            if size >= small:
                shards.append([])
                size = 0
            shards[-1].append(Span(part))
            size += part.size
    return shards or [[]]


class ShardBuilder:
    """Makes shards of parts. It pickles, so that different workers can each build some."""

    def __init__(self, job: Job, parts: Sequence[Part], findings: Findings) -> None:
        self._encoding = job.encoding
        if job.encoding.framing == "parquet":
            from pbstream.formats.parquet.target import ParquetTarget

            if len(findings.types) > 1:
                names = " and ".join(cls.DESCRIPTOR.full_name for cls in findings.types)
                raise Error(f"Parquet holds one message type, and map returned {names}")
            self.write_parquet = ParquetTarget(job, parts, findings.types).write

    def build(self, output: Output, name: int | str, spans: list[Span]) -> str:
        """A synced file in the output's work folder."""
        filesystem, path = output.filesystem, output.staged(f"shard-{name}")
        if self._encoding.framing == "parquet":
            file = filesystem.create(path)
            try:
                self.write_parquet(spans, file)
                filesystem.finish(file)
            except BaseException:
                filesystem.abandon(file)
                raise
            return path
        if len(spans) == 1 and spans[0].is_whole:
            part = spans[0].part
            if part.path.startswith(output.staged("")):
                filesystem.sync(part.path)
                return part.path
        return assemble(spans, filesystem, path, self._encoding)
