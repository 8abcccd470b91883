"""Joins Parquet files of one row group each, so that several threads can encode one file.

pyarrow encodes a file on one thread, and cannot move a row group. So the pages are copied here, and
the offsets in the footer are moved. The footer is a Thrift struct in the compact protocol; its
field numbers are those of `parquet.thrift`.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import IO, NamedTuple

MAGIC = b"PAR1"

_BYTE, _I16, _I64, _DOUBLE, _BINARY, _LIST, _STRUCT = 3, 4, 6, 7, 8, 9, 12
_NUM_ROWS, _ROW_GROUPS = 3, 4  # in FileMetaData
_MAX_ORDINAL = 2**15 - 1
# Paths of field numbers from a RowGroup.
_ORDINAL = (7,)
_OFFSETS = {(5,), (1, 2), (1, 3, 9), (1, 3, 10), (1, 3, 11)}
_HOLDERS = {(1,), (1, 3)}  # the ColumnChunks, and their ColumnMetaData


class _Field(NamedTuple):
    number: int
    start: int  # of its value
    end: int


class Joiner:
    """Writes a file that has the first file's schema and metadata, and every file's row group."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._size = len(MAGIC)
        self._first_footer = b""
        self._groups: list[bytes] = []
        self._rows = 0

    def add(self, whole: memoryview) -> None:
        """Take a file with no page index or Bloom filter. One with no rows adds no group."""
        start = len(whole) - 8 - int.from_bytes(whole[-8:-4], "little")
        footer = bytes(whole[start:-8])
        if not self._first_footer:
            self._first_footer = footer
            self._file.write(MAGIC)
        rows, groups = _rows_and_groups(footer)
        if count := _varint(footer, rows.start)[1] >> 1:
            self._groups.append(self._moved(footer, groups))
            self._file.write(whole[len(MAGIC) : start])
            self._size += start - len(MAGIC)
            self._rows += count

    def finish(self) -> None:
        first, count = self._first_footer, len(self._groups)
        rows, groups = _rows_and_groups(first)
        head = bytes([min(count, 15) << 4 | _STRUCT]) + (_encoded(count) if count >= 15 else b"")
        pieces = [first[: rows.start], _encoded(self._rows << 1), first[rows.end : groups.start]]
        pieces += [head, *self._groups, first[groups.end :]]
        for piece in (*pieces, sum(map(len, pieces)).to_bytes(4, "little"), MAGIC):
            self._file.write(piece)

    def _moved(self, footer: bytes, groups: _Field) -> bytes:
        numbers: list[tuple[tuple[int, ...], int, int]] = []
        kept, count, _ = _list_head(footer, groups.start)
        assert count == 1
        _skip(footer, kept, _STRUCT, (), numbers)
        pieces = []
        for path, start, end in numbers:
            value = _varint(footer, start)[1] >> 1
            if path == _ORDINAL:
                value = min(len(self._groups), _MAX_ORDINAL)
            elif value:  # 0 stands for no offset
                value += self._size - len(MAGIC)
            pieces += [footer[kept:start], _encoded(value << 1)]
            kept = end
        return b"".join([*pieces, footer[kept : groups.end]])


def _rows_and_groups(footer: bytes) -> tuple[_Field, _Field]:
    fields = {}
    for field in _fields(footer, 0, None, []):
        fields[field.number] = field
        if field.number == _ROW_GROUPS:
            break
    return fields[_NUM_ROWS], fields[_ROW_GROUPS]


def _fields(
    data: bytes,
    at: int,
    path: tuple[int, ...] | None,
    numbers: list[tuple[tuple[int, ...], int, int]],
) -> Iterator[_Field]:
    """The fields of a struct. Under a `path`, those to be changed are added to `numbers`."""
    number = 0
    while header := data[at]:
        at, number = at + 1, number + (header >> 4)
        if header < 16:
            at, number = _varint(data, at)
            number >>= 1
        inner = None if path is None else (*path, number)
        end = _skip(data, at, header & 15, inner if inner in _HOLDERS else None, numbers)
        if inner and (inner in _OFFSETS or inner == _ORDINAL):
            numbers.append((inner, at, end))
        yield _Field(number, at, at := end)


def _skip(
    data: bytes,
    at: int,
    kind: int,
    path: tuple[int, ...] | None,
    numbers: list[tuple[tuple[int, ...], int, int]],
) -> int:
    """The position after a value. A bool field has none, and Parquet has no maps."""
    if _I16 <= kind <= _I64:
        while data[at] > 127:
            at += 1
        return at + 1
    if kind == _BINARY:
        return sum(_varint(data, at))
    if kind == _STRUCT:
        for field in _fields(data, at, path, numbers):
            at = field.end
        return at + 1
    if kind == _LIST:
        at, count, kind = _list_head(data, at)
        for _ in range(count):
            at = _skip(data, at, max(kind, _BYTE), path, numbers)
        return at
    return at + {1: 0, 2: 0, _BYTE: 1, _DOUBLE: 8}[kind]


def _list_head(data: bytes, at: int) -> tuple[int, int, int]:
    """Where a list's items start, how many there are, and their type."""
    count, kind = divmod(data[at], 16)
    return (*_varint(data, at + 1), kind) if count == 15 else (at + 1, count, kind)


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] > 127:
        value |= (data[at] & 127) << shift
        at, shift = at + 1, shift + 7
    return at + 1, value | data[at] << shift


def _encoded(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _encoded(value >> 7)
