"""Process one task into parts."""

from __future__ import annotations

from array import array
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any

from pbstream.core.block import UNKNOWN, Block, Item
from pbstream.core.bundling import bundled
from pbstream.core.errors import Error, RecordError
from pbstream.formats.opening import Reading
from pbstream.framing.frames import UNLIMITED
from pbstream.jobs import dead_letters
from pbstream.jobs.planning import Task
from pbstream.reading.scan import Scan
from pbstream.reading.splits import read_splits
from pbstream.steps.base import Findings
from pbstream.steps.chain import Chain
from pbstream.writing.parts import Part
from pbstream.writing.sink import Sink

MOST_BATCH_BYTES = 256 << 20
MOST_HELD_FAULTS = 1000


@dataclass
class Outcome:
    """What became of a task. After a guessed start, indices count from the task's first record.

    Attributes:
        faults: The faults that were skipped, as `dead_letters.to_block` has them.
        end_offset, end_index: Where the record after the task's last one is.
        failure: The fault that ended the task. It is carried as data, since a false start causes
            false faults.
        is_reused: Whether it is that of an earlier run.
    """

    parts: list[Part] = field(default_factory=list)
    faults: Part | None = None
    written: int = 0
    failed: int = 0
    findings: Findings = field(default_factory=Findings)
    end_offset: int = 0
    end_index: int | None = None
    failure: RecordError | None = None
    is_reused: bool = False


class Processor:
    """A job's steps, set up once in a worker. Threads can share one, if it calls no function.

    `marker` is three 64-bit integers: the offset, index and split number of the record in hand.
    """

    def __init__(self, scan: Scan, sink: Sink, marker: Any, *, skips: bool) -> None:
        self.scan, self.sink, self.skips = scan, sink, skips
        self.marker = array("q", [0, 0, 0]) if marker is None else marker
        self.chain = Chain(list(scan.steps.build(self.marker)), scan.reading)
        self.chain.set_up()
        self.stopped = False

    def process(self, task: Task, limit: int | None) -> Outcome:
        for step in self.chain.steps:
            step.begin_task()
        attempt = _Attempt(self, UNLIMITED if limit is None else limit)
        try:
            attempt.run(task)
        except RecordError as failure:
            return Outcome(failure=failure)
        for message_type in attempt.outcome.findings.types if self.chain.functions else ():
            from pbstream.messages.portable import make_picklable

            make_picklable(message_type)  # the outcome travels
        return attempt.outcome


class _Attempt:
    def __init__(self, processor: Processor, limit: int) -> None:
        self.outcome = Outcome()
        self._processor, self._scan, self._limit = processor, processor.scan, limit
        self._writer = processor.sink.part()
        self._faults: list[RecordError] = []
        self._files = ExitStack()
        self._fault_file: Any = None

    def run(self, task: Task) -> None:
        chain, outcome = self._processor.chain, self.outcome
        with self._writer, self._files, closing(self._items(task)) as items:
            is_pure = not (chain.functions or chain.runs_per_record) and self._limit == UNLIMITED
            work = bundled(items) if is_pure else _in_batches(items, self._scan.steps.batch_size)
            for item in work if self._limit else ():
                if isinstance(item, Block) and not is_pure:
                    self._mark(task, item)
                for piece in self._pieces(item):
                    self._take(piece)
                if self._is_over():
                    break
            self._write_faults()
        outcome.parts = self._processor.sink.typed(self._writer.parts, outcome.findings.types)

    def _is_over(self) -> bool:
        most, outcome = self._scan.policy.max_errors, self.outcome
        return outcome.written >= self._limit or (most is not None and outcome.failed > most)

    def _items(self, task: Task) -> Generator[Item]:
        if task.fed is not None:
            yield from task.fed
            return

        def note_end(reading: Reading) -> None:
            self.outcome.end_offset, self.outcome.end_index = reading.offset, reading.index

        # The ledger checks guessed bounds, and can have the task done again.
        splits = [
            split._replace(
                index=0 if split.guessed else split.index, guessed=False, stop_guessed=False
            )
            for split in task.splits
        ]
        yield from read_splits(splits, self._scan.reading, self._processor.skips, note_end)

    def _mark(self, task: Task, block: Block) -> None:
        marker, path = self._processor.marker, block.path_of(0)
        marker[0] = marker[1] = UNKNOWN
        marker[2] = next((at for at, each in enumerate(task.splits) if each.input.name == path), 0)

    def _pieces(self, item: Item) -> Iterator[Item]:
        """Small steps keep the user's function from running on many records past the limit."""
        if self._limit == UNLIMITED or isinstance(item, RecordError):
            yield item
            return
        start, outcome = 0, self.outcome
        while start < len(item) and not self._is_over():
            room = self._limit - outcome.written
            step = self._scan.steps.batch_size or max(room, outcome.findings.read // 4)
            yield item.take(slice(start, start + step))
            start += step

    def _take(self, item: Item) -> None:
        processor, outcome = self._processor, self.outcome
        room = UNLIMITED if self._limit == UNLIMITED else self._limit - outcome.written
        raises = not processor.skips and room == UNLIMITED
        if isinstance(item, RecordError) and self._scan.steps.writing:
            item.rename_options(framing="input_framing", compression="input_compression")
        for result in processor.chain.run(item, outcome.findings, room=room, raises=raises):
            if processor.stopped:
                raise Error("the job was stopped")
            if isinstance(result, RecordError):
                self._skip(result)
                continue
            outcome.written += len(result)
            if self._scan.steps.writing:
                self._writer.write_encoded(result)

    def _skip(self, fault: RecordError) -> None:
        if not self._processor.skips:
            raise fault
        self.outcome.failed += 1
        self._faults.append(fault)
        if len(self._faults) >= MOST_HELD_FAULTS or fault.payload:
            self._write_faults()

    def _write_faults(self) -> None:
        if self._faults:
            if not self._fault_file:
                name, encoding = f"faults-{self._writer.attempt}", dead_letters.FAULT_ENCODING
                file = self._processor.sink.new_file(name, encoding)
                self._fault_file = self._files.enter_context(file)
                self.outcome.faults = file.part
            self._fault_file.write_block(dead_letters.to_block(self._faults))
            self._faults = []


def _in_batches(items: Iterable[Item], size: int | None) -> Iterator[Item]:
    """Blocks of a multiple of `size` records, except before a fault and at the end of a file."""
    held: list[Block] = []
    for item in items:
        same_file = isinstance(item, Block) and held and held[0].path_of(0) == item.path_of(0)
        if held and not same_file:
            yield Block.joined(held)
            held = []
        if not size or isinstance(item, RecordError):
            yield item
            continue
        held.append(item)
        count = sum(map(len, held))
        if count >= size or sum(len(block.data) for block in held) > MOST_BATCH_BYTES:
            block, whole = Block.joined(held), count - count % size or count
            yield block.take(slice(whole))
            held = [block.take(slice(whole, None))] if whole < count else []
    if held:
        yield Block.joined(held)
