# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""The iterator that `read` returns.

It is compiled whole: a subclass in Python would have `__next__` looked up for each record.
"""

from collections.abc import Iterator, Mapping
from typing import Any, Generic, Self, TypeVar

import cython

from pbstream.core.block import Block, Position
from pbstream.core.contexts import Closing
from pbstream.core.errors import Error
from pbstream.framing.frames import UNLIMITED
from pbstream.messages.parsing import Parser
from pbstream.messages.records_kernel import Records, Selection
from pbstream.reading.passes import Pass
from pbstream.reading.scan import Scan

T = TypeVar("T")


class Yielding(Generic[T]):
    """`Generic` for a compiled class, whose bases must be real classes."""

    def __class_getitem__(cls, item: object) -> Any:
        return cls


@cython.cclass
class Compiled:
    """Cython wants a compiled class as the first of several bases."""


@cython.cclass
class Reader(Compiled, Closing, Yielding[T]):
    """An iterator over records, and a context manager that closes the files it has opened."""

    __dict__: dict[str, Any]
    __weakref__: object
    _run: Any  # the records of the block in hand
    _is_busy: cython.bint
    _room: cython.longlong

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
        self._room = UNLIMITED if rest.policy.limit is None else rest.policy.limit
        self._run, self._is_busy = iter(()), False
        self._pass = Pass(rest, is_by_record=True)
        self._blocks = self._pass.deliver(self._pass.items(), None)
        self._records: Records | None = None
        self._previous: tuple[Block, int] | None = None
        self._first_mark = mark
        self._is_closed = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        if self._is_busy:
            raise Error("a reader is in use by two threads at once: give each its own, or lock it")
        self._is_busy = True
        try:
            while self._room:
                if (item := next(self._run, None)) is not None:
                    self._room -= 1
                    return item
                if (run := self._next_run()) is None:
                    raise StopIteration
                self._run = run
            if not self._is_closed:
                self.close()
                self._pass.check_names(is_through=False)
            raise StopIteration
        finally:
            self._is_busy = False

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

    def __reduce__(self) -> Any:
        raise TypeError("a Reader cannot be pickled: send its source, or use Dataset")
