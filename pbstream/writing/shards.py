"""From a sink's parts to its published files: lay them out, build each, and commit all."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

from pbstream.core.errors import Error
from pbstream.formats.base import Assemble
from pbstream.storage.output import Output, Stream
from pbstream.writing.encoding import Encoding
from pbstream.writing.layout import lay_out
from pbstream.writing.parts import Part, PartFile, Span

if TYPE_CHECKING:
    from pbstream.writing.sink import Sink


class Shard(NamedTuple):
    """A file that is yet to be made. `shape` is the same for all `total` of one lay-out.

    A `partition` of None stands for no file, so that an output with no partitions is committed too.
    """

    sink: Sink
    number: int
    total: int
    shape: int
    spans: list[Span]
    assemble: Assemble | None
    partition: str | None = ""


class Staged(NamedTuple):
    """A finished file that waits for the commit."""

    sink: Sink
    number: int
    total: int
    shape: int
    path: str
    partition: str | None = ""


def shards_of(sink: Sink, parts: Sequence[Part], expected: Iterable[str]) -> list[Shard]:
    partitions: dict[str, list[Part]] = {label: [] for label in (expected if sink.names else [""])}
    for part in parts:
        partitions.setdefault(part.partition, []).append(part)
    if sink.names and isinstance(sink.output, Output):
        sink.output.check_absent(partitions)  # before the work of building
    if not partitions:
        return [Shard(sink, 0, 1, 0, [], None, None)]
    assembler = None if sink.options.format.part_framing else _assembler(sink, parts)
    layout = [
        (label, spans)
        for label in sorted(partitions)
        for spans in lay_out(partitions[label], sink.count, sink.options)
    ]
    shape = hash(tuple((s.part.records, s.first, s.stop) for _, spans in layout for s in spans))
    return [
        Shard(sink, number, len(layout), shape, spans, assembler, label)
        for number, (label, spans) in enumerate(layout)
    ]


def _assembler(sink: Sink, parts: Sequence[Part]) -> Assemble:
    """One assembler for all partitions, so that their files have the same columns."""
    options = sink.options
    types = list(dict.fromkeys(cls for part in parts for cls in part.types))
    if len(types) > 1 and options.format.needs_type:
        names = " and ".join(cls.DESCRIPTOR.full_name for cls in types)
        raise Error(f"{options.framing} holds one message type, and there are {names}")
    message_type = types[0] if len(types) == 1 else None if types else options.message_type
    blocks = (block for part in parts for block in Span(part).blocks())
    return options.format.assembler(blocks, message_type, options)


def build_file(shard: Shard, name: str) -> str:
    """Make the file under this name in the work folder, and return its path."""
    output, spans = shard.sink.output, shard.spans
    blocks = (block for span in spans for block in span.blocks())
    if shard.partition is None:
        return ""
    if isinstance(output, Stream):
        assert shard.assemble is not None
        shard.assemble(blocks, output.open())
        output.flush()
        return ""
    files, path = output.filesystem, output.staged(name)
    if shard.assemble:
        with files.creating(path) as file:
            shard.assemble(blocks, file)
        return path
    if len(spans) == 1 and spans[0].is_whole and spans[0].part.path.startswith(output.staged("")):
        files.sync(spans[0].part.path)
        return spans[0].part.path
    with PartFile(files, path, Encoding.of(shard.sink.options), threads=1) as writer:
        for span in spans:
            span.copy_to(writer)
    return path


def commit_files(staged: Iterable[Staged]) -> list[str]:
    """Publish the files of any sinks, and return the paths of those that are not dead letters."""
    ordered = sorted(
        staged, key=lambda file: (not file.sink.is_account, file.sink.path, file.number, file.path)
    )
    sinks = {sink: list(own) for sink, own in groupby(ordered, lambda file: file.sink)}
    outputs = [(s, s.output, own) for s, own in sinks.items() if isinstance(s.output, Output)]
    for sink, output, own in outputs:  # none is touched unless all may be
        if len({file.shape for file in own}) > 1:
            raise Error(
                f"{sink.path}: the runner did a step again after losing a worker, and it gave "
                "other records than before. Run the job again."
            )
        own[:] = {file.number: file for file in own}.values()  # one may have been built twice
        if len(own) != own[0].total:
            raise Error(
                f"{sink.path}: commit was given {len(own)} of the {own[0].total} files that were "
                "laid out, so nothing was changed: build every shard"
            )
        if len(outputs) > 1 or sink.run:
            output.recover()
    paths: list[str] = []
    for sink, output, own in outputs:
        files = {file.path: file.partition for file in own if file.partition is not None}
        published = output.commit(list(files), list(files.values()) if sink.names else None)
        paths += [] if sink.is_account else published
    return paths
