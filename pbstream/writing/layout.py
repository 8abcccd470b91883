"""Which records of which parts go into each shard. The order is kept."""

from collections.abc import Sequence
from itertools import pairwise

from pbstream.formats.options import WriteOptions
from pbstream.framing.frame_kernel import fit
from pbstream.framing.frames import UNLIMITED
from pbstream.framing.names import CODES
from pbstream.writing.parts import Part, Span

# With `@*`, small parts are joined: up to a sixteenth of the whole output, within these sizes.
LEAST_SHARD, SMALL_SHARD = 256 << 10, 64 << 20


def lay_out(parts: Sequence[Part], count: int | None, options: WriteOptions) -> list[list[Span]]:
    """The spans of each shard. With no `count`, parts become shards as they are, unless small."""
    if count:
        return deal(parts, count)
    if options.max_records or options.max_bytes:
        return _filled(parts, options.max_records or UNLIMITED, options.max_bytes or UNLIMITED)
    small = min(max(sum(part.size for part in parts) // 16, LEAST_SHARD), SMALL_SHARD)
    shards: list[list[Span]] = []
    size = small
    for part in parts:
        if part.records:
            if size >= small:
                shards.append([])
                size = 0
            shards[-1].append(Span(part))
            size += part.size
    return shards or [[]]


def even_edges(total: int, count: int) -> list[int]:
    """The first record of each of `count` even shards, and then `total`."""
    return [-(-total * shard // count) for shard in range(count + 1)]


def deal(parts: Sequence[Part], count: int) -> list[list[Span]]:
    """The parts' records, in order, as `count` shards whose sizes differ by one at most."""
    sizes = [part.records for part in parts]
    shards: list[list[Span]] = []
    number = base = 0
    for first, stop in pairwise(even_edges(sum(sizes), count)):
        shards.append([])
        while first < stop:
            end = min(stop, base + sizes[number])
            if end > first:
                shards[-1].append(Span(parts[number], first - base, end - base))
            if end == base + sizes[number]:
                number, base = number + 1, end
            first = end
    return shards


def _filled(parts: Sequence[Part], max_records: int, max_bytes: int) -> list[list[Span]]:
    """Each shard takes records until the next would not fit, as a single writer would have it."""
    shards: list[list[Span]] = [[]]
    records = size = 0
    for part in parts:
        first, total = 0, part.records
        while first < total:
            stop = min(total, first + max_records - records)
            stop, taken = (
                _fitting(part, first, stop, max_bytes - size) if stop > first else (first, 0)
            )
            if stop == first and shards[-1]:
                shards.append([])
                records = size = 0
                continue
            if stop == first:  # a record over the bound is a shard by itself
                stop, taken = first + 1, max_bytes + 1
            shards[-1].append(Span(part, first, stop))
            records, size, first = records + stop - first, size + taken, stop
    return shards


def _fitting(part: Part, first: int, stop: int, room: int) -> tuple[int, int]:
    """Where those of these records end that fit in `room` bytes, and the bytes that they take.

    Only a segment that is cut is read.
    """
    if room > UNLIMITED // 2:
        return stop, 0
    taken = end = 0
    for segment in part.segments:
        start, end = end, end + segment.records
        low, high = max(start, first), min(end, stop)
        if low >= high:
            continue
        if (low, high) == (start, end) and taken + segment.size <= room:
            taken += segment.size
            continue
        [block] = Span(part, low, high).blocks()
        count, size = fit(block.starts, block.ends, CODES[part.encoding.framing], room - taken)
        taken += size
        if count < len(block):
            return low + count, taken
    return stop, taken
