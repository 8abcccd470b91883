# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""Messages of any type to Arrow, driven by the tables of `message_plan`.

The same walk runs twice: `measure` checks the bytes and counts what each array will hold, and
`fill` writes it. Nothing that is written is ever taken back, so a record in which later bytes
cancel earlier ones (a singular field, a oneof or a map key twice) is handed back for the protobuf
runtime to put in canonical form. So is a malformed one, and one with a value that no column holds.
"""

from typing import Any

import cython

from pbstream.columns.arrays_inline import A_VALUES, Arrays, byte_pointer, new_table, table_pointer
from pbstream.columns.nodes_inline import (
    AS_BOOL,
    AS_DURATION,
    AS_ENUM_NAME,
    AS_FIXED32,
    AS_FIXED64,
    AS_FLAG,
    AS_INT32,
    AS_INT64,
    AS_MAP_ENTRY,
    AS_RIVAL,
    AS_SERIALIZED,
    AS_SINT32,
    AS_SINT64,
    AS_TEXT,
    AS_TEXT_BYTES,
    N_ACTION,
    N_ARRAY,
    N_BIT,
    N_CLOSED,
    N_DEFAULTS,
    N_GUARD,
    N_LIST,
    N_LOOKUP,
    N_MAP,
    N_MASK,
    N_MAX_SECONDS,
    N_NEEDS,
    N_NEXT_DEFAULT,
    N_STAMP,
    N_TICK,
)
from pbstream.columns.values_inline import (
    count_varints,
    is_utf8,
    mix,
    signed,
    signed32,
    unpack_varints,
)
from pbstream.columns.wire_inline import (
    DELIMITED,
    END_GROUP,
    LOW_BITS,
    MALFORMED,
    MAX_DEPTH,
    START_GROUP,
    VARINT,
    read_span,
    read_tag,
    read_varint,
    skip_field,
    wrap64,
)
from pbstream.framing.bytes_inline import copy_bytes, load32, load64

NANOSECONDS = cython.declare(cython.const[cython.longlong], 1_000_000_000)
MAX_PROBES = cython.declare(cython.const[cython.int], 32)
MAX_DIGITS = cython.declare(cython.const[cython.int], 11)  # of an int32, with its sign


@cython.final
@cython.cclass
class Walk:
    """One block on its way into one batch.

    With `canonical`, the runtime has passed whatever was unusual, so only the limits of the
    columns themselves are checked.
    """

    block: Any
    owned: list[Any]  # what the pointers below point into
    data: cython.p_const_uchar
    limit: cython.Py_ssize_t
    nodes: cython.p_longlong
    lookups: cython.p_longlong
    names: cython.p_const_uchar
    names_limit: cython.Py_ssize_t
    digits: cython.p_uchar
    map_keys: cython.p_longlong
    map_keys_mask: cython.Py_ssize_t
    arrays: Arrays
    canonical: cython.bint
    writing: cython.bint
    row: cython.Py_ssize_t
    stamp: cython.longlong
    group_end: cython.Py_ssize_t
    culprit: cython.Py_ssize_t

    def __init__(self, block: Any, plan: Any, canonical: cython.bint) -> None:
        self.block = block
        self.data = block.data
        self.limit = len(block.data)
        room = min(block.payload_size // max(1, len(block)), 1 << 19) if plan.has_maps else 0
        self.map_keys_mask = (1 << max(room, 1023).bit_length()) - 1
        keys = new_table(self.map_keys_mask + 1)
        self.owned = [plan.nodes[:], plan.lookups, keys, plan.names, bytearray(MAX_DIGITS)]
        self.nodes, self.lookups = table_pointer(self.owned[0]), table_pointer(plan.lookups)
        self.map_keys = table_pointer(keys)
        self.names = plan.names
        self.names_limit = len(plan.names)
        self.digits = byte_pointer(self.owned[4])
        self.arrays = Arrays(plan.layout)
        self.canonical = canonical
        self.stamp = 0

    def measure(self) -> dict[int, int]:
        """The rows that cannot be written as they are, each with the node that refused, or 0."""
        starts: cython.const[cython.longlong][::1] = self.block.starts
        ends: cython.const[cython.longlong][::1] = self.block.ends
        marks = new_table(2 * len(starts))
        refused: cython.p_longlong = table_pointer(marks)
        count: cython.Py_ssize_t = 0
        row: cython.Py_ssize_t
        self.writing = False
        with cython.nogil:
            for row in range(len(starts)):
                self.row, self.culprit = row, 0
                if self.message(0, starts[row], ends[row], row, 0, 0) < 0:
                    refused[count], refused[count + 1] = row, self.culprit
                    count += 2
        return dict(zip(marks[:count:2], marks[1:count:2], strict=True))

    def fill(self) -> Any:
        """The batch, or None if it is too large. `measure` must have refused nothing."""
        starts: cython.const[cython.longlong][::1] = self.block.starts
        ends: cython.const[cython.longlong][::1] = self.block.ends
        row: cython.Py_ssize_t
        if not self.arrays.allocate(len(starts)):
            return None
        self.writing = self.canonical = True
        with cython.nogil:
            self.arrays.clear()
            for row in range(len(starts)):
                self.message(0, starts[row], ends[row], row, 0, 0)
            self.arrays.finish()
        return self.arrays.batch()

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def look_up(self, node: cython.Py_ssize_t, key: cython.longlong) -> cython.longlong:
        """What the node's hash table has for a tag, or for an enum's number times 8; 0 if nothing."""
        bucket: cython.longlong = key >> 3
        at: cython.Py_ssize_t
        while True:
            bucket &= self.nodes[node + N_MASK]
            at = self.nodes[node + N_LOOKUP] + 2 * bucket
            if self.lookups[at] == key or not self.lookups[at + 1]:
                return self.lookups[at + 1]
            bucket += 1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def message(
        self,
        parent: cython.Py_ssize_t,
        at: cython.Py_ssize_t,
        end: cython.Py_ssize_t,
        index: cython.Py_ssize_t,
        depth: cython.int,
        end_tag: cython.uint,
    ) -> cython.Py_ssize_t:
        """Walk fields up to `end`, or for a group past `end_tag`. Returns where it stopped."""
        data: cython.p_const_uchar = self.data
        nodes: cython.p_longlong = self.nodes
        stamp: cython.longlong = self.stamp + 1
        seen: cython.longlong = 0
        tag: cython.uint
        node: cython.Py_ssize_t
        guard: cython.Py_ssize_t
        item: cython.Py_ssize_t
        start: cython.Py_ssize_t
        if depth > MAX_DEPTH:
            return MALFORMED
        self.stamp = stamp
        while at < end:
            start = at
            at, tag = read_tag(data, at, end)
            if at < 0:
                return MALFORMED
            node = self.look_up(parent, tag)
            if not node:
                if tag == end_tag:
                    self.group_end, end_tag = start, 0
                    break
                if nodes[parent + N_ACTION] == AS_MAP_ENTRY:  # the runtime drops such an entry
                    return MALFORMED
                at = skip_field(data, at, end, tag, depth)
            elif tag & 7 == DELIMITED and nodes[node + N_ACTION] <= AS_FIXED64:
                at = self.packed(node, at, end, index)
            else:
                guard = nodes[node + N_GUARD]
                item = index
                if nodes[node + N_LIST]:
                    item = self.add_items(node, index, 1)
                elif nodes[guard + N_STAMP] == stamp:
                    return MALFORMED
                nodes[guard + N_STAMP] = stamp
                seen |= nodes[node + N_BIT]
                if nodes[node + N_ACTION] <= AS_FIXED64:
                    at = self.number(node, at, end, item)
                else:
                    at = self.nested(node, at, end, item, depth, tag)
            if at < 0:
                return MALFORMED
        if end_tag or (seen != nodes[parent + N_NEEDS] and not self.canonical):
            return MALFORMED
        node = nodes[parent + N_DEFAULTS]
        while node:
            if nodes[node + N_STAMP] != stamp:
                self.enum_name(node, 0, index)
            node = nodes[node + N_NEXT_DEFAULT]
        return at

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def add_items(
        self, node: cython.Py_ssize_t, index: cython.Py_ssize_t, count: cython.Py_ssize_t
    ) -> cython.Py_ssize_t:
        """Lengthen the node's list at `index`, and return the first new item's index."""
        if self.writing:
            return self.arrays.extend(self.nodes[node + N_LIST], index, count)
        self.arrays.count(self.nodes[node + N_LIST], 1, count)
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def number(
        self,
        node: cython.Py_ssize_t,
        at: cython.Py_ssize_t,
        end: cython.Py_ssize_t,
        index: cython.Py_ssize_t,
    ) -> cython.Py_ssize_t:
        """Take a varint or a fixed-width value."""
        action: cython.longlong = self.nodes[node + N_ACTION]
        value: cython.ulonglong
        if action == AS_FIXED64:
            if end - at < 8:
                return MALFORMED
            at, value = at + 8, load64(self.data, at)
        elif action == AS_FIXED32:
            if end - at < 4:
                return MALFORMED
            at, value = at + 4, load32(self.data, at)
        else:
            at, value = read_varint(self.data, at, end)
            if action == AS_INT32:
                value &= LOW_BITS
            elif action != AS_INT64:
                value = plain_value(action, value)
                if self.nodes[node + N_CLOSED] and not self.look_up(node, value << 3):
                    return MALFORMED
                if action == AS_ENUM_NAME:
                    self.enum_name(node, value, index)
                    return at
        if self.nodes[node + N_MAP] and not self.canonical and not self.is_new_key(node, value):
            return MALFORMED
        self.put_number(node, index, value)
        return at

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def put_number(
        self, node: cython.Py_ssize_t, index: cython.Py_ssize_t, value: cython.ulonglong
    ) -> cython.void:
        place: cython.Py_ssize_t = self.nodes[node + N_ARRAY]
        if self.writing:
            self.arrays.put_number(place, index, value)
            self.arrays.mark(place, index)
        else:
            self.arrays.count(place, 1, 0)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def put_bytes(
        self,
        node: cython.Py_ssize_t,
        index: cython.Py_ssize_t,
        data: cython.p_const_uchar,
        start: cython.Py_ssize_t,
        size: cython.Py_ssize_t,
        limit: cython.Py_ssize_t,
    ) -> cython.void:
        place: cython.Py_ssize_t = self.nodes[node + N_ARRAY]
        if self.writing:
            self.arrays.put_bytes(place, index, data, start, size, limit)
            self.arrays.mark(place, index)
        else:
            self.arrays.count(place, 1, size)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def enum_name(
        self, node: cython.Py_ssize_t, number: cython.ulonglong, index: cython.Py_ssize_t
    ) -> cython.void:
        """Put the name of an enum's number, or the number in decimal if it has none."""
        name: cython.longlong = self.look_up(node, number << 3)  # start << 32 | size
        rest: cython.longlong = abs(signed32(number))
        at: cython.Py_ssize_t = MAX_DIGITS
        if name:
            self.put_bytes(node, index, self.names, name >> 32, name & LOW_BITS, self.names_limit)
            return
        while rest or at == MAX_DIGITS:
            at -= 1
            self.digits[at] = 48 + rest % 10
            rest //= 10
        if number >> 31:
            at -= 1
            self.digits[at] = 45
        self.put_bytes(node, index, self.digits, at, MAX_DIGITS - at, MAX_DIGITS)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def packed(
        self,
        node: cython.Py_ssize_t,
        at: cython.Py_ssize_t,
        end: cython.Py_ssize_t,
        index: cython.Py_ssize_t,
    ) -> cython.Py_ssize_t:
        action: cython.longlong = self.nodes[node + N_ACTION]
        place: cython.Py_ssize_t = self.nodes[node + N_ARRAY]
        width: cython.Py_ssize_t = 4 if action == AS_FIXED32 else 8
        count: cython.Py_ssize_t
        first: cython.Py_ssize_t
        item: cython.Py_ssize_t
        value: cython.ulonglong
        at, end = read_span(self.data, at, end)
        if action >= AS_FIXED32:
            count = MALFORMED if (end - at) & (width - 1) else (end - at) // width
        else:
            count = count_varints(self.data, at, end)
        if at < 0 or count < 0:
            return MALFORMED
        first = self.add_items(node, index, count)
        if AS_INT32 < action < AS_FIXED32:
            for item in range(first, first + count):
                at = self.number(node, at, end, item)
                if at < 0:
                    return MALFORMED
            return end
        if not self.writing:
            self.arrays.count(place, count, 0)
            return end
        first += self.arrays.table[place + A_VALUES]
        if action == AS_INT64:
            unpack_varints(self.arrays.out64, first, count, self.data, at, end)
        elif action == AS_INT32:
            for item in range(first, first + count):
                at, value = read_varint(self.data, at, end)
                self.arrays.out32[item] = cython.cast(cython.uint, value & LOW_BITS)
        else:
            copy_bytes(self.arrays.out8, first * width, self.data, at, end - at)
        return end

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def nested(
        self,
        node: cython.Py_ssize_t,
        at: cython.Py_ssize_t,
        end: cython.Py_ssize_t,
        index: cython.Py_ssize_t,
        depth: cython.int,
        tag: cython.uint,
    ) -> cython.Py_ssize_t:
        """Take a string, a message or a group."""
        action: cython.longlong = self.nodes[node + N_ACTION]
        end_tag: cython.uint = 0
        start: cython.Py_ssize_t = at
        if action == AS_RIVAL:
            return skip_field(self.data, at, end, tag, depth)
        if tag & 7 == START_GROUP:
            end_tag = tag - START_GROUP + END_GROUP
        else:
            start, end = read_span(self.data, at, end)
            if start < 0:
                return MALFORMED
        if action <= AS_TEXT_BYTES:
            if not self.writing and not self.check_bytes(node, start, end):
                return MALFORMED
            self.put_bytes(node, index, self.data, start, end - start, self.limit)
            return end
        if action <= AS_DURATION:
            return self.time(node, start, end, index, depth + 1)
        if action == AS_SERIALIZED:
            return self.serialized(node, start, end, index, depth + 1, end_tag)
        if action == AS_FLAG:
            self.put_number(node, index, 1)
        elif self.writing:
            self.arrays.mark(self.nodes[node + N_ARRAY], index)
        else:
            self.arrays.count(self.nodes[node + N_ARRAY], 1, 0)
        return self.message(node, start, end, index, depth + 1, end_tag)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def check_bytes(
        self, node: cython.Py_ssize_t, at: cython.Py_ssize_t, end: cython.Py_ssize_t
    ) -> cython.bint:
        action: cython.longlong = self.nodes[node + N_ACTION]
        digest: cython.ulonglong = end - at
        is_text: cython.bint = action == AS_TEXT or (action == AS_TEXT_BYTES and not self.canonical)
        if is_text and not is_utf8(self.data, at, end):
            self.culprit = node
            return False
        if self.canonical or not self.nodes[node + N_MAP]:
            return True
        while end - at >= 8:
            digest = mix(digest, load64(self.data, at))
            at += 8
        while at < end:
            digest = mix(digest, self.data[at])
            at += 1
        return self.is_new_key(node, digest)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def is_new_key(self, node: cython.Py_ssize_t, digest: cython.ulonglong) -> cython.bint:
        """False if this map may have had the key already. A false alarm costs only time."""
        owner: cython.Py_ssize_t = self.nodes[node + N_MAP]
        entry: cython.longlong
        bucket: cython.Py_ssize_t
        _probe: cython.int
        digest = mix(mix(mix(owner, 0), self.nodes[owner + N_STAMP]), digest)
        digest = mix(digest, 0)
        # Entries carry their row, so those of earlier records count as free.
        entry = (self.row + 1) << 32 | cython.cast(cython.longlong, digest >> 8 & LOW_BITS)
        bucket = cython.cast(cython.Py_ssize_t, digest >> 40)
        for _probe in range(MAX_PROBES):
            bucket &= self.map_keys_mask
            if self.map_keys[bucket] == entry:
                return False
            if self.map_keys[bucket] >> 32 != self.row + 1:
                self.map_keys[bucket] = entry
                return True
            bucket += 1
        return False

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def serialized(
        self,
        node: cython.Py_ssize_t,
        start: cython.Py_ssize_t,
        end: cython.Py_ssize_t,
        index: cython.Py_ssize_t,
        depth: cython.int,
        end_tag: cython.uint,
    ) -> cython.Py_ssize_t:
        """Take a message as bytes. The nodes below it check, and count into no array."""
        after: cython.Py_ssize_t = end
        writing: cython.bint = self.writing
        if end_tag or not writing:
            self.writing = False
            after = self.message(node, start, end, 0, depth, end_tag)
            self.writing = writing
        if after >= 0:
            end = self.group_end if end_tag else end
            self.put_bytes(node, index, self.data, start, end - start, self.limit)
        return after

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def time(
        self,
        node: cython.Py_ssize_t,
        at: cython.Py_ssize_t,
        end: cython.Py_ssize_t,
        index: cython.Py_ssize_t,
        depth: cython.int,
    ) -> cython.Py_ssize_t:
        """Take a Timestamp or a Duration."""
        tick: cython.longlong = self.nodes[node + N_TICK]
        seconds: cython.longlong = 0
        nanos: cython.longlong = 0
        tag: cython.uint
        value: cython.ulonglong
        while 0 <= at < end:
            at, tag = read_tag(self.data, at, end)
            if tag == 1 << 3 | VARINT:
                at, value = read_varint(self.data, at, end)
                seconds = signed(value)
            elif tag == 2 << 3 | VARINT:
                at, value = read_varint(self.data, at, end)
                nanos = signed32(value)
            elif at >= 0:
                at = skip_field(self.data, at, end, tag, depth)
        if at < 0 or depth > MAX_DEPTH:
            return MALFORMED
        self.culprit = node
        if self.nodes[node + N_ACTION] == AS_DURATION:
            if (seconds < 0 < nanos) or (nanos < 0 < seconds):
                return MALFORMED
        elif nanos < 0:
            return MALFORMED
        if abs(nanos) >= NANOSECONDS:
            return MALFORMED
        if seconds < 0 < nanos:
            seconds, nanos = seconds + 1, nanos - NANOSECONDS
        if not -self.nodes[node + N_MAX_SECONDS] <= seconds <= self.nodes[node + N_MAX_SECONDS]:
            return MALFORMED
        if tick == 1:
            value = cython.cast(cython.ulonglong, abs(seconds)) * NANOSECONDS + abs(nanos)
        elif abs(nanos) % tick:
            return MALFORMED
        else:
            value = cython.cast(cython.ulonglong, abs(seconds)) * (NANOSECONDS // tick)
            value += abs(nanos) // tick
        if value >> 63:
            return MALFORMED
        self.culprit = 0
        self.put_number(node, index, wrap64(~value + 1) if seconds < 0 or nanos < 0 else value)
        return end


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def plain_value(action: cython.longlong, varint: cython.ulonglong) -> cython.ulonglong:
    """The bits that a column holds for a bool, an enum or a zigzag integer."""
    if action == AS_BOOL:
        return 1 if varint else 0
    if action == AS_SINT64:
        return wrap64(~(varint >> 1)) if varint & 1 else varint >> 1
    varint &= LOW_BITS
    if action == AS_SINT32:
        return ~(varint >> 1) & LOW_BITS if varint & 1 else varint >> 1
    return varint
