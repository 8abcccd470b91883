"""`convert`, on this machine's cores or on a Beam runner."""

import difflib
import os
from dataclasses import asdict
from typing import Any

import typer

import pbstream
from pbstream.cli.failures import Losses, UsageError
from pbstream.cli.job_options import Running, Steps
from pbstream.cli.loading import named_type
from pbstream.cli.options import (
    FaultOptions,
    JobOptions,
    Json,
    SourcesAndTarget,
    TypeOptions,
)
from pbstream.cli.reshaping import Reshaping
from pbstream.cli.sources import Opened, needed_by, with_standard_input
from pbstream.cli.targets import (
    complete_commit,
    record_target,
    report_summary,
    split_target,
    type_needed_by,
)
from pbstream.cli.terminal import note
from pbstream.core.summary import Summary
from pbstream.storage.locating import target_locator


def convert(
    *,
    context: typer.Context,
    paths: SourcesAndTarget,
    json: Json = False,
    steps: Steps,
    reshaping: Reshaping,
    types: TypeOptions,
    formats: JobOptions,
    faults: FaultOptions,
    running: Running,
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
    (paths, beam_options), runner = _set_apart(paths), running.runner
    if beam_options and runner is None:
        raise _no_such_option(beam_options[0], context)
    names, target = split_target(paths)
    if runner is not None and "-" in paths:
        raise UsageError("with --runner there is no standard input or output")
    if steps.dead_letter == "-":
        raise UsageError("--dead-letter takes a file")
    if steps.dead_letter and faults.on_error == "raise":
        raise UsageError("--dead-letter skips faults: leave out --on-error raise")
    losses = Losses()
    options = {
        **steps.for_library(travels=runner is not None),
        **reshaping.for_library(),
        **asdict(formats),
        "allow_partial": types.allow_partial,
        "on_error": losses if steps.dead_letter else faults.handler(losses),
        "max_errors": faults.max_errors,
        "jobs": running.jobs,
        "resume": running.resume,
    }
    if runner is not None:
        beam_options.insert(0, f"--runner={runner}")
        summary = _on_beam(names, target, steps, reshaping, types, formats, beam_options, options)
        return report_summary(summary, target, as_json=json)
    complete_commit(target, options["overwrite"], target_locator(target, names, options))
    with (
        record_target(target, formats) as output,
        Opened(with_standard_input(names), types, formats) as source,
    ):
        options["strict_type"] = _settle_type(
            source, steps, reshaping, type_needed_by(target, formats)
        )
        summary = pbstream.convert(
            source.sources,
            output,
            source.message_type,
            **options,
            progress=True,
        )
    return report_summary(summary, target, as_json=json)


def _settle_type(
    source: Opened, steps: Steps, reshaping: Reshaping, target_need: str | None
) -> bool:
    """Guess the type if the job needs one. True if a wrong guess would lose a record's fields."""
    need = needed_by(
        where=steps.where,
        select=steps.select,
        drop=steps.drop,
        map_batches=steps.map_batches,
        columns=steps.columns,
        as_dict=steps.as_dict or None,
    )
    need = need or needed_by(rename=steps.rename, defaults=steps.defaults, **reshaping.keys)
    need = need or target_need or needed_by(drop_unknown=steps.drop_unknown or None)
    if need or steps.map or reshaping.unique or source.message_type or source.samples.need_type:
        source.find_type(need, drops=steps.drop_unknown)
    if (
        steps.map
        and not source.message_type
        and not source.types.type_name
        and source.samples.with_records()
    ):
        note("the type is unknown, so --map is given bytes (--type sets it)")
    return source.is_guess and bool(steps.select or (steps.map and not steps.columns))


def _on_beam(
    names: list[str],
    target: str,
    steps: Steps,
    reshaping: Reshaping,
    types: TypeOptions,
    formats: JobOptions,
    beam_options: list[str],
    options: dict[str, Any],
) -> Summary:
    from pbstream.beam import run_convert

    message_type = named_type(types)
    if types.type_name is None:  # only then must this machine be able to read the sources
        with Opened(names, types, formats) as source:
            options["strict_type"] = _settle_type(
                source, steps, reshaping, type_needed_by(target, formats)
            )
            message_type = source.message_type
    options["on_error"] = "raise" if options["on_error"] == "raise" else "skip"
    given = {
        key: value for key, value in options.items() if value is not None and value is not False
    }
    return run_convert(names, target, message_type, beam_options, **given)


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
    return UsageError(f"no such option {name}: {advice}")
