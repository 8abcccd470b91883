"""Records between two rounds: held in memory, or spilled to the job's staging folder."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple, Self

import numpy as np
import pyarrow as pa

from pbstream.core.block import Block
from pbstream.jobs.exchange.rows import END, NUMBER, ROW_OVERHEAD, Rows
from pbstream.steps.keys import columns_of
from pbstream.storage.chunks import read_chunks
from pbstream.storage.filesystem import FileSystem
from pbstream.storage.output import unique_name
from pbstream.where.grouping import unknown_rows
from pbstream.writing.sink import Sink

LARGEST_RUN = 8 << 20
# In this many bytes of a bucket or fewer, one record is taken to choose the buckets' bounds.
SAMPLES_IN_RUN = 48
# The golden ratio's fraction. Its multiples fall in step with no period of the data.
GOLDEN = 0.6180339887498949


class Spilled(NamedTuple):
    """Rows in a range of a scratch file."""

    filesystem: FileSystem
    path: str
    start: int
    stop: int

    def load(self) -> Rows:
        size = self.stop - self.start
        with self.filesystem.open(self.path) as file:
            file.seek(self.start)
            return Rows.load(b"".join(read_chunks(file, self.path, size, size)))


def loaded(rows: Rows | Spilled) -> Rows:
    return rows if isinstance(rows, Rows) else rows.load()


def remove_files(stored: Iterable[object]) -> None:
    """Free the disk of those that are spilled, with all else in their files."""
    for each in {each.path: each for each in stored if isinstance(each, Spilled)}.values():
        each.filesystem.remove(each.path)


class Run(NamedTuple):
    """Some records, and what is needed to plan their way without loading them.

    Attributes:
        sample: A few of the rows without their payloads, dumped.
        first: The number of the first row, if the rows are numbered from 0.
    """

    rows: Rows | Spilled
    records: int
    size: int
    sample: bytes
    first: int | None = None

    @property
    def is_held(self) -> bool:
        return isinstance(self.rows, Rows)

    def load(self) -> Rows:
        return self._numbered(loaded(self.rows))

    def samples(self) -> Rows:
        return self._numbered(Rows.load(self.sample))

    def _numbered(self, rows: Rows) -> Rows:
        if not self.first:
            return rows
        places = rows.places.copy()
        places[:, NUMBER] += self.first
        return Rows(rows.data, places, rows.keys, rows.is_framed)


def numbered(runs: Iterable[Run], first: int = 0) -> Iterator[Run]:
    """Runs that are each numbered from 0, to follow one another."""
    for run in runs:
        yield run._replace(first=first)
        first += run.records


class Spill:
    """A scratch file, made when first needed. As a context manager it is finished or removed.

    With `is_durable`, it is kept for a run that resumes.
    """

    def __init__(self, sink: Sink, *, is_durable: bool = False) -> None:
        self._sink, self._is_durable, self._attempt = sink, is_durable, unique_name()
        name = f"{'run' if is_durable else 'spill'}-{self._attempt}"
        files, self._path = sink.scratch(name)
        self._files = files if is_durable else files.for_scratch()
        self._file: BinaryIO | None = None
        self._size = 0

    def add(self, rows: Rows | None) -> Spilled:
        self._file = file = self._file or self._files.create(self._path)
        start = self._size
        for chunk in rows.chunks() if rows else ():
            file.write(memoryview(chunk))
            self._size += len(chunk)
        return Spilled(self._files, self._path, start, self._size)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *rest: object) -> None:
        file, self._file = self._file, None
        if file and kind:
            self._files.abandon(file)
            with suppress(OSError):
                self._files.remove(self._path)
        elif file:
            self._files.finish(file, durable=self._is_durable)
            self._sink.confirm(self._attempt)


class RunWriter:
    """Makes runs of at most about `room` bytes. It holds `allowance` bytes, and spills the rest.

    With `renumbers`, each run is numbered from 0 in the order given.

    Attributes:
        unknown_keys: How many of the blocks' records had no key for `unique_by`.
    """

    def __init__(self, spill: Spill, room: int, allowance: int, *, renumbers: bool) -> None:
        self._spill, self._allowance, self._renumbers = spill, allowance, renumbers
        self._run_size = min(room // 2, LARGEST_RUN)
        self._runs: list[Run] = []
        self._pending: list[Rows] = []
        self._pending_size = self.unknown_keys = 0

    def write_encoded(self, block: Block) -> None:
        if len(block):
            self.add(rows := Rows.of(block))
            if keys := columns_of("unique_by", rows.keys):
                self.unknown_keys += int(unknown_rows(keys).sum())

    def add(self, rows: Rows) -> None:
        self._pending.append(rows)
        self._pending_size += rows.size
        if self._pending_size >= self._run_size:
            self._end_run()

    def add_run(self, run: Run) -> None:
        """Take over a run, and spill it if there is no allowance left to hold it."""
        if isinstance(run.rows, Rows):
            if run.size <= self._allowance:
                self._allowance -= run.size
            else:
                run = run._replace(rows=self._spill.add(run.rows))
        self._runs.append(run)

    def run_of(self, rows: Rows) -> Run:
        return Run(rows, len(rows), rows.size, self._sample(rows).dump())

    def finish(self) -> list[Run]:
        self._end_run()
        runs, self._runs = self._runs, []
        return runs

    def _end_run(self) -> None:
        if self._pending:
            rows, self._pending, self._pending_size = Rows.joined(self._pending), [], 0
            rows = rows.numbered(0) if self._renumbers else rows
            self.add_run(self.run_of(rows))

    def _sample(self, rows: Rows) -> Rows:
        """Rows at even steps through the bytes. Long keys get fewer, as one process gets all."""
        long_key = sum(key.nbytes for key in columns_of("sort_by", rows.keys)) // len(rows)
        count = rows.size // max(self._run_size // SAMPLES_IN_RUN, 256 * long_key, 1) + 1
        ends = np.cumsum(rows.lengths + ROW_OVERHEAD)
        steps = np.arange(min(count, len(rows)))
        points = (steps + (steps + 1) * GOLDEN % 1) * (ends[-1] / len(steps))
        taken = rows.take(np.searchsorted(ends[:-1], points))
        taken.places[:, : END + 1] = 0
        keys: dict[str, Any] = {
            name: pa.nulls(len(key), key.type) if name.startswith("unique_by") else key
            for name, key in taken.keys.items()
        }
        return Rows([b""], taken.places, keys, False)
