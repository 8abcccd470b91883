"""Look through a job's records outside its tasks, for what no single task can know."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from typing import Any

from pbstream.core.block import Block
from pbstream.core.errors import Error, Report, ignore_error, option, raise_error
from pbstream.formats.framed.splitting import probe
from pbstream.formats.opening import Reading, Split
from pbstream.jobs.job import Job
from pbstream.jobs.planning import items_of
from pbstream.jobs.stages import Findings, Stages
from pbstream.storage.inputs import Input


def inferred_schema(job: Job, inputs: Sequence[Input]) -> Any:
    """What `schema="infer"` stands for."""
    from pbstream.columns.decode.inference import infer_from_blocks

    assert job.message_type is not None
    if pipes := [input.name for input in inputs if not input.rereadable]:
        raise Error(
            f"{option('schema', 'infer')} reads the source twice, which {pipes[0]} does not allow"
        )
    # Faults are reported when the job itself meets them.
    report: Report = ignore_error if job.skips else raise_error
    with closing(_records(job, inputs, report)) as blocks:
        return infer_from_blocks(blocks, job.message_type, report, job.columns)


def first_types(job: Job, inputs: Sequence[Input]) -> Any:
    """The type that each feature in `columns` first has. Reading stops once they all have one."""
    from pbstream.columns.decode.decoder import Decoder, has_features

    assert job.message_type is not None
    if not has_features(job.message_type) or not all(input.rereadable for input in inputs):
        return None
    decoder = Decoder(job.message_type, columns=job.columns, schema=job.given_schema)
    with closing(_records(job, inputs, ignore_error)) as blocks:
        while decoder.lacks_kinds and (block := next(blocks, None)) is not None:
            decoder.learn(block)
    return decoder.schema


def check_features(job: Job, inputs: Sequence[Input], findings: Findings, room: int | None) -> None:
    """Raise if an option names a feature that no record has.

    If the limit left no `room`, the records past it are searched for those not yet seen.
    """
    if not findings.seen and room != 0:
        return
    stages = Stages(job)
    if room == 0:
        if not all(input.rereadable for input in inputs):
            return
        with closing(_records(job, inputs, ignore_error)) as blocks:
            while _lacks(stages, findings) and (block := next(blocks, None)) is not None:
                stages.search(block, findings)
    stages.check_seen(findings)


def _lacks(stages: Stages, findings: Findings) -> bool:
    with suppress(Error):
        stages.check_seen(findings)
        return False
    return True


def _records(job: Job, inputs: Sequence[Input], report: Report) -> Generator[Block]:
    stages = Stages(job)
    for split in map(Split.of, inputs):
        with Reading(split, job.reading, recover=True) as reading:
            for item in items_of(reading, split, job):
                if isinstance(item, Block):
                    yield stages.decode(item, report)
                else:
                    report(item, None)


def refuse_idle_schema(job: Job, inputs: Sequence[Input]) -> None:
    if job.schema is None or job.map_batches is not None or job.encoding.framing == "parquet":
        return
    formats = (probe(input, job.reading) for input in inputs if input.rereadable)
    if not any(format and format.framing == "parquet" for format in formats):
        raise Error(
            f"{option('schema')} is for map_batches, or for a Parquet source or target, so here "
            "it would do "
            "nothing; to change a field's type, cast it in map_batches"
        )
