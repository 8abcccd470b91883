"""`rename`, `defaults`, prefixes and `drop_unknown`, each against the runtime."""

import random

import numpy as np
import pyarrow as pa
import pytest

import pbstream
from pbstream import example, sequence_example, to_dict
from pbstream.columns.edit.defaults import Defaults
from pbstream.columns.edit.projection import Projection
from pbstream.core.block import Block
from pbstream.core.errors import DecodeError, Error, raise_error
from pbstream.protos import Event, Example, SequenceExample
from tests.where.support import block_of, visit_type

NAMES = ["a", "b", "c", "image/x", "image/y", "images", "n" * 200]


def projected(messages, message_type=None, **options):
    cls = type(messages[0])
    projection = Projection(message_type or cls, **options)
    block, seen = projection.apply(block_of(messages), raise_error)
    projection.check_seen(seen)
    return [cls.FromString(payload) for payload in block.payloads()]


def filled(messages, defaults, schema=None):
    cls = type(messages[0])
    blocks = Defaults(cls, defaults, schema).apply(block_of(messages), raise_error)
    return [to_dict(cls.FromString(payload)) for block in blocks for payload in block.payloads()]


def random_features(rng):
    return {name: [rng.random() < 0.5] * rng.choice([1, 130]) for name in rng.sample(NAMES, 3)}


@pytest.mark.parametrize("seed", range(5))
def test_rename_gives_what_a_dict_would(seed):
    rng = random.Random(seed)
    rows = [random_features(rng) for _ in range(50)]
    rename = dict(zip(rng.sample(NAMES, 3), rng.sample([*NAMES, "new", "w" * 150], 3), strict=True))
    # Joined, two records are one whose map comes in two parts.
    parts = [[example({n: v}).SerializeToString() for n, v in row.items()] for row in rows]
    failed = []
    block, _ = Projection(Example, rename=rename).apply(
        Block.of([b"".join(each) for each in parts]), lambda error, _: failed.append(error.index)
    )
    renamed = [{rename.get(name, name): value for name, value in row.items()} for row in rows]
    assert failed == [number for number, row in enumerate(renamed) if len(row) < 3]
    assert [to_dict(Example.FromString(each)) for each in block.payloads()] == [
        row for row in renamed if len(row) == 3
    ]


def test_rename_swaps_and_never_overwrites():
    both = [example({"a": 1, "b": 2})]
    assert projected(both, rename={"a": "b", "b": "a"}) == [example({"b": 1, "a": 2})]
    assert projected(both, drop="b", rename={"a": "b"}) == [example({"b": 1})]
    with pytest.raises(DecodeError, match="two features named 'b'"):
        projected(both, rename={"a": "b"})
    with pytest.raises(Error, match="rename= names the feature 'z'"):
        projected(both, rename={"z": "y"})
    with pytest.raises(Error, match="is for features"):
        Projection(Event, rename={"step": "n"})


def test_rename_in_sequences():
    clip = [sequence_example({"a": 1}, {"a": [[2]], "b": [[3]]})]
    assert projected(clip, rename={"a": "x", "feature_lists.b": "y"}) == [
        sequence_example({"x": 1}, {"x": [[2]], "y": [[3]]})
    ]


@pytest.mark.parametrize("options", [{"rename": {"a": "bb"}}, {"drop": ["a", "i/*"]}])
def test_damaged_records_are_reported_or_edited(options):
    rng = random.Random(0)
    whole = sequence_example({"a": [1, 2], "i/x": b"xyz"}, {"a": [[1]]}).SerializeToString()
    payloads = [whole[:size] for size in range(len(whole))]
    for _ in range(300):
        at = rng.randrange(len(whole))
        payloads.append(whole[:at] + rng.randbytes(1) + whole[at + 1 :])
    for cls in (Example, SequenceExample):
        failed = []
        block, _ = Projection(cls, **options).apply(
            Block.of(payloads), lambda error, _, failed=failed: failed.append(error)
        )
        assert failed and len(block) + len(failed) == len(payloads)


def test_prefixes():
    rows = [example(dict.fromkeys(NAMES, 1))]
    assert list(to_dict(projected(rows, select=["image/*", "a"])[0])) == ["a", "image/x", "image/y"]
    assert "images" in (kept := to_dict(projected(rows, drop="image/*")[0])) and len(kept) == 5
    assert list(to_dict(projected(rows, select="image/*", drop="image/x")[0])) == ["image/y"]
    with pytest.raises(Error, match=r"'imag/\*', which no record has"):
        projected(rows, drop="imag/*")
    assert projected(rows, drop="imag/*", optional=["imag/*"]) == rows


def test_drop_reaches_the_feature_lists_of_what_is_read_as_an_example():
    clips = [
        sequence_example({"id": 1, "email": "a@b"}, {"email": [["c@d"]], "x": [[1]]}),
        sequence_example({"id": 2}, {"email": [["e@f"]]}),
    ]
    assert projected(clips, Example, drop="email") == [
        sequence_example({"id": 1}, {"x": [[1]]}),
        sequence_example({"id": 2}),
    ]
    foreign = example({"id": 1}).SerializeToString() + b"\x12\x03abc\x12\x00"
    block, _ = Projection(Example, drop="email").apply(Block.of([foreign]), raise_error)
    assert block.payloads() == [foreign]


def test_drop_unknown_at_every_depth():
    visit = visit_type()
    clean = visit(id=1, items=[{"device": {"os": "a"}}], screens={1: {}}, previous={"id": 2})
    dirty = visit.FromString(clean.SerializeToString() + b"\xf8\x07\x01")
    for inner in (dirty.items[0].device, dirty.screens[1], dirty.previous):
        inner.MergeFromString(b"\xfa\x07\x06secret")
    wrong_wire_type = visit.FromString(clean.SerializeToString() + b"\x0a\x06secret")
    results = projected([dirty, clean, wrong_wire_type], drop_unknown=True)
    assert [each.SerializeToString() for each in results] == [clean.SerializeToString()] * 3


def test_the_columns_that_are_left():
    visit = visit_type()
    assert Projection(visit, select=["id", "device"], drop="device.os").columns == [
        "id",
        "device.width",
        "device.serial",
    ]
    assert "url" not in Projection(visit, drop="url").columns
    assert Projection(visit, drop_unknown=True).columns is None


def test_defaults_fill_what_is_absent_or_has_no_kind():
    rows = [
        example({"a": 1, "b": "x"}),
        example({"a": None}),
        Example(),
        example({"a": np.arange(0)}),
    ]
    assert filled(rows, {"a": -1, "b": "", "c": None}) == [
        {"a": [1], "b": [b"x"]},
        {"a": [-1], "b": [b""]},
        {"a": [-1], "b": [b""]},
        {"a": [], "b": [b""]},
    ]
    assert filled([sequence_example({}, {"a": [[1]]})], {"a": 0, "feature_lists.b": [[2]]}) == [
        {"context": {"a": [0]}, "feature_lists": {"a": [[1]], "b": [[2]]}}
    ]


def test_a_default_of_another_kind_is_refused_unless_schema_gives_the_type():
    rows = [example({"w": [0.5, 1.5]}), Example()]
    with pytest.raises(DecodeError, match=r"0\.0 for float_list"):
        filled(rows, {"w": 0})
    [_, second] = filled(rows, {"w": 0}, {"w": pa.list_(pa.float32(), 2)})
    assert repr(second) == "{'w': [0.0, 0.0]}"


@pytest.mark.parametrize(
    ("defaults", "schema"),
    [
        (["a"], None),
        ({"a": []}, None),
        ({"a": {}}, None),
        ({"a": 0.5}, {"a": pa.int64()}),
        ({"a": "1"}, {"a": pa.int64()}),
        ({"a": [1, 2]}, {"a": pbstream.Tensor("int64", [3])}),
    ],
)
def test_defaults_that_make_no_sense(defaults, schema):
    with pytest.raises(Error, match="defaults="):
        Defaults(Example, defaults, schema)


def test_a_none_inside_a_default_does_not_become_nan():
    with pytest.raises(Error, match=r"'x' is \[1.0, None\], which does not fit"):
        Defaults(Example, {"x": [1.0, None]}, {"x": pa.list_(pa.float32())})


def test_large_defaults_come_in_bounded_blocks():
    blocks = Defaults(Example, {"image": bytes(2**20)}).apply(Block.of([b""] * 40), raise_error)
    sizes = [(len(block), len(block.data)) for block in blocks]
    assert sum(rows for rows, _ in sizes) == 40 and max(size for _, size in sizes) <= 2**23
