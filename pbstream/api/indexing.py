"""`write_index`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from pbstream.core.credentials import public_name
from pbstream.core.errors import Error, option
from pbstream.core.keywords import public
from pbstream.core.progress import Meter, Progress
from pbstream.core.summary import Summary
from pbstream.formats.base import Layout
from pbstream.formats.framed import index as indexes
from pbstream.formats.framed.indexing import locate_index, write_edges
from pbstream.formats.framed.tabled import write_table
from pbstream.formats.options import ReadOptions
from pbstream.formats.registry import format_of
from pbstream.formats.restarts import table_path
from pbstream.framing.names import FRAMINGS
from pbstream.reading.open_files import whole_file
from pbstream.reading.sources import Source, resolve
from pbstream.storage.inputs import Input, map_inputs
from pbstream.storage.locating import is_path, locator_for, path_text

IndexNames: TypeAlias = "str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None"


@public
def write_index(
    source: Source,
    *,
    index: IndexNames = None,
    framing: str | None = None,
    progress: Progress = False,
    allow_missing: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Summary:
    """Write an index of each file, in the text format of DALI and the `tfrecord` package.

    Length prefixes are checked, and a cut file is refused. Payloads are checked when they are read.
    A compressed file gets a table of restart points instead, unless it carries one already.

    Args:
        source: A path, glob, folder, shard set or URL, or a list of them.
        index: Where to write, for uncompressed files: a path, or a list with one for each. By
            default that of `data/x` is `data/.indexes/x.idx`, which globs do not match.
        framing: By default, detected from the content.
        progress: True for a bar on the terminal, or a function given bytes done and bytes in all.
        allow_missing, storage_options: As in `read`.

    Returns:
        The number of records as `read` and `written`, and the index files as `paths`. A file that
        carries its own table stands for itself there.
    """
    inputs = resolve(source, locator_for(storage_options), allow_missing=allow_missing)
    inputs = [input._replace(stated=None) for input in inputs]  # an index is of a whole shard
    options = ReadOptions(framing=framing)
    names = index_names(index, inputs)
    layouts = map_inputs(partial(_indexed_layout, options=options), inputs, names)
    _check_targets([name for name in names if name], inputs)
    with Meter(progress, [input.size for input in inputs]) as meter:
        write = partial(_write, options=replace(options, meter=meter.advance))
        results = map_inputs(write, inputs, layouts, names)
    records, paths = sum(count for count, _ in results), [path for _, path in results]
    return Summary(read=records, written=records, dropped=0, failed=0, paths=paths)


def index_names(index: IndexNames, inputs: list[Input]) -> list[str | None]:
    if index is None:
        return [None] * len(inputs)
    names = list(index) if isinstance(index, Iterable) and not isinstance(index, str) else [index]
    if not all(is_path(name) for name in names):
        raise Error(f"{option('index')} takes a path, or a list of paths, not {index!r:.80}")
    if len(names) != len(inputs):
        raise Error(
            f"{option('index')} needs a path for each of the {len(inputs)} files, not {len(names)}"
        )
    return [path_text(name) for name in names]


def _check_targets(names: list[str], inputs: list[Input]) -> None:
    if len(set(names)) < len(names):
        raise Error(f"{option('index')} names one path twice: each file needs an index of its own")
    sources = {input.name for input in inputs}
    for filesystem, path in (locate_index(name, inputs[0]) for name in names):
        if (entry := filesystem.entry(path)) and (
            path in sources or entry.size is None or not indexes.read_edges(filesystem, path)[0]
        ):
            raise Error(f"{path} exists and is not an index: choose another name, or remove it")


def _indexed_layout(input: Input, name: str | None, options: ReadOptions) -> Layout:
    layout = whole_file(input, options, "an index").layout
    assert layout is not None
    if layout.compression == "none":
        if layout.framing not in FRAMINGS:
            raise Error(
                f"{input.name} is {layout.framing}, which is read at random without an index"
            )
    elif name:
        raise Error(
            f"{input.name} is compressed, so other tools could not use its index: leave out "
            f"{option('index')}"
        )
    elif format_of(layout).part_framing in (None, "single"):
        raise Error(f"{input.name} is {layout.framing} inside {layout.compression}: decompress it")
    return layout


def _write(input: Input, layout: Layout, name: str | None, options: ReadOptions) -> tuple[int, str]:
    """How many records the file has, and where its index is."""
    if layout.compression == "none":
        return write_edges(input, layout, name, options), public_name(
            name or indexes.own_path(input.name)
        )
    if layout.table is not None and layout.table.seeds is None:
        return layout.table.rows[-1], input.name
    framing = format_of(layout).part_framing or ""
    return write_table(input, layout, framing, options), table_path(input.name)
