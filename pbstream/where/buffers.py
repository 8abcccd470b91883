"""Arrow's buffers as NumPy arrays. `to_numpy` and `pa.array` would import pandas, which is slow."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Mask: TypeAlias = NDArray[np.bool_]
Integers: TypeAlias = NDArray[np.int64]

_NUMBER_TYPES = {
    pa.int32().id: np.int32,
    pa.int64().id: np.int64,
    pa.uint32().id: np.uint32,
    pa.uint64().id: np.uint64,
    pa.float32().id: np.float32,
    pa.float64().id: np.float64,
    pa.bool_().id: np.bool_,
}
_LARGE_TYPES = {pa.large_binary().id, pa.large_string().id, pa.large_list(pa.null()).id}


def _bits(buffer: pa.Buffer, offset: int, count: int) -> Mask:
    packed = np.frombuffer(buffer, np.uint8)
    return np.unpackbits(packed, count=offset + count, bitorder="little")[offset:].view(np.bool_)


def validity(array: pa.Array) -> Mask | None:
    """Which entries are not null; None if all are."""
    return _bits(array.buffers()[0], array.offset, len(array)) if array.null_count else None


def numbers(array: pa.Array) -> NDArray[Any] | None:
    """The values of an array that is not empty, whatever lies under nulls; None if not numbers."""
    dtype = _NUMBER_TYPES.get(array.type.id)
    if dtype is None:
        return None
    if dtype is np.bool_:
        return _bits(array.buffers()[1], array.offset, len(array))
    return np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]


def edges(array: pa.Array) -> Integers:
    """Where each list or byte string starts, and then where the last one ends."""
    dtype = np.int64 if array.type.id in _LARGE_TYPES else np.int32
    offsets = np.frombuffer(array.buffers()[1], dtype, array.offset + len(array) + 1)
    return offsets[array.offset :].astype(np.int64, copy=False)


def text_bytes(array: pa.Array) -> memoryview:
    """The buffer that the `edges` of a string or binary array point into."""
    return memoryview(array.buffers()[2] or b"\0").cast("B")


def binary_array(values: Sequence[bytes]) -> pa.Array:
    offsets = np.cumsum([0, *map(len, values)], dtype=np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(values))]
    return pa.Array.from_buffers(pa.large_binary(), len(values), buffers)


def number_array(numbers: NDArray[Any]) -> pa.Array:
    buffers = [None, pa.py_buffer(np.ascontiguousarray(numbers))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), buffers)
