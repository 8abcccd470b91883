"""From what an Example stores to one feature's value. A contradiction is a `ValueError`."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from itertools import pairwise
from math import prod
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from pbstream.core.keywords import DEFAULT_MAX_RECORD_SIZE
from pbstream.tfds.features import STRING, Feature, Shape

Stored: TypeAlias = Callable[[str], Any]
"""Gives one record's values under a key as an array, or None if it lacks the key."""

_NO_BYTES = np.empty(0, object)


class Shaper:
    """Makes the values of one feature.

    Attributes:
        columns: The keys that it needs, with the type of their values.
    """

    def __init__(self, feature: Feature) -> None:
        self.feature, name = feature, feature.name
        is_image = feature.kind == "image"
        self._is_encoded = is_image or feature.encoding != "none"
        self._dtype = np.dtype(object if feature.dtype == STRING else feature.dtype)
        kinds = {"O": pa.binary(), "f": pa.float32()}
        kind = kinds.get("O" if self._is_encoded else self._dtype.kind, pa.int64())
        levels = range(len(feature.lengths) - 1)
        flat = "/ragged_flat_values" * bool(levels)
        self._shape_key = None
        if not is_image and feature.item_shape.count(None) > 1:
            self._shape_key, name = f"{name}/shape{flat}", f"{name}/value"
        self._key = name + flat
        self._length_keys = [f"{name}/ragged_row_lengths_{level}" for level in levels]
        others = filter(None, [self._shape_key, *self._length_keys])
        self.columns = {self._key: kind, **dict.fromkeys(others, pa.int64())}
        # The sequences' steps, end to end: no axis, or one.
        self._steps: Shape = (None,) if levels else feature.lengths
        self._flat_shape = self._steps + feature.item_shape
        self._is_plain = not (self._is_encoded or self._shape_key or levels)
        self._may_be_absent = None in (self._steps if self._is_encoded else self._flat_shape)
        self._may_be_absent |= 0 in self._flat_shape
        is_narrow = self._dtype.kind in "iub" and self._dtype.itemsize < 8
        self._checks_range = is_narrow and not self._is_encoded

    def value(self, stored: Stored, images: Sequence[Any] | None = None) -> Any:
        """An image is its file's bytes, unless `images` has what `frames` decode to."""
        values = stored(self._key)
        if values is None:
            if self.feature.optional and not self._steps:
                return None
            if not self._may_be_absent:
                raise ValueError("it is missing")
            values = np.empty(0, object if self._is_encoded else self._dtype)
        if self._is_plain:
            return _shaped(self._typed(values), self._flat_shape)
        if self._is_encoded:
            _shaped(values, self._steps)  # there is one for each step
        if self.feature.kind == "image" and images is None:
            steps = _shaped(values.copy(), self._steps)
        elif self.feature.kind == "image":
            steps = self._joined(images or ())
        elif self._is_encoded:
            shapes = self._shapes(stored, len(values))
            steps = self._joined([*map(self._unpacked, values, shapes)])
        elif self._shape_key:
            shapes = self._shapes(stored, None if self._steps else 1)
            pieces = _split(self._typed(values), [prod(each or 0 for each in s) for s in shapes])
            steps = self._joined([*map(_shaped, pieces, shapes)])
        else:
            steps = _shaped(self._typed(values), self._flat_shape)
        for key in reversed(self._length_keys):
            lengths = stored(key)
            steps = _split(steps, [] if lengths is None else lengths.tolist())
        return steps

    def frames(self, stored: Stored) -> Any:
        values = stored(self._key)
        return _NO_BYTES if values is None else values

    def _typed(self, values: np.ndarray) -> np.ndarray:
        """A copy, which may be written to and keeps no batch alive."""
        typed = values.astype(self._dtype)
        if self._checks_range and (typed != values).any():
            raise ValueError(f"it has the value {values[typed != values][0]}")
        return typed

    def _shapes(self, stored: Stored, count: int | None) -> list[Shape]:
        """That of each step."""
        declared = self.feature.item_shape
        if not self._shape_key:
            return [declared] * (count or 0)
        sizes = stored(self._shape_key)
        shapes = _shaped(np.empty(0, int) if sizes is None else sizes, (count, len(declared)))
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
        if not self._steps:
            return items[0].copy()
        if not items:
            return np.empty([size or 0 for size in self._flat_shape], self._dtype)
        if len({item.shape for item in items}) == 1:
            return np.stack(items)
        return [item.copy() for item in items]


def _shaped(values: np.ndarray, shape: Shape) -> Any:
    """With no shape, a scalar. One size may be None."""
    if not shape and len(values) == 1:
        return values[0]
    known = prod(size for size in shape if size is not None)
    free = len(values) // (known or 1) if None in shape else 1
    if known * free != len(values):
        raise ValueError(f"it has {len(values)} values")
    return values.reshape([free if size is None else size for size in shape])


def _split(values: Any, lengths: list[int]) -> list[Any]:
    if sum(lengths) != len(values) or min(lengths, default=0) < 0:
        raise ValueError(f"the lengths of its rows do not add up to {len(values)}")
    return [values[start:stop] for start, stop in pairwise([0, *np.cumsum(lengths).tolist()])]
