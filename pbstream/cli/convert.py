"""`convert`, on this machine's cores or on a Beam runner."""

import difflib
import os

import typer

import pbstream
from pbstream.cli.job_options import Job
from pbstream.cli.loading import named_type
from pbstream.cli.options import JSON, SOURCES_AND_TARGET
from pbstream.cli.sources import Opened
from pbstream.cli.targets import (
    complete_commit,
    record_target,
    report_summary,
    split_target,
    type_needed_by,
)
from pbstream.cli.terminal import note
from pbstream.core.errors import UsageError
from pbstream.core.summary import Summary
from pbstream.storage.locating import target_locator


def convert(
    *, context: typer.Context, paths: list[str] = SOURCES_AND_TARGET, json: bool = JSON, job: Job
) -> int:
    """Filter, transform and re-encode records, on all cores.

    The target's name chooses its format: .tfrecord, .pb (delimited), .jsonl, .txtpb or .parquet,
    then .gz, .zlib or .zst.

    Examples:
      pbstream convert 'train-*' clean@8.tfrecord.gz --where 'label < 5'
      pbstream convert train.tfrecord train.parquet
      pbstream convert rows.jsonl rows.tfrecord --plain
      pbstream convert in.tfrecord out.tfrecord --map fix.py:scale
      pbstream convert 'in-*' 'out@*.tfrecord' --unique --shuffle 0 --max-bytes 100MB
      pbstream convert 'in-*' out@8 --runner=DirectRunner
    """
    paths, beam_options = _set_apart(paths)
    if beam_options and job.runner is None:
        raise _no_such_option(beam_options[0], context)
    names, target = split_target(paths)
    if job.runner is None:
        summary = _on_this_machine(names, target, job)
    elif "-" in paths:
        raise UsageError("with --runner there is no standard input or output")
    else:
        summary = _on_beam(names, target, job, [f"--runner={job.runner}", *beam_options])
    return report_summary(summary, target, as_json=json)


def _on_this_machine(names: list[str], target: str, job: Job) -> Summary:
    options = job.for_library()
    complete_commit(target, options["overwrite"], target_locator(target, names, options))
    with record_target(target, job) as output, Opened(names, job) as source:
        options["strict_type"] = _settle_type(source, target, job)
        return pbstream.convert(
            source.sources, output, source.message_type, **options, progress=True
        )


def _on_beam(names: list[str], target: str, job: Job, beam_options: list[str]) -> Summary:
    options, message_type = job.for_library(), named_type(job)
    from pbstream.beam import run_convert

    if job.type_name is None:  # only then must this machine be able to read the sources
        with Opened(names, job) as source:
            options["strict_type"] = _settle_type(source, target, job)
            message_type = source.message_type
    options["on_error"] = "raise" if options["on_error"] == "raise" else "skip"
    return run_convert(names, target, message_type, beam_options, **options)


def _settle_type(source: Opened, target: str, job: Job) -> bool:
    """Guess the type if the job needs one. True if a wrong guess would lose a record's fields."""
    need = (
        job.first_given("where", "select", "drop", "map_batches", "columns", "as_dict")
        or job.first_given("rename", "defaults", "unique_by", "sort_by", "by", "partition_by")
        or type_needed_by(target, job)
        or job.first_given("drop_unknown")
    )
    source.find_type(need, is_wanted=bool(job.map or job.unique), drops=job.drop_unknown)
    if job.map and source.is_type_unknown:
        note("the type is unknown, so --map is given bytes (--type sets it)")
    return source.is_guess and bool(job.select or (job.map and not job.columns))


def _set_apart(words: list[str]) -> tuple[list[str], list[str]]:
    """Paths, and options that are not ours. After the paths, one may have its value apart."""
    paths: list[str] = []
    options: list[str] = []
    awaits_value = False
    for word in words:
        is_option = word.startswith("-") and word != "-" and not os.path.lexists(word)
        (options if is_option or awaits_value else paths).append(word)
        awaits_value = is_option and "=" not in word and len(paths) >= 2
    return paths, options


def _no_such_option(word: str, context: typer.Context) -> UsageError:
    name = word.partition("=")[0]
    known = [flag for parameter in context.command.params for flag in parameter.opts]
    near = difflib.get_close_matches(name, known, 1, 0.8)
    advice = f"did you mean {near[0]}?" if near else "Beam's options need --runner"
    if name.endswith("shards"):
        advice = "name the shards in the target, as in out@8.tfrecord"
    return UsageError(f"no such option {name}: {advice}")
