# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""Find the records that may hold unknown fields, by walking the wire against a table of tags.

The table is an open-addressing hash table of (key, action) pairs. A key is a scope (the number
of a message type or a closed enum) in the high half and a tag or an enum value in the low half.
An action is one of the constants below in the low byte, and a scope above it.

The walk errs on the side of suspicion: malformed bytes and groups are left to the runtime.
"""

from array import array

import cython

from pbstream.wire.wire_inline import (
    LOW_BITS,
    MAX_DEPTH,
    read_span,
    read_tag,
    read_varint,
    skip_field,
    wrap64,
)

ABSENT = cython.declare(cython.const[cython.int], 0)
PLAIN = cython.declare(cython.const[cython.int], 1)
MESSAGE = cython.declare(cython.const[cython.int], 2)
ENUM = cython.declare(cython.const[cython.int], 3)
PACKED_ENUM = cython.declare(cython.const[cython.int], 4)
GROUP = cython.declare(cython.const[cython.int], 5)
SCATTER = cython.declare(cython.const[cython.ulonglong], 0x2545F4914F6CDD1D)

ACTIONS = {
    "plain": PLAIN,
    "message": MESSAGE,
    "enum": ENUM,
    "packed enum": PACKED_ENUM,
    "group": GROUP,
}


@cython.final
@cython.cclass
class Walk:
    """One pass over a block. It counts the fields that are not themselves known messages."""

    table: cython.const[cython.ulonglong][::1]
    mask: cython.Py_ssize_t
    known: cython.Py_ssize_t
    unknown: cython.Py_ssize_t
    doubts: cython.Py_ssize_t

    def __init__(self, table: object) -> None:
        self.table = table
        self.mask = len(self.table) - 2
        self.known = self.unknown = self.doubts = 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def slot(self, scope: cython.ulonglong, low: cython.ulonglong) -> cython.Py_ssize_t:
        """Where a key is, or would go."""
        key: cython.ulonglong = scope << 32 | low & LOW_BITS
        at: cython.Py_ssize_t = wrap64(key * SCATTER) >> 32 & self.mask
        while self.table[at] != key and self.table[at + 1] != ABSENT:
            at = at + 2 & self.mask
        return at

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def message(
        self,
        data: cython.p_const_uchar,
        at: cython.Py_ssize_t,
        end: cython.Py_ssize_t,
        scope: cython.ulonglong,
        depth: cython.int,
    ) -> cython.void:
        tag: cython.uint
        action: cython.ulonglong
        start: cython.Py_ssize_t
        while 0 <= at < end:
            start, tag = read_tag(data, at, end)
            if start < 0:
                break
            action = self.table[self.slot(scope, tag) + 1]
            if action & 0xFF == MESSAGE and depth < MAX_DEPTH:
                start, at = read_span(data, start, end)
                self.message(data, start, at, action >> 8, depth + 1)
                continue
            at = skip_field(data, start, end, tag, depth)
            if action == PLAIN:
                self.known += 1
            elif action == ABSENT:
                self.unknown += 1
            elif action & 0xFF == ENUM:
                self.enum_values(data, start, at, action >> 8)
            elif action & 0xFF == PACKED_ENUM:
                self.enum_values(data, read_span(data, start, end)[0], at, action >> 8)
            else:
                self.known += 1
                self.doubts += 1
        self.doubts += at != end

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def enum_values(
        self,
        data: cython.p_const_uchar,
        at: cython.Py_ssize_t,
        end: cython.Py_ssize_t,
        scope: cython.ulonglong,
    ) -> cython.void:
        value: cython.ulonglong
        while 0 <= at < end:
            at, value = read_varint(data, at, end)
            if self.table[self.slot(scope, value) + 1] == ABSENT:
                self.unknown += 1
                return
        self.known += 1


def build_table(entries: list[tuple[int, int, str, int]]) -> object:
    """The table for entries of (scope, tag or enum value, name of the action, its scope)."""
    table = array("Q", [0]) * (8 << len(entries).bit_length())
    walk: Walk = Walk(table)
    for scope, low, action, target in entries:
        at = walk.slot(scope, low & LOW_BITS)
        table[at] = scope << 32 | low & LOW_BITS
        table[at + 1] = target << 8 | ACTIONS[action]
    return table


def scan(
    table: object,
    buffer: bytes,
    starts: cython.const[cython.longlong][::1],
    ends: cython.const[cython.longlong][::1],
) -> tuple[list[int], int, int]:
    """The suspect rows, and the counts of known and unknown fields. Records are of scope 0."""
    walk: Walk = Walk(table)
    data: cython.p_const_uchar = buffer
    rows = array("q", [0]) * len(starts)
    suspects: cython.longlong[::1] = rows
    count: cython.Py_ssize_t = 0
    row: cython.Py_ssize_t
    before: cython.Py_ssize_t
    total: cython.Py_ssize_t = len(starts)
    with cython.nogil:
        for row in range(total):
            before = walk.unknown + walk.doubts
            walk.message(data, starts[row], ends[row], 0, 0)
            if walk.unknown + walk.doubts != before:
                suspects[count] = row
                count += 1
    return rows[:count].tolist(), walk.known, walk.unknown
