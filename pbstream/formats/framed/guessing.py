"""Read a split whose bounds are guessed. No record is given until its start has been proved.

A guess is false if it lies in a payload that holds TFRecord bytes. The frames from there on break
off where that payload ends. So a start is proved by walking to it, where that is cheap, or else by
intact frames that reach the end of the file or go on for `PROOF_SIZE`.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain

from pbstream.core.block import Block, Item
from pbstream.core.errors import Error, RecordError
from pbstream.formats.base import Split
from pbstream.formats.framed.splitting import hops, true_start
from pbstream.formats.opening import Reading
from pbstream.formats.options import ReadOptions

PROOF_SIZE = 16 << 20
MOST_HOPS = 1 << 12
# The first records of a file need not be of its usual size.
FREE_HOPS = 64


def read_guessed(split: Split, options: ReadOptions, recover: bool) -> Generator[Item]:
    """The blocks and faults of the records that truly start within the split."""
    assert split.stop is not None
    if split.start >= split.stop:
        return
    reached = yield from _proved(split, options, recover)
    # The next split is read elsewhere. If that reader must have been misled, only this one knows.
    if split.stop_guessed and split.stop + PROOF_SIZE <= reached:
        rest = split._replace(start=split.stop, stop=split.stop + 1, guessed=True)
        with closing(_proved(rest, replace(options, meter=None), False)) as items:
            if isinstance(next(items, None), Block):
                raise Error(
                    f"{split.input.name}: the record around offset {split.stop} holds over "
                    f"{PROOF_SIZE >> 20} MiB of TFRecord frames, so this file cannot be shared "
                    "out without an index: run `pbstream index` on it, and read again"
                )


def _proved(split: Split, options: ReadOptions, recover: bool) -> Generator[Item, None, int]:
    """Returns the offset after the last record."""
    assert split.stop is not None
    if split.guessed and not (walked := _walked_to(split, options)):
        reach = split.start + PROOF_SIZE
        longer = split._replace(stop=max(split.stop, reach))
        with Reading(longer, options, recover=recover) as reading:
            items = iter(reading)
            # A shuffle reads many splits at once, and would hold a proof of each.
            holds = options.shuffle is None
            held = _intact_up_to(reach, items, split.stop if holds else 0)
            if held is not None and holds:
                reached = held[-1].position_after(-1).offset if held else split.start
                yield from (held.popleft() for _ in range(len(held)))
                if split.stop <= reach:
                    return reached
                yield from items
                return reading.offset
        if held is None:
            walked = true_start(split, Split(split.input, split.layout), options)
    true = walked if split.guessed and walked else split
    with Reading(true, options, recover=recover) as reading:
        yield from reading
        return reading.offset


def _intact_up_to(reach: int, items: Iterator[Item], stop: int) -> deque[Block] | None:
    """The records before `stop` among those up to `reach`. None if there is a fault there."""
    held: deque[Block] = deque()
    for item in items:
        if isinstance(item, RecordError):
            return None
        if own := item.between(0, stop):
            held.append(own)
        if item.position_after(-1).offset >= reach:
            break
    return held


def _walked_to(split: Split, options: ReadOptions) -> Split | None:
    """The split from its true start, if that takes few reads, or fewer bytes than a proof."""
    assert split.stop is not None and split.input.size is not None
    whole = Split(split.input, split.layout)
    if split.input.is_local:
        with closing(hops(whole, options, split.start // MOST_HOPS, FREE_HOPS)) as offsets:
            for index, offset in enumerate(chain([0], offsets)):
                if offset >= split.start:
                    return split._replace(start=offset, index=index, guessed=False)
    beyond_own = min(split.start + PROOF_SIZE, split.input.size) - split.stop
    return true_start(split, whole, options) if split.start <= beyond_own else None
