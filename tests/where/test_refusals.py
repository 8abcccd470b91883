import random

import pytest

from pbstream.core.errors import Error
from pbstream.protos import Example
from pbstream.where import Where
from tests.where.support import block_of, example, outcomes, visit_type

LEAVES = """label key url kind time stay tags offsets items device previous mark history score
    1 -1 0.5 2**64 'a' 'VIEW' '1s' '2024-01-01' '0001-01-01' b'a' None True () x features fields"""
SHAPES = """(A==A) (A<A<A) (A_in_A) (A_in_(A,A)) (A+A) (A-A) (A%A) (A**A) (-A) abs(A) len(A)
    hash(A) hash(A,A) A[A] A[A] (A).os (A).seconds (A).keys() (A).startswith(A) (not_A) any(A)
    (A_is_None) (A_or_A) any(A_for_x_in_A) (A==A) (A>A)"""


def refusal(expression, message_type):
    with pytest.raises(Error) as caught:
        Where(expression, message_type)
    return str(caught.value)


@pytest.mark.parametrize(
    ("expression", "marked", "message"),
    [
        (
            "url == 'é' and lable < 5",
            "lable",
            "shop.Visit has no field 'lable'; did you mean label?",
        ),
        ("device.name == 'a'", "device.name", "its fields are os, width, serial"),
        ("kind == 'purchase'", "'purchase'", "did you mean PURCHASE?"),
        ("kind in (VIEW, TAPP)", "TAPP", "did you mean TAP?"),
        ("url == ios", "ios", 'as text, it is "ios"'),
        ("url == 'a=b' and label = 5", "=", "write `==`"),
        ("label > 1 AND label < 5", "AND", "write `and`"),
        ("label > 1 && paid", "&&", "write `and`"),
        ("label > 1 || paid", "||", "write `or`"),
        ("(label > 1) & paid", "(label > 1) & paid", "write `and`"),
        ("!paid", "!", "write `not`"),
        ("label <> 1", "<>", "write `!=`"),
        ("price IS NOT NULL", "IS NOT NULL", "write `is not None`"),
        ("price is null", "null", "only None can follow `is`"),
        ("price == None", "None", "write `is None`"),
        ("paid == true", "true", "write True"),
        ("url LIKE 'a%'", "LIKE", "startswith"),
        ("label BETWEEN 1 AND 5", "BETWEEN", "1 <= x <= 5"),
        ("from == 'a'", "f", 'fields["from"]'),
        ("label <", "", "ends too soon"),
        ("(label < 5", "(", "never closed"),
        ("label == 1 or 2", "2", "x in (1, 2)"),
        ("url in ('a')", "'a'", "needs a comma: ('a',)"),
        ("label", "label", "a condition is needed"),
        ("label > 1, paid", "label > 1, paid", "not commas"),
        ("label == '5'", "'5'", "'5' is text, but label is a number"),
        ("offsets > 3", "offsets", "any(x > 0 for x in offsets)"),
        ("any(offsets > 3)", "offsets > 3", "write a loop"),
        ("items.price > 3", "items", "items[0]"),
        ("tags[1] == 'a'", "1", "is a number"),
        ("offsets[0.5] == 1", "0.5", "not an integer"),
        ("offsets[1:] == 1", "1:", "pass a function"),
        ("time > 5", "5", "time is a Timestamp"),
        ("time > 'yesterday'", "'yesterday'", "2024-05-01"),
        ("stay > 'P1M'", "'P1M'", "PT2H30M"),
        ("time + end > time", "time + end", "there is no `+`"),
        ("url + 'a' == 'b'", "url", "needs numbers"),
        ("length(url) > 1", "length", "no function length"),
        ("url.starts_with('a')", "url.starts_with", "did you mean startswith"),
        ("startswith(url, 'a')", "startswith(url, 'a')", 'x.startswith("a")'),
        ("hash(device) > 1", "device", "hash needs"),
        ("id < 2**64", "2**64", "does not fit 64 bits"),
        ("id < 9**9**9**9", "9**9**9", "too large"),
        ("id < 1 / 0", "1 / 0", "divides by zero"),
        ("id ** 2 < 1", "id ** 2", "only for literals"),
        ("__import__('os')", "__import__", "no function"),
        ("url.__class__ is None", "url", "only a message has a field"),
        ("url == '\0'", " ", "not text"),
    ],
)
def test_the_place_is_marked(expression, marked, message):
    problem, line, carets = refusal(expression, visit_type()).split("\n")
    assert message in problem
    assert line[carets.index("^") : len(carets)] == marked


@pytest.mark.parametrize("expression", ["image.height > 1", "`image/height` > 1", "class == 1"])
def test_awkward_feature_names_get_a_hint(expression):
    assert 'features["image/height"]' in refusal(expression, Example)


def test_no_type_and_no_expression():
    assert "message class" in refusal("x > 1", None)
    assert "empty" in refusal(" \n", Example)


@pytest.mark.parametrize(
    "expression",
    [
        "x > 1" + " " * 10**6,
        "(" * 5000 + "x" + ")" * 5000,
        "-" * 100_000 + "x > 1",
        "not " * 40_000 + "x",
        "x" + "+1" * 90_000 + " > 1",
        "x" + "+1" * 101 + " > 1",
        "x" + "[0]" * 60_000,
        "x < " + "9" * 100_000,
        "any(x" + " for a in x" * 5000 + ")",
        "x > 1 and " * 10_000 + "x = 1",
        "'" + "\\'" * 90_000,
        "y" * 100_000 + "(x)",
    ],
    ids=lambda expression: expression[:12],
)
def test_absurd_expressions_get_a_short_refusal(expression):
    assert len(refusal(expression, Example)) < 600


def test_long_expressions_within_the_limits_work():
    messages = [example(x=1), example(x=-1.0)]
    assert outcomes(f"x in {list(range(10_000))}", messages) == [True, False]
    assert outcomes(" or ".join(f"x == {n}" for n in range(300)), messages) == [True, False]
    assert outcomes("x" + " + x" * 95 + " > 0", messages) == [True, False]
    assert outcomes("(x and " * 95 + "x > 0" + ")" * 95, messages) == [True, False]


def test_any_jumble_is_refused_or_runs():
    rng = random.Random(0)
    leaves, shapes = LEAVES.split(), SHAPES.split()

    def jumble(depth):
        if not depth or rng.random() < 0.4:
            return rng.choice(leaves)
        first, *rest = rng.choice(shapes).replace("_", " ").split("A")
        return first + "".join(jumble(depth - 1) + text for text in rest)

    visit = visit_type()(
        url="a", time={}, stay={}, tags={"a": "b"}, offsets=[1], items=[{}], previous={}, mark={}
    )
    ran = 0
    for _ in range(3000):
        message = rng.choice([visit, example(label=1, url=b"a", offsets=[1, 2], score=0.5, key=[])])
        try:
            where = Where(rng.choice(["{}", "{} is None"]).format(jumble(2)), type(message))
        except Error:
            continue
        failed = []
        filtered = where.apply(block_of([message] * 2), lambda *fault, to=failed: to.append(fault))
        assert len(filtered.block) + filtered.unknown + len(failed) in (0, 2)
        ran += 1
    assert ran > 500
