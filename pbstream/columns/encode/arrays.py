"""Arrow's many layouts, reduced to the few that the encoder reads."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pbstream.columns.dense import list_lengths
from pbstream.columns.encode.encode_kernel import Node, Repeated, list_extent

LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_LIST_VIEWS = (pa.ListViewType, pa.LargeListViewType)
_RESHAPED = (
    pa.DictionaryType,
    pa.BaseExtensionType,
    pa.RunEndEncodedType,
    pa.MapType,
    *_LIST_VIEWS,
)
# By type id, which is much quicker to look up than a type.
VIEWS = {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}


class Unfit(Exception):
    """Some row holds a value that cannot be written. The encoder finds out which."""

    def __init__(self, column: str, reason: str) -> None:
        super().__init__(column, reason)
        self.column = column
        self.reason = reason

    def describe(self, row: int) -> str:
        return f"column {self.column!r}, row {row}: {self.reason}"


def plain(array: pa.Array) -> pa.Array:
    """The same values with no dictionary, extension, run or view on top. A map becomes a list."""
    kind = array.type
    if kind.id in VIEWS:
        return array.cast(VIEWS[kind.id])
    if not isinstance(kind, _RESHAPED):
        return array
    if isinstance(kind, pa.DictionaryType):
        return plain(plain(array.dictionary).take(array.indices))
    if isinstance(kind, pa.BaseExtensionType):
        return plain(array.storage)
    if isinstance(kind, pa.RunEndEncodedType):
        return plain(pc.run_end_decode(array))
    if isinstance(kind, _LIST_VIEWS):
        return relisted(array, array.flatten())
    entries = pa.StructArray.from_arrays(array.values.flatten(), ["key", "value"])
    return pa.Array.from_buffers(
        pa.list_(entries.type), len(array), array.buffers()[:2], -1, array.offset, [entries]
    )


def listed(counts: np.ndarray, values: pa.Array, nulls: pa.Array | None = None) -> pa.Array:
    """A list array whose rows take `counts` of the values in turn."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return pa.LargeListArray.from_arrays(offsets, values, mask=nulls)


def relisted(array: pa.Array, values: pa.Array) -> pa.Array:
    """A list array with the rows of `array`, and `values` in place of its flattened ones."""
    return listed(list_lengths(array), values, array.is_null() if array.null_count else None)


class Lists(NamedTuple):
    """A list array, and exactly the values that its rows hold."""

    column: pa.Array
    values: pa.Array
    offset_width: int
    stride: int

    @classmethod
    def of(cls, array: pa.Array) -> Lists:
        kind = array.type
        if isinstance(kind, pa.FixedSizeListType):
            if not array.null_count:
                size = kind.list_size
                values = array.values.slice(array.offset * size, len(array) * size)
                return cls(array, plain(values), 0, size)
        else:
            wide = isinstance(kind, pa.LargeListType)
            if extent := list_extent(array, wide):
                values = array.values.slice(extent[0], extent[1] - extent[0])
                return cls(array, plain(values), 8 if wide else 4, 0)
        # Whatever lies under a null row must be neither checked nor written.
        return cls.of(relisted(array, array.flatten()))

    def node(self, elements: Node, tag: int = 0) -> Node:
        return Repeated(self.column, elements, self.offset_width, self.stride, tag)


def without_nulls(values: pa.Array, name: str) -> pa.Array:
    if values.null_count:
        raise Unfit(name, "a list or map holds a null, for which protobuf has no place")
    return values


def is_tensor(kind: pa.DataType) -> bool:
    """Whether this is a list whose items all have one size, so that flattening loses nothing."""
    return isinstance(kind, LIST_TYPES) and isinstance(kind.value_type, pa.FixedSizeListType)


def flattened(array: pa.Array, name: str) -> pa.Array:
    """A list of fixed-size lists as one list a row, in row-major order."""
    inner = without_nulls(array.flatten(), name)
    counts = list_lengths(array) * inner.type.list_size
    return listed(counts, inner.flatten(), array.is_null() if array.null_count else None)


def children(array: pa.Array) -> list[tuple[str, pa.Array]]:
    """The fields of a struct array, null where it is."""
    fields = [plain(array.field(index)) for index in range(array.type.num_fields)]
    names = [field.name for field in array.type]
    if array.null_count and fields:
        fields = pa.StructArray.from_arrays(fields, names, mask=array.is_null()).flatten()
    return list(zip(names, fields, strict=True))


def overlap(arrays: list[pa.Array]) -> bool:
    """Whether some row is set in more than one of the arrays."""
    used = [array for array in arrays if array.null_count < len(array)]
    return len(used) > 1 and bool(np.any(sum(np.asarray(each.is_valid()) for each in used) > 1))
