"""`Collate`, for a loader over a `pbstream.Dataset`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
from google.protobuf.message import Message

from pbstream.columns.decode.decoder import Decoder, column_names
from pbstream.columns.edit.defaults import Defaults
from pbstream.columns.schema import SchemaLike
from pbstream.core.block import Block, Origin
from pbstream.core.errors import Error, raise_error
from pbstream.core.keywords import public
from pbstream.messages.portable import make_picklable
from pbstream.messages.records_kernel import serialize
from pbstream.torch.tensors import Batch, as_tensors


class Collate:
    """A `collate_fn` that decodes the records of a `pbstream.Dataset` into one `Batch`.

    It is fastest when the dataset has no message type, and so yields bytes. The arguments are
    those of `read_batches`. A column is `Masked` if its default is None or inference met nulls.
    """

    @public
    def __init__(
        self,
        message_type: type[Message],
        *,
        columns: Sequence[str] | None = None,
        schema: SchemaLike | None = None,
        defaults: Mapping[str, Any] | None = None,
        pad: Mapping[str, Any] | None = None,
        allow_partial: bool = False,
    ) -> None:
        if isinstance(schema, str):
            raise Error("Collate has no source to infer from: pass schema=infer_schema(...)")
        options = {"columns": column_names(columns), "pad": pad, "allow_partial": allow_partial}
        self.__setstate__((message_type, schema, {} if defaults is None else defaults, options))
        make_picklable(message_type)

    def __getstate__(self) -> tuple[Any, ...]:
        return self._arguments

    def __setstate__(self, arguments: tuple[Any, ...]) -> None:
        self._arguments = arguments
        message_type, schema, defaults, options = arguments
        self._defaults = Defaults(message_type, defaults, schema)
        self._decoder = Decoder(message_type, schema=schema, **options)
        self._view = self._decoder.numpy_view(defaults)
        # Each worker has another first batch, so the schema alone must settle each column's form.
        self._view(pa.RecordBatch.from_pylist([], self._decoder.schema))

    def __call__(self, records: list[bytes] | list[Message]) -> Batch:
        payloads: list[Any] = list(records)
        if payloads and not isinstance(payloads[0], bytes):
            payloads = [serialize(record, True) for record in payloads]
        block = Block.of(payloads, Origin.of_rows("<batch>", 0, len(payloads)))
        if payloads:
            block = Block.joined(list(self._defaults.apply(block, raise_error)))
        batch, _ = self._decoder.decode(block, raise_error)
        return Batch(as_tensors(self._view(self._decoder.padded(batch)), 0, len(batch)))
