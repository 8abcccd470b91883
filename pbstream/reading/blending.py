"""Blend several sources by record, in proportion to their weights."""

from __future__ import annotations

from array import array
from collections.abc import Generator, Iterable, Sequence
from contextlib import ExitStack, closing

from pbstream.core.block import Block, Item, Paths
from pbstream.core.errors import Error, RecordError
from pbstream.formats.base import Split
from pbstream.formats.options import ReadOptions
from pbstream.reading.lanes import Piece, Share
from pbstream.reading.shuffle_kernel import blended_order
from pbstream.reading.shuffling import Mark, Shuffle, mark_after, pooled
from pbstream.storage.inputs import Input


def reordered(
    inputs: Sequence[Input],
    splits: Iterable[Split] | None,
    options: ReadOptions,
    recover: bool,
    mark: Mark | None,
) -> Generator[Item]:
    """What these splits, or else the inputs, hold after `mark`: shuffled and blended as asked."""
    chosen = None if splits is None else list(splits)
    inputs = inputs if chosen is None else [split.input for split in chosen]
    names = [input.name for input in inputs]
    if len(options.weights) < 2 or chosen is not None:
        yield from Shuffle(Share(inputs, options, recover, splits=chosen), names).items(mark)
        return
    sources, first = [], 0
    for files, _ in options.weights:
        share = Share(inputs[first : first + files], options, recover, first)
        sources.append(Shuffle(share, names, len(options.weights)))
        first += files
    yield from _blended(sources, options, names, mark)


def _blended(
    sources: list[Shuffle], options: ReadOptions, names: list[str], mark: Mark | None
) -> Generator[Item]:
    """Ends when a source is due and has no more. A cursor has each source's count and mark."""
    weights = array("d", (weight for _, weight in options.weights))
    skip = mark["skip"] if mark else 0
    given = array("q", mark["cursor"]["given"] if mark else [0] * len(sources))
    marks: list[Mark | None] = list(mark["cursor"]["marks"]) if mark else [None] * len(sources)
    blocks, rows = [Block.of([])] * len(sources), [0] * len(sources)
    with ExitStack() as files:
        streams = [
            files.enter_context(closing(source.items(start)))
            for source, start in zip(sources, marks, strict=True)
        ]
        while True:
            serial, cursor = sum(given), {"given": list(given), "marks": list(marks)}
            ready = array("q", (len(block) - row for block, row in zip(blocks, rows, strict=True)))
            pieces: list[Piece] = [
                (block, row, len(block), -1)
                for block, row in zip(blocks, rows, strict=True)
                if row < len(block)
            ]
            order, due = blended_order(given, weights, ready)
            yield from pooled(pieces, order, skip, serial, cursor, names, options.block_size)
            skip = max(0, skip - len(order))
            for source, block in enumerate(blocks):
                if (row := len(block) - ready[source]) > rows[source]:
                    assert block.origin and isinstance(block.origin.path, Paths)
                    rows[source], marks[source] = row, mark_after(block.origin.path, row - 1)
            while isinstance(item := next(streams[due], None), RecordError):
                if not skip:
                    yield item
            if item is None and not given[due]:
                raise _empty(due, options, names)
            if item is None:
                return
            blocks[due], rows[due] = item, 0


def _empty(source: int, options: ReadOptions, names: list[str]) -> Error:
    first = sum(files for files, _ in options.weights[:source])
    others = options.weights[source][0] - 1
    name = names[first] + f" (and {others} more)" * bool(others)
    if options.shard:
        return Error(
            f"the weighted source {name} has no records in this worker's share, which would end "
            "the blend at once: use fewer workers, or name the source several times in a tuple"
        )
    return Error(
        f"the weighted source {name} has no records, which would end the blend at once: leave it "
        "out, or give it the weight 0"
    )
