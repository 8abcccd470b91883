"""Records with their numbers and keys. Reordering them moves no payload until it is written."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from pbstream.core.block import IN_FRAMES, Block
from pbstream.core.errors import Error, option
from pbstream.jobs.exchange import gather_kernel
from pbstream.steps.keys import Columns
from pbstream.where import buffers
from pbstream.where.buffers import Integers
from pbstream.where.keys import of_one_type

BUFFER, START, END, NUMBER = range(4)
# A TFRecord frame's bytes on each side. It travels with its record, to spare the checksums.
FRAME = (12, 4)
# A row's place, its frame, and the indices that sort it.
ROW_OVERHEAD = 80
BLOCK_SIZE = 1 << 19
# A block costs as much time as copying about this many bytes.
LEAST_STRETCH = 64 << 10
_HEADER = struct.Struct("<qq")


class Rows:
    """It pickles as its records alone, without the rest of its buffers.

    Attributes:
        places: A row of `BUFFER`, `START`, `END` and `NUMBER` for each record. Numbers are in the
            order of the job's input.
        is_framed: Whether each record has its verified TFRecord frame around it.
    """

    def __init__(self, data: list[bytes], places: Integers, keys: Columns, is_framed: bool) -> None:
        self.data, self.places, self.keys, self.is_framed = data, places, keys, is_framed

    @classmethod
    def of(cls, block: Block) -> Rows:
        places = np.zeros((len(block), 4), np.int64)
        places[:, START], places[:, END] = block.starts, block.ends
        rows = cls([block.data], places, getattr(block, "columns", {}), block.has_frames)
        is_sparse = block.payload_size + sum(FRAME) * len(block) < len(block.data) * 0.8
        return rows.compacted() if is_sparse else rows

    @classmethod
    def joined(cls, parts: Sequence[Rows]) -> Rows:
        if len(parts) == 1:
            return parts[0]
        data = {id(buffer): buffer for part in parts for buffer in part.data}
        numbers = {key: number for number, key in enumerate(data)}
        places, start = np.concatenate([part.places for part in parts]), 0
        for part in parts:
            own = places[start : start + len(part), BUFFER]
            own[:] = np.array([numbers[id(buffer)] for buffer in part.data])[own]
            start += len(part)
        keys = {name: _joined(name, [part.keys[name] for part in parts]) for name in parts[0].keys}
        return cls([*data.values()], places, keys, all(part.is_framed for part in parts))

    def __len__(self) -> int:
        return len(self.places)

    @property
    def numbers(self) -> Integers:
        return self.places[:, NUMBER]

    @property
    def lengths(self) -> Integers:
        return self.places[:, END] - self.places[:, START]

    @cached_property
    def size(self) -> int:
        """The bytes of memory that these rows account for."""
        keys = sum(key.nbytes for key in self.keys.values())
        return int(self.lengths.sum() + ROW_OVERHEAD * len(self) + keys)

    def numbered(self, first: int) -> Rows:
        places = self.places.copy()
        places[:, NUMBER] = np.arange(first, first + len(self))
        return Rows(self.data, places, self.keys, self.is_framed)

    def take(self, rows: Integers | slice) -> Rows:
        if isinstance(rows, slice):
            places, keys = self.places[rows], {name: key[rows] for name, key in self.keys.items()}
        else:
            places, indices = self.places.take(rows, axis=0), buffers.number_array(rows)
            keys = {name: key.take(indices) for name, key in self.keys.items()}
        return Rows(self.data, places, keys, self.is_framed)

    def blocks(self) -> Iterator[Block]:
        """The records in order. They are copied only if they keep changing buffers."""
        changes = np.flatnonzero(np.diff(self.places[:, BUFFER])) + 1
        if not len(self) or self.lengths.sum() < LEAST_STRETCH * len(changes):
            yield from self._gathered()
            return
        for start, stop in pairwise([0, *changes, len(self)]):
            places = self.places[start:stop]
            starts, ends = (array("q", places[:, side].tobytes()) for side in (START, END))
            data = self.data[places[0, BUFFER]]
            yield Block(data, starts, ends, None, IN_FRAMES if self.is_framed else None)

    def _gathered(self) -> Iterator[Block]:
        """The records end to end, in blocks that are small enough to stay in the cache."""
        margins, framing = (FRAME, IN_FRAMES) if self.is_framed else ((0, 0), None)
        ends, addresses = (
            np.cumsum(self.lengths + sum(margins)),
            gather_kernel.addresses_of(self.data),
        )
        start = done = 0
        while start < len(self):
            stop = max(int(np.searchsorted(ends, done + BLOCK_SIZE)), start + 1)
            places, size = self.places[start:stop].ravel().data, int(ends[stop - 1]) - done
            yield Block(
                *gather_kernel.gather(self.data, addresses, places, size, *margins), None, framing
            )
            start, done = stop, done + size

    def compacted(self) -> Rows:
        """A copy whose records lie in order, and that keeps no other record's bytes alive."""
        places, data, start = self.places.copy(), list[bytes](), 0
        for block in self._gathered():
            own, start = places[start : start + len(block)], start + len(block)
            own[:, BUFFER], own[:, START], own[:, END] = len(data), block.starts, block.ends
            data.append(block.data)
        return Rows(data, places, self.keys, self.is_framed)

    def chunks(self) -> Iterator[Any]:
        """What `load` takes, once joined: a header, an Arrow stream, and the records."""
        columns = [*map(buffers.number_array, (self.lengths, self.numbers)), *self.keys.values()]
        batch = pa.RecordBatch.from_arrays(columns, names=["length", "number", *self.keys])
        stream = pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, batch.schema) as writer:
            writer.write_batch(batch)
        table = stream.getvalue()
        yield _HEADER.pack(len(table), self.is_framed)
        yield table
        yield from (block.data for block in self._gathered())

    def dump(self) -> bytes:
        return b"".join(self.chunks())

    @classmethod
    def load(cls, data: bytes) -> Rows:
        size, is_framed = _HEADER.unpack_from(data)
        batch = pa.ipc.open_stream(pa.py_buffer(data).slice(_HEADER.size, size)).read_next_batch()
        batch.validate(full=True)
        lengths, numbers, *keys = batch.columns
        before, after = FRAME if is_framed else (0, 0)
        places = np.zeros((len(batch), 4), np.int64)
        sizes = np.asarray(buffers.numbers(lengths))
        places[:, END] = np.cumsum(sizes + (before + after)) + (_HEADER.size + size - after)
        places[:, START], places[:, NUMBER] = (
            places[:, END] - sizes,
            np.asarray(buffers.numbers(numbers)),
        )
        # `gather` checks no bounds.
        if not 0 <= sizes.min() <= sizes.max() < len(data) or places[-1, END] + after != len(data):
            raise Error("a scratch file of this job is damaged: run the job again from its start")
        columns = dict(zip(batch.schema.names[2:], keys, strict=True))
        return cls([data], places, columns, bool(is_framed))

    def __reduce__(self) -> tuple[Any, ...]:
        return Rows.load, (self.dump(),)


def _joined(name: str, arrays: list[pa.Array]) -> pa.Array:
    def refusal(problem: str) -> Error:
        return Error(f"{option(name.split()[0])}: {problem}; a key needs one kind")

    is_mixed = any(array.type != arrays[0].type for array in arrays)
    return pa.concat_arrays(of_one_type(arrays, refusal) if is_mixed else arrays)
