"""The seeded shuffle: fill a buffer from every lane of a share, give it out shuffled, and repeat.

The order depends on the records alone, and not on how they came in blocks. So the lanes' places
when a buffer began, its *cursor*, are enough to make that buffer and all later ones again.
"""

from __future__ import annotations

from array import array
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from heapq import heapreplace
from random import Random
from typing import Any

from pbstream.core.block import Block, Item, Origin, Paths
from pbstream.core.block_kernel import counting
from pbstream.core.errors import Error, RecordError
from pbstream.formats.options import ReadOptions
from pbstream.framing.frames import UNLIMITED
from pbstream.reading.lanes import Lane, Piece, Share
from pbstream.reading.shuffle_kernel import Pool, permutation

MOST_LANES = 32
# About what an open lane holds beside the buffer. Inflating ahead takes some five times as much.
LANE_MEMORY = 1 << 20

Mark = dict[str, Any]
"""Where a reordered read stands: a `cursor`, and how many records to `skip` after it."""


class Shuffle:
    """One share of one source, in the order of its seed. Without a seed the order is the files'.

    Args:
        names: Those of all the scan's files.
        sources: How many sources share the buffer and the lanes.
    """

    def __init__(self, share: Share, names: list[str], sources: int = 1) -> None:
        options = self._options = share.options
        self._names, self._recover = names, share.recover
        self._mixes = options.shuffle is not None and options.shuffle_buffer > 1
        if self._mixes:
            self._most = max(1, min(options.shuffle_buffer, UNLIMITED) // sources)
            self._room = max(1, min(options.shuffle_bytes, UNLIMITED) // sources)
        else:
            self._most, self._room = UNLIMITED, options.block_size
        count = min(MOST_LANES // sources, self._room // LANE_MEMORY)
        count = min(max(count, 2), self._most) if self._mixes else 1
        random = None if options.shuffle is None else _random_for(options, share.first_file)
        plan = share.lanes(count, random)
        self._lanes = [Lane(share, stretches, len(plan)) for stretches in plan]
        self._seed = random.getrandbits(64) if random else 0
        self._largest = 1

    def items(self, mark: Mark | None) -> Generator[Item]:
        """The records after `mark`. The faults met in filling a buffer come before its records."""
        serial, skip, ends_at_fault = 0, 0, not self._recover
        if mark:
            skip, serial = mark["skip"], mark["cursor"]["serial"]
            ends_at_fault = ends_at_fault or mark["cursor"]["ends_at_fault"]
            self._go_to(mark["cursor"])
        with ExitStack() as files:
            for lane in self._lanes:
                files.enter_context(closing(lane)).request()
            while not all(lane.is_over for lane in self._lanes):
                cursor = self._cursor(serial)
                pieces: list[Piece] = []
                last_fault = None
                for fault in self._fill(pieces):
                    if ends_at_fault:  # the records read so far come out first
                        last_fault, cursor["ends_at_fault"] = fault, True
                        break
                    if not skip:  # otherwise it was reported before the mark was taken
                        yield fault
                count = sum(stop - start for _, start, stop, _ in pieces)
                seed = Random(self._seed + serial).getrandbits(64)
                order = permutation(count, seed) if self._mixes else counting(0, count)
                yield from pooled(
                    pieces, order, skip, serial, cursor, self._names, self._options.block_size
                )
                if last_fault:
                    yield last_fault
                serial, skip, ends_at_fault = serial + count, 0, not self._recover

    def _fill(self, pieces: list[Piece]) -> Iterator[RecordError]:
        """The lane that is least far along has the next turn, so that all end together."""
        most, room = self._most, self._room
        while most and room > 0 and (lanes := self._usable_lanes()):
            total = sum(lane.size for lane in lanes)
            turns = sorted((lane.taken / lane.size, number) for number, lane in enumerate(lanes))
            while most and room > 0:
                lane = lanes[number := turns[0][1]]
                count, size = yield from lane.take(
                    min(most, self._most * lane.size // total + 1),
                    min(room, self._room * lane.size // total + 1),
                    pieces,
                )
                most, room = most - count, room - size
                self._largest = max(self._largest, size // (count or 1))
                if lane.is_over or self._largest > LANE_MEMORY:  # other lanes may be usable now
                    break
                heapreplace(turns, (lane.taken / lane.size, number))

    def _usable_lanes(self) -> list[Lane]:
        """An open lane holds a record, so with very large ones only a few are opened."""
        lanes = [lane for lane in self._lanes if not lane.is_over]
        if self._largest * len(lanes) <= max(self._room, LANE_MEMORY * len(lanes)):
            return lanes
        begun = [lane for lane in lanes if lane.taken]
        return begun if self._largest * len(begun) >= self._room else lanes

    def _cursor(self, serial: int) -> dict[str, Any]:
        return {
            "serial": serial,
            "largest": self._largest,
            "ends_at_fault": False,
            "sizes": [lane.size for lane in self._lanes],
            "lanes": [lane.cursor for lane in self._lanes],
        }

    def _go_to(self, cursor: dict[str, Any]) -> None:
        if cursor["sizes"] != [lane.size for lane in self._lanes]:
            raise Error(
                "the state does not fit these files: a compressed one has gained or lost its index "
                "since it was saved, which changes the order of a shuffle"
            )
        self._largest = cursor["largest"]
        for lane, place in zip(self._lanes, cursor["lanes"], strict=True):
            lane.go_to(place)


def pooled(
    pieces: list[Piece],
    order: array[int],
    skip: int,
    serial: int,
    cursor: Any,
    names: list[str],
    block_size: int,
) -> Iterator[Block]:
    """The records of `pieces` in this order, less the first `skip`, numbered from `serial`."""
    pool, at = Pool(pieces), skip
    while at < len(order):
        data, edges, (files, *columns) = pool.copy_out(order, at, block_size)
        paths = Paths(names, files, counting(serial + at, len(files)), ((serial, cursor),))
        yield Block(data, edges[:-1], edges[1:], Origin(paths, *columns))
        at += len(files)


def mark_after(paths: Paths, row: int) -> Mark:
    """Where to go on after this row of a block that `pooled` made, whatever steps came since."""
    assert paths.serials is not None
    serial = paths.serials[row]
    first, cursor = next(each for each in reversed(paths.cursors) if each[0] <= serial)
    return {"cursor": cursor, "skip": serial + 1 - first}


def _random_for(options: ReadOptions, source: int) -> Random:
    """Each share and source gets its own numbers, or all would shuffle in step."""
    assert options.shuffle is not None
    return Random(f"{int(options.shuffle)} {options.shard or (0, 1)} {options.subshard} {source}")
