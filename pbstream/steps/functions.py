"""The user's own functions: a predicate, `map` and `map_batches`.

A `marker` holds the offset and index of the record in the function's hands, for whoever finds the
process dead.
"""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING, Any

from pbstream.core.block import UNKNOWN, Block, Origin
from pbstream.core.errors import Error, RecordError, Report, option, raise_error
from pbstream.messages.parsing import Parser, needed_type, type_of_records
from pbstream.messages.records_kernel import Records, run_functions
from pbstream.steps.base import Findings, Step

if TYPE_CHECKING:
    from pbstream.columns.edit.patching import Patcher
    from pbstream.steps.options import StepOptions

DEFAULT_BATCH_SIZE = 8192
DEFAULT_BATCH_BYTES, MOST_BATCH_BYTES = 16 << 20, 256 << 20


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
        for rows, payloads, classes in self._results(block, report, findings):
            sources = block if rows is None else block.take(rows)
            if self._maps:
                yield from self._by_type(Block.of(payloads, sources.origin), classes)
            else:
                yield sources

    def records_of(self, result: object) -> Iterator[Block]:
        if not self._maps:
            raise Error(f"the finish() of {option('where')} must return None")
        _, _, allow_partial, _ = self._arguments
        source = Records(Block.of([b""], Origin.of_rows("finish()", 0, 1)), None, raise_error)
        _, payloads, classes = run_functions(
            source, None, lambda _: result, allow_partial, array("q", [0, 0]), raise_error
        )
        return self._by_type(Block.of(payloads), classes)

    def _results(self, block: Block, report: Report, findings: Findings) -> Iterator[Any]:
        """As `run_functions` gives them, but with None for rows that are all of the block's."""
        records = Records(block, self._parser, report)
        while records.row + 1 < len(block):
            rows, payloads, classes = run_functions(records, *self._arguments, report)
            extra = len(rows) - len(set(rows)) if self._maps else 0
            findings.extra += extra
            yield rows if extra or len(rows) < len(block) else None, payloads, classes

    def _by_type(self, block: Block, classes: list[type]) -> Iterator[Block]:
        start = 0
        for cls, run in groupby(classes):
            stop = start + len(list(run))
            typed = block if stop - start == len(block) else block.take(slice(start, stop))
            typed.message_type = type_of_records(cls, self._parser and self._parser.message_type)
            yield typed
            start = stop


class MapSome(Map):
    """`map` with `columns`: the function sees only those, and the rest of each record stays."""

    def __init__(self, parser: Any, function: Any, patcher: Patcher, marker: Any) -> None:
        super().__init__(parser, None, function, True, marker)
        self._type, self._patcher = parser.message_type, patcher
        self.names_features = bool(patcher.shown.features)

    def apply(self, block: Block, report: Report, findings: Findings) -> Iterator[Block]:
        def whole(error: RecordError, payload: bytes | None) -> None:
            """A dead letter has all of its record, and not only what the function saw."""
            report(error, block.payload(bisect_left(block.keys, error.key)))

        shown, seen = self._patcher.shown.apply(block, report)
        findings.saw("columns", seen)
        readable = block
        if len(shown) < len(block):
            readable = block.take(array("q", (bisect_left(block.keys, key) for key in shown.keys)))
        for rows, payloads, classes in self._results(shown, whole, findings):
            ours = None, self._type
            if others := {c for c in set(classes) if type_of_records(c, self._type) not in ours}:
                raise Error(
                    f"with {option('columns')}, what {option('map')} returns goes back into its "
                    f"record, so it must be a {self._type.__name__} and not a "
                    f"{others.pop().__name__}"
                )
            originals = readable if rows is None else readable.take(rows)
            yield self._patcher.patch(originals, Block.of(payloads), report)

    def notice(self, block: Block, findings: Findings) -> None:
        findings.saw("columns", self._patcher.shown.notice(block))

    def check(self, findings: Findings) -> None:
        self._patcher.shown.check_seen(findings.seen.get("columns", ()), "columns")


class MapBatches(Step):
    names_features = True

    def __init__(self, options: StepOptions, marker: Any) -> None:
        size = options.batch_size
        self.functions = (options.map_batches,)
        self._options, self._size, self._marker = options, size or DEFAULT_BATCH_SIZE, marker
        self.full_batch = self._size, MOST_BATCH_BYTES if size else DEFAULT_BATCH_BYTES
        self.begin_task()

    def begin_task(self) -> None:
        from pbstream.columns.edit.batch_map import BatchMap

        options = self._options
        assert options.map_batches is not None
        self._map = BatchMap(
            options.map_batches,
            needed_type(options.message_type, option("map_batches")),
            columns=options.columns,
            schema=options.schema,
            first_types=options.first_types,
            optional=options.optional,
            timestamps=options.timestamps,
            drop_unknown=options.drop_unknown,
            allow_partial=options.allow_partial,
        )

    def apply(self, block: Block, report: Report, findings: Findings) -> Iterator[Block]:
        for start in range(0, len(block), self._size):
            batch = block.take(slice(start, start + self._size))
            place = batch.error(RecordError, 0, "")
            for at, value in enumerate((place.offset, place.index)):
                self._marker[at] = UNKNOWN if value is None or not place.path else value
            mapped = self._map.apply(batch, report)
            findings.extra += max(0, len(mapped) - len(batch))
            findings.saw("columns", self._map.search.seen)
            yield mapped

    def records_of(self, result: object) -> Iterator[Block]:
        yield self._map.records_of(result)

    def notice(self, block: Block, findings: Findings) -> None:
        self._map.search.notice(block)
        findings.saw("columns", self._map.search.seen)

    def check(self, findings: Findings) -> None:
        if "columns" in findings.seen:
            self._map.search.check_seen(findings.seen["columns"])
