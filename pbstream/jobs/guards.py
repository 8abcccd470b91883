"""Refuse jobs whose outputs would spoil their own sources."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from typing import BinaryIO, NamedTuple

from pbstream.core.errors import Error, option
from pbstream.reading.sources import Source, each_source
from pbstream.storage.filesystem import split
from pbstream.storage.inputs import Input
from pbstream.storage.locating import is_path, path_text
from pbstream.storage.names import Name
from pbstream.storage.output import Output
from pbstream.writing.sink import Sink


def replaced_inputs(sink: Sink, inputs: Sequence[Input]) -> list[Input]:
    """The inputs that the sink's commit would replace or delete."""
    output = sink.output
    if not isinstance(output, Output):
        return []
    if sink.names:
        return [input for input in inputs if output.replaces(input.absolute_name)]
    names = {split(input.name)[1] for input in inputs}
    alike = {output.name.prefix, split(sink.path)[1], *output.name.shards_among(names)}
    return [input for input in inputs if input.stream and _is_open_on(input.stream, output)] + [
        input
        for input in inputs
        # Working out the real path of each of many files would take long.
        if split(input.name)[1] in alike or (input.is_local and os.path.islink(input.absolute_name))
        if output.replaces(input.absolute_name)
    ]


def _is_open_on(stream: BinaryIO, output: Output) -> bool:
    try:
        return os.path.samestat(os.fstat(stream.fileno()), os.stat(output.path))
    except (AttributeError, OSError, ValueError):  # one of them is not a file on this machine
        return False


def refuse_as_target(sink: Sink, inputs: Sequence[Input], what: str) -> None:
    if replaced := replaced_inputs(sink, inputs):
        raise Error(
            f"{what} would replace {replaced[0].name}, which is a source: name another file"
        )


def refuse_own_output(
    sink: Sink, source: Source, inputs: Sequence[Input], own: list[Input]
) -> None:
    """Refuse a pattern that finds the job's earlier output too: it would double the records."""
    named = (path_text(one) for one in each_source(source) if is_path(one))
    is_meant = _stem(sink.path) in map(_stem, named)
    if own and len(own) < len(inputs) and not is_meant and not sink.names:
        raise _own_output(own[0].name)


class Sources(NamedTuple):
    """Those of a job's inputs that are named like its target's partitions."""

    alike: list[Input]
    total: int

    @classmethod
    def of(cls, sink: Sink, inputs: Sequence[Input]) -> Sources:
        is_at_risk = sink.names and sink.options.overwrite
        return cls(replaced_inputs(sink, inputs) if is_at_risk else [], len(inputs))


def refuse_partitions_over_sources(sink: Sink, labels: Collection[str], sources: Sources) -> None:
    """As `refuse_own_output`, once it is known which partitions are written."""
    output, template = sink.output, sink.template
    if not (sources.alike and template and isinstance(output, Output)):
        return
    going, touched = set(output.replaced(labels)), set(map(template.name_of, labels))
    files = {input.name: output.inner_name(input.absolute_name) for input in sources.alike}
    replaced = [name for name, file in files.items() if file in going]
    # Without `key=value` folders, any file of that folder may look like a partition.
    for name in replaced if not template.keyed_folders else ():
        if template.owner(files[name]) not in touched:
            raise Error(
                f"{option('overwrite', 'all')} would delete {name}, which is a source: write to "
                f"another folder, or set {option('overwrite', 'touched')}"
            )
    if 0 < len(replaced) < sources.total:
        raise _own_output(replaced[0])


def _own_output(name: str) -> Error:
    return Error(
        f"{name} is this job's own earlier output, and is among its sources too: write to another "
        "folder, or narrow the source so that it does not match"
    )


def refuse_letters_in_target(sink: Sink, letters: Sink) -> None:
    pair = [each.output for each in (sink, letters) if isinstance(each.output, Output)]
    for one, other in (pair, pair[::-1]) if len(pair) == 2 else ():
        folders = {each.filesystem.absolute(each.name.work_folder) for each in pair}
        if one.replaces(other.filesystem.absolute(other.path)) or len(folders) == 1:
            raise Error(f"{option('dead_letter')} names the target: name another file")


def _stem(path: str) -> tuple[str, str, bool]:
    name = Name.parse(path)
    return name.prefix, name.suffix, name.sharded
