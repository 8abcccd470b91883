"""The last steps of every sink: build shards on many workers, commit them, and clear up."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import apache_beam as beam

from pbstream.beam.plumbing import Gather, Spread, members, report_written
from pbstream.core.errors import Error
from pbstream.core.summary import Summary
from pbstream.writing.shards import Shard, Staged
from pbstream.writing.sink import Sink


class Publish(beam.PTransform):  # type: ignore[misc]
    """Gives one `Summary`, or else one `Error`, once no temporary file is left.

    It takes every `Sink`, their `Shard`s, and `Summary`s to add up. A refusal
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
    return (item.sink.path, item.number) if isinstance(item, Shard) else None


def _build(item: Any) -> Any:
    if not isinstance(item, Shard):
        return item
    try:
        return Sink.build(item)
    except Error as error:
        return error


def _commit(group: Any) -> Iterator[Any]:
    items = members(group)
    yield from (item for item in items if isinstance(item, Sink))
    if failures := [item for item in items if isinstance(item, Error)]:
        yield failures[0]
        return
    staged = [item for item in items if isinstance(item, Staged)]
    try:
        paths = staged[0].sink.commit(staged) if staged else []
    except Error as error:
        yield error
        return
    report_written([*paths, *{file.sink.path for file in staged if file.sink.is_account}])
    yield replace(Summary.total(item for item in items if isinstance(item, Summary)), paths=paths)


def _clear_up(group: Any) -> Any:
    items = members(group)
    [result] = [item for item in items if not isinstance(item, Sink)]
    for sink in {item for item in items if isinstance(item, Sink)}:
        try:
            sink.close(failed=isinstance(result, Error))
        except Error:
            if not isinstance(result, Error):  # otherwise the output's name is what was refused
                raise
    return result
