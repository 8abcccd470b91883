"""The hash behind `hash(...)`. People split data by it, so its values must never change."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from pbstream.core.errors import Error
from pbstream.where import buffers, where_kernel
from pbstream.where.buffers import Integers
from pbstream.where.values import INT64_END, Part, Scope, Value, entries

Hashable: TypeAlias = int | float | str | bytes
_NAN_BITS = np.uint64(0x7FF8000000000000)
_WORD = 8


def stable_hash(value: Hashable | Sequence[Hashable]) -> int:
    """What `hash(field)` gives in a `where` expression: the same on every machine and release.

    It is the low 63 bits of XXH64, with seed 0, of bytes, of text as UTF-8, of a whole number as
    eight little-endian bytes, or of any other number as a little-endian double. A sequence of one
    value hashes as that value, and a longer one as its values' hashes, eight bytes each.
    """
    if isinstance(value, str):
        value = value.encode()
    if isinstance(value, bytes | bytearray):
        bounds = np.array([0, len(value)], np.int64)
        return int(hash_spans(memoryview(value or b"\0"), bounds[:1], bounds[1:])[0])
    if isinstance(value, int | np.integer | np.bool_):
        if not -INT64_END <= int(value) < 2 * INT64_END:
            raise Error("stable_hash takes integers of up to 64 bits; pass a larger one as text")
        return stable_hash((int(value) % 2**64).to_bytes(_WORD, "little"))
    if isinstance(value, float | np.floating):
        return stable_hash(_words(np.array([value])).tobytes())
    if not isinstance(value, Sequence | np.ndarray) or not len(value):
        raise Error(
            "stable_hash takes a number, text, bytes or a sequence of one or more of them, "
            f"not {value!r:.60}"
        )
    hashes = [stable_hash(item) for item in value]
    return hashes[0] if len(hashes) == 1 else stable_hash(np.array(hashes, "<i8").tobytes())


def hash_spans(data: memoryview, starts: Integers, ends: Integers) -> Integers:
    hashes = np.empty(len(starts), np.int64)
    where_kernel.hash_spans(data, starts.data, ends.data, hashes.data)
    return hashes


def _words(numbers: Any) -> Any:
    """Eight bytes for each number, the same for an integer and the float that equals it."""
    if numbers.dtype.kind != "f":
        return numbers.astype("<u8")
    numbers = numbers.astype(np.float64)
    whole = (numbers == np.floor(numbers)) & (numbers >= -(2.0**63)) & (numbers < 2.0**64)
    sizes = np.abs(np.where(whole, numbers, 0)).astype(np.uint64)
    bits = np.where(np.isnan(numbers), _NAN_BITS, numbers.view(np.uint64))
    return np.where(whole, np.where(numbers < 0, -sizes, sizes), bits).astype("<u8")


def _hash_words(numbers: Any, starts: Integers, ends: Integers) -> Integers:
    return hash_spans(_words(numbers).view(np.uint8).data, starts * _WORD, ends * _WORD)


def hash_values(value: Value) -> Value:
    """The hash of each number or byte string."""
    results = []
    for part in value:
        if part.is_number:
            starts = np.arange(len(part.valid))
            hashes = _hash_words(np.broadcast_to(part.values, len(starts)), starts, starts + 1)
        else:
            edges = buffers.edges(part.values)
            data = buffers.text_bytes(part.values)
            hashes = part.by_row(hash_spans(data, edges[:-1], edges[1:]))
        results.append(Part(hashes, None, part.valid))
    return results


def hash_lists(value: Value) -> Value:
    """The hash of each list; unknown for an empty one."""
    results = []
    for part in value:
        items, edges = part.values.values, buffers.edges(part.values)
        sizes = np.diff(edges)
        for each, _, _ in hash_values(entries(items, None, np.ones(len(items), np.bool_))):
            hashes = each.take(edges[:-1], mode="clip")
            if sizes.max() > 1:
                hashes = np.where(sizes > 1, _hash_words(each, edges[:-1], edges[1:]), hashes)
            results.append(Part(part.by_row(hashes), None, part.valid & part.by_row(sizes > 0)))
    return results


def hash_together(scope: Scope, *hashes: Value) -> Value:
    """The hash of a sequence, from the hashes of its values."""
    if len(hashes) == 1:
        return hashes[0]
    valid = scope.live
    table = np.zeros((len(valid), len(hashes)), np.int64)
    for column, value in zip(table.T, hashes, strict=True):
        valid = valid & scope.known(value)
        for part in value:
            np.copyto(column, part.values, where=part.valid)
    starts = np.arange(len(valid)) * len(hashes)
    return [Part(_hash_words(table.ravel(), starts, starts + len(hashes)), None, valid)]
