"""Checks and compiles arithmetic, on numbers and on times."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pbstream.where import operations, times
from pbstream.where.syntax import text_of
from pbstream.where.terms import NUMBER, NUMERIC, TIMES, Sort, Term, Type, applying

if TYPE_CHECKING:
    from pbstream.where.operands import Operands

OPERATORS: dict[type, tuple[str, Callable[[Any, Any], Any]]] = {
    ast.Add: ("+", operator.add),
    ast.Sub: ("-", operator.sub),
    ast.Mult: ("*", operator.mul),
    ast.Div: ("/", operator.truediv),
    ast.FloorDiv: ("//", operator.floordiv),
    ast.Mod: ("%", operator.mod),
    ast.Pow: ("**", operator.pow),
}
_TIME_ARITHMETIC = {
    (Sort.TIMESTAMP, "-", Sort.TIMESTAMP): Sort.DURATION,
    (Sort.TIMESTAMP, "-", Sort.DURATION): Sort.TIMESTAMP,
    (Sort.TIMESTAMP, "+", Sort.DURATION): Sort.TIMESTAMP,
    (Sort.DURATION, "+", Sort.TIMESTAMP): Sort.TIMESTAMP,
    (Sort.DURATION, "+", Sort.DURATION): Sort.DURATION,
    (Sort.DURATION, "-", Sort.DURATION): Sort.DURATION,
}
_MAX_FOLDED_BITS = 1000


def calculated(operands: Operands, node: ast.BinOp) -> Term:
    symbol, function = OPERATORS[type(node.op)]
    left, right = operands.unbounded(node.left), operands.unbounded(node.right)
    if left.sort in TIMES or right.sort in TIMES:
        return _time_arithmetic(operands, node, symbol, left, right)
    left, right = (operands.scalar(t, NUMERIC, f"`{symbol}` needs numbers") for t in (left, right))
    if left.literal is not None and right.literal is not None:
        return _folded(operands, node, function, left.literal, right.literal)
    if symbol == "**":
        raise operands.source.error(node, "`**` is only for literals, as in 2**31")
    left, right = (t if t.literal is None else operands.term(t.node) for t in (left, right))
    text = operands.source.quote(node)
    return Term(node, NUMBER, applying(operations.calculate, symbol, left, right, text))


def _folded(operands: Operands, node: ast.expr, function: Any, left: Any, right: Any) -> Term:
    try:
        if function is operator.pow:
            float(left) ** right  # overflows at once where integers would take forever
        result = function(left, right)
        if isinstance(result, complex):
            raise operands.source.error(node, "this is not a real number")
        if isinstance(result, int) and result.bit_length() > _MAX_FOLDED_BITS:
            raise OverflowError
    except ZeroDivisionError:
        raise operands.source.error(node, "this divides by zero") from None
    except OverflowError:
        raise operands.source.error(node, "this number is too large") from None
    return operands.literal(node, result)


def _time_arithmetic(
    operands: Operands, node: ast.expr, symbol: str, left: Term, right: Term
) -> Term:
    def as_time(term: Term) -> Term:
        is_moment = (text := text_of(term.node)) and times.timestamp(text) is not None
        return operands.read_as(term, Type(Sort.TIMESTAMP if is_moment else Sort.DURATION))

    left, right = as_time(left), as_time(right)
    if (sort := _TIME_ARITHMETIC.get((left.sort, symbol, right.sort))) is None:
        problem = f"there is no `{symbol}` for {left.sort.value} and {right.sort.value}"
        raise operands.source.error(node, f"{problem}; .seconds gives a number")
    left, right = (operands.scalar(term, TIMES, "a time is needed") for term in (left, right))
    text = operands.source.quote(node)
    return Term(node, Type(sort), applying(operations.calculate, symbol, left, right, text))


def signed(operands: Operands, node: ast.expr, operand: ast.expr, symbol: str) -> Term:
    sorts = NUMERIC | {Sort.DURATION}
    term = operands.scalar(operands.unbounded(operand), sorts, f"`{symbol}` needs a number")
    if term.literal is not None:
        functions: Any = {"+": operator.pos, "-": operator.neg, "abs": abs}
        return operands.literal(node, functions[symbol](term.literal))
    if symbol == "+":
        return replace(term, node=node)
    changed = applying(operations.change_sign, term, symbol, operands.source.quote(node))
    return Term(node, term.type if term.sort is Sort.DURATION else NUMBER, changed)
