"""Count records: by an index where one is known to be fresh, and otherwise by reading."""

from __future__ import annotations

from bisect import bisect_left
from contextlib import closing
from dataclasses import replace
from itertools import takewhile

from pbstream.core.errors import raise_error
from pbstream.core.progress import Meter, Progress
from pbstream.core.threads import Threads, core_count
from pbstream.formats.framed.index import fresh_edges, fresh_stamp, may_have_indexes
from pbstream.formats.options import ReadOptions
from pbstream.framing.names import DEFAULT_MAX_RECORD_SIZE
from pbstream.reading.blocks import reported
from pbstream.reading.shares import Piece, read_piece, share_of
from pbstream.storage.filesystem import split
from pbstream.storage.inputs import Input

# From this mean size on, files are counted on all cores.
WORTH_THREADS = 1 << 20


def count_records(inputs: list[Input], options: ReadOptions, progress: Progress = False) -> int:
    """The records of `options.shard`, or of all. The first fault raises."""
    indexed: dict[str, bool] = {}  # by folder, to spare many small files a look-up each
    is_over = False

    def count_in(piece: Piece) -> int:
        input = piece.input
        if (folder := split(input.name)[0]) not in indexed and input.filesystem:
            indexed[folder] = may_have_indexes(input)
        if indexed.get(folder) and (records := _by_index(piece, options)) is not None:
            start, stop = piece.bounds(input.size or 0)
            meter.advance(stop - start)
            return records
        blocks = reported(read_piece(piece, options, False), raise_error)
        return sum(map(len, takewhile(lambda _: not is_over, blocks)))

    are_large = sum(input.size or 0 for input in inputs) >= WORTH_THREADS * len(inputs)
    shares = are_large and all(input.shared for input in inputs) and not callable(progress)
    threads = min(core_count(), len(inputs)) if shares else 1
    pool = Threads(threads)
    with Meter(progress, inputs) as meter, closing(pool):
        options = replace(options, meter=meter.advance)
        pieces = share_of(inputs, options)
        if threads == 1:
            return sum(map(count_in, pieces))
        try:
            return sum(count.result() for count in [pool.submit(count_in, p) for p in pieces])
        finally:
            is_over = True


def _by_index(piece: Piece, options: ReadOptions) -> int | None:
    # Indexes are made of plain files, under the default limit.
    is_stricter = options.max_record_size < DEFAULT_MAX_RECORD_SIZE
    if is_stricter or piece.input.start or options.compression not in (None, "none"):
        return None
    if not (stamp := fresh_stamp(piece.input, options.framing)):
        return None
    if piece.is_whole:
        return stamp.records
    if stamp.framing == "single" or not (edges := fresh_edges(piece.input, options.framing)):
        return None
    start, stop = piece.bounds(edges[-1])
    return bisect_left(edges, stop) - bisect_left(edges, start)
