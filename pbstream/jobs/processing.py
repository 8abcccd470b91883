"""Process one task into a part."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pbstream.core.block import UNKNOWN, Block
from pbstream.core.errors import Error, FunctionError, RecordError, raise_error
from pbstream.formats.opening import SMALL_FILE, Reading, read_small
from pbstream.framing.frames import UNLIMITED
from pbstream.framing.names import LARGEST_RECORD, TEXT_FORMATS
from pbstream.jobs import dead_letters
from pbstream.jobs.job import Job
from pbstream.jobs.planning import Task, items_of
from pbstream.jobs.stages import Findings, Stages
from pbstream.storage.filesystem import FileSystem, join
from pbstream.writing.encoding import Encoding
from pbstream.writing.parts import Part, PartWriter

FAULT_ENCODING = Encoding(max_record_size=LARGEST_RECORD)
BUNDLE_SIZE = 2 << 20
RECORD_OVERHEAD = 100  # bytes of memory, while a bundle is joined
MOST_BUNDLED_RECORDS = 1000  # a block with more repays its own fixed time
MOST_BATCH_BYTES = 256 << 20


class Workplace(NamedTuple):
    """Where parts are written, and whether they must survive a power cut."""

    filesystem: FileSystem
    folder: str
    durable: bool = False


@dataclass
class Outcome:
    """What became of a task. After a guessed start, indices count from the task's first record.

    Attributes:
        faults: The faults that were skipped, as dead letters.
        end_offset, end_index: Where the record after the task's last one is.
        failure: The fault that ended the task. It is carried as data, since a false start causes
            false faults.
    """

    part: Part | None = None
    faults: Part | None = None
    read: int = 0
    written: int = 0
    failed: int = 0
    findings: Findings = field(default_factory=Findings)
    end_offset: int = 0
    end_index: int | None = None
    failure: RecordError | None = None


class Processor:
    """A job, set up once in a worker.

    `marker` is three 64-bit integers: the offset, index and split number of the record in hand.
    """

    def __init__(self, job: Job, workplace: Workplace, marker: Any = None) -> None:
        self.job = job
        self.workplace = workplace
        self.stages = Stages(job, marker)
        self.stopped = False
        for function in {id(function): function for function in job.functions}.values():
            if not isinstance(function, type) and callable(
                setup := getattr(function, "setup", None)
            ):
                try:
                    setup()
                except Exception as error:
                    name = f"{type(function).__name__}.setup()"
                    raise FunctionError(f"{name} raised {type(error).__name__}: {error}") from error

    def process(self, task: Task, name: str, limit: int | None = None) -> Outcome:
        """Write at most `limit` records to the part `name`, which no other attempt may be using."""
        self.stages.begin_task()
        attempt = _Attempt(self, name, UNLIMITED if limit is None else limit)
        try:
            attempt.run(task)
        except RecordError as failure:
            return Outcome(failure=failure)
        return attempt.outcome


class _Attempt:
    def __init__(self, processor: Processor, name: str, limit: int) -> None:
        self.outcome = Outcome()
        self._processor = processor
        self._job, self._stages = processor.job, processor.stages
        self._name = name
        self._limit = limit
        self._faults: list[dead_letters.Fault] = []
        self._files = ExitStack()
        self._writer: PartWriter | None = None
        self._fault_writer: PartWriter | None = None

    def run(self, task: Task) -> None:
        with self._files, closing(self._items(task)) as items:
            if not self._job.verifies:
                self._writer = self._new_part(self._name, self._job.part_encoding)
                self.outcome.part = self._writer.part
            is_pure = not (self._job.functions or self._job.parses) and self._limit == UNLIMITED
            work = _bundled(items) if is_pure else _in_batches(items, self._job.batch_size)
            for item in work if self._limit else ():
                if self._processor.stopped:
                    raise Error("the job was stopped")
                if isinstance(item, Block):
                    self._take(item)
                elif isinstance(item, list):
                    self._take_bundle(item)
                else:
                    self.outcome.read += 1
                    if not self._job.verifies:
                        item.rename_options(framing="input_framing")
                    self._settle([(item, None)])
                if self._is_over():
                    break
            self._write_faults()

    def _is_over(self) -> bool:
        most = self._job.max_errors
        return self.outcome.written >= self._limit or (
            most is not None and self.outcome.failed > most
        )

    def _items(self, task: Task) -> Generator[Block | RecordError]:
        marker, options = self._stages.marker, self._job.reading
        for number, split in enumerate(task.splits):
            marker[0], marker[1], marker[2] = UNKNOWN, UNKNOWN, number
            if task.fed is not None:
                yield from task.fed
                return
            split = split._replace(index=0) if split.guessed else split
            if block := read_small(split, options):
                yield block
                continue
            with Reading(split, options, recover=self._job.skips) as reading:
                yield from items_of(reading, split, self._job)
                self.outcome.end_offset, self.outcome.end_index = reading.offset, reading.index

    def _take_bundle(self, blocks: list[Block]) -> None:
        """As one block, unless there is a fault: only its own block knows a record's file."""
        findings, records = Findings(), Block.joined(blocks)
        try:
            outputs = list(self._stages.apply(records, raise_error, findings))
        except RecordError:
            for block in blocks:
                self._take(block)
        else:
            self._keep(outputs, len(records), findings)

    def _take(self, block: Block) -> None:
        if self._job.verifies and block.position(0).offset == 0:
            self._stages.check_type(block, lambda *fault: self._settle([fault]))
        if self._limit == UNLIMITED:
            self._transform(block)
            return
        # Small steps keep the user's function from running on many records past the limit.
        start = 0
        while start < len(block) and not self._is_over():
            step = self._job.batch_size or max(
                self._limit - self.outcome.written, self.outcome.read // 4
            )
            self._transform(block.take(slice(start, start + step)))
            start += step

    def _transform(self, block: Block) -> None:
        outcome, findings = self.outcome, Findings()
        faults: list[dead_letters.Fault] = []
        report: Callable[[RecordError, bytes | None], None] = raise_error
        if self._job.skips or self._limit != UNLIMITED:
            report = lambda error, payload: faults.append((error, payload))  # noqa: E731
        records = self._stages.decode(block, report)
        unreadable = [error for error, _ in faults]
        outputs = list(self._stages.apply(records, report, findings))
        read = len(records) + len(unreadable)
        if (surplus := sum(map(len, outputs)) - (self._limit - outcome.written)) >= 0:
            findings.extra = max(0, findings.extra - surplus)
            output = Block.joined(outputs).take(slice(self._limit - outcome.written))
            outputs = [output]
            if output.origin:  # what lies past the last record written does not count
                places = _places(output)
                faults = [fault for fault in faults if _place(fault[0]) <= places[-1]]
                read = sum(at <= places[-1] for at in (*_places(records), *map(_place, unreadable)))
                findings.extra = len(places) - len(set(places))
        self._settle(sorted(faults, key=lambda fault: _place(fault[0])))
        self._keep(outputs, read, findings)

    def _keep(self, outputs: list[Block], read: int, findings: Findings) -> None:
        self.outcome.read += read
        self.outcome.findings.add(findings)
        for output in outputs:
            self.outcome.written += len(output)
            if self._writer:
                self._writer.write_block(output)

    def _settle(self, faults: list[dead_letters.Fault]) -> None:
        if faults and not self._job.skips:
            raise faults[0][0]
        self.outcome.failed += len(faults)
        self._faults += faults
        if faults and (len(self._faults) >= 1000 or faults[0][1]):
            self._write_faults()

    def _write_faults(self) -> None:
        if self._faults:
            if not self._fault_writer:
                self._fault_writer = self._new_part(f"{self._name}.faults", FAULT_ENCODING)
                self.outcome.faults = self._fault_writer.part
            self._fault_writer.write_block(dead_letters.to_block(self._faults))
            self._faults = []

    def _new_part(self, name: str, encoding: Encoding) -> PartWriter:
        filesystem, folder, durable = self._processor.workplace
        writer = PartWriter(filesystem, join(folder, name), encoding, threads=1, durable=durable)
        return self._files.enter_context(writer)


def _place(error: RecordError) -> int:
    """Orders the faults of one file. Rows of Parquet have no offset."""
    return (error.index if error.offset is None else error.offset) or 0


def _places(block: Block) -> Any:
    assert block.origin is not None
    has_offsets = not len(block) or block.origin.offsets[0] != UNKNOWN
    return block.origin.offsets if has_offsets else block.origin.indices


def _bundled(items: Iterable[Block | RecordError]) -> Iterator[Block | list[Block] | RecordError]:
    """The blocks of small files in lists, as each block costs the stages a fixed time."""
    bundle: list[Block] = []
    size = 0
    for item in items:
        if isinstance(item, Block) and _is_small(item):
            bundle.append(item)
            size += len(item.data) + RECORD_OVERHEAD * len(item)
            if size < BUNDLE_SIZE:
                continue
            yield bundle
        else:
            yield from [bundle, item] if bundle else [item]
        bundle, size = [], 0
    if bundle:
        yield bundle


def _is_small(block: Block) -> bool:
    is_short = len(block.data) <= SMALL_FILE and len(block) <= MOST_BUNDLED_RECORDS
    return is_short and block.framing not in TEXT_FORMATS


def _in_batches(
    items: Iterable[Block | RecordError], size: int | None
) -> Iterator[Block | RecordError]:
    """Blocks of a multiple of `size` records, except before a fault and at the end of a file."""
    held: list[Block] = []
    for item in items:
        same_file = isinstance(item, Block) and held and _path(held[0]) == _path(item)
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


def _path(block: Block) -> str | None:
    return block.origin and block.origin.path
