"""The user's own functions: a predicate, `map` and `map_batches`.

A `marker` holds the offset and index of the record in the function's hands, for whoever finds the
process dead.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import TYPE_CHECKING, Any

from pbstream.core.block import UNKNOWN, Block
from pbstream.core.errors import RecordError, Report
from pbstream.messages.parsing import Parser
from pbstream.messages.records_kernel import Records, run_functions
from pbstream.steps.base import Findings, Step

if TYPE_CHECKING:
    from pbstream.columns.edit.batch_map import BatchMap

DEFAULT_BATCH_SIZE = 8192


class Map(Step):
    """Parses each record once, for a predicate and a function. With neither, it only parses."""

    runs_per_record = True

    def __init__(
        self, parser: Parser | None, predicate: Any, function: Any, allow_partial: bool, marker: Any
    ) -> None:
        self._parser = parser
        self._arguments = predicate, function, allow_partial, marker
        self._maps = function is not None
        self.functions = tuple(each for each in (predicate, function) if each is not None)

    def apply(self, block: Block, report: Report, findings: Findings) -> Iterator[Block]:
        records = Records(block, self._parser, report)
        while records.row + 1 < len(block):
            rows, payloads, classes = run_functions(records, *self._arguments, report)
            extra = len(rows) - len(set(rows)) if self._maps else 0
            findings.extra += extra
            sources = block.take(rows) if extra or len(rows) < len(block) else block
            yield from (
                _by_type(Block.of(payloads, sources.origin), classes) if self._maps else [sources]
            )


def _by_type(block: Block, classes: list[type]) -> Iterator[Block]:
    start = 0
    for cls, run in groupby(classes):
        stop = start + len(list(run))
        typed = block if stop - start == len(block) else block.take(slice(start, stop))
        typed.message_type = cls if hasattr(cls, "DESCRIPTOR") else None
        yield typed
        start = stop


class MapBatches(Step):
    names_features = True

    def __init__(
        self, function: object, new_map: Callable[[], BatchMap], size: int | None, marker: Any
    ) -> None:
        self.functions = (function,)
        self._new_map, self._size, self._marker = new_map, size or DEFAULT_BATCH_SIZE, marker
        self.begin_task()

    def begin_task(self) -> None:
        self._map = self._new_map()

    def apply(self, block: Block, report: Report, findings: Findings) -> Iterator[Block]:
        for start in range(0, len(block), self._size):
            batch = block.take(slice(start, start + self._size))
            place = batch.error(RecordError, 0, "")
            for at, value in enumerate((place.offset, place.index)):
                self._marker[at] = UNKNOWN if value is None else value
            mapped = self._map.apply(batch, report)
            findings.extra += max(0, len(mapped) - len(batch))
            findings.saw("columns", self._map.seen)
            yield mapped

    def notice(self, block: Block, findings: Findings) -> None:
        self._map.notice(block)
        findings.saw("columns", self._map.seen)

    def check(self, findings: Findings) -> None:
        if "columns" in findings.seen:
            self._map.check_seen(findings.seen["columns"])
