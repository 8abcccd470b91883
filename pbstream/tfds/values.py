"""From what an Example stores to one feature's value. A contradiction is a `ValueError`."""

from __future__ import annotations

import zlib
from array import array
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from math import prod
from typing import Any, TypeAlias

import numpy as np

from pbstream.core.keywords import DEFAULT_MAX_RECORD_SIZE
from pbstream.tfds.features import EMPTY, STRING, Feature, Shape

Stored: TypeAlias = dict[str, Any]
"""One record's values by key, as `example_buffers` gives them."""

BYTES, FLOATS, INTEGERS = np.dtype(object), np.dtype("<f4"), np.dtype(np.int64)
_DTYPES: dict[type, np.dtype[Any]] = {list: BYTES, bytearray: FLOATS, array: INTEGERS}
_KINDS = {BYTES: "bytes", FLOATS: "floats", INTEGERS: "integers"}


def flat_array(values: Any, expected: np.dtype[Any] | None = None) -> np.ndarray:
    """Stored values, if any, as an array that may be written to."""
    if not values:
        return np.empty(0, _DTYPES[type(values)] if expected is None else expected)
    dtype = _DTYPES[type(values)]
    if dtype is not expected and expected is not None:
        raise ValueError(f"it has {_KINDS[dtype]}")
    return (
        np.fromiter(values, dtype, len(values)) if dtype is BYTES else np.frombuffer(values, dtype)
    )


class Shaper:
    """Makes the values of one feature."""

    def __init__(self, feature: Feature) -> None:
        self.feature, name = feature, feature.name
        is_image = feature.kind == "image"
        self._is_encoded = is_image or feature.encoding != "none"
        self._dtype = np.dtype(object if feature.dtype == STRING else feature.dtype)
        kind = "O" if self._is_encoded else self._dtype.kind
        self._stored_as = {"O": BYTES, "f": FLOATS}.get(kind, INTEGERS)
        levels = range(len(feature.lengths) - 1)
        flat = "/ragged_flat_values" * bool(levels)
        self._shape_key = None
        if not is_image and feature.item_shape.count(None) > 1:
            self._shape_key, name = f"{name}/shape{flat}", f"{name}/value"
        self._key = name + flat
        self._length_keys = [f"{name}/ragged_row_lengths_{level}" for level in levels]
        # The sequences' steps, end to end: no axis, or one.
        self._steps: Shape = (None,) if levels else feature.lengths
        self._flat_shape = self._steps + feature.item_shape
        self._is_plain = not (self._is_encoded or self._shape_key or levels)
        self._may_be_absent = None in (self._steps if self._is_encoded else self._flat_shape)
        self._may_be_absent |= 0 in self._flat_shape
        self._is_cast = not self._is_encoded and self._dtype != self._stored_as
        self._checks_range = self._dtype.kind in "iub" and self._dtype.itemsize < 8

    def value(self, stored: Stored, images: Sequence[Any] | None = None) -> Any:
        """An image is its file's bytes, unless `images` has what `files` decode to."""
        values = stored.get(self._key)
        if values is None:
            if self.feature.optional and not self._steps:
                return None
            if self.feature.kind == EMPTY:
                return {}
            if not self._may_be_absent:
                raise ValueError("it is missing")
        values = flat_array(values, self._stored_as)
        if self._is_cast:
            values = self._cast(values)
        if self._is_plain:
            return _shaped(values, self._flat_shape)
        if self._is_encoded:
            steps = _shaped(values, self._steps)  # there is one for each step
        if self.feature.kind == "image":
            steps = steps if images is None else self._joined(images)
        elif self._is_encoded:
            shapes = self._shapes(stored, len(values))
            steps = self._joined([*map(self._unpacked, values, shapes)])
        elif self._shape_key:
            shapes = self._shapes(stored, None if self._steps else 1)
            pieces = _split(values, [prod(each or 0 for each in shape) for shape in shapes])
            steps = self._joined([*map(_shaped, pieces, shapes)])
        else:
            steps = _shaped(values, self._flat_shape)
        for key in reversed(self._length_keys):
            steps = _split(steps, flat_array(stored.get(key), INTEGERS).tolist())
        return steps

    def files(self, stored: Stored) -> list[bytes]:
        """The encoded files of an image feature."""
        values = stored.get(self._key)
        return values if type(values) is list else []

    def _cast(self, values: np.ndarray) -> np.ndarray:
        cast = values.astype(self._dtype)
        # Comparing bytes takes a third of the time that NumPy does for a short array.
        if self._checks_range and cast.astype(INTEGERS).tobytes() != values.tobytes():
            raise ValueError(f"it has the value {values[cast != values][0]}")
        return cast

    def _shapes(self, stored: Stored, count: int | None) -> list[Shape]:
        """The shape of each step."""
        declared = self.feature.item_shape
        if not self._shape_key:
            return [declared] * (count or 0)
        shapes = _shaped(flat_array(stored.get(self._shape_key), INTEGERS), (count, len(declared)))
        for shape in shapes.tolist():
            if min(shape) < 0 or any(
                a not in (None, b) for a, b in zip(declared, shape, strict=True)
            ):
                raise ValueError(f"it has the shape {shape}")
        return list(map(tuple, shapes.tolist()))

    def _unpacked(self, data: bytes, shape: Shape) -> Any:
        if self.feature.encoding == "zlib":
            size = prod(DEFAULT_MAX_RECORD_SIZE if each is None else each for each in shape)
            inflater = zlib.decompressobj()
            try:
                most = min(size * self._dtype.itemsize, DEFAULT_MAX_RECORD_SIZE)
                data = inflater.decompress(data, most + 1)
            except zlib.error as error:
                raise ValueError(f"it does not decompress ({error})") from None
            if not inflater.eof:
                raise ValueError("it is cut short, or decompresses to too many bytes")
        if len(data) % self._dtype.itemsize:
            raise ValueError(f"it has {len(data)} bytes")
        return _shaped(np.frombuffer(data, self._dtype.newbyteorder("<")), shape)

    def _joined(self, items: Sequence[Any]) -> Any:
        """Steps of one shape are stacked. Others stay a list."""
        if isinstance(items, np.ndarray):
            return items if self._steps else items[0]
        if not self._steps:
            return items[0].copy()
        if not items:
            return np.empty([size or 0 for size in self._flat_shape], self._dtype)
        if len({item.shape for item in items}) == 1:
            return np.stack(items)
        return [item.copy() for item in items]


def _shaped(values: np.ndarray, shape: Shape) -> Any:
    """With no shape, a scalar. One size may be None."""
    if shape == (None,):
        return values
    if not shape and len(values) == 1:
        return values[0]
    return values.reshape(_sizes(shape, len(values)))


@lru_cache(maxsize=4096)
def _sizes(shape: Shape, count: int) -> tuple[int, ...]:
    known = prod(size for size in shape if size is not None)
    free = count // (known or 1) if None in shape else 1
    if known * free != count:
        raise ValueError(f"it has {count} values")
    return tuple(free if size is None else size for size in shape)


def _split(values: Any, lengths: list[int]) -> list[Any]:
    if sum(lengths) != len(values) or min(lengths, default=0) < 0:
        raise ValueError(f"the lengths of its rows do not add up to {len(values)}")
    return [values[start:stop] for start, stop in pairwise([0, *np.cumsum(lengths).tolist()])]
