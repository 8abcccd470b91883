"""`verify` and `repair`."""

import pbstream
from pbstream.api.verifying import Verification
from pbstream.cli import failures
from pbstream.cli.failures import Losses
from pbstream.cli.options import (
    DEAD_LETTER,
    JOBS,
    JSON,
    MAX_ERRORS,
    OVERWRITE,
    SOURCES,
    SOURCES_AND_TARGET,
    InputOptions,
    JobOptions,
)
from pbstream.cli.sources import Opened
from pbstream.cli.targets import record_target, report_summary, split_target, type_needed_by
from pbstream.cli.terminal import counted, escaped, note, out, out_json, styled
from pbstream.core.faults import describe_loss


def verify(
    *,
    sources: list[str] | None = SOURCES,
    json: bool = JSON,
    jobs: int | None = JOBS,
    max_errors: int | None = MAX_ERRORS,
    reading: InputOptions,
) -> int:
    """Find every fault and missing shard. With --type, parse each record too.

    Exits with 0 if all is well, and with 3 if not.

    Examples:
      pbstream verify train@64.tfrecord.gz
      pbstream verify data/ --type Example --json
    """
    with Opened(sources, reading, on_missing="keep") as source:
        if not source.message_type:
            source.find_type(is_wanted=False)
        format = source.samples.sample().format
        found = pbstream.verify(
            source.sources,
            source.message_type,
            **reading.for_reading,
            max_errors=max_errors,
            jobs=jobs,
            progress=True,
        )
    if json:
        errors = [failures.as_json(error) for error in found.errors]
        files = {"paths": found.paths, "passed_over": found.passed_over}
        out_json({"ok": found.ok, "records": found.records, "errors": errors, **files})
    else:
        _print_verification(found)
        if found.ok and not format.is_checked and not source.message_type:
            note(f"{format.name} has no checksums, so only lengths were checked: --type parses too")
    return failures.CLEAN if found.ok else failures.DAMAGE


def _print_verification(found: Verification) -> None:
    for path in found.passed_over:
        out(escaped(f"passed over {path}"))
    for error in found.errors:
        lost = describe_loss(error, failures.as_flag)
        out(escaped(failures.worded(error) if error.is_foreign else lost))
    files = counted(len(found.paths), "file")
    if found.ok:
        out(f"{styled('ok', 'good')}: {counted(found.records, 'record')} in {files}")
        return
    faults, good = counted(len(found.errors), "fault"), counted(found.records, "good record")
    out(f"{styled('damaged', 'bad')}: {faults} and {good} in {files}")


def repair(
    *,
    paths: list[str] = SOURCES_AND_TARGET,
    json: bool = JSON,
    overwrite: bool = OVERWRITE,
    jobs: int | None = JOBS,
    dead_letter: str | None = DEAD_LETTER,
    formats: JobOptions,
) -> int:
    """Copy all the records that can be saved. The source is left as it is.

    Exits with 0 if nothing was lost, and with 3 if something was.

    Examples:
      pbstream repair cut.tfrecord.gz saved.tfrecord.gz
      pbstream repair log.pb saved.pb --type Event --dead-letter lost.jsonl
    """
    names, target = split_target(paths)
    with (
        record_target(target, formats) as output,
        Opened(names, formats, on_missing="keep") as source,
    ):
        source.find_type(type_needed_by(target, formats), is_wanted=False)
        refusal = source.samples.sample().refusal
        if refusal and refusal.is_foreign and len(source.inputs) == 1:  # it holds no records at all
            refusal.rename_options(framing="input_framing")
            raise refusal
        summary = pbstream.repair(
            source.sources,
            output,
            source.message_type,
            **formats.for_job,
            on_error=Losses(),
            dead_letter=dead_letter,
            jobs=jobs,
            overwrite=overwrite,
            progress=True,
        )
    return report_summary(summary, target, as_json=json, verb="saved")
