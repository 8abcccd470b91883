"""`Tensor`: a shape, and a way of storing it, for a feature in `schema`."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from pbstream.core.checks import is_whole
from pbstream.core.errors import Error

# Field metadata that carries a `Tensor` inside a `pa.Schema`: its arguments, as JSON.
TENSOR_KEY = b"pbstream.tensor"
FREE = -1


@dataclass(frozen=True, init=False)
class Tensor:
    """A type for `schema`: each record's value is an array.

    Args:
        dtype: An Arrow type, or a NumPy dtype or its name.
        shape: The array's sizes. One may be -1, and then differs between records.
        encoding: None for a list of the values, in row-major order; "bytes" for one byte string
            of little-endian values; "proto" for one that `tf.io.serialize_tensor` made.
    """

    dtype: pa.DataType
    shape: tuple[int, ...]
    encoding: Literal["bytes", "proto"] | None

    def __init__(
        self, dtype: Any, shape: Iterable[int], encoding: Literal["bytes", "proto"] | None = None
    ) -> None:
        kind = _value_type(dtype)
        sizes: Any = tuple(shape) if isinstance(shape, Iterable) else (shape,)
        if not all(is_whole(n) and (n > 0 or n == FREE) for n in sizes) or sizes.count(FREE) > 1:
            raise Error(
                f"a Tensor's shape has sizes from 1 up and at most one -1, not {shape!r:.80}"
            )
        if abs(math.prod(map(int, sizes))) >= 2**31:
            raise Error(f"a Tensor holds fewer than 2**31 values, which {shape!r:.80} does not")
        if encoding not in (None, "bytes", "proto"):
            raise Error(f'a Tensor\'s encoding is None, "bytes" or "proto", not {encoding!r:.80}')
        if encoding == "bytes" and not pa.types.is_primitive(kind):
            raise Error(f'the encoding "bytes" is for numbers, not for {kind}')
        vars(self).update(dtype=kind, shape=tuple(map(int, sizes)), encoding=encoding)

    @classmethod
    def of_field(cls, field: pa.Field) -> Tensor | None:
        arguments = (field.metadata or {}).get(TENSOR_KEY)
        if arguments is None:
            return None
        dtype, shape, encoding = json.loads(arguments)
        return cls(pa.type_for_alias(dtype), shape, encoding)

    def field(self, name: str) -> pa.Field:
        """The column: a scalar, a fixed-shape tensor, or with a -1 a list for each axis."""
        kind = self.dtype
        if FREE in self.shape:
            for size in reversed(self.shape):
                kind = pa.list_(kind, size)
        elif self.shape:
            kind = pa.fixed_shape_tensor(kind, self.shape)
        arguments = json.dumps([str(self.dtype), self.shape, self.encoding])
        return pa.field(name, kind, metadata={TENSOR_KEY: arguments})

    @property
    def step(self) -> int:
        """The product of the fixed sizes."""
        return abs(math.prod(self.shape))


def _value_type(dtype: Any) -> pa.DataType:
    try:
        if isinstance(dtype, pa.DataType):
            kind = dtype
        elif dtype is None or np.dtype(dtype).byteorder == ">":
            kind = pa.null()
        else:
            kind = pa.from_numpy_dtype(np.dtype(dtype))
    except (TypeError, pa.ArrowException):
        kind = pa.null()
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    if not is_number and kind not in (pa.bool_(), pa.binary(), pa.string()):
        raise Error(
            f"a Tensor holds little-endian numbers, bools, bytes or text, not {dtype!r:.80}; "
            'name its dtype as in "float32"'
        )
    return kind
