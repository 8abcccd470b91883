# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""Messages of any type to Arrow, driven by the tables of `message_plan`.

The same walk can run twice: `measure` checks the bytes and counts what each array will hold, and
`fill` writes it. Most blocks are like the one before, though, so `fill_unmeasured` does it all in
one walk, and gives up at the first surprise.

Nothing that is written is ever taken back, so a record in which later bytes cancel earlier ones (a
singular field, a oneof or a map key twice) is handed back for the protobuf
runtime to put in canonical form. So is a malformed one, and one with a value that no column holds.
"""

from typing import Any

import cython

from pbstream.columns.decode.arrays_inline import (
    Arrays,
    byte_pointer,
    copy_long,
    copy_padded,
    extend,
    mark,
    new_table,
    table_pointer,
)
from pbstream.columns.decode.nodes_inline import (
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
    AS_STRUCT,
    AS_TEXT,
    AS_TEXT_BYTES,
    N_ACTION,
    N_ARRAY,
    N_BIT,
    N_CLOSED,
    N_CUTS,
    N_DEFAULTS,
    N_GUARD,
    N_LIST,
    N_LOOKUP,
    N_MAP,
    N_MASK,
    N_MAX_SECONDS,
    N_NEEDS,
    N_NEXT_DEFAULT,
    N_SHORT_TAGS,
    N_STAMP,
    N_TICK,
)
from pbstream.columns.decode.table_inline import (
    A_BYTES,
    A_PRESENT,
    A_ROW,
    A_SIZE,
    A_TOTAL,
    A_VALUES,
)
from pbstream.wire.bytes_inline import load32, load64
from pbstream.wire.values_inline import (
    count_varints,
    is_text,
    mix,
    read_padded_varint,
    signed,
    signed32,
    unpack_varints,
)
from pbstream.wire.wire_inline import (
    DELIMITED,
    END_GROUP,
    LOW_BITS,
    MALFORMED,
    MAX_DEPTH,
    START_GROUP,
    VARINT,
    read_span,
    read_tag,
    skip_field,
    wrap64,
)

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
                if self.message(0, starts[row], ends[row], 0, 0, 0) < 0:
                    refused[count], refused[count + 1] = row, self.culprit
                    count += 2
        return dict(zip(marks[:count:2], marks[1:count:2], strict=True))

    def fill(self) -> Any:
        """The batch, or None if it is too large. `measure` must have refused nothing."""
        self.canonical = True
        return self.write()

    def fill_unmeasured(self, earlier: Any, scale: cython.double) -> Any:
        """The batch, unless a record is unusual or there is much more than `earlier` had."""
        self.arrays.guess(earlier, scale)
        return self.write()

    @property
    def table(self) -> Any:
        return self.arrays.rows_of_table

    @cython.cfunc
    def write(self) -> Any:
        starts: cython.const[cython.longlong][::1] = self.block.starts
        ends: cython.const[cython.longlong][::1] = self.block.ends
        nodes_at: cython.Py_ssize_t = self.arrays.layout.nodes_at
        row: cython.Py_ssize_t
        is_whole: cython.bint = True
        if not self.arrays.allocate(len(starts)):
            return None
        self.writing = True
        with cython.nogil:
            self.arrays.clear()
            for row in range(self.arrays.table_end // A_ROW):
                self.arrays.table[row * A_ROW + A_PRESENT] = 0
            for row in range(len(starts)):
                self.row = row
                if self.message(0, starts[row], ends[row], row, 0, 0) < 0:
                    is_whole = False
                    break
            if is_whole:
                self.arrays.settle(nodes_at)
                self.arrays.finish()
        return self.arrays.batch() if is_whole else None

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def look_up(self, node: cython.Py_ssize_t, key: cython.longlong) -> cython.longlong:
        """What the node's table has for a tag, or for an enum's number times 8; 0 if nothing."""
        bucket: cython.longlong = key >> 3
        at: cython.Py_ssize_t
        while True:
            bucket &= self.nodes[node + N_MASK]
            at = self.nodes[node + N_LOOKUP] + 2 * bucket
            if self.lookups[at] == key or not self.lookups[at + 1]:
                return self.lookups[at + 1]
            bucket += 1

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def next_field(
        self, parent: cython.Py_ssize_t, at: cython.Py_ssize_t, end: cython.Py_ssize_t
    ) -> tuple[cython.Py_ssize_t, cython.uint, cython.Py_ssize_t]:
        """The position after the tag at `at`, the tag, and its node or 0."""
        tag: cython.uint = self.data[at]
        if 8 <= tag < 0x80:
            return at + 1, tag, self.lookups[self.nodes[parent + N_SHORT_TAGS] + tag]
        at, tag = read_tag(self.data, at, end)
        return at, tag, self.look_up(parent, tag)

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
        table: cython.p_longlong = self.arrays.table
        stamp: cython.longlong = self.stamp + 1
        tag: cython.uint
        node: cython.Py_ssize_t
        action: cython.longlong
        place: cython.Py_ssize_t
        start: cython.Py_ssize_t
        item: cython.Py_ssize_t
        value: cython.ulonglong
        seen: cython.longlong = 0
        if depth > MAX_DEPTH:
            return MALFORMED
        self.stamp = stamp
        while 0 <= at < end:
            start = at
            at, tag, node = self.next_field(parent, at, end)
            if not node:
                if at < 0 or nodes[parent + N_ACTION] == AS_MAP_ENTRY:  # the runtime drops those
                    return MALFORMED
                if tag == end_tag:
                    self.group_end, end_tag = start, 0
                    break
                at = skip_field(data, at, end, tag, depth)
                continue
            action, place, item = nodes[node + N_ACTION], nodes[node + N_ARRAY], index
            if nodes[node + N_LIST]:
                if tag & 7 == DELIMITED and action <= AS_FIXED64:
                    at = self.packed(node, at, end, index)
                    continue
                item = self.grow(nodes[node + N_LIST], index, 1)
                if item < 0:
                    return MALFORMED
            elif nodes[nodes[node + N_GUARD] + N_STAMP] == stamp:
                return MALFORMED
            nodes[nodes[node + N_GUARD] + N_STAMP] = stamp
            seen |= nodes[node + N_BIT]
            if action <= AS_INT32 and not nodes[node + N_MAP]:
                at, value = read_padded_varint(data, at, end, self.limit)
                if self.writing and action == AS_INT64:
                    self.arrays.out64[table[place + A_VALUES] + item] = value
                elif self.writing:
                    self.arrays.out32[table[place + A_VALUES] + item] = value & LOW_BITS
                table[place + A_PRESENT] += 1
            elif action <= AS_FIXED64:
                at = self.number(node, at, end, item)
                continue
            elif action <= AS_TEXT_BYTES:
                start, at = read_span(data, at, end)
                if start < 0 or not self.check_bytes(node, start, at):
                    return MALFORMED
                if not self.put_bytes(node, item, data, start, at - start, self.limit):
                    return MALFORMED
                continue
            elif AS_STRUCT <= action <= AS_MAP_ENTRY and tag & 7 == DELIMITED:
                start, at = read_span(data, at, end)
                at = self.message(node, start, at, item, depth + 1, 0)
                table[place + A_PRESENT] += 1
            else:
                at = self.nested(node, at, end, item, depth, tag)
                continue
            if self.writing:
                mark(table, self.arrays.out8, place, item)
        if at < 0 or end_tag or (seen != nodes[parent + N_NEEDS] and not self.canonical):
            return MALFORMED
        node = nodes[parent + N_DEFAULTS]
        while node:  # an enum without presence that the message lacks is zero, and zero has a name
            if nodes[node + N_STAMP] != stamp and not self.enum_name(node, 0, index):
                return MALFORMED
            node = nodes[node + N_NEXT_DEFAULT]
        return at

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def grow(
        self, place: cython.Py_ssize_t, index: cython.Py_ssize_t, size: cython.Py_ssize_t
    ) -> cython.Py_ssize_t:
        """Add to the list or bytes at `index`. Returns their offset, negative if out of room."""
        table: cython.p_longlong = self.arrays.table
        table[place + A_PRESENT] += 1
        if not self.writing:
            table[place + A_SIZE] += size
            return 0
        if table[place + A_TOTAL] + size > table[place + A_SIZE]:
            return MALFORMED
        return extend(table, self.arrays.out32, place, index, size)

    @cython.cfunc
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
            at, value = read_padded_varint(self.data, at, end, self.limit)
            if action == AS_INT32:
                value &= LOW_BITS
            elif action != AS_INT64:
                value = plain_value(action, value)
                if self.nodes[node + N_CLOSED] and not self.look_up(node, value << 3):
                    return MALFORMED
                if action == AS_ENUM_NAME:
                    return at if self.enum_name(node, value, index) else MALFORMED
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
            mark(self.arrays.table, self.arrays.out8, place, index)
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
    ) -> cython.bint:
        """False if there is no room."""
        table: cython.p_longlong = self.arrays.table
        place: cython.Py_ssize_t = self.nodes[node + N_ARRAY]
        offset: cython.Py_ssize_t = self.grow(place, index, size)
        if self.writing and offset >= 0:
            copy_padded(self.arrays.out8, table[place + A_BYTES] + offset, data, start, size, limit)
            mark(table, self.arrays.out8, place, index)
        return offset >= 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def enum_name(
        self, node: cython.Py_ssize_t, number: cython.ulonglong, index: cython.Py_ssize_t
    ) -> cython.bint:
        """Put the name of an enum's number, or the number in decimal if it has none."""
        name: cython.longlong = self.look_up(node, number << 3)  # start << 32 | size
        rest: cython.longlong = abs(signed32(number))
        at: cython.Py_ssize_t = MAX_DIGITS
        if name:
            return self.put_bytes(
                node, index, self.names, name >> 32, name & LOW_BITS, self.names_limit
            )
        while rest or at == MAX_DIGITS:
            at -= 1
            self.digits[at] = 48 + rest % 10
            rest //= 10
        if number >> 31:
            at -= 1
            self.digits[at] = 45
        return self.put_bytes(node, index, self.digits, at, MAX_DIGITS - at, MAX_DIGITS)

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
            count = (
                MALFORMED if (end - at) & (width - 1) else (end - at) >> (2 if width == 4 else 3)
            )
        else:
            count = count_varints(self.data, at, end)
        if at < 0 or count < 0:
            return MALFORMED
        first = self.grow(self.nodes[node + N_LIST], index, count)
        if first < 0:
            return MALFORMED
        if AS_BOOL <= action < AS_FIXED32:
            for item in range(first, first + count):
                at = self.number(node, at, end, item)
                if at < 0:
                    return MALFORMED
            return end
        self.arrays.count(place, count, 0)
        if not self.writing:
            return end
        first += self.arrays.table[place + A_VALUES]
        if action == AS_INT64:
            unpack_varints(self.arrays.out64, first, count, self.data, at, end)
        elif action < AS_BOOL:
            for item in range(first, first + count):
                at, value = read_padded_varint(self.data, at, end, self.limit)
                if action == AS_INT32:
                    self.arrays.out32[item] = value & LOW_BITS
                elif action == AS_SINT32:
                    self.arrays.out32[item] = plain_value(AS_SINT32, value)
                else:
                    self.arrays.out64[item] = plain_value(AS_SINT64, value)
        else:
            copy_long(self.arrays.out8, first * width, self.data, at, end - at)
        return end

    @cython.cfunc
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
        """Take a group, or a message that is not a struct."""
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
        if action <= AS_DURATION:
            return self.time(node, start, end, index, depth + 1)
        if action == AS_SERIALIZED:
            return self.serialized(node, start, end, index, depth + 1, end_tag)
        if action == AS_FLAG:
            self.put_number(node, index, 1)
        else:
            self.arrays.count(self.nodes[node + N_ARRAY], 1, 0)
            if self.writing:
                mark(self.arrays.table, self.arrays.out8, self.nodes[node + N_ARRAY], index)
        return self.message(node, start, end, index, depth + 1, end_tag)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def check_bytes(
        self, node: cython.Py_ssize_t, at: cython.Py_ssize_t, end: cython.Py_ssize_t
    ) -> cython.bint:
        action: cython.longlong = self.nodes[node + N_ACTION]
        must_be_text: cython.bint = action == AS_TEXT or (
            action == AS_TEXT_BYTES and not self.canonical
        )
        if self.writing and self.canonical:  # it has been measured
            return True
        if must_be_text and not is_text(self.data, at, end, self.limit):
            self.culprit = node
            return False
        if self.canonical or not self.nodes[node + N_MAP]:
            return True
        return self.is_new_key(node, digest_of(self.data, at, end))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def is_new_key(self, node: cython.Py_ssize_t, digest: cython.ulonglong) -> cython.bint:
        """False if this map may have had the key already. A false alarm costs only time."""
        owner: cython.Py_ssize_t = self.nodes[node + N_MAP]
        entry: cython.longlong
        bucket: cython.Py_ssize_t
        _probe: cython.int
        digest = mix(mix(mix(owner << 40, self.nodes[owner + N_STAMP]), digest), 0)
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
        if end_tag or not (writing and self.canonical):
            self.writing = False
            after = self.message(node, start, end, 0, depth, end_tag)
            self.writing = writing
        end = self.group_end if end_tag else end
        if after < 0 or not self.put_bytes(node, index, self.data, start, end - start, self.limit):
            return MALFORMED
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
                at, value = read_padded_varint(self.data, at, end, self.limit)
                seconds = signed(value)
            elif tag == 2 << 3 | VARINT:
                at, value = read_padded_varint(self.data, at, end, self.limit)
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
        if self.nodes[node + N_CUTS]:
            nanos -= nanos % tick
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
@cython.nogil
@cython.exceptval(check=False)
def digest_of(
    data: cython.p_const_uchar, at: cython.Py_ssize_t, end: cython.Py_ssize_t
) -> cython.ulonglong:
    digest: cython.ulonglong = mix(end - at, 0)
    rest: cython.ulonglong = 0
    while end - at >= 8:
        digest = mix(digest, load64(data, at))
        at += 8
    while at < end:
        rest = rest << 8 | data[at]
        at += 1
    return mix(digest, rest)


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
