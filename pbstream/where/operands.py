"""Checks the parts of an expression that have a value, and turns each into a `Term`."""

import ast
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from pbstream.columns.schema import MAX_LEVELS
from pbstream.core.errors import Error, option
from pbstream.messages.descriptors import FEATURE_LISTS, fields_of
from pbstream.where import arithmetic, hashing, lists, operations, times
from pbstream.where.records import FeatureNames, FieldNames
from pbstream.where.syntax import Source, suggestion, text_of
from pbstream.where.terms import (
    COLLECTIONS,
    NUMBER,
    NUMERIC,
    SCALAR,
    TEXT,
    TEXTUAL,
    TIMES,
    Condition,
    Evaluate,
    Sort,
    Term,
    Type,
    applying,
)
from pbstream.where.values import INT64_END, Literal, Scope, Value, children, constant

_FOREIGN_OPERATORS: dict[type, str] = {
    ast.BitAnd: "write `and` instead of `&`",
    ast.BitOr: "write `or` instead of `|`",
    ast.Invert: "write `not` instead of `~`",
}
_FOREIGN_NAMES = {"true": "True", "false": "False", "null": "`is None`", "none": "`is None`"}
_CALLS = {
    **{name: f"{name}(x)" for name in ("len", "abs", "hash", "date", "hour")},
    **{name: f"{name}(x > 3 for x in tokens)" for name in ("any", "all")},
    **{name: f'x.{name}("a")' for name in ("startswith", "endswith")},
    **{name: f"tags.{name}()" for name in ("keys", "values")},
}
_UNSUPPORTED = (
    "an expression cannot have this; for anything more, pass a function as `where` in "
    f"Python, or give convert one as {option('map')}"
)


@dataclass(frozen=True)
class Operands:
    """Compiles values.

    `condition` compiles the test of an `if`. `variables` are the loop variables in force,
    outermost first.
    """

    source: Source
    names: FeatureNames | FieldNames
    condition: "Callable[[Operands, ast.expr], Condition]"
    variables: tuple[tuple[str, Type], ...] = ()

    def within(self, variable: str, collection: Type) -> "Operands":
        return replace(self, variables=(*self.variables, (variable, collection)))

    def wrong_sort(self, term: Term, wanted: str) -> Error:
        text = self.source.quote(term.node)
        hints = {
            Sort.LIST: f"; try {text}[0], len({text}) or any(x > 0 for x in {text})",
            Sort.MAP: f'; try {text}["key"] or "key" in {text}',
            Sort.MESSAGE: f"; name one of its fields, or write `{text} is not None`",
        }
        problem = f"{text} is {term.sort.value}, but {wanted}{hints.get(term.sort, '')}"
        return self.source.error(term.node, problem)

    def scalar(self, term: Term, sorts: Collection[Sort], wanted: str) -> Term:
        """A term that is to be used as one value of one of these sorts."""
        if term.sort is Sort.FEATURE:
            text = self.source.quote(term.node)
            too_many = (
                f"{text} holds several values, where the expression needs one; "
                f"write {text}[0], `1 in {text}`, any(x > 0 for x in {text}) or "
                f"`len({text}) == 1 and ...`"
            )
            only_item = applying(lists.only_item, term, too_many)
            term = Term(term.node, Type(Sort.FEATURE_VALUE), only_item)
        if term.sort not in sorts:
            raise self.wrong_sort(term, wanted)
        if term.type.path is not None:
            message = term.evaluate
            return Term(term.node, Type(term.sort), lambda scope: times.nanoseconds(message(scope)))
        return term

    def term(self, node: ast.expr) -> Term:
        term = self.unbounded(node)
        if isinstance(term.literal, int) and not -INT64_END <= term.literal < 2 * INT64_END:
            raise self.source.error(node, "this does not fit 64 bits; write it as a float")
        return term

    def unbounded(self, node: ast.expr) -> Term:
        """A term that may be a literal of over 64 bits, as on the way to `2**64 - 1`."""
        match node:
            case ast.Constant(value=None):
                raise self.source.error(node, "write `is None` or `is not None`")
            case ast.Constant(value=bool() | int() | float() | bytes() as value):
                return self.literal(node, value)
            case ast.Constant(value=str(text)):
                try:
                    return self.literal(node, text.encode())
                except UnicodeEncodeError:
                    raise self.source.error(node, r'write such bytes as b"\xff"') from None
            case ast.Name():
                return self._name(node)
            case ast.Attribute():
                return self._attribute(node)
            case ast.Subscript():
                return self._subscript(node)
            case ast.BinOp(op=op) | ast.UnaryOp(op=op) if type(op) in _FOREIGN_OPERATORS:
                raise self.source.error(node, _FOREIGN_OPERATORS[type(op)])
            case ast.BinOp(op=op) if type(op) in arithmetic.OPERATORS:
                return arithmetic.calculated(self, node)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as op, operand=operand):
                symbol = "-" if isinstance(op, ast.USub) else "+"
                return arithmetic.signed(self, node, operand, symbol)
            case ast.Call(keywords=[]):
                return self._call(node)
            case ast.IfExp():
                return self._choice(node)
            case ast.Compare() | ast.BoolOp() | ast.UnaryOp():
                raise self._not_a_value(node)
            case ast.Tuple() | ast.List() | ast.Set():
                raise self.source.error(node, "a list of values can only come after `in`")
        raise self.source.error(node, _UNSUPPORTED)

    def _not_a_value(self, node: ast.expr) -> Error:
        return self.source.error(node, "a condition can only be joined by `and`, `or` and `not`")

    def literal(self, node: ast.expr, value: Literal, type_: Type | None = None) -> Term:
        type_ = type_ or (TEXT if isinstance(value, bytes) else NUMBER)
        return Term(node, type_, constant(value), value)

    def space(self, node: ast.expr) -> str | None:
        """The name, if `node` is one such as `features`, that takes other names as keys."""
        if not isinstance(node, ast.Name) or node.id in dict(self.variables):
            return None
        if isinstance(self.names, FeatureNames):
            return node.id if node.id in self.names.spaces else None
        return node.id if node.id == "fields" and node.id not in self.names.fields else None

    def is_free_name(self, node: ast.expr) -> bool:
        """Whether `node` is a name that can only be an enum's value, or a mistake."""
        return (
            isinstance(node, ast.Name)
            and isinstance(self.names, FieldNames)
            and node.id not in self.names.fields
            and node.id not in dict(self.variables)
        )

    def _name(self, node: ast.Name) -> Term:
        for levels_out, (variable, collection) in enumerate(reversed(self.variables)):
            if variable == node.id:
                return loop_item(node, collection, levels_out)
        meant = _FOREIGN_NAMES.get(node.id.lower())
        if meant and (isinstance(self.names, FeatureNames) or self.is_free_name(node)):
            raise self.source.error(node, f"the syntax is Python's: write {meant}")
        return self.named(node, "features", self.source.spelling(node))

    def named(self, node: ast.expr, space: str, name: str) -> Term:
        """A feature or field of the record itself."""
        depth = len(self.variables)
        if isinstance(self.names, FeatureNames):
            if name == FEATURE_LISTS and name in self.names.spaces and space != name:
                raise self.source.error(node, f'name one of them, as in {name}["tokens"]')
            return Term(node, *self.names.feature(node, space, name, depth))
        record = Term(node, self.names.type, lambda scope: scope.look_up("", depth))
        return self._field(node, record, name)

    def _field(self, node: ast.expr, message: Term, name: str) -> Term:
        descriptor = message.type.descriptor
        if name not in (fields := fields_of(descriptor)):
            hint = suggestion(name, fields, "fields")
            raise self.source.error(node, f"{descriptor.full_name} has no field {name!r:.80}{hint}")
        assert isinstance(self.names, FieldNames) and message.type.path is not None
        if len(message.type.path) >= MAX_LEVELS - 1:
            raise self.source.error(node, f"a path has at most {MAX_LEVELS - 1} fields")
        field_type = self.names.field(message.type, name)
        return Term(node, field_type, lambda scope: children(message.evaluate(scope), [name]))

    def _attribute(self, node: ast.Attribute) -> Term:
        if isinstance(self.names, FeatureNames):
            problem = f"a feature has no attributes; {self.names.naming_hint}"
            raise self.source.error(node, problem)
        holder = self.term(node.value)
        if holder.type.path is None:
            raise self.wrong_sort(holder, f"only a message has a field such as {node.attr:.80}")
        return self._field(node, holder, node.attr)

    def _subscript(self, node: ast.Subscript) -> Term:
        key = text_of(node.slice)
        if key is not None and (space := self.space(node.value)):
            return self.named(node, space, key)
        holder = self.term(node.value)
        if key is not None and holder.sort is Sort.MESSAGE:
            return self._field(node, holder, key)
        if holder.sort not in COLLECTIONS:
            raise self.wrong_sort(holder, "only a list, a feature or a map takes an index")
        assert holder.type.item is not None
        index = self.term(node.slice)
        if holder.type.value is not None:
            _, index = self.comparable(loop_item(node.value, holder.type, 0), index)
            text = self.source.quote(node)
            return Term(node, holder.type.value, applying(lists.value_at, holder, index, text))
        index = self.scalar(index, NUMERIC, "an index is an integer")
        not_whole = f"the index {self.source.quote(node.slice)} is not an integer; try // for /"
        if isinstance(index.literal, float):
            raise self.source.error(node.slice, not_whole)
        items = applying(lists.item_at, holder, index, not_whole)
        return Term(node, holder.type.item, lambda scope: _item_of(holder.type, items(scope)))

    def comparable(self, left: Term, right: Term) -> tuple[Term, Term]:
        """Two terms as single values of one sort. Text may be a time, or an enum's name."""
        wanted = "only single values can be compared"
        left, right = self.scalar(left, SCALAR, wanted), self.scalar(right, SCALAR, wanted)
        left, right = self.read_as(left, right.type), self.read_as(right, left.type)
        sorts = {left.sort, right.sort}
        same = len(sorts) == 1 and left.type.descriptor == right.type.descriptor
        if same or sorts <= NUMERIC or sorts <= TEXTUAL or sorts == {Sort.ENUM, Sort.NUMBER}:
            return left, right
        other = left.sort.value if len(sorts) > 1 else "of another type"
        raise self.wrong_sort(right, f"{self.source.quote(left.node)} is {other}")

    def read_as(self, term: Term, type_: Type) -> Term:
        if not isinstance(term.literal, bytes) or type_.sort not in TIMES | {Sort.ENUM}:
            return term
        text = term.literal.decode(errors="replace")
        if type_.sort is Sort.ENUM:
            return self.enum_value(term.node, text, type_)
        is_moment = type_.sort is Sort.TIMESTAMP
        nanoseconds = times.timestamp(text) if is_moment else times.duration(text)
        if nanoseconds is None:
            forms = times.TIMESTAMP_FORMS if is_moment else times.DURATION_FORMS
            raise self.source.error(term.node, f"write {type_.sort.value} as {forms}")
        return self.literal(term.node, nanoseconds, type_)

    def enum_value(self, node: ast.expr, name: str, type_: Type) -> Term:
        values = type_.descriptor.values_by_name
        if name not in (names := list(values.keys())):
            hint = suggestion(name, names, "values")
            problem = f"{type_.descriptor.full_name} has no value {name!r:.80}{hint}"
            raise self.source.error(node, problem)
        return self.literal(node, values[name].number, type_)

    def _choice(self, node: ast.IfExp) -> Term:
        """`a if c else b`: unknown where `c` is, and where the chosen side is `None`."""
        test = self.condition(self, node.test)
        nodes = (node.body, node.orelse)
        given = [
            each for each in nodes if not (isinstance(each, ast.Constant) and each.value is None)
        ]
        wanted = "`if` chooses between single values"
        terms = [self.scalar(self.term(each), SCALAR, wanted) for each in given or nodes]
        if len(terms) == 2:
            terms = list(self.comparable(*terms))
        sorts = {term.sort for term in terms}
        type_ = terms[0].type
        if len(sorts) > 1:
            type_ = Type(Sort.FEATURE_VALUE) if Sort.FEATURE_VALUE in sorts else NUMBER
        sides = [(each is node.body, term) for each, term in zip(given, terms, strict=True)]

        def evaluate(scope: Scope) -> Value:
            true, false = test(scope)
            value = []
            for is_body, term in sides:
                rows = true if is_body else false
                parts = term.evaluate(scope.only(rows))
                value += [part._replace(valid=part.valid & rows) for part in parts]
            return value

        return Term(node, type_, evaluate)

    def _call(self, node: ast.Call) -> Term:
        match node.func, node.args:
            case ast.Name(id="len"), [argument]:
                return Term(node, NUMBER, self._length(node, self.term(argument)))
            case ast.Name(id="abs"), [argument]:
                return arithmetic.signed(self, node, argument, "abs")
            case ast.Name(id="date" | "hour" as name), [argument]:
                return self._time_part(node, name, self.term(argument))
            case ast.Name(id="hash"), [_, *_]:
                each = (Term(node, NUMBER, self._hash(self.term(one))) for one in node.args)
                return Term(node, NUMBER, applying(hashing.hash_together, *each))
            case ast.Attribute(value=value, attr="keys" | "values" as method), []:
                holder = self.term(value)
                if holder.sort is not Sort.MAP:
                    raise self.wrong_sort(holder, f"only a map has {method}()")
                item = holder.type.item if method == "keys" else holder.type.value
                view = Type(Sort.LIST, item=item, item_fields=(method[:-1],))
                return Term(node, view, holder.evaluate)
            case ast.Name(id="any" | "all") | ast.Attribute(attr="startswith" | "endswith"), [_]:
                raise self._not_a_value(node)
            case ast.Name(id=name) | ast.Attribute(attr=name), _:
                if name in _CALLS:
                    raise self.source.error(node, f"write it as {_CALLS[name]}")
                hint = suggestion(name, _CALLS, "functions")
                raise self.source.error(node.func, f"the language has no function {name:.80}{hint}")
        raise self.source.error(node, _UNSUPPORTED)

    def _time_part(self, node: ast.expr, name: str, time: Term) -> Term:
        sorts = (Sort.TIMESTAMP, Sort.NUMBER, Sort.FEATURE_VALUE)
        time = self.scalar(time, sorts, f"{name} needs a Timestamp, or seconds since 1970")
        ticks = times.SECOND if time.sort is Sort.TIMESTAMP else 1
        type_, part_of = (TEXT, times.dates) if name == "date" else (NUMBER, times.hours)
        return Term(node, type_, applying(part_of, time, ticks, self.source.quote(node)))

    def _length(self, node: ast.expr, term: Term) -> Evaluate:
        if term.sort in COLLECTIONS:
            return lambda scope: lists.lengths(term.evaluate(scope))
        self.scalar(term, TEXTUAL, "len needs text, a list, a feature or a map")
        if (literal := text_of(term.node)) is not None:
            return constant(len(literal))
        return applying(operations.text_lengths, term, self.source.quote(node))

    def _hash(self, term: Term) -> Evaluate:
        if term.sort in TIMES:
            raise self.source.error(term.node, "hash a time's .seconds and .nanos instead")
        if term.sort in SCALAR:
            return lambda scope: hashing.hash_values(term.evaluate(scope))
        item = term.type.item
        if item is None or item.sort not in SCALAR - TIMES or term.type.item_fields:
            problem = "hash needs a number, text, a feature, or a repeated field of numbers or text"
            raise self.source.error(term.node, problem)
        return lambda scope: hashing.hash_lists(term.evaluate(scope))


def loop_item(node: ast.expr, collection: Type, levels_out: int) -> Term:
    """The item that a loop over a collection has got to."""
    assert collection.item is not None
    return Term(
        node, collection.item, lambda scope: _item_of(collection, scope.look_up("", levels_out))
    )


def _item_of(collection: Type, entries: Value) -> Value:
    return children(entries, collection.item_fields) if collection.item_fields else entries
