"""Moving small descriptions of work between steps, in ways that every runner supports.

Only `Create`, `ParDo` and `GroupByKey` are used, with keys that a repeated step gives again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import apache_beam as beam
from apache_beam.io.filesystems import FileSystems
from apache_beam.metrics import Metrics

from pbstream.beam.filesystem import has_lineage
from pbstream.core.credentials import public_name
from pbstream.core.errors import Error
from pbstream.core.threads import core_count
from pbstream.storage.inputs import Input
from pbstream.storage.locating import is_path, path_text

DEFAULT_WORKERS = 16


class Gather(beam.PTransform):  # type: ignore[misc]
    """Gives `(key, elements)` for each key; by default there is one. A key is a number.

    What comes before it is durable before what comes after it begins.
    """

    def __init__(self, key: Callable[[Any], int] | None = None) -> None:
        super().__init__()
        self._key = key

    def expand(self, items: beam.PCollection) -> beam.PCollection:
        keyed = items | "Key" >> beam.Map(_keyed, self._key).with_output_types(tuple[int, Any])
        return keyed | beam.GroupByKey()


def _keyed(item: Any, key: Callable[[Any], int] | None) -> tuple[int, Any]:
    return key(item) if key else 0, item


def worker_count(pipeline: beam.Pipeline) -> int:
    """How many workers to plan for, if the options say or the runner is this machine."""
    options = pipeline.options.get_all_options(retain_unknown_options=True)
    for name in ("direct_num_workers", "parallelism"):
        if int(options.get(name) or 0) > 1:
            return int(options[name])
    is_here = type(pipeline.runner).__name__ in ("PrismRunner", "SwitchingDirectRunner")
    return core_count() if is_here else DEFAULT_WORKERS


def report_lineage(inputs: list[Input]) -> None:
    """Report the files that a job reads. Workers cannot share a pipe, so one is refused."""
    for input in inputs:
        if not input.shared:
            raise Error(f"{input.name} is a pipe or a device, and Beam's workers need files")
        if has_lineage(input.name):
            FileSystems.report_source_lineage(input.name)


def report_written(paths: Iterable[str]) -> None:
    for path in filter(has_lineage, paths):
        FileSystems.report_sink_lineage(path)


def count(**amounts: int) -> None:
    """Add to the counters of the `pbstream` namespace."""
    for name, amount in amounts.items():
        if amount:
            Metrics.counter("pbstream", name).inc(amount)


def shown(**options: Any) -> dict[str, Any]:
    """Display data, of the options that are set."""
    return {
        name: value if isinstance(value, int) else _label(value)
        for name, value in options.items()
        if value is not None and not name.endswith("storage_options")
    }


def _label(value: Any) -> str:
    if is_path(value):
        return public_name(path_text(value))
    if descriptor := getattr(value, "DESCRIPTOR", None):
        return str(descriptor.full_name)
    if callable(value):
        return getattr(value, "__qualname__", type(value).__qualname__)
    return (", ".join(map(_label, value)) if isinstance(value, list) else str(value))[:1000]
