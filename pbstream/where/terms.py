"""A checked piece of an expression: its type, and a function that works out its value."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any, TypeAlias, TypeVar

from pbstream.where.values import Literal, Scope, Truth, Value

T = TypeVar("T")
Evaluate: TypeAlias = Callable[[Scope], Value]
Condition: TypeAlias = Callable[[Scope], Truth]


class Sort(Enum):
    """What a term is, in the words of error messages."""

    NUMBER = "a number"
    BOOL = "a bool"
    TEXT = "text"
    ENUM = "an enum"
    TIMESTAMP = "a Timestamp"
    DURATION = "a Duration"
    FEATURE_VALUE = "a feature's value"  # a number or bytes: only the record knows
    FEATURE = "a feature"
    LIST = "a list"
    MAP = "a map"
    MESSAGE = "a message"


NUMERIC = frozenset({Sort.NUMBER, Sort.BOOL, Sort.FEATURE_VALUE})
TEXTUAL = frozenset({Sort.TEXT, Sort.FEATURE_VALUE})
TIMES = frozenset({Sort.TIMESTAMP, Sort.DURATION})
SCALAR = NUMERIC | TEXTUAL | TIMES | {Sort.ENUM}
COLLECTIONS = frozenset({Sort.FEATURE, Sort.LIST, Sort.MAP})


@dataclass(frozen=True)
class Type:
    """A sort, and what else is known before any record is read.

    Attributes:
        item: What a loop over a collection gives; for a map, its keys.
        value: A map's values.
        item_fields: The struct fields that hold an item, if it is not the list's entry itself.
        descriptor: Of an enum or a message.
        path: The field path of a message. A time has none once it is a number of nanoseconds.
    """

    sort: Sort
    item: Type | None = None
    value: Type | None = None
    item_fields: tuple[str, ...] = ()
    descriptor: Any = None
    path: tuple[str, ...] | None = None


NUMBER = Type(Sort.NUMBER)
TEXT = Type(Sort.TEXT)
FEATURE = Type(Sort.FEATURE, item=Type(Sort.FEATURE_VALUE))


@dataclass(frozen=True)
class Term:
    """`node`, checked. `literal` is its value if that is the same in every record."""

    node: ast.expr
    type: Type
    evaluate: Evaluate
    literal: Literal | None = None

    @property
    def sort(self) -> Sort:
        return self.type.sort


def applying(function: Callable[..., T], *arguments: object) -> Callable[[Scope], T]:
    """Calls `function` with the scope and these arguments, each `Term` as its value."""
    return lambda scope: function(
        scope, *(each.evaluate(scope) if isinstance(each, Term) else each for each in arguments)
    )
