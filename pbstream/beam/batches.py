"""`ReadBatches` and `WriteBatches`. Arrow is imported only when they are used."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from pbstream.beam.reading import Read, Unpack
from pbstream.beam.writing import Plan, Write, WriteParts
from pbstream.core.block import Block
from pbstream.core.checks import check_count
from pbstream.core.errors import Error, Report, ignore_error, option
from pbstream.formats.options import ReadOptions
from pbstream.messages.parsing import check_type
from pbstream.messages.portable import make_picklable
from pbstream.reading.blocks import read_blocks
from pbstream.storage.inputs import Input

if TYPE_CHECKING:
    from google.protobuf.message import Message

    from pbstream.columns.decode.decoder import Decoder
    from pbstream.columns.encode.encoder import Encoder


class _UnpackBatches(Unpack):
    message_type: type[Message]
    columns: Sequence[str] | None = None
    schema: Any = None
    batch_size: int | None = None

    def survey(self, inputs: list[Input], options: ReadOptions) -> Any:
        from pbstream.columns.decode.decoder import has_features
        from pbstream.columns.decode.inference import infer_from_blocks

        if not isinstance(self.schema, str) or not has_features(self.message_type):
            return None
        blocks = read_blocks(inputs, options, ignore_error)
        return infer_from_blocks(blocks, self.message_type, ignore_error, self.columns)

    def new_decoder(self, inferred: Any = None) -> Decoder:
        from pbstream.columns.decode.decoder import Decoder

        schema = inferred if isinstance(self.schema, str) else self.schema
        return Decoder(
            self.message_type, columns=self.columns, schema=schema, allow_partial=self.allow_partial
        )

    def setup(self) -> None:
        super().setup()
        self._decoder, self._inferred = self.new_decoder(), None

    def elements(self, block: Block, context: Any, report: Report) -> Iterable[Any]:
        from pbstream.columns.decode.pipeline import Pipeline, resized

        if context != self._inferred:
            self._decoder, self._inferred = self.new_decoder(context), context
        batches = Pipeline(self._decoder, report, threads=1).batches([block] if len(block) else [])
        return resized(batches, self.batch_size) if self.batch_size else batches


class ReadBatches(Read):
    """A bounded PCollection of `pyarrow.RecordBatch`es, made without building any message.

    Without `columns` or `schema`, a batch of Examples has the features that its worker has met.

    Args:
        columns: Feature names or dotted field paths. The rest is not decoded.
        schema: As in `read_batches`. For `"infer"`, one worker first reads the whole source.
        batch_size: The most rows in a batch. None has more than about a megabyte of records.
        source, message_type, options: As in `ReadRecords`.
    """

    def __init__(
        self,
        source: Any,
        message_type: type[Message],
        *,
        columns: Sequence[str] | None = None,
        schema: Any = None,
        batch_size: int | None = None,
        allow_partial: bool = False,
        **options: Any,
    ) -> None:
        import pyarrow as pa

        from pbstream.columns.decode.pipeline import BLOCK_SIZE

        check_count("batch_size", batch_size, 1)
        if isinstance(schema, str) and schema != "infer":
            raise Error(
                f'{option("schema")} takes a pyarrow.Schema, a dict or "infer", not {schema!r}'
            )
        unpack = _UnpackBatches(message_type, allow_partial)
        unpack.columns, unpack.schema, unpack.batch_size = columns, schema, batch_size
        unpack.new_decoder()  # a bad option fails before the job is sent
        super().__init__(source, unpack, pa.RecordBatch, block_size=BLOCK_SIZE, **options)


class _WriteBatchParts(WriteParts):
    def __init__(self, plan: Plan, message_type: type[Message], schema: Any) -> None:
        super().__init__(plan)
        self._message_type = message_type
        self._schema = schema

    def new_encoder(self) -> Encoder:
        from pbstream.columns.encode.encoder import Encoder

        partial = self._plan.allow_partial
        return Encoder(self._message_type, schema=self._schema, allow_partial=partial)

    def setup(self) -> None:
        self._encoder = self.new_encoder()

    def process(self, data: Any) -> Any:
        from pbstream.columns.encode.from_data import to_batches
        from pbstream.columns.encode.slicing import slices

        row, buffer = 0, self.buffer(None, self._plan.staging)
        for batch in to_batches(data, self._message_type.DESCRIPTOR):
            for piece in slices(batch):
                buffer.write_block(self._encoder.encode(piece, row))
                row += piece.num_rows


class WriteBatches(Write):
    """Write each row of a bounded PCollection of tables as a record. Gives one `Summary`.

    An element is whatever `write_batches` takes: an Arrow batch or table, a DataFrame, or a dict.

    Args:
        message_type, schema: As in `write_batches`.
        target, options: As in `WriteRecords`, without destinations.
    """

    def __init__(
        self, target: Any, message_type: type[Message], *, schema: Any = None, **options: Any
    ) -> None:
        super().__init__(target, **options)
        make_picklable(check_type(message_type))
        self._message_type, self._schema = message_type, schema
        self.writer(self._plan).new_encoder()  # a bad option fails before the job is sent

    def writer(self, plan: Plan) -> _WriteBatchParts:
        return _WriteBatchParts(plan, self._message_type, self._schema)
