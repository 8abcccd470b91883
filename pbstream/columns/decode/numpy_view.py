"""Batches as dicts of NumPy arrays."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa


class Ragged(NamedTuple):
    """Lists of any length: row `i` is `values[offsets[i]:offsets[i + 1]]`. A null list is empty."""

    values: Any
    offsets: np.ndarray


def to_numpy(batch: pa.RecordBatch) -> dict[str, Any]:
    """Each column as a writable array, a `Ragged`, or for a struct a dict of those.

    An array that has nulls is a masked array. Strings and bytes are arrays of objects, since
    NumPy's fixed-width types drop trailing zero bytes.
    """
    return dict(zip(batch.schema.names, map(_converted, batch.columns), strict=True))


def _converted(array: pa.Array) -> Any:
    kind = array.type
    if isinstance(kind, pa.FixedShapeTensorType):
        tensors = _converted(array.storage).reshape(len(array), *kind.shape)
        return tensors.transpose(
            0, *(axis + 1 for axis in kind.permutation or range(len(kind.shape)))
        )
    if isinstance(kind, pa.BaseExtensionType):
        return _converted(array.storage)
    if isinstance(kind, pa.DictionaryType):
        return _converted(array.dictionary_decode())
    if isinstance(kind, pa.StructType):
        names = [field.name for field in kind]
        return dict(zip(names, map(_converted, array.flatten()), strict=True))
    if isinstance(kind, pa.FixedSizeListType) and _is_dense(kind):
        return _dense(array)
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.MapType):
        offsets = array.offsets.to_numpy().astype(np.int64)
        values = array.values.slice(offsets[0], offsets[-1] - offsets[0])
        return Ragged(_converted(values), offsets - offsets[0])
    if pa.types.is_nested(kind):
        lengths = array.value_lengths().fill_null(0).to_numpy()
        return Ragged(_converted(array.flatten()), np.cumsum(np.r_[0, lengths], dtype=np.int64))
    if kind == pa.null():  # a feature that has had no kind
        return Ragged(np.zeros(0, np.int64), np.zeros(len(array) + 1, np.int64))
    if not array.null_count:
        return array.to_numpy(zero_copy_only=False, writable=True)
    # Left to Arrow, integers with nulls would be rounded to floats.
    present = array.drop_null().to_numpy(zero_copy_only=False)
    missing = array.is_null().to_numpy(zero_copy_only=False, writable=True)
    values = (
        np.full(len(array), None)
        if present.dtype == object
        else np.zeros(len(array), present.dtype)
    )
    values[~missing] = present
    return np.ma.MaskedArray(values, missing)


def _is_dense(kind: pa.DataType) -> bool:
    while isinstance(kind, pa.FixedSizeListType):
        kind = kind.value_type
    return not pa.types.is_nested(kind) and kind != pa.null()


def _dense(array: pa.FixedSizeListArray) -> Any:
    size = array.type.list_size
    items = _converted(array.values.slice(array.offset * size, len(array) * size))
    rows = items.reshape(len(array), size, *items.shape[1:])
    if array.null_count:
        rows = np.ma.MaskedArray(rows)
        rows[array.is_null().to_numpy(zero_copy_only=False)] = np.ma.masked
    return rows
