# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""Looks up the keys of features on the wire, among names that `naming.NameTable` has packed."""

from typing import Any

import cython

from pbstream.wire.wire_inline import DELIMITED, MALFORMED, read_span, read_tag, skip_field, wrap64

ENTRY_TAG = cython.declare(cython.const[cython.int], 0x0A)
KEY_TAG = cython.declare(cython.const[cython.int], 0x0A)
VALUE_TAG = cython.declare(cython.const[cython.int], 0x12)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def signature(
    data: cython.p_const_uchar, key: cython.Py_ssize_t, size: cython.Py_ssize_t
) -> cython.int:
    """A number below 64 for a key that is not empty."""
    return (11 * size + 3 * data[key] + data[key + size - 1]) & 63


@cython.final
@cython.cclass
class Names:
    """The table has for each name its map, its length and its start in the joined bytes.

    Whole names come first, sorted in that order, and then prefixes. `seen` marks those matched.
    """

    owner: bytes
    text: cython.p_const_uchar
    table: cython.const[cython.longlong][::1]
    whole: cython.Py_ssize_t
    seen: bytearray
    marks: cython.p_uchar
    signatures: cython.ulonglong  # a bit is set for each that a matching key could have

    def __init__(self, packed: Any, seen: bytearray) -> None:
        self.owner, self.table, self.whole = packed
        self.text = self.owner
        self.seen = seen
        self.marks = self.seen
        one: cython.ulonglong = 1
        self.signatures = wrap64(~(one - 1)) if self.whole < len(self.seen) else 0
        for index in range(self.whole):
            size, start = self.table[3 * index + 1], self.table[3 * index + 2]
            if size:
                self.signatures |= one << signature(self.text, start, size)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def past_others(
        self, data: cython.p_const_uchar, at: cython.Py_ssize_t, end: cython.Py_ssize_t
    ) -> cython.Py_ssize_t:
        """The position after a map's next entries, while they are short and plainly unnamed."""
        size: cython.Py_ssize_t
        key: cython.Py_ssize_t
        while end - at > 6 and data[at] == ENTRY_TAG and data[at + 2] == KEY_TAG:
            size, key = data[at + 1], data[at + 3]
            if size >= 0x80 or size > end - at - 2 or not 0 < key <= size - 4:
                break
            if data[at + key + 4] != VALUE_TAG or data[at + key + 5] != size - key - 4:
                break
            if self.signatures >> signature(data, at + 4, key) & 1:
                break
            at += size + 2
        return at

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def find(
        self,
        data: cython.p_const_uchar,
        key: cython.Py_ssize_t,
        size: cython.Py_ssize_t,
        which_map: cython.longlong,
    ) -> cython.Py_ssize_t:
        """The index of the whole name that equals a key, or -1."""
        low: cython.Py_ssize_t = 0
        high: cython.Py_ssize_t = self.whole
        middle: cython.Py_ssize_t
        order: cython.longlong
        while low < high:
            middle = (low + high) >> 1
            order = self.table[3 * middle] - which_map
            if order == 0:
                order = self.table[3 * middle + 1] - size
            if order == 0:
                order = self.order_of(middle, data, key)
            if order == 0:
                self.marks[middle] = 1
                return middle
            if order < 0:
                low = middle + 1
            else:
                high = middle
        return -1

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def matches(
        self,
        data: cython.p_const_uchar,
        key: cython.Py_ssize_t,
        size: cython.Py_ssize_t,
        which_map: cython.longlong,
    ) -> cython.bint:
        """Whether a key is one of the names, or starts with one of the prefixes."""
        found: cython.bint = self.find(data, key, size, which_map) >= 0
        index: cython.Py_ssize_t
        for index in range(self.whole, len(self.table) // 3):
            if (
                self.table[3 * index] == which_map
                and self.table[3 * index + 1] <= size
                and self.order_of(index, data, key) == 0
            ):
                self.marks[index] = 1
                found = True
        return found

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def order_of(
        self, index: cython.Py_ssize_t, data: cython.p_const_uchar, key: cython.Py_ssize_t
    ) -> cython.longlong:
        """A name against as many bytes at `key`: negative if it sorts first, and 0 if equal."""
        name: cython.longlong = self.table[3 * index + 2]
        step: cython.Py_ssize_t
        for step in range(self.table[3 * index + 1]):
            if self.text[name + step] != data[key + step]:
                return self.text[name + step] - data[key + step]
        return 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def entry_key(
    data: cython.p_const_uchar, at: cython.Py_ssize_t, end: cython.Py_ssize_t, depth: cython.int
) -> tuple[cython.Py_ssize_t, cython.Py_ssize_t]:
    """Where a map entry's key starts, and its size. The start is negative if it is malformed."""
    tag: cython.uint
    key: cython.Py_ssize_t = 0
    key_end: cython.Py_ssize_t = 0
    if 0 <= at < end - 3 and data[at] == KEY_TAG and data[at + 1] < 0x80:  # the usual short entry
        size: cython.Py_ssize_t = data[at + 1]
        left: cython.Py_ssize_t = end - at - size - 4
        if 0 <= left < 0x80 and data[at + size + 2] == VALUE_TAG and data[at + size + 3] == left:
            return at + 2, size
    while 0 <= at < end:
        at, tag = read_tag(data, at, end)
        if tag == KEY_TAG:
            key, key_end = read_span(data, at, end)
            at = key_end
        elif tag & 7 == DELIMITED:
            at = read_span(data, at, end)[1]
        elif at >= 0:
            at = skip_field(data, at, end, tag, depth)
    return MALFORMED if at < 0 else key, key_end - key
