"""`verify` and `repair`: jobs that go on past every fault."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from pbstream.core.errors import RecordError, TruncatedError
from pbstream.core.faults import Faults, OnError
from pbstream.core.progress import Progress
from pbstream.core.summary import Summary
from pbstream.framing.names import DEFAULT_MAX_RECORD_SIZE
from pbstream.jobs.job import Job
from pbstream.local.engine import Run, refuse_as_target, run_locally
from pbstream.reading.sources import Source, each_source, resolve
from pbstream.storage.inputs import Input
from pbstream.storage.matching import MissingShardsError, missing_shards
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
    """

    records: int = 0
    errors: list[RecordError] = field(default_factory=list)
    paths: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether nothing is wrong."""
        return not self.errors

    def __bool__(self) -> bool:
        return self.ok


def verify(
    source: Source,
    message_type: type[Message] | None = None,
    *,
    framing: str | None = None,
    compression: str | None = None,
    allow_partial: bool = False,
    max_record_size: int = DEFAULT_MAX_RECORD_SIZE,
    max_errors: int | None = None,
    jobs: int | None = None,
    progress: Progress = False,
) -> Verification:
    """Find every fault in every file, on all cores. With a `message_type`, parse each record too.

    A shard set, glob or folder must also have every shard that its files' names promise.
    """
    inputs, errors = survey(source)
    job = Job(
        message_type=message_type,
        input_framing=framing,
        input_compression=compression,
        allow_partial=allow_partial,
        max_record_size=max_record_size,
        max_errors=max_errors,
        parses=message_type is not None,
        verifies=True,
    )
    faults = Faults(errors.append, max_errors)
    summary = run_locally(inputs, None, job, faults, Run(jobs=jobs, progress=progress))
    return Verification(summary.written, errors, [input.name for input in inputs])


def repair(
    source: Source,
    target: Target,
    message_type: type[Message] | None = None,
    *,
    framing: str | None = None,
    compression: str | None = None,
    input_framing: str | None = None,
    input_compression: str | None = None,
    max_record_size: int = DEFAULT_MAX_RECORD_SIZE,
    on_error: OnError = "skip",
    dead_letter: Target | None = None,
    jobs: int | None = None,
    overwrite: bool = False,
    progress: Progress = False,
) -> Summary:
    """Copy all that can be saved. The source is never changed, so the target cannot replace it.

    With a `message_type`, records that do not parse are left out too. `Summary.failed` counts the
    losses, missing shards among them; each is logged, or given to `on_error`. The other options
    are those of `convert`.
    """
    inputs, missing = survey(source)
    refuse_as_target(target, inputs, "repair")
    job = Job(
        message_type=message_type,
        framing=framing,
        compression=compression,
        input_framing=input_framing,
        input_compression=input_compression,
        max_record_size=max_record_size,
        parses=message_type is not None,
    )
    how = Run(jobs=jobs, dead_letter=dead_letter, overwrite=overwrite, progress=progress)
    faults = Faults(on_error)
    for error in missing:
        faults.report(error, None)
    summary = run_locally(inputs, target, job, faults, how)
    return replace(summary, read=summary.read + len(missing), failed=summary.failed + len(missing))


def survey(source: Source) -> tuple[list[Input], list[RecordError]]:
    """The inputs, and an error for each missing shard. A file named by itself promises none."""
    inputs: list[Input] = []
    missing: list[str] = []
    for one in each_source(source):
        try:
            found = resolve(one)
        except MissingShardsError as partial:
            found = resolve(partial.present)
        if not (len(found) == 1 and found[0].is_named_by(one)):
            missing += missing_shards(input.name for input in found)
        inputs += found
    absent = sorted(set(missing) - {input.name for input in inputs})
    return inputs, [TruncatedError("this shard is missing", path) for path in absent]
