"""Count records: by an index where one is known to be fresh, and otherwise by reading."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import replace

from pbstream.errors import raise_error
from pbstream.framing.names import DEFAULT_MAX_RECORD_SIZE
from pbstream.storage.filesystem import split
from pbstream.storage.sources import Input
from pbstream.streams.blocks import reported
from pbstream.streams.index import fresh_edges, fresh_stamp, may_have_indexes
from pbstream.streams.options import ReadOptions
from pbstream.streams.progress import Meter, Progress
from pbstream.streams.sharding import Piece, read_piece, share_of


def count_records(inputs: list[Input], options: ReadOptions, progress: Progress = False) -> int:
    """The records of `options.shard`, or of all. A fault that is met raises."""
    total = 0
    indexed: dict[str, bool] = {}  # by folder, to spare many small files a look-up each
    with Meter(progress, inputs) as meter:
        options = replace(options, meter=meter.advance)
        for piece in share_of(inputs, options):
            input = piece.input
            if (folder := split(input.name)[0]) not in indexed and input.filesystem:
                indexed[folder] = may_have_indexes(input)
            records = _by_index(piece, options) if indexed.get(folder) else None
            if records is None:
                records = sum(map(len, reported(read_piece(piece, options, False), raise_error)))
            else:
                start, stop = piece.bounds(piece.input.size or 0)
                meter.advance(stop - start)
            total += records
    return total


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
