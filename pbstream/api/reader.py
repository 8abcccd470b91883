"""`read`, and the iterator that it returns."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import chain
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeVar, Unpack, overload

from pbstream.core.block import Position
from pbstream.messages.parsing import Parser, parser_for
from pbstream.messages.records_kernel import Records, Selection
from pbstream.reading.scan import ReaderOptions, Scan
from pbstream.reading.sources import Source

if TYPE_CHECKING:
    from google.protobuf.message import Message

T = TypeVar("T")
M = TypeVar("M", bound="Message")


class _Cursor:
    """An iterator for each block. Apart from the `Reader`, so that no cycle keeps files open."""

    def __init__(self, scan: Scan, parser: Parser | None) -> None:
        self.scan = scan
        self.records: Records | None = None
        self.previous: Position | None = None
        self._parser = parser

    def position(self) -> Position | None:
        return _after(self.records) if self.records and self.records.row >= 0 else self.previous

    def runs(self, predicate: Any, with_position: bool) -> Generator[Iterator[Any]]:
        with closing(iter(self.scan)) as blocks:
            for block in blocks:
                self.previous = self.position()
                records = self.records = Records(block, self._parser, self.scan.faults.report)
                is_plain = predicate is None and not with_position
                yield records if is_plain else Selection(records, predicate, with_position)


class Reader(chain[T], Generic[T]):
    """An iterator over records, and a context manager that closes the files it has opened."""

    # A `chain`, so that no Python code runs between two records of a block.
    _cursor: _Cursor
    _runs: Generator[Iterator[Any]]

    @property
    def skipped(self) -> int:
        """How many records and damaged stretches `on_error` has skipped."""
        return self._cursor.scan.faults.skipped

    @property
    def unknown(self) -> int:
        """How many records were dropped because `where` was neither true nor false."""
        return self._cursor.scan.unknown

    @property
    def position(self) -> Position | None:
        """Where to go on after the record last yielded, for `start=`. None before the first."""
        return self._cursor.position()

    def close(self) -> None:
        """Stop reading. The caller's own file objects stay open."""
        self._runs.close()
        if self._cursor.records:
            self._cursor.records.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError("a Reader cannot be pickled: send its source, or use Dataset")


@overload
def read(
    source: Source,
    message_type: None = None,
    *,
    where: Callable[[bytes], object] | None = None,
    with_position: Literal[False] = False,
    **options: Unpack[ReaderOptions],
) -> Reader[bytes]: ...
@overload
def read(
    source: Source,
    message_type: type[M],
    *,
    where: str | Callable[[M], object] | None = None,
    with_position: Literal[False] = False,
    **options: Unpack[ReaderOptions],
) -> Reader[M]: ...
@overload
def read(
    source: Source,
    message_type: None = None,
    *,
    where: Callable[[bytes], object] | None = None,
    with_position: Literal[True],
    **options: Unpack[ReaderOptions],
) -> Reader[tuple[Position, bytes]]: ...
@overload
def read(
    source: Source,
    message_type: type[M],
    *,
    where: str | Callable[[M], object] | None = None,
    with_position: Literal[True],
    **options: Unpack[ReaderOptions],
) -> Reader[tuple[Position, M]]: ...
def read(
    source: Source,
    message_type: type[Message] | None = None,
    *,
    where: str | Callable[[Any], object] | None = None,
    with_position: bool = False,
    **options: Unpack[ReaderOptions],
) -> Reader[Any]:
    """Iterate lazily over records, with checksums verified.

    Args:
        source: A path, glob, folder, shard set, URL, binary file or `Position`, or a list of them.
        message_type: The class to parse records as. Without one they come as bytes.
        where: Keeps a record if true: an expression such as `"label < 5"`, or a predicate.
        with_position: Yield `(Position, record)` pairs.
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
    parser = parser_for(message_type, options.get("allow_partial", False))
    predicate, expression = (where, None) if callable(where) else (None, where)
    cursor = _Cursor(Scan(source, message_type, expression, **options), parser)
    runs = cursor.runs(predicate, with_position)
    reader: Any = Reader.from_iterable(runs)
    reader._cursor, reader._runs = cursor, runs
    return reader  # type: ignore[no-any-return]


def _after(records: Records) -> Position:
    path, index, _ = records.block.position(records.row)
    following = None if index is None else index + 1
    return Position(path, following, records.block.origin.next_offsets[records.row])
