"""Turn whole chunks into blocks. Nothing here does I/O, so it runs on any thread."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

from pbstream.core.block import Block
from pbstream.core.errors import CorruptError, RecordError, TooLargeError, option
from pbstream.core.keywords import DEFAULT_MAX_RECORD_SIZE
from pbstream.formats.riegeli import chunk_kernel, simple_kernel
from pbstream.formats.riegeli.codecs import inflate, inflate_part, is_plausible
from pbstream.formats.riegeli.layout_inline import (
    BAD_BLOCK,
    BAD_DATA,
    BEGIN,
    BODY,
    COUNT,
    DECODED,
    END,
    KIND,
    PLAIN,
    SIMPLE,
    SIZE,
    TRANSPOSED,
    WIDTH,
    ZSTD,
)
from pbstream.formats.riegeli.transposed_kernel import Machine
from pbstream.framing.varint_kernel import varint_at

_DAMAGE = {BAD_DATA: "its data does not match its hash", BAD_BLOCK: "a block header in it is wrong"}
BYTES_PER_RECORD = 8  # the least that a record takes in memory


class Stretch(NamedTuple):
    """Stored bytes from the offset `base` on, and a table of whole chunks that lie in them."""

    data: bytes
    base: int
    table: array[int]


class Run(NamedTuple):
    """Neighbouring chunks, and their records."""

    table: array[int]
    block: Block

    def column(self, number: int) -> array[int]:
        return self.table[number::WIDTH]


class Loss(NamedTuple):
    """A fault, and how many records it cost, if that is known."""

    error: RecordError
    records: int | None = None


def largest_chunk(max_record_size: int) -> int:
    """A low limit on records does not refuse chunks that hold many of them."""
    return max(max_record_size, DEFAULT_MAX_RECORD_SIZE)


def too_large(row: array[int], limit: int) -> Loss:
    reason = f"this chunk is larger than {limit} bytes: raise {option('max_record_size')}"
    return Loss(TooLargeError(reason, offset=row[BEGIN], end=row[END]), row[COUNT])


def decode(stretch: Stretch, limit: int) -> list[Run | Loss]:
    """Check every chunk, and decode those with records. `limit` bounds a chunk's size."""
    table = stretch.table
    bodies = chunk_kernel.bodies_of(*stretch)
    results: list[Run | Loss] = []
    at = 0
    while at < len(table):
        stop = at + max(simple_kernel.run_length(bodies, table, at // WIDTH), 1) * WIDTH
        results += _decoded(bodies, table[at:stop], limit)
        at = stop
    return results


def _decoded(bodies: bytearray, table: array[int], limit: int) -> Iterator[Run | Loss]:
    """A bad chunk in a run is found by halving."""
    kind = table[KIND]
    try:
        if kind in _DAMAGE:
            raise ValueError(_DAMAGE[kind])
        if max(table[DECODED], table[COUNT] * BYTES_PER_RECORD) > limit:  # alone in its stretch
            yield too_large(table, limit)
        elif table[COUNT] and kind == SIMPLE and table[SIZE]:
            yield Run(table, _simple(bodies, table))
        elif table[COUNT] and kind == TRANSPOSED:
            body = bytes(bodies[table[BODY] : table[BODY] + table[SIZE]])
            yield Run(table, transposed(body, table[COUNT], table[DECODED]))
        elif table[COUNT]:
            raise ValueError(f"it is empty, or of the unknown kind {kind:#04x}")
    except ValueError as failure:
        if half := len(table) // WIDTH // 2 * WIDTH:
            yield from _decoded(bodies, table[:half], limit)
            yield from _decoded(bodies, table[half:], limit)
        else:
            reason = f"this chunk is damaged: {failure}"
            yield Loss(CorruptError(reason, offset=table[BEGIN], end=table[END]), table[COUNT])


def _simple(bodies: bytearray, table: array[int]) -> Block:
    codec = bodies[table[BODY]]

    def inflated(parts: array[int]) -> bytes:
        if codec in (PLAIN, ZSTD):
            return inflate(codec, *simple_kernel.joined(bodies, parts))
        each = zip(parts[::3], parts[1::3], parts[2::3], strict=True)
        return b"".join(inflate(codec, bodies[start:end], size) for start, end, size in each)

    sizes, values = simple_kernel.parts_of(bodies, table)
    edges = simple_kernel.edges_of(inflated(sizes), table)
    return Block(inflated(values), edges[:-1], edges[1:])


def transposed(body: bytes, count: int, size: int) -> Block:
    """The body is a codec, then the header, the buckets and the transitions, each a part."""
    start, header_size = varint_at(body, 1)
    codec, most = body[0], 16 * (size + count) + (1 << 20)
    machine = Machine(inflate_part(codec, body[start : start + header_size], most))
    edges = list(accumulate(machine.bucket_sizes, initial=start + header_size))
    if edges[-1] > len(body):
        raise ValueError("its buckets reach past its end")
    buckets = []
    for bucket_start, bucket_end in pairwise(edges):
        buckets.append(inflate_part(codec, body[bucket_start:bucket_end], most))
        most -= len(buckets[-1])
    data, transitions = b"".join(buckets), inflate_part(codec, body[edges[-1] :], most)
    is_trusted = is_plausible(size, len(data) + len(transitions))
    records, bounds = machine.records(data, transitions, count, size, is_trusted)
    return Block(records, bounds[:-1], bounds[1:])
