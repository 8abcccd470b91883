"""Joins Parquet files of one row group each, so that several threads can encode one file.

pyarrow encodes a file on one thread, and cannot move a row group. So the pages are copied here, and
the offsets in the footer are moved. The footer is a Thrift struct in the compact protocol; its
field numbers are those of `parquet.thrift`.
"""

from __future__ import annotations

from typing import IO, TypeAlias

from pbstream.framing.varint_kernel import varint, varint_at

MAGIC = b"PAR1"

_BYTE, _I16, _I64, _DOUBLE, _BINARY, _LIST, _STRUCT = 3, 4, 6, 7, 8, 9, 12
_MAX_ORDINAL = 2**15 - 1
# Paths of field numbers from FileMetaData, through RowGroup, ColumnChunk and ColumnMetaData.
_NUM_ROWS, _ROW_GROUPS, _ORDINAL = (3,), (4,), (4, 7)
_OFFSETS = {(4, 5), (4, 1, 2), (4, 1, 3, 9), (4, 1, 3, 10), (4, 1, 3, 11)}
_CHANGED = {_NUM_ROWS, _ROW_GROUPS, _ORDINAL, *_OFFSETS}

_Path: TypeAlias = tuple[int, ...]
_Values: TypeAlias = list[tuple[_Path, slice]]


class Joiner:
    """Writes a file that has the first file's schema and metadata, and every file's row group."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._size = len(MAGIC)
        self._first: tuple[bytes, slice, slice] | None = None  # a footer, its rows and its groups
        self._groups: list[bytes] = []
        self._rows = 0

    def add(self, whole: memoryview) -> None:
        """Take a file with no page index or Bloom filter. One with no rows adds no group."""
        start = len(whole) - 8 - int.from_bytes(whole[-8:-4], "little")
        footer = bytes(whole[start:-8])
        values: _Values = []
        _skip(footer, 0, _STRUCT, (), values)
        (_, rows), *numbers, (_, groups) = values
        if not self._first:
            self._first = footer, rows, groups
            self._file.write(MAGIC)
        if count := varint_at(footer, rows.start)[1] >> 1:
            self._groups.append(self._moved(footer, groups, numbers))
            self._file.write(whole[len(MAGIC) : start])
            self._size += start - len(MAGIC)
            self._rows += count

    def finish(self) -> None:
        assert self._first is not None
        (first, rows, groups), count = self._first, len(self._groups)
        head = bytes([min(count, 15) << 4 | _STRUCT]) + (varint(count) if count >= 15 else b"")
        pieces = [first[: rows.start], varint(self._rows << 1), first[rows.stop : groups.start]]
        pieces += [head, *self._groups, first[groups.stop :]]
        for piece in (*pieces, sum(map(len, pieces)).to_bytes(4, "little"), MAGIC):
            self._file.write(piece)

    def _moved(self, footer: bytes, groups: slice, numbers: _Values) -> bytes:
        kept, count, _ = _list_head(footer, groups.start)
        assert count == 1
        pieces = []
        for path, place in numbers:
            value = varint_at(footer, place.start)[1] >> 1
            if path == _ORDINAL:
                value = min(len(self._groups), _MAX_ORDINAL)
            elif value:  # 0 stands for no offset
                value += self._size - len(MAGIC)
            pieces += [footer[kept : place.start], varint(value << 1)]
            kept = place.stop
        return b"".join([*pieces, footer[kept : groups.stop]])


def _skip(data: bytes, at: int, kind: int, path: _Path, values: _Values) -> int:
    """The position after a value. The fields in it that change are added to `values` as they end.

    A bool field has no value, and Parquet has no maps.
    """
    if _I16 <= kind <= _I64:
        return varint_at(data, at)[0]
    if kind == _BINARY:
        return sum(varint_at(data, at))
    if kind == _STRUCT:
        number = 0
        while header := data[at]:
            start, number = at + 1, number + (header >> 4)
            if header < 16:
                start, number = varint_at(data, start)
                number >>= 1
            at = _skip(data, start, header & 15, inner := (*path, number), values)
            if inner in _CHANGED:
                values.append((inner, slice(start, at)))
        return at + 1
    if kind == _LIST:
        at, count, kind = _list_head(data, at)
        for _ in range(count):
            at = _skip(data, at, max(kind, _BYTE), path, values)
        return at
    return at + {1: 0, 2: 0, _BYTE: 1, _DOUBLE: 8}[kind]


def _list_head(data: bytes, at: int) -> tuple[int, int, int]:
    """Where a list's items start, how many there are, and their type."""
    count, kind = divmod(data[at], 16)
    return (*varint_at(data, at + 1), kind) if count == 15 else (at + 1, count, kind)
