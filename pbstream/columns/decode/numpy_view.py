"""Batches as dicts of NumPy arrays."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pbstream.columns.dense import is_list, list_lengths, to_dense
from pbstream.columns.schema import GAPS_KEY, PADDED_KEY
from pbstream.core.errors import Error, Option, marked
from pbstream.messages.descriptors import FEATURE_LISTS

Path = tuple[str, ...]


class Ragged(NamedTuple):
    """Lists of any length: row `i` is `values[offsets[i]:offsets[i + 1]]`. A null list is empty."""

    values: Any
    offsets: np.ndarray


class NumpyView:
    """Converts the batches of one pass, and keeps each column's form the same in all of them.

    A column is a writable array, a `Ragged`, or for a struct a dict of those. Strings and bytes are
    arrays of objects, since NumPy's fixed-width types drop trailing zero bytes. An array is a
    masked one if `masked` names its column, if inference met nulls in it, or if its first batch
    has some. A later null in any other array is an error.
    """

    def __init__(self, masked: Collection[str] = ()) -> None:
        self._named = frozenset(masked)
        self._is_masked: dict[Path, bool] = {}

    def __call__(self, batch: pa.RecordBatch) -> dict[str, Any]:
        return self._members(batch.schema, batch.columns, (), False)

    def _members(self, fields: Any, arrays: Any, path: Path, has_gaps: bool) -> dict[str, Any]:
        members = {}
        for field, array in zip(fields, arrays, strict=True):
            name, facts = field.name, field.metadata or {}
            if PADDED_KEY in facts:
                is_kindless = array.type == pa.null()
                members[name] = np.zeros((len(array), 0)) if is_kindless else to_dense(array, 0)
                continue
            inner = (*path, name)
            is_list_name = path == (FEATURE_LISTS,) and name in self._named
            is_named = is_list_name or ".".join(inner) in self._named
            members[name] = self._converted(array, inner, has_gaps or is_named or GAPS_KEY in facts)
        return members

    def _converted(self, array: pa.Array, path: Path, has_gaps: bool) -> Any:
        kind = array.type
        if isinstance(kind, pa.FixedShapeTensorType):
            tensors = self._converted(array.storage, path, has_gaps).reshape(
                len(array), *kind.shape
            )
            axes = kind.permutation or range(len(kind.shape))
            return tensors.transpose(0, *(axis + 1 for axis in axes))
        if isinstance(kind, pa.BaseExtensionType):
            return self._converted(array.storage, path, has_gaps)
        if isinstance(kind, pa.DictionaryType):
            return self._converted(array.dictionary_decode(), path, has_gaps)
        if isinstance(kind, pa.StructType):
            return self._members(kind, array.flatten(), path, has_gaps)
        if kind == pa.null():  # a feature that has had no kind
            return Ragged(np.zeros(0, np.int64), np.zeros(len(array) + 1, np.int64))
        if _is_dense(kind):
            return self._in_form(_dense(array), path, has_gaps)
        # A column's own nulls are empty lists, so only those further in need a mask.
        has_gaps &= len(path) > 1 or isinstance(getattr(kind, "value_type", None), pa.StructType)
        if isinstance(kind, pa.ListType | pa.LargeListType | pa.MapType):
            offsets = array.offsets.to_numpy().astype(np.int64)
            values = array.values.slice(offsets[0], offsets[-1] - offsets[0])
            return Ragged(self._converted(values, path, has_gaps), offsets - offsets[0])
        offsets = np.cumsum(np.r_[0, list_lengths(array)], dtype=np.int64)
        return Ragged(self._converted(array.flatten(), path, has_gaps), offsets)

    def _in_form(self, values: Any, path: Path, has_gaps: bool) -> Any:
        has_nulls = isinstance(values, np.ma.MaskedArray)
        if self._is_masked.setdefault(path, has_gaps or has_nulls):
            return values if has_nulls else np.ma.MaskedArray(values, np.zeros(values.shape, bool))
        if has_nulls:
            name = ".".join(path)
            raise Error(
                f"{name!r} is missing from a record, and earlier batches had it as a plain array. "
                f"For masked arrays in every batch, pass "
                f"{marked(Option('defaults', f'{{{name!r}: None}}'))}; a feature can also take a "
                "value there"
            )
        return values


def _is_dense(kind: pa.DataType) -> bool:
    while isinstance(kind, pa.FixedSizeListType):
        kind = kind.value_type
    return not pa.types.is_nested(kind) and kind != pa.null()


def _dense(array: pa.Array) -> Any:
    """Scalars or fixed-size lists, masked if there are nulls."""
    if isinstance(array.type, pa.DictionaryType):
        return _dense(array.dictionary_decode())
    if is_list(array.type):
        size = array.type.list_size
        items = _dense(array.values.slice(array.offset * size, len(array) * size))
        rows = items.reshape(len(array), size, *items.shape[1:])
        if array.null_count:
            rows = np.ma.MaskedArray(rows)
            rows[array.is_null().to_numpy(zero_copy_only=False)] = np.ma.masked
        return rows
    if not array.null_count:
        return array.to_numpy(zero_copy_only=False, writable=True)
    # Left to Arrow, integers with nulls would be rounded to floats.
    present = array.drop_null().to_numpy(zero_copy_only=False)
    missing = array.is_null().to_numpy(zero_copy_only=False, writable=True)
    is_text = present.dtype == object
    values = np.full(len(array), None) if is_text else np.zeros(len(array), present.dtype)
    values[~missing] = present
    return np.ma.MaskedArray(values, missing)
