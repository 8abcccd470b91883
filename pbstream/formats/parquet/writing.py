"""Records to a Parquet file, a row group at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.message import Message

from pbstream.columns.decode.batching import decoded_batches
from pbstream.columns.decode.decoder import Decoder, has_features
from pbstream.columns.encode.examples import holds_feature_lists
from pbstream.columns.schema import (
    KINDS,
    KINDS_COLUMN,
    KINDS_KEY,
    MESSAGE_TYPE_KEY,
    NO_KIND,
    NULLS_KEY,
    SchemaLike,
    as_schema,
)
from pbstream.core.block import Block
from pbstream.core.errors import Error, Report, option, raise_error
from pbstream.core.threads import ahead
from pbstream.formats.parquet.old_arrow import parquet_writer

ROW_GROUP_BYTES = 2**25
ROW_GROUP_ROWS = 2**20
_LISTS = {name: pa.list_(kind) for name, kind in KINDS.items()}


def write_parquet(
    binary_file: Any,
    blocks: Iterable[Block],
    message_type: type[Message],
    schema: SchemaLike | None,
    report: Report,
    *,
    compression: str | None = None,
    level: int | None = None,
    allow_partial: bool = False,
    threads: int | None = None,
) -> int:
    """Write the records as rows of `schema`, and return how many. The file is left open.

    For Examples, pass the schema that `infer_from_blocks` gives for the same records. Other types
    may go without one. Pages are compressed with zstd unless `compression` says otherwise.
    """
    if schema is not None and has_features(message_type):
        decoder: Decoder = _KindKeeper(message_type, as_schema(schema))
    else:
        decoder = Decoder(message_type, schema=schema, allow_partial=allow_partial)
    if decoder.can_widen:
        raise Error(
            f"Parquet needs all its columns before the first row: give them in {option('schema')}"
        )
    name = message_type.DESCRIPTOR.full_name
    stored = decoder.schema.with_metadata(
        {**(decoder.schema.metadata or {}), MESSAGE_TYPE_KEY: name}
    )
    written = 0
    with (
        parquet_writer(
            binary_file,
            stored,
            compression=compression or "zstd",
            compression_level=level,
            write_page_checksum=True,
        ) as writer,
        closing(decoded_batches(decoder, blocks, report, threads)) as batches,
        # pyarrow writes on one thread, so the next group is decoded meanwhile.
        closing(ahead(_row_groups(batches, name), depth=1, after=0)) as groups,
    ):
        for group in groups:
            writer.write_table(group, row_group_size=len(group))
            written += len(group)
    return written


def _row_groups(batches: Iterable[pa.RecordBatch], type_name: str) -> Iterator[pa.Table]:
    group: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        if not batch.num_columns:
            raise Error(
                f"these {type_name} records have no columns, and Parquet cannot count rows "
                "without one; write another format"
            )
        group.append(batch)
        rows, size = rows + len(batch), size + batch.get_total_buffer_size()
        if rows >= ROW_GROUP_ROWS or size >= ROW_GROUP_BYTES:
            yield pa.Table.from_batches(group)
            group, rows, size = [], 0, 0
    if group:
        yield pa.Table.from_batches(group)


class _KindKeeper(Decoder):
    """Adds `KINDS_COLUMN` if the features' own columns would not give the same records back.

    A column, unlike metadata, stays with its rows when another tool sorts or filters the file.
    With no features at all it is a column of nulls, since Parquet needs one to count rows.
    """

    def __init__(self, message_type: type[Message], schema: pa.Schema) -> None:
        if KINDS_COLUMN in schema.names:
            raise Error(
                f"Parquet files keep the name {KINDS_COLUMN!r} for kinds; {option('drop')} that "
                "feature"
            )
        fields = map(_with_kinds_of_steps, schema)
        super().__init__(message_type, schema=pa.schema(fields, schema.metadata))
        names = [
            field.name
            for field in schema
            if (facts := field.metadata)
            and (KINDS_KEY in facts or facts.get(NULLS_KEY) == b"mixed")
        ]
        self._kinds = Decoder(message_type, schema=dict.fromkeys(names, pa.struct(_LISTS)))
        self._column = None
        if names or not schema.names:
            kind = pa.struct(dict.fromkeys(names, pa.string())) if names else pa.null()
            self._column = pa.field(KINDS_COLUMN, kind)

    @property
    def schema(self) -> pa.Schema:
        return super().schema if self._column is None else super().schema.append(self._column)

    def try_decode(
        self, block: Block, report: Report, *, may_widen: bool = False
    ) -> tuple[pa.RecordBatch, Block] | None:
        result = super().try_decode(block, report, may_widen=may_widen)
        if result is None or self._column is None:
            return result
        batch, kept = result
        kinds = pa.nulls(len(kept))
        if features := self._kinds.decode(kept, raise_error)[0].columns:
            kinds = pa.StructArray.from_arrays(map(_kind_names, features), fields=self._column.type)
        return pa.record_batch([*batch.columns, kinds], schema=self.schema), kept


def _kind_names(feature: pa.StructArray) -> pa.Array:
    cases = [values.is_valid() for values in (*feature.flatten(), feature)]
    return pc.case_when(pc.make_struct(*cases), *KINDS, NO_KIND)


def _with_kinds_of_steps(field: pa.Field) -> pa.Field:
    """In a feature list each step has its own kind, so one that mixes them is a struct of kinds."""
    if not holds_feature_lists(field):
        return field
    mixed = pa.list_(pa.struct({name: _LISTS[name] for name in ("float_list", "int64_list")}))
    lists = [
        pa.field(steps.name, mixed) if KINDS_KEY in (steps.metadata or {}) else steps
        for steps in field.type
    ]
    return field.with_type(pa.struct(lists))
