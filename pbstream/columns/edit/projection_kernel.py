# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""Cut fields out of records, and join records, without parsing more than the way there.

A *level* is a message that is walked; a *rule* says what to do with one field number at one level.
Fields that are kept whole are copied unread. Output is never longer than input, so a submessage is
written behind room for its old length prefix, and moved up if the new prefix is shorter.
"""

from array import array
from typing import Any

import cython

from pbstream.columns.edit.names_inline import ENTRY_TAG, Names, entry_key
from pbstream.core.block import Block
from pbstream.wire.bytes_inline import copy_bytes, store_varint
from pbstream.wire.wire_inline import (
    DELIMITED,
    END_GROUP,
    MALFORMED,
    MAX_DEPTH,
    START_GROUP,
    read_span,
    read_tag,
    skip_field,
)

# A rule's action. To `FILTER` is to keep or cut an entry of a map by its string key.
PASS = cython.declare(cython.const[cython.int], 0)
NAMED = cython.declare(cython.const[cython.int], 1)
ENTER = cython.declare(cython.const[cython.int], 2)
ENTER_GROUP = cython.declare(cython.const[cython.int], 3)
# A field that the type lacks: kept whole if it is no message, and removed if cutting empties it.
ENTER_FOREIGN = cython.declare(cython.const[cython.int], 4)
FILTER = cython.declare(cython.const[cython.int], 5)
FILTER_NAMED = cython.declare(cython.const[cython.int], 6)  # every key counts as named
ACTIONS = {
    "pass": PASS,
    "named": NAMED,
    "enter": ENTER,
    "group": ENTER_GROUP,
    "enter_foreign": ENTER_FOREIGN,
    "filter": FILTER,
    "filter_named": FILTER_NAMED,
}

# The columns of the rule table, which is sorted by its key, `level << 32 | field number`.
KEY = cython.declare(cython.const[cython.int], 0)
ACTION = cython.declare(cython.const[cython.int], 1)
TARGET = cython.declare(cython.const[cython.int], 2)  # the level entered, or the map filtered
REPEATED = cython.declare(cython.const[cython.int], 3)
ONEOF = cython.declare(cython.const[cython.int], 4)  # a number below the count of rules, or -1
RULE_SIZE = cython.declare(cython.const[cython.int], 5)


@cython.final
@cython.cclass
class Cutter:
    """One pass over one block.

    Args:
        rules: The rule table, flat.
        keep_named: Whether what is named stays and the rest goes, or the reverse.
        names: The keys for `FILTER`, as `Names` takes them.
        seen: Gets a mark for each key that a record has.
    """

    rules: cython.const[cython.longlong][::1]
    keep_named: cython.bint
    names: Names
    data: cython.p_const_uchar
    out: cython.p_uchar
    # For each oneof: the message in which a member was last met, and which one it was.
    members: cython.longlong[::1]
    messages: cython.longlong
    switched: cython.bint

    def __init__(self, rules: Any, keep_named: bool, names: Any, seen: bytearray) -> None:
        self.rules = rules
        self.keep_named = keep_named
        self.names = Names(names, seen)
        self.members = array("q", (0, 0)) * (len(rules) // RULE_SIZE)
        self.messages = 0

    def cut(self, block: Any) -> "tuple[bytes, array[int], list[int], list[int]]":
        """Cut the records of a `Block`.

        Returns the new bytes, the records' edges, the malformed rows (left empty), and the rows in
        which a oneof switches member: there, cutting the winner would bring the loser back.
        """
        data: bytes = block.data
        starts: cython.const[cython.longlong][::1] = block.starts
        ends: cython.const[cython.longlong][::1] = block.ends
        result: bytearray = bytearray(block.payload_size)
        edges = array("q", (0,)) * (len(starts) + 1)
        edge: cython.longlong[::1] = edges
        malformed: list[int] = []
        switching: list[int] = []
        row: cython.Py_ssize_t
        after: cython.Py_ssize_t
        to: cython.Py_ssize_t = 0
        self.data = data
        self.out = result
        with cython.nogil:
            for row in range(len(starts)):
                self.switched = False
                self.messages += 1
                after, to = self._message(starts[row], ends[row], edge[row], 0, 0, 0, self.messages)
                edge[row + 1] = edge[row] if after < 0 else to
                if after < 0 or self.switched:
                    with cython.gil:
                        (malformed if after < 0 else switching).append(row)
        return bytes(memoryview(result)[: edge[len(starts)]]), edges, malformed, switching

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _message(
        self,
        at: cython.Py_ssize_t,
        end: cython.Py_ssize_t,
        to: cython.Py_ssize_t,
        level: cython.longlong,
        end_tag: cython.uint,
        depth: cython.int,
        message: cython.longlong,
    ) -> tuple[cython.Py_ssize_t, cython.Py_ssize_t]:
        """Copy what stays of a message, or of a group with its `end_tag`.

        Returns the positions after it in the input (negative if malformed) and in the output.
        """
        data: cython.p_const_uchar = self.data
        kept: cython.Py_ssize_t = at  # where the bytes start that stay and are yet to be copied
        field: cython.Py_ssize_t
        start: cython.Py_ssize_t
        tag: cython.uint
        last_tag: cython.uint = 0
        rule: cython.Py_ssize_t = -1
        action: cython.longlong = PASS
        named: cython.bint
        size: cython.Py_ssize_t
        if depth > MAX_DEPTH:
            return MALFORMED, to
        while at < end:
            field = at
            at, tag = read_tag(data, at, end)
            if at < 0:
                return MALFORMED, to
            if tag == end_tag:
                return at, copy_bytes(self.out, to, data, kept, at - kept)
            if tag != last_tag:
                last_tag = tag
                rule = self._rule(level << 32 | tag >> 3)
                action = PASS if rule < 0 else self.rules[rule + ACTION]
                if rule >= 0 and self.rules[rule + ONEOF] >= 0:
                    self._meet(rule, message)
            if (action == ENTER and tag & 7 == DELIMITED) or (
                action == ENTER_GROUP and tag & 7 == START_GROUP
            ):
                to = copy_bytes(self.out, to, data, kept, at - kept)
                at, to = self._enter(at, end, to, rule, tag, depth + 1, message)
                kept = at
            elif action == ENTER_FOREIGN and tag & 7 == DELIMITED:
                to = copy_bytes(self.out, to, data, kept, field - kept)
                start = copy_bytes(self.out, to, data, field, at - field)
                kept, size = self._enter(at, end, start, rule, tag, depth + 1, message)
                if kept < 0:
                    kept = field
                elif size > start + 1 or kept == at + 1:
                    to = size
                at = skip_field(data, at, end, tag, depth)
            else:
                named = action == NAMED
                if action >= FILTER and tag & 7 == DELIMITED:
                    start, at = read_span(data, at, end)
                    start, size = entry_key(data, start, at, depth + 1)
                    if start < 0:
                        return MALFORMED, to
                    named = self.names.matches(data, start, size, self.rules[rule + TARGET])
                    named = named or action == FILTER_NAMED
                else:
                    at = skip_field(data, at, end, tag, depth)
                if named != self.keep_named:
                    if field > kept:
                        to = copy_bytes(self.out, to, data, kept, field - kept)
                    kept = at
                if action == FILTER and tag == ENTRY_TAG and at >= 0:
                    start = self.names.past_others(data, at, end)
                    if self.keep_named and start > at:
                        to = copy_bytes(self.out, to, data, kept, at - kept)
                        kept = start
                    at = start
            if at < 0:
                return MALFORMED, to
        if end_tag:
            return MALFORMED, to
        return at, copy_bytes(self.out, to, data, kept, at - kept)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _enter(
        self,
        at: cython.Py_ssize_t,
        end: cython.Py_ssize_t,
        to: cython.Py_ssize_t,
        rule: cython.Py_ssize_t,
        tag: cython.uint,
        depth: cython.int,
        message: cython.longlong,
    ) -> tuple[cython.Py_ssize_t, cython.Py_ssize_t]:
        """The same for a submessage whose tag has been read and copied."""
        level: cython.longlong = self.rules[rule + TARGET]
        start: cython.Py_ssize_t
        body: cython.Py_ssize_t
        stop: cython.Py_ssize_t
        if self.rules[rule + REPEATED]:  # a singular one merges with its earlier parts
            self.messages += 1
            message = self.messages
        if tag & 7 == START_GROUP:
            return self._message(at, end, to, level, tag - START_GROUP + END_GROUP, depth, message)
        start, end = read_span(self.data, at, end)
        if start < 0:
            return MALFORMED, to
        body = to + start - at
        at, stop = self._message(start, end, body, level, 0, depth, message)
        if at < 0:
            return MALFORMED, to
        to = store_varint(self.out, to, stop - body)
        if to < body:
            stop = copy_bytes(self.out, to, self.out, body, stop - body)
        return at, stop

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _rule(self, key: cython.longlong) -> cython.Py_ssize_t:
        """Where the rule with this key starts, or -1."""
        low: cython.Py_ssize_t = 0
        high: cython.Py_ssize_t = len(self.rules) // RULE_SIZE
        middle: cython.Py_ssize_t
        while low < high:
            middle = (low + high) >> 1
            if self.rules[middle * RULE_SIZE + KEY] == key:
                return middle * RULE_SIZE
            if self.rules[middle * RULE_SIZE + KEY] < key:
                low = middle + 1
            else:
                high = middle
        return -1

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _meet(self, rule: cython.Py_ssize_t, message: cython.longlong) -> cython.void:
        slot: cython.longlong = 2 * self.rules[rule + ONEOF]
        if self.members[slot] == message and self.members[slot + 1] != rule:
            self.switched = True
        self.members[slot] = message
        self.members[slot + 1] = rule


@cython.final
@cython.cclass
class _Side:
    """One of the two blocks that are joined."""

    owner: bytes
    data: cython.p_const_uchar
    starts: cython.const[cython.longlong][::1]
    ends: cython.const[cython.longlong][::1]
    fused: cython.const[cython.longlong][::1]
    found: cython.bint

    def __init__(self, block: Any, fused: Any) -> None:
        self.owner = block.data
        self.data = self.owner
        self.starts = block.starts
        self.ends = block.ends
        self.fused = fused

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def gather(
        self,
        row: cython.Py_ssize_t,
        wanted: cython.longlong,
        out: cython.p_uchar,
        to: cython.Py_ssize_t,
        copying: cython.bint,
    ) -> cython.Py_ssize_t:
        """Gather the bodies of the fields tagged `wanted`, or for 0 the fields that are not fused.

        Returns the position after them, and sets `found`.
        """
        at: cython.Py_ssize_t = self.starts[row]
        end: cython.Py_ssize_t = self.ends[row]
        start: cython.Py_ssize_t
        index: cython.Py_ssize_t
        fused_tag: cython.longlong
        tag: cython.uint
        self.found = False
        while 0 <= at < end:
            start = at
            at, tag = read_tag(self.data, at, end)
            fused_tag = 0
            for index in range(len(self.fused)):
                if self.fused[index] == tag:
                    fused_tag = tag
            if fused_tag:
                start, at = read_span(self.data, at, end)
            elif at >= 0:
                at = skip_field(self.data, at, end, tag, 0)
            if fused_tag == wanted and at >= 0:
                self.found = True
                if copying:
                    copy_bytes(out, to, self.data, start, at - start)
                to += at - start
        return to


def join(first: Block, second: Block, fused: Any) -> Block:
    """Merge the well-formed records of two blocks, row by row. They keep the first's origin.

    To protobuf that is concatenation. But not every parser merges a submessage that comes twice,
    so those whose tags are in `fused` are written once.
    """
    assert len(first) == len(second)
    left: _Side = _Side(first, fused)
    right: _Side = _Side(second, fused)
    # A fused length prefix can be a byte longer than either part's, but a tag is saved then.
    result: bytearray = bytearray(first.payload_size + second.payload_size)
    out: cython.p_uchar = result
    edges = array("q", (0,)) * (len(first) + 1)
    edge: cython.longlong[::1] = edges
    row: cython.Py_ssize_t
    index: cython.Py_ssize_t
    tag: cython.longlong
    size: cython.Py_ssize_t
    to: cython.Py_ssize_t = 0
    with cython.nogil:
        for row in range(len(left.starts)):
            for index in range(len(left.fused)):
                tag = left.fused[index]
                size = right.gather(row, tag, out, left.gather(row, tag, out, 0, False), False)
                if left.found or right.found:
                    to = store_varint(out, store_varint(out, to, tag), size)
                    to = right.gather(row, tag, out, left.gather(row, tag, out, to, True), True)
            to = right.gather(row, 0, out, left.gather(row, 0, out, to, True), True)
            edge[row + 1] = to
    return Block(bytes(memoryview(result)[:to]), edges[: len(first)], edges[1:], first.origin)
