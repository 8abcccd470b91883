"""Random expressions on random messages give what a plain evaluator gives."""

import ast
import math
import random
from array import array

import pytest

from pbstream.core.block import Block, Origin
from pbstream.where import Where, lists
from tests.where.reference import names_of, outcome
from tests.where.support import block_of, example, sequence_example, visit_type

pytestmark = pytest.mark.kernel

SMALL = [0, 1, 1, 2, 3, -1, -2, 7]
INTEGERS = [*SMALL, *SMALL, 2**24 + 1, 2**32, 2**53 + 1, -(2**53) - 1, 2**63 - 1, -(2**63)]
UNSIGNED = [0, 1, 3, 2**63 - 1, 2**63, 2**63 + 1, 2**64 - 1]
FLOATS = [0.0, -0.0, 0.1, 1.0, -2.5, 3.0, 2.0**24, 2.0**53, 2.0**63, -(2.0**63), 2.0**64, 1e30]
ODD_FLOATS = [*FLOATS, math.inf, -math.inf, math.nan]
TEXTS = ["", "a", "ab", "b", "é", "aé", "ba"]
KINDS = ["UNSET", "VIEW", "TAP", "PURCHASE"]
COMPARISONS = ["==", "!=", "<", "<=", ">", ">="]


def random_feature(rng, kinds, sizes):
    pools = {"i": INTEGERS, "f": ODD_FLOATS, "b": [*map(str.encode, TEXTS), b"\xff"]}
    return (
        None if rng.random() < 0.05 else rng.choices(pools[rng.choice(kinds)], k=rng.choice(sizes))
    )


def random_features(rng):
    shapes = {
        "n": ("i", [1]),
        "x": ("if", [1] * 8 + [0, 2]),
        "s": ("b", [1] * 8 + [0, 2]),
        "odd": ("ifb", [1, 1, 1, 0, 3]),
        "many": ("iif", range(5)),
        "words": ("b", range(4)),
    }
    return {k: random_feature(rng, *shape) for k, shape in shapes.items() if rng.random() < 0.9}


def random_sequence(rng):
    steps = [random_feature(rng, "iif", [1, 1, 1, 0, 2]) for _ in range(rng.randrange(4))]
    return sequence_example(
        random_features(rng), **({"steps": steps} if rng.random() < 0.9 else {})
    )


def random_visit(rng, depth=0):
    def sparse(**fields):
        return {name: value for name, value in fields.items() if rng.random() < 0.75}

    def several(make):
        return [make() for _ in range(rng.randrange(4))]

    def text():
        return rng.choice(TEXTS)

    def device():
        return sparse(os=text(), width=rng.choice([0, 3, 2**32 - 1]), serial=rng.choice(INTEGERS))

    def item():
        return sparse(price=rng.choice(INTEGERS), words=several(text), device=device())

    fields = sparse(
        id=rng.choice(INTEGERS),
        key=rng.choice(UNSIGNED),
        label=rng.choice(SMALL),
        price=rng.choice(ODD_FLOATS),
        score=rng.choice(ODD_FLOATS),
        url=text(),
        blob=text().encode(),
        paid=rng.random() < 0.5,
        kind=rng.randrange(5),
        history=several(lambda: rng.randrange(4)),
        device=device(),
        offsets=several(lambda: rng.choice(SMALL)),
        items=several(item),
        tags=dict(several(lambda: (text(), text()))),
        time={"seconds": rng.randrange(-2, 3), "nanos": rng.randrange(2)},
        **rng.choice([{"from": text()}, {"campaign": rng.choice(SMALL)}]),
    )
    visit = visit_type()(**fields)
    for key in several(lambda: rng.choice(SMALL)):
        visit.screens[key].CopyFrom(type(visit.device)(**device()))
    if depth < 2 and rng.random() < 0.7:
        visit.previous.CopyFrom(random_visit(rng, depth + 1))
        visit.later.extend(several(lambda: random_visit(rng, 2)))
    return visit


FEATURES = {
    "number": ["n", "n", "x", "x", "odd", "many[0]", "many[-1]", "many[n]", "many[x]", "absent"],
    "text": ["s", "s", "words[0]", "words[-2]", "odd", "odd[0]"],
    "sized": ["many", "words", "x", "s[0]", "odd[0]"],
    "numbers": ["many", "x", "odd"],
    "texts": ["words", "s", "odd"],
    "whole": ["x", "odd", "n is None", "many is not None"],
}
SEQUENCES = {
    **FEATURES,
    "number": ["context['n']", "x", "feature_lists['steps'][0]", "feature_lists['steps'][-1][1]"],
    "sized": ["many", "feature_lists['steps']", "feature_lists['steps'][1]"],
    "numbers": ["many", "feature_lists['steps']", "feature_lists['steps'][n]"],
}
VISITS = {
    "number": [
        *("id", "key", "key", "label", "price", "score", "paid", "campaign", "device.width"),
        *("device.serial", "offsets[label]", "offsets[key]", "items[-1].price", "previous.id"),
        *("screens[label].serial", "previous.previous.key", "later[0].offsets[-1]"),
    ],
    "text": ["url", "blob", "device.os", "tags['a']", "tags[url]", "items[0].words[1]"],
    "sized": ["url", "blob", "offsets", "items", "tags", "screens", "later", "items[1].words"],
    "numbers": ["offsets", "screens", "previous.offsets"],
    "texts": ["tags", "tags.values()", "items[0].words"],
    "whole": [
        *("paid", "device is None", "previous.previous is None", "items[1].device is None"),
        *("kind == 'TAP'", "kind > 'VIEW'", "kind in ('VIEW', 'PURCHASE', 4)", "'TAP' in history"),
        *("kind != previous.kind", "time >= '1970-01-01T00:00:01Z'", "time < previous.time"),
        "any(url in item.words and item.price > id for item in items)",
        "all(any(word > visit.url for word in tags) for visit in later)",
        "any(screen.os == device.os for screen in screens.values())",
    ],
}


class Expressions:
    def __init__(self, rng, vocabulary):
        self.rng = rng
        self.vocabulary = vocabulary

    def pick(self, sort):
        return self.rng.choice(self.vocabulary[sort])

    def literal(self, sort):
        pools = [TEXTS] if sort == "text" else [SMALL, INTEGERS, UNSIGNED, [*FLOATS, 1e300]]
        return repr(self.rng.choice(self.rng.choice(pools)))

    def either(self, sort, depth):
        return self.literal(sort) if self.rng.random() < 0.5 else self.value(sort, depth)

    def value(self, sort, depth):
        rng = self.rng
        if sort == "text" or depth <= 0:
            return self.pick(sort)
        match rng.randrange(9):
            case 0:
                return f"len({self.pick('sized')})"
            case 1:
                return f"{rng.choice(['-', 'abs'])}({self.value(sort, depth - 1)})"
            case 2:
                keys = [self.pick(rng.choice(["number", "text"])) for _ in range(rng.randint(1, 2))]
                return f"(hash({', '.join(keys)}) % 5)"
            case 3 | 4 | 5 | 6:
                sides = [self.value(sort, depth - 1), self.either(sort, depth - 1)]
                rng.shuffle(sides)
                return f"({sides[0]} {rng.choice(['+', '-', '*', '/', '//', '%'])} {sides[1]})"
        return self.pick(sort)

    def condition(self, depth):
        rng = self.rng
        sort = rng.choice(["number", "number", "text"])
        value, negation = self.value(sort, rng.randrange(3)), rng.choice(["", "not "])
        match rng.randrange(13 if depth else 9):
            case 0:
                return self.pick("whole")
            case 1:
                return f"{value} is {negation}None"
            case 2:
                options = [self.literal(sort) for _ in range(rng.randrange(5))]
                return f"{value} {negation}in [{', '.join(options)}]"
            case 3:
                return f"{self.either(sort, 1)} {negation}in {self.pick(sort + 's')}"
            case 4:
                method = rng.choice(["startswith", "endswith"])
                return f"{self.pick('text')}.{method}({tuple(rng.sample(TEXTS, rng.randrange(3)))})"
            case 5:
                first, second = rng.choices(COMPARISONS, k=2)
                return f"{self.either(sort, 1)} {first} {value} {second} {self.either(sort, 1)}"
            case 9 | 10:
                parts = [self.condition(depth - 1) for _ in range(rng.randint(2, 3))]
                return f"({negation}{rng.choice([' and ', ' or ']).join(parts)})"
            case 11 | 12:
                name = f"item{depth}"
                inner = Expressions(rng, {**self.vocabulary, sort: [name, name, self.pick(sort)]})
                guard = f" if {inner.condition(0)}" if rng.random() < 0.3 else ""
                loop = f"for {name} in {self.pick(sort + 's')}{guard}"
                if "tags" in loop or "screens" in loop:  # maps have no order, so nothing may fail
                    return f"any({name} > {self.literal(sort)} {loop.removesuffix(guard)})"
                return f"{rng.choice(['any', 'all'])}({inner.condition(depth - 1)} {loop})"
        return f"{value} {rng.choice(COMPARISONS)} {self.either(sort, 1)}"


@pytest.mark.parametrize("items_at_once", [2**18, 7])
@pytest.mark.parametrize(
    ("make", "vocabulary"),
    [
        (lambda rng: example(**random_features(rng)), FEATURES),
        (random_sequence, SEQUENCES),
        (random_visit, VISITS),
    ],
    ids=["Example", "SequenceExample", "Visit"],
)
def test_random_expressions(make, vocabulary, items_at_once, monkeypatch, pytestconfig):
    monkeypatch.setattr(lists, "MAX_ITEMS_AT_ONCE", items_at_once)
    rng = random.Random(items_at_once)
    messages = [make(rng) for _ in range(200)]
    names = [names_of(message) for message in messages]
    plain, numbers = block_of(messages), array("q", range(len(messages)))
    everything = Block(plain.data, plain.starts, plain.ends, Origin("f", *[numbers] * 3))
    results = set()
    for _ in range(15 if pytestconfig.getoption("--uncompiled") else 200):
        expression = Expressions(rng, vocabulary).condition(2)
        rows = sorted(rng.sample(numbers, rng.choice([1, 3, 30])))
        tree = ast.parse(expression, mode="eval").body
        expected = {row: outcome(tree, names[row]) for row in rows}
        failed = []
        filtered = Where(expression, type(messages[0])).apply(
            everything.take(array("q", rows)),
            lambda error, payload, failed=failed: failed.append(error.index),
        )
        assert failed == [row for row in rows if expected[row] == "fails"], expression
        kept = [row for row in rows if expected[row] is True]
        assert list(filtered.block.origin.indices) == kept, expression
        assert filtered.unknown == list(expected.values()).count(None), expression
        results |= set(expected.values())
    assert results >= {True, False, None}
