"""`where=` in both its forms: an expression, or a predicate on a message."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, Protocol

from pbstream.core.block import Block
from pbstream.core.errors import Error, Report, option
from pbstream.messages.parsing import Parser, check_type, parser_for
from pbstream.messages.records_kernel import Records, run_functions

if TYPE_CHECKING:
    from google.protobuf.message import Message

    from pbstream.where import Filtered


class Filter(Protocol):
    def apply(self, block: Block, report: Report) -> Filtered: ...
    def check_seen(self, seen: Collection[str]) -> None: ...


class Predicate:
    def __init__(self, predicate: Callable[[Any], object], parser: Parser | None) -> None:
        self._predicate = predicate
        self._parser = parser

    def apply(self, block: Block, report: Report) -> Filtered:
        from pbstream.where import Filtered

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
        raise Error(
            f"a where expression needs the message type ({option('message_type')}), to find its "
            "fields"
        )
    from pbstream.where import Where

    return Where(where, check_type(message_type), allow_partial=allow_partial)
