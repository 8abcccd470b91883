import random

import pytest
from google.protobuf.message import DecodeError as WireError

from pbstream.columns.edit.projection import Projection
from pbstream.core.block import Block
from pbstream.core.errors import DecodeError, Error, raise_error
from pbstream.protos import Example, SequenceExample
from tests.columns.samples import Order, Visit

pytestmark = pytest.mark.kernel


def cut(message_type, payload, **options):
    block = Block.of(
        [payload if isinstance(payload, bytes) else payload.SerializePartialToString()]
    )
    [result] = Projection(message_type, **options).apply(block, raise_error).block.payloads()
    return result


def projected(message, **options):
    return type(message).FromString(cut(type(message), message, **options))


def example(**features):
    return Example(
        features={"feature": {k: {"int64_list": {"value": v}} for k, v in features.items()}}
    )


@pytest.mark.parametrize("seed", range(5))
def test_features(seed):
    rng = random.Random(seed)
    names = ["", "a", "b", "ab", "a.b", "é", "image/" * 30, *(f"f{n}" for n in range(20))]
    rows = [
        {name: [1] * rng.choice([0, 1, 200]) for name in rng.sample(names, rng.randrange(1, 9))}
        for _ in range(20)
    ]
    block = Block.of([example(**row).SerializeToString() for row in rows])
    select, drop = rng.sample(names, 12), rng.sample(names, 4)
    result = Projection(Example, select=select, drop=drop).apply(block, raise_error)
    expected = [
        example(**{k: v for k, v in row.items() if k in select and k not in drop}) for row in rows
    ]
    assert list(map(Example.FromString, result.block.payloads())) == expected
    assert result.block.payload_size == sum(message.ByteSize() for message in expected)
    assert result.seen == {*select, *drop} & {name for row in rows for name in row}


def test_a_dropped_feature_leaves_no_trace_in_unusual_records():
    twice = example(secret=[1], a=[2]).SerializeToString() + example(secret=[3]).SerializeToString()
    assert b"secret" not in cut(Example, twice, drop="secret")
    value_first = bytes.fromhex("0a0c 0a0a 12021a00 0a0161 0a0178")  # the last key is x
    assert cut(Example, value_first, drop=["x"]) == b"\x0a\x00"
    assert cut(Example, value_first, drop=["a"]) == value_first


def test_a_feature_that_no_record_has():
    projection = Projection(Example, drop=["a", "emial"])
    seen = projection.apply(Block.of([example(a=[1]).SerializeToString()]), raise_error).seen
    with pytest.raises(Error, match="drop= names the feature 'emial', which no record has"):
        projection.check_seen(seen)
    projection.check_seen(seen | {"emial"})


@pytest.mark.parametrize(
    ("options", "context", "lists"),
    [
        ({"select": ["a"]}, "a", "a"),
        ({"select": ["feature_lists.a", "b"]}, "b", "a"),
        ({"select": ["feature_lists", "c"]}, "", "ac"),
        ({"drop": ["feature_lists"]}, "ab", ""),
        ({"drop": ["c", "b"]}, "a", "a"),
    ],
)
def test_sequence_examples(options, context, lists):
    message = SequenceExample(
        context={"feature": {"a": {}, "b": {}}}, feature_lists={"feature_list": {"a": {}, "c": {}}}
    )
    projection = Projection(SequenceExample, **options)
    block, seen = projection.apply(Block.of([message.SerializeToString()]), raise_error)
    projection.check_seen(seen)
    result = SequenceExample.FromString(block.payload(0))
    assert sorted(result.context.feature) == list(context)
    assert sorted(result.feature_lists.feature_list) == list(lists)


DEVICE = {"os": "x" * 200, "width": 3}
VISIT = Visit(id=1, device=DEVICE, others=[DEVICE, {}], named={"k": DEVICE}, thing=DEVICE)


def test_paths_go_through_lists_maps_and_oneofs():
    paths = [f"{name}.width" for name in ("device", "others", "named", "thing")]
    kept = {"width": 3}
    assert projected(VISIT, select=paths) == Visit(
        device=kept, others=[kept, {}], named={"k": kept}, thing=kept
    )
    rest = {"os": DEVICE["os"]}
    assert projected(VISIT, drop=paths) == Visit(
        id=1, device=rest, others=[rest, {}], named={"k": rest}, thing=rest
    )


def test_a_whole_field_overrides_a_path_inside_it():
    for paths in (["device", "device.os"], ["device.os", "device"]):
        assert projected(VISIT, select=paths) == Visit(device=DEVICE)
    assert projected(VISIT, select="device", drop="device.os") == Visit(device={"width": 3})


def test_unknown_fields_go_under_select_and_stay_under_drop():
    record = bytes.fromhex("0801 f80107 1a03f80107")
    assert cut(Visit, record, drop=["id"]) == record[2:]
    assert cut(Visit, record, select=["device"]) == record[5:]
    assert cut(Visit, record, select=["id", "device.os"]) == bytes.fromhex("0801 1a00")


def test_cutting_the_member_of_a_oneof_that_won_does_not_bring_back_the_other():
    record = Visit(number=1).SerializeToString() + Visit(word="w").SerializeToString()
    assert cut(Visit, record, drop=["word"]) == b""
    assert cut(Visit, record, select=["number"]) == b""
    assert Visit.FromString(cut(Visit, record, drop=["number"])) == Visit(word="w")


def test_groups_and_extensions():
    record = bytes.fromhex("0800 2b30013a01612c 2b2c a00605")
    assert cut(Order, record, drop=["line.name", "[extra]"]) == bytes.fromhex("0800 2b30012c 2b2c")
    assert cut(Order, record, select=["id", "[extra]"]) == bytes.fromhex("0800 a00605")


@pytest.mark.parametrize(
    "options", [{"drop": ["id"]}, {"select": ["text"]}, {"select": ["id", "part.note"]}]
)
def test_required_fields_stay(options):
    with pytest.raises(Error, match=r"required.*allow_partial"):
        Projection(Order, **options)
    order = Order(id=1, part={"code": 2})
    assert not projected(order, **options, allow_partial=True).IsInitialized()


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"drop": ["device.widht"]}, "Device has no field 'widht'; did you mean 'width'"),
        ({"select": ["id.x"]}, "'id' is not a message"),
        ({"select": []}, "names nothing"),
        ({"drop": [1]}, "list of names"),
        ({"drop": "visits." * 60 + "id"}, "more than 50"),
    ],
)
def test_bad_paths_fail_at_once(options, reason):
    with pytest.raises(Error, match=reason):
        Projection(Visit, **options)


def test_malformed_records_are_reported_in_order_and_left_out():
    payloads = [b"\x1a\x01\x08", b"\x08\x01", b"\x22\x01\x08", b"\x1a\x05", b"\x0b", b"\x08\x02"]
    faults = []
    projection = Projection(Visit, select=["id", "device.os"], drop=["others.os"])
    block, _ = projection.apply(Block.of(payloads), lambda *fault: faults.append(fault))
    assert block.payloads() == [b"\x08\x01", b"\x08\x02"]
    assert [(type(e), e.index, p) for e, p in faults] == [
        (DecodeError, row, payloads[row]) for row in (0, 2, 3, 4)
    ]


def test_mutated_records_agree_with_the_runtime():
    rng = random.Random(0)
    short = {"os": "x", "width": 3}
    parts = [Visit(id=1, device=short), Visit(others=[short] * 2, number=1), Visit(thing=short)]
    parts += [Visit(word="w", visits=[{"number": 1}]), Visit(url="u")]
    projection = Projection(Visit, drop=["word", "device.os", "others.width", "thing.os", "id"])
    parsed = 0
    for _ in range(600):
        record = bytearray(b"".join(part.SerializeToString() for part in rng.choices(parts, k=3)))
        record[rng.randrange(len(record))] ^= rng.choice([0, 1 << rng.randrange(8)])
        block, _ = projection.apply(Block.of([bytes(record)]), lambda *fault: None)
        try:
            expected = Visit.FromString(bytes(record))
        except WireError:
            continue
        parsed += 1
        expected.ClearField("word")
        expected.ClearField("id")
        for device in expected.others:
            device.ClearField("width")
        for name in ("device", "thing"):
            if expected.HasField(name):
                getattr(expected, name).ClearField("os")
        result = Visit.FromString(block.payload(0))
        result.DiscardUnknownFields()
        expected.DiscardUnknownFields()
        assert result == expected, record.hex()
    assert parsed > 300
