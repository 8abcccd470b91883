import math
import subprocess
import sys

import pytest

from pbstream import Scan
from pbstream.core.block import Block
from pbstream.core.errors import DecodeError, Error, FunctionError, raise_error
from pbstream.protos import Example, SequenceExample
from pbstream.where import Where
from tests.where.support import block_of, example, outcomes, sequence_example, visit_type

YEAR_ONE = {"seconds": -62135596800}


@pytest.mark.parametrize(
    ("expression", "values", "expected"),
    [
        ("x < 5", [4, 5, 4.5, [], None, [1, 2], b"4"], [1, 0, 1, None, None, "fails", "fails"]),
        ("not x < 5", [4, 5, None], [0, 1, None]),
        ("x < 5 or True", [9, None], [1, 1]),
        ("x < 5 and False", [1, None], [0, 0]),
        ("len(x) == 1 and x > 3", [4, 2, [4, 5], [], None], [1, 0, 0, 0, None]),
        ("len(x) > 1 or x > 3", [4, [1, 2]], [1, 1]),
        ("x > 3 and len(x) == 1", [[4, 5]], ["fails"]),
        ("x is None", [1, [], None], [0, 0, 1]),
        ("'x' in features", [1, None], [1, 0]),
        ("x[-1] == 3", [[1, 3], [3, 1], []], [1, 0, None]),
        ("x not in (1, 2)", [1, 3, 2.0, None], [0, 1, 0, None]),
        ("x in (1, 'a')", [1, b"a", b"b"], [1, 1, 0]),
        ("3 in x", [[1, 3], [1], [], None], [1, 0, 0, None]),
        ("all(v > 1 for v in x)", [[2, 3], [2, 1], [], None], [1, 0, 1, None]),
        ("any(x)", [[0, 1], [0, 0], []], [1, 0, 0]),
        ("any(a + b == 5 for a in x for b in x if a != b)", [[1, 4], [1, 3]], [1, 0]),
        ("any(v + 1 > 0 for v in x)", [[1, 2**63 - 1], [2**63 - 1, 1]], [1, "fails"]),
        ("x == 0.1", [0.1], [1]),
        ("x in (0.1, 0.2)", [0.1, 0.3], [1, 0]),
        ("x * 1 == 0.1", [0.1], [0]),
        ("x == 1e300", [math.inf], [0]),
        ("x != x", [math.nan, 1.0], [1, 0]),
        ("x > 9007199254740992.0", [2**53 + 1, 2**53], [1, 0]),
        ("x < 2.0**63", [2**63 - 1], [1]),
        ("x / 2 == 3.5", [7], [1]),
        ("x // 2 == -4 and x % 2 == 1", [-7, -7.0], [1, 1]),
        ("1 / x > 0", [0, 0.0, 2], [None, None, 1]),
        ("-x > 0", [-(2**63), -1], ["fails", 1]),
        ("x == 'é' and len(x) == 1 and len(x[0]) == 2", ["é".encode()], [1]),
        (r"x.startswith((b'\xff', 'a'))", [b"\xff\0", b"ab", b"ba", 1], [1, 1, 0, "fails"]),
        ("'a' in x", [b"a", b"cat"], [1, 0]),
        ("'a' in x[0]", [b"cat", b"dog"], [1, 0]),
        ("  x > 1  # isn't small\n and x < 3", [2], [1]),
    ],
)
def test_features(expression, values, expected):
    assert outcomes(expression, [example(x=value) for value in values]) == expected


def test_awkward_feature_names():
    names = {"image/height": 1, "a.b": 2, "features": 3, "\N{MICRO SIGN}": 4, "len": 5, "#\n": 6}
    expression = (
        'features["image/height"] + features["a.b"] + features + \N{MICRO SIGN} + len'
        ' + features["""#\n"""] == 21'
    )
    assert outcomes(expression, [example(**names)]) == [True]


def test_a_context_feature_and_a_feature_list_can_share_a_name():
    messages = [sequence_example({"x": 2}, x=[[1], [2]]), sequence_example({"x": 2}, x=[[1], None])]
    assert outcomes('x in feature_lists["x"]', messages) == [True, None]


@pytest.mark.parametrize(
    ("expression", "fields", "expected"),
    [
        ("label == 0 and url == '' and not paid and len(offsets) == 0", {}, True),
        ("price == 0", {}, None),
        ("device.os == ''", {}, None),
        ("device.os == ''", {"device": {}}, True),
        ("mark is not None and device is None", {"mark": {}}, True),
        ("kind == PURCHASE and TAP < kind and kind in (VIEW, 'PURCHASE')", {"kind": 3}, True),
        ("kind == 9", {"kind": 9}, True),
        ("VIEW in history", {"history": [2, 1]}, True),
        ("key == 2**64 - 1 and key > -1 and key % 10 == 5", {"key": 2**64 - 1}, True),
        ("key - 5 == -4", {"key": 1}, True),
        ("key + 1 > 0", {"key": 2**64 - 1}, "fails"),
        ("len(url) == 1 and len(blob) == 2", {"url": "é", "blob": "é".encode()}, True),
        ("fields['from'] == 'a' and campaign is None", {"from": "a"}, True),
        ("'k' in tags and tags['k'] == 'v' and tags['x'] is None", {"tags": {"k": "v"}}, True),
        ("'v' in tags.values() and 'k' in tags.keys()", {"tags": {"k": "v"}}, True),
        ("'pp' in url", {"url": "apple"}, True),
        ("id in (1, label)", {"id": 4, "label": 4}, True),
        ("previous.previous.previous.id == 1", {"previous": {"previous": {}}}, None),
        ("previous.previous.id == 1", {"previous": {"previous": {"id": 1}}}, True),
        ("time == '1970-01-02'", {"time": {"seconds": 86400}}, True),
        ("time == '1970-01-01 02:00:00.000000001+02:00'", {"time": {"nanos": 1}}, True),
        ("'0001-01-01' < time < '9999-12-31'", {"time": {}}, True),
        ("time < '1600-01-01' and time in ('0001-01-01',)", {"time": YEAR_ONE}, True),
        ("time < '0001-01-01T00:00:00.000000001' < end", {"time": YEAR_ONE, "end": {}}, True),
        ("end - time > '1s'", {"time": YEAR_ONE, "end": {}}, "fails"),
        ("time.seconds == -1 and time.nanos == 5", {"time": {"seconds": -1, "nanos": 5}}, True),
        ("stay.seconds == -1 and stay.nanos == -5", {"stay": {"seconds": -1, "nanos": -5}}, True),
        ("stay == '90s' == stay and stay in ('PT1M30S',)", {"stay": {"seconds": 90}}, True),
        ("stay == '-250ms' and abs(stay) > '0s'", {"stay": {"nanos": -250_000_000}}, True),
        ("end - time == '1h'", {"time": {}, "end": {"seconds": 3600}}, True),
        ("time + 'P1D' == end", {"time": {}, "end": {"seconds": 86400}}, True),
    ],
)
def test_fields(expression, fields, expected):
    assert outcomes(expression, [visit_type()(**fields)]) == [expected]


def test_faults_of_both_kinds_come_in_order_with_their_bytes():
    good, several = (example(x=x).SerializeToString() for x in (1, [1, 2]))
    payloads, reported = [several, b"\xff", good, several, b"\x0a\x05"], []
    where = Where("x < 5", Example)
    filtered = where.apply(Block.of(payloads), lambda *fault: reported.append(fault))
    assert filtered.block.payloads() == [good]
    assert [(type(error), error.index, payload) for error, payload in reported] == [
        (FunctionError, 0, several),
        (DecodeError, 1, b"\xff"),
        (FunctionError, 3, several),
        (DecodeError, 4, b"\x0a\x05"),
    ]
    assert "x holds several values" in str(reported[0][0])


def test_an_empty_block():
    assert len(Where("any(v > 1 for v in x)", Example).apply(Block.of([]), raise_error).block) == 0


def test_fields_that_are_not_named_are_not_decoded():
    payload = visit_type()(label=1, url="a").SerializeToString()[:-1] + b"\xff"
    assert len(Where("label == 1", visit_type()).apply(Block.of([payload]), raise_error).block) == 1


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        (
            "lable < 5",
            "no record has the feature 'lable'; did you mean label?\n  lable < 5\n  ^^^^^",
        ),
        ("label > 0 and height > 1", 'did you mean features["image/height"]?'),
        ("tokens > 1", 'did you mean feature_lists["tokens"]?'),
        ("feature_lists['label'] is None", "the feature list 'label'; did you mean label?"),
        ("label == cat", "a text value needs quotes"),
    ],
)
def test_a_feature_that_no_record_has(expression, message):
    where = Where(expression, SequenceExample)
    block = block_of([sequence_example({"label": 1, "image/height": 2}, tokens=[1])])
    with pytest.raises(Error) as caught:
        where.check_seen(where.apply(block, raise_error).seen)
    assert message in str(caught.value)


def test_a_feature_with_no_kind_counts_as_seen():
    where = Where("x is None", Example)
    filtered = where.apply(block_of([example(y=1), example(x=None)]), raise_error)
    where.check_seen(filtered.seen)
    assert len(filtered.block) == 2


def test_the_taxi_files_whose_kinds_differ(corpus):
    where = Where("trip_seconds > 600", Example)
    kinds, kept, expected = set(), [], []
    for block in Scan(sorted(corpus.glob("tfx-taxi/data_tfrecord-*"))).blocks():
        kept += where.apply(block, raise_error).block.payloads()
        for payload in block.payloads():
            feature = Example.FromString(payload).features.feature["trip_seconds"]
            kinds.add(feature.WhichOneof("kind"))
            if any(v > 600 for v in [*feature.int64_list.value, *feature.float_list.value]):
                expected.append(payload)
    assert kinds >= {"int64_list", "float_list"}
    assert kept == expected


def test_filtering_imports_nothing_heavy():
    script = """
import sys
from pbstream.where import Where
from pbstream.core.block import Block
from pbstream.protos import Example
record = Example()
record.features.feature["s"].bytes_list.value.append(b"ab")
where = Where("s in ('ab', 'c') and s.startswith('a') and hash(s) / len(s[0]) > 0", Example)
assert len(where.apply(Block.of([record.SerializeToString()]), None).block) == 1
print(sorted({"pandas", "pyarrow.dataset", "pyarrow.parquet"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
