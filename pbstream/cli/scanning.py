"""Records for the verbs that look: filtered, cut, perhaps turned into text, and in order.

Unlike a job, this hands on each block when it is ready, and all the good records before a fault.
"""

from __future__ import annotations

import math
import pickle
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, NamedTuple

from pbstream.cli.failures import mentioning_unseen
from pbstream.cli.options import FaultOptions
from pbstream.cli.sources import Opened
from pbstream.core.block import UNKNOWN, Block
from pbstream.core.errors import RecordError
from pbstream.core.faults import Faults
from pbstream.core.progress import Meter
from pbstream.core.threads import core_count, ordered_map
from pbstream.formats.opening import Reading, Split
from pbstream.framing.names import TEXT_FORMATS
from pbstream.jobs.job import Job
from pbstream.jobs.planning import items_of
from pbstream.jobs.stages import Findings, Stages
from pbstream.local.processes import Process, Processes
from pbstream.reading.blocks import read_blocks
from pbstream.reading.scan import in_order
from pbstream.writing.encoding import Encoding

# Printing holds the GIL, so it moves to processes once it has gone on long enough to repay them.
SECONDS_ALONE = 0.4


class Done(NamedTuple):
    """What became of a block. `read` is how many records it held."""

    output: Block
    faults: list[tuple[RecordError, bytes | None]]
    findings: Findings
    read: int = 0


class Scanner:
    """Iterates over blocks: of lines if there is a `form`, and otherwise of records.

    Args:
        form: "jsonl" or "txtpb". Records of no type become JSON by field number.
        steps: Options of `Job`, such as `where` and `limit`.

    Attributes:
        dropped: How many records `where` left out.
    """

    def __init__(
        self,
        source: Opened,
        faults: FaultOptions,
        losses: Callable[[RecordError], object],
        *,
        form: str | None = None,
        follow: bool = False,
        progress: bool = True,
        jobs: int | None = None,
        block_size: int | None = None,
        **steps: Any,
    ) -> None:
        self._source = source
        self.faults = Faults(faults.handler(losses), faults.max_errors)
        self._job = Job(
            message_type=source.message_type,
            allow_partial=source.types.allow_partial,
            encoding=Encoding(form or "tfrecord"),
            strict_type=source.is_guess and steps.get("select") is not None,
            **steps,
        )
        self._work = _Work(self._job)
        self._options = replace(self._job.reading, **source.reading.for_reading, follow=follow)
        if block_size:
            self._options = replace(self._options, block_size=block_size)
        self._progress = progress and not follow
        # Work under way on other threads is held back while the next block is waited for.
        is_live = follow or not all(input.rereadable for input in source.inputs)
        self._workers = 1 if is_live or self._job.limit is not None else jobs or core_count()
        self._holds_gil = form is not None or source.first.framing in TEXT_FORMATS
        self._processes = Processes(Process)
        self._processes_due = math.inf
        self.findings = Findings()
        self.dropped = 0

    def __iter__(self) -> Generator[Block]:
        room = self._job.limit
        if room == 0:
            return
        with ExitStack() as stack:
            if self._holds_gil and self._workers > 1:
                self._processes_due = time.monotonic() + SECONDS_ALONE
                stack.callback(self._processes.close)
            meter = stack.enter_context(Meter(self._progress, self._source.inputs))
            items = stack.enter_context(closing(self._items(meter)))
            results = stack.enter_context(closing(ordered_map(self._do, items, self._workers)))
            for item, done in results:
                if room is not None and isinstance(item, Block) and len(done.output) >= room:
                    yield from self._settle(self._work(_up_to(item, done.output, room - 1)))
                    with mentioning_unseen():
                        self._work.check_seen(self.findings)
                    return
                yield from self._settle(done)
                room = None if room is None else room - len(done.output)
        self._work.check_seen(self.findings)

    @cached_property
    def _packed_job(self) -> bytes:
        return self._job.pack()

    def _items(self, meter: Meter) -> Generator[Block | RecordError]:
        options, inputs = replace(self._options, meter=meter.advance), self._source.inputs
        if options.follow and inputs[0].filesystem and self._source.first.framing != "parquet":
            yield from read_blocks(inputs[0].name, options, self.faults.report)
            return
        options = replace(options, follow=False)
        for split in map(Split.of, inputs):
            with Reading(split, options, recover=self.faults.skips) as reading:
                yield from items_of(reading, split, self._job)

    def _do(self, item: Block | RecordError) -> tuple[Block | RecordError, Done]:
        if isinstance(item, RecordError):
            return item, Done(Block.of([]), [(item, None)], Findings())
        if time.monotonic() >= self._processes_due:
            return item, self._processes.own().call(_do_in_worker, self._packed_job, item)
        return item, self._work(item)

    def _settle(self, done: Done) -> Iterator[Block]:
        self.findings.add(done.findings)
        self.dropped += max(done.read - len(done.output) - len(done.faults), 0)
        if len(done.output):
            yield from filter(len, in_order(done.output, done.faults, self.faults.report))
            return
        for fault in sorted(done.faults, key=lambda fault: fault[0].offset or 0):
            self.faults.report(*fault)


def _up_to(block: Block, output: Block, row: int) -> Block:
    """The start of `block`, up to the record from which that row of `output` came."""
    assert block.origin and output.origin
    by = "indices" if block.origin.offsets[0] == UNKNOWN else "offsets"
    last = getattr(block.origin, by).index(getattr(output.origin, by)[row])
    return block.take(slice(last + 1))


class _Work:
    def __init__(self, job: Job) -> None:
        self._dumps = job.message_type is None and job.encoding.framing in TEXT_FORMATS
        self._type = job.message_type
        self._stages = Stages(replace(job, encoding=Encoding()) if self._dumps else job)
        self._reader = Stages(Job(message_type=self._type, allow_partial=True, plain=True))

    def __call__(self, block: Block) -> Done:
        faults: list[tuple[RecordError, bytes | None]] = []
        findings = Findings()

        def report(error: RecordError, payload: bytes | None) -> None:
            faults.append((error, None))

        records = self._reader.decode(block, report)
        read = len(records) + len(faults)
        output = next(self._stages.apply(records, report, findings), Block.of([]))
        findings.types.clear()  # they need not travel
        return Done(_dumped(output) if self._dumps else output, faults, findings, read)

    def check_seen(self, findings: Findings) -> None:
        types = [self._type] if self._type and "select" in findings.seen else []
        self._stages.check_seen(replace(findings, types=types))


def _dumped(block: Block) -> Block:
    import json

    from pbstream.messages.dump import dump_fields

    encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
    return Block.of([encode(dump_fields(each)).encode() for each in block.payloads()], block.origin)


def _do_in_worker(packed_job: bytes, block: Block) -> Done:
    return _work_for(packed_job)(block)


@cache
def _work_for(packed_job: bytes) -> _Work:
    return _Work(pickle.loads(packed_job))
