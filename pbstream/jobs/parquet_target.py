"""Parts, which hold records, written out as Parquet under one schema."""

from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO

from pbstream.columns.inference import infer_from_blocks
from pbstream.columns.parquet_out import write_parquet
from pbstream.columns.schema import as_schema
from pbstream.errors import Error, raise_error
from pbstream.framing.block import Block
from pbstream.jobs.job import Job
from pbstream.jobs.stages import Findings
from pbstream.streams.parts import Part, Span


class ParquetTarget:
    def __init__(self, job: Job, parts: Sequence[Part], findings: Findings) -> None:
        message_type = findings.types[0] if findings.types else job.message_type
        if message_type is None:
            raise Error("a Parquet target needs the message type (--type)")
        self._message_type = message_type
        named = job.compression is not None or job.encoding.codec.name != "none"
        self._compression = job.encoding.codec.name if named else None
        self._allow_partial = job.allow_partial
        if job.schema is None or job.map_batches:
            blocks = _blocks(map(Span, parts))
            self._schema = infer_from_blocks(blocks, message_type, raise_error)
        else:
            self._schema = as_schema(job.schema)

    def write(self, spans: Iterable[Span], file: BinaryIO) -> None:
        write_parquet(
            file,
            _blocks(spans),
            self._message_type,
            self._schema,
            raise_error,
            compression=self._compression,
            allow_partial=self._allow_partial,
        )


def _blocks(spans: Iterable[Span]) -> Iterator[Block]:
    return (block for span in spans for block in span.blocks())
