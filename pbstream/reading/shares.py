"""One worker's share of a source.

The files are laid end to end, and each share takes an equal stretch of their stored bytes. So at
most two files are held in part. Of an uncompressed one, a share has the records that start in its
stretch. Any other is read whole, and its records are dealt out in proportion.

Shares depend on the files' sizes alone. Workers agree on them whatever their seeds, and whether or
not they see an index.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Generator, Iterator
from contextlib import closing
from fractions import Fraction
from itertools import accumulate
from math import ceil
from typing import NamedTuple

from pbstream.core.block import Block
from pbstream.core.errors import RecordError
from pbstream.formats.framed.splitting import has_ranges, probe, read_range
from pbstream.formats.opening import Split, read_splits
from pbstream.formats.options import ReadOptions
from pbstream.reading.shuffle_kernel import dealt_rows
from pbstream.reading.shuffling import mixed, random_for
from pbstream.reading.sources import Source, resolve
from pbstream.storage.inputs import Input

# To spare a second worker from decompressing a whole file, a share may be off by this part.
SLACK = Fraction(1, 40)


class Piece(NamedTuple):
    """A file from `low` to `high`, as parts of one. `hands` is for dealing its records out."""

    input: Input
    low: Fraction = Fraction(0)
    high: Fraction = Fraction(1)
    hands: int = 1

    @property
    def is_whole(self) -> bool:
        return not self.low and self.high == 1

    def bounds(self, size: int) -> tuple[int, int]:
        return ceil(self.low * size), ceil(self.high * size)


def read_share(
    source: Source, options: ReadOptions, recover: bool
) -> Generator[Block | RecordError]:
    """The blocks and faults of `options.shard`, shuffled if there is a seed."""
    pieces = share_of(resolve(source), options)
    if options.shuffle is not None:
        random_for(options, "files").shuffle(pieces)

    def items() -> Generator[Block | RecordError]:
        with closing(_read_pieces(pieces, options, recover)) as found:
            is_mixed = options.shuffle is not None and options.shuffle_buffer > 1
            yield from mixed(found, options) if is_mixed else found

    return items()


def share_of(inputs: list[Input], options: ReadOptions) -> list[Piece]:
    """The pieces of a share, in the order of their files."""
    if not (options.shard or options.resume) and options.subshard == (0, 1):
        return [Piece(input) for input in inputs]
    ends = list(accumulate((input.size or 0 for input in inputs), initial=0))

    def edge(low: Fraction, high: Fraction, index: int, count: int) -> Fraction:
        step = (high - low) / count
        at = low + index * step
        if not 0 < index < count or not step:
            return at
        file = bisect_right(ends, at) - 1
        nearest = min(ends[file : file + 2], key=lambda end: abs(end - at))
        if not 0 < abs(nearest - at) <= SLACK * step:
            return at
        return at if has_ranges(inputs[file], probe(inputs[file], options)) else Fraction(nearest)

    low, high = Fraction(0), Fraction(ends[-1])
    index, count = options.shard or (0, 1)
    worker, workers = options.subshard
    for number, parts in (index, count), (worker, workers):
        low, high = edge(low, high, number, parts), edge(low, high, number + 1, parts)

    names = [input.name for input in inputs]
    first = names.index(options.resume.path) if options.resume else 0
    pieces = []
    for input, start, end in list(zip(inputs, ends, ends[1:], strict=False))[first:]:
        if not input.size:  # a stream, of which each worker has its own copy
            part = Fraction(1, count * workers)
            at = (index * workers + worker) * part
            pieces.append(Piece(input, at, at + part, count))
        elif start < high and low < end:
            begins = max((low - start) / input.size, Fraction(0))
            stops = min((high - start) / input.size, Fraction(1))
            pieces.append(Piece(input, begins, stops, count if input.size == ends[-1] else 1))
    return pieces


def _read_pieces(
    pieces: list[Piece], options: ReadOptions, recover: bool
) -> Generator[Block | RecordError]:
    resume = options.resume
    for piece in pieces:
        offset = 0
        if resume and resume.path == piece.input.name:
            if piece.is_whole:
                piece = Piece(piece.input._replace(start=resume))
            offset, resume = resume.offset, None
        with closing(read_piece(piece, options, recover)) as items:
            for item in _from_offset(items, offset) if offset else items:
                if isinstance(item, RecordError) and not recover:
                    raise item  # through the shuffle buffer, which then gives up what it holds
                yield item


def read_piece(piece: Piece, options: ReadOptions, recover: bool) -> Generator[Block | RecordError]:
    input = piece.input
    if piece.is_whole:
        return read_splits([Split.of(input)], options, recover)
    if input.size and has_ranges(input, format := probe(input, options)):
        return read_range(Split(input, format), *piece.bounds(input.size), options, recover)
    return _dealt(piece, options, recover)


def _dealt(piece: Piece, options: ReadOptions, recover: bool) -> Generator[Block | RecordError]:
    """Every share meets every fault here. All stop at one, but only the first reports a skip."""
    low, high = piece.bounds(piece.hands << 32)
    seen = 0
    with closing(read_splits([Split.of(piece.input)], options, recover)) as items:
        for item in items:
            if isinstance(item, Block):
                if rows := dealt_rows(seen, len(item), piece.hands, low, high):
                    yield item.take(rows)
                seen += len(item)
            elif not (recover and piece.low):
                yield item


def _from_offset(
    items: Iterator[Block | RecordError], offset: int
) -> Iterator[Block | RecordError]:
    for item in items:
        if isinstance(item, RecordError):
            if item.end is None or item.end > offset:
                yield item
        elif item.origin and (row := bisect_left(item.origin.offsets, offset)) < len(item):
            yield item.take(slice(row, None))
