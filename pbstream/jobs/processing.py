"""Process one task into parts."""

from __future__ import annotations

from array import array
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pbstream.core.block import UNKNOWN, Block, Item
from pbstream.core.bundling import bundled
from pbstream.core.errors import Error, FunctionError, RecordError
from pbstream.formats.opening import Reading
from pbstream.framing.frames import UNLIMITED
from pbstream.jobs import dead_letters
from pbstream.jobs.planning import Task
from pbstream.reading.ranges import unchecked
from pbstream.reading.scan import Scan
from pbstream.reading.splits import read_splits
from pbstream.steps.base import Findings
from pbstream.steps.batching import Batcher
from pbstream.steps.chain import Chain
from pbstream.writing.parts import Part
from pbstream.writing.sink import Sink

if TYPE_CHECKING:
    from pbstream.jobs.exchange.options import ExchangeOptions
    from pbstream.jobs.exchange.runs import Run, RunWriter

MOST_HELD_FAULTS = 1000


@dataclass
class Outcome:
    """What became of a task. After a guessed start, indices count from the task's first record.

    Attributes:
        runs: In place of `parts`, if an exchange follows.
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
    runs: list[Run] = field(default_factory=list)
    unknown_keys: int = 0


class Processor:
    """A job's steps, set up once in a worker. Threads can share one, if it calls no function.

    `marker` is three 64-bit integers: the offset, index and split number of the record in hand.
    """

    def __init__(
        self, scan: Scan, sink: Sink, marker: Any, exchange: ExchangeOptions | None, *, skips: bool
    ) -> None:
        self.scan, self.sink, self.exchange, self.skips = scan, sink, exchange, skips
        self.marker = array("q", [0, 0, 0]) if marker is None else marker
        is_watched = marker is not None
        self.chain = (
            Chain(list(scan.steps.build(marker)), scan.reading) if is_watched else scan.chain
        )
        self.chain.set_up()
        self.stopped = False

    def process(self, task: Task, limit: int | None) -> Outcome:
        for step in self.chain.steps:
            step.begin_task()
        attempt = _Attempt(self, UNLIMITED if limit is None else limit)
        try:
            attempt.run(task)
        except RecordError as failure:
            with suppress(FunctionError):  # or what the function holds would go to the next task
                list(self.chain.finish() if not attempt.has_finished else ())
            return Outcome(failure=failure)
        for message_type in attempt.outcome.findings.types if self.chain.functions else ():
            from pbstream.messages.portable import make_picklable

            make_picklable(message_type)  # the outcome travels
        return attempt.outcome


class _Attempt:
    def __init__(self, processor: Processor, limit: int) -> None:
        self.outcome, self.has_finished = Outcome(), False
        self._processor, self._scan, self._limit = processor, processor.scan, limit
        self._writer = processor.sink.part()
        self._faults: list[RecordError] = []
        self._files = ExitStack()
        self._fault_file: Any = None
        self._runs = self._run_writer(processor.exchange) if processor.exchange else None

    def run(self, task: Task) -> None:
        outcome = self.outcome
        with self._writer, self._files, closing(self._items(task)) as items:
            if self._limit:
                self._take_all(task, items)
                self._finish()
            self._write_faults()
            if self._runs:
                outcome.runs, outcome.unknown_keys = self._runs.finish(), self._runs.unknown_keys
        outcome.parts = self._writer.parts

    def _run_writer(self, exchange: ExchangeOptions) -> RunWriter:
        from pbstream.jobs.exchange.runs import RunWriter, Spill

        sink = self._processor.sink
        spill = self._files.enter_context(Spill(sink, is_durable=sink.keeps_work))
        allowance = 0 if sink.keeps_work else exchange.held_by_task
        return RunWriter(spill, exchange.room, allowance, renumbers=True)

    def _take_all(self, task: Task, items: Iterable[Item]) -> None:
        chain, batcher, has_limit = self._processor.chain, None, self._limit != UNLIMITED
        if chain.functions or chain.runs_per_record or has_limit:
            items = self._marked(task, items)
        elif self._scan.steps.sample is None:  # which goes by origins, and a bundle hides them
            items = bundled(items)
        for at in (at for at, step in enumerate(chain.steps) if step.full_batch):
            batcher = Batcher(chain, at, has_limit=has_limit)
            items = self._marked(task, batcher.batches(items, raises=self._raises))
        for item in items:
            for piece in self._pieces(item):
                self._take(batcher.rest if batcher else chain, piece)
            if self._is_over():
                break
        if batcher:
            batcher.add_findings(self.outcome.findings, is_cut=self._is_over())

    def _finish(self) -> None:
        chain, findings, self.has_finished = self._processor.chain, self.outcome.findings, True
        read = findings.read
        for rest, block in list(chain.finish()):
            if not self._is_over():
                self._take(rest, block)
        findings.read = read
        if any(hasattr(function, "finish") for function in chain.functions):
            findings.extra = 0  # records that it held back and gave later were not dropped

    @property
    def _raises(self) -> bool:
        return not self._processor.skips and self._limit == UNLIMITED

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
        splits = list(map(unchecked, task.splits))
        yield from read_splits(splits, self._scan.reading, self._processor.skips, note_end)

    def _marked(self, task: Task, items: Iterable[Item]) -> Iterator[Item]:
        marker, names = self._processor.marker, [split.input.name for split in task.splits]
        for item in items:
            if isinstance(item, Block) and len(item):
                marker[0] = marker[1] = UNKNOWN
                marker[2] = names.index(path) if (path := item.path_of(0)) in names else 0
            yield item

    def _pieces(self, item: Item) -> Iterator[Item]:
        """A block in small pieces, so that the user's function sees few records past the limit."""
        if self._limit == UNLIMITED or isinstance(item, RecordError):
            yield item
            return
        start, outcome = 0, self.outcome
        while start < len(item) and not self._is_over():
            room = self._limit - outcome.written
            step = self._scan.steps.batch_size or max(room, outcome.findings.read // 4)
            yield item.take(slice(start, start + step))
            start += step

    def _take(self, chain: Chain, item: Item) -> None:
        processor, outcome = self._processor, self.outcome
        room = UNLIMITED if self._limit == UNLIMITED else self._limit - outcome.written
        if isinstance(item, RecordError) and self._scan.steps.writing:
            item.rename_options(framing="input_framing", compression="input_compression")
        for result in chain.run(item, outcome.findings, room=room, raises=self._raises):
            if processor.stopped:
                raise Error("the job was stopped")
            if isinstance(result, RecordError):
                self._skip(result)
                continue
            outcome.written += len(result)
            if self._scan.steps.writing:
                (self._runs or self._writer).write_encoded(result)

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
