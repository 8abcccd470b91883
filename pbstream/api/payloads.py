"""`decode` and `encode`: between a column of serialized messages and a column for each field."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa
from google.protobuf.message import Message

from pbstream.columns.decode.batching import max_rows
from pbstream.columns.decode.decoder import Decoder
from pbstream.columns.decode.inference import infer_from_blocks
from pbstream.columns.edit.defaults import Defaults
from pbstream.columns.encode.arrays import Unfit, plain
from pbstream.columns.encode.casting import is_bytes, is_text
from pbstream.columns.encode.encoder import Encoder
from pbstream.columns.encode.from_data import to_batches
from pbstream.columns.encode.slicing import numbered_slices
from pbstream.columns.payloads import array_of, block_of
from pbstream.columns.schema import SchemaLike
from pbstream.core.block import Block, Origin
from pbstream.core.errors import DecodeError, Error, RecordError, ignore_error, option
from pbstream.core.faults import Faults, OnError
from pbstream.core.keywords import public
from pbstream.core.threads import ordered_map, thread_count
from pbstream.messages.parsing import has_features
from pbstream.messages.unknown import FOREIGN_SHARE, UnknownFields

_SOURCE = "<array>"


@public
def decode(
    array: Any,
    message_type: type[Message],
    *,
    columns: Sequence[str] | None = None,
    schema: SchemaLike | str | None = None,
    defaults: Mapping[str, Any] | None = None,
    pad: Mapping[str, Any] | None = None,
    timestamps: str | None = None,
    drop_unknown: bool = False,
    allow_partial: bool = False,
    on_error: OnError = "raise",
    max_errors: int | None = None,
) -> pa.Table:
    """Serialized messages as a table, with the columns that `read_table` gives.

    The table has a row for each entry of `array`, so it lines up with the columns beside it. The
    row of a null, and of a fault that `on_error` skips, is null in every column. A feature that no
    entry has is no error.

    Args:
        array: An Arrow binary array, chunked or not, a pandas or Polars Series, or a list of bytes.
        on_error: As for `read`. An error's `index` is its entry's.
        options: The others are those of `read_batches`.
    """
    faults, errors = Faults(on_error, max_errors), list[RecordError]()

    def collect(error: RecordError, payload: bytes | None) -> None:
        errors.append(error)

    payloads = _binary_column(array)
    blocks = list(_blocks(payloads))
    is_inferred = isinstance(schema, str) and schema == "infer"
    if defaults is not None:
        filler = Defaults(message_type, defaults, None if is_inferred else schema)
        blocks = [filled for block in blocks for filled in filler.apply(block, collect)]
    drop_unknown |= has_features(message_type) and not is_inferred and schema is not None
    drop_unknown |= has_features(message_type) and columns is not None
    if blocks and not (drop_unknown or has_features(message_type)):
        _refuse_another_type(blocks[0], message_type)
    if is_inferred:
        schema = infer_from_blocks(
            blocks,
            message_type,
            ignore_error,
            columns,
            optional=columns or (),
            timestamps=timestamps,
            drop_unknown=drop_unknown,
        )
    decoder = Decoder(
        message_type,
        columns=columns,
        schema=schema,
        pad=pad,
        timestamps=timestamps,
        drop_unknown=drop_unknown,
        sparse=True,
        allow_partial=allow_partial,
    )
    decoder.search.strike(decoder.search.names)
    threads = thread_count()
    decoder.learn_all(blocks, threads)
    pieces = [piece for block in blocks for piece in block.pieces(max_rows(decoder, threads))]
    decoded = list(ordered_map(lambda piece: decoder.decode(piece, collect), pieces, threads))
    for error in sorted(errors, key=lambda error: error.key):
        faults.report(error, None)
    table = decoder.table([batch for batch, _ in decoded])
    if len(table) == len(payloads) or not table.num_columns:
        return table
    places = np.full(len(payloads), -1)
    rows = np.concatenate([np.zeros(0, int), *(kept.keys for _, kept in decoded)])
    places[rows] = np.arange(len(table))
    nullable = pa.schema([field.with_nullable(True) for field in table.schema])
    spread = table.take(pa.array(places, mask=places < 0))
    return pa.Table.from_arrays(spread.columns, schema=nullable)


@public
def encode(
    table: Any,
    message_type: type[Message],
    *,
    schema: SchemaLike | None = None,
    allow_partial: bool = False,
    on_error: OnError = "raise",
    max_errors: int | None = None,
) -> pa.ChunkedArray:
    """Each row as a serialized message, in a binary column of the same length.

    Args:
        table: Anything that `write_batches` takes, and by its rules, as are `schema` and
            `allow_partial`.
        on_error: As for `read`. The entry of a row that it skips is null.
    """
    faults = Faults(on_error, max_errors)
    encoder = Encoder(message_type, schema=schema, allow_partial=allow_partial)
    work = numbered_slices(to_batches(table, message_type.DESCRIPTOR))
    chunks = []
    with closing(ordered_map(lambda job: list(encoder.pieces(*job)), work)) as results:
        for pieces in results:
            for row, outcome in pieces:
                if isinstance(outcome, Unfit):
                    faults.report(DecodeError(outcome.describe(row), index=row), None)
                    chunks.append(pa.nulls(1, pa.binary()))
                else:
                    chunks.append(array_of(outcome))
    encoder.check_seen()
    return pa.chunked_array(chunks, pa.binary())


def _refuse_another_type(block: Block, message_type: type[Message]) -> None:
    if UnknownFields(message_type).share(block) > FOREIGN_SHARE:
        raise DecodeError(
            f"most fields are unknown to {message_type.DESCRIPTOR.full_name}; check the message "
            f"type, or pass {option('drop_unknown', True)}",
            _SOURCE,
        )


def _binary_column(array: Any) -> pa.ChunkedArray:
    try:
        if hasattr(array, "__arrow_c_stream__"):
            column = pa.chunked_array(array)
        elif hasattr(array, "__arrow_c_array__"):
            column = pa.chunked_array([pa.array(array)])
        elif isinstance(array, bytes | str):
            raise TypeError
        else:
            column = pa.chunked_array([pa.array(array, pa.large_binary(), from_pandas=True)])
        kind = plain(pa.nulls(0, column.type)).type
    except (pa.ArrowException, TypeError):
        kind = None
    if kind is None or not (kind == pa.null() or (is_bytes(kind) and not is_text(kind))):
        given = type(array).__name__ if kind is None else f"column of {kind}"
        raise Error(f"decode takes a column of bytes, or a list of them, not this {given}")
    return column


def _blocks(payloads: pa.ChunkedArray) -> Iterator[Block]:
    """The entries that are not null. Each one's key is its row."""
    batches = pa.table([payloads], [""]).to_batches()
    for batch, first in numbered_slices(batches):
        entries = plain(batch.column(0)).cast(pa.large_binary())
        block = block_of(entries)
        block.origin = Origin.of_rows(_SOURCE, first, len(block))
        if entries.null_count:
            block = block.take(np.flatnonzero(np.asarray(entries.is_valid())).data)
        if len(block):
            yield block
