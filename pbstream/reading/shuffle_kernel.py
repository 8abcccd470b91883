# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""Deal records out among shares, and mix them in a buffer.

Both depend on the order of the records alone, and not on how they came in blocks.
"""

from array import array
from typing import Any

import cython

from pbstream.core.block_kernel import zeros

ALL_64 = cython.declare(cython.ulonglong, 2**64 - 1)
# The golden ratio's fraction: its multiples fill an interval as evenly as can be.
GOLDEN = cython.declare(cython.ulonglong, 0x9E3779B97F4A7C15)
# SplitMix64's multipliers.
FIRST_MIX = cython.declare(cython.ulonglong, 0xBF58476D1CE4E5B9)
SECOND_MIX = cython.declare(cython.ulonglong, 0x94D049BB133111EB)
# A record's file number, index, offset and next offset.
PLACE = cython.declare(cython.Py_ssize_t, 4)
# What a held record takes beyond its payload.
OVERHEAD = cython.declare(cython.Py_ssize_t, 80)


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


@cython.final
@cython.cclass
class Mixer:
    """Holds records, and lets one chosen at random go whenever it is over either limit."""

    _payloads: list[bytes]
    _places: cython.longlong[::1]
    _size: cython.Py_ssize_t
    _most_records: cython.Py_ssize_t
    _most_bytes: cython.Py_ssize_t
    _state: cython.ulonglong

    def __init__(self, seed: int, most_records: int, most_bytes: int) -> None:
        self._payloads = []
        self._places = zeros(PLACE)
        self._size = 0
        self._most_records, self._most_bytes, self._state = most_records, most_bytes, seed

    def __len__(self) -> int:
        return len(self._payloads)

    def add(self, block: Any, file: cython.longlong) -> Any:
        """Take a block in. Returns the payloads that leave, and their places, end to end."""
        data: bytes = block.data
        starts: cython.const[cython.longlong][::1] = block.starts
        ends: cython.const[cython.longlong][::1] = block.ends
        indices: cython.const[cython.longlong][::1] = block.origin.indices
        offsets: cython.const[cython.longlong][::1] = block.origin.offsets
        next_offsets: cython.const[cython.longlong][::1] = block.origin.next_offsets
        self._reserve(len(self._payloads) + len(starts))
        gone: list[bytes] = []
        places = zeros(PLACE * len(starts))
        out: cython.longlong[::1] = places
        row: cython.Py_ssize_t
        at: cython.Py_ssize_t
        for row in range(len(starts)):
            at = PLACE * len(self._payloads)
            self._places[at], self._places[at + 1] = file, indices[row]
            self._places[at + 2], self._places[at + 3] = offsets[row], next_offsets[row]
            self._payloads.append(data[starts[row] : ends[row]])
            self._size += ends[row] - starts[row] + OVERHEAD
            while len(self._payloads) >= self._most_records or self._size > self._most_bytes:
                if PLACE * len(gone) == len(out):  # one large record can push many out
                    places = places * 2
                    out = places
                self._release(gone, out)
        return gone, places[: PLACE * len(gone)]

    def drain(self, size: cython.Py_ssize_t) -> Any:
        """Like `add`, but lets about `size` bytes go and takes none in."""
        gone: list[bytes] = []
        places = zeros(PLACE * min(len(self._payloads), size // OVERHEAD + 1))
        out: cython.longlong[::1] = places
        goal: cython.Py_ssize_t = max(self._size - size, 0)
        while self._size > goal:
            self._release(gone, out)
        return gone, places[: PLACE * len(gone)]

    def _reserve(self, records: int) -> None:
        if PLACE * records > len(self._places):
            larger = array("q", bytes(self._places))
            self._places = larger + zeros(PLACE * records)

    @cython.cfunc
    @cython.inline
    def _release(self, gone: list[bytes], out: cython.longlong[::1]) -> cython.int:
        last: cython.Py_ssize_t = len(self._payloads) - 1
        chosen: cython.Py_ssize_t = (self._random() >> 32) * (last + 1) >> 32
        at: cython.Py_ssize_t = PLACE * len(gone)
        part: cython.Py_ssize_t
        for part in range(PLACE):
            out[at + part] = self._places[PLACE * chosen + part]
            self._places[PLACE * chosen + part] = self._places[PLACE * last + part]
        payload: bytes = self._payloads[chosen]
        self._payloads[chosen] = self._payloads[last]
        self._payloads.pop()
        self._size -= len(payload) + OVERHEAD
        gone.append(payload)
        return 0

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _random(self) -> cython.ulonglong:
        self._state = self._state + GOLDEN & ALL_64
        value: cython.ulonglong = (self._state ^ self._state >> 30) * FIRST_MIX & ALL_64
        value = (value ^ value >> 27) * SECOND_MIX & ALL_64
        return value ^ value >> 31
