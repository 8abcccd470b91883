"""`convert`: the main job."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from pbstream.core.errors import Error
from pbstream.core.faults import Faults, OnError
from pbstream.core.progress import Progress
from pbstream.core.summary import Summary
from pbstream.framing.names import DEFAULT_MAX_RECORD_SIZE
from pbstream.jobs.job import Job
from pbstream.local.engine import Run, run_locally
from pbstream.reading.sources import Source
from pbstream.storage.output import Target

if TYPE_CHECKING:
    from google.protobuf.message import Message


def convert(
    source: Source,
    target: Target,
    message_type: type[Message] | None = None,
    *,
    where: str | Callable[[Any], object] | None = None,
    map: Callable[[Any], object] | None = None,
    map_batches: Callable[[Any], object] | None = None,
    columns: Sequence[str] | None = None,
    schema: Any = None,
    batch_size: int | None = None,
    select: str | Sequence[str] | None = None,
    drop: str | Sequence[str] | None = None,
    limit: int | None = None,
    framing: str | None = None,
    compression: str | None = None,
    level: int | None = None,
    input_framing: str | None = None,
    input_compression: str | None = None,
    plain: bool = False,
    drop_unknown: bool = False,
    allow_partial: bool = False,
    strict_type: bool = False,
    max_record_size: int = DEFAULT_MAX_RECORD_SIZE,
    jobs: int | None = None,
    on_error: OnError = "raise",
    dead_letter: Target | None = None,
    max_errors: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: Progress = False,
) -> Summary:
    """Filter, transform and re-encode records on all cores, in order.

    The steps are `where`, then `map` or `map_batches`, then `select` and `drop`. The output appears
    whole or not at all.

    Args:
        source: As for `read`; also JSON Lines, `.txtpb` and Parquet files.
        target: A path, shard set (`out@8`, `out@*`), URL or binary file. Its name chooses the
            format and compression; otherwise the input's framing is kept.
        message_type: The records' class. Without one, functions are given bytes.
        where: Keeps a record if true: an expression such as `"label < 5"`, or a predicate.
        map: Takes a message, and returns one of any type or an iterable of them; `[]` drops it.
            Each worker has its own copy, whose `setup()`, if it has one, is called first.
        map_batches: Takes a `pyarrow.RecordBatch`, and returns what `write_batches` takes.
        columns: What `map_batches` sees. What it returns is then merged into the records.
        schema: Column types, for `map_batches` or else for a Parquet source or target.
        batch_size: The most rows that `map_batches` is given at a time.
        select, drop: Features or field paths to keep, or to leave out.
        limit: Stop when this many records are written.
        framing, compression, level: The target's, in place of what its name says.
        input_framing, input_compression: The source's, in place of detection.
        plain: In JSON Lines, Examples are `{"feature": [values]}`.
        drop_unknown: Let a target that has no place for unknown fields leave them out.
        allow_partial: Accept messages that lack a proto2 required field.
        strict_type: A record with fields that `message_type` lacks is a fault.
        max_record_size: Longer records are a `TooLargeError`.
        jobs: How many workers; by default one a core. With 1, functions run in this process as
            they are.
        on_error: `"raise"`, `"skip"`, or a function that is called here with each `RecordError`.
            It also covers exceptions from the user's functions.
        dead_letter: Skip faults, and write an Example for each to this target.
        max_errors: Skip this many faults, and raise the next.
        resume: Keep finished parts if the job stops, and use those that such a run has kept.
        overwrite: Replace existing output, and every shard of an existing set.
        progress: True for a bar on the terminal, or a function given bytes done and bytes in all.
    """
    if target is None:
        raise Error("convert needs a target; to check records and write none, use verify")
    job = Job(
        message_type=message_type,
        where=where,
        map=map,
        map_batches=map_batches,
        columns=columns,
        schema=schema,
        batch_size=batch_size,
        select=select,
        drop=drop,
        limit=limit,
        framing=framing,
        compression=compression,
        level=level,
        input_framing=input_framing,
        input_compression=input_compression,
        plain=plain,
        drop_unknown=drop_unknown,
        allow_partial=allow_partial,
        strict_type=strict_type,
        max_record_size=max_record_size,
        max_errors=max_errors,
    )
    faults = Faults(
        "skip" if dead_letter is not None and on_error == "raise" else on_error, max_errors
    )
    how = Run(
        jobs=jobs, dead_letter=dead_letter, resume=resume, overwrite=overwrite, progress=progress
    )
    return run_locally(source, target, job, faults, how)
