# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""Transposed chunks, whose fields lie in buffers by their tags.

A state machine puts the records together again, from the last byte to the first. Each state writes
a tag and a value from its buffer; a stream of transition bytes says which state is next. Malformed
bytes are a `ValueError`.
"""

from array import array
from typing import Any

import cython

from pbstream.wire.bytes_inline import copy_bytes, store_varint, varint_size
from pbstream.wire.wire_inline import (
    DELIMITED,
    FIXED32,
    FIXED64,
    VARINT,
    read_span,
    read_varint,
)

# Tags below 8 are no field's.
NO_OP = cython.declare(cython.const[cython.int], 0)
NOT_PROTOBUF = cython.declare(cython.const[cython.int], 1)
SUBMESSAGE_START = cython.declare(cython.const[cython.int], 2)
RECORD_START = cython.declare(cython.const[cython.int], 3)
FIRST_FIELD = cython.declare(cython.const[cython.int], 8)
SUBMESSAGE_END = cython.declare(cython.const[cython.int], 6)  # a wire type
FIRST_INLINE = cython.declare(cython.const[cython.int], 10)  # subtypes from here on are values
DEEPEST = cython.declare(cython.const[cython.int], 1000)


@cython.final
@cython.cclass
class Machine:
    """The header of a chunk. `bucket_sizes` are the stored sizes of the parts that follow it."""

    bucket_sizes = cython.declare(object, visibility="readonly")
    _header: bytes
    _at: cython.Py_ssize_t
    _first: cython.Py_ssize_t
    _buffer_edges: cython.longlong[::1]
    _tags: cython.longlong[::1]
    _successors: cython.longlong[::1]  # the count of states is added where no transition is read
    _subtypes: cython.longlong[::1]
    _buffers: cython.longlong[::1]

    def __init__(self, header: bytes) -> None:
        state: cython.Py_ssize_t
        self._header, self._at = header, 0
        buckets, buffers = self._number(len(header)), self._number(len(header))
        self.bucket_sizes = self._numbers(buckets, 2**48)
        self._buffer_edges = array("q", (0,)) + self._numbers(buffers, 2**32)
        for state in range(buffers):
            self._buffer_edges[state + 1] += self._buffer_edges[state]
        states: cython.Py_ssize_t = self._number(len(header))
        self._tags = self._numbers(states, 2**32)
        self._successors = self._numbers(states, 2 * states)
        self._subtypes, self._buffers = array("q", (0,)) * states, array("q", (-1,)) * states
        for state in range(states):
            tag: cython.longlong = self._tags[state]
            if RECORD_START < tag < FIRST_FIELD or tag & 7 > SUBMESSAGE_END:
                raise ValueError("a tag in it is malformed")
            if tag >= FIRST_FIELD and tag & 7 == VARINT:
                if self._at == len(header) or header[self._at] >= FIRST_INLINE + 0x80:
                    raise ValueError("a subtype in it is malformed")
                self._subtypes[state] = header[self._at]
                self._at += 1
        for state in range(states):
            if _has_buffer(self._tags[state], self._subtypes[state]):
                self._buffers[state] = self._number(buffers)
        self._first = self._number(states)

    @cython.cfunc
    def _number(self, bound: cython.ulonglong) -> cython.longlong:
        value: cython.ulonglong
        self._at, value = read_varint(self._header, self._at, len(self._header))
        if self._at < 0 or value >= bound:
            raise ValueError("its table of states is malformed")
        return value

    @cython.cfunc
    def _numbers(self, count: cython.Py_ssize_t, bound: cython.ulonglong) -> Any:
        return array("q", [self._number(bound) for _ in range(count)])

    def records(
        self, data: bytes, transitions: bytes, count: int, size: int, is_trusted: bool
    ) -> tuple[bytes, Any]:
        """The records end to end, and their edges. `data` is the buckets, joined.

        Unless `size` is trusted, the machine first runs without writing, to see that it is true.
        """
        if self._buffer_edges[len(self._buffer_edges) - 1] != len(data):
            raise ValueError("its buffers do not fill its buckets")
        edges = array("q", (size,)) * (count + 1)
        if not is_trusted:
            self._checked_run(bytearray(), data, transitions, edges)
        out = bytearray(size)
        self._checked_run(out, data, transitions, edges)
        return bytes(out), edges

    @cython.cfunc
    def _checked_run(
        self, result: bytearray, data: bytes, transitions: bytes, edges: cython.longlong[::1]
    ) -> Any:
        cursors: cython.longlong[::1] = array("q", self._buffer_edges)
        stack: cython.longlong[::1] = array("q", (0,)) * (2 * DEEPEST)
        out: cython.p_uchar = result
        raw: cython.p_const_uchar = data
        moves: cython.p_const_uchar = transitions
        move_count: cython.Py_ssize_t = len(transitions)
        writes: cython.bint = len(result) > 0
        with cython.nogil:
            is_sound: cython.bint = self._run(
                out, writes, raw, moves, move_count, edges, cursors, stack
            )
        if not is_sound:
            raise ValueError("its fields do not make the records that its header states")

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _run(
        self,
        out: cython.p_uchar,
        writes: cython.bint,
        raw: cython.p_const_uchar,
        moves: cython.p_const_uchar,
        move_count: cython.Py_ssize_t,
        edges: cython.longlong[::1],
        cursors: cython.longlong[::1],
        stack: cython.longlong[::1],
    ) -> cython.bint:
        states: cython.Py_ssize_t = len(self._tags)
        lengths: cython.Py_ssize_t = len(cursors) - 2  # the buffer for `NOT_PROTOBUF`
        row: cython.Py_ssize_t = len(edges) - 1
        at: cython.longlong = edges[row]  # all from here on is written
        state: cython.Py_ssize_t = self._first
        free_steps: cython.Py_ssize_t = self._successors[state] >= states
        move: cython.Py_ssize_t = 0
        depth: cython.Py_ssize_t = 0
        idle: cython.Py_ssize_t = 0
        step: cython.Py_ssize_t
        start: cython.Py_ssize_t
        number: cython.ulonglong
        while True:
            tag: cython.longlong = self._tags[state]
            buffer: cython.Py_ssize_t = self._buffers[state]
            size: cython.longlong = 0  # of what is copied from the buffer
            inline: cython.longlong = -1  # a varint that follows the tag
            idle = idle + 1 if tag == NO_OP else 0
            if tag == NOT_PROTOBUF:
                start, number = read_varint(raw, cursors[lengths], self._buffer_edges[lengths + 1])
                if start < 0 or number >> 32:
                    return False
                cursors[lengths], size = start, number
            elif tag == SUBMESSAGE_START:
                if not depth:
                    return False
                depth -= 1
                tag, inline = stack[2 * depth], stack[2 * depth + 1] - at
            elif tag & 7 == SUBMESSAGE_END:
                if depth == DEEPEST:
                    return False
                stack[2 * depth], stack[2 * depth + 1] = tag - SUBMESSAGE_END + DELIMITED, at
                depth += 1
                tag = NO_OP
            elif buffer >= 0:
                size = self._value_size(raw, state, cursors[buffer])
            elif tag >= FIRST_FIELD and tag & 7 == VARINT:
                inline = self._subtypes[state] - FIRST_INLINE
            if buffer >= 0:
                if not 0 <= size <= min(at, self._buffer_edges[buffer + 1] - cursors[buffer]):
                    return False
                at -= size
                if writes:
                    copy_bytes(out, at, raw, cursors[buffer], size)
                    for step in range(self._subtypes[state]):
                        out[at + step] |= 0x80
                cursors[buffer] += size
            if inline >= 0:
                at = _prepend(out, writes, at, inline)
            if tag >= FIRST_FIELD:
                at = _prepend(out, writes, at, tag)
            if at < 0 or idle > 4 * states + 4:
                return False
            if tag == RECORD_START or tag == NOT_PROTOBUF:  # noqa: SIM109
                if depth or not row:
                    return False
                row -= 1
                edges[row] = at
            state = self._successors[state]
            state -= states if state >= states else 0
            if free_steps:
                free_steps -= 1
            elif move == move_count:
                return not (at or row or depth or edges[0])
            else:
                state += moves[move] >> 2
                free_steps, idle = moves[move] & 3, 0
                move += 1
                if state >= states:
                    return False
            free_steps += self._successors[state] >= states

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _value_size(
        self, raw: cython.p_const_uchar, state: cython.Py_ssize_t, at: cython.Py_ssize_t
    ) -> cython.longlong:
        """That of the value at `at` in a state's buffer. It is negative if malformed."""
        wire_type: cython.int = self._tags[state] & 7
        if wire_type == DELIMITED:
            return read_span(raw, at, self._buffer_edges[self._buffers[state] + 1])[1] - at
        if wire_type == VARINT:
            return self._subtypes[state] + 1
        return 4 if wire_type == FIXED32 else 8


@cython.cfunc
def _has_buffer(tag: cython.longlong, subtype: cython.longlong) -> cython.bint:
    if tag < FIRST_FIELD:
        return tag == NOT_PROTOBUF
    return subtype < FIRST_INLINE if tag & 7 == VARINT else tag & 7 in (FIXED64, DELIMITED, FIXED32)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _prepend(
    out: cython.p_uchar, writes: cython.bint, at: cython.longlong, value: cython.ulonglong
) -> cython.longlong:
    """Put a varint before `at`, and return where it starts: below 0 if there is no room."""
    at -= varint_size(value)
    if writes and at >= 0:
        store_varint(out, at, value)
    return at
