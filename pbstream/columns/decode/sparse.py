"""Joins batches, each of which may have only some of the columns."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from pbstream.columns.decode.features import MAX_DENSE_FEATURES
from pbstream.columns.decode.pending_block import too_large
from pbstream.columns.decode.schema_cast import widened
from pbstream.columns.schema import feature_names


def one_batch(table: pa.Table) -> pa.RecordBatch:
    try:
        batch, *rest = table.combine_chunks().to_batches()
    except (pa.ArrowInvalid, pa.ArrowCapacityError) as error:  # offsets of 32 bits overflow
        raise too_large() from error
    if rest:
        raise too_large()
    return batch


def join_sparse(batches: Sequence[pa.RecordBatch], schema: pa.Schema) -> pa.Table:
    """The rows of `batches` under `schema`. Where a column is absent, its nulls take no memory."""
    if len(feature_names(schema, sequences=True)) <= MAX_DENSE_FEATURES:
        return pa.Table.from_batches([widened(batch, schema) for batch in batches], schema)
    fields = {field.name: field for field in schema}
    rows = sum(map(len, batches))
    longest: dict[str, pa.Array] = {}
    runs: dict[tuple[str, int], pa.Array] = {}
    kinds = {name: str(field.type) for name, field in fields.items()}

    def nulls(name: str, count: int) -> pa.Array:
        """Columns of one type share their buffers, and runs of one length their array."""
        if (key := (kinds[name], count)) not in runs:
            if key[0] not in longest:
                longest[key[0]] = pa.nulls(rows, fields[name].type)
            runs[key] = longest[key[0]].slice(0, count)
        return runs[key]

    chunks: dict[str, list[pa.Array]] = {name: [] for name in fields}
    filled = dict.fromkeys(fields, 0)
    start = 0
    for batch in batches:
        names = batch.schema.names
        own = widened(batch, pa.schema([fields[name] for name in names]))
        for name, column in zip(names, own.columns, strict=True):
            if gap := start - filled[name]:
                chunks[name].append(nulls(name, gap))
            chunks[name].append(column)
            filled[name] = start + len(batch)
        start += len(batch)
    columns = [
        pa.chunked_array([*chunks.pop(name), nulls(name, rows - filled[name])]) for name in fields
    ]
    return pa.Table.from_arrays(columns, schema=schema)
