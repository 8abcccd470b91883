"""The integer kernel against Python's own integers, at every edge."""

import itertools
import operator
import random

import numpy as np
import pytest

from pbstream.where.operations import calculate
from pbstream.where.values import Part, Scope

pytestmark = pytest.mark.kernel

FUNCTIONS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
}


def samples(dtype, rng):
    limits = np.iinfo(dtype)
    sizes = [2**bits + step for bits in (0, 32, 53, 63, 64) for step in (-1, 0, 1)]
    sizes += [rng.getrandbits(bits) for bits in (20, 40, 55, 62, 63, 64)]
    return [n for size in sizes for n in (size, -size) if limits.min <= n <= limits.max]


@pytest.mark.parametrize("symbol", FUNCTIONS)
@pytest.mark.parametrize("dtypes", list(itertools.product([np.int64, np.uint64], repeat=2)))
def test_arithmetic_is_pythons(symbol, dtypes):
    rng = random.Random(symbol)
    pairs = list(itertools.product(*(samples(dtype, rng) for dtype in dtypes)))
    scope = Scope(np.ones(len(pairs), bool), [], None)
    sides = zip(zip(*pairs, strict=True), dtypes, strict=True)
    left, right = ([Part(np.array(side, dtype), None, scope.live)] for side, dtype in sides)
    parts = calculate(scope, symbol, left, right, "x")
    failed = scope.union(rows for rows, _ in scope.faults)
    for row, (a, b) in enumerate(pairs):
        got = [part.values[row].item() for part in parts if part.valid[row]]
        if b == 0 and symbol in ("/", "//", "%"):
            assert (got, failed[row]) == ([], False)
            continue
        expected = FUNCTIONS[symbol](a, b)
        fits = symbol == "/" or -(2**63) <= expected < 2 ** (64 if np.uint64 in dtypes else 63)
        assert (got, failed[row]) == (([expected], False) if fits else ([], True)), (a, b)
