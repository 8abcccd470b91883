import random
import subprocess
import sys

import numpy as np
import pytest

from pbstream.core.errors import Error
from pbstream.messages.plain import example, sequence_example, to_dict, update
from pbstream.protos import Event, Example, Feature, SequenceExample
from tests.messages.messages import fill

pytestmark = pytest.mark.kernel


def ints(*values):
    return Feature(int64_list={"value": values})


def floats(*values):
    return Feature(float_list={"value": values})


def texts(*values):
    return Feature(bytes_list={"value": values})


@pytest.mark.parametrize(
    ("value", "feature"),
    [
        (3, ints(3)),
        ([True, False], ints(1, 0)),
        ((-(2**63), 2**63 - 1), ints(-(2**63), 2**63 - 1)),
        (range(3), ints(0, 1, 2)),
        ([[1, 2], [3]], ints(1, 2, 3)),
        (1.0, floats(1)),
        ([1, 0.1, 2**40, float("inf")], floats(1, 0.1, 2**40, float("inf"))),
        ("é", texts("é".encode())),
        ([b"a\0\0", "", "b\0"], texts(b"a\0\0", b"", b"b\0")),
        ([bytearray(b"a"), memoryview(b"b")], texts(b"a", b"b")),
        (b"x" * 100_000, texts(b"x" * 100_000)),
        ([], Feature()),
        (None, Feature()),
        (np.int8(-1), ints(-1)),
        (np.True_, ints(1)),
        ([np.float32(0.5), np.float64(2), np.uint8(3)], floats(0.5, 2, 3)),
        ([np.bytes_(b"a\0"), np.str_("b")], texts(b"a\0", b"b")),
        (np.array(7), ints(7)),
        (np.arange(4, dtype=">u2").reshape(2, 2).T, ints(0, 2, 1, 3)),
        (np.array([0.5], np.float16), floats(0.5)),
        (np.array([["a"], ["bc"]]), texts(b"a", b"bc")),
        (np.array([b"a\0", "b"], object), texts(b"a\0", b"b")),
        (np.array([], np.int32), ints()),
        (np.zeros((0, 3)), floats()),
        (np.array([], "S1"), texts()),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_value_becomes_a_feature(value, feature):
    assert example({"x": value}) == Example(features={"feature": {"x": feature}})


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (2**63, "does not fit in int64"),
        (-(2**63) - 1, "does not fit in int64"),
        (10**5000, "does not fit in int64"),
        (np.array([2**63], np.uint64), "does not fit in int64"),
        (1e39, "too large for float32"),
        (np.array([np.nan, -1e39]), "too large for float32"),
        ([0.5, 2**24 + 1], "float32 would change it"),
        ([1, "a"], "mixes"),
        ([1, None], "not None"),
        ({"a": 1}, "takes numbers"),
        ({1, 2}, "takes numbers"),
        (1j, "takes numbers"),
        ("\ud800", "surrogate"),
        (np.array(["2020-01-01"], "M8[ns]"), "datetime64"),
        (np.ma.array([1, 2], mask=[0, 1]), "masked"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_that_would_change_is_refused(value, reason):
    with pytest.raises(Error, match=f"feature 'x': .*{reason}"):
        example({"x": value})


def test_wrong_arguments_are_refused():
    for call in [
        lambda: example({1: 1}),
        lambda: example([1]),
        lambda: example({}, Event),
        lambda: sequence_example({}, {}, Example),
        lambda: sequence_example({}, {"x": "steps"}),
        lambda: sequence_example({}, {"x": [1, "a"]}),
        lambda: to_dict(b""),
        lambda: update(Event(), {}),
        lambda: update(Example(), {}, feature_lists={}),
    ]:
        with pytest.raises(Error):
            call()


def test_to_dict_gives_lists_in_name_order():
    values = to_dict(example({"b": "x", "a": 1, "c": 0.5, "d": None, "e": np.zeros(0)}))
    assert list(values.items()) == [("a", [1]), ("b", [b"x"]), ("c", [0.5]), ("d", []), ("e", [])]
    assert {type(value) for value in values.values()} == {list}


def test_to_dict_agrees_with_the_fields():
    def values(feature):
        return [value for _, kind in feature.ListFields() for value in kind.value]

    rng = random.Random(3)
    for _ in range(200):
        message = fill(rng, SequenceExample())
        features, lists = message.context.feature, message.feature_lists.feature_list
        for feature in features.values():
            for part in [feature, *(kind for _, kind in feature.ListFields())]:
                part.MergeFromString(rng.choice([b"", b"\x7a\x01a", b"\x09" + bytes(8)]))
        assert repr(to_dict(message)) == repr(
            {
                "context": {name: values(features[name]) for name in sorted(features)},
                "feature_lists": {k: list(map(values, lists[k].feature)) for k in sorted(lists)},
            }
        )


def test_update_sets_empties_and_removes():
    message = example({"keep": 1, "set": [1, 2], "empty": 0.5, "remove": 1})
    message.MergeFromString(b"\x78\x01")
    assert update(message, {"set": "a", "empty": [], "remove": None, "absent": None}) is message
    assert dict(message.features.feature) == {
        "keep": ints(1),
        "set": texts(b"a"),
        "empty": floats(),
    }
    assert message.SerializeToString().endswith(b"\x78\x01")
    with pytest.raises(Error):
        update(message, {"keep": 2, "bad": 2**63})
    assert message.features.feature["keep"] == ints(1)


def test_sequence_examples():
    message = sequence_example({"id": 7}, {"a": [1, [], [0.5], None], "b": np.eye(2, dtype=int)})
    steps = message.feature_lists.feature_list
    assert type(message) is SequenceExample
    assert list(steps["a"].feature) == [floats(1), floats(), floats(0.5), Feature()]
    update(message, {"id": 8}, feature_lists={"a": None, "c": ["x"]})
    assert to_dict(message) == {
        "context": {"id": [8]},
        "feature_lists": {"b": [[1, 0], [0, 1]], "c": [[b"x"]]},
    }
    assert sequence_example(**to_dict(message)) == message


def test_numpy_is_not_imported():
    script = (
        "import sys; from pbstream.messages.plain import example;"
        "example({'a': (1, 2)}); assert 'numpy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_nulls_in_a_column_do_not_become_nan():
    pa, pd, pl = map(pytest.importorskip, ("pyarrow", "pandas", "polars"))
    for make in (pa.array, pl.Series, pd.array, lambda values: pd.Series(values, dtype="Int64")):
        assert to_dict(example({"x": make([1, 2])})) == {"x": [1, 2]}
        with pytest.raises(Error, match="gaps"):
            example({"x": make([1, None])})
    assert repr(to_dict(example({"x": pd.Series([np.nan])}))) == "{'x': [nan]}"


def test_nulls_in_a_table_or_in_a_columns_lists_do_not_become_nan():
    pa, pd, pl = map(pytest.importorskip, ("pyarrow", "pandas", "polars"))
    for make in (
        lambda values: pa.array([values]),
        lambda values: pa.chunked_array([[[values]]]),
        lambda values: pa.table({"a": values}),
        lambda values: pl.Series([values], dtype=pl.Array(pl.Int64, 2)),
        lambda values: pl.DataFrame({"a": values}),
        lambda values: pd.DataFrame({"a": pd.array(values)}),
    ):
        assert to_dict(example({"x": make([1, 2])})) == {"x": [1, 2]}
        with pytest.raises(Error, match="gaps"):
            example({"x": make([1, None])})


def test_an_entry_that_the_runtime_leaves_out_of_the_map_is_no_feature():
    message = Example.FromString(bytes.fromhex("0a0e 0a0c 0a0178 12051a030a0101 1801"))
    assert list(to_dict(message)) == list(message.features.feature)
    assert to_dict(update(message, {"x": 2})) == {"x": [2]}
