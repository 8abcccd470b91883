"""Which records of which parts go into each shard. The order is kept."""

from collections.abc import Sequence
from itertools import pairwise

from pbstream.formats.options import WriteOptions
from pbstream.framing.frames import UNLIMITED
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


def deal(parts: Sequence[Part], count: int) -> list[list[Span]]:
    """The parts' records, in order, as `count` shards whose sizes differ by one at most."""
    sizes = [part.records for part in parts]
    total = sum(sizes)
    shards: list[list[Span]] = []
    number = base = 0
    for first, stop in pairwise(-(-total * shard // count) for shard in range(count + 1)):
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
    """Shards within the bounds. Writers keep their parts within them, but leave some short."""
    shards: list[list[Span]] = [[]]
    records = size = 0
    for part in parts:
        first, total = 0, part.records
        while first < total:
            if shards[-1] and (records == max_records or size + part.size > max_bytes):
                shards.append([])
                records = size = 0
            stop = min(total, first + max_records - records)
            shards[-1].append(Span(part, first, stop))
            records, size, first = records + stop - first, size + part.size, stop
    return shards
