"""`read`, the iterator that it returns, and `count`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeVar, Unpack, overload

from pbstream.core.block import Block, Position
from pbstream.core.contexts import Closing
from pbstream.core.keywords import ReadKeywords, ScanKeywords, Where, public
from pbstream.framing.frames import UNLIMITED
from pbstream.messages.parsing import Parser, parser_for
from pbstream.messages.records_kernel import Records, Runs, Selection
from pbstream.reading.scan import Scan
from pbstream.reading.sources import Source

if TYPE_CHECKING:
    from google.protobuf.message import Message

T = TypeVar("T")
M = TypeVar("M", bound="Message")


class Reader(Runs, Closing, Generic[T]):
    """An iterator over records, and a context manager that closes the files it has opened."""

    def __init__(
        self, scan: Scan, parser: Parser | None, predicate: Any, with_position: bool
    ) -> None:
        self._scan, self._parser, self._predicate = scan, parser, predicate
        self._selects = (
            (predicate, with_position) if predicate is not None or with_position else None
        )
        self._identity: dict[str, str] | None = None
        self._begin(scan, None)

    def _begin(self, rest: Scan, mark: dict[str, Any] | None) -> None:
        # The limit is kept here, as parsing and the predicate can still leave records out.
        super().__init__(UNLIMITED if rest.policy.limit is None else rest.policy.limit)
        self._pass = rest.blocks()
        self._blocks = self._pass.deliver(self._pass.items(), None)
        self._records: Records | None = None
        self._previous: tuple[Block, int] | None = None
        self._first_mark = mark
        self._is_closed = False

    if TYPE_CHECKING:

        def __iter__(self) -> Self: ...
        def __next__(self) -> T: ...

    @property
    def skipped(self) -> int:
        """How many records and damaged stretches `on_error` has skipped."""
        return self._pass.skipped

    @property
    def unknown(self) -> int:
        """How many records were dropped because `where` was neither true nor false."""
        return self._pass.findings.unknown

    @property
    def position(self) -> Position | None:
        """Where to go on after the record last yielded, for `start=`. None before the first."""
        last = self._last_row()
        return last[0].position_after(last[1]) if last else None

    def state_dict(self) -> dict[str, Any]:
        """The place after the record last yielded, shuffled or not: a small dict of JSON values."""
        from pbstream.reading import states

        identity, last, limit = self._identified(), self._last_row(), self._scan.policy.limit
        mark = states.mark_of(self._scan, *last) if last else self._first_mark
        return states.packed(identity, {"mark": mark, "given": limit - self._room if limit else 0})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from the state of a reader with the same files and options."""
        from pbstream.reading import states

        place = states.unpacked(state, self._identified())
        self.close()
        self._begin(states.resumed(self._scan, place["mark"], place["given"]), place["mark"])

    def _identified(self) -> dict[str, str]:
        from pbstream.reading.states import identity_of

        self._identity = self._identity or identity_of(self._scan, predicate=self._predicate)
        return self._identity

    def _last_row(self) -> tuple[Block, int] | None:
        records = self._records
        return (records.block, records.row) if records and records.row >= 0 else self._previous

    def close(self) -> None:
        """Stop reading. The caller's own file objects stay open."""
        self._is_closed = True
        self._blocks.close()
        if self._records:
            self._records.stop()

    def _next_run(self) -> Iterator[Any] | None:
        if (block := next(self._blocks, None)) is None:
            return None
        self._previous = self._last_row()
        if self._previous:  # without its records, which would stay in memory
            last, row = self._previous
            self._previous = Block(b"", last.starts, last.ends, last.origin), row
        records = self._records = Records(block, self._parser, self._pass.faults.report)
        return Selection(records, *self._selects) if self._selects else records

    def _end(self) -> None:
        if not self._is_closed:
            self.close()
            self._pass.check_names(is_through=False)

    def __reduce__(self) -> Any:
        raise TypeError("a Reader cannot be pickled: send its source, or use Dataset")


@overload
def read(
    source: Source,
    message_type: None = None,
    *,
    where: Callable[[bytes], object] | None = None,
    with_position: Literal[False] = False,
    **options: Unpack[ReadKeywords],
) -> Reader[bytes]: ...
@overload
def read(
    source: Source,
    message_type: type[M],
    *,
    where: str | Callable[[M], object] | None = None,
    with_position: Literal[False] = False,
    **options: Unpack[ReadKeywords],
) -> Reader[M]: ...
@overload
def read(
    source: Source,
    message_type: None = None,
    *,
    where: Callable[[bytes], object] | None = None,
    with_position: Literal[True],
    **options: Unpack[ReadKeywords],
) -> Reader[tuple[Position, bytes]]: ...
@overload
def read(
    source: Source,
    message_type: type[M],
    *,
    where: str | Callable[[M], object] | None = None,
    with_position: Literal[True],
    **options: Unpack[ReadKeywords],
) -> Reader[tuple[Position, M]]: ...
@overload
def read(
    source: Source,
    message_type: type[Message],
    *,
    as_dict: Literal[True],
    where: str | Callable[[dict[str, Any]], object] | None = None,
    with_position: bool = False,
    **options: Unpack[ReadKeywords],
) -> Reader[Any]: ...
@public
def read(
    source: Source,
    message_type: type[Message] | None = None,
    *,
    where: str | Callable[[Any], object] | None = None,
    as_dict: bool = False,
    with_position: bool = False,
    **options: Unpack[ReadKeywords],
) -> Reader[Any]:
    """Iterate lazily over records, with checksums verified.

    Args:
        source: A path, glob, folder, shard set, URL, binary file or `Position`, or a list of them.
            `{source: weight}` blends several by record, until the first runs out.
        message_type: The class to parse records as. Without one they come as bytes.
        where: Keeps a record if true: an expression such as `"label < 5"`, or a predicate.
        as_dict: Yield Examples or SequenceExamples as `to_dict` would, with no message built.
        with_position: Yield `(Position, record)` pairs.
        select, drop: Features or field paths to keep, or to leave out, before parsing.
        defaults: Values for absent features. None only accepts that no record may have one.
        limit: Stop after this many records.
        start: Begin at this position, passing over the files before it.
        framing, compression: By default, detected from the content.
        on_error: `"raise"`, `"skip"` (logged and counted), or a function given each `RecordError`.
        max_errors: Skip this many faults, and raise the next.
        follow: At the end of the file, wait for more.
        shard: `(index, count)`: read only this share of the records.
        shuffle: A seed for the order of files and records.
        shuffle_buffer, shuffle_bytes: The most records, and bytes, that are mixed at a time.
        allow_partial: Accept messages that lack a proto2 required field.
        max_record_size: Longer records are a `TooLargeError`.
        progress: True for a bar on the terminal, or a function given bytes done and bytes in all.
    """
    # A predicate shares the caller's parsing, unless it must see what `select` or `drop` removes.
    is_late = callable(where) and options.get("select") is None and options.get("drop") is None
    given = {**options, "where": None if is_late else where, "as_dict": as_dict}
    scan = Scan.of(source, message_type, {**given, "keeps_frames": False})
    parser = parser_for(message_type, scan.steps.allow_partial, as_dict)
    return Reader(scan, parser, where if is_late else None, with_position)


@public
def count(
    source: Source,
    message_type: type[Message] | None = None,
    *,
    where: Where = None,
    **options: Unpack[ScanKeywords],
) -> int:
    """How many records there are, or how many pass `where`. The options are those of `read`.

    A file that is untouched since `write_index` is not read, so its payloads are not checked as
    they otherwise are; `verify` does that. With `where`, or when faults are skipped, all is read.
    """
    from pbstream.reading.counting import count_records

    return count_records(Scan.of(source, message_type, {**options, "where": where}))[0]
