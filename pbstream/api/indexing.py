"""`write_index`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

from pbstream.core.errors import Error, option
from pbstream.core.keywords import public
from pbstream.core.progress import Meter, Progress
from pbstream.core.summary import Summary
from pbstream.formats.options import ReadOptions
from pbstream.formats.registry import format_of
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
    if index is not None and len(set(names)) < len(names):
        raise Error(f"{option('index')} names one path twice: each file needs an index of its own")
    sources = {input.name for input in inputs}

    def indexer(input: Input, name: str | None) -> Any:
        whole = whole_file(input, options, "an index")
        return format_of(whole.layout).indexer(whole, name, sources)

    indexers = map_inputs(indexer, inputs, names)  # every file is checked before any is indexed
    with Meter(progress, [input.size for input in inputs]) as meter:
        metered = replace(options, meter=meter.advance)
        results = map_inputs(lambda _, write: write(metered), inputs, indexers)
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
