"""`Convert`: the steps of `convert`, on any runner. Records are shuffled only to be reordered."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

import apache_beam as beam
import cloudpickle

from pbstream.beam.filesystem import locate, portable_path, portable_paths
from pbstream.beam.keywords import BeamJobKeywords, in_our_words
from pbstream.beam.plumbing import (
    Gather,
    count,
    report_lineage,
    shown,
    worker_count,
)
from pbstream.beam.publishing import Publish, summary_or_raise
from pbstream.beam.shipping import packed_for_workers
from pbstream.core.checks import check_count
from pbstream.core.errors import Error, option
from pbstream.core.keywords import public
from pbstream.core.summary import Summary
from pbstream.jobs.plan import JobPlan
from pbstream.jobs.stages import Stage, StagedJob
from pbstream.storage.locating import path_text, target_locator
from pbstream.storage.names import Name
from pbstream.storage.output import unique_name

if TYPE_CHECKING:
    from google.protobuf.message import Message


class Convert(beam.PTransform):  # type: ignore[misc]
    """Filter, transform and re-encode files, in order. Gives a PCollection of one `Summary`.

    It starts a pipeline and needs bounded input. The output appears whole or not at all.

    Args:
        source: A path, glob, folder, shard set or URL, or a list of them.
        target: A path, shard set or URL. With `@*`, nothing is copied to make the shards.
        message_type: The records' class: any class, even one that workers cannot import.
        jobs: How many workers to plan for. It sets the splits' size, and on Dask is the most that
            work at once. The default is 16, or `--direct_num_workers`.
        split_size: The bytes of input in a split, in place of what `jobs` leads to.
        on_error: As in `convert`. A function is called on one worker, after the records are done.
        options: The others are those of `convert`.
    """

    @public
    def __init__(
        self,
        source: Any,
        target: Any,
        message_type: type[Message] | None = None,
        **options: Unpack[BeamJobKeywords],
    ) -> None:
        super().__init__()
        given = in_our_words(options)
        self._jobs, self._split_size = given.pop("jobs", None), given.pop("split_size", None)
        check_count("jobs", self._jobs, 1)
        check_count("split_size", self._split_size, 1)
        self._sources, target = portable_paths(source), portable_path(target)
        self.target = path_text(target)
        self.locator = target_locator(target, self._sources, given, locate)
        if given.get("dead_letter") is not None:
            given["dead_letter"] = portable_path(given["dead_letter"])
            letters = Name.parse(path_text(given["dead_letter"]))
            if letters.work_folder == Name.parse(self.target).work_folder:
                raise Error(f"{option('dead_letter')} names the target: name another file")
        self._new_plan = partial(JobPlan, target, message_type, given, locate, source=self._sources)
        self._plan = self._new_plan("")
        self._plan.check()  # a bad option fails before the job is sent
        self._plan.pack()
        self._functions = [given.get(name) for name in ("where", "map", "map_batches", "on_error")]
        self._on_error = given.get("on_error", "raise")
        self._shown = shown(
            source=self._sources, target=self.target, message_type=message_type, **given
        )

    def display_data(self) -> dict[str, Any]:
        return self._shown

    def clear_up(self) -> None:
        """Remove the temporary files of a job that is known to have stopped part of the way."""
        with suppress(Error, OSError):
            self._plan.close(failed=True)

    def expand(self, begin: Any) -> beam.PCollection:
        return self.result(begin) | "Report" >> beam.Map(report)

    def _pack(self) -> tuple[bytes, bytes]:
        return self._plan.pack(), cloudpickle.dumps(self._on_error)

    def result(self, begin: Any) -> beam.PCollection:
        """The steps, up to a PCollection that holds the `Summary` or else the `Error`."""
        workers = self._jobs or worker_count(begin.pipeline)
        self._plan = self._new_plan(unique_name())
        job = StagedJob(*packed_for_workers(self._pack, self._functions, begin.pipeline), workers)
        items = (
            begin
            # Dask never has more partitions than the first step has elements.
            | "Lanes" >> beam.Create(range(workers), reshuffle=False)
            | "Begin" >> beam.FlatMap(_begin, job, self._sources, self._split_size)
        )
        for stage in job.stages(self._plan):
            groups = items | f"Before{stage.name}" >> Gather(stage.key)
            items = groups | stage.name >> beam.ParDo(_Run(job, stage, self._shown))
        return items | Publish(self._plan.sinks)


def report(result: Any) -> Summary:
    """Raise a failure, or count a summary."""
    summary = summary_or_raise(result)
    count(**summary.counts)
    return summary


class _Run(beam.DoFn):  # type: ignore[misc]
    def __init__(self, job: StagedJob, stage: Stage, shown: dict[str, Any]) -> None:
        super().__init__()
        self._job, self._stage, self._shown = job, stage, shown

    def display_data(self) -> dict[str, Any]:
        """Some runners drop that of composite transforms."""
        return self._shown

    def process(self, group: Any) -> Any:
        return self._job.run(self._stage, *group)


def _begin(lane: int, job: StagedJob, sources: list[str], size: int | None) -> list[Any]:
    return [] if lane else job.begin(sources, size, report_lineage)
