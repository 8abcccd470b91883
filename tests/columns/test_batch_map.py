from array import array

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from pbstream.columns.edit.batch_map import BatchMap
from pbstream.core.block import Block, Origin
from pbstream.core.errors import DecodeError, Error, FunctionError, raise_error
from pbstream.protos import Example, SequenceExample
from tests.columns.samples import Order, Visit
from tests.columns.test_encode_examples import features, values_of
from tests.columns.test_projection import example

pytestmark = pytest.mark.kernel

UNKNOWN_FIELD = bytes.fromhex("f80107")
EXAMPLES = [example(a=[1], b=[10] * 200), example(a=[2]), example(b=[30])]


def block_of(records):
    payloads = [r if isinstance(r, bytes) else r.SerializePartialToString() for r in records]
    places = array("q", range(100, 100 + len(payloads)))
    return Block.of(payloads, Origin("in", places, places, places))


def mapped(function, records, message_type=Example, **options):
    return (
        BatchMap(function, message_type, **options).apply(block_of(records), raise_error).payloads()
    )


def skipping(function, records, message_type=Example, **options):
    faults = []
    stage = BatchMap(function, message_type, **options)
    return stage.apply(block_of(records), lambda *fault: faults.append(fault)), faults


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda batch: batch.slice(1), [{"a": [2]}, {"b": [30]}]),
        (lambda batch: batch.to_pandas()[1:], [{"a": [2]}, {"b": [30]}]),
        (lambda batch: {"n": np.arange(4)}, [{"n": [n]} for n in range(4)]),
        (lambda batch: (batch.slice(2) for _ in range(2)), [{"b": [30]}] * 2),
        (lambda batch: [], []),
    ],
)
def test_without_columns_the_result_is_the_records(function, expected):
    assert list(map(features, mapped(function, EXAMPLES))) == expected


def test_returned_columns_are_merged_with_no_key_twice():
    def function(batch):
        assert batch.schema == pa.schema({"a": pa.int64()})
        return {"a": [None, 5, None], "double": pc.multiply(batch["a"], 2)}

    payloads = mapped(function, EXAMPLES, columns=["a"], schema={"a": pa.int64()})
    assert list(map(features, payloads)) == [
        {"b": [10] * 200, "double": [2]},
        {"a": [5], "double": [4]},
        {"b": [30]},
    ]


def test_merging_keeps_unknown_fields_and_origins():
    records = [EXAMPLES[1].SerializeToString() + UNKNOWN_FIELD, b""]
    block, faults = skipping(lambda batch: [{"n": [1]}, {"n": [2]}], records, columns=["a"])
    assert not faults
    assert block.payload(0).endswith(UNKNOWN_FIELD)
    assert features(block.payload(1)) == {"n": [2]}
    assert list(block.origin.indices) == [100, 101]


def test_a_context_feature_and_a_feature_list_of_one_name_are_replaced_apart():
    one = {"int64_list": {"value": [1]}}
    record = SequenceExample(
        context={"feature": {"x": one}},
        feature_lists={"feature_list": {"x": {"feature": [one]}, "y": {}}},
    )
    for returned, context, steps in (
        ({"x": [2]}, [2], [[1]]),
        ({"x": [[[2], [3]]]}, [1], [[2], [3]]),
        ({"feature_lists": {"x": [[[4]]]}}, [1], [[4]]),
    ):
        [payload] = mapped(lambda _, r=returned: r, [record], SequenceExample, columns=["x"])
        result = SequenceExample.FromString(payload)
        assert result.ByteSize() == len(payload)
        assert values_of(result.context.feature["x"]) == context
        assert list(map(values_of, result.feature_lists.feature_list["x"].feature)) == steps
        assert "y" in result.feature_lists.feature_list


def visits(function, records, **options):
    return list(map(Visit.FromString, mapped(function, records, Visit, **options)))


def test_fields_are_replaced_and_not_appended_to():
    record = Visit(id=1, url="u", steps=[1], device={"os": "a"}, number=1)
    returned = {"id": [0], "steps": [[2]], "device": [{"width": 3}], "word": ["w"]}
    assert visits(lambda batch: returned, [record], columns=["id"]) == [
        Visit(url="u", steps=[2], device={"width": 3}, word="w")
    ]


def test_where_part_of_a_submessage_is_seen_the_rest_stays():
    records = [Visit(device={"os": "a", "width": 1})] * 2 + [Visit()]
    returned = {"device": [{"os": "b"}, None, None]}
    assert visits(lambda batch: returned, records, columns=["device.os"]) == [
        Visit(device={"os": "b", "width": 1}),
        Visit(device={"width": 1}),
        Visit(),
    ]


def test_part_of_a_repeated_field_can_be_read_but_not_replaced():
    records = [Visit(others=[{"os": "a", "width": 1}])]

    def count(batch):
        return batch.append_column("id", pc.list_value_length(batch["others"]))

    assert visits(count, records, columns=["others.os"]) == [Visit(id=1, others=records[0].others)]
    with pytest.raises(Error, match="saw only part"):
        visits(lambda batch: {"others": [[{"os": "b"}]]}, records, columns=["others.os"])


def test_schema_hides_nothing():
    def check(batch):
        assert batch["a"].to_pylist() == [1, 2, None]
        return batch

    payloads = mapped(check, EXAMPLES, schema={"a": pa.int64()})
    assert list(map(Example.FromString, payloads)) == EXAMPLES

    record = SequenceExample(feature_lists={"feature_list": {"x": {}, "y": {}}})
    schema = {"feature_lists": pa.struct({"x": pa.list_(pa.int64())})}
    [payload] = mapped(lambda batch: batch, [record], SequenceExample, schema=schema)
    assert SequenceExample.FromString(payload) == record

    device = {"os": "a", "width": 1}
    records = [Visit(id=1, device=device, others=[device], named={"k": device})]
    part = pa.struct({"width": pa.int64()})
    schema = {"device": part, "others": pa.list_(part), "named": pa.map_(pa.string(), part)}
    assert visits(lambda batch: batch, records, schema=schema) == records


def test_unknown_fields_are_not_lost_silently():
    records = [b"\x08\x01" + UNKNOWN_FIELD]
    with pytest.raises(DecodeError, match=r"record 100.*drop_unknown"):
        visits(lambda batch: batch, records)
    assert visits(lambda batch: batch, records, drop_unknown=True) == [Visit(id=1)]

    inside = [b"\x1a\x03" + UNKNOWN_FIELD]
    assert mapped(lambda batch: batch, inside, Visit, columns=["device"]) == inside
    with pytest.raises(DecodeError, match="drop_unknown"):
        visits(lambda batch: {"device": [{"os": "a"}]}, inside, columns=["device"])


@pytest.mark.parametrize("lazy", [False, True])
def test_an_exception_fails_each_record_of_the_batch(lazy):
    def function(batch):
        return (1 / 0 for _ in "x") if lazy else 1 / 0

    block, faults = skipping(function, EXAMPLES)
    assert len(block) == 0
    assert [(type(e), e.index, type(e.__cause__), p) for e, p in faults] == [
        (FunctionError, 100 + row, ZeroDivisionError, payload)
        for row, payload in enumerate(block_of(EXAMPLES).payloads())
    ]


def test_a_returned_value_that_does_not_fit():
    returned = {"n": np.array([1, 2**63, 3], np.uint64)}
    block, [(error, payload)] = skipping(lambda batch: returned, EXAMPLES, columns=["a"])
    assert [features(payload)["n"] for payload in block.payloads()] == [[1], [3]]
    assert list(block.origin.indices) == [100, 102]
    assert (type(error), error.index, payload) == (
        FunctionError,
        101,
        block_of(EXAMPLES).payload(1),
    )
    block, faults = skipping(lambda batch: returned, EXAMPLES)
    assert (len(block), len(faults)) == (0, 3)
    assert "column 'n', row 1" in str(faults[0][0])


def test_required_fields_are_checked_after_the_merge():
    records = [Order(id=1), Order(id=2)]
    assert len(mapped(lambda batch: {"text": ["a", "b"]}, records, Order, columns=["text"])) == 2
    with pytest.raises(DecodeError, match=r"record 101.*required id"):
        mapped(lambda batch: {"id": [1, None]}, records, Order, columns=["id"])


@pytest.mark.parametrize(
    ("function", "reason"),
    [(lambda batch: None, "returned None"), (lambda batch: batch[:1], "1 rows for 3 records")],
)
def test_mistakes_in_the_function_are_never_skipped(function, reason):
    with pytest.raises(Error, match=reason):
        skipping(function, EXAMPLES, columns=["a"])


def test_a_column_that_no_record_has():
    stage = BatchMap(lambda batch: batch, Example, columns=["a", "aa"])
    stage.apply(block_of(EXAMPLES), raise_error)
    assert stage.search.seen == {"a"}
    with pytest.raises(Error, match="columns= names the feature 'aa', which no record has"):
        stage.search.check_seen(stage.search.seen)
    stage.search.check_seen({"a", "aa"})
