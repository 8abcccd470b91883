"""Columns of lists as dense NumPy arrays, and such arrays as columns again."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from pbstream.core.errors import Error, option

MAX_PADDED_VALUES = 2**29


def is_list(kind: pa.DataType) -> bool:
    return hasattr(kind, "value_field")


def leaf_type(kind: pa.DataType) -> pa.DataType:
    """The type of the values inside any number of lists."""
    kind = getattr(kind, "storage_type", kind)
    return leaf_type(kind.value_type) if is_list(kind) else kind


def list_lengths(array: pa.Array) -> np.ndarray:
    """How many values each row has; none for a null."""
    return np.asarray(array.value_lengths().fill_null(0), np.int64)


def to_dense(array: pa.Array, fill: Any) -> np.ndarray:
    """An axis for each level of lists, as long as its longest. `fill` takes the empty places."""
    if array.type == pa.null():
        return np.full(len(array), fill)
    if not is_list(array.type):
        array = array.fill_null(fill) if array.null_count else array
        return array.to_numpy(zero_copy_only=False, writable=True)  # type: ignore[no-any-return]
    counts = list_lengths(array)
    size = getattr(array.type, "list_size", None) or int(counts.max(initial=0))
    return spread(to_dense(array.flatten(), fill), counts, size, fill)


def spread(items: np.ndarray, counts: np.ndarray, size: int, fill: Any) -> np.ndarray:
    """Rows of `size` items: each takes its count of `items`, and then `fill`."""
    shape = (len(counts), size, *items.shape[1:])
    if len(items) == len(counts) * size:
        return items.reshape(shape)
    if np.prod(shape, dtype=float) > MAX_PADDED_VALUES:
        raise Error(
            f"padding {len(counts)} rows to {size} items takes too much memory; lower "
            f"{option('batch_size')}"
        )
    rows = np.empty(shape, items.dtype)
    rows.fill(fill)
    rows[np.arange(size) < counts[:, None]] = items
    return rows


def from_dense(values: np.ndarray, kind: pa.DataType) -> pa.Array:
    """The inverse of `to_dense`, for a type with a list for each axis after the first."""
    if not is_list(kind):
        return pa.nulls(len(values)) if kind == pa.null() else pa.array(values, kind)
    rows, size, *rest = values.shape
    items = from_dense(values.reshape(rows * size, *rest), kind.value_type)
    return as_lists(items, np.full(rows, size), kind)


def as_lists(
    items: pa.Array, counts: np.ndarray, kind: pa.DataType, nulls: pa.Array | None = None
) -> pa.Array:
    """A column of the list type `kind`, whose rows take `counts` of the items in turn."""
    if isinstance(kind, pa.FixedSizeListType):
        return pa.FixedSizeListArray.from_arrays(items, type=kind, mask=nulls)
    offsets = np.concatenate([[0], np.cumsum(counts)])
    lists = pa.LargeListArray if isinstance(kind, pa.LargeListType) else pa.ListArray
    return lists.from_arrays(offsets, items, type=kind, mask=nulls)
