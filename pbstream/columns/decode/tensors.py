"""Features that `schema` gives as a `Tensor`: from their stored form to their shape."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pbstream import protos
from pbstream.columns.decode.message_plan import MessagePlan
from pbstream.columns.decode.message_types import decoded_schema
from pbstream.columns.decode.pending_block import PendingBlock
from pbstream.columns.dense import as_lists, list_lengths, spread, to_dense
from pbstream.columns.payloads import block_of
from pbstream.columns.tensor import FREE, Tensor

Misfits = dict[int, str]
"""Why each of some rows does not fit, as the end of a sentence about the column."""

_PROTO_FIELDS = ["dtype", "tensor_shape.dim.size", "tensor_content", "string_val"]
_PROTO_NAMES = {"halffloat": "HALF", "binary": "STRING"}


class Flat(NamedTuple):
    """The values of all rows, end to end, and how many each row has."""

    values: pa.Array
    counts: np.ndarray


def proto_dtype(tensor: Tensor) -> str:
    """TensorFlow's name for the dtype, such as DT_FLOAT."""
    return f"DT_{_PROTO_NAMES.get(str(tensor.dtype), str(tensor.dtype).upper())}"


class TensorColumn:
    """Shapes one column. With a `fill`, shorter and absent rows are padded to a fixed shape."""

    def __init__(self, field: pa.Field, tensor: Tensor, fill: Any = None) -> None:
        self._type = field.type
        self._tensor = tensor
        self._fill = None if FREE in tensor.shape else fill
        self.stored_type = pa.binary() if tensor.encoding else pa.list_(tensor.dtype)
        self.fixed_size = 0 if FREE in tensor.shape else tensor.step
        if tensor.encoding == "proto":
            proto = protos.TensorProto
            schema = decoded_schema(proto.DESCRIPTOR, _PROTO_FIELDS, None, enum_numbers=False)
            self._protos = MessagePlan(proto, schema, allow_partial=False)

    def apply(self, stored: pa.Array) -> tuple[pa.Array, Misfits]:
        """The column in its shape, unless some rows do not fit."""
        present = np.asarray(stored.is_valid())
        if self._tensor.encoding == "proto":
            flat, misfits = self._from_protos(stored, present)
        elif self._tensor.encoding == "bytes":
            flat, misfits = self._from_bytes(stored)
        else:
            flat, misfits = Flat(stored.flatten(), list_lengths(stored)), {}
        misfits = misfits or self._wrong_sizes(flat.counts, present)
        if misfits:
            return stored, misfits
        nulls = stored.is_null() if stored.null_count and self._fill is None else None
        return (self._fixed if self.fixed_size else self._free)(flat, nulls), {}

    def _wrong_sizes(self, counts: np.ndarray, present: np.ndarray) -> Misfits:
        step = self._tensor.step
        if not self.fixed_size:
            wrong = counts % step != 0
        elif self._fill is None:
            wrong = present & (counts != step)
        else:
            wrong = (counts > step) | (counts % math.prod(self._tensor.shape[1:]) != 0)
        return {
            row: f"has {counts[row]} values, which do not make the shape {self._tensor.shape}"
            for row in np.flatnonzero(wrong).tolist()
        }

    def _fixed(self, flat: Flat, nulls: pa.Array | None) -> pa.Array:
        values, size, dtype = flat.values, self.fixed_size, self._tensor.dtype
        if len(values) < len(flat.counts) * size:
            blank = 0 if pa.types.is_primitive(dtype) else ""
            fill = blank if self._fill is None else self._fill
            rows = spread(to_dense(values, fill), flat.counts, size, fill)
            values = pa.array(rows.ravel(), dtype)
        if not self._tensor.shape:
            rows = np.arange(len(values))
            return values if nulls is None else values.take(pa.array(rows, mask=np.asarray(nulls)))
        storage = getattr(self._type, "storage_type", self._type)
        lists = as_lists(values, flat.counts, storage, nulls)
        return lists if storage is self._type else pa.ExtensionArray.from_storage(self._type, lists)

    def _free(self, flat: Flat, nulls: pa.Array | None) -> pa.Array:
        shape, array = self._tensor.shape, flat.values
        lengths = np.repeat(flat.counts // self._tensor.step, math.prod(shape[: shape.index(FREE)]))
        for axis in reversed(range(len(shape))):
            kind = pa.list_(array.type, shape[axis])
            array = as_lists(array, lengths, kind, None if axis else nulls)
        return array

    def _from_bytes(self, stored: pa.Array) -> tuple[Flat, Misfits]:
        dtype = self._tensor.dtype
        width = max(dtype.bit_width // 8, 1)
        edges = np.frombuffer(stored.buffers()[1], np.int32, len(stored) + 1, 4 * stored.offset)
        sizes = np.diff(edges).astype(np.int64)
        misfits = {
            row: f"has {sizes[row]} bytes, which are not a whole number of {dtype} values"
            for row in np.flatnonzero(sizes % width).tolist()
        }
        data = (stored.buffers()[2] or pa.py_buffer(b""))[edges[0] : edges[-1]]
        raw = pa.uint8() if dtype == pa.bool_() else dtype
        values = pa.Array.from_buffers(raw, len(data) // width, [None, data]).cast(dtype)
        return Flat(values, sizes // width), misfits

    def _from_protos(self, stored: pa.Array, present: np.ndarray) -> tuple[Flat, Misfits]:
        pending = PendingBlock(block_of(stored))
        fields = self._protos.decode(pending, may_widen=False)
        misfits = dict.fromkeys(pending.faults, "is not a serialized tensor")
        if misfits:
            return Flat(stored, np.zeros(0)), misfits
        if pa.types.is_primitive(self._tensor.dtype):
            flat, misfits = self._from_bytes(fields["tensor_content"])
        else:
            flat = Flat(fields["string_val"].flatten(), list_lengths(fields["string_val"]))
        axes = fields["tensor_shape"].field("dim")
        ranks, rank = list_lengths(axes), len(self._tensor.shape)
        sizes = np.asarray(axes.flatten().field("size"))
        fits = (ranks == rank) & (to_dense(fields["dtype"], "") == proto_dtype(self._tensor))
        shapes = sizes[np.repeat(fits, ranks)].reshape(np.count_nonzero(fits), rank)
        is_free = np.array(self._tensor.shape) == FREE
        is_free[: self._fill is not None] = True
        has_shape = ((shapes == self._tensor.shape) | is_free).all(axis=1)
        fits[fits] = has_shape & (shapes.prod(axis=1) == flat.counts[fits])
        for row in np.flatnonzero(present & ~fits).tolist():
            shape = tuple(axis["size"] for axis in axes[row].as_py())
            misfits[row] = (
                f"is a {fields['dtype'][row]} tensor of the shape {shape} with {flat.counts[row]} "
                f"packed values, not {proto_dtype(self._tensor)} of {self._tensor.shape}"
            )
        if self._tensor.dtype == pa.string() and not misfits:
            return _as_text(flat)
        return flat, misfits


def _as_text(flat: Flat) -> tuple[Flat, Misfits]:
    try:
        return flat._replace(values=flat.values.cast(pa.string())), {}
    except pa.ArrowInvalid:
        rows = np.repeat(np.arange(len(flat.counts)), flat.counts).tolist()
        pairs = zip(rows, flat.values.to_pylist(), strict=True)
        bad = (row for row, text in pairs if text.decode(errors="ignore").encode() != text)
        return flat, dict.fromkeys(bad, "is not UTF-8")
