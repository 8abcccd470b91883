"""Parts, which hold records, written out as Parquet under one schema."""

from collections.abc import Iterable
from typing import Any, BinaryIO

import pyarrow as pa
from google.protobuf.message import Message

from pbstream.columns.decode.decoder import Decoder
from pbstream.columns.decode.features import Selection
from pbstream.columns.decode.inference import infer_from_blocks
from pbstream.columns.decode.message_types import spelt_out
from pbstream.columns.decode.pending_block import PendingBlock
from pbstream.columns.edit.projection import Projection
from pbstream.columns.schema import NULLS_KEY, as_schema, feature_names
from pbstream.core.block import Block
from pbstream.core.errors import Report, raise_error
from pbstream.core.threads import MOST_THREADS, core_count
from pbstream.formats.needs import Needs
from pbstream.formats.options import WriteOptions
from pbstream.formats.parquet.kinds import KindKeeper
from pbstream.formats.parquet.writing import write_parquet
from pbstream.messages.descriptors import is_sequence_example
from pbstream.messages.parsing import has_features
from pbstream.messages.unknown import UnknownFields


class Screen:
    """Reports the records that Parquet could not hold, while it is known where they came from."""

    def __init__(self, message_type: type[Message], options: WriteOptions) -> None:
        self._unknown = None if options.drop_unknown else UnknownFields(message_type)
        self._features = self._decoder = None
        if not has_features(message_type):
            self._decoder = _field_decoder(message_type, options)
            return
        self._features = Selection(None, sequences=is_sequence_example(message_type.DESCRIPTOR))
        if casts := _casts(options):
            names = feature_names(casts, sequences=True)
            self._decoder = Decoder(message_type, schema=casts, optional=names)

    def apply(self, block: Block, report: Report) -> Block:
        if self._unknown:
            block = self._unknown.refuse(block, report)
        if self._features:
            pending = PendingBlock(block)
            self._features.parse(pending)
            block = pending.finish(report)
        return self._decoder.decode(block, report)[1] if self._decoder else block


class ParquetTarget:
    """Writes each file of one output with the same columns. It pickles.

    The `schema` option gives the types of the columns that it names, and hides no other.
    """

    def __init__(
        self, blocks: Iterable[Block], message_type: type[Message], options: WriteOptions
    ) -> None:
        self._message_type, self._options = message_type, options
        self._features = None
        self._open_files: list[None] = []
        if not has_features(message_type):
            return
        inferred = infer_from_blocks(blocks, message_type, raise_error, drop_unknown=True)
        fields = {field.name: field for field in inferred}
        kept = Needs.of(options.select, options.drop)
        for cast in _casts(options) or ():
            if cast.name in fields or kept.uses(cast.name):
                facts = (fields.get(cast.name, cast).metadata or {}).items()
                nulls = {key: value for key, value in facts if key == NULLS_KEY}
                fields[cast.name] = cast.with_metadata({**(cast.metadata or {}), **nulls})
        self._features = pa.schema(fields.values(), inferred.metadata)

    def write(self, blocks: Iterable[Block], file: BinaryIO) -> None:
        message_type, options = self._message_type, self._options
        if self._features is None:
            decoder = _field_decoder(message_type, options)
        else:
            decoder = KindKeeper(message_type, self._features)
        self._open_files.append(None)  # files that are written at once share the cores
        try:
            name = message_type.DESCRIPTOR.full_name
            write_parquet(file, blocks, decoder, name, options, self._threads_for_one_file)
        finally:
            self._open_files.pop()

    def _threads_for_one_file(self) -> int:
        return min(max(1, core_count() // len(self._open_files)), MOST_THREADS)


def _field_decoder(message_type: type[Message], options: WriteOptions) -> Decoder:
    projection = Projection(
        message_type, select=options.select, drop=options.drop, allow_partial=True
    )
    columns, casts = projection.columns, _casts(options)
    return Decoder(
        message_type,
        columns=columns if casts is None else spelt_out(message_type.DESCRIPTOR, columns, casts),
        schema=casts,
        timestamps=options.timestamps,
        allow_partial=options.allow_partial,
    )


def _casts(options: WriteOptions) -> Any:
    return None if options.schema is None else as_schema(options.schema)
