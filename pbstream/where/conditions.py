"""Checks the parts of an expression that are true, false or unknown, and compiles them."""

import ast
from collections.abc import Sequence
from itertools import pairwise

from pbstream.where import lists, operations
from pbstream.where.operands import Operands, loop_item
from pbstream.where.syntax import text_of
from pbstream.where.terms import COLLECTIONS, SCALAR, TEXTUAL, Condition, Sort, Term, applying
from pbstream.where.values import Scope, Truth

MAX_LOOPS = 8

_SYMBOLS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_TEXT_TESTS = {"startswith": "starts_with", "endswith": "ends_with"}
_SEQUENCES = (ast.Tuple, ast.List, ast.Set)


def condition(operands: Operands, node: ast.expr) -> Condition:
    match node:
        case ast.BoolOp(op=op, values=values):
            join = _every if isinstance(op, ast.And) else _some
            return join([condition(operands, value) for value in values])
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return _negated(condition(operands, operand))
        case ast.Compare():
            return _comparison(operands, node)
        case ast.IfExp(test=test, body=body, orelse=orelse):
            return _chosen(*(condition(operands, each) for each in (test, body, orelse)))
        case ast.Constant(value=bool(flag)):
            return lambda scope: Truth(scope.full(flag), scope.full(not flag))
        case ast.Call(func=ast.Name(id="any" | "all" as name), args=[argument], keywords=[]):
            return _quantified(operands, argument, every=name == "all")
        case ast.Call(func=ast.Attribute(value, method), args=[patterns], keywords=[]) if (
            method in _TEXT_TESTS
        ):
            term = operands.scalar(operands.term(value), TEXTUAL, f"{method} needs text")
            nodes = patterns.elts if isinstance(patterns, _SEQUENCES) else [patterns]
            return _text_test(operands, node, _TEXT_TESTS[method], term, nodes)
        case ast.Tuple():
            raise operands.source.error(node, "join conditions with `and` or `or`, not commas")
    return _flag(operands, operands.term(node))


def is_condition(node: ast.expr) -> bool:
    """Whether `node` can only be true, false or unknown."""
    match node:
        case ast.IfExp(body=body, orelse=orelse):
            return is_condition(body) or is_condition(orelse)
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
            return name in ("any", "all", *_TEXT_TESTS)
        case ast.BoolOp() | ast.Compare() | ast.UnaryOp(op=ast.Not()):
            return True
    return False


def _chosen(test: Condition, body: Condition, orelse: Condition) -> Condition:
    def evaluate(scope: Scope) -> Truth:
        true, false = test(scope)
        first, second = body(scope.only(true)), orelse(scope.only(false))
        return Truth(*(true & a | false & b for a, b in zip(first, second, strict=True)))

    return evaluate


def _negated(inner: Condition) -> Condition:
    return lambda scope: inner(scope).negated()


def _every(conditions: Sequence[Condition]) -> Condition:
    def evaluate(scope: Scope) -> Truth:
        true, false = conditions[0](scope)
        for following in conditions[1:]:
            truth = following(scope.only(~false))
            true, false = true & truth.true, false | truth.false
        return Truth(true, false)

    return conditions[0] if len(conditions) == 1 else evaluate


def _some(conditions: Sequence[Condition]) -> Condition:
    return _negated(_every([_negated(each) for each in conditions]))


def _flag(operands: Operands, term: Term) -> Condition:
    """A value used as a condition: a bool, or in an Example, which has none, a number."""
    if term.literal is not None:
        problem = "this is a value, not a condition; to allow several, write `x in (1, 2)`"
        raise operands.source.error(term.node, problem)
    sorts = (Sort.BOOL, Sort.FEATURE_VALUE)
    term = operands.scalar(term, sorts, "a condition is needed here, such as a comparison")
    return applying(operations.is_nonzero, term, operands.source.quote(term.node))


def _comparison(operands: Operands, node: ast.Compare) -> Condition:
    links = []
    for op, (left, right) in zip(node.ops, pairwise([node.left, *node.comparators]), strict=True):
        if type(op) in _SYMBOLS:
            terms = _sides(operands, left, right)
            links.append(_compared(operands, node, _SYMBOLS[type(op)], *terms))
            continue
        if len(node.ops) > 1:
            raise operands.source.error(node, "`in` and `is` do not chain; use `and`")
        if isinstance(op, ast.In | ast.NotIn):
            link = _membership(operands, node, left, right)
        elif isinstance(right, ast.Constant) and right.value is None:
            link = _is_none(operands.term(left))
        else:
            raise operands.source.error(right, "only None can follow `is`; write `==`")
        links.append(_negated(link) if isinstance(op, ast.NotIn | ast.IsNot) else link)
    return _every(links)


def _sides(operands: Operands, left: ast.expr, right: ast.expr) -> tuple[Term, Term]:
    if operands.is_free_name(left) and not operands.is_free_name(right):
        return _sides(operands, right, left)[::-1]
    term = operands.term(left)
    return term, _beside(operands, term, right)


def _beside(operands: Operands, term: Term, node: ast.expr) -> Term:
    """What `term` is compared with. Beside an enum, the name of a value needs no quotes."""
    if operands.is_free_name(node):
        name = operands.source.spelling(node)
        if term.sort is Sort.ENUM:
            return operands.enum_value(node, name, term.type)
        if term.sort is Sort.TEXT and term.literal is None:
            raise operands.source.error(
                node, f'there is no such field; as text, it is "{name:.80}"'
            )
    return operands.term(node)


def _compared(operands: Operands, node: ast.expr, symbol: str, a: Term, b: Term) -> Condition:
    return applying(
        operations.compare, symbol, *operands.comparable(a, b), operands.source.quote(node)
    )


def _is_none(term: Term) -> Condition:
    def evaluate(scope: Scope) -> Truth:
        known = scope.known(term.evaluate(scope))
        return Truth(~known, known)

    return evaluate


def _membership(operands: Operands, node: ast.expr, left: ast.expr, right: ast.expr) -> Condition:
    if isinstance(right, _SEQUENCES):
        return _one_of(operands, node, operands.term(left), right.elts)
    if (name := text_of(left)) is not None and (space := operands.space(right)):
        return _negated(_is_none(operands.named(left, space, name)))
    holder = operands.term(right)
    if holder.literal is not None:
        problem = f"one value after `in` needs a comma: ({operands.source.quote(right)},)"
        raise operands.source.error(right, problem)
    if holder.sort not in COLLECTIONS:
        operands.scalar(holder, TEXTUAL, "`in` needs a list, a feature, a map or text")
        return _text_test(operands, node, "match_substring", holder, [left])
    item = loop_item(right, holder.type, 0)
    item, wanted = operands.comparable(item, _beside(operands, item, left))
    text = operands.source.quote(node)

    def evaluate(scope: Scope) -> Truth:
        value = wanted.evaluate(scope)
        return lists.find(scope, holder.evaluate(scope), item.evaluate, value, text)[0]

    return evaluate


def _one_of(operands: Operands, node: ast.expr, term: Term, options: list[ast.expr]) -> Condition:
    term = operands.scalar(term, SCALAR, "only a single value can be one of these")
    others = [operands.comparable(term, _beside(operands, term, each))[1] for each in options]
    if term.literal is not None and others:
        return _some([_compared(operands, node, "==", term, other) for other in others])
    literals = [other.literal for other in others if other.literal is not None]
    members = operations.LiteralSet(literals, operands.source.quote(node))
    equals = (_compared(operands, node, "==", term, o) for o in others if o.literal is None)
    return _some([applying(members.holds, term), *equals])


def _text_test(
    operands: Operands, node: ast.expr, function: str, term: Term, nodes: list[ast.expr]
) -> Condition:
    patterns = []
    for each in nodes:
        if not isinstance(pattern := operands.term(each).literal, bytes):
            raise operands.source.error(each, "what is looked for in text must be text in quotes")
        patterns.append(pattern)
    return applying(operations.matches, function, term, patterns, operands.source.quote(node))


def _quantified(operands: Operands, node: ast.expr, *, every: bool) -> Condition:
    """`all` is `any` with its condition and its result negated."""
    if isinstance(node, ast.GeneratorExp | ast.ListComp):
        found = _loop(operands, node.generators, node.elt, negate=every)
    elif isinstance(node, (ast.Compare, ast.BoolOp, *_SEQUENCES)):
        raise operands.source.error(node, "write a loop here, as in any(x > 3 for x in tokens)")
    else:
        holder = _collection(operands, node)
        flag = _flag(operands, loop_item(node, holder.type, 0))
        found = _search(holder, _negated(flag) if every else flag)
    return _negated(found) if every else found


def _loop(
    operands: Operands, loops: list[ast.comprehension], body: ast.expr, *, negate: bool
) -> Condition:
    if not loops:
        return _negated(condition(operands, body)) if negate else condition(operands, body)
    loop = loops[0]
    if not isinstance(loop.target, ast.Name) or loop.is_async:
        raise operands.source.error(loop.target, "a loop takes one name, as in `for x in tokens`")
    if len(operands.variables) == MAX_LOOPS:
        raise operands.source.error(loop.target, f"at most {MAX_LOOPS} loops can nest")
    holder = _collection(operands, loop.iter)
    inner = operands.within(loop.target.id, holder.type)
    filters = [condition(inner, test) for test in loop.ifs]
    return _search(holder, _every([*filters, _loop(inner, loops[1:], body, negate=negate)]))


def _collection(operands: Operands, node: ast.expr) -> Term:
    term = operands.term(node)
    if term.sort not in COLLECTIONS:
        raise operands.wrong_sort(term, "a loop needs a list, a feature or a map")
    return term


def _search(holder: Term, test: Condition) -> Condition:
    return lambda scope: lists.search(scope, holder.evaluate(scope), test)[0]
