"""Arrow batches to blocks of wire bytes."""

from __future__ import annotations

from collections.abc import Collection, Iterator

import pyarrow as pa
from google.protobuf.message import Message

from pbstream.columns.encode.arrays import Unfit, children, plain
from pbstream.columns.encode.casting import conform
from pbstream.columns.encode.encode_kernel import Node, write_records
from pbstream.columns.encode.examples import (
    Column,
    ExampleNodes,
    holds_feature_lists,
    is_kinds_struct,
)
from pbstream.columns.encode.fields import MessageNodes, check_fields
from pbstream.columns.schema import SchemaLike, as_schema
from pbstream.columns.tensor import Tensor
from pbstream.core.block import Block
from pbstream.core.checks import near_names
from pbstream.core.errors import DecodeError, Error, option
from pbstream.messages.descriptors import is_sequence_example
from pbstream.messages.parsing import has_features

MAX_SIZE_GUESS = 2**25


class Encoder:
    """Writes each row of a batch as a record. Safe to use from several threads at once.

    Args:
        message_type: The class of the records.
        schema: Types to cast columns to first. Other columns are written as they are.
        allow_partial: Whether proto2 required fields may be missing.
        stored: Whether the batches come from a file, whose metadata says what its nulls were.
    """

    def __init__(
        self,
        message_type: type[Message],
        *,
        schema: SchemaLike | None = None,
        allow_partial: bool = False,
        stored: bool = False,
    ) -> None:
        self._has_features = has_features(message_type)
        self._descriptor = message_type.DESCRIPTOR
        self._wanted = {} if schema is None else {field.name: field for field in as_schema(schema)}
        for name, field in self._wanted.items():
            if (tensor := Tensor.of_field(field)) and tensor.encoding:
                raise Error(
                    f"a Tensor with an encoding can only be read; to write {name!r}, give its "
                    "bytes as a binary column"
                )
        self._names: set[str] = set()
        self._sequences = is_sequence_example(self._descriptor)
        if not self._has_features:
            check_fields(self._descriptor, self._wanted)
        self._examples = ExampleNodes(self._sequences, stored, frozenset(self._wanted))
        self._messages = MessageNodes(allow_partial)
        self._record_size = 1024  # of the last batch: only a guess at how much room to take

    def encode(self, batch: pa.RecordBatch, first_row: int = 0) -> Block:
        """A record for each row. Errors count rows from `first_row`."""
        blocks = []
        for row, outcome in self.pieces(batch, first_row):
            if isinstance(outcome, Unfit):
                raise DecodeError(outcome.describe(row), index=row)
            blocks.append(outcome)
        return Block.joined(blocks)

    def pieces(
        self, batch: pa.RecordBatch, first_row: int = 0
    ) -> Iterator[tuple[int, Block | Unfit]]:
        """Blocks of the rows that fit and the faults of those that do not, each after its row.

        Values are checked a column at a time, so a bad row is found by halving.
        """
        outcome: Block | Unfit
        try:
            outcome = self._block(batch)
        except Unfit as error:
            outcome = Unfit(error.column, error.reason)  # with no traceback to keep arrays alive
        if isinstance(outcome, Unfit) and (half := batch.num_rows // 2):
            yield from self.pieces(batch.slice(0, half), first_row)
            yield from self.pieces(batch.slice(half), first_row + half)
        elif batch.num_rows:
            yield first_row, outcome

    def fits(self, batch: pa.RecordBatch) -> bool:
        """Whether every row can be written."""
        try:
            self._root(batch)
        except (Error, Unfit, ValueError, pa.ArrowNotImplementedError):
            return False
        return True

    @property
    def seen(self) -> set[str]:
        """With a `schema`, the columns of the batches so far."""
        return self._names.copy()

    def check_seen(self, elsewhere: Collection[str] = ()) -> None:
        """Raise if there were rows, and `schema` names a column of no batch here or `elsewhere`."""
        seen = self.seen.union(elsewhere)
        for name in self._wanted if seen else ():
            if name not in seen:
                raise Error(
                    f"{option('schema')} names the column {name!r}, which the data does not have"
                    + near_names(name, seen)
                )

    def _block(self, batch: pa.RecordBatch) -> Block:
        rows = batch.num_rows
        try:
            guess = min(self._record_size * rows * 3 // 2, MAX_SIZE_GUESS)
            data, edges = write_records(self._root(batch), guess)
        except (ValueError, pa.ArrowNotImplementedError) as error:
            raise Error(f"the batch cannot be written: {error}") from error
        self._record_size = len(data) // max(rows, 1) + 1
        return Block(data, edges[:-1], edges[1:])

    def _root(self, batch: pa.RecordBatch) -> Node:
        columns = list(zip(batch.schema, map(plain, batch.columns), strict=True))
        if self._wanted:
            columns = [part for column in columns for part in self._conformed(*column)]
            names = {field.name for field, _ in columns}
            for name, field in self._wanted.items():
                if not field.nullable and name not in names and batch.num_rows:
                    raise Unfit(name, f"it is missing, which {option('schema')} does not allow")
        if self._has_features:
            return self._examples.root(columns, batch.num_rows)
        named = [(field.name, values) for field, values in columns]
        return self._messages.body(self._descriptor, named, batch.num_rows)

    def _conformed(
        self, field: pa.Field, values: pa.Array, inner: bool = False
    ) -> Iterator[Column]:
        """A column as `schema` wants it. A struct that it names gives a feature for each field."""
        name = field.name
        self._names.add(name)
        wanted = self._wanted.get(name)
        if wanted is not None:
            values = conform(values, wanted, name)
            field = pa.field(name, values.type, metadata=wanted.metadata or field.metadata)
        if (
            self._has_features
            and isinstance(values.type, pa.StructType)
            and not is_kinds_struct(values.type)
            and not (self._sequences and holds_feature_lists(field))
            and (inner or any(f"{other}.".startswith(f"{name}.") for other in self._wanted))
        ):
            for part, (key, child) in zip(values.type, children(values), strict=True):
                yield from self._conformed(part.with_name(f"{name}.{key}"), child, True)
        else:
            yield field, values
