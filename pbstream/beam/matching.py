"""The files that a reader's element stands for: a source, or a match of Beam's own patterns."""

from collections.abc import Mapping
from typing import Any

from apache_beam.io.filesystem import FileMetadata

from pbstream.beam.filesystem import locate, portable_path, portable_paths
from pbstream.reading.sources import resolve_with
from pbstream.storage.inputs import Input
from pbstream.storage.locating import locate_given, locator_for
from pbstream.storage.names import INDEX_SUFFIXES, LEFTOVER


def inputs_of(source: Any, options: Mapping[str, Any], is_watch: bool) -> list[Input]:
    """`is_watch` says that `source` is one of an unbounded PCollection."""
    if not isinstance(source, FileMetadata):
        return resolve_with(portable_paths(source), options, locate)
    if is_watch:
        if _is_leftover(portable_path(source.path)):
            return []
        locator = locator_for(options.get("storage_options"), locate)
        files, path = locate_given(portable_path(source.path), locator)
        if entry := files.entry(path):  # a shard is whole even while its set is being committed
            return [] if entry.is_folder else [Input.of(files, entry)]
    return inputs_of(source.path, options, is_watch)


def _is_leftover(path: str) -> bool:
    """Beam's patterns also match files that are still being written under a hidden name."""
    folder, name = path.split("/")[-2:]
    if name.startswith(".") or name.endswith(INDEX_SUFFIXES) or LEFTOVER.fullmatch(name):
        return True
    return folder.endswith(".pbstream") or folder.startswith("beam-temp-") or "/_temporary/" in path
