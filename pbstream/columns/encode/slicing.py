"""Cut batches into slices that each encode to about the same number of bytes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from pbstream.columns.encode.arrays import LIST_TYPES, VIEWS

SLICE_BYTES = 2**21
# Setting up costs the same for a column of any length, so many columns need longer slices.
COLUMN_BYTES = 2**16
MAX_SLICE_BYTES = 2**24
_ENTRY_OVERHEAD = 12
_SMALL_COLUMN = 2**14
_MAX_GROUP = 64  # an array's own overhead is far more than a few rows


def slices(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """The batch in order, without copying. Only a slice of one row can be of any size."""
    names, columns = batch.schema.names, batch.columns
    rows = batch.num_rows
    entries = sum(
        (rows - column.null_count) * (len(name) + _ENTRY_OVERHEAD)
        for name, column in zip(names, columns, strict=True)
    )
    row_overhead = entries // max(rows, 1) + _ENTRY_OVERHEAD
    return _cut(batch, _scale(batch.schema), row_overhead)


def numbered_slices(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[pa.RecordBatch, int]]:
    """The rows in slices of about one size, each with the number of its first row."""
    row = 0
    for batch in coalesced(batches):
        for part in slices(batch):
            yield part, row
            row += part.num_rows


def _cut(
    batch: pa.RecordBatch, weigh: Callable[[pa.RecordBatch], int], row_overhead: int
) -> Iterator[pa.RecordBatch]:
    rows = batch.num_rows
    weight = weigh(batch) + rows * row_overhead
    if weight <= 2 * _limit(batch) or rows < 2:
        yield batch
        return
    step = max(1, rows * _limit(batch) // weight)
    for start in range(0, rows, step):
        yield from _cut(batch.slice(start, step), weigh, row_overhead)


def _scale(schema: pa.Schema) -> Callable[[pa.RecordBatch], int]:
    """The quickest way to weigh batches of this schema."""
    if any(map(_is_indirect, schema.types)):
        return lambda batch: sum(map(_weight, batch.columns))
    return lambda batch: int(batch.nbytes)


def _limit(batch: pa.RecordBatch) -> int:
    return min(max(SLICE_BYTES, COLUMN_BYTES * int(batch.num_columns)), MAX_SLICE_BYTES)


def coalesced(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The same rows, with small batches joined where copying costs less than setting up."""
    group: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        own_size = _scale(batch.schema)(batch) + batch.num_rows
        is_small = own_size < _SMALL_COLUMN * batch.num_columns
        if group and not (is_small and batch.schema.equals(group[0].schema, check_metadata=True)):
            yield from _joined(group)
            group, size = [], 0
        group.append(batch)
        size += own_size
        if not is_small or size >= _limit(batch) // 2 or len(group) >= _MAX_GROUP:
            yield from _joined(group)
            group, size = [], 0
    yield from _joined(group)


def _joined(batches: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
    if len(batches) < 2:
        return batches
    try:
        return list(pa.Table.from_batches(batches).combine_chunks().to_batches())
    except pa.ArrowException:  # such as dictionaries too many for their type of index
        return batches


def _weight(array: pa.Array) -> int:
    """Like `nbytes`, but a shared value counts as many times as it is used."""
    kind = array.type
    if isinstance(kind, LIST_TYPES):
        if not _is_indirect(kind):
            return int(array.nbytes)
        if isinstance(kind, pa.FixedSizeListType):
            return _weight(
                array.values.slice(array.offset * kind.list_size, len(array) * kind.list_size)
            )
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.MapType):
        if not len(array):
            return 0
        start, stop = array.offsets[0].as_py(), array.offsets[-1].as_py()
        return 4 * len(array) + _weight(array.values.slice(start, stop - start))
    if isinstance(kind, pa.StructType):
        parts = (array.field(index) for index in range(kind.num_fields))
        return sum(map(_weight, parts))
    if isinstance(kind, pa.BaseExtensionType):
        return _weight(array.storage)
    if kind.id in VIEWS:
        return int(_sizes(array).sum()) + 4 * len(array) if len(array) else 0
    if isinstance(kind, pa.DictionaryType):
        return int(_sizes(array.dictionary, np.asarray(array.indices.drop_null())).sum())
    if isinstance(kind, pa.RunEndEncodedType):
        runs = array.values.slice(array.find_physical_offset(), array.find_physical_length())
        return len(array) * int(_sizes(runs).max(initial=0))
    if isinstance(kind, pa.ListViewType | pa.LargeListViewType):
        return int(np.asarray(array.sizes).sum()) * int(_sizes(array.values).max(initial=0))
    return int(array.nbytes)


def _is_indirect(kind: pa.DataType) -> bool:
    while isinstance(kind, LIST_TYPES):
        kind = kind.value_type
    return bool(kind.num_fields) or kind.id in VIEWS or isinstance(kind, _SHARING)


_SHARING = (pa.DictionaryType, pa.BaseExtensionType)
_OFFSET_TYPES = {
    pa.string().id: np.int32,
    pa.binary().id: np.int32,
    pa.large_string().id: np.int64,
    pa.large_binary().id: np.int64,
}


def _sizes(array: pa.Array, rows: Any = ...) -> Any:
    """The bytes of each string among `rows`; for other values, their mean."""
    count, start = len(array), array.offset
    if count and array.type.id in VIEWS:
        return np.frombuffer(array.buffers()[1], np.uint32, 4 * count, 16 * start)[::4][rows]
    if count and (offset_type := _OFFSET_TYPES.get(array.type.id)):
        offsets = np.frombuffer(array.buffers()[1], offset_type, start + count + 1)
        return offsets[start + 1 :][rows] - offsets[start:-1][rows]
    return np.broadcast_to(_weight(array) // max(count, 1) + 1, count)[rows]
