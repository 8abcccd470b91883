"""Turn inputs into tasks: ranges of large files, groups of small ones, or blocks read here."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple, Self

from pbstream.core.block import Block
from pbstream.core.errors import Error, RecordError, option
from pbstream.formats.detection import Layout
from pbstream.formats.framed.splitting import cut, is_splittable, probe
from pbstream.formats.opening import Reading, Split
from pbstream.framing.frames import Quota
from pbstream.jobs.job import Job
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

    number: int
    splits: Sequence[Split]
    size: int = 0
    fed: list[Block | RecordError] | None = None

    @property
    def guessed(self) -> bool:
        return self.splits[0].guessed


def split_size(total: int, *, workers: int, parts_are_shards: bool = False) -> int:
    """Small enough to share out evenly and to redo cheaply. Only shards depend on `workers`."""
    if parts_are_shards:
        return min(max(total // (4 * workers) + 1, 8 * SMALLEST_SPLIT), LARGEST_SHARD_SPLIT)
    return min(max(total // 32, SMALLEST_SPLIT), LARGEST_SPLIT)


class Planner:
    """Iterates over a job's tasks, lazily. As a context manager it closes what it has opened.

    Args:
        size: The stored bytes that a task should have.
        feed_above: A file that cannot be split and is larger than this is read here, and its blocks
            are shared out. What workers cannot open is always read here.
        meter: Is told of the stored bytes that are read here.
    """

    def __init__(
        self,
        inputs: Sequence[Input],
        job: Job,
        size: int,
        *,
        feed_above: int | None = None,
        meter: Callable[[int], None] | None = None,
    ) -> None:
        self._inputs = inputs
        self._job = job
        self._size = size
        self._feed_above = feed_above
        self._options = replace(job.reading, meter=meter)
        self._opened: dict[int, Reading] = {}
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._resources.close()

    def first_framing(self) -> str | None:
        """That of the first input which shows one."""
        for number, input in enumerate(self._inputs):
            if input.rereadable:
                format = probe(input, self._options)
            else:
                format = self._reading(number).format
            if format and format.framing:
                return format.framing
        return None

    def __iter__(self) -> Iterator[Task]:
        return (task._replace(number=number) for number, task in enumerate(self._tasks()))

    def _tasks(self) -> Iterator[Task]:
        group: list[Split] = []
        size = 0
        for number, input in enumerate(self._inputs):
            is_small = input.shared and (input.size or 0) <= self._size
            if group and (not is_small or size >= self._size or len(group) == MOST_GROUPED):
                yield Task(0, group, size)
                group, size = [], 0
            if is_small:
                group.append(Split.of(input))
                size += input.size or 0
            else:
                yield from self._large(number, input)
        if group:
            yield Task(0, group, size)

    def _large(self, number: int, input: Input) -> Iterator[Task]:
        format = probe(input, self._options) if input.shared else None
        whole, size = Split.of(input)._replace(format=format), input.size or 0
        if is_splittable(input, format):
            for split in cut(whole, self._options, self._size):
                yield Task(0, [split], (split.stop or size) - split.start)
        elif format and format.framing == "parquet":
            yield from self._row_groups(whole)
        elif not input.shared or (self._feed_above is not None and size > self._feed_above):
            yield from self._fed(number, whole)
        else:
            yield Task(0, [whole], size)

    def _row_groups(self, whole: Split) -> Iterator[Task]:
        from pbstream.formats.parquet.reading import row_group_sizes

        try:
            with whole.input.open() as file:
                groups = len(row_group_sizes(file, whole.input.name))
        except RecordError:
            groups = 0  # the worker meets the same fault, and reports it in its place
        size, step = whole.input.size or 0, 1
        if groups:
            step = max(1, groups * self._size // size)
        for start in range(0, groups, step):
            stop = min(start + step, groups)
            yield Task(0, [whole._replace(start=start, stop=stop)], size * (stop - start) // groups)
        if not groups:
            yield Task(0, [whole], size)

    def _fed(self, number: int, whole: Split) -> Iterator[Task]:
        size = FED_SIZE if whole.input.size is None else min(4 * self._size, FED_SIZE)
        quota = Quota("tfrecord", max_bytes=size)
        fed: list[Block | RecordError] = []
        # A live pipe may have given all that the limit needs, and never give more.
        job = self._job
        is_prompt = job.limit is not None and not whole.input.rereadable and not job.map_batches
        with ExitStack() as opened:
            reading = self._reading(number)
            opened.push(reading)
            for item in items_of(reading, whole, self._job):
                for piece in quota.cut(item) if isinstance(item, Block) else [item]:
                    if piece is not None:
                        fed.append(piece)
                    if piece is None or len(fed) == MOST_FED_FAULTS:
                        yield Task(0, [_named(whole)], 0, fed)
                        fed = []
                if is_prompt and fed:
                    yield Task(0, [_named(whole)], 0, fed)
                    fed = []
        del self._opened[number]
        if fed:
            yield Task(0, [_named(whole)], 0, fed)

    def _reading(self, number: int) -> Reading:
        """A pipe can be opened only once, and `first_framing` may have done so."""
        if number not in self._opened:
            reading = Reading(
                Split.of(self._inputs[number]), self._options, recover=self._job.skips
            )
            self._opened[number] = self._resources.enter_context(reading)
        return self._opened[number]


def _named(split: Split) -> Split:
    """Without the open stream, which could not go to another process."""
    return Split(Input(split.input.name, split.input.size, split.input.version))


def items_of(reading: Reading, split: Split, job: Job) -> Generator[Block | RecordError]:
    """The blocks and faults of an open split. In Parquet, a split's range is one of row groups."""
    if not reading.format or reading.format.framing != "parquet":
        yield from reading
        return
    from pbstream.formats.parquet.reading import parquet_blocks

    input = split.input
    if not input.rereadable or reading.format != Layout("parquet", "none"):
        raise Error(f"{input.name}: Parquet is read from its end, so it must be a plain file")
    if job.message_type is None:
        raise Error(
            f"{input.name}: reading Parquet needs the message type ({option('message_type')})"
        )
    faults: list[RecordError] = []
    try:
        with input.open() as file:
            for block in parquet_blocks(
                file,
                input.name,
                job.message_type,
                lambda error, payload: faults.append(error),
                row_groups=None if split.stop is None else range(split.start, split.stop),
                schema=job.schema,
                casts_all=job.map_batches is None,
                allow_partial=job.allow_partial,
            ):
                yield from faults
                faults.clear()
                yield block
    except RecordError as error:
        faults.append(error)
    yield from faults
