"""`where=` in both its forms: an expression, or a predicate on a message."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from pbstream.errors import Error, RecordError, Report
from pbstream.framing.block import Block
from pbstream.streams.messages import Parser, check_type, parser_for
from pbstream.streams.messages_kernel import Records, run_functions

if TYPE_CHECKING:
    from google.protobuf.message import Message


def names_in(option: str, given: str | Iterable[str]) -> list[str]:
    """The features or field paths that a user gave as an option, each once."""
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) for name in names):
        raise Error(f"{option}= takes a name or a list of names, as strings, not {given!r:.80}")
    return list(dict.fromkeys(names))


def ignore_error(error: RecordError, payload: bytes | None) -> None:
    """The report of a pass whose faults another pass will meet."""


class Filtered(NamedTuple):
    """The kept records, how many were dropped as unknown, and the named features that occurred."""

    block: Block
    unknown: int = 0
    seen: frozenset[str] = frozenset()


class Filter(Protocol):
    def apply(self, block: Block, report: Report) -> Filtered: ...
    def check_seen(self, seen: Collection[str]) -> None: ...


class Predicate:
    def __init__(self, predicate: Callable[[Any], object], parser: Parser | None) -> None:
        self._predicate = predicate
        self._parser = parser

    def apply(self, block: Block, report: Report) -> Filtered:
        records = Records(block, self._parser, report)
        rows, _, _ = run_functions(
            records, self._predicate, None, False, array("q", [0, 0]), report
        )
        return Filtered(block.take(rows))

    def check_seen(self, seen: Collection[str]) -> None:
        """A predicate names no features."""


def make_filter(
    where: str | Callable[[Any], object],
    message_type: type[Message] | None,
    *,
    allow_partial: bool = False,
) -> Filter:
    if callable(where):
        return Predicate(where, parser_for(message_type, allow_partial))
    if not isinstance(where, str):
        raise Error(f"where is an expression in a string, or a function, not {where!r:.80}")
    if message_type is None:
        raise Error("a where expression needs the message type (--type), to find its fields")
    from pbstream.columns.where import Where

    return Where(where, check_type(message_type), allow_partial=allow_partial)
