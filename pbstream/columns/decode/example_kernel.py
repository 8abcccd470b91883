# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""Examples and SequenceExamples to Arrow.

`parse` checks a block, finds its features, and notes each list of values on a tape. That tells the
exact size of every array, so `fill` then plays the tape into one buffer. `survey` plays it into
statistics instead.

Only what serializers write is parsed here: key before value, one packed list, no key twice. Other
records, malformed ones among them, are handed back for the protobuf runtime to judge.
"""

from typing import Any

import cython
import pyarrow as pa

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
from pbstream.columns.decode.routes_inline import (
    CONTEXT,
    COPY_BYTES,
    COPY_FLOATS,
    COPY_INTS,
    COPY_TEXT,
    DOUBLE_DIGITS,
    FLOAT_DIGITS,
    FLOATS_TO_INTS,
    INTS_TO_DOUBLES,
    INTS_TO_FLOATS,
    OPEN_STEPS,
    PASS_OVER,
    UNPLANNED,
)
from pbstream.columns.decode.table_inline import A_BYTES, A_VALUES
from pbstream.wire.bytes_inline import load32, load64
from pbstream.wire.values_inline import (
    count_varints,
    has_controls,
    is_text,
    is_utf8,
    mix,
    read_padded_varint,
    signed,
    unpack_varints,
)
from pbstream.wire.wire_inline import read_span, read_tag, read_varint, skip_field, wrap64

FIELD_1 = cython.declare(cython.const[cython.int], 0x0A)  # the tags of length-delimited fields
FIELD_2 = cython.declare(cython.const[cython.int], 0x12)

# The four bytes before a name, if both lengths are short.
ENTRY_MASK = cython.declare(cython.const[cython.ulonglong], 0x80FF80FF)
ENTRY_TAGS = cython.declare(cython.const[cython.ulonglong], 0x000A000A)
# The six bytes between a name and a short value: what they are but for the kind, with a value of no
# bytes, and what each byte of the value adds.
HEADER_MASK = cython.declare(cython.const[cython.ulonglong], 0xFFFFFFE7FFFF)
EMPTY_HEADER = cython.declare(cython.const[cython.ulonglong], 0x000A02020412)
HEADER_LENGTHS = cython.declare(cython.const[cython.ulonglong], 0x010001000100)

# What a cell of the tape holds: a Feature, by its kind's field number, or a feature list.
KINDLESS = cython.declare(cython.const[cython.int], 0)
BYTES = cython.declare(cython.const[cython.int], 1)
FLOATS = cython.declare(cython.const[cython.int], 2)
INTS = cython.declare(cython.const[cython.int], 3)
STEPS = cython.declare(cython.const[cython.int], 4)

# A cell. Its index is its record's row, or for a step, its number among the feature's steps.
C_SLOT = cython.declare(cython.const[cython.int], 0)
C_INDEX = cython.declare(cython.const[cython.int], 1)
C_COUNT = cython.declare(cython.const[cython.int], 2)
C_START = cython.declare(cython.const[cython.int], 3)  # of a lone bytes value, or else of the list
C_END = cython.declare(cython.const[cython.int], 4)
C_ROW = cython.declare(cython.const[cython.int], 5)

# A slot: the totals of one kind of cell under one key, and then the route of those cells.
S_CELLS = cython.declare(cython.const[cython.int], 0)
S_VALUES = cython.declare(cython.const[cython.int], 1)
S_BYTES = cython.declare(cython.const[cython.int], 2)
S_ACTION = cython.declare(cython.const[cython.int], 3)
S_COLUMN = cython.declare(cython.const[cython.int], 4)  # the array that has a value for each cell
S_ITEMS = cython.declare(cython.const[cython.int], 5)  # its values' array; for scalars, itself
S_WIDTH = cython.declare(cython.const[cython.int], 6)  # values in each cell, or -1 for any
S_STRUCT = cython.declare(cython.const[cython.int], 7)  # the struct of kinds around it, or 0
S_ROW = cython.declare(cython.const[cython.int], 8)

# A key: its name, and then a slot for each kind of cell.
K_HEAD = cython.declare(cython.const[cython.int], 0)  # the first eight bytes
K_TAIL = cython.declare(cython.const[cython.int], 1)  # the last eight, if there are more
K_SHAPE = cython.declare(cython.const[cython.int], 2)  # size * 2 + space
K_START = cython.declare(cython.const[cython.int], 3)
K_LAST_ROW = cython.declare(cython.const[cython.int], 4)
K_SLOTS = cython.declare(cython.const[cython.int], 8)
K_ROW = cython.declare(cython.const[cython.int], 48)

# How a step ends. Those below zero stand where a key is expected.
DONE = cython.declare(cython.const[cython.int], 0)
UNUSUAL = cython.declare(cython.const[cython.int], -1)
TAPE_FULL = cython.declare(cython.const[cython.int], -2)
KEYS_FULL = cython.declare(cython.const[cython.int], -3)
UNWANTED = cython.declare(cython.const[cython.int], -4)

# What `survey` learns of a key.
V_FIRST_KIND = cython.declare(cython.const[cython.int], 0)
V_FEWEST = cython.declare(cython.const[cython.int], 1)
V_MOST = cython.declare(cython.const[cython.int], 2)
V_BINARY = cython.declare(cython.const[cython.int], 3)
V_DIGITS = cython.declare(cython.const[cython.int], 4)
V_ROW = cython.declare(cython.const[cython.int], 5)

# Differs between processes, so that no file can be made to collide in the table of keys.
SEED = cython.declare(cython.ulonglong, hash("pbstream") % 2**63)


@cython.final
@cython.cclass
class Tape:
    """The features of one block, whose data is shorter than 4 GiB."""

    block: Any
    owned: list[Any]  # what the pointers below point into
    names: bytes
    data: cython.p_const_uchar
    limit: cython.Py_ssize_t
    wanted: cython.p_const_uchar
    closed: cython.int  # a bit for each space in which only wanted names count
    has_sequences: cython.bint
    minds_foreign: cython.bint  # whether a record with another field is unusual
    cells: cython.p_uint
    cells_end: cython.Py_ssize_t
    cells_limit: cython.Py_ssize_t
    keys: cython.p_longlong
    keys_end: cython.Py_ssize_t
    keys_limit: cython.Py_ssize_t
    buckets: cython.p_longlong
    bucket_shift: cython.int
    present: list[int]  # the keys that a record has
    arrays: Arrays

    def __init__(self, block: Any, has_sequences: cython.bint, minds_foreign: cython.bint) -> None:
        self.block = block
        self.data = block.data
        self.limit = len(block.data)
        self.has_sequences = has_sequences
        self.minds_foreign = minds_foreign

    def parse(self, wanted: Any, expected_keys: int, max_keys: int) -> list[int] | None:
        """Fill the tape, and return the unusual rows. The tape is valid only if there are none.

        `wanted` has for each space a list of names, or None for all. The result is None if the
        block has more than `max_keys` keys.
        """
        starts: cython.const[cython.longlong][::1] = self.block.starts
        ends: cython.const[cython.longlong][::1] = self.block.ends
        row: cython.Py_ssize_t
        outcome: cython.Py_ssize_t = DONE
        key_room = max(32, expected_keys, sum([len(names or ()) for names in wanted]))
        cell_room = min(self.block.payload_size // 12 + 16, 1 << 18)
        while True:
            self.reset(wanted, key_room, cell_room)
            marks = new_table(len(starts))
            unusual: cython.p_longlong = table_pointer(marks)
            count: cython.Py_ssize_t = 0
            with cython.nogil:
                for row in range(len(starts)):
                    outcome = self.parse_record(starts[row], ends[row], row)
                    if outcome == UNUSUAL:
                        unusual[count] = row
                        count += 1
                    elif outcome != DONE:
                        break
            if outcome == TAPE_FULL:
                cell_room *= 4
            elif outcome != KEYS_FULL:
                every = range(K_ROW, self.keys_end, K_ROW)
                self.present = [key for key in every if self.keys[key + K_LAST_ROW] >= 0]
                return marks[:count].tolist()
            elif key_room >= max_keys:
                return None
            else:
                key_room = min(key_room * 8, max_keys)

    @cython.cfunc
    def reset(self, wanted: Any, key_room: Any, cell_room: Any) -> cython.void:
        space: cython.int
        at: cython.Py_ssize_t = 0
        bits = max(11, key_room.bit_length() + 3)
        self.bucket_shift = 64 - bits
        self.cells_end, self.cells_limit = 0, cell_room * C_ROW
        self.keys_end, self.keys_limit = K_ROW, (key_room + 1) * K_ROW  # 0 is an empty bucket
        tape = memoryview(pa.allocate_buffer(self.cells_limit * 4)).cast("B")
        self.owned = [tape, new_table(self.keys_limit), new_table(2**bits + key_room)]
        if cython.compiled:
            self.cells = cython.cast(cython.p_uint, byte_pointer(tape))
        else:
            self.cells = tape.cast("I")
        self.keys, self.buckets = table_pointer(self.owned[1]), table_pointer(self.owned[2])
        self.names = b"".join([name for names in wanted for name in names or ()])
        self.wanted = self.names
        self.closed = 0
        for space in range(2):
            for name in wanted[space] or ():
                self.find(self.wanted, at, len(name), space, self.wanted)
                at += len(name)
            if wanted[space] is not None:
                self.closed |= 1 << space

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def find(
        self,
        data: cython.p_const_uchar,
        start: cython.Py_ssize_t,
        size: cython.Py_ssize_t,
        space: cython.int,
        names: cython.p_const_uchar,
    ) -> cython.Py_ssize_t:
        """The key of a name, added if it is new. The names of this space's keys are in `names`."""
        keys: cython.p_longlong = self.keys
        head: cython.ulonglong = 0
        at: cython.Py_ssize_t
        key: cython.Py_ssize_t
        for at in range(min(size, 8)):
            head |= cython.cast(cython.ulonglong, data[start + at]) << at * 8
        key = self.probe(data, start, size, head, space, names)
        if key > 0:
            return key
        if self.closed >> space & 1:
            return UNWANTED
        if self.keys_end == self.keys_limit:
            return KEYS_FULL
        if not is_utf8(data, start, start + size):
            return UNUSUAL
        self.buckets[-key] = self.keys_end
        key = self.keys_end
        self.keys_end += K_ROW
        keys[key + K_HEAD] = signed(head)
        keys[key + K_TAIL] = signed(load64(data, start + size - 8)) if size > 8 else 0
        keys[key + K_SHAPE], keys[key + K_START], keys[key + K_LAST_ROW] = (
            size * 2 + space,
            start,
            -1,
        )
        return key

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def probe(
        self,
        data: cython.p_const_uchar,
        start: cython.Py_ssize_t,
        size: cython.Py_ssize_t,
        head: cython.ulonglong,
        space: cython.int,
        names: cython.p_const_uchar,
    ) -> cython.Py_ssize_t:
        """The key of a name; if it has none, minus the bucket that it would take."""
        keys: cython.p_longlong = self.keys
        tail: cython.ulonglong = 0
        digest: cython.ulonglong = SEED
        at: cython.Py_ssize_t
        key: cython.Py_ssize_t
        if size > 8:
            tail = load64(data, start + size - 8)
            digest = mix(digest if size <= 16 else middle_digest(data, start, size), tail)
        at = cython.cast(cython.Py_ssize_t, mix(digest, head) >> self.bucket_shift)
        while True:
            key = self.buckets[at]
            if not key:
                return -at
            if (
                keys[key + K_HEAD] == signed(head)
                and keys[key + K_SHAPE] == size * 2 + space
                and keys[key + K_TAIL] == signed(tail)
                and (size <= 16 or same_middle(data, start, names, keys[key + K_START], size))
            ):
                return key
            at += 1

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def parse_record(
        self, at: cython.Py_ssize_t, end: cython.Py_ssize_t, row: cython.Py_ssize_t
    ) -> cython.Py_ssize_t:
        tag: cython.uint
        start: cython.Py_ssize_t
        outcome: cython.Py_ssize_t
        while at < end:
            at, tag = read_tag(self.data, at, end)
            if at < 0:
                return UNUSUAL
            if tag == FIELD_1 or (tag == FIELD_2 and self.has_sequences):
                start, at = read_span(self.data, at, end)
                outcome = self.parse_map(start, at, row, tag == FIELD_2)
                if outcome != DONE:
                    return outcome
            elif self.minds_foreign:
                return UNUSUAL
            else:
                at = skip_field(self.data, at, end, tag, 0)
            if at < 0:
                return UNUSUAL
        return DONE

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def parse_map(
        self,
        at: cython.Py_ssize_t,
        end: cython.Py_ssize_t,
        row: cython.Py_ssize_t,
        space: cython.int,
    ) -> cython.Py_ssize_t:
        """Parse a Features or a FeatureLists."""
        data: cython.p_const_uchar = self.data
        names: cython.p_const_uchar = self.wanted if self.closed >> space & 1 else data
        entry: cython.Py_ssize_t
        name: cython.Py_ssize_t
        name_end: cython.Py_ssize_t
        value: cython.Py_ssize_t
        key: cython.Py_ssize_t
        outcome: cython.Py_ssize_t
        while at < end:
            if space == CONTEXT:
                at = self.parse_short_entries(at, end, row, names)
                if at == end:
                    break
            if data[at] != FIELD_1:
                return UNUSUAL
            entry, at = read_span(data, at + 1, end)
            if entry == at or data[entry] != FIELD_1:
                return UNUSUAL
            name, name_end = read_span(data, entry + 1, at)
            if name < 0 or name_end == at or data[name_end] != FIELD_2:
                return UNUSUAL
            value = last_span(data, name_end + 1, at)
            if value < 0:
                return UNUSUAL
            key = self.find(data, name, name_end - name, space, names)
            if key < 0:
                if key == UNWANTED:
                    continue
                return key
            if self.keys[key + K_LAST_ROW] == row:
                return UNUSUAL
            self.keys[key + K_LAST_ROW] = row
            if space == CONTEXT:
                outcome = self.parse_feature(value, at, key, row)
            else:
                outcome = self.parse_steps(value, at, key, row)
            if outcome != DONE:
                return outcome
        return DONE

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def parse_short_entries(
        self,
        at: cython.Py_ssize_t,
        end: cython.Py_ssize_t,
        row: cython.Py_ssize_t,
        names: cython.p_const_uchar,
    ) -> cython.Py_ssize_t:
        """Take a run of the commonest entries, and return where `parse_map` has to go on.

        These have a known key and one small value, so each of their five lengths is one byte.
        """
        data: cython.p_const_uchar = self.data
        keys: cython.p_longlong = self.keys
        word: cython.ulonglong
        head: cython.ulonglong
        name_size: cython.Py_ssize_t
        value: cython.Py_ssize_t
        size: cython.Py_ssize_t
        key: cython.Py_ssize_t
        slot: cython.Py_ssize_t
        if self.limit - end < 16:  # words are read past an entry's end
            return at
        while at < end:
            word = load32(data, at)  # a tag, the entry's length, a tag, the name's length
            name_size = word >> 24
            value = at + name_size + 10
            size = at + 2 + cython.cast(cython.Py_ssize_t, word >> 8 & 0xFF) - value
            if word & ENTRY_MASK != ENTRY_TAGS or size <= 0 or value + size > end:
                break
            word = load64(data, value - 6)  # tags and lengths: of the Feature, its list, the value
            if word & HEADER_MASK != EMPTY_HEADER + size * HEADER_LENGTHS:
                break
            head = load64(data, at + 4)
            if name_size < 8:
                head &= (cython.cast(cython.ulonglong, 1) << name_size * 8) - 1
            key = self.probe(data, at + 4, name_size, head, CONTEXT, names)
            if key <= 0:
                if not self.closed >> CONTEXT & 1:
                    break
                at = value + size
                continue
            if keys[key + K_LAST_ROW] == row or self.cells_end == self.cells_limit:
                break
            word = word >> 19 & 3
            slot = key + K_SLOTS + cython.cast(cython.Py_ssize_t, word) * S_ROW
            if word == BYTES:
                keys[slot + S_BYTES] += size
            elif word == FLOATS:
                if size != 4:
                    break
            elif word != INTS or read_padded_varint(data, value, end, value + 8)[0] != value + size:
                break
            keys[key + K_LAST_ROW] = row
            at = value + size
            self.note(slot, row, 1, value, at)
        return at

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def parse_steps(
        self,
        at: cython.Py_ssize_t,
        end: cython.Py_ssize_t,
        key: cython.Py_ssize_t,
        row: cython.Py_ssize_t,
    ) -> cython.Py_ssize_t:
        slot: cython.Py_ssize_t = key + K_SLOTS + STEPS * S_ROW
        cell: cython.Py_ssize_t = self.cells_end
        start: cython.Py_ssize_t
        outcome: cython.Py_ssize_t = self.note(slot, row, 0, at, end)
        while at < end and outcome == DONE:
            if self.data[at] != FIELD_1:
                return UNUSUAL
            start, at = read_span(self.data, at + 1, end)
            if start < 0:
                return UNUSUAL
            outcome = self.parse_feature(start, at, key, self.keys[slot + S_VALUES])
            self.keys[slot + S_VALUES] += 1
            self.cells[cell + C_COUNT] += 1
        return outcome

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def parse_feature(
        self,
        at: cython.Py_ssize_t,
        end: cython.Py_ssize_t,
        key: cython.Py_ssize_t,
        index: cython.Py_ssize_t,
    ) -> cython.Py_ssize_t:
        data: cython.p_const_uchar = self.data
        kind: cython.Py_ssize_t
        slot: cython.Py_ssize_t
        start: cython.Py_ssize_t
        count: cython.Py_ssize_t = 0
        value: cython.Py_ssize_t = end
        if at == end:
            return self.note(key + K_SLOTS, index, 0, end, end)
        kind = data[at] >> 3
        if data[at] & 0xE7 != 2 or kind == KINDLESS:
            return UNUSUAL
        slot = key + K_SLOTS + kind * S_ROW
        start = at = last_span(data, at + 1, end)
        if start < 0:
            return UNUSUAL
        if kind == BYTES:
            while at < end:
                if data[at] != FIELD_1:
                    return UNUSUAL
                value, at = read_span(data, at + 1, end)
                if value < 0:
                    return UNUSUAL
                self.keys[slot + S_BYTES] += at - value
                count += 1
            return self.note(slot, index, count, value if count == 1 else start, end)
        if start < end:
            value = last_span(data, start + 1, end)
            if value < 0 or data[start] != FIELD_1:
                return UNUSUAL
        if kind == FLOATS:
            count = -1 if (end - value) & 3 else (end - value) >> 2
        else:
            count = count_varints(data, value, end)
        return UNUSUAL if count < 0 else self.note(slot, index, count, value, end)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def note(
        self,
        slot: cython.Py_ssize_t,
        index: cython.Py_ssize_t,
        count: cython.Py_ssize_t,
        start: cython.Py_ssize_t,
        end: cython.Py_ssize_t,
    ) -> cython.Py_ssize_t:
        cells: cython.p_uint = self.cells
        cell: cython.Py_ssize_t = self.cells_end
        if cell == self.cells_limit:
            return TAPE_FULL
        self.cells_end = cell + C_ROW
        cells[cell + C_SLOT] = cython.cast(cython.uint, slot)
        cells[cell + C_INDEX] = cython.cast(cython.uint, index)
        cells[cell + C_COUNT] = cython.cast(cython.uint, count)
        cells[cell + C_START] = cython.cast(cython.uint, start)
        cells[cell + C_END] = cython.cast(cython.uint, end)
        self.keys[slot + S_CELLS] += 1
        self.keys[slot + S_VALUES] += count
        return DONE

    @cython.cfunc
    def name_of(self, key: cython.Py_ssize_t) -> Any:
        space: cython.int = self.keys[key + K_SHAPE] & 1
        start: cython.Py_ssize_t = self.keys[key + K_START]
        names: bytes = self.names if self.closed >> space & 1 else self.block.data
        return space, names[start : start + (self.keys[key + K_SHAPE] >> 1)]

    def found(self) -> list[tuple[int, bytes]]:
        """The space and name of each key that a record has."""
        return [self.name_of(key) for key in self.present]

    def survey(self, with_values: cython.bint) -> list[tuple[Any, ...]]:
        """For each key that a record has, its space and name, and then an `inference.Usage`."""
        table = new_table(self.keys_end // K_ROW * V_ROW)
        facts: cython.p_longlong = table_pointer(table)
        number: cython.Py_ssize_t
        key: cython.Py_ssize_t
        at: cython.Py_ssize_t
        with cython.nogil:
            for number in range(self.cells_end // C_ROW):
                self.survey_cell(number * C_ROW, facts, with_values)
        result = []
        for key in self.present:
            at = key // K_ROW * V_ROW
            cells = self.owned[1][key + K_SLOTS + S_CELLS : key + K_ROW : S_ROW].tolist()
            result.append((self.name_of(key), cells, *table[at : at + V_ROW]))
        return result

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def survey_cell(
        self, cell: cython.Py_ssize_t, facts: cython.p_longlong, with_values: cython.bint
    ) -> cython.void:
        slot: cython.Py_ssize_t = self.cells[cell + C_SLOT]
        kind: cython.Py_ssize_t = (slot % K_ROW - K_SLOTS) // S_ROW
        row: cython.Py_ssize_t = slot // K_ROW * V_ROW
        count: cython.Py_ssize_t = self.cells[cell + C_COUNT]
        at: cython.Py_ssize_t = self.cells[cell + C_START]
        end: cython.Py_ssize_t = self.cells[cell + C_END]
        start: cython.Py_ssize_t = at
        value: cython.ulonglong
        if not BYTES <= kind <= INTS:
            return
        if not facts[row + V_FIRST_KIND]:
            facts[row + V_FIRST_KIND], facts[row + V_FEWEST] = kind, count
        facts[row + V_FEWEST] = min(facts[row + V_FEWEST], count)
        facts[row + V_MOST] = max(facts[row + V_MOST], count)
        if not with_values:
            return
        while kind == BYTES and at < end and not facts[row + V_BINARY]:
            if count == 1:
                at = end
            else:
                start, at = read_span(self.data, at + 1, end)
            facts[row + V_BINARY] = has_controls(self.data, start, at) or not is_text(
                self.data, start, at, self.limit
            )
        # Three bytes hold 21 bits, so a float holds any list of them.
        while kind == INTS and end - at > 3 and facts[row + V_DIGITS] <= DOUBLE_DIGITS:
            at, value = read_varint(self.data, at, end)
            if not is_exact(value, FLOAT_DIGITS):
                facts[row + V_DIGITS] = DOUBLE_DIGITS if is_exact(value, DOUBLE_DIGITS) else 64

    def route(self, routes: dict[tuple[int, bytes], tuple[int, Any]]) -> bool:
        """Take each key's place and routes (see `routing.Column`). False if a cell has none."""
        key: cython.Py_ssize_t
        slot: cython.Py_ssize_t
        kind: cython.Py_ssize_t
        place: cython.Py_ssize_t
        route: cython.p_longlong
        for key in self.present:
            planned = routes.get(self.name_of(key))
            if planned is None:
                return False
            place, table = planned
            route = table_pointer(table)
            for kind in range(STEPS + 1):
                slot = key + K_SLOTS + kind * S_ROW
                self.keys[slot + S_ACTION] = route[5 * kind]
                self.keys[slot + S_COLUMN] = route[5 * kind + 1] + place
                self.keys[slot + S_ITEMS] = route[5 * kind + 2] + place
                self.keys[slot + S_WIDTH] = route[5 * kind + 3]
                self.keys[slot + S_STRUCT] = (
                    route[5 * kind + 4] + place if route[5 * kind + 4] >= 0 else 0
                )
                if self.keys[slot + S_CELLS] and self.keys[slot + S_ACTION] == UNPLANNED:
                    return False
        return True

    def fill(self, layout: Any) -> tuple[Any, dict[int, tuple[Any, ...]]]:
        """The batch, by the routes taken. It is None if it is too large or if some rows do not fit.

        For each such row, this gives a feature's key, kind, count of values, action and width.
        """
        rows: cython.Py_ssize_t = len(self.block)
        cell: cython.Py_ssize_t
        slot: cython.Py_ssize_t
        row: cython.Py_ssize_t = 0
        failures: cython.Py_ssize_t = 0
        self.arrays = Arrays(layout)
        self.count_arrays()
        if not self.arrays.allocate(rows):
            return None, {}
        marks = new_table(rows)
        failed: cython.p_longlong = table_pointer(marks)
        with cython.nogil:
            self.arrays.clear()
            cell = self.fill_singles(0)
            while cell < self.cells_end:
                slot = self.cells[cell + C_SLOT]
                if self.keys[slot + S_ACTION] == OPEN_STEPS:
                    row = self.cells[cell + C_INDEX]
                if not self.fill_cell(cell, slot):
                    if self.keys[slot // K_ROW * K_ROW + K_SHAPE] & 1 == CONTEXT:
                        row = self.cells[cell + C_INDEX]
                    failed[row] = failed[row] or cell + 1
                    failures += 1
                cell = self.fill_singles(cell + C_ROW)
            self.arrays.finish()
        if not failures:
            return self.arrays.batch(), {}
        misfits = {}
        for row in range(rows):
            if failed[row]:
                cell = failed[row] - 1
                slot = self.cells[cell + C_SLOT]
                misfits[row] = (
                    self.name_of(slot // K_ROW * K_ROW),
                    (slot % K_ROW - K_SLOTS) // S_ROW,
                    self.cells[cell + C_COUNT],
                    self.keys[slot + S_ACTION],
                    self.keys[slot + S_WIDTH],
                )
        return None, misfits

    @cython.cfunc
    def count_arrays(self) -> cython.void:
        keys: cython.p_longlong = self.keys
        key: cython.Py_ssize_t
        kind: cython.Py_ssize_t
        slot: cython.Py_ssize_t
        for key in self.present:
            for kind in range(STEPS + 1):
                slot = key + K_SLOTS + kind * S_ROW
                if keys[slot + S_STRUCT]:
                    self.arrays.count(keys[slot + S_STRUCT], keys[slot + S_CELLS], 0)
                if keys[slot + S_ACTION] < OPEN_STEPS:
                    continue
                if keys[slot + S_COLUMN] != keys[slot + S_ITEMS]:
                    self.arrays.count(
                        keys[slot + S_COLUMN], keys[slot + S_CELLS], keys[slot + S_VALUES]
                    )
                if keys[slot + S_ACTION] != OPEN_STEPS:
                    self.arrays.count(
                        keys[slot + S_ITEMS], keys[slot + S_VALUES], keys[slot + S_BYTES]
                    )

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def fill_singles(self, cell: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """Write a run of cells with one value that fits as it is. Returns the cell after them."""
        cells: cython.p_uint = self.cells
        keys: cython.p_longlong = self.keys
        table: cython.p_longlong = self.arrays.table
        out: cython.p_uchar = self.arrays.out8
        slot: cython.Py_ssize_t
        action: cython.longlong
        item: cython.Py_ssize_t
        items: cython.Py_ssize_t
        at: cython.Py_ssize_t
        end: cython.Py_ssize_t
        while cell < self.cells_end and cells[cell + C_COUNT] == 1:
            slot, item = cells[cell + C_SLOT], cells[cell + C_INDEX]
            at, end = cells[cell + C_START], cells[cell + C_END]
            action = keys[slot + S_ACTION]
            if not COPY_INTS <= action <= COPY_TEXT or keys[slot + S_WIDTH] not in (-1, 1):
                break
            if action == COPY_TEXT and not is_text(self.data, at, end, self.limit):
                break
            if keys[slot + S_STRUCT]:
                mark(table, out, keys[slot + S_STRUCT], item)
            mark(table, out, keys[slot + S_COLUMN], item)
            if keys[slot + S_WIDTH] < 0:
                item = extend(table, self.arrays.out32, keys[slot + S_COLUMN], item, 1)
            items = keys[slot + S_ITEMS]
            if action == COPY_FLOATS:
                self.arrays.out32[table[items + A_VALUES] + item] = load32(self.data, at)
            elif action == COPY_INTS:
                item += table[items + A_VALUES]
                self.arrays.out64[item] = read_padded_varint(self.data, at, end, self.limit)[1]
            else:
                item = extend(table, self.arrays.out32, items, item, end - at)
                copy_padded(out, table[items + A_BYTES] + item, self.data, at, end - at, self.limit)
            cell += C_ROW
        return cell

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def fill_cell(self, cell: cython.Py_ssize_t, slot: cython.Py_ssize_t) -> cython.bint:
        """Write one cell's values. False if they do not fit."""
        data: cython.p_const_uchar = self.data
        index: cython.Py_ssize_t = self.cells[cell + C_INDEX]
        count: cython.Py_ssize_t = self.cells[cell + C_COUNT]
        at: cython.Py_ssize_t = self.cells[cell + C_START]
        end: cython.Py_ssize_t = self.cells[cell + C_END]
        action: cython.longlong = self.keys[slot + S_ACTION]
        column: cython.Py_ssize_t = self.keys[slot + S_COLUMN]
        items: cython.Py_ssize_t = self.keys[slot + S_ITEMS]
        first: cython.Py_ssize_t
        start: cython.Py_ssize_t = at
        item: cython.Py_ssize_t
        to: cython.Py_ssize_t
        if self.keys[slot + S_STRUCT]:
            mark(self.arrays.table, self.arrays.out8, self.keys[slot + S_STRUCT], index)
        if action < OPEN_STEPS:
            return action == PASS_OVER
        if self.keys[slot + S_WIDTH] < 0:
            first = extend(self.arrays.table, self.arrays.out32, column, index, count)
        elif self.keys[slot + S_WIDTH] == count:
            first = index * count
        else:
            return False
        mark(self.arrays.table, self.arrays.out8, column, index)
        if COPY_BYTES <= action <= COPY_TEXT:
            for item in range(first, first + count):
                if count == 1:
                    at = end
                else:
                    start, at = read_span(data, at + 1, end)
                if action == COPY_TEXT and not is_text(data, start, at, self.limit):
                    return False
                to = extend(self.arrays.table, self.arrays.out32, items, item, at - start)
                to += self.arrays.table[items + A_BYTES]
                copy_padded(self.arrays.out8, to, data, start, at - start, self.limit)
            return True
        first += self.arrays.table[items + A_VALUES]
        if action == COPY_INTS:
            unpack_varints(self.arrays.out64, first, count, data, at, end)
        elif action == COPY_FLOATS:
            copy_long(self.arrays.out8, first * 4, data, at, end - at)
        elif action != OPEN_STEPS:
            return self.convert(action, first, at, end)
        return True

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def convert(
        self,
        action: cython.longlong,
        item: cython.Py_ssize_t,
        at: cython.Py_ssize_t,
        end: cython.Py_ssize_t,
    ) -> cython.bint:
        """Write numbers as another type. False if one would change."""
        value: cython.ulonglong
        number: cython.double
        while at < end:
            if action <= INTS_TO_DOUBLES:
                at, value = read_varint(self.data, at, end)
                if not is_exact(value, FLOAT_DIGITS if action == INTS_TO_FLOATS else DOUBLE_DIGITS):
                    return False
                number = cython.cast(cython.double, signed(value))
            else:
                # The item's own bytes are where these bits become a float.
                copy_long(self.arrays.out8, item * 8, self.data, at, 4)
                number = self.arrays.floats[item * 2]
                at += 4
            if action == INTS_TO_FLOATS:
                self.arrays.floats[item] = cython.cast(cython.float, number)
            elif action != FLOATS_TO_INTS:
                self.arrays.doubles[item] = number
            elif -(2.0**63) <= number < 2.0**63 and cython.cast(cython.longlong, number) == number:
                value = cython.cast(cython.ulonglong, cython.cast(cython.longlong, number))
                self.arrays.out64[item] = wrap64(value)
            else:
                return False
            item += 1
        return True


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def last_span(
    data: cython.p_const_uchar, at: cython.Py_ssize_t, end: cython.Py_ssize_t
) -> cython.Py_ssize_t:
    """Where the bytes behind a length prefix start; negative unless they stop at `end`."""
    start: cython.Py_ssize_t
    stop: cython.Py_ssize_t
    if 0 < end - at <= 0x80 and data[at] == end - at - 1:
        return at + 1
    start, stop = read_span(data, at, end)
    return start if stop == end else -1


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def middle_digest(
    data: cython.p_const_uchar, start: cython.Py_ssize_t, size: cython.Py_ssize_t
) -> cython.ulonglong:
    """A hash of a name between its first and last eight bytes."""
    digest: cython.ulonglong = SEED
    at: cython.Py_ssize_t
    for at in range(start + 8, start + size - 8, 8):
        digest = mix(digest, load64(data, at))
    return digest


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def same_middle(
    data: cython.p_const_uchar,
    start: cython.Py_ssize_t,
    other: cython.p_const_uchar,
    other_start: cython.Py_ssize_t,
    size: cython.Py_ssize_t,
) -> cython.bint:
    """Whether two names agree between their first and last eight bytes."""
    at: cython.Py_ssize_t
    for at in range(8, size - 8, 8):
        if load64(data, start + at) != load64(other, other_start + at):
            return False
    return True


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def is_exact(value: cython.ulonglong, digits: cython.int) -> cython.bint:
    """Whether a float with so many binary digits holds this int64."""
    magnitude: cython.ulonglong = wrap64(~value + 1) if value >> 63 else value
    return magnitude >> digits < (magnitude & wrap64(~magnitude + 1)) or not magnitude
