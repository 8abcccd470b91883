"""How a kernel's output becomes a batch: as one Arrow IPC message, which Arrow reads in place.

That takes one call whatever the number of columns, where `Array.from_buffers` takes several for
each. The message is a header, the same for all batches of a schema but for its numbers, and a body.
"""

from __future__ import annotations

import struct
import sys
from array import array
from itertools import repeat
from typing import NamedTuple

import pyarrow as pa

from pbstream.columns.decode import table_inline as arrays
from pbstream.core.errors import Error

if sys.byteorder != "little":
    raise Error("columns need a little-endian machine; read messages instead")

_METADATA_V5 = 4
_RECORD_BATCH = 3
_BUFFERS = {arrays.NULLS: 0, arrays.STRUCT: 1, arrays.BINARY: 3}  # the others have two


class Place(NamedTuple):
    """One array: its type, its position in the table, and the arrays inside it."""

    type: pa.DataType
    at: int
    children: list[Place]


def tabulate(kind: pa.DataType) -> tuple[array[int], Place]:
    """The rows for a column's arrays, and their positions among these rows."""
    table = array("q")

    def add(kind: pa.DataType, parent: int, width: int = 1, nullable: bool = True) -> Place:
        at = len(table)
        table.extend(_row(_layout_of(kind), at - parent, width, nullable))
        if isinstance(kind, pa.FixedSizeListType):
            return Place(kind, at, [add(kind.value_type, at, kind.list_size, nullable=False)])
        return Place(kind, at, [add(kind.field(n).type, at) for n in range(kind.num_fields)])

    return table, add(kind, 0)


def struct_row() -> array[int]:
    """The row of the batch itself, or of a column that is a struct and never null."""
    return _row(arrays.STRUCT, 0, 1, False)


def never_null(table: array[int], place: Place) -> None:
    """Let a value that is not put be zero or empty."""
    table[place.at + arrays.A_NULLABLE] = 0


class Layout:
    """What `arrays_inline.Arrays` needs for a schema, given the rows of a struct of its fields."""

    body_size_at = 5  # positions in the header, in 64-bit words
    rows_at = 9
    nodes_at = 11

    def __init__(self, schema: pa.Schema, table: array[int]) -> None:
        self.schema = schema
        self.spare = len(table)  # a row that takes the counts of what is checked but not written
        self.table = table + struct_row()
        layouts = table[arrays.A_ROW + arrays.A_LAYOUT :: arrays.A_ROW]
        self.array_count = len(layouts)
        self.header = _header(len(layouts), sum(map(_BUFFERS.get, layouts, repeat(2))))
        self.buffers_at = self.nodes_at + 2 * len(layouts) + 1


def _row(layout: int, parent: int, width: int, nullable: bool) -> array[int]:
    return array("q", (layout, parent, width, nullable) + (0,) * (arrays.A_ROW - 4))


def _layout_of(kind: pa.DataType) -> int:
    layout: int
    if isinstance(kind, pa.ListType | pa.MapType):
        layout = arrays.LIST
    elif isinstance(kind, pa.StructType | pa.FixedSizeListType):
        layout = arrays.STRUCT
    elif pa.types.is_binary(kind) or pa.types.is_string(kind):
        layout = arrays.BINARY
    elif pa.types.is_null(kind):
        layout = arrays.NULLS
    else:
        layout = {1: arrays.BITS, 32: arrays.WORDS32, 64: arrays.WORDS64}[kind.bit_width]
    return layout


def _header(nodes: int, buffers: int) -> array[int]:
    """The flatbuffer of a RecordBatch message (Arrow's Message.fbs), with zeros for its numbers."""
    flatbuffer = b"".join(
        [
            struct.pack("<I", 16),  # where the Message is
            struct.pack("<6H", 12, 24, 4, 6, 8, 16),  # where its four fields are
            struct.pack("<ihBxI4xq", 12, _METADATA_V5, _RECORD_BATCH, 32, 0),
            struct.pack("<5H6x", 10, 20, 8, 4, 16),  # where the RecordBatch's three fields are
            struct.pack("<iIqI", 16, 16, 0, 12 + 16 * nodes),
            struct.pack("<I", nodes) + bytes(16 * nodes),  # each a length and a null count
            struct.pack("<4xI", buffers) + bytes(16 * buffers),  # each an offset and a size
        ]
    )
    flatbuffer += bytes(-(len(flatbuffer) + 8) % 64)
    return array("q", struct.pack("<iI", -1, len(flatbuffer)) + flatbuffer)
