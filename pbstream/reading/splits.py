"""Cut files into splits, and read splits. This is the one read loop."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from pbstream.core.block import Block, Item
from pbstream.core.errors import RecordError
from pbstream.formats.base import Deal, Split
from pbstream.formats.opening import Reading, probe
from pbstream.formats.options import ReadOptions
from pbstream.formats.registry import format_of
from pbstream.formats.stated import wrong_length
from pbstream.reading.overlapping import overlapped
from pbstream.storage.download import fetching_ahead
from pbstream.storage.inputs import Input

# Each split of a remote file costs some requests, and some bytes that are fetched twice.
LEAST_REMOTE_SPLIT = 16 << 20


def whole_split(input: Input, options: ReadOptions) -> Split:
    """All of a file, with its layout. It has a `stop` only if it can be entered at any record."""
    if input.size is None:
        return Split.of(input)
    # To count, an index is enough. To read, only the records show whether they are packed.
    index = options.format.fresh_index(input, options) if options.needs.is_nothing else None
    layout = index.layout if index else probe(input, options, enters=True)
    whole = Split.of(input)._replace(layout=layout)
    if input.start or input.is_slice or not (whole.layout and whole.layout.framing):
        return whole
    return whole._replace(stop=format_of(whole.layout).extent(whole, options))


def splits_of(split: Split, options: ReadOptions, size: int) -> Iterator[Split]:
    """A whole file in splits of about `size` stored bytes, if workers can read them apart."""
    # Only one who reads all of a shard can tell that it has its stated length.
    if split != Split.of(input := split.input) or input.stated:
        yield split
        return
    if not input.is_local:
        size = max(size, LEAST_REMOTE_SPLIT)
        if (input.size or 0) <= size:
            yield split
            return
    whole = whole_split(input, options)
    if not whole.stop or not input.shared:
        yield whole._replace(stop=None)
        return
    for each in format_of(whole.layout).cut(whole, options, size):
        assert each.stop is not None
        yield each._replace(size=whole.size * (each.stop - each.start) // whole.stop)


def read_splits(
    splits: Iterable[Split],
    options: ReadOptions,
    recover: bool,
    on_end: Callable[[Reading], object] | None = None,
) -> Generator[Item]:
    """The blocks and faults of each split. `on_end` is given each `Reading` once it is through."""
    read = partial(_read_split, options=options, recover=recover, on_end=on_end)
    with closing(fetching_ahead(splits, _opened_input)) as fetched:
        if on_end:  # a job has a worker on each core already
            for split in fetched:
                yield from read(split)
        else:
            yield from overlapped(fetched, read)


def _read_split(
    split: Split, options: ReadOptions, recover: bool, on_end: Callable[[Reading], object] | None
) -> Generator[Item]:
    if (items := format_of(split.layout).read_directly(split, options, recover)) is not None:
        yield from items
    elif split.stop is None or split.start < split.stop or on_end:
        with Reading(split, options, recover=recover) as reading:
            yield from _dealt(reading, split.deal) if split.deal else reading
            if on_end:
                on_end(reading)
    if split.input.stated and not split.input.stated.size_fits and split.stop is not None:
        yield from _length_checked(split, replace(options, meter=None))


def _length_checked(split: Split, options: ReadOptions) -> Iterator[RecordError]:
    """Of a shard with a stated length that is read in parts, the last part counts all records."""
    input, format = split.input, format_of(split.layout)
    assert input.stated is not None and split.stop is not None
    whole = Split(input._replace(stated=None), split.layout)
    extent, edges = format.extent(whole, options), None
    if not extent or split.stop < extent:
        return
    with suppress(RecordError):  # the part that has the damage reports it
        directory = format.directory(whole := whole._replace(stop=extent), options)
        edges = directory.edges if directory else format.edges(whole, options, None)
    if edges and len(edges) - 1 != input.stated.records:
        yield wrong_length(input, len(edges) - 1)


def _opened_input(split: Split) -> Input | None:
    """The input, if reading this split starts at its beginning."""
    return None if split.start and split.layout else split.input


def _dealt(reading: Reading, deal: Deal) -> Iterator[Item]:
    from pbstream.reading.shuffle_kernel import dealt_rows

    # Records with no check of their own are vouched for only by the file's trailer.
    seen, ends_early = 0, not reading.recover and format_of(reading.layout).is_checked
    for item in reading:
        if isinstance(item, Block):
            if deal.hands:
                own = item.take(dealt_rows(seen, len(item), deal.hands, deal.low, deal.high))
            else:
                own = item.between(deal.low, deal.high)
            seen += len(item)
            if own := own.between(deal.first_key):
                yield own
            if ends_early and not deal.hands and item and item.keys[-1] >= deal.high:
                return
        elif item.end is None or item.end > deal.first_key:
            # Every share that skips faults meets them all. With an index, it would meet its own.
            is_own = not deal.low if deal.hands else deal.low <= item.key < deal.high
            if is_own or not reading.recover:
                yield item
