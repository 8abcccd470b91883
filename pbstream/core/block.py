"""The unit in which records move between layers."""

from __future__ import annotations

import os
import warnings
from array import array
from typing import Any, NamedTuple, TypeVar

from pbstream.core import block_kernel
from pbstream.core.errors import RecordError
from pbstream.framing.names import TEXT_FORMATS

E = TypeVar("E", bound=RecordError)
UNKNOWN = -1

# glibc hands freed blocks back to the system, and faulting their pages in again triples the time
# of a read. It stops doing so for sizes below the largest that it has once freed: this one.
bytes(16 << 20)

if not hasattr(block_kernel, "SOURCE_DIGEST") and "PBSTREAM_WARNED" not in os.environ:
    os.environ["PBSTREAM_WARNED"] = "1"  # so that worker processes do not say it again
    warnings.warn(
        "pbstream's kernels are not compiled, so it is slow: reinstall it with a C compiler",
        RuntimeWarning,
        stacklevel=1,
    )


class Position(NamedTuple):
    """Where a record lies. As a source, it means that file from this record on."""

    path: str
    index: int | None  # type: ignore[assignment]  # hides tuple.index, which nobody needs here
    offset: int


class Origin(NamedTuple):
    """Where a block's records came from: an entry for each, `UNKNOWN` where there is none."""

    path: str
    indices: array[int]
    offsets: array[int]
    next_offsets: array[int]


class Block:
    """A buffer, and the boundaries of the records in it: record `i` is `data[starts[i]:ends[i]]`.

    The arrays hold 64-bit integers. Records need not touch, and are not changed once here. If
    `framing` is "tfrecord", each record still has its verified frame around it in `data`; if it is
    a text format, the records are lines of it.
    """

    __slots__ = ("data", "ends", "framing", "origin", "starts")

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

    @classmethod
    def of(cls, payloads: list[bytes], origin: Origin | None = None) -> Block:
        """A block of these records."""
        edges = block_kernel.boundaries(payloads)
        return cls(b"".join(payloads), edges[:-1], edges[1:], origin)

    @classmethod
    def joined(cls, blocks: list[Block]) -> Block:
        """One block with the records of several, which come from one file."""
        if len(blocks) == 1:
            return blocks[0]
        origins = [block.origin for block in blocks if block.origin]
        origin = None
        if origins and len(origins) == len(blocks):
            paths, *columns = zip(*origins, strict=True)
            origin = Origin(paths[0], *(array("q", b"".join(column)) for column in columns))
        joined = cls.of([payload for block in blocks for payload in block.payloads()], origin)
        if blocks and blocks[0].framing in TEXT_FORMATS:
            joined.framing = blocks[0].framing
        return joined

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def payload_size(self) -> int:
        """The records' lengths, added up."""
        return int(block_kernel.total_size(self.starts, self.ends))

    def payload(self, row: int) -> bytes:
        return self.data[self.starts[row] : self.ends[row]]

    def payloads(self) -> list[bytes]:
        return block_kernel.cut_payloads(self.data, self.starts, self.ends)

    def take(self, rows: Any) -> Block:
        """The records at `rows`, a slice or a buffer of 64-bit integers. No payload is copied."""

        def pick(values: array[int]) -> array[int]:
            return values[rows] if isinstance(rows, slice) else block_kernel.gather(values, rows)

        origin = self.origin and Origin(self.origin.path, *map(pick, self.origin[1:]))
        return Block(self.data, pick(self.starts), pick(self.ends), origin, self.framing)

    def path_of(self, row: int) -> str:
        assert self.origin is not None
        return self.origin.path

    def position(self, row: int) -> Position:
        assert self.origin is not None
        _, indices, offsets, _ = self.origin
        return Position(self.path_of(row), _known(indices[row]), offsets[row])

    def error(self, kind: type[E], row: int, reason: str) -> E:
        """An error that says where the record at `row` came from."""
        if self.origin is None:
            return kind(reason, index=row)
        path, index, offset = self.position(row)
        return kind(reason, path, _known(offset), index, _known(self.origin.next_offsets[row]))


def _known(value: int) -> int | None:
    return None if value == UNKNOWN else value
