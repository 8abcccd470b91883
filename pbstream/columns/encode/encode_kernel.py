# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""Arrow buffers to wire bytes.

A batch becomes a tree of nodes, each of which writes one row of one array. Records are written
back to front, so a length is known by the time its prefix is due and one pass is enough. It also
makes the bytes before the write position free to scribble on, which lets short values go out as
whole words.

The nodes take arrays whose values are already known to fit, but trust no offset.
"""

from array import array
from typing import Any

import cython
import pyarrow as pa

from pbstream.wire.bytes_inline import (
    copy_bytes,
    load32,
    load64,
    store32,
    store_varint,
    varint_size,
)

# What a node returns in place of a position. `min(at, NO_ROOM)` passes on an earlier failure.
NO_ROOM = cython.declare(cython.const[cython.int], -1)
BAD_OFFSETS = cython.declare(cython.const[cython.int], -2)


@cython.cfunc
def _bytes_of(buffer: Any, skip: cython.Py_ssize_t, size: cython.Py_ssize_t) -> cython.p_uchar:
    """`size` bytes of an Arrow buffer, from `skip` on. The caller keeps the buffer alive."""
    if size > 0 and (buffer is None or buffer.size - skip < size):
        raise ValueError("an Arrow buffer is shorter than its array")
    if cython.compiled:
        address: cython.size_t = 0 if buffer is None else buffer.address + skip
        return cython.cast(cython.p_uchar, address)
    else:  # noqa: RET505  # so that Cython drops the branch quietly
        return memoryview(buffer or b"").cast("B")[skip:]


# GCC joins byte accesses into one only if they are at constant distances from a pointer.
@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _offset(
    offsets: cython.p_const_uchar, wide: cython.bint, row: cython.Py_ssize_t
) -> cython.ulonglong:
    """Unsigned, so that a negative offset is too large."""
    if wide:
        return load64(offsets, 8 * row)
    return load32(offsets, 4 * row)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _put_word(out: cython.p_uchar, at: cython.Py_ssize_t, word: cython.ulonglong) -> cython.void:
    store32(out, at - 8, word)
    store32(out, at - 4, word >> 32)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _put_varint(
    out: cython.p_uchar, at: cython.Py_ssize_t, value: cython.ulonglong
) -> cython.Py_ssize_t:
    """Write a varint that ends at `at`. Up to four bytes there is no branch to mispredict."""
    size: cython.Py_ssize_t
    word: cython.ulonglong
    if value >> 28:
        at -= varint_size(value)
        store_varint(out, at, value)
        return at
    size = 1 + cython.cast(cython.int, value > 0x7F) + cython.cast(cython.int, value > 0x3FFF)
    size += cython.cast(cython.int, value > 0x1FFFFF)
    word = value & 0x3FFF | value << 2 & 0x3FFF0000
    word += word & 0x3F803F80
    store32(out, at - 4, word << 32 - 8 * size | 0x808080)
    return at - size


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _put_small(
    out: cython.p_uchar, at: cython.Py_ssize_t, value: cython.ulonglong
) -> cython.Py_ssize_t:
    """The same for tags and lengths, which are mostly one byte."""
    if value > 0x7F:
        return _put_varint(out, at, value)
    out[at - 1] = value & 0x7F
    return at - 1


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _put_head(
    out: cython.p_uchar, at: cython.Py_ssize_t, end: cython.Py_ssize_t, tag: cython.ulonglong
) -> cython.Py_ssize_t:
    """Put a tag and a length before the bytes from `at` to `end`."""
    size: cython.ulonglong = end - at
    if (size | tag) > 0x7F:
        return _put_small(out, _put_small(out, at, size), tag)
    out[at - 1] = size & 0x7F
    out[at - 2] = tag & 0x7F
    return at - 2


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _put_bytes(
    out: cython.p_uchar,
    at: cython.Py_ssize_t,
    data: cython.p_const_uchar,
    stop: cython.Py_ssize_t,
    size: cython.Py_ssize_t,
) -> cython.Py_ssize_t:
    """Copy the `size` bytes that end at `stop`. Up to seven bytes before them may go too."""
    done: cython.Py_ssize_t = 0
    if size > 64 or stop - size < 8:
        copy_bytes(out, at - size, data, stop - size, size)
    else:
        while done < size:
            _put_word(out, at - done, load64(data, stop - done - 8))
            done += 8
    return at - size


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _lacks_room(at: cython.Py_ssize_t, size: cython.Py_ssize_t) -> cython.bint:
    """Whether `size` bytes, two heads and the scribbling before them would pass the front."""
    return at - size < 48


@cython.cclass
class Node:
    """Writes nothing, for any of `length` rows. The others build on it."""

    length: cython.Py_ssize_t
    has_nulls: cython.bint
    validity: cython.p_const_uchar
    first_bit: cython.Py_ssize_t
    buffers: Any

    def __init__(self, length: int) -> None:
        self.length = length
        self.has_nulls = False

    @cython.cfunc
    def _follow(self, column: Any) -> None:
        """Take the length and the nulls of an Arrow array, and keep its buffers alive."""
        self.buffers = column.buffers()
        self.length = len(column)
        self.has_nulls = column.null_count > 0
        if self.has_nulls:
            self.first_bit = column.offset
            if column.null_count == self.length:  # the type `null` has no bitmap
                self.first_bit = 0
                self.buffers[0] = pa.py_buffer(bytes((self.length + 7) >> 3))
            self.validity = _bytes_of(self.buffers[0], 0, (self.first_bit + self.length + 7) >> 3)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write(
        self, row: cython.Py_ssize_t, out: cython.p_uchar, at: cython.Py_ssize_t
    ) -> cython.Py_ssize_t:
        """Write a row that is not null so that it ends at `at`, and return where it starts."""
        return at

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write_run(
        self,
        start: cython.Py_ssize_t,
        stop: cython.Py_ssize_t,
        out: cython.p_uchar,
        at: cython.Py_ssize_t,
    ) -> cython.Py_ssize_t:
        """The same for the elements of a repeated field."""
        while stop > start and at >= 0:
            stop -= 1
            at = self.write(stop, out, at)
        return at


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _has(node: Node, row: cython.Py_ssize_t) -> cython.bint:
    if not node.has_nulls:
        return True
    row += node.first_bit
    return node.validity[row >> 3] >> (row & 7) & 1


@cython.cclass
class Varints(Node):
    """A field from 64-bit integers. With `implicit`, zero is left out."""

    values: cython.p_const_uchar
    tag: cython.ulonglong
    implicit: cython.bint

    def __init__(self, column: Any, tag: int, implicit: bool = False) -> None:
        self._follow(column)
        self.values = _bytes_of(self.buffers[1], 8 * column.offset, 8 * self.length)
        self.tag = tag
        self.implicit = implicit

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write(
        self, row: cython.Py_ssize_t, out: cython.p_uchar, at: cython.Py_ssize_t
    ) -> cython.Py_ssize_t:
        value: cython.ulonglong = load64(self.values, 8 * row)
        if self.implicit and value == 0:
            return at
        if _lacks_room(at, 0):
            return NO_ROOM
        return _put_small(out, _put_varint(out, at, value), self.tag)


@cython.cclass
class PackedVarints(Varints):
    """The elements of a packed field of varints."""

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write_run(
        self,
        start: cython.Py_ssize_t,
        stop: cython.Py_ssize_t,
        out: cython.p_uchar,
        at: cython.Py_ssize_t,
    ) -> cython.Py_ssize_t:
        values: cython.p_const_uchar = self.values
        end: cython.Py_ssize_t = at
        first: cython.ulonglong
        second: cython.ulonglong
        third: cython.ulonglong
        fourth: cython.ulonglong
        while stop - start >= 4:
            if _lacks_room(at, 0):
                return NO_ROOM
            stop -= 4
            first = load64(values, 8 * stop)
            second = load64(values, 8 * stop + 8)
            third = load64(values, 8 * stop + 16)
            fourth = load64(values, 8 * stop + 24)
            if (first | second | third | fourth) <= 0x7F:  # masks, labels and the like
                at -= 4
                store32(out, at, first | second << 8 | third << 16 | fourth << 24)
            else:
                at = _put_varint(out, _put_varint(out, at, fourth), third)
                at = _put_varint(out, _put_varint(out, at, second), first)
        if _lacks_room(at, 30):
            return NO_ROOM
        while stop > start:
            stop -= 1
            at = _put_varint(out, at, load64(values, 8 * stop))
        return _put_head(out, at, end, self.tag) if at < end else at


@cython.cclass
class Fixed(Node):
    """A field from numbers of four or eight bytes. With `implicit`, zero bits are left out."""

    values: cython.p_const_uchar
    width: cython.Py_ssize_t
    tag: cython.ulonglong
    implicit: cython.bint

    def __init__(self, column: Any, tag: int, implicit: bool = False) -> None:
        self._follow(column)
        self.width = column.type.byte_width
        assert self.width in (4, 8)
        self.values = _bytes_of(
            self.buffers[1], self.width * column.offset, self.width * self.length
        )
        self.tag = tag
        self.implicit = implicit

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write(
        self, row: cython.Py_ssize_t, out: cython.p_uchar, at: cython.Py_ssize_t
    ) -> cython.Py_ssize_t:
        bits: cython.ulonglong
        if self.width == 8:
            bits = load64(self.values, 8 * row)
        else:
            bits = cython.cast(cython.ulonglong, load32(self.values, 4 * row)) << 32
        if self.implicit and bits == 0:
            return at
        if _lacks_room(at, 0):
            return NO_ROOM
        _put_word(out, at, bits)
        return _put_small(out, at - self.width, self.tag)


@cython.cclass
class PackedFixed(Fixed):
    """The elements of a packed field of fixed width."""

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write_run(
        self,
        start: cython.Py_ssize_t,
        stop: cython.Py_ssize_t,
        out: cython.p_uchar,
        at: cython.Py_ssize_t,
    ) -> cython.Py_ssize_t:
        size: cython.Py_ssize_t = (stop - start) * self.width
        if size == 0:
            return at
        if _lacks_room(at, size):
            return NO_ROOM
        return _put_head(
            out, _put_bytes(out, at, self.values, stop * self.width, size), at, self.tag
        )


@cython.cclass
class Strings(Node):
    """A field from strings or bytes; `wide` for 64-bit offsets. With no tag, the bare bytes."""

    offsets: cython.p_const_uchar
    wide: cython.bint
    data: cython.p_const_uchar
    size: cython.ulonglong
    tag: cython.ulonglong
    implicit: cython.bint

    def __init__(self, column: Any, wide: bool, tag: int, implicit: bool = False) -> None:
        self._follow(column)
        self.wide = wide
        self.offsets = _offsets_of(self, column, self.wide)
        self.size = 0 if self.buffers[2] is None else self.buffers[2].size
        self.data = _bytes_of(self.buffers[2], 0, self.size)
        self.tag = tag
        self.implicit = implicit

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write(
        self, row: cython.Py_ssize_t, out: cython.p_uchar, at: cython.Py_ssize_t
    ) -> cython.Py_ssize_t:
        start: cython.ulonglong = _offset(self.offsets, self.wide, row)
        stop: cython.ulonglong = _offset(self.offsets, self.wide, row + 1)
        if start > stop or stop > self.size:
            return BAD_OFFSETS
        if self.implicit and start == stop:
            return at
        if _lacks_room(at, stop - start):
            return NO_ROOM
        front: cython.Py_ssize_t = _put_bytes(out, at, self.data, stop, stop - start)
        return _put_head(out, front, at, self.tag) if self.tag else front


@cython.cfunc
def _offsets_of(node: Node, column: Any, wide: cython.bint) -> cython.p_const_uchar:
    width: cython.Py_ssize_t = 8 if wide else 4
    size: cython.Py_ssize_t = width * (node.length + 1) if node.length else 0
    return _bytes_of(node.buffers[1], width * column.offset, size)


@cython.cclass
class Repeated(Node):
    """A run of elements for each row, inside a message field if `tag` is given.

    `column` is a list array with offsets of `offset_width` bytes, and `elements` starts at its
    first offset (or with `from_zero`, at offset 0). Without `offset_width` it gives only the
    nulls, and every row has `stride`.
    """

    elements: Node
    offsets: cython.p_const_uchar
    offset_width: cython.Py_ssize_t
    base: cython.ulonglong
    stride: cython.Py_ssize_t
    tag: cython.ulonglong

    def __init__(
        self,
        column: Any,
        elements: Node,
        offset_width: int,
        stride: int,
        tag: int = 0,
        from_zero: bool = False,
    ) -> None:
        self._follow(column)
        self.elements = elements
        self.offset_width = offset_width
        self.stride = stride
        self.tag = tag
        if offset_width and self.length:
            self.offsets = _offsets_of(self, column, offset_width == 8)
            self.base = 0 if from_zero else _offset(self.offsets, offset_width == 8, 0)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write(
        self, row: cython.Py_ssize_t, out: cython.p_uchar, at: cython.Py_ssize_t
    ) -> cython.Py_ssize_t:
        end: cython.Py_ssize_t = at
        start: cython.ulonglong = row * self.stride
        stop: cython.ulonglong = start + self.stride
        if self.offset_width:
            start = _offset(self.offsets, self.offset_width == 8, row)
            stop = _offset(self.offsets, self.offset_width == 8, row + 1)
            if start < self.base or stop < start:
                return BAD_OFFSETS
            start -= self.base
            stop -= self.base
        if stop > cython.cast(cython.ulonglong, self.elements.length):
            return BAD_OFFSETS
        at = self.elements.write_run(start, stop, out, at)
        if self.tag == 0:
            return at
        if _lacks_room(at, 0):
            return min(at, NO_ROOM)
        return _put_head(out, at, end, self.tag)


@cython.cclass
class Submessage(Node):
    """A message field around `body`, or a group if `end_tag` is given.

    It is null where the array `column` is, if there is one. With `implicit`, an empty message is
    left out.
    """

    body: Node
    tag: cython.ulonglong
    end_tag: cython.ulonglong
    implicit: cython.bint

    def __init__(
        self, column: Any, body: Node, tag: int, end_tag: int = 0, implicit: bool = False
    ) -> None:
        Node.__init__(self, body.length)
        if column is not None:
            self._follow(column)
            assert self.length == body.length
        self.body = body
        self.tag = tag
        self.end_tag = end_tag
        self.implicit = implicit

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write(
        self, row: cython.Py_ssize_t, out: cython.p_uchar, at: cython.Py_ssize_t
    ) -> cython.Py_ssize_t:
        end: cython.Py_ssize_t = at
        if self.end_tag:
            if _lacks_room(at, 0):
                return NO_ROOM
            at = _put_small(out, at, self.end_tag)
        if _has(self.body, row):
            at = self.body.write(row, out, at)
        if _lacks_room(at, 0):
            return min(at, NO_ROOM)
        if self.end_tag:
            return _put_small(out, at, self.tag)
        return at if self.implicit and at == end else _put_head(out, at, end, self.tag)


@cython.cclass
class Entry(Node):
    """An entry of a map in field 1, whose key is constant and whose value is a message."""

    body: Node
    padded_key: bytes
    key: cython.p_const_uchar
    key_size: cython.Py_ssize_t

    def __init__(self, key: bytes, body: Node) -> None:
        self.length = body.length
        self.has_nulls = body.has_nulls
        if body.has_nulls:
            self.validity = body.validity
            self.first_bit = body.first_bit
        self.body = body
        self.padded_key = bytes(8) + key
        self.key = self.padded_key
        self.key_size = len(key)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write(
        self, row: cython.Py_ssize_t, out: cython.p_uchar, at: cython.Py_ssize_t
    ) -> cython.Py_ssize_t:
        end: cython.Py_ssize_t = at
        size: cython.Py_ssize_t = self.key_size
        at = self.body.write(row, out, at)
        if _lacks_room(at, size):
            return min(at, NO_ROOM)
        at = _put_head(out, at, end, 0x12)
        at = _put_head(out, _put_bytes(out, at, self.key, 8 + size, size), at, 0x0A)
        return _put_head(out, at, end, 0x0A)


@cython.cclass
class Pair(Node):
    """Two nodes in turn. It is null where both are, so a tree of pairs skips sparse columns."""

    first: Node
    second: Node

    def __init__(self, first: Node, second: Node) -> None:
        assert first.length == second.length
        self.first = first
        self.second = second
        self.length = first.length
        self.has_nulls = first.has_nulls and second.has_nulls
        if self.has_nulls:
            either: bytearray = bytearray((self.length + 7) >> 3)
            _add_validity(either, first)
            _add_validity(either, second)
            self.buffers = either
            self.validity = either
            self.first_bit = 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write(
        self, row: cython.Py_ssize_t, out: cython.p_uchar, at: cython.Py_ssize_t
    ) -> cython.Py_ssize_t:
        if _has(self.second, row):
            at = self.second.write(row, out, at)
        if at >= 0 and _has(self.first, row):
            return self.first.write(row, out, at)
        return at


@cython.cfunc
def _add_validity(out: cython.p_uchar, node: Node) -> None:
    bits: cython.p_const_uchar = node.validity
    first: cython.Py_ssize_t = node.first_bit >> 3
    shift: cython.int = node.first_bit & 7
    index: cython.Py_ssize_t
    for index in range((node.length + 7) >> 3):
        out[index] |= bits[first + index] >> shift
    if shift:
        for index in range((shift + node.length - 1) >> 3):
            out[index] |= bits[first + index + 1] << 8 - shift & 0xFF


def list_extent(column: Any, wide: cython.bint) -> tuple[int, int] | None:
    """Where a list array's rows start and stop in its values. None if a null row covers any."""
    node: Node = Node(0)
    node._follow(column)
    if node.length == 0:
        return 0, 0
    offsets: cython.p_const_uchar = _offsets_of(node, column, wide)
    row: cython.Py_ssize_t = 0
    while node.has_nulls and row < node.length:
        if row + 16 <= node.length and _offset(offsets, wide, row) == _offset(
            offsets, wide, row + 16
        ):
            row += 16
        elif _offset(offsets, wide, row) == _offset(offsets, wide, row + 1) or _has(node, row):
            row += 1
        else:
            return None
    return _offset(offsets, wide, 0), _offset(offsets, wide, node.length)


def sequence(nodes: list[Node], length: int) -> Node:
    """The nodes in turn. Without the GIL a list cannot be walked, but a tree can."""
    if len(nodes) < 2:
        return nodes[0] if nodes else Node(length)
    half = len(nodes) // 2
    return Pair(sequence(nodes[:half], length), sequence(nodes[half:], length))


def write_records(root: Node, size_guess: int) -> "tuple[bytes, array[int]]":
    """Each row as a record: their bytes, and where each starts and then where the last ends."""
    edges = array("q", (0,)) * (root.length + 1)
    from_end: cython.longlong[::1] = edges
    row: cython.Py_ssize_t = root.length
    room: cython.Py_ssize_t = size_guess + 256
    pieces: list[Any] = []
    while row:
        scratch = pa.allocate_buffer(room)  # not cleared, so room that goes unused costs nothing
        out: cython.p_uchar = _bytes_of(scratch, 0, room)
        at: cython.Py_ssize_t = room
        start: cython.Py_ssize_t = 0
        with cython.nogil:
            while row:
                start = root.write(row - 1, out, at) if _has(root, row - 1) else at
                if start < 0:
                    break
                row -= 1
                from_end[row] = from_end[row + 1] + at - start
                at = start
        if start == BAD_OFFSETS:
            raise ValueError("an Arrow array's offsets are out of order or out of range")
        if at < room:
            pieces.append(memoryview(scratch)[at:])
        room *= 2
    total: cython.longlong = from_end[0]
    for row in range(root.length + 1):
        from_end[row] = total - from_end[row]
    return b"".join(reversed(pieces)), edges
