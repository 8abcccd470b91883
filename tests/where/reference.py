"""The expression language, one message at a time, on the protobuf runtime's own values."""

import ast
import operator
import struct
from datetime import datetime

from pbstream.messages.descriptors import is_map, is_repeated
from pbstream.where import stable_hash

OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


class Failure(Exception):
    pass


class Feature(list):
    pass


class Float32(float):
    pass


class Unsigned(int):
    pass


class Moment(int):
    pass


class Named(int):
    values = None


def feature_value(feature):
    kind = feature.WhichOneof("kind")
    if kind is None:
        return None
    values = getattr(feature, kind).value
    return Feature(map(Float32, values) if kind == "float_list" else values)


def field_value(message, name):
    field = message.DESCRIPTOR.fields_by_name[name]
    value = getattr(message, name)
    if is_map(field):
        return {key: tagged(field.message_type.fields[1], value[key]) for key in value}
    if is_repeated(field):
        return [tagged(field, item) for item in value]
    return tagged(field, value) if not field.has_presence or message.HasField(name) else None


def tagged(field, value):
    if field.enum_type:
        value = Named(value)
        value.values = field.enum_type.values_by_name
    elif field.message_type and field.message_type.name == "Timestamp":
        return Moment(value.seconds * 10**9 + value.nanos)
    elif field.type == field.TYPE_FLOAT:
        return Float32(value)
    elif field.type in (field.TYPE_UINT64, field.TYPE_FIXED64):
        return Unsigned(value)
    return value


def names_of(message):
    if hasattr(message, "features"):
        features = {name: feature_value(value) for name, value in message.features.feature.items()}
        return {**features, "features": features}
    if hasattr(message, "feature_lists"):
        context = {name: feature_value(value) for name, value in message.context.feature.items()}
        lists = {
            name: [feature_value(step) for step in steps.feature]
            for name, steps in message.feature_lists.feature_list.items()
        }
        return {**context, "context": context, "feature_lists": lists}
    return {field.name: field_value(message, field.name) for field in message.DESCRIPTOR.fields}


def outcome(tree, names):
    """True, False, None for unknown, or "fails"."""
    try:
        return truth(tree, names)
    except Failure:
        return "fails"


def one(value):
    if not isinstance(value, Feature):
        return value
    if len(value) > 1:
        raise Failure
    return value[0] if value else None


def is_text(value):
    return isinstance(value, str | bytes)


def encoded(value):
    return value.encode() if isinstance(value, str) else value


def fitted(number, *operands):
    if isinstance(number, float):
        return number
    unsigned = any(isinstance(operand, Unsigned) for operand in operands)
    if not -(2**63) <= number < (2**64 if unsigned else 2**63):
        raise Failure
    return Unsigned(number) if unsigned and number >= 0 else number


def is_literal(node):
    return not any(isinstance(part, ast.Name) for part in ast.walk(node))


def value_of(node, names):
    match node:
        case _ if is_literal(node):
            literal = ast.literal_eval(node)
            return Unsigned(literal) if isinstance(literal, int) and literal >= 2**63 else literal
        case ast.Name(name):
            return names.get(name)
        case ast.Attribute(holder, name):
            message = value_of(holder, names)
            return None if message is None else field_value(message, name)
        case ast.Subscript(holder, index):
            holder, index = value_of(holder, names), one(value_of(index, names))
            if holder is None or index is None:
                return None
            if isinstance(holder, dict):
                return holder.get(index)
            if not isinstance(index, int):
                raise Failure
            return holder[index] if -len(holder) <= index < len(holder) else None
        case ast.BinOp(left, op, right):
            left, right = one(value_of(left, names)), one(value_of(right, names))
            if left is None or right is None:
                return None
            if is_text(left) or is_text(right):
                raise Failure
            try:
                return fitted(OPERATORS[type(op)](left, right), left, right)
            except ZeroDivisionError:
                return None
        case ast.UnaryOp(ast.USub(), operand) | ast.Call(ast.Name("abs"), [operand]):
            if (value := one(value_of(operand, names))) is None:
                return None
            if is_text(value):
                raise Failure
            result = abs(value) if isinstance(node, ast.Call) else -value
            return Float32(result) if isinstance(value, Float32) else fitted(result, value)
        case ast.Call(ast.Name("len"), [argument]):
            value = value_of(argument, names)
            if isinstance(value, int | float):
                raise Failure
            return None if value is None else len(value)
        case ast.Call(ast.Name("hash"), arguments):
            values = [value_of(argument, names) for argument in arguments]
            return None if any(v is None or v == [] for v in values) else stable_hash(values)
        case ast.Call(ast.Attribute(holder, "values"), []):
            holder = value_of(holder, names)
            return None if holder is None else list(holder.values())
    raise NotImplementedError(ast.dump(node))


def read_as(literal, other):
    if isinstance(other, Named) and isinstance(literal, str):
        return other.values[literal].number
    if isinstance(other, Moment):
        return int(datetime.fromisoformat(literal).timestamp()) * 10**9
    if isinstance(other, Float32) and not is_text(literal):
        try:
            return struct.unpack("<f", struct.pack("<f", literal))[0]
        except OverflowError:
            pass
    return literal


def compared(function, left, right, left_is_literal=False, right_is_literal=False):
    if left is None or right is None:
        return None
    left = read_as(left, right) if left_is_literal else left
    right = read_as(right, left) if right_is_literal else right
    if is_text(left) != is_text(right):
        raise Failure
    return function(encoded(left), encoded(right))


def negation(value):
    return None if value is None else not value


def some(truths):
    result = False
    for each in truths:
        if each:
            return True
        result = None if each is None else result
    return result


def every(truths):
    return negation(some(map(negation, truths)))


def membership(left, right, names):
    wanted = one(value_of(left, names))
    holder = value_of(right, names)
    if isinstance(holder, int | float):
        raise Failure
    if wanted is None or holder is None:
        return None
    if is_text(holder):
        return encoded(wanted) in encoded(holder)
    if is_literal(right):
        alike = [item for item in holder if is_text(item) == is_text(wanted)]
        holder = holder if isinstance(wanted, Named) else alike or holder
    flags = is_literal(left), is_literal(right)
    return some(compared(operator.eq, wanted, one(item), *flags) for item in holder)


def truth(node, names):
    match node:
        case ast.BoolOp(op, values):
            return (every if isinstance(op, ast.And) else some)(truth(v, names) for v in values)
        case ast.UnaryOp(ast.Not(), operand):
            return negation(truth(operand, names))
        case ast.Compare(left, [ast.Is() | ast.IsNot() as op], _):
            return (value_of(left, names) is None) == isinstance(op, ast.Is)
        case ast.Compare(left, [ast.In()], [right]):
            return membership(left, right, names)
        case ast.Compare(left, [ast.NotIn()], [right]):
            return negation(membership(left, right, names))
        case ast.Compare(left, ops, rights):
            return every(
                compared(
                    OPERATORS[type(op)],
                    *(one(value_of(side, names)) for side in sides),
                    *map(is_literal, sides),
                )
                for op, *sides in zip(ops, [left, *rights], rights, strict=False)
            )
        case ast.Call(ast.Name("any" | "all" as name), [ast.GeneratorExp(body, [loop])]):
            if (items := value_of(loop.iter, names)) is None:
                return None
            guards = [ast.UnaryOp(ast.Not(), test) if name == "all" else test for test in loop.ifs]
            body = ast.BoolOp(ast.Or() if name == "all" else ast.And(), [*guards, body])
            truths = (truth(body, {**names, loop.target.id: item}) for item in items)
            return every(truths) if name == "all" else some(truths)
        case ast.Call(ast.Attribute(holder, "startswith" | "endswith" as method), [patterns]):
            if (text := one(value_of(holder, names))) is None:
                return None
            if not is_text(text):
                raise Failure
            return getattr(encoded(text), method)(tuple(map(encoded, ast.literal_eval(patterns))))
    value = one(value_of(node, names))
    if is_text(value):
        raise Failure
    return None if value is None else bool(value)
