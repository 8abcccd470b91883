"""Turn inputs into tasks: ranges of large files, groups of small ones, or blocks read here."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from pbstream.core.block import Block, Item
from pbstream.formats.base import Split
from pbstream.formats.options import ReadOptions
from pbstream.framing.frames import UNLIMITED, Quota
from pbstream.reading.splits import read_splits, splits_of
from pbstream.storage.download import Opening, fetching_ahead, is_worth_fetching
from pbstream.storage.inputs import Input

SMALLEST_SPLIT = 128 << 10
LARGEST_SPLIT = 8 << 20
LARGEST_SHARD_SPLIT = 128 << 20
FED_SIZE = 4 << 20
MOST_FED_FAULTS = 10_000
MOST_GROUPED = 256


class Task(NamedTuple):
    """Work for one worker: splits to read, or else `fed`, which the planner has read for it.

    `size` is the stored bytes that it stands for. A guessed split is a task by itself.
    """

    splits: Sequence[Split]
    size: int = 0
    fed: list[Item] | None = None
    openings: Sequence[Opening] = ()

    @property
    def guessed(self) -> bool:
        return self.splits[0].guessed


def split_size(total: int, *, workers: int, parts_are_shards: bool = False) -> int:
    """Small enough to share out evenly and to redo cheaply. Only shards depend on `workers`."""
    if parts_are_shards:
        return min(max(total // (4 * workers) + 1, 8 * SMALLEST_SPLIT), LARGEST_SHARD_SPLIT)
    return min(max(total // 32, SMALLEST_SPLIT), LARGEST_SPLIT)


class Feeding(NamedTuple):
    """When the planner reads a file itself and shares out its blocks. It always does a pipe.

    Attributes:
        above: A file that cannot be split is read here if it is larger than this.
        records: If set, any file that is larger than a task is read here. It is given the records
            that have been shared out so far, and says how many the next task should have.
        is_prompt: Whether each block of a pipe goes out at once, as it may never give another.
        fetches: Whether small remote files are downloaded here, many at a time, for the workers.
        least: The bytes that a task should hold, if that is more than usual.
    """

    above: int = UNLIMITED
    records: Callable[[int], int] | None = None
    is_prompt: bool = False
    fetches: bool = False
    least: int = 0


def plan_tasks(
    inputs: Sequence[Input], options: ReadOptions, size: int, recover: bool, feeding: Feeding
) -> Generator[Task]:
    """Tasks of about `size` stored bytes, lazily."""
    # A larger task has enough files for its worker to fetch ahead by itself.
    if not (feeding.fetches and size <= LARGEST_SPLIT):
        yield from _tasks(inputs, options, size, recover, feeding)
        return
    ahead = fetching_ahead(inputs, lambda input: input)
    with closing(_tasks(ahead, options, size, recover, feeding)) as tasks:
        for task in tasks:
            starting = (split.input for split in task.splits if not split.start)
            yield task._replace(openings=[Opening(i) for i in starting if is_worth_fetching(i)])


def _tasks(
    inputs: Iterable[Input], options: ReadOptions, size: int, recover: bool, feeding: Feeding
) -> Generator[Task]:
    group: list[Split] = []
    filled = 0
    for whole in map(Split.of, inputs):
        input = whole.input
        is_small = input.shared and (input.size or 0) <= size
        if group and (not is_small or filled >= size or len(group) == MOST_GROUPED):
            yield Task(group, filled)
            group, filled = [], 0
        if is_small:
            group.append(whole)
            filled += input.size or 0
            continue
        if input.shared and not feeding.records:
            splits = splits_of(whole, options, size)
            first = next(splits)
            if first.size <= max(size, feeding.above) or first.size < whole.size:
                yield from (Task([split], split.size) for split in chain([first], splits))
                continue
        is_bounded = input.size is not None and not feeding.records
        fed_size = max(min(4 * size, FED_SIZE) if is_bounded else FED_SIZE, feeding.least)
        yield from _fed(whole, options, fed_size, recover, feeding)
    if group:
        yield Task(group, filled)


def _fed(
    whole: Split, options: ReadOptions, size: int, recover: bool, feeding: Feeding
) -> Iterator[Task]:
    # Without the open stream, which could not go to another process.
    named = [Split(Input(whole.input.name, whole.input.size, whole.input.version))]
    stored: list[int] = []
    fed: list[Item] = []
    quota = Quota("tfrecord", max_bytes=size)
    given = told = 0

    def send(share: float) -> Iterator[Task]:
        """`share` is its part of the stored bytes that have been read and are in no task yet."""
        nonlocal fed, given, told
        stored[:] = [sum(stored)]
        task = Task(named, int((stored[0] - told) * share), fed)
        given += sum(len(item) for item in fed if isinstance(item, Block))
        fed, told = [], told + task.size
        yield task
        quota.reset(feeding.records(given) if feeding.records else None)

    quota.reset(feeding.records(0) if feeding.records else None)
    with closing(read_splits([whole], replace(options, meter=stored.append), recover)) as items:
        for item in items:
            left = len(item) if isinstance(item, Block) else 0
            held = 0
            for piece in quota.cut(item) if isinstance(item, Block) else [item]:
                if piece is not None:
                    fed.append(piece)
                    held = len(piece) if isinstance(piece, Block) else 0
                if piece is None or len(fed) == MOST_FED_FAULTS:
                    yield from send(held / (left or 1))
                    left -= held
            if fed and feeding.is_prompt and not whole.input.rereadable:
                yield from send(1)
    if fed:
        yield from send(1)
