"""`map_batches=`: the user's function over Arrow batches, and its result as records again."""

from __future__ import annotations

import functools
from array import array
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
from google.protobuf.message import Message

from pbstream.columns.decode.decoder import Decoder, column_names
from pbstream.columns.decode.features import Selection
from pbstream.columns.decode.message_types import spelt_out
from pbstream.columns.decode.pending_block import PendingBlock
from pbstream.columns.decode.routing import CONTEXT
from pbstream.columns.decode.schema_cast import widened
from pbstream.columns.edit.merging import Merger
from pbstream.columns.encode.arrays import Unfit
from pbstream.columns.encode.encoder import Encoder
from pbstream.columns.encode.from_data import to_batches
from pbstream.columns.schema import SchemaLike, as_schema
from pbstream.core.block import Block
from pbstream.core.errors import Error, FunctionError, RecordError, Report, option
from pbstream.messages.descriptors import FEATURE_LISTS, is_sequence_example
from pbstream.messages.parsing import has_features
from pbstream.messages.unknown import UnknownFields


class BatchMap:
    """Calls `function` with each block as a `RecordBatch`, and encodes what it returns.

    Args:
        function: Returns anything that `write_batches` takes.
        message_type: The class of the records, before and after.
        columns: What the function sees. It must then keep the rows as they are, and the columns
            that it returns replace those of the same name in the original records.
        schema: Types for what the function sees. It hides no column: that would lose its values.
        first_types: Types for the features in `columns` while no record has given them a kind.
        optional: Features that `search` does not ask for.
        timestamps: As for `Decoder`.
        drop_unknown: Whether to go on where the function cannot see all that it replaces.
        allow_partial: Whether proto2 required fields may be missing.
    """

    def __init__(
        self,
        function: Callable[[pa.RecordBatch], Any],
        message_type: type[Message],
        *,
        columns: Sequence[str] | None = None,
        schema: SchemaLike | None = None,
        first_types: pa.Schema | None = None,
        optional: Collection[str] = (),
        timestamps: str | None = None,
        drop_unknown: bool = False,
        allow_partial: bool = False,
    ) -> None:
        self._function = function
        self._first_types = first_types
        self._has_features = has_features(message_type)
        self._descriptor = message_type.DESCRIPTOR
        self._schema = None if schema is None else as_schema(schema)
        shown = columns = column_names(columns)
        self._new_decoder = functools.partial(
            Decoder,
            message_type,
            schema=self._schema,
            optional=optional,
            timestamps=timestamps,
            drop_unknown=True,  # they are refused below, if they would be lost
            allow_partial=allow_partial,
        )
        self._names_follow_records = self._has_features and columns is None and schema is not None
        if self._schema is not None and not self._has_features:
            shown = spelt_out(self._descriptor, columns, self._schema)
        self._decoder = self._new_decoder(columns=shown)
        self.search = self._decoder.search
        # What is merged is only part of a message, so the merger checks for required fields.
        self._encoder = Encoder(message_type, allow_partial=allow_partial or columns is not None)
        self._merger = None
        self._unknown = None
        if columns is not None:
            self._merger = Merger(message_type, columns, drop_unknown, allow_partial)
        elif not drop_unknown:
            self._unknown = UnknownFields(message_type)

    def apply(self, block: Block, report: Report) -> Block:
        """The new records. They keep their origins if they are merged."""
        if self._unknown:
            block = self._unknown.refuse(block, report)
        batch, block = self._decoder_for(block).decode(block, report)
        if not len(block):
            return block
        self.search.notice(block)
        if self._first_types is not None:
            batch = widened(batch, pa.schema(_filled_in(batch.schema, self._first_types)))
        try:
            result = self._function(batch)
            result = list(result) if isinstance(result, Iterator) else result
        except Exception as error:
            reason = f"map_batches raised {type(error).__name__} on its batch: {error}"
            return _fail(block, range(len(block)), reason, error, report)
        if result is None:
            raise Error("map_batches returned None; return a batch, or [] to drop every record")
        try:
            batches = list(to_batches(result, self._descriptor, is_counted=bool(self._merger)))
            if not self._merger:
                return self._encoded(batches)
        except RecordError as error:
            reason = f"in what map_batches returned for its batch, {_in_function(error.wording)}"
            return _fail(block, range(len(block)), reason, error, report)
        return self._merged(self._merger, block, batch, batches, report)

    def records_of(self, result: object) -> Block:
        """The rows that the function's `finish()` returns, as whole records."""
        return self._encoded(list(to_batches(result, self._descriptor)))

    def _decoder_for(self, block: Block) -> Decoder:
        """A decoder that also gives this block's features that `schema` does not name."""
        if self._schema is None or not self._names_follow_records:
            return self._decoder
        sequences = is_sequence_example(self._descriptor)
        found = Selection(None, sequences=sequences).parse(PendingBlock(block)).found()
        names = {name.decode() if space == CONTEXT else FEATURE_LISTS for space, name in found}
        others = sorted(names.difference(self._schema.names))
        if not others and FEATURE_LISTS not in names:
            return self._decoder
        return self._new_decoder(columns=[*self._schema.names, *others])

    def _encoded(self, batches: list[pa.RecordBatch]) -> Block:
        blocks, rows = [], 0
        for batch in batches:
            blocks.append(self._encoder.encode(batch, rows))
            rows += batch.num_rows
        return Block.joined(blocks)

    def _merged(
        self,
        merger: Merger,
        block: Block,
        given: pa.RecordBatch,
        returned: list[pa.RecordBatch],
        report: Report,
    ) -> Block:
        rows = sum(batch.num_rows for batch in returned)
        if rows != len(block):
            raise Error(
                f"map_batches returned {rows} rows for {len(block)} records, but with "
                f"{option('columns')} "
                f"each row is merged into its record; filter with {option('where')}, or leave out "
                f"{option('columns')}"
            )
        parts, start = [], 0
        for batch in returned:
            batch = merger.changed(given.slice(start, batch.num_rows), batch)
            for row, outcome in self._encoder.pieces(batch, start):
                if isinstance(outcome, Unfit):
                    reason = f"map_batches returned column {outcome.column!r}: {outcome.reason}"
                    _fail(block, [row], _in_function(reason), None, report)
                else:
                    originals = block.take(slice(row, row + len(outcome)))
                    parts.append(merger.merge(originals, outcome, batch.schema, report))
            start += batch.num_rows
        return Block.joined(parts)


def _filled_in(fields: Iterable[pa.Field], known: Iterable[pa.Field]) -> list[pa.Field]:
    """`fields`, plus each of `known` that they lack or that has had no kind in them."""
    filled = {field.name: field for field in known}
    for field in fields:
        other = filled.get(field.name, field)
        if field.name == FEATURE_LISTS and all(pa.types.is_struct(f.type) for f in (field, other)):
            filled[field.name] = field.with_type(pa.struct(_filled_in(field.type, other.type)))
        elif field.type not in (pa.null(), pa.list_(pa.null())) or other is field:
            filled[field.name] = field
    return list(filled.values())


def _in_function(wording: str) -> str:
    """`schema=` describes what the function is given, so it cannot cast what is returned."""
    advises_schema = any(named.name == "schema" for named in Error(wording).options)
    return wording + " (here: cast it in the function)" * advises_schema


def _fail(
    block: Block, rows: Sequence[int], reason: str, cause: Exception | None, report: Report
) -> Block:
    for row in rows:
        error = block.error(FunctionError, row, reason)
        error.__cause__ = cause
        report(error, block.payload(row))
    return block.take(array("q"))
