"""Comparisons and arithmetic with Python's results, on values of any mix of types."""

import operator
from collections.abc import Callable, Sequence
from functools import cache
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa

from pbstream.where import buffers, where_kernel
from pbstream.where.buffers import Mask
from pbstream.where.values import Literal, Part, Scope, Truth, Value

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_FLOAT_ARITHMETIC = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.true_divide,
    "//": np.floor_divide,
    "%": np.remainder,
}
_FLOAT32_END = 2.0**128 - 2.0**103  # the least number that rounds to infinity


def _as_float32(literal: float) -> float:
    return float(np.float32(literal)) if abs(literal) < _FLOAT32_END else float(literal)


def compare(scope: Scope, symbol: str, left: Value, right: Value, text: str) -> Truth:
    """`left symbol right`. Text against a number is a fault, which `text` names."""
    outcomes = []
    for a, b in product(left, right):
        valid = a.valid & b.valid
        if a.is_number != b.is_number:
            scope.fail(valid, f"`{text}` compares bytes with a number; check the feature's kind")
        elif a.is_number:
            outcomes.append((_compare_numbers(COMPARISONS[symbol], a.values, b.values), valid))
        else:
            outcomes.append((COMPARISONS[symbol](_order_texts(a, b), 0), valid))
    return scope.truth(outcomes)


def _compare_numbers(comparison: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    if a.dtype == b.dtype or "f" not in (a.dtype.kind, b.dtype.kind):
        return comparison(a, b)
    if a.dtype == np.float32 and not b.ndim:
        return comparison(a.astype(np.float64), _as_float32(b.item()))
    if a.dtype.kind != "f" or (b.dtype == np.float32 and not a.ndim):
        return _compare_numbers(lambda x, y: comparison(y, x), b, a)
    a, rounded = a.astype(np.float64, copy=False), b.astype(np.float64)
    tied = a == rounded
    if b.dtype.kind == "f" or not tied.any():
        return comparison(a, rounded)
    # Rounding keeps the order, but can make a tie of it. Then the float is whole, so compare as
    # integers, unless the integer was rounded up past its type's range.
    past_range = a >= float(np.iinfo(b.dtype).max)
    exact = comparison(np.where(tied & ~past_range, a, 0).astype(b.dtype), b)
    return np.where(tied, np.where(past_range, comparison(1, 0), exact), comparison(a, rounded))


def _spans(text: Part) -> tuple[memoryview, memoryview, memoryview]:
    starts, ends = text.spans()
    return buffers.text_bytes(text.values), starts.data, ends.data


def _order_texts(a: Part, b: Part) -> Any:
    order = np.empty(len(a.valid), np.int64)
    where_kernel.order_spans(*_spans(a), *_spans(b), order.data)
    return order


def calculate(scope: Scope, symbol: str, left: Value, right: Value, text: str) -> Value:
    """`left symbol right`: unknown for a zero divisor, and a fault on overflow."""
    results: Value = []
    for a, b in product(left, right):
        valid = a.valid & b.valid
        if not (a.is_number and b.is_number):
            is_path = all(map(str.isidentifier, text.split("/")))
            advice = f'; if it is one name, write features["{text}"]' * is_path
            scope.fail(valid, f"`{text}` needs numbers, but a feature in it holds bytes{advice}")
            continue
        if "O" in (a.values.dtype.kind, b.values.dtype.kind):
            scope.fail(valid, f"`{text}` overflows 64 bits of nanoseconds; work on .seconds")
            continue
        if symbol in ("/", "//", "%"):
            valid = valid & (b.values != 0)
        if "f" in (a.values.dtype.kind, b.values.dtype.kind):
            out = np.empty(len(valid))
            _FLOAT_ARITHMETIC[symbol](a.values, b.values, out=out, dtype=np.float64)
            results.append(Part(out, None, valid))
        elif symbol == "/":
            out = np.zeros(len(valid))
            where_kernel.divide(*_operand(a), *_operand(b), out.data)
            results.append(Part(out, None, valid))
        else:
            bits, outcomes = np.zeros(len(valid), np.uint64), np.empty(len(valid), np.uint8)
            code = where_kernel.OPERATORS[symbol]
            where_kernel.calculate(code, *_operand(a), *_operand(b), bits.data, outcomes.data)
            overflow = f"`{text}` overflows 64 bits; floats do not, as in 1.0 * x"
            scope.fail(valid & (outcomes == where_kernel.OVERFLOW), overflow)
            signed = valid & (outcomes == where_kernel.SIGNED)
            results.append(Part(bits.view(np.int64), None, signed))
            if "u" in (a.values.dtype.kind, b.values.dtype.kind):
                results.append(Part(bits, None, valid & (outcomes == where_kernel.UNSIGNED)))
    return _one_part_a_type(results)


def _operand(part: Part) -> tuple[memoryview, bool]:
    values = part.values if part.values.ndim else np.full(len(part.valid), part.values)
    return values.view(np.uint64).data, values.dtype.kind == "i"


def _one_part_a_type(value: Value) -> Value:
    """Merge the parts that have one dtype, or each operator would multiply their number."""
    parts: dict[Any, Part] = {}
    for part in value:
        if (other := parts.get(part.values.dtype)) is not None:
            values = np.where(part.valid, part.values, other.values)
            part = Part(values, None, part.valid | other.valid)
        parts[part.values.dtype] = part
    return list(parts.values())


def change_sign(scope: Scope, value: Value, symbol: str, text: str) -> Value:
    """`-value` or `abs(value)`. A float32 stays one, so literals are still rounded to match."""
    results, only_negative = [], symbol == "abs"
    for part in value:
        if part.is_number and part.values.dtype.kind == "f":
            results.append(part._replace(values=(abs if only_negative else operator.neg)(part[0])))
        else:
            signs = np.where(part.values < 0, -1, 1) if only_negative and part.is_number else -1
            factor = Part(np.asarray(signs, np.int64), None, part.valid)
            results += calculate(scope, "*", [part], [factor], text)
    return _one_part_a_type(results)


def is_nonzero(scope: Scope, value: Value, text: str) -> Truth:
    reason = f"`{text}` holds bytes, so it is no condition; compare it"
    numbers = scope.of_kind(value, reason, numbers=True)
    return scope.truth([(part.values != 0, part.valid) for part in numbers])


class LiteralSet:
    """The right side of `x in (1, 2, 3)`, sorted once for each type that `x` turns out to have."""

    def __init__(self, literals: Sequence[Literal], text: str) -> None:
        self._texts = buffers.binary_array([item for item in literals if isinstance(item, bytes)])
        self._numbers = [item for item in literals if not isinstance(item, bytes)]
        self._members = cache(self._members_of_type)
        self._mismatch = f"`{text}` compares bytes with a number; check the feature's kind"

    def _members_of_type(self, dtype: np.dtype[Any]) -> Any:
        if dtype == np.float32:
            members = [_as_float32(number) for number in self._numbers]
            return np.unique(np.array(members, np.float64))
        if dtype == np.float64:
            return np.unique(np.array([n for n in self._numbers if float(n) == n], dtype))
        if dtype.kind == "O":
            return np.array(sorted(self._numbers), dtype)
        limits = np.iinfo(dtype)
        whole = [int(n) for n in self._numbers if limits.min <= n <= limits.max and n == int(n)]
        return np.unique(np.array(whole, dtype))

    def holds(self, scope: Scope, value: Value) -> Truth:
        outcomes = []
        for part in value:
            own, other = len(self._numbers), len(self._texts)
            if not part.is_number:
                own, other = other, own
            if other and not own:
                scope.fail(part.valid, self._mismatch)
            elif not part.is_number:
                outcomes.append((_text_test(part, "is_in", self._texts), part.valid))
            elif len(members := self._members(part.values.dtype)):
                nearest = members.take(members.searchsorted(part.values), mode="clip")
                outcomes.append((nearest == part.values, part.valid))
            else:
                outcomes.append((scope.full(False), part.valid))
        return scope.truth(outcomes)


def _computed(function: str, array: pa.Array, *arguments: Any) -> Any:
    import pyarrow.compute  # slow to import, and filters on numbers do without it

    return buffers.numbers(getattr(pyarrow.compute, function)(array, *arguments))


def _text_test(part: Part, function: str, argument: Any) -> Mask:
    return part.by_row(_computed(function, part.values.cast(pa.large_binary()), argument))  # type: ignore[no-any-return]


def matches(scope: Scope, function: str, value: Value, patterns: list[bytes], text: str) -> Truth:
    """Whether one of `pyarrow.compute`'s tests on text holds for any of the patterns."""
    outcomes = []
    for part in _texts(scope, value, text):
        found = scope.union(_text_test(part, function, pattern) for pattern in patterns)
        outcomes.append((found, part.valid))
    return scope.truth(outcomes)


def text_lengths(scope: Scope, value: Value, text: str) -> Value:
    """Python's `len`: characters of a string, and bytes of bytes."""
    results = []
    for part in _texts(scope, value, text):
        is_string = part.values.type in (pa.string(), pa.large_string())
        sizes = _computed("utf8_length" if is_string else "binary_length", part.values)
        results.append(Part(part.by_row(sizes).astype(np.int64), None, part.valid))
    return results


def _texts(scope: Scope, value: Value, text: str) -> Value:
    reason = f"`{text}` needs text, but the feature holds numbers"
    return scope.of_kind(value, reason, numbers=False)
