"""Tables, DataFrames, NumPy arrays and Python lists as Arrow batches."""

from __future__ import annotations

import bisect
import datetime
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np
import pyarrow as pa

from pbstream.columns.dense import list_lengths
from pbstream.columns.encode.arrays import LIST_TYPES, listed
from pbstream.columns.encode.pieces import PieceHistory, is_pandas
from pbstream.columns.encode.slicing import slices
from pbstream.core.errors import DecodeError, Error
from pbstream.messages.descriptors import AnyDescriptor, AnyField, fields_of, is_map, is_repeated

_UNCONVERTIBLE = (pa.ArrowException, OverflowError, RecursionError, TypeError, ValueError)
_HUGGING_FACE_ROWS = 1000  # the library's own batch size
_SEQUENCES = (list, tuple, range, np.ndarray)


def to_batches(
    data: Any, descriptor: AnyDescriptor, *, is_counted: bool = False
) -> Iterator[pa.RecordBatch]:
    """The rows of `data`, one piece or an iterable of pieces, without reading ahead.

    `is_counted` says that the caller checks the number of rows, so that no dict is in doubt.
    """
    rows, history = 0, PieceHistory(descriptor)
    for piece, is_lent in _pieces(data, history, False, is_counted or isinstance(data, Mapping)):
        is_arrow = isinstance(piece, pa.RecordBatch)
        for batch in [piece] if is_arrow else _table(piece, descriptor, rows).to_batches():
            batch = _with_offsets(batch)
            yield from map(_copied, slices(batch)) if is_lent else [batch]
            rows += batch.num_rows


def _with_offsets(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Java leaves out the offsets of an empty inner array, and PyArrow's `nbytes` then crashes."""
    hollow: set[int] = set()
    for index, kind in enumerate(batch.schema.types):
        is_flat = batch.num_rows and pa.types.is_primitive(getattr(kind, "value_type", kind))
        if kind.num_fields and not is_flat:
            buffers = batch[index].buffers()
            hollow.update(index for each in buffers if each is not None and not each.size)
    if not hollow:
        return batch
    columns = [pa.concat_arrays([c]) if n in hollow else c for n, c in enumerate(batch.columns)]
    return pa.RecordBatch.from_arrays(columns, schema=batch.schema)


def _copied(batch: pa.RecordBatch) -> pa.RecordBatch:
    columns = [pa.concat_arrays([column]) for column in batch.columns]
    return pa.RecordBatch.from_arrays(columns, schema=batch.schema) if columns else batch


def _pieces(
    data: Any, history: PieceHistory, is_lent: bool, is_table: bool
) -> Iterator[tuple[Any, bool]]:
    """Batches, and lists of named columns that are yet to be converted.

    A piece from a generator is only lent: its arrays may be filled anew for the next one.
    `is_table` says that the dicts in `data` hold columns, and are not records.
    """
    if isinstance(data, pa.RecordBatch):
        yield data, is_lent
    elif _is_hugging_face(data, "DatasetDict", "IterableDatasetDict"):
        raise Error(f"a {type(data).__name__} holds splits; pass one of {', '.join(data)}")
    elif _is_hugging_face(data, "Dataset", "IterableDataset"):
        yield from _pieces(_hugging_face_batches(data), history, is_lent, is_table=True)
    elif (columns := _columns(data)) is not None:
        yield history.settled(columns, is_table), is_lent
    elif hasattr(data, "to_batches"):
        yield from zip(data.to_batches(), repeat(is_lent))
    # Iterating over a reader keeps its exceptions whole, which the C interface does not.
    elif hasattr(data, "__arrow_c_stream__") and not isinstance(data, Iterator):
        _refuse_polars_objects(data)
        try:
            reader = pa.RecordBatchReader.from_stream(data)
        except pa.ArrowInvalid as error:
            raise Error(f"a {type(data).__name__} is not a table of columns ({error})") from error
        with reader:
            yield from zip(reader, repeat(is_lent))
    elif hasattr(data, "__arrow_c_array__") and not isinstance(data, pa.Array):
        yield pa.record_batch(data), is_lent
    elif isinstance(data, Iterable) and not isinstance(data, str | bytes | np.ndarray | pa.Array):
        is_lent |= not (isinstance(data, Sequence) or hasattr(data, "__arrow_c_stream__"))
        for piece in data:
            yield from _pieces(piece, history, is_lent, is_table)
    else:
        raise Error(
            f"cannot take columns from a {type(data).__name__}: pass an Arrow table or batch, "
            "a DataFrame, a dict of columns, or an iterable of these"
        )


def _is_hugging_face(value: Any, *kinds: str) -> bool:
    module = sys.modules.get("datasets")
    return any(isinstance(value, getattr(module, kind, ())) for kind in kinds)


def _hugging_face_batches(dataset: Any) -> Iterable[Any]:
    """The dataset in batches. Iterating over it would give rows, which look like columns."""
    shown = getattr(dataset, "format", {})
    if shown.get("type") != "custom":  # a transform exists only in its own format
        columns = None if shown.get("output_all_columns", True) else shown["columns"]
        dataset = dataset.with_format("arrow", **({"columns": columns} if columns else {}))
    return dataset.iter(_HUGGING_FACE_ROWS)  # type: ignore[no-any-return]


def _refuse_polars_objects(data: Any) -> None:
    """Polars would hand over the objects' addresses as bytes."""
    polars = sys.modules.get("polars")
    if polars and isinstance(data, polars.DataFrame | polars.Series):
        for name, kind in polars.DataFrame(data).schema.items():
            if kind == polars.Object:
                raise Error(f"column {name!r} holds Python objects; give it a Polars type")


def _columns(data: Any) -> list[tuple[Any, Any]] | None:
    if is_pandas(data, "DataFrame"):
        index = data.index
        levels = [
            (at, name) for at, name in enumerate(index.names) if name not in (None, *data.columns)
        ]
        return [
            *((name, index.get_level_values(at).to_series()) for at, name in levels),
            *data.items(),
        ]
    if isinstance(data, Mapping):
        return list(data.items())
    if isinstance(data, np.ndarray) and data.dtype.names:
        return [(name, data[name]) for name in data.dtype.names]
    return None


def _table(columns: list[tuple[Any, Any]], descriptor: AnyDescriptor, first_row: int) -> pa.Table:
    fields = fields_of(descriptor) if descriptor else {}
    arrays = []
    for name, values in columns:
        if not isinstance(name, str) or name.encode(errors="replace").decode() != name:
            raise Error(f"a column's name must be text, not {name!r}")
        arrays.append(_column(values, fields.get(name), name, first_row))
        if len(arrays[-1]) != len(arrays[0]):
            raise Error(
                f"column {name!r} has {len(arrays[-1])} rows, "
                f"but {columns[0][0]!r} has {len(arrays[0])}"
            )
    return pa.Table.from_arrays(arrays, [name for name, _ in columns])


def _column(values: Any, field: AnyField, name: str, first_row: int) -> Any:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, np.ndarray) and values.dtype.names:
        values = {part: values[part] for part in values.dtype.names}
    elif type(values).__module__.startswith("pandas."):  # NumPy would round nullable integers
        values = values if is_pandas(values, "DataFrame") else sys.modules["pandas"].Series(values)
    if isinstance(values, Mapping) and values:
        table = _table(list(values.items()), field and field.message_type, first_row)
        struct = _whole(table.to_struct_array())
        if field is None or is_repeated(field) or field.containing_type.GetOptions().map_entry:
            return struct
        # A dict of columns has no mask of its own, so a submessage with nothing in it is not set.
        unset = np.logical_and.reduce([_is_blank(_whole(each)) for each in table.columns])
        return pa.StructArray.from_arrays(
            struct.flatten(), table.column_names, mask=pa.array(unset)
        )
    if hasattr(values, "offsets") and hasattr(values, "values") and not is_pandas(values, "Series"):
        return _ragged(values, field, name, first_row)
    if is_pandas(values, "Series"):
        if values.dtype != object:
            try:
                return pa.array(values, from_pandas=True)
            except _UNCONVERTIBLE as error:
                raise Error(f"column {name!r} cannot be converted ({error})") from error
        # Not `from_pandas`, which would also make a null of a NaN inside a list.
        values = np.where(values.isna(), None, values.to_numpy())
    elif hasattr(values, "__arrow_c_stream__"):
        _refuse_polars_objects(values)
        return pa.chunked_array(values)
    elif hasattr(values, "__array__"):
        values = values if np.ma.isMaskedArray(values) else np.asarray(values)
    if isinstance(values, str | bytes | bytearray) or not (
        isinstance(values, Sequence) or np.ndim(values)
    ):
        raise Error(
            f"column {name!r} is one {type(values).__name__}, but must have an item for each row; "
            "for a list of rows, use write, or pass pyarrow.Table.from_pylist(rows)"
        )
    try:
        return _array(values, field)
    except _UNCONVERTIBLE as error:
        row = bisect.bisect(range(len(values)), False, key=lambda n: _fails(values[: n + 1], field))
        row += first_row
        raise DecodeError(
            f"column {name!r}, row {row}: no Arrow type holds this and the rows before ({error})",
            index=row,
        ) from None


def _is_blank(column: pa.Array) -> np.ndarray:
    return (
        list_lengths(column) == 0
        if isinstance(column.type, LIST_TYPES)
        else np.asarray(column.is_null())
    )


def _fails(values: Any, field: AnyField) -> bool:
    try:
        _array(values, field)
    except _UNCONVERTIBLE:
        return True
    return False


def _ragged(ragged: Any, field: AnyField, name: str, first_row: int) -> pa.Array:
    values = _whole(_column(ragged.values, field, name, first_row))
    offsets = np.asarray(ragged.offsets)
    if (
        offsets.ndim != 1
        or offsets.dtype.kind not in "iu"
        or not len(offsets)
        or offsets[0] < 0
        or offsets[-1] > len(values)
        or (offsets[1:] < offsets[:-1]).any()
    ):
        raise Error(
            f"the offsets of column {name!r} must be integers that rise from 0 to the number of "
            "its values, one more than there are rows"
        )
    return pa.LargeListArray.from_arrays(offsets.astype(np.int64), values)


def _whole(array: Any) -> pa.Array:
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _array(values: Any, field: AnyField) -> pa.Array:
    if not isinstance(values, np.ndarray):
        return _from_objects(list(values), field)
    if values.ndim > 1:
        return _from_tensor(values, field)
    if values.dtype.kind in "OSUTV":  # Arrow would end a fixed-width string at its first zero byte
        if field is None and not len(values):
            return pa.array([], pa.binary())
        return _from_objects(values.tolist(), field)
    return pa.array(values.astype(values.dtype.newbyteorder("="), copy=False))


def _from_tensor(values: np.ndarray, field: AnyField) -> pa.Array:
    rows, size, *rest = values.shape
    items = _array(values.reshape(rows * size, *rest), field)
    hidden = None
    if np.ma.is_masked(values):
        hidden = pa.array(np.ma.getmaskarray(values).reshape(rows, -1).all(axis=1))
    if size == 0:
        return listed(np.zeros(rows, np.int64), items)
    return pa.FixedSizeListArray.from_arrays(items, size, mask=hidden)


def _from_objects(values: list[Any], field: AnyField) -> pa.Array:
    """From Python values: Arrow infers no maps, no uint64 and no rows of several dimensions."""
    kinds = set(map(type, values))
    if tensors := set(filter(_is_tensor_type, kinds)):
        values = [_from_foreign(value) if type(value) in tensors else value for value in values]
        kinds = set(map(type, values))
    if np.ndarray in kinds and any(type(row) is np.ndarray and not row.ndim for row in values):
        values = [row[()] if type(row) is np.ndarray else row for row in values]
        kinds = set(map(type, values))
    nulls = pa.array([value is None for value in values]) if type(None) in kinds else None
    kinds.discard(type(None))
    if not kinds or not all(issubclass(kind, (Mapping, *_SEQUENCES)) for kind in kinds):
        return _from_scalars(values, kinds)
    if field is not None and is_map(field):
        return _from_maps(values, field, nulls)
    if all(issubclass(kind, Mapping) for kind in kinds):
        return _from_dicts(values, field, nulls)
    if any(issubclass(kind, Mapping) for kind in kinds):
        raise TypeError("it mixes dicts and lists")
    rows: list[Any] = values if nulls is None else [() if row is None else row for row in values]
    counts = np.fromiter(map(len, rows), np.int64, len(rows))
    if kinds == {np.ndarray}:
        filled = [row for row in rows if len(row)] or [row for row in values if row is not None]
        if len({(row.dtype, row.shape[1:]) for row in filled}) == 1:
            return listed(counts, _array(np.concatenate(filled), field), nulls)
    return listed(counts, _from_objects(list(chain.from_iterable(rows)), field), nulls)


def _from_foreign(tensor: Any) -> Any:
    """TensorFlow gives a scalar string as bytes, of which NumPy would drop final zeros."""
    held = tensor.__array__() if hasattr(tensor, "__array__") else tensor
    return held if isinstance(held, bytes) else np.asarray(held)


def _is_tensor_type(kind: type) -> bool:
    return hasattr(kind, "__dlpack__") and not issubclass(kind, np.ndarray)


def _from_scalars(values: list[Any], kinds: set[type]) -> pa.Array:
    if kinds and all(issubclass(kind, str | bytes | bytearray | memoryview) for kind in kinds):
        text = all(issubclass(kind, str) for kind in kinds)
        return pa.array(values, pa.large_string() if text else pa.large_binary())
    # Arrow would take the first value's type, and cut off a time of day or nanoseconds to fit it.
    for time_type in (datetime.datetime, datetime.date, datetime.timedelta):
        if len({issubclass(kind, time_type) for kind in kinds}) > 1:
            raise TypeError(f"it mixes {time_type.__name__} and other values")
    if any(hasattr(kind, "asm8") for kind in kinds):  # pandas' Timestamp and Timedelta
        return _whole(pa.array(sys.modules["pandas"].Series(values), from_pandas=True))
    if len(kinds) > 1 and any(issubclass(kind, np.number) for kind in kinds):
        values = [value.item() if isinstance(value, np.number) else value for value in values]
    try:
        return _whole(pa.array(values))
    except OverflowError:
        if kinds != {int}:
            raise
        return pa.array(values, pa.uint64())


def _from_dicts(values: list[Any], field: AnyField, nulls: pa.Array | None) -> pa.Array:
    fields = fields_of(field.message_type) if field and field.message_type else {}
    names = list(dict.fromkeys(chain.from_iterable(filter(None, values))))
    if not names:
        return pa.array(values, pa.struct([]))
    arrays = [
        _from_objects([row.get(name) if row else None for row in values], fields.get(name))
        for name in names
    ]
    return pa.StructArray.from_arrays(arrays, names, mask=nulls)


def _from_maps(values: list[Any], field: AnyField, nulls: pa.Array | None) -> pa.Array:
    rows = [
        () if row is None else row.items() if isinstance(row, Mapping) else row for row in values
    ]
    entries = [
        entry if isinstance(entry, Mapping) else dict(zip(("key", "value"), entry, strict=True))
        for entry in chain.from_iterable(rows)
    ]
    counts = np.fromiter(map(len, rows), np.int64, len(rows))
    return listed(counts, _from_dicts(entries, field, None) if entries else pa.nulls(0), nulls)
