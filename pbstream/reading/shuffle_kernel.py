# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""Deal records out among shares, shuffle them, and blend those of several sources.

All depend on the order of the records alone, and not on how they came in blocks.
"""

from typing import Any

import cython

from pbstream.core.block_kernel import counting, zeros
from pbstream.wire.bytes_inline import copy_bytes

ALL_64 = cython.declare(cython.ulonglong, 2**64 - 1)
# The golden ratio's fraction: its multiples fill an interval as evenly as can be.
GOLDEN = cython.declare(cython.ulonglong, 0x9E3779B97F4A7C15)
# SplitMix64's multipliers.
FIRST_MIX = cython.declare(cython.ulonglong, 0xBF58476D1CE4E5B9)
SECOND_MIX = cython.declare(cython.ulonglong, 0x94D049BB133111EB)
# A pooled record's piece, start and end, and then its file number, index, offset and next offset.
ENTRY = cython.declare(cython.Py_ssize_t, 7)
# What a held record takes beyond its payload: its frame, its entry, and its block's tables.
OVERHEAD = cython.declare(cython.Py_ssize_t, 120)


def dealt_rows(
    first: cython.ulonglong,
    count: cython.Py_ssize_t,
    hands: cython.ulonglong,
    low: cython.ulonglong,
    high: cython.ulonglong,
) -> Any:
    """The rows, of `count` records numbered from `first`, whose points lie from `low` to `high`.

    Points run up to `hands << 32`. Records go round the hands, and spread evenly inside each.
    """
    result = zeros(count)
    rows: cython.longlong[::1] = result
    hand: cython.ulonglong = first % hands
    turn: cython.ulonglong = first // hands
    kept: cython.Py_ssize_t = 0
    row: cython.Py_ssize_t
    for row in range(count):
        rows[kept] = row
        kept += low <= (hand << 32 | (turn * GOLDEN & ALL_64) >> 32) < high
        hand += 1
        if hand == hands:
            hand = 0
            turn += 1
    return result[:kept]


def rows_filling(
    block: Any, row: cython.Py_ssize_t, most: cython.Py_ssize_t, room: cython.longlong
) -> tuple[int, int]:
    """Where up to `most` records from `row` on have filled `room` bytes, and what they take."""
    starts: cython.const[cython.longlong][::1] = block.starts
    ends: cython.const[cython.longlong][::1] = block.ends
    stop: cython.Py_ssize_t = row + min(most, len(starts) - row)
    size: cython.longlong = 0
    while row < stop and size < room:
        size += ends[row] - starts[row] + OVERHEAD
        row += 1
    return row, size


def permutation(count: cython.Py_ssize_t, seed: cython.ulonglong) -> Any:
    """The numbers below `count`, shuffled by Fisher and Yates's method with SplitMix64."""
    result = counting(0, count)
    order: cython.longlong[::1] = result
    value: cython.ulonglong
    last: cython.Py_ssize_t
    chosen: cython.Py_ssize_t
    for last in range(count - 1, 0, -1):
        seed = seed + GOLDEN & ALL_64
        value = (seed ^ seed >> 30) * FIRST_MIX & ALL_64
        value = (value ^ value >> 27) * SECOND_MIX & ALL_64
        chosen = (value >> 32) * (last + 1) >> 32
        order[last], order[chosen] = order[chosen], order[last]
    return result


def blended_order(given: Any, weights: Any, ready: Any) -> Any:
    """Takes from whichever source is furthest behind its weight, until that one has none ready.

    It adds to `given`, and takes from `ready`. Returns the order, with all the ready records
    numbered end to end, and the source that is due.
    """
    counts: cython.longlong[::1] = given
    shares: cython.const[cython.double][::1] = weights
    left: cython.longlong[::1] = ready
    firsts: cython.longlong[::1] = zeros(len(left))
    source: cython.Py_ssize_t
    for source in range(1, len(left)):
        firsts[source] = firsts[source - 1] + left[source - 1]
    result = zeros(sum(ready))
    order: cython.longlong[::1] = result
    taken: cython.Py_ssize_t = 0
    due: cython.Py_ssize_t
    while True:
        due = 0
        for source in range(1, len(left)):
            if (counts[source] + 0.5) * shares[due] < (counts[due] + 0.5) * shares[source]:
                due = source
        if not left[due]:
            return result[:taken], due
        order[taken] = firsts[due]
        taken += 1
        firsts[due] += 1
        counts[due] += 1
        left[due] -= 1


@cython.final
@cython.cclass
class Pool:
    """Records of several blocks, numbered end to end, to be copied out in any order.

    A piece is a block, a range of its rows, and its file's number: -1 if its origin has `Paths`.
    """

    _buffers: list[bytes]
    _entries: cython.longlong[::1]

    def __init__(self, pieces: list[tuple[Any, int, int, int]]) -> None:
        self._buffers = [piece[0].data for piece in pieces]
        self._entries = zeros(ENTRY * sum([piece[2] - piece[1] for piece in pieces]))
        entries: cython.longlong[::1] = self._entries
        starts: cython.const[cython.longlong][::1]
        ends: cython.const[cython.longlong][::1]
        files: cython.const[cython.longlong][::1]
        indices: cython.const[cython.longlong][::1]
        offsets: cython.const[cython.longlong][::1]
        next_offsets: cython.const[cython.longlong][::1]
        number: cython.Py_ssize_t
        first: cython.Py_ssize_t
        stop: cython.Py_ssize_t
        file: cython.longlong
        row: cython.Py_ssize_t
        at: cython.Py_ssize_t = 0
        for number in range(len(pieces)):
            block, first, stop, file = pieces[number]
            starts, ends = block.starts, block.ends
            path, indices, offsets, next_offsets = block.origin
            files = path.files if file < 0 else block.starts
            for row in range(first, stop):
                entries[at], entries[at + 1], entries[at + 2] = number, starts[row], ends[row]
                entries[at + 3], entries[at + 4] = files[row] if file < 0 else file, indices[row]
                entries[at + 5], entries[at + 6] = offsets[row], next_offsets[row]
                at += ENTRY

    def copy_out(
        self,
        order: cython.const[cython.longlong][::1],
        first: cython.Py_ssize_t,
        room: cython.longlong,
    ) -> Any:
        """About `room` bytes of the records `order[first:]`: their data, edges and places."""
        entries: cython.longlong[::1] = self._entries
        size: cython.longlong = 0
        count: cython.Py_ssize_t = 0
        at: cython.Py_ssize_t
        while first + count < len(order) and size + count * 16 < room:
            at = ENTRY * order[first + count]
            size += entries[at + 2] - entries[at + 1]
            count += 1
        data, boundaries, columns = bytearray(size), zeros(count + 1), zeros(4 * count)
        out: cython.p_uchar = data
        edges: cython.longlong[::1] = boundaries
        places: cython.longlong[::1] = columns
        raw: cython.p_const_uchar
        row: cython.Py_ssize_t
        part: cython.Py_ssize_t
        for row in range(count):
            at = ENTRY * order[first + row]
            buffer: bytes = self._buffers[entries[at]]
            raw, size = buffer, entries[at + 2] - entries[at + 1]
            edges[row + 1] = copy_bytes(out, edges[row], raw, entries[at + 1], size)
            for part in range(4):
                places[part * count + row] = entries[at + 3 + part]
        parts = [columns[part * count : (part + 1) * count] for part in range(4)]
        return bytes(data), boundaries, parts
