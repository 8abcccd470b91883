# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""Renames features and fills in absent ones, without parsing their values.

Records can grow, so each is walked twice: to measure it, and then to write it.
"""

from array import array
from typing import Any

import cython

from pbstream.columns.edit.names_inline import KEY_TAG, VALUE_TAG, Names, entry_key
from pbstream.wire.bytes_inline import copy_bytes, store_varint, varint_size
from pbstream.wire.wire_inline import DELIMITED, MALFORMED, read_span, read_tag, skip_field

# The columns of the edit table, which has a row for each name.
E_ACTION = cython.declare(cython.const[cython.int], 0)
E_START = cython.declare(cython.const[cython.int], 1)  # in `texts`: a new key, or a whole entry
E_SIZE = cython.declare(cython.const[cython.int], 2)
E_DETAIL = cython.declare(cython.const[cython.int], 3)  # see the actions
E_ROW = cython.declare(cython.const[cython.int], 4)

KEEP = cython.declare(cython.const[cython.int], 0)  # a new name; its detail is its own index
RENAME = cython.declare(cython.const[cython.int], 1)  # its detail is the index of the new name
FILL = cython.declare(cython.const[cython.int], 2)  # its detail is the kind required, or 0 for any
ACTIONS = {"keep": KEEP, "rename": RENAME, "fill": FILL}

NO_HOLDER = cython.declare(cython.const[cython.int], -2)
LISTS = cython.declare(cython.const[cython.int], 2)


@cython.final
@cython.cclass
class Rewriter:
    """One pass over one block.

    Args:
        names: The argument of `Names`.
        edits: The edit table, flat.
        texts: The bytes that it points into.
        holders: 1 for Examples, and 2 for SequenceExamples.
        seen: Gets a mark for each name that a record has.
    """

    names: Names
    edits: cython.const[cython.longlong][::1]
    owner: bytes
    texts: cython.p_const_uchar
    holders: cython.Py_ssize_t
    data: cython.p_const_uchar
    out: cython.p_uchar
    writing: cython.bint
    # For each name: the visit in which an entry last had it, and that entry's own index.
    taken: cython.longlong[::1]
    visit: cython.longlong
    changed: cython.bint
    culprit: cython.Py_ssize_t

    def __init__(self, names: Any, edits: Any, texts: bytes, holders: int, seen: bytearray) -> None:
        self.names = Names(names, seen)
        self.edits = edits
        self.owner = texts
        self.texts = texts
        self.holders = holders
        self.taken = array("q", (0, 0)) * (len(edits) // E_ROW)
        self.visit = 0

    def rewrite(self, block: Any) -> "tuple[bytes | None, array[int], dict[int, int]]":
        """The new bytes (None if no record changes), the records' edges, and the failed rows.

        A failed row is left empty. It maps to the index of the name at fault, or -1 if malformed.
        """
        data: bytes = block.data
        starts: cython.const[cython.longlong][::1] = block.starts
        ends: cython.const[cython.longlong][::1] = block.ends
        edges = array("q", (0,)) * (len(starts) + 1)
        edge: cython.longlong[::1] = edges
        sizes: cython.longlong[::1] = array("q", (0, 0)) * len(starts)
        failed: dict[int, int] = {}
        row: cython.Py_ssize_t
        holder: cython.Py_ssize_t
        size: cython.Py_ssize_t
        to: cython.Py_ssize_t
        self.data = data
        self.writing = self.changed = False
        with cython.nogil:
            for row in range(len(starts)):
                self.culprit = -1
                to = self._others(starts[row], ends[row], edge[row], self.holders)
                for holder in range(self.holders):
                    size = self._map(starts[row], ends[row], holder + 1, 0) if to >= 0 else to
                    sizes[2 * row + holder] = size
                    if size == MALFORMED:
                        to = MALFORMED
                    elif size != NO_HOLDER:
                        to += 1 + varint_size(size) + size
                edge[row + 1] = edge[row] if to < 0 else to
                if to < 0:
                    with cython.gil:
                        failed[row] = self.culprit
        if not self.changed:
            return None, edges, failed
        result: bytearray = bytearray(edge[len(starts)])
        self.out = result
        self.writing = True
        with cython.nogil:
            for row in range(len(starts)):
                to = edge[row]
                if to == edge[row + 1]:
                    continue
                for holder in range(self.holders):
                    if sizes[2 * row + holder] != NO_HOLDER:
                        to = self._head(to, (holder + 1) << 3 | DELIMITED, sizes[2 * row + holder])
                        to = self._map(starts[row], ends[row], holder + 1, to)
                self._others(starts[row], ends[row], to, self.holders)
        return bytes(result), edges, failed

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _others(
        self,
        at: cython.Py_ssize_t,
        end: cython.Py_ssize_t,
        to: cython.Py_ssize_t,
        last: cython.Py_ssize_t,
    ) -> cython.Py_ssize_t:
        """Check a message's fields, and put all but the delimited ones numbered up to `last`."""
        tag: cython.uint
        field: cython.Py_ssize_t
        while at < end:
            field = at
            at, tag = read_tag(self.data, at, end)
            if at >= 0:
                at = skip_field(self.data, at, end, tag, 0)
            if at < 0:
                return MALFORMED
            if tag & 7 != DELIMITED or tag >> 3 > last:
                to = self._put(to, self.data, field, at - field)
        return to

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _map(
        self,
        at: cython.Py_ssize_t,
        end: cython.Py_ssize_t,
        holder: cython.Py_ssize_t,
        to: cython.Py_ssize_t,
    ) -> cython.Py_ssize_t:
        """Put the entries of every occurrence of a holder, and then those that it lacks."""
        tag: cython.uint
        start: cython.Py_ssize_t
        index: cython.Py_ssize_t
        edit: cython.Py_ssize_t
        found: cython.bint = False
        self.visit += 1
        while at < end and to >= 0:
            at, tag = read_tag(self.data, at, end)
            if tag == holder << 3 | DELIMITED:
                start, at = read_span(self.data, at, end)
                to, found = self._entries(start, at, holder, to), True
            else:
                at = skip_field(self.data, at, end, tag, 0)
        if to < 0:
            return MALFORMED
        for index in range(len(self.edits) // E_ROW):
            edit = index * E_ROW
            if (
                self.edits[edit + E_ACTION] == FILL
                and self.names.table[3 * index] == holder
                and self.taken[2 * index] != self.visit
            ):
                to = self._put(
                    to, self.texts, self.edits[edit + E_START], self.edits[edit + E_SIZE]
                )
                self.changed = found = True
        return to if found else NO_HOLDER

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _entries(
        self,
        at: cython.Py_ssize_t,
        end: cython.Py_ssize_t,
        holder: cython.Py_ssize_t,
        to: cython.Py_ssize_t,
    ) -> cython.Py_ssize_t:
        tag: cython.uint
        field: cython.Py_ssize_t
        start: cython.Py_ssize_t
        key: cython.Py_ssize_t
        size: cython.Py_ssize_t
        index: cython.Py_ssize_t
        detail: cython.longlong
        kind: cython.longlong
        kept: cython.Py_ssize_t = at  # where the bytes start that stay and are yet to be put
        while at < end:
            field = at
            at, tag = read_tag(self.data, at, end)
            if tag != KEY_TAG:
                at = skip_field(self.data, at, end, tag, 1) if at >= 0 else at
                if at < 0:
                    return MALFORMED
                continue
            start, at = read_span(self.data, at, end)
            key, size = entry_key(self.data, start, at, 2)
            if key < 0:
                return MALFORMED
            index = self.names.find(self.data, key, size, holder)
            if index < 0:
                continue
            detail = self.edits[index * E_ROW + E_DETAIL]
            if self.edits[index * E_ROW + E_ACTION] == FILL:
                kind = 1 if holder == LISTS else self._kind(start, at)
                if kind and detail and kind != detail:
                    self.culprit = index
                    return MALFORMED
                self.taken[2 * index] = self.visit if kind else 0
                if not kind:
                    to, kept = self._put(to, self.data, kept, field - kept), at
                continue
            if self.taken[2 * detail] == self.visit and self.taken[2 * detail + 1] != index:
                self.culprit = detail
                return MALFORMED
            self.taken[2 * detail], self.taken[2 * detail + 1] = self.visit, index
            if self.edits[index * E_ROW + E_ACTION] == RENAME:
                to, kept = self._put(to, self.data, kept, field - kept), at
                to = self._renamed(start, at, index * E_ROW, to)
        return self._put(to, self.data, kept, at - kept)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _renamed(
        self,
        start: cython.Py_ssize_t,
        end: cython.Py_ssize_t,
        edit: cython.Py_ssize_t,
        to: cython.Py_ssize_t,
    ) -> cython.Py_ssize_t:
        """Put a well-formed entry under its new key."""
        size: cython.Py_ssize_t = self.edits[edit + E_SIZE]
        writing: cython.bint = self.writing
        self.changed, self.writing = True, False
        total: cython.Py_ssize_t = self._others(start, end, self._head(0, KEY_TAG, size) + size, 1)
        self.writing = writing
        to = self._head(self._head(to, KEY_TAG, total), KEY_TAG, size)
        to = self._put(to, self.texts, self.edits[edit + E_START], size)
        return self._others(start, end, to, 1)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _kind(self, at: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.longlong:
        """The field number of the list in a well-formed entry's Feature, or 0 if it has none."""
        tag: cython.uint
        inner: cython.Py_ssize_t
        kind: cython.longlong = 0
        while at < end:
            at, tag = read_tag(self.data, at, end)
            if tag != VALUE_TAG:
                at = skip_field(self.data, at, end, tag, 2)
                continue
            inner, at = read_span(self.data, at, end)
            while 0 <= inner < at:
                inner, tag = read_tag(self.data, inner, at)
                if inner >= 0:
                    inner = skip_field(self.data, inner, at, tag, 3)
                if tag & 7 == DELIMITED and tag >> 3 <= 3:
                    kind = tag >> 3
        return kind

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _head(
        self, to: cython.Py_ssize_t, tag: cython.Py_ssize_t, size: cython.Py_ssize_t
    ) -> cython.Py_ssize_t:
        """Put a tag of one byte, and a length."""
        if self.writing:
            return store_varint(self.out, store_varint(self.out, to, tag), size)
        return to + 1 + varint_size(size)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _put(
        self,
        to: cython.Py_ssize_t,
        data: cython.p_const_uchar,
        start: cython.Py_ssize_t,
        size: cython.Py_ssize_t,
    ) -> cython.Py_ssize_t:
        return copy_bytes(self.out, to, data, start, size) if self.writing else to + size
