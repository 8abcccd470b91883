"""Run one `Convert` as a pipeline of its own, and bring its result back."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Unpack

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.runners.portability.portable_runner import PortableRunner

from pbstream.beam.converting import Convert, report
from pbstream.beam.keywords import BeamJobKeywords
from pbstream.beam.shipping import package_staged
from pbstream.core.errors import Error
from pbstream.core.keywords import public
from pbstream.core.summary import Summary
from pbstream.jobs.dead_letters import dump_error, load_error
from pbstream.storage.locating import Locator
from pbstream.storage.names import Name
from pbstream.storage.output import unique_name
from pbstream.storage.templates import Template

if TYPE_CHECKING:
    from google.protobuf.message import Message


@public
def run_convert(
    source: Any,
    target: Any,
    message_type: type[Message] | None,
    beam_args: Sequence[str],
    **options: Unpack[BeamJobKeywords],
) -> Summary:
    """Run `Convert`, wait for it, and return or raise as `convert` does.

    The result comes back in a hidden file beside the target, since not every runner has metrics.
    So this process needs access to the target's folder too.

    Args:
        beam_args: Beam's command-line options, `--runner` among them.
        options: Those of `Convert`.
    """
    convert = Convert(source, target, message_type, **options)
    pipeline = _pipeline(beam_args)
    template = Template.of(convert.target)
    name = template.whole if template else Name.parse(convert.target)
    files, receipt = convert.locator(f"{name.work_folder}-{unique_name()}")
    # A service should show the job as failed. The local runner would only print tracebacks.
    is_local = isinstance(pipeline.runner, FnApiRunner)
    _ = pipeline | "Convert" >> _WithReceipt(convert, receipt, not is_local)
    files.write_bytes(receipt, b"")  # a folder that cannot be written to fails here, and plainly
    try:
        try:
            with package_staged(pipeline):
                job = pipeline.run()
            job.wait_until_finish()
        except BaseException as failure:
            if is_local:  # elsewhere the job may go on
                convert.clear_up()
            if not isinstance(failure, Exception) or not files.read_bytes(receipt):
                raise
        if not (result := files.read_bytes(receipt)):
            raise Error(
                f"{convert.target}: the job left no result. It was cancelled or only staged, "
                "or its workers do not share this storage."
            )
    finally:
        files.remove_files([receipt])
    if isinstance(counts := json.loads(result), dict):
        return Summary(**counts)
    raise load_error(result)


def _pipeline(beam_args: Sequence[str]) -> beam.Pipeline:
    try:
        options = PipelineOptions(list(beam_args))
        if not options.view_as(StandardOptions).runner:
            raise Error("name a runner, such as --runner=FnApiRunner")
        pipeline = beam.Pipeline(options=options)
    except (ValueError, ImportError) as error:
        raise Error(f"Beam refuses its options: {error}") from error
    # Beam passes over what it does not know, so a misspelt --where would keep every record.
    # Portable runners learn further options from their job server.
    unknown = options.get_all_options(retain_unknown_options=True).keys()
    unknown -= options.get_all_options().keys()
    if unknown and not isinstance(pipeline.runner, PortableRunner):
        raise Error(f"--{min(unknown)} is an option of neither pbstream nor Beam")
    return pipeline


class _WithReceipt(beam.PTransform):  # type: ignore[misc]
    def __init__(self, convert: Convert, receipt: str, fails_aloud: bool) -> None:
        super().__init__()
        self._convert = convert
        self._arguments = convert.locator, receipt, fails_aloud

    def expand(self, begin: Any) -> beam.PCollection:
        return self._convert.result(begin) | "Report" >> beam.Map(_leave_receipt, *self._arguments)


def _leave_receipt(result: Any, locator: Locator, receipt: str, fails_aloud: bool) -> None:
    files, path = locator(receipt)
    failed = isinstance(result, Error)
    files.write_bytes(path, dump_error(result) if failed else json.dumps(asdict(result)).encode())
    if fails_aloud or not failed:
        report(result)
