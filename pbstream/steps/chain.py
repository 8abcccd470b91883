"""Take a block through some steps. This is the one place that orders faults among records."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from operator import attrgetter

from pbstream.core.block import Block, Item, Origin, Paths
from pbstream.core.errors import FunctionError, RecordError, Report, raise_error
from pbstream.formats.base import Recode
from pbstream.formats.options import ReadOptions
from pbstream.formats.registry import format_named
from pbstream.framing.frames import UNLIMITED
from pbstream.steps.base import Findings, Step

_key = attrgetter("key")


class Chain:
    """Steps in their order. Blocks that are still in a format's own form are decoded first."""

    def __init__(self, steps: Sequence[Step], reading: ReadOptions) -> None:
        self.steps = steps
        self.noticing = steps[1:]  # they look for their names in records that may be dropped
        self._reading = reading
        self._decoders: dict[str | None, Recode | None] = {None: None}

    def then(self, steps: Sequence[Step]) -> Chain:
        return Chain([*self.steps, *steps], self._reading)

    def part(self, steps: slice) -> Chain:
        return Chain(self.steps[steps], self._reading)

    @property
    def runs_per_record(self) -> bool:
        return any(step.runs_per_record for step in self.steps)

    @property
    def functions(self) -> list[object]:
        return list({id(each): each for step in self.steps for each in step.functions}.values())

    @property
    def max_rows(self) -> int:
        return min((step.max_rows for step in self.steps), default=UNLIMITED)

    def wants_apart(self, block: Block) -> bool:
        return any(step.wants_apart(block) for step in self.steps)

    def set_up(self) -> None:
        """Call the `setup` method of each of the user's callables that has one."""
        for function in self.functions:
            _call(function, "setup")

    def finish(self) -> Iterator[tuple[Chain, Block]]:
        """Call each `finish` likewise. Gives the steps that are left, and its records."""
        owners = {id(each): at for at, step in enumerate(self.steps) for each in step.functions}
        for function in self.functions:
            if (result := _call(function, "finish")) is None:
                continue
            at, row = owners[id(function)], 0
            for block in self.steps[at].records_of(result):
                block.origin = Origin.of_rows(
                    f"{type(function).__name__}.finish()", row, len(block)
                )
                row += len(block)
                yield self.part(slice(at + 1, None)), block

    def records(self, block: Block, report: Report) -> Block:
        if block.framing not in self._decoders:
            self._decoders[block.framing] = format_named(block.framing).decoder(self._reading)
        decode = self._decoders[block.framing]
        return decode(block, report) if decode else block

    def run(
        self, item: Item, findings: Findings, *, room: int = UNLIMITED, raises: bool = False
    ) -> Iterator[Item]:
        """What an item becomes, with each fault after the records that precede it.

        Args:
            room: The most records to give. What lies past the last of them does not count.
            raises: Raise the first fault that any step meets, and spare the rest of the work.
        """
        if isinstance(item, RecordError):
            findings.read += 1
            yield item
            return
        faults: list[RecordError] = []

        def collect(error: RecordError, payload: bytes | None) -> None:
            error.payload = payload
            faults.append(error)

        records = self.records(item, raise_error if raises else collect)
        if item.origin and isinstance(item.origin.path, Paths):
            findings.read += len(faults)
            yield from faults
            yield from self._out_of_order(records, findings, room)
            return
        unreadable, extra = [fault.key for fault in faults], findings.extra
        for step in self.noticing:
            step.notice(records, findings)
        for output in self._through(0, records, raise_error if raises else collect, findings):
            surplus = len(output) - room
            output = output.take(slice(room)) if surplus > 0 else output
            if room != UNLIMITED:
                room -= len(output)
                extra += len(output) - len(set(output.keys)) if output.origin else 0
            if not room and output.origin:
                last = output.keys[-1]
                findings.read += bisect_right(records.keys, last) + bisect_right(unreadable, last)
                findings.extra = extra
            elif not room:
                findings.read += len(records) + len(unreadable)
                findings.extra = max(extra, findings.extra - surplus)
            yield from _in_order(output, faults)
            if not room:
                return
        findings.read += len(records) + len(unreadable)
        yield from sorted(faults, key=_key)

    def check(self, findings: Findings) -> None:
        """Raise if there were records, and an option names a feature that none of them had."""
        for step in self.steps if findings.read else ():
            step.check(findings)

    def _through(
        self, first: int, block: Block, report: Report, findings: Findings
    ) -> Iterator[Block]:
        if not len(block):
            return
        if first == len(self.steps):
            yield block
            return
        for result in self.steps[first].apply(block, report, findings):
            yield from self._through(first + 1, result, report, findings)

    def _out_of_order(self, block: Block, findings: Findings, room: int) -> Iterator[Item]:
        """Keys do not order records that are shuffled or from several files, so their rows do."""
        assert block.origin is not None
        numbered = copy(block)
        numbered.origin = Origin.of_rows("", 0, len(block))
        for item in self.run(numbered, findings, room=room):
            if isinstance(item, RecordError):
                yield block.locate(item, item.key)
                continue
            item.origin = item.origin and block.origin.take(item.keys)
            yield item


def _call(function: object, name: str) -> object:
    if isinstance(function, type) or not callable(method := getattr(function, name, None)):
        return None
    try:
        result = method()
        return list(result) if isinstance(result, Iterator) else result
    except Exception as error:
        called = f"{type(function).__name__}.{name}()"
        raise FunctionError(f"{called} raised {type(error).__name__}: {error}") from error


def _in_order(block: Block, faults: list[RecordError]) -> Iterable[Item]:
    """`block` in pieces around the faults up to its last record, which leave `faults`."""
    if not faults:
        return (block,)
    faults.sort(key=_key)
    count = bisect_right(faults, block.keys[-1], key=_key) if block.origin else len(faults)
    items: list[Item] = []
    row = 0
    for fault in faults[:count]:
        if block.origin and (stop := bisect_left(block.keys, fault.key)) > row:
            items.append(block.take(slice(row, stop)))
            row = stop
        items.append(fault)
    del faults[:count]
    return [*items, block.take(slice(row, None)) if row else block]
