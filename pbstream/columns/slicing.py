"""Cut batches into slices that each encode to about the same number of bytes."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from pbstream.columns.arrays import LIST_TYPES, VIEWS

SLICE_BYTES = 2**21
# Setting up costs the same for a column of any length, so many columns need longer slices.
COLUMN_BYTES = 2**16
MAX_SLICE_BYTES = 2**24
_ENTRY_OVERHEAD = 12


def slices(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """The batch in order, without copying. Only a slice of one row can be of any size."""
    limit = min(max(SLICE_BYTES, COLUMN_BYTES * batch.num_columns), MAX_SLICE_BYTES)
    rows = batch.num_rows
    weight = rows * _ENTRY_OVERHEAD + sum(
        _weight(column) + (rows - column.null_count) * (len(name) + _ENTRY_OVERHEAD)
        for name, column in zip(batch.schema.names, batch.columns, strict=True)
    )
    if weight <= 2 * limit or rows < 2:
        yield batch
        return
    step = max(1, rows * limit // weight)
    for start in range(0, rows, step):
        yield from slices(batch.slice(start, step))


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
        return int(_sizes(array).sum()) + 4 * len(array)
    if isinstance(kind, pa.DictionaryType):
        return int(_sizes(array.dictionary)[np.asarray(array.indices.drop_null())].sum())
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


def _sizes(array: pa.Array) -> np.ndarray:
    """The bytes of each string; for other values, their mean."""
    count, start = len(array), array.offset
    if count and array.type.id in VIEWS:
        return np.frombuffer(array.buffers()[1], np.uint32, 4 * count, 16 * start)[::4]
    if count and (offset_type := _OFFSET_TYPES.get(array.type.id)):
        offsets = np.frombuffer(array.buffers()[1], offset_type, start + count + 1)
        return np.diff(offsets[start:])
    return np.broadcast_to(_weight(array) // max(count, 1) + 1, count)
