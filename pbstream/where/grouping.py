"""Which rows have equal keys."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pbstream.where import buffers
from pbstream.where.buffers import Integers, Mask
from pbstream.where.hashing import hash_spans


class Groups(NamedTuple):
    """Each row's group, and each group's first row. Groups are numbered as they first occur."""

    numbers: Integers
    firsts: Integers


def grouped(keys: Sequence[pa.Array]) -> Groups:
    """Rows are together if all their keys are equal, or null in both. There is at least one row."""
    numbers = _numbered(keys[0])
    for key in keys[1:]:
        numbers = _numbered(buffers.number_array(numbers * len(key) + _numbered(key)))
    return Groups(numbers, np.flatnonzero(np.diff(np.maximum.accumulate(numbers), prepend=-1)))


def rows_by_group(numbers: Integers, count: int) -> tuple[Integers, list[int]]:
    """The rows in the order of their groups, and where each group starts, then the last's end."""
    small = numbers.astype(np.min_scalar_type(count))  # NumPy sorts these by radix
    sizes = np.bincount(numbers, minlength=count)
    return np.argsort(small, kind="stable"), [0, *np.cumsum(sizes).tolist()]


def rows_by_label(labels: pa.Array) -> Iterator[tuple[str, Integers]]:
    """Each label in a binary array, as it first occurs, and the rows that have it."""
    numbers, firsts = grouped([labels])
    rows, edges = rows_by_group(numbers, len(firsts))
    for number, label in enumerate(labels.take(buffers.number_array(firsts)).to_pylist()):
        yield label.decode(), rows[edges[number] : edges[number + 1]]


def unknown_rows(keys: Sequence[pa.Array]) -> Mask:
    """Where any of the keys is null."""
    unknown = np.zeros(len(keys[0]), np.bool_)
    for key in keys:
        if key.null_count == len(key):
            unknown[:] = True
        elif (known := buffers.validity(key)) is not None:
            unknown |= ~known
    return unknown


def words_of(key: pa.Array) -> Any:
    """A uint64 for each value, which is the same for equal values even of different types."""
    if key.type == pa.large_binary():
        edges = buffers.edges(key)
        return hash_spans(buffers.text_bytes(key), edges[:-1], edges[1:]).view(np.uint64)
    if (numbers := buffers.numbers(key)) is None:
        numbers = np.array([float(value or 0) for value in key.to_pylist()])
    floats = numbers.astype(np.float64) + 0.0  # zero and NaN have several forms
    return np.where(np.isnan(floats), np.nan, floats).view(np.uint64)


def _numbered(key: pa.Array) -> Integers:
    if key.null_count == len(key):
        return np.zeros(len(key), np.int64)
    if pa.types.is_floating(key.type):  # Arrow would compare their bits. This NaN is no value's.
        key = buffers.number_array(np.where(unknown_rows([key]), ~np.uint64(0), words_of(key)))
    indices = buffers.numbers(pc.dictionary_encode(key, null_encoding="encode").indices)
    return np.asarray(indices, np.int64)
