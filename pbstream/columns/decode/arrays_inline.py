# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""Writes the Arrow arrays of one batch into one buffer.

A kernel first counts what each array will hold. It calls `allocate` and `clear`, puts each value at
its index, in rising order, and calls `finish`. An index that is passed over is null, zero or empty.
Or it `guess`es from an earlier batch, counts as it writes, and calls `settle` before `finish`.
An array is known by its position in a table, whose rows `layout` makes from a schema.
"""

from array import array
from typing import Any

import cython
import pyarrow as pa

from pbstream.columns.decode.table_inline import (
    A_BYTES,
    A_LAYOUT,
    A_LENGTH,
    A_NEXT,
    A_NULLABLE,
    A_PARENT,
    A_PRESENT,
    A_ROW,
    A_SIZE,
    A_TOTAL,
    A_VALIDITY,
    A_VALUES,
    A_WIDTH,
    BINARY,
    BITS,
    LIST,
    NULLS,
    WORDS32,
    WORDS64,
)
from pbstream.wire.bytes_inline import copy_bytes

SPARE_ITEMS = cython.declare(cython.const[cython.int], 256)
MAX_OFFSET = cython.declare(cython.const[cython.longlong], 0x7FFFFFFF)
SHORT = cython.declare(cython.const[cython.int], 32)  # so many bytes are copied without a loop


def new_table(size: cython.Py_ssize_t) -> Any:
    """Zeros, and one to spare, so that even an empty table has an address."""
    return array("q", (0,)) * (size + 1)


@cython.cfunc
def table_pointer(view: cython.longlong[::1]) -> cython.p_longlong:
    """The caller keeps the table alive. Uncompiled, the table itself stands in for the pointer."""
    if cython.compiled:
        return cython.address(view[0])
    else:  # noqa: RET505 (Cython drops only a dead branch)
        return view


@cython.cfunc
def byte_pointer(view: cython.uchar[::1]) -> cython.p_uchar:
    if cython.compiled:
        return cython.address(view[0])
    else:  # noqa: RET505
        return view


@cython.final
@cython.cclass
class Arrays:
    layout: Any
    rows_of_table: Any
    buffer: Any
    table: cython.p_longlong
    table_end: cython.Py_ssize_t
    is_guess: cython.bint
    zeros_start: cython.Py_ssize_t
    zeros_end: cython.Py_ssize_t
    out8: cython.p_uchar
    out32: cython.p_uint
    out64: cython.p_ulonglong
    floats: cython.p_float
    doubles: cython.p_double

    def __init__(self, layout: Any) -> None:
        self.layout = layout
        self.rows_of_table = layout.table[:]
        self.table = table_pointer(self.rows_of_table)
        self.table_end = layout.spare
        self.is_guess = False

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def count(
        self, place: cython.Py_ssize_t, values: cython.Py_ssize_t, size: cython.Py_ssize_t
    ) -> cython.void:
        self.table[place + A_PRESENT] += values
        self.table[place + A_SIZE] += size

    @cython.cfunc
    def guess(self, earlier: Any, scale: cython.double) -> cython.void:
        """Expect somewhat more than the table of an earlier batch had, and a null anywhere."""
        before: cython.p_longlong = table_pointer(earlier)
        number: cython.Py_ssize_t
        self.is_guess = True
        for number in range(1, self.table_end // A_ROW):
            self.table[number * A_ROW + A_SIZE] = SPARE_ITEMS + cython.cast(
                cython.longlong, before[number * A_ROW + A_TOTAL] * scale * 1.2
            )

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def settle(self, nodes_at: cython.Py_ssize_t) -> cython.void:
        """Put in the header the lengths and null counts that the arrays turned out to have."""
        table: cython.p_longlong = self.table
        number: cython.Py_ssize_t
        place: cython.Py_ssize_t
        length: cython.Py_ssize_t
        for number in range(1, self.table_end // A_ROW):
            place = number * A_ROW
            table[place + A_SIZE] = table[place + A_TOTAL]
            length = table[place + A_LENGTH] = self.length_of(place)
            self.out64[nodes_at + 2 * number - 2] = length
            if table[place + A_NULLABLE]:
                self.out64[nodes_at + 2 * number - 1] = length - table[place + A_PRESENT]

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def length_of(self, place: cython.Py_ssize_t) -> cython.Py_ssize_t:
        table: cython.p_longlong = self.table
        parent: cython.Py_ssize_t = (
            place - table[place + A_PARENT] if table[place + A_PARENT] else 0
        )
        if table[parent + A_LAYOUT] == LIST:
            return table[parent + A_SIZE]
        return table[parent + A_LENGTH] * table[place + A_WIDTH]

    @cython.cfunc
    def allocate(self, rows: cython.Py_ssize_t) -> cython.bint:
        """Give every array its buffers, behind a header. False if 32-bit offsets are too few."""
        words = self.layout.header[:]
        header: cython.p_longlong = table_pointer(words)
        table: cython.p_longlong = self.table
        node: cython.Py_ssize_t = self.layout.nodes_at
        entry: cython.Py_ssize_t = self.layout.buffers_at
        body: cython.Py_ssize_t = len(words) * 8
        # Arrays that hold nothing share these zeros, so a feature that a block lacks is free.
        free: cython.Py_ssize_t = body + (rows + 1) * 8
        number: cython.Py_ssize_t
        place: cython.Py_ssize_t
        length: cython.Py_ssize_t
        nulls: cython.Py_ssize_t
        part: cython.int
        kind: cython.longlong
        size: cython.Py_ssize_t
        start: cython.Py_ssize_t
        self.zeros_start, self.zeros_end = body, free
        table[A_LENGTH] = rows
        for number in range(1, self.table_end // A_ROW):
            place = number * A_ROW
            kind = table[place + A_LAYOUT]
            length = self.length_of(place)
            if table[place + A_SIZE] > MAX_OFFSET:
                return False
            nulls = max(0, length - table[place + A_PRESENT]) if table[place + A_NULLABLE] else 0
            table[place + A_LENGTH] = length
            header[node], header[node + 1] = length, length if kind == NULLS else nulls
            node += 2
            for part in range(3 if kind == BINARY else min(kind, 2)):
                if part == 0:
                    size = (length + 7) // 8 if nulls else 0
                elif part == 2:
                    size = table[place + A_SIZE]
                else:
                    size = values_size(kind, length)
                start = body
                if (size or part == 2) and not self.is_shared(place):
                    start = (free + 15) // 16 * 16
                    free = start + size + (SHORT if part == 2 else 0)
                header[entry], header[entry + 1] = start - body, size
                entry += 2
                if part == 0:
                    table[place + A_VALIDITY] = start if size else 0
                elif part == 2:
                    table[place + A_BYTES] = start
                else:
                    table[place + A_VALUES] = start // item_size(kind)
        free = (free + 15) // 16 * 16
        header[self.layout.rows_at], header[self.layout.body_size_at] = rows, free - body
        self.buffer = pa.allocate_buffer(free)
        view: Any = memoryview(self.buffer).cast("B")
        view.cast("q")[: len(words)] = words
        self.out8 = byte_pointer(view)
        if cython.compiled:
            self.out32 = cython.cast(cython.p_uint, self.out8)
            self.out64 = cython.cast(cython.p_ulonglong, self.out8)
            self.floats = cython.cast(cython.p_float, self.out8)
            self.doubles = cython.cast(cython.p_double, self.out8)
        else:
            self.out32, self.out64, self.floats, self.doubles = map(view.cast, "IQfd")
        return True

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def clear(self) -> cython.void:
        """Zero the bitmaps, and the values of arrays that have gaps."""
        table: cython.p_longlong = self.table
        number: cython.Py_ssize_t
        place: cython.Py_ssize_t
        kind: cython.longlong
        length: cython.Py_ssize_t
        self.zero(self.zeros_start, self.zeros_end - self.zeros_start)
        for number in range(1, self.table_end // A_ROW):
            place = number * A_ROW
            kind, length = table[place + A_LAYOUT], table[place + A_LENGTH]
            if self.is_shared(place):
                continue
            if table[place + A_VALIDITY]:
                self.zero(table[place + A_VALIDITY], (length + 7) // 8)
            if kind == BITS or (WORDS32 <= kind <= WORDS64 and table[place + A_PRESENT] < length):
                self.zero(table[place + A_VALUES] * item_size(kind), values_size(kind, length))

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def is_shared(self, place: cython.Py_ssize_t) -> cython.bint:
        table: cython.p_longlong = self.table
        if self.is_guess or table[place + A_PRESENT]:
            return False
        return table[place + A_LENGTH] <= table[A_LENGTH]

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def zero(self, start: cython.Py_ssize_t, size: cython.Py_ssize_t) -> cython.void:
        out: cython.p_uchar = self.out8
        at: cython.Py_ssize_t
        for at in range(start, start + size):
            out[at] = 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def put_number(
        self, place: cython.Py_ssize_t, index: cython.Py_ssize_t, bits: cython.ulonglong
    ) -> cython.void:
        """Put a value that fits the array's width. For BITS, that is 0 or 1."""
        values: cython.Py_ssize_t = self.table[place + A_VALUES]
        if self.table[place + A_LAYOUT] == WORDS64:
            self.out64[values + index] = bits
        elif self.table[place + A_LAYOUT] == WORDS32:
            self.out32[values + index] = cython.cast(cython.uint, bits)
        else:
            self.out8[values + (index >> 3)] |= bits << (index & 7)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def finish(self) -> cython.void:
        """Write the offsets that follow each array's last value."""
        number: cython.Py_ssize_t
        place: cython.Py_ssize_t
        for number in range(1, self.table_end // A_ROW):
            place = number * A_ROW
            if self.table[place + A_LAYOUT] >= LIST and not self.is_shared(place):
                repeat_offset(self.table, self.out32, place, self.table[place + A_LENGTH])

    @cython.cfunc
    def batch(self) -> Any:
        return pa.ipc.read_record_batch(self.buffer, self.layout.schema)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def item_size(kind: cython.longlong) -> cython.Py_ssize_t:
    return 1 if kind == BITS else 8 if kind == WORDS64 else 4


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def values_size(kind: cython.longlong, length: cython.Py_ssize_t) -> cython.Py_ssize_t:
    return (length + 7) // 8 if kind == BITS else (length + (kind >= LIST)) * item_size(kind)


# What follows runs for every value, so it takes its pointers from the caller's registers.


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def mark(
    table: cython.p_longlong,
    out: cython.p_uchar,
    place: cython.Py_ssize_t,
    index: cython.Py_ssize_t,
) -> cython.void:
    """Say that the value at `index` is not null."""
    if table[place + A_VALIDITY]:
        out[table[place + A_VALIDITY] + (index >> 3)] |= 1 << (index & 7)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def extend(
    table: cython.p_longlong,
    out: cython.p_uint,
    place: cython.Py_ssize_t,
    index: cython.Py_ssize_t,
    size: cython.Py_ssize_t,
) -> cython.Py_ssize_t:
    """Add `size` items or bytes to the value at `index`, and return the first one's offset."""
    total: cython.Py_ssize_t = table[place + A_TOTAL]
    if table[place + A_NEXT] == index:
        out[table[place + A_VALUES] + index] = cython.cast(cython.uint, total)
    elif table[place + A_NEXT] < index:
        repeat_offset(table, out, place, index)
    table[place + A_NEXT] = index + 1
    table[place + A_TOTAL] = total + size
    return total


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def repeat_offset(
    table: cython.p_longlong, out: cython.p_uint, place: cython.Py_ssize_t, last: cython.Py_ssize_t
) -> cython.void:
    values: cython.Py_ssize_t = table[place + A_VALUES]
    total: cython.uint = cython.cast(cython.uint, table[place + A_TOTAL])
    at: cython.Py_ssize_t
    for at in range(values + table[place + A_NEXT], values + last + 1):
        out[at] = total


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def copy_padded(
    out: cython.p_uchar,
    at: cython.Py_ssize_t,
    data: cython.p_const_uchar,
    start: cython.Py_ssize_t,
    size: cython.Py_ssize_t,
    limit: cython.Py_ssize_t,
) -> cython.void:
    """Copy into a BINARY array, which has `SHORT` spare bytes. `data` is read up to `limit`."""
    held = cython.declare(cython.uchar[32])
    step: cython.int
    if not cython.compiled or size > SHORT or limit - start < SHORT:
        copy_long(out, at, data, start, size)
        return
    for step in range(SHORT):  # C compilers make two loads and two stores of these loops
        held[step] = data[start + step]
    for step in range(SHORT):
        out[at + step] = held[step]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def copy_long(
    out: cython.p_uchar,
    at: cython.Py_ssize_t,
    data: cython.p_const_uchar,
    start: cython.Py_ssize_t,
    size: cython.Py_ssize_t,
) -> cython.void:
    copy_bytes(out, at, data, start, size)
