import datetime
import random

import pyarrow as pa
import pytest

from pbstream.core.errors import Error, FunctionError, raise_error
from pbstream.protos import Example
from pbstream.where import Key, Where
from pbstream.where.keys import of_one_type
from tests.where.support import block_of, example, outcomes, visit_type


def keys(expression, messages, asked_by="sort_by"):
    key = Key(expression, type(messages[0]), asked_by=asked_by)
    return key.apply(block_of(messages), raise_error).keys


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("n", [3, None, -1]),
        ("name", [b"cat", b"dog", None]),
        ("n * 0.5", [1.5, None, -0.5]),
        ("n > 0", [True, None, False]),
        ("7", [7, 7, 7]),
        ("'x'", [b"x"] * 3),
        ("absent", [None] * 3),
        ("mixed", [1.0, 2.5, None]),
        ("'big' if n > 0 else 'small'", [b"big", None, b"small"]),
        ("name if name is not None else 'none'", [b"cat", b"dog", b"none"]),
        ("n if n > 0 else None", [3, None, None]),
        ("0 if n is None else 1 if n > 0 else 2.5", [1.0, 0.0, 2.5]),
        ("(n if n > 0 else -n) + 1", [4, None, 2]),
        ("n > 5 if name == 'cat' else name == 'dog'", [False, True, None]),
    ],
)
def test_a_key_for_each_record(expression, expected):
    messages = [example(n=3, name=b"cat", mixed=1), example(name=b"dog", mixed=2.5), example(n=-1)]
    assert keys(expression, messages).to_pylist() == expected


def test_only_the_chosen_side_can_fail():
    messages = [example(x=[1, 2]), example(x=5)]
    assert keys("x if len(x) == 1 else -1", messages).to_pylist() == [-1, 5]
    assert outcomes("x > 1 if len(x) == 1 else False", messages) == [False, True]
    assert outcomes("any((v if v > 1 else 9) == 9 for v in x)", messages) == [True, False]


def test_a_failure_is_the_fault_of_its_record():
    block = block_of([example(x=1), example(x=[1, 2]), example(), example(x=4)])
    faults = []
    keyed = Key("x", Example, asked_by="unique_by").apply(block, lambda e, _: faults.append(e))
    assert keyed.keys.to_pylist() == [1, None, 4]
    assert keyed.block.payloads() == [block.payload(row) for row in (0, 2, 3)]
    assert [(type(e), e.index, e.reason[:10]) for e in faults] == [(FunctionError, 1, "unique_by:")]


def test_fields_as_keys():
    visit = visit_type()
    visits = [
        visit(kind="TAP", paid=True, key=2**64 - 1, url="é", time={"seconds": 1, "nanos": 5}),
        visit(kind=9, time={"seconds": -62135596800}),
    ]
    assert keys("kind", visits).to_pylist() == [2, 9]
    assert keys("kind", visits, "partition_by").to_pylist() == [b"TAP", b"9"]
    assert keys("paid", visits).type == pa.bool_()
    assert keys("key", visits).to_pylist() == [2**64 - 1, 0]
    assert keys("key if paid else -1", visits).to_pylist() == [2**64 - 1, -1]
    assert keys("url", visits).to_pylist() == ["é".encode(), b""]
    assert keys("time", visits).to_pylist() == [10**9 + 5, -62135596800 * 10**9]
    assert keys("date(time)", visits).to_pylist() == [b"1970-01-01", b"0001-01-01"]
    assert keys("hour(end)", visits).to_pylist() == [None, None]
    with pytest.raises(Error, match="sort_by: offsets is a list"):
        keys("offsets", visits)


def test_dates_and_hours_are_those_of_datetime():
    rng = random.Random(1)
    seconds = [rng.randrange(-62135596800, 253402300800) for _ in range(200)] + [0, -1, 86399]
    epoch = datetime.datetime(1970, 1, 1)
    moments = [epoch + datetime.timedelta(seconds=each) for each in seconds]
    for messages in (
        [example(time=each) for each in seconds],
        [visit_type()(time={"seconds": each, "nanos": 999_999_999}) for each in seconds],
    ):
        dates = [moment.date().isoformat().encode() for moment in moments]
        assert keys("date(time)", messages).to_pylist() == dates
        assert keys("hour(time)", messages).to_pylist() == [moment.hour for moment in moments]
    assert outcomes("date(t) == '1970-01-02'", [example(t=86400.0), example(t=0)]) == [True, False]


@pytest.mark.parametrize("value", [1_700_000_000_000, b"monday", float("nan")])
def test_a_date_needs_seconds(value):
    with pytest.raises(FunctionError, match="seconds since 1970"):
        keys("date(t)", [example(t=value)])


def test_keys_of_several_blocks_get_one_type():
    arrays = of_one_type([pa.nulls(1), pa.array([2]), pa.array([0.5], pa.float32())], Error)
    assert pa.chunked_array(arrays).to_pylist() == [None, 2.0, 0.5]
    for other in (pa.array([b"a"], pa.large_binary()), pa.array([0.5])):
        with pytest.raises(Error, match="in some records"):
            of_one_type([pa.array([2**60 + 1]), other], Error)
    with pytest.raises(Error, match="a key needs one kind"):
        keys("x", [example(x=1), example(x=b"a")])


def test_a_misspelt_name_is_refused_unless_optional():
    block = block_of([example(label=1)])
    key = Key("lable", Example, asked_by="partition_by")
    with pytest.raises(Error, match=r"partition_by: .*did you mean label"):
        key.check_seen(key.apply(block, raise_error).seen)
    Key("lable", Example, asked_by="sort_by", optional=["lable"]).check_seen(())


@pytest.mark.parametrize("name", ["objects/label", "user-id"])
@pytest.mark.parametrize("is_in_first", [True, False])
def test_a_name_that_reads_as_arithmetic_gets_advice_that_works(name, is_in_first):
    messages = [example(**{name if is_in_first else "other": 1}), example(**{name: 1})]
    where = Where(f"{name} == 1", Example)
    with pytest.raises(Error, match="read as arithmetic") as caught:
        where.check_seen(where.apply(block_of(messages), raise_error).seen)
    advised = str(caught.value).splitlines()[0].rpartition("write ")[2]
    assert outcomes(f"{advised} == 1", messages)[1] is True
