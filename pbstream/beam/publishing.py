"""The last steps of every sink: build shards on many workers, commit them, and clear up."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import apache_beam as beam

from pbstream.beam.plumbing import Gather, report_written
from pbstream.core.errors import Error
from pbstream.core.summary import Summary
from pbstream.writing.shards import Shard, Staged
from pbstream.writing.sink import Sink


class Publish(beam.PTransform):  # type: ignore[misc]
    """Gives one `Summary`, or else one `Error`, once no temporary file is left.

    It takes the sinks' `Shard`s and a `Summary`. A refusal comes as an element too: Beam runs no
    step after one that raises, so none could clear up.
    """

    def __init__(self, sinks: list[Sink]) -> None:
        super().__init__()
        self._sinks = sinks

    def expand(self, items: beam.PCollection) -> beam.PCollection:
        return (
            items
            | "SpreadShards" >> Gather(_shard_number)
            | "Build" >> beam.FlatMap(_build)
            | "AwaitShards" >> Gather()
            | "Commit" >> beam.Map(_commit)
            | "AwaitCommit" >> Gather()
            | "ClearUp" >> beam.Map(_clear_up, self._sinks)
        )


def summary_or_raise(result: Any) -> Summary:
    if not isinstance(result, Summary):
        raise result
    return result


def _shard_number(item: Any) -> int:
    return item.number if isinstance(item, Shard) else 0


def _build(group: Any) -> Iterator[Any]:
    for item in group[1]:
        try:
            yield Sink.build(item) if isinstance(item, Shard) else item
        except Error as error:
            yield error


def _commit(group: Any) -> Any:
    items = list(group[1])
    if failures := [item for item in items if isinstance(item, Error)]:
        return failures[0]
    staged = [item for item in items if isinstance(item, Staged)]
    try:
        paths = staged[0].sink.commit(staged) if staged else []
    except Error as error:
        return error
    report_written([*paths, *{file.sink.path for file in staged if file.sink.is_account}])
    [summary] = [item for item in items if isinstance(item, Summary)]
    return replace(summary, paths=paths)


def _clear_up(group: Any, sinks: list[Sink]) -> Any:
    [result] = group[1]
    for sink in sinks:
        try:
            sink.close(failed=isinstance(result, Error))
        except Error:
            if not isinstance(result, Error):  # otherwise the output's name is what was refused
                raise
    return result
