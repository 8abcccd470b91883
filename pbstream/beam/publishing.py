"""The last steps of every sink: build shards on many workers, commit them, and clear up."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.io.filesystems import FileSystems

from pbstream.beam.plumbing import Gather, Spread, members
from pbstream.beam.staging import Staging
from pbstream.core.errors import Error
from pbstream.core.summary import Summary
from pbstream.jobs.gathering import ShardBuilder
from pbstream.writing.parts import Span


class Shard(NamedTuple):
    """A file that is yet to be made of its spans. `layout` is the same for all of one output."""

    staging: Staging
    number: int
    layout: int
    builder: ShardBuilder
    spans: list[Span]


class Staged(NamedTuple):
    staging: Staging
    number: int
    layout: int
    path: str


def shards(staging: Staging, builder: ShardBuilder, layout: list[list[Span]]) -> Iterator[Shard]:
    shape = hash(
        tuple((span.part.records, span.first, span.stop) for spans in layout for span in spans)
    )
    return (Shard(staging, number, shape, builder, spans) for number, spans in enumerate(layout))


class Publish(beam.PTransform):  # type: ignore[misc]
    """Gives one `Summary`, or else one `Error`, once no temporary file is left.

    It takes every `Staging`, their `Shard`s or `Staged` files, and `Summary`s to add up. A refusal
    comes as an element too: Beam runs no step after one that raises, so none could clear up.
    """

    def expand(self, items: beam.PCollection) -> beam.PCollection:
        return (
            items
            | "SpreadShards" >> Spread(_shard_name)
            | "Build" >> beam.Map(_build)
            | "AwaitShards" >> Gather()
            | "Commit" >> beam.FlatMap(_commit)
            | "AwaitCommit" >> Gather()
            | "ClearUp" >> beam.Map(_clear_up)
        )


def summary_or_raise(result: Any) -> Summary:
    if not isinstance(result, Summary):
        raise result
    return result


def _shard_name(item: Any) -> object:
    return (item.staging.path, item.number) if isinstance(item, Shard) else None


def _build(item: Any) -> Any:
    if not isinstance(item, Shard):
        return item
    try:
        with item.staging.attempt() as name:
            path = item.builder.build(item.staging.output(), name, item.spans)
    except Error as error:
        return error
    return Staged(item.staging, item.number, item.layout, path)


def _commit(group: Any) -> Iterator[Any]:
    items = members(group)
    yield from (item for item in items if isinstance(item, Staging))
    if failures := [item for item in items if isinstance(item, Error)]:
        yield failures[0]
        return
    try:
        paths = _commit_all([item for item in items if isinstance(item, Staged)])
    except Error as error:
        yield error
        return
    summaries = [item for item in items if isinstance(item, Summary)]
    counts = {
        name: sum(getattr(summary, name) for summary in summaries)
        for name in ("read", "written", "dropped", "failed", "unknown")
    }
    yield Summary(paths=paths, **counts)


def _commit_all(files: Sequence[Staged]) -> list[str]:
    ordered = sorted(
        files, key=lambda file: (not file.staging.is_account, file.staging.path, file.number)
    )
    outputs = {staging: list(own) for staging, own in groupby(ordered, lambda file: file.staging)}
    for staging, own in outputs.items():  # none is touched unless all may be
        if len({file.layout for file in own}) > 1:
            raise Error(
                f"{staging.path}: the runner did a step again after losing a worker, and it gave "
                "other records than before. Run the job again."
            )
        staging.recover()
    paths: list[str] = []
    for staging, own in outputs.items():
        published = staging.commit([file.path for file in own])
        for path in published:
            FileSystems.report_sink_lineage(path)
        paths += [] if staging.is_account else published
    return paths


def _clear_up(group: Any) -> Any:
    items = members(group)
    [result] = [item for item in items if not isinstance(item, Staging)]
    for staging in {item for item in items if isinstance(item, Staging)}:
        try:
            staging.close(failed=isinstance(result, Error))
        except Error:
            if not isinstance(result, Error):  # otherwise the output's name is what was refused
                raise
    return result
