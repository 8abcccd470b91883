"""How many rows of a row group to read at a time.

The footer states a column's encoded size, in which a repeated value counts once. So the size of a
row is bounded here by the number of its values, and by the longest value of each dictionary.
"""

from __future__ import annotations

from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

BATCH_BYTES = 2**22
MAX_BATCH_ROWS = 2**15
_NUMBER_BYTES = 8
_PROBE_ROWS = 2**10
# A dictionary is not looked at if even its whole size, for each value, makes a row this small.
_SMALL_ROW = 2**10
# Values that share prefixes can each be as long as their column, so they get a looser bound.
_MAX_SHARED_BYTES = 2**26


def batch_rows(binary_file: IO[bytes], file: pq.ParquetFile, group: int, leaves: list[int]) -> int:
    """The rows in a batch of the leaf columns with these numbers."""
    facts = file.metadata.row_group(group)
    rows, total = facts.num_rows, 0
    unsure: dict[int, int] = {}  # the count of values, by leaf
    for leaf in leaves:
        chunk = facts.column(leaf)
        size, values, kind = chunk.total_uncompressed_size, chunk.num_values, chunk.physical_type
        total += size + values * _NUMBER_BYTES
        if kind == "FIXED_LEN_BYTE_ARRAY":
            total += values * file.schema.column(leaf).length
        elif kind == "BYTE_ARRAY" and "DELTA_BYTE_ARRAY" in chunk.encodings:
            total += values * size * BATCH_BYTES // _MAX_SHARED_BYTES
        elif kind == "BYTE_ARRAY" and chunk.has_dictionary_page:
            if size * values <= _SMALL_ROW * rows or size * values <= BATCH_BYTES:
                total += size * values
            else:
                unsure[leaf] = values
    if unsure:
        paths = {leaf: file.schema.column(leaf).path for leaf in unsure}
        probe = pq.ParquetFile(
            binary_file,
            metadata=file.metadata,
            read_dictionary=list(paths.values()),
            buffer_size=2**16,
            pre_buffer=False,
        )
        # A dictionary comes whole with the first batch that has one of its values.
        step = min(_fitting(rows, total), _PROBE_ROWS)
        for leaf, values in unsure.items():
            batches = probe.iter_batches(step, [group], [paths[leaf]], use_threads=False)
            longest = (_longest(column) for batch in batches for column in batch.columns)
            total += values * next(filter(None, longest), 0)
    return _fitting(rows, total)


def _fitting(rows: int, size: int) -> int:
    return min(max(BATCH_BYTES * rows // (size + 1), 1), MAX_BATCH_ROWS)


def _longest(array: pa.Array) -> int:
    """The size of the longest byte string in an array, or in its dictionary."""
    if isinstance(array, pa.StructArray):
        return max(map(_longest, array.flatten()), default=0)
    for inner in ("dictionary", "storage", "values"):
        if hasattr(array, inner):
            return _longest(getattr(array, inner))
    return int(pc.max(pc.binary_length(array.cast(pa.large_binary()))).as_py() or 0)
