"""The files that a reader's element stands for: a source, or a match of Beam's own patterns."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import apache_beam as beam
from apache_beam.io.filesystem import FileMetadata
from apache_beam.transforms.userstate import ReadModifyWriteStateSpec
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.windowed_value import WindowedValue

from pbstream.beam.filesystem import locate, portable_path, portable_paths
from pbstream.reading.scan import Scan
from pbstream.reading.sources import resolve_with
from pbstream.storage.inputs import Input
from pbstream.storage.locating import locate_given, locator_for
from pbstream.storage.names import INDEX_SUFFIXES, LEFTOVER

_IS_CHECKED = beam.DoFn.StateParam(ReadModifyWriteStateSpec("checked", beam.coders.BooleanCoder()))


def checked_by_first(sources: beam.PCollection, scan: Scan) -> beam.PCollection:
    """A stream's sources, once the first that has records has vouched for the options' names.

    The check is in the global window, as state is kept for each window and late elements dropped.
    """
    windowing = sources.windowing
    checked = (
        sources
        | "OneKey" >> beam.Map(_under_one_key).with_output_types(tuple[int, Any])
        | "OneWindow" >> beam.WindowInto(GlobalWindows())
        | "CheckNames" >> beam.ParDo(_CheckFirstSource(scan)).with_output_types(Any)
    )
    restored = checked | "OwnWindows" >> _InOwnWindows(windowing).with_output_types(Any)
    return restored | "SpreadSources" >> beam.Reshuffle()


def _under_one_key(source: Any, window: Any = beam.DoFn.WindowParam) -> Any:
    return 0, (source, window)


class _CheckFirstSource(beam.DoFn):  # type: ignore[misc]
    def __init__(self, scan: Scan) -> None:
        super().__init__()
        self._scan = scan

    def process(self, element: Any, is_checked: Any = _IS_CHECKED) -> Any:
        _, (source, window) = element
        if not is_checked.read() and (inputs := inputs_of(source, self._scan.options, True)):
            scan = self._scan.changed().over(inputs)
            scan.check_names()
            with closing(scan.records()) as blocks:
                is_checked.write(next(blocks, None) is not None)
        return [(source, window)]


class _ToWindow(beam.DoFn):  # type: ignore[misc]
    def process(self, element: Any, time: Any = beam.DoFn.TimestampParam) -> Any:
        source, window = element
        return [WindowedValue(source, time, [window])]


class _InOwnWindows(beam.ParDo):  # type: ignore[misc]
    """`WindowInto` would put an element of one sliding window into all of them again."""

    def __init__(self, windowing: Any) -> None:
        super().__init__(_ToWindow())
        self._own_windowing = windowing

    def get_windowing(self, inputs: Any) -> Any:
        return self._own_windowing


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
