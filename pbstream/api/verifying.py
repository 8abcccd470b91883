"""`verify` and `repair`: jobs that go on past every fault."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Unpack

from pbstream.core.errors import RecordError, TruncatedError
from pbstream.core.faults import Faults, OnError
from pbstream.core.keywords import CopyKeywords, SourceKeywords, public
from pbstream.core.progress import Progress
from pbstream.core.summary import Summary
from pbstream.jobs.guards import refuse_as_target
from pbstream.jobs.plan import JobPlan
from pbstream.local.engine import run_locally
from pbstream.reading.sources import Source, Survey, survey
from pbstream.storage.locating import locator_for
from pbstream.storage.output import Target

if TYPE_CHECKING:
    from google.protobuf.message import Message


@dataclass(frozen=True)
class Verification:
    """What `verify` found.

    Attributes:
        records: How many are good.
        errors: Every fault, in order, with the bytes that it costs; and every missing shard.
        paths: The files that were read.
        passed_over: The metadata, and other programs' leftovers, that a folder or glob led to.
    """

    records: int = 0
    errors: list[RecordError] = field(default_factory=list)
    paths: list[str] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether nothing is wrong."""
        return not self.errors

    def __bool__(self) -> bool:
        return self.ok


@public
def verify(
    source: Source,
    message_type: type[Message] | None = None,
    *,
    max_errors: int | None = None,
    jobs: int | None = None,
    progress: Progress = False,
    **options: Unpack[SourceKeywords],
) -> Verification:
    """Find every fault in every file, on all cores. With a `message_type`, parse each record too.

    A shard set, glob or folder must also have every shard that its files' names promise.
    """
    found, errors = _survey(source, options, all_splits=True)
    inputs = found.inputs
    given = {
        **options,
        **{f"input_{name}": options.get(name) for name in ("framing", "compression")},
        "framing": None,
        "compression": None,
        "parses": True,
        "judges_type": True,
        "looks": True,
        "on_error": errors.append,
        "max_errors": max_errors,
        "jobs": jobs,
        "progress": progress,
    }
    summary = run_locally(inputs, JobPlan(None, message_type, given), given)
    return Verification(
        summary.written, errors, [input.name for input in inputs], found.passed_over
    )


@public
def repair(
    source: Source,
    target: Target,
    message_type: type[Message] | None = None,
    *,
    on_error: OnError = "skip",
    progress: Progress = False,
    **options: Unpack[CopyKeywords],
) -> Summary:
    """Copy all that can be saved. The source is never changed, so the target cannot replace it.

    With a `message_type`, records that do not parse are left out too. `Summary.failed` counts the
    losses, missing shards among them; each is logged, or given to `on_error`. The other options
    are those of `convert`.
    """
    found, missing = _survey(source, options)
    inputs = found.inputs
    given = {**options, "on_error": on_error, "progress": progress, "parses": True}
    plan = JobPlan(target, message_type, given, source=source)
    refuse_as_target(plan.sink, inputs, "repair")
    faults = Faults(on_error)
    for error in missing:
        faults.report(error, None)
    summary = run_locally(inputs, plan, given)
    return replace(summary, read=summary.read + len(missing), failed=summary.failed + len(missing))


def _survey(
    source: Source, options: Mapping[str, Any], *, all_splits: bool = False
) -> tuple[Survey, list[RecordError]]:
    """What the source stands for, and an error for each missing shard."""
    found = survey(source, locator_for(options.get("storage_options")), all_splits=all_splits)
    if options.get("allow_missing"):
        return found, []
    found._replace(missing=[]).check()
    return found, [TruncatedError("this shard is missing", path) for path in found.missing]
