"""The unit in which records move between layers."""

from __future__ import annotations

import os
import warnings
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, pairwise
from typing import Any, NamedTuple, TypeAlias, TypeVar

from pbstream.core import block_kernel
from pbstream.core.errors import DecodeError, RecordError, Report

E = TypeVar("E", bound=RecordError)
UNKNOWN = -1
IN_FRAMES = "tfrecord"

if not hasattr(block_kernel, "SOURCE_DIGEST") and "PBSTREAM_WARNED" not in os.environ:
    os.environ["PBSTREAM_WARNED"] = "1"  # so that worker processes do not say it again
    warnings.warn(
        "pbstream's kernels are not compiled, so it is slow: reinstall it with a C compiler",
        RuntimeWarning,
        stacklevel=1,
    )


class Position(NamedTuple):
    """Where a record lies. As a source, it means that file from this record on.

    `offset` is in bytes after decompression; in a table, such as a Parquet file, it is the row.
    """

    path: str
    index: int | None  # type: ignore[assignment]  # hides tuple.index, which nobody needs here
    offset: int


class Paths(NamedTuple):
    """The files of records that are out of their order: row `i` is from `names[files[i]]`.

    Attributes:
        serials: Each record's number in a shuffled or blended pass.
        cursors: For some serials, in order, how that pass can begin again there.
    """

    names: list[str]
    files: array[int]
    serials: array[int] | None = None
    cursors: tuple[tuple[int, Any], ...] = ()


class Origin(NamedTuple):
    """Where a block's records came from: an entry for each, `UNKNOWN` where there is none.

    `offsets` are the records' keys, which increase through a file and order its records and faults.
    In a table they are rows, and `next_offsets` are unknown.
    """

    path: str | Paths
    indices: array[int]
    offsets: array[int]
    next_offsets: array[int]

    @classmethod
    def of_rows(cls, path: str, first: int, count: int) -> Origin:
        rows = block_kernel.counting(first, count)
        return cls(path, rows, rows, array("q", (UNKNOWN,)) * count)

    @classmethod
    def joined(cls, origins: list[Origin]) -> Origin:
        paths, *columns = zip(*origins, strict=True)
        path = paths[0]
        if isinstance(path, Paths):  # the blocks of one shuffle share their names
            _, numbers, serials, cursors = zip(*paths, strict=True)
            joined = None if path.serials is None else _chained(serials)
            path = Paths(path.names, _chained(numbers), joined, tuple(chain(*cursors)))
        elif len(set(paths)) > 1:
            files = [array("q", (file,)) * len(rows) for file, rows in enumerate(columns[0])]
            path = Paths(list(paths), _chained(files))
        return cls(path, *map(_chained, columns))

    def take(self, rows: Any) -> Origin:
        path, *columns = self
        if isinstance(self.path, Paths):
            names, files, serials, cursors = self.path
            path = Paths(names, _pick(files, rows), serials and _pick(serials, rows), cursors)
        return Origin(path, *(_pick(column, rows) for column in columns))


class Block:
    """A buffer, and the boundaries of the records in it: record `i` is `data[starts[i]:ends[i]]`.

    The arrays hold 64-bit integers. Records need not touch, and are not changed once here.

    Attributes:
        framing: The format that the records are still in, if any. With `IN_FRAMES`, each has its
            verified frame around it in `data`; with a text format, they are lines.
        message_type: The records' class, if a function has chosen it.
    """

    __slots__ = ("data", "ends", "framing", "message_type", "origin", "starts")

    def __init__(
        self,
        data: bytes,
        starts: array[int],
        ends: array[int],
        origin: Origin | None = None,
        framing: str | None = None,
    ) -> None:
        self.data = data
        self.starts = starts
        self.ends = ends
        self.origin = origin
        self.framing = framing
        self.message_type: Any = None

    @classmethod
    def of(cls, payloads: list[bytes], origin: Origin | None = None) -> Block:
        """A block of these records."""
        edges = block_kernel.boundaries(payloads)
        return Block(b"".join(payloads), edges[:-1], edges[1:], origin)

    @classmethod
    def joined(cls, blocks: list[Block]) -> Block:
        """One block with the records of several."""
        if len(blocks) == 1:
            return blocks[0]
        origins = [block.origin for block in blocks if block.origin]
        origin = Origin.joined(origins) if origins and len(origins) == len(blocks) else None
        data, edges = block_kernel.join_records(blocks)
        framing = blocks[0].framing if blocks and not blocks[0].has_frames else None
        return Block(data, edges[:-1], edges[1:], origin, framing)

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def has_frames(self) -> bool:
        return self.framing == IN_FRAMES

    @property
    def payload_size(self) -> int:
        """The records' lengths, added up."""
        return int(block_kernel.total_size(self.starts, self.ends))

    @property
    def keys(self) -> array[int]:
        assert self.origin is not None
        return self.origin.offsets

    def payload(self, row: int) -> bytes:
        return self.data[self.starts[row] : self.ends[row]]

    def payloads(self) -> list[bytes]:
        return block_kernel.cut_payloads(self.data, self.starts, self.ends)

    def take(self, rows: Any) -> Block:
        """The records at `rows`, a slice or a buffer of 64-bit integers. No payload is copied."""
        origin = self.origin and self.origin.take(rows)
        starts, ends = _pick(self.starts, rows), _pick(self.ends, rows)
        taken = Block(self.data, starts, ends, origin, self.framing)
        taken.message_type = self.message_type
        return taken

    def between(self, start: int, stop: int | None = None) -> Block:
        """The records whose keys lie from `start` up to `stop`."""
        first = bisect_left(self.keys, start)
        end = len(self) if stop is None else bisect_left(self.keys, stop)
        return self if end - first == len(self) else self.take(slice(first, end))

    def compacted(self) -> Block:
        """For a block that waits: with a buffer of its own, if it uses little of this one."""
        if len(self.data) <= 2 * (self.payload_size + 16 * len(self)):
            return self
        data, edges = block_kernel.join_records([self])
        return Block(data, edges[:-1], edges[1:], self.origin)

    def pieces(self, most: int) -> list[Block]:
        """The records in even blocks of at most `most`."""
        count = -(-len(self) // most)
        if count == 1:
            return [self]
        edges = [len(self) * number // (count or 1) for number in range(count + 1)]
        return [self.take(slice(*pair)) for pair in pairwise(edges)]

    def path_of(self, row: int) -> str:
        assert self.origin is not None
        path = self.origin.path
        return path if isinstance(path, str) else path.names[path.files[row]]

    def position(self, row: int) -> Position:
        assert self.origin is not None
        _, indices, offsets, _ = self.origin
        return Position(self.path_of(row), _known(indices[row]), offsets[row])

    def position_after(self, row: int) -> Position:
        assert self.origin is not None
        path, index, offset = self.position(row)
        following = None if index is None else index + 1
        return Position(path, following, max(self.origin.next_offsets[row], offset + 1))

    def error(self, kind: type[E], row: int, reason: str) -> E:
        """An error that says where the record at `row` came from."""
        return self.locate(kind(reason), row)

    def locate(self, error: E, row: int) -> E:
        """Give `error` the place of the record at `row`. A row of a table has no bytes."""
        error.index = row
        if self.origin is not None:
            error.path, error.index, offset = self.position(row)
            error.end = _known(self.origin.next_offsets[row])
            error.offset = None if error.end is None else offset
        return error


Item: TypeAlias = Block | RecordError
"""What reading gives, in order: records, and an error in place of each stretch that is lost."""


def blocks_of(items: Iterable[Item]) -> Iterator[Block]:
    """The blocks, up to the first fault, which is raised."""
    for item in items:
        if isinstance(item, RecordError):
            raise item
        yield item


def without_faults(
    edited: Block,
    source: Block,
    faults: dict[int, str],
    report: Report,
    kind: type[RecordError] = DecodeError,
) -> Block:
    """Report the failed rows as they are in `source`, and return the other rows of `edited`."""
    if not faults:
        return edited
    for row in sorted(faults):
        report(source.error(kind, row, faults[row]), source.payload(row))
    return edited.take(array("q", (row for row in range(len(edited)) if row not in faults)))


@cache
def keep_freed_memory() -> None:
    """Stop glibc from handing freed blocks back to the system, which triples the time of a read.

    It keeps those that are smaller than the largest that it has once freed: this one.
    """
    bytes(16 << 20)


def _pick(values: array[int], rows: Any) -> array[int]:
    return values[rows] if isinstance(rows, slice) else block_kernel.gather(values, rows)


def _chained(arrays: Any) -> array[int]:
    return array("q", b"".join(arrays))


def _known(value: int) -> int | None:
    return None if value == UNKNOWN else value
