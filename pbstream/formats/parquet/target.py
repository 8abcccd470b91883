"""Parts, which hold records, written out as Parquet under one schema."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO

import pyarrow as pa
from google.protobuf.message import Message

from pbstream.columns.decode.decoder import Decoder, has_features
from pbstream.columns.decode.inference import infer_from_blocks
from pbstream.columns.schema import NULLS_KEY, as_schema
from pbstream.core.block import Block
from pbstream.core.errors import Error, Report, option, raise_error
from pbstream.formats.parquet.writing import check_compression, write_parquet
from pbstream.jobs.job import Job
from pbstream.messages.unknown import UnknownFields
from pbstream.writing.parts import Part, Span


class Screen:
    """Reports the records that Parquet could not hold, while it is known where they came from."""

    def __init__(self, job: Job, message_type: type[Message]) -> None:
        check_compression(job.encoding.codec.name)
        self._unknown = None if job.drop_unknown else UnknownFields(message_type)
        partial, casts = job.allow_partial, _casts(job)
        mixed = has_features(message_type)
        self._decoders = [Decoder(message_type, mixed_kinds=mixed, allow_partial=partial)]
        if casts:
            self._decoders.append(Decoder(message_type, schema=casts, allow_partial=partial))

    def apply(self, block: Block, report: Report) -> Block:
        if self._unknown:
            block = self._unknown.refuse(block, report)
        for decoder in self._decoders:
            block = decoder.decode(block, report)[1]
        return block


class ParquetTarget:
    """The job's `schema` gives the types of the columns that it names, and hides no other."""

    def __init__(self, job: Job, parts: Sequence[Part], types: list[type[Message]]) -> None:
        message_type = types[0] if types else job.message_type
        if message_type is None:
            raise Error(f"a Parquet target needs the message type ({option('message_type')})")
        self._message_type = message_type
        is_named = job.compression is not None or job.encoding.codec.name != "none"
        self._compression = job.encoding.codec.name if is_named else None
        self._level = job.level
        self._allow_partial = job.allow_partial
        inferred = infer_from_blocks(_blocks(map(Span, parts)), message_type, raise_error)
        fields = {field.name: field for field in inferred}
        for cast in _casts(job) or ():
            facts = (fields.get(cast.name, cast).metadata or {}).items()
            nulls = {key: value for key, value in facts if key == NULLS_KEY}
            fields[cast.name] = cast.with_metadata({**(cast.metadata or {}), **nulls})
        self._schema = pa.schema(fields.values(), inferred.metadata)

    def write(self, spans: Iterable[Span], file: BinaryIO) -> None:
        write_parquet(
            file,
            _blocks(spans),
            self._message_type,
            self._schema,
            raise_error,
            compression=self._compression,
            level=self._level,
            allow_partial=self._allow_partial,
        )


def _casts(job: Job) -> Any:
    return None if job.given_schema is None or job.map_batches else as_schema(job.schema)


def _blocks(spans: Iterable[Span]) -> Iterator[Block]:
    return (block for span in spans for block in span.blocks())
