"""A batch's columns as tensors, and how they cross from a worker."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch

from pbstream.columns.decode.numpy_view import Ragged

# Smaller tensors cross to the main process faster in the pickle than in shared memory of their own.
LARGEST_INLINE = 1 << 18


class Masked(NamedTuple):
    """A column that can have nulls: `values` holds zero where `missing` is true."""

    values: Any
    missing: Any


class Batch(dict[str, Any]):
    """Columns by name: a dict that is cheap to send from a worker."""

    def __copy__(self) -> Batch:
        return Batch(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Batch, (_for_pickle(self),)


def as_tensors(column: Any, start: int, stop: int) -> Any:
    """The rows from `start` to `stop` of what a `NumpyView` gives."""
    if isinstance(column, dict):
        return {name: as_tensors(part, start, stop) for name, part in column.items()}
    if isinstance(column, Ragged):
        offsets = column.offsets[start : stop + 1]
        values = as_tensors(column.values, offsets[0], offsets[-1])
        return Ragged(values, torch.from_numpy(offsets - offsets[0]))
    rows = column[start:stop]
    if isinstance(rows, np.ma.MaskedArray):
        missing = np.ma.getmaskarray(rows)
        filled = rows.data if rows.dtype == object else rows.filled(np.zeros(1, rows.dtype)[0])
        values = as_tensors(filled, 0, len(rows))
        return Masked(values, torch.from_numpy(missing))
    if rows.dtype.kind == "O":  # torch has no strings, and a loader passes such arrays by
        return rows
    return torch.from_numpy(rows.view(np.int64) if rows.dtype.kind in "mM" else rows)


class _Inline:
    """Pickles as its tensor, by value."""

    def __init__(self, values: np.ndarray) -> None:
        self._values = values

    def __reduce__(self) -> tuple[Any, ...]:
        values = self._values
        return _tensor_of, (values.tobytes(), values.dtype.str, values.shape)


def _tensor_of(data: bytes, dtype: str, shape: tuple[int, ...]) -> Any:
    return torch.from_numpy(np.ndarray(shape, dtype, bytearray(data)))


def _for_pickle(column: Any) -> Any:
    if type(column) is torch.Tensor and column.nbytes <= LARGEST_INLINE:
        try:
            return _Inline(column.numpy())
        except (TypeError, RuntimeError):  # a user's tensor that NumPy cannot hold
            return column
    if type(column) in (dict, Batch):
        return {name: _for_pickle(part) for name, part in column.items()}
    if isinstance(column, Ragged | Masked):
        return type(column)(*map(_for_pickle, column))
    return column
