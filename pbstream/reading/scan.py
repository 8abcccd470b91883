"""The blocks behind `read` and `count`."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from pbstream.core.block import Block, Position
from pbstream.core.errors import Error, RecordError, Report
from pbstream.core.faults import Faults, OnError
from pbstream.core.progress import Progress, read_with_progress
from pbstream.formats.options import ReadOptions
from pbstream.reading.sources import Source, resolve

if TYPE_CHECKING:
    from google.protobuf.message import Message

    from pbstream.steps.where import Filter


class SourceOptions(TypedDict, total=False):
    framing: str | None
    compression: str | None
    max_record_size: int
    shard: tuple[int, int] | None
    on_error: OnError
    max_errors: int | None
    allow_partial: bool
    progress: Progress


class ReaderOptions(SourceOptions, total=False):
    follow: bool
    shuffle: int | None
    shuffle_buffer: int
    shuffle_bytes: int
    start: Position | None


class Scan:
    """The blocks of a source that pass a `where` expression, and what was met on the way."""

    def __init__(
        self,
        source: Source,
        message_type: type[Message] | None,
        where: str | Callable[[Any], object] | None,
        *,
        on_error: OnError = "raise",
        max_errors: int | None = None,
        allow_partial: bool = False,
        progress: Progress = False,
        start: Position | None = None,
        **reading: Any,
    ) -> None:
        self.faults = Faults(on_error, max_errors)
        self.unknown = 0
        self._filter: Filter | None = None
        if where is not None:
            from pbstream.steps.where import make_filter

            self._filter = make_filter(where, message_type, allow_partial=allow_partial)
            reading.setdefault("block_size", 1 << 20)
        self._options = options = ReadOptions(**reading)
        if start:
            source, options = _from_position(source, options, Position(*start))
        if self._filter and options.shuffle is not None:
            options = replace(options, shuffle_buffer=1)  # what is kept is mixed afterwards
        self._sees_everything = not (options.shard or options.follow or start)
        self._blocks = read_with_progress(source, options, self.faults.report, progress)

    def __iter__(self) -> Generator[Block]:
        with closing(self._blocks):
            if not self._filter:
                yield from self._blocks
            elif self._options.shuffle is None:
                yield from self._filtered(self._filter)
            else:
                from pbstream.reading.shuffling import mixed

                yield from mixed(self._filtered(self._filter), self._options)

    def _filtered(self, filter: Filter) -> Iterator[Block]:
        seen: set[str] | None = None
        for block in self._blocks:
            faults: list[tuple[RecordError, bytes | None]] = []
            kept, unknown, named = filter.apply(block, lambda *fault: faults.append(fault))  # noqa: B023
            self.unknown += unknown
            seen = (seen or set()) | named
            yield from in_order(kept, faults, self.faults.report)
        if seen is not None and self._sees_everything:
            filter.check_seen(seen)


def in_order(
    block: Block, faults: list[tuple[RecordError, bytes | None]], report: Report
) -> Iterator[Block]:
    """Pieces of `block`, with each fault reported when the records before it have been yielded."""
    row = 0
    for error, payload in sorted(faults, key=lambda fault: fault[0].offset or 0):
        assert block.origin is not None
        stop = max(row, bisect_left(block.origin.offsets, error.offset or 0))
        yield block.take(slice(row, stop))
        report(error, payload)
        row = stop
    yield block.take(slice(row, None)) if row else block


def count(
    source: Source,
    message_type: type[Message] | None = None,
    *,
    where: str | Callable[[Any], object] | None = None,
    **options: Unpack[SourceOptions],
) -> int:
    """How many records there are, or how many pass `where`. The options are those of `read`.

    A file that is untouched since `write_index` is not read, so its payloads are not checked as
    they otherwise are; `verify` does that. With `where`, or when faults are skipped, all is read.
    """
    reading: dict[str, Any] = {**options}
    faults = Faults(reading.pop("on_error", "raise"), reading.pop("max_errors", None))
    if where is not None or faults.skips or reading.get("start") or reading.get("follow"):
        return sum(map(len, Scan(source, message_type, where, **options)))
    from pbstream.reading.counting import count_records

    progress = reading.pop("progress", False)
    for unused in ("allow_partial", "start"):
        reading.pop(unused, None)
    return count_records(resolve(source), ReadOptions(**reading), progress)


def _from_position(
    source: Source, options: ReadOptions, start: Position
) -> tuple[Source, ReadOptions]:
    if options.shuffle is not None:
        raise Error("start does not go with shuffle: no one position tells what has been read")
    inputs = resolve(source)
    names = [input.name for input in inputs]
    if start.path not in names:
        raise Error(f"start is a position in {start.path}, which is not among the source's files")
    if options.shard:
        return inputs, replace(options, resume=start)
    first, *rest = inputs[names.index(start.path) :]
    return [first._replace(start=start), *rest], options
