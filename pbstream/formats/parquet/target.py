"""Parts, which hold records, written out as Parquet under one schema."""

from collections.abc import Iterable
from typing import Any, BinaryIO

import pyarrow as pa
from google.protobuf.message import Message

from pbstream.columns.decode.decoder import Decoder, has_features
from pbstream.columns.decode.inference import infer_from_blocks
from pbstream.columns.schema import NULLS_KEY, as_schema
from pbstream.core.block import Block
from pbstream.core.errors import Report, raise_error
from pbstream.formats.options import WriteOptions
from pbstream.formats.parquet.writing import write_parquet
from pbstream.messages.unknown import UnknownFields


class Screen:
    """Reports the records that Parquet could not hold, while it is known where they came from."""

    def __init__(self, message_type: type[Message], options: WriteOptions) -> None:
        self._unknown = None if options.drop_unknown else UnknownFields(message_type)
        partial, mixed = options.allow_partial, has_features(message_type)
        self._decoders = [Decoder(message_type, mixed_kinds=mixed, allow_partial=partial)]
        if casts := _casts(options):
            self._decoders.append(Decoder(message_type, schema=casts, allow_partial=partial))

    def apply(self, block: Block, report: Report) -> Block:
        if self._unknown:
            block = self._unknown.refuse(block, report)
        for decoder in self._decoders:
            block = decoder.decode(block, report)[1]
        return block


class ParquetTarget:
    """The `schema` option gives the types of the columns that it names, and hides no other."""

    def __init__(
        self, blocks: Iterable[Block], message_type: type[Message], options: WriteOptions
    ) -> None:
        self._message_type, self._options = message_type, options
        inferred = infer_from_blocks(blocks, message_type, raise_error)
        fields = {field.name: field for field in inferred}
        for cast in _casts(options) or ():
            facts = (fields.get(cast.name, cast).metadata or {}).items()
            nulls = {key: value for key, value in facts if key == NULLS_KEY}
            fields[cast.name] = cast.with_metadata({**(cast.metadata or {}), **nulls})
        self._schema = pa.schema(fields.values(), inferred.metadata)

    def write(self, blocks: Iterable[Block], file: BinaryIO) -> None:
        write_parquet(
            file,
            blocks,
            self._message_type,
            self._schema,
            raise_error,
            compression=self._options.compression,
            level=self._options.level,
            allow_partial=self._options.allow_partial,
        )


def _casts(options: WriteOptions) -> Any:
    return None if options.schema is None else as_schema(options.schema)
