"""`convert`: the main job."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Unpack

from pbstream.core.errors import Error
from pbstream.core.keywords import JobKeywords, public
from pbstream.core.progress import Progress
from pbstream.core.summary import Summary
from pbstream.formats.memory import as_source
from pbstream.jobs.plan import JobPlan
from pbstream.local.engine import run_locally
from pbstream.reading.sources import Source
from pbstream.storage.output import Target

if TYPE_CHECKING:
    from google.protobuf.message import Message


@public
def convert(
    source: Source | Any,
    target: Target,
    message_type: type[Message] | None = None,
    *,
    progress: Progress = False,
    **options: Unpack[JobKeywords],
) -> Summary:
    """Filter, transform and re-encode records on all cores, in order.

    The steps are `where`, `sample`, `map` or `map_batches`, `select` and `drop`, `rename`,
    `unique_by`, `sort_by` or `shuffle`, `limit`, and `partition_by`. A key is an expression of the
    `where` language on the function's result. The output appears whole or not at all.

    Args:
        source: As for `read`, or a table in memory as for `write_batches`.
        target: A path, shard set (`out@8`, `out@*`), URL or binary file. Its name chooses the
            format and compression; otherwise the input's framing is kept.
        message_type: The records' class. Without one, functions are given bytes.
        where: Keeps a record if true: an expression such as `"label < 5"`, or a predicate.
        map: Takes a message, and returns one of any type or an iterable of them; `[]` drops it.
            Each worker has its own copy, whose `setup()`, if it has one, is called first.
            Its `finish()` is called after each task, and may return records.
        map_batches: Takes a `pyarrow.RecordBatch`, and returns what `write_batches` takes.
        columns: What `map` or `map_batches` sees. What it returns is merged into the records.
        as_dict: `map` takes and returns Examples as dicts, as `to_dict` gives them.
        schema: Column types, for `map_batches` or else for a Parquet source or target.
        batch_size: How many rows `map_batches` is given at a time; a task's last batch has fewer.
        select, drop: Features or field paths to keep, or to leave out.
        rename: New names for features, as `{old: new}`.
        defaults: Values for features that the input lacks. None only accepts that it may.
        timestamps: `"us"` cuts each `Timestamp` to microseconds, for Parquet and `map_batches`.
        sample, seed: Keep each record with this chance. The same seed keeps the same ones.
        unique_by: Keep the first record of each key or list of keys; with True, of each message.
        sort_by, descending: A stable sort by a key or list of keys. Unknown keys come last.
        shuffle: The seed of a uniform shuffle of all the records.
        partition_by: Fields, or `{name: key}`, whose values fill each `{name}` in the target.
        memory: The most record data to hold, such as "4GB"; 1 GiB by default. The rest spills.
        limit: Stop when this many records are written.
        framing, compression, level: The target's, in place of what its name says.
        max_records, max_bytes: With `@*`, the most that a shard holds, before compression.
        input_framing, input_compression: The source's, in place of detection.
        plain: In a JSON Lines target, Examples are `{"feature": [values]}`.
        drop_unknown: Remove the fields that `message_type` lacks.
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
        allow_missing: Accept missing shards, and sources that match nothing.
        storage_options: For fsspec's driver. A target in the same kind of store gets them too.
        target_storage_options: For the target and the dead letters, in place of those.
        overwrite: Replace existing output, and every shard of an existing set. If old partitions
            would get no record, "touched" keeps them and "all" deletes them.
        progress: True for a bar on the terminal, or a function given bytes done and bytes in all.
    """
    if target is None:
        raise Error("convert needs a target; to check records and write none, use verify")
    source = as_source(source)
    plan = JobPlan(target, message_type, options, source=source)
    return run_locally(source, plan, {**options, "progress": progress})
