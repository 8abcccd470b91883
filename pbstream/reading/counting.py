"""Count records: by an index where one is known to be fresh, and otherwise by reading."""

from __future__ import annotations

from bisect import bisect_left
from contextlib import closing
from functools import cache
from itertools import takewhile

from pbstream.core.keywords import DEFAULT_MAX_RECORD_SIZE
from pbstream.core.progress import Meter
from pbstream.core.threads import Threads, core_count
from pbstream.formats.base import Split
from pbstream.formats.needs import NOTHING
from pbstream.formats.options import ReadOptions
from pbstream.formats.restarts import counted_by_table
from pbstream.formats.sidecars import may_have_indexes
from pbstream.reading.passes import Pass
from pbstream.reading.scan import Scan
from pbstream.storage import filesystem

# From this mean size on, files are counted on all cores.
WORTH_THREADS = 1 << 20


def count_records(scan: Scan) -> tuple[int, Pass]:
    """How many records the scan gives, and a pass that tells what else was met on the way."""
    scan = scan.changed(needs=NOTHING)
    whole = scan.blocks()
    if (
        scan.chain.steps
        or whole.faults.skips
        or scan.policy.limit is not None
        or scan.reading.weights
    ):
        return sum(map(len, whole)), whole
    inputs, progress = scan.inputs, scan.policy.progress
    folders = {filesystem.split(input.name)[0]: input for input in inputs}
    is_indexed = cache(lambda folder: may_have_indexes(folders[folder]))
    is_over = False

    def known_count(split: Split) -> int | None:
        input, options, records = split.input, scan.reading, None
        # Indexes and tables are made under the default limit.
        if options.max_record_size < DEFAULT_MAX_RECORD_SIZE or input.start or split.deal:
            return None
        if input.filesystem and is_indexed(filesystem.split(input.name)[0]):
            records = _by_index(split, options)
        if records is None and split == Split.of(input) and not input.stated:
            records = counted_by_table(input, options)
        if records is not None:
            meter.advance(split.size if split.stop is None else split.stop - split.start)
        return records

    def count_in(splits: list[Split]) -> int:
        counts = list(map(known_count, splits))
        unknown = [split for split, count in zip(splits, counts, strict=True) if count is None]
        with closing(iter(quiet.blocks(unknown))) as blocks:
            read = sum(map(len, takewhile(lambda _: not is_over, blocks)))
        return read + sum(filter(None, counts))

    are_large = sum(input.size or 0 for input in inputs) >= WORTH_THREADS * len(inputs)
    shares = are_large and all(input.shared for input in inputs) and not callable(progress)
    threads = min(core_count(), len(inputs)) if shares else 1
    files = inputs[0].filesystem if inputs else None
    if files and files.concurrency > 1 and not callable(progress):
        threads = files.concurrency  # they mostly wait
    for folder in folders if threads > 1 else ():
        is_indexed(folder)
    with (
        Meter(progress, [input.size for input in inputs]) as meter,
        closing(Threads(threads)) as pool,
    ):
        quiet = scan.changed(progress=False, meter=meter.advance)
        if threads == 1:
            return count_in(scan.own_splits()), whole
        try:
            counts = [pool.submit(count_in, [split]) for split in scan.own_splits()]
            return sum(count.result() for count in counts), whole
        finally:
            is_over = True


def _by_index(split: Split, options: ReadOptions) -> int | None:
    if options.is_compressed or not (index := options.format.fresh_index(split.input, options)):
        return None
    if (stated := split.input.stated) and (stated.is_slice or stated.records != index.records):
        return None
    if split.stop is None:
        return index.records
    if not (edges := index.edges(split.input)):
        return None
    return max(0, bisect_left(edges, split.stop) - bisect_left(edges, split.start))
