import datetime
import decimal
import random

import numpy as np
import pyarrow as pa
import pytest

import pbstream
from pbstream import decode, sequence_example
from pbstream.columns.encode.encoder import Encoder
from pbstream.core.errors import DecodeError, Error
from pbstream.protos import Example, SequenceExample

pytestmark = pytest.mark.kernel


def values_of(feature):
    kind = feature.WhichOneof("kind")
    return kind and list(getattr(feature, kind).value)


def features(payload):
    message = Example.FromString(payload)
    assert len(message.SerializeToString()) == len(payload)  # no padding, no key twice
    return {name: values_of(feature) for name, feature in message.features.feature.items()}


def written(column, **options):
    block = Encoder(Example, **options).encode(pa.record_batch({"x": column}))
    return [features(payload).get("x", "absent") for payload in block.payloads()]


def test_bytes_are_the_runtimes():
    message = Example()
    message.features.feature["x"].int64_list.value[:] = [1, 300, -1]
    block = Encoder(Example).encode(pa.record_batch({"x": [[1, 300, -1], None]}))
    assert block.payloads() == [message.SerializeToString(), b""]


def test_null_is_absent_and_empty_keeps_its_kind():
    block = Encoder(Example).encode(pa.record_batch({"x": [[1.5], [], None]}))
    kinds = [
        [feature.WhichOneof("kind") for feature in Example.FromString(p).features.feature.values()]
        for p in block.payloads()
    ]
    assert kinds == [["float_list"], ["float_list"], []]


def test_column_order_does_not_change_the_bytes():
    batch = pa.record_batch({"b": [1], "é": ["x"], "a": [2.0], "": [b""]})
    encoder = Encoder(Example)
    assert encoder.encode(batch).data == encoder.encode(batch.select([3, 2, 1, 0])).data
    assert features(encoder.encode(batch).data) == {"b": [1], "é": [b"x"], "a": [2], "": [b""]}


def test_every_varint_size_in_every_place_of_a_run():
    edges = [sign * (2**bits + step) for bits in range(63) for step in (-1, 0) for sign in (1, -1)]
    edges += [2**63 - 1, -(2**63)]
    rows = [edges, [1] * 9, *(edges[start : start + start % 11] for start in range(0, 250, 3))]
    assert written(rows) == rows


def test_strings_of_every_size_around_the_length_prefix_steps():
    rng = random.Random(0)
    sizes = [*range(70), *range(100, 135), *range(16360, 16390, 3)]
    rows = [[rng.randbytes(size), b"\0"] for size in sizes]
    assert written(rows) == rows


@pytest.mark.parametrize("seed", range(6))
def test_random_sparse_slices(seed):
    rng = random.Random(seed)
    makers = [
        (pa.int64(), lambda: rng.getrandbits(rng.randrange(1, 65)) - 2**63 * (seed % 2) >> 1),
        (pa.float32(), lambda: rng.randrange(-999, 999) / 8),
        (pa.binary(), lambda: rng.randbytes(rng.randrange(20))),
    ]
    columns = {}
    for index in range(rng.choice([1, 7, 40])):
        kind, make = rng.choice(makers)
        density, skip = rng.choice([0, 0.05, 0.5, 1]), rng.randrange(20)
        rows = [
            [make() for _ in range(rng.randrange(6))] if rng.random() < density else None
            for _ in range(50 + skip)
        ]
        columns[f"f{index}" * rng.choice([1, 70])] = pa.array(rows, pa.list_(kind)).slice(skip)
    batch = pa.record_batch(columns).slice(rng.randrange(9), rng.randrange(30, 41))
    expected = [{k: v for k, v in row.items() if v is not None} for row in batch.to_pylist()]
    assert list(map(features, Encoder(Example).encode(batch).payloads())) == expected


TEXT = ["skipped", "a", None, "a long string, not inlined in a view", ""]
LISTS = [[9, 9], [1, 2], None, [3, 4], [5, 6]]


@pytest.mark.parametrize(
    "column",
    [
        *(pa.array(TEXT, kind) for kind in (pa.string(), pa.large_string(), pa.string_view())),
        *(pa.array(TEXT, kind) for kind in (pa.binary(), pa.large_binary(), pa.binary_view())),
        pa.array(TEXT).dictionary_encode(),
        pa.array(TEXT).dictionary_encode(null_encoding="encode"),
        pa.DictionaryArray.from_arrays([0, 1, 2, 3, 4], pa.array(TEXT, pa.string_view())),
        pa.RunEndEncodedArray.from_arrays([1, 2, 3, 4, 5], pa.array(TEXT)),
    ],
    ids=lambda column: str(column.type),
)
def test_layouts_of_text(column):
    assert written(column.slice(1)) == [[b"a"], "absent", [TEXT[3].encode()], [b""]]


@pytest.mark.parametrize(
    "kind",
    [
        *(
            shape(pa.int8())
            for shape in (pa.list_, pa.large_list, pa.list_view, pa.large_list_view)
        ),
        pa.list_(pa.uint64(), 2),
        pa.list_(pa.float16()),
        pa.list_(pa.float64(), 2),
    ],
    ids=str,
)
def test_layouts_of_lists(kind):
    column = (
        pa.array(LISTS).cast(kind) if kind.value_type == pa.float16() else pa.array(LISTS, kind)
    )
    assert written(column.slice(1)) == [[1, 2], "absent", [3, 4], [5, 6]]
    assert written(column.slice(3)) == [[3, 4], [5, 6]]


def test_other_layouts():
    assert written(pa.array([b"a\0", None], pa.binary(2))) == [[b"a\0"], "absent"]
    assert written(pa.array([True, False, None]).slice(1)) == [[0], "absent"]
    assert written(pa.nulls(2)) == ["absent"] * 2
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(8).reshape(2, 2, 2))
    assert written(tensors) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    points = pa.array([[[1, 2], [3, 4]], None, []], pa.list_(pa.list_(pa.int32(), 2)))
    assert written(points) == [[1, 2, 3, 4], "absent", []]


def test_values_under_a_null_row_do_not_count():
    values = pa.array([1, 2**63, None, 4], pa.uint64())
    column = pa.ListArray.from_arrays([0, 1, 3, 4], values, mask=pa.array([False, True, False]))
    assert written(column) == [[1], "absent", [4]]


def test_offsets_out_of_order_are_refused():
    offsets = pa.py_buffer(np.array([0, 1000, 2], np.int32))
    lists = pa.Array.from_buffers(
        pa.list_(pa.int64()), 2, [None, offsets], 0, 0, [pa.array([1, 2])]
    )
    text = pa.Array.from_buffers(pa.binary(), 2, [None, offsets, pa.py_buffer(b"ab")])
    for column in (lists, text):
        with pytest.raises(Error, match="offsets"):
            written(column)


def test_float64_is_rounded_to_float32():
    [[tenth], [nan], [big], [infinity]] = written([0.1, float("nan"), 2.0**40, float("-inf")])
    assert (tenth, big, infinity) == (float(np.float32(0.1)), 2.0**40, float("-inf"))
    assert np.isnan(nan)


@pytest.mark.parametrize(
    ("column", "schema", "reason"),
    [
        (pa.array([0, 0, 2**63, 2**63], pa.uint64()), None, "9223372036854775808"),
        ([[0.5], [], [1.0, 12345678901.0], [1e40]], None, "whole number 12345678901.0.*schema="),
        ([0.5, 0.5, 1e40, 0.5], pa.float32(), "beyond the range"),
        ([[1], [], [2, None], [None]], None, "holds a null"),
        ([1.0, None, 1.5, 2.0], pa.int64(), "does not fit int64"),
        ([1.0, None, float("nan"), 2.0], pa.int64(), "does not fit int64"),
        ([1.0, None, 2.0**60, 2.0], pa.int64(), "may be lost already"),
        ([2**30, None, 2**24 + 1, 2], pa.float32(), "cannot hold 16777217"),
        ([[1, 2], None, [1], [1, 2]], pa.list_(pa.int64(), 2), "has 1 values"),
        ([[1], None, [1, 2], [1]], pa.int64(), "has 2 values"),
        ([b"a", None, b"\xff", b""], pa.string(), "does not fit string"),
        ([None, None, 1, None], pa.null(), "has a value"),
        ([{"int64_list": [1]}, None, {"int64_list": [], "float_list": [1.0]}, {}], None, "kinds"),
    ],
)
def test_a_value_that_does_not_fit_names_its_column_and_first_row(column, schema, reason):
    encoder = Encoder(Example, schema=None if schema is None else {"x": schema})
    with pytest.raises(DecodeError, match=f"column 'x', row 102: .*{reason}") as caught:
        encoder.encode(pa.record_batch({"fine": [1, 2, 3, 4], "x": column}), 100)
    assert caught.value.index == 102


def test_schema_can_give_nested_lists_a_shape():
    shape = pa.list_(pa.list_(pa.float32(), 2), 2)
    assert written([[[1, 2], [3, 4]], None], schema={"x": shape}) == [[1, 2, 3, 4], "absent"]


def test_schema_can_forbid_nulls():
    schema = pa.schema([pa.field("x", pa.int64(), nullable=False)])
    with pytest.raises(DecodeError, match="row 1: it is null"):
        written([1, None], schema=schema)
    with pytest.raises(DecodeError, match="column 'x', row 0: it is missing"):
        Encoder(Example, schema=schema).encode(pa.record_batch({"y": [1]}))


@pytest.mark.parametrize(
    ("value", "kind", "expected"),
    [
        (datetime.datetime(1970, 1, 1, 0, 0, 1, 5), pa.int64(), [1_000_005]),
        (datetime.date(1970, 1, 3), pa.int64(), [2]),
        (datetime.date(1970, 1, 3), pa.string(), [b"1970-01-03"]),
        ([datetime.timedelta(seconds=1)], pa.list_(pa.int64()), [10**6]),
        (decimal.Decimal("1.50"), pa.string(), [b"1.50"]),
        (decimal.Decimal("1.50"), pa.float32(), [1.5]),
        (decimal.Decimal("12345678901.00"), pa.int64(), [12345678901]),
        ([], pa.list_(pa.binary()), []),
    ],
)
def test_a_type_that_no_feature_has_needs_a_schema(value, kind, expected):
    with pytest.raises(Error, match=r"column 'x'.*schema="):
        written([value])
    assert written([value], schema={"x": kind}) == [expected]


def test_a_struct_named_in_the_schema_gives_a_feature_for_each_field():
    batch = pa.record_batch({"x": [{"a": 1.0, "b": {"c": "z"}}, None]})
    with pytest.raises(Error, match=r"schema=\{'x\.a'"):
        Encoder(Example).encode(batch)
    block = Encoder(Example, schema={"x.a": pa.int64()}).encode(batch)
    assert list(map(features, block.payloads())) == [{"x.a": [1], "x.b.c": [b"z"]}, {}]


def test_a_struct_of_kinds():
    column = [{"int64_list": [1]}, {"bytes_list": [b"a"]}, {"float_list": []}, {}, None]
    assert written(column) == [[1], [b"a"], [], None, "absent"]


def test_columns_that_cannot_be_features():
    with pytest.raises(Error, match="SequenceExample"):
        written([[[1], [2, 3]]])
    with pytest.raises(Error, match="two columns are named 'x'"):
        Encoder(Example).encode(pa.record_batch([[1], [2]], ["x", "x"]))


def test_sequence_example():
    lists = [{"a": [[1, 2], None, []], "b": [], "c": [0.5], "d": [None]}, {"b": [[b"x"]]}, None]
    batch = pa.record_batch(
        {"id": [7, None, None], "e": [None, [[3]], None], "feature_lists": lists}
    )
    messages = [
        SequenceExample.FromString(p) for p in Encoder(SequenceExample).encode(batch).payloads()
    ]
    assert [{k: values_of(v) for k, v in m.context.feature.items()} for m in messages] == [
        {"id": [7]},
        {},
        {},
    ]
    assert [
        {k: list(map(values_of, v.feature)) for k, v in m.feature_lists.feature_list.items()}
        for m in messages
    ] == [
        {"a": [[1, 2], None, []], "b": [], "c": [[0.5]], "d": [None]},
        {"b": [[b"x"]], "e": [[3]]},
        {},
    ]


def test_no_rows_and_no_columns():
    batch = pa.record_batch({"x": [[1], [2]], "y": ["a", "b"]})
    assert len(Encoder(Example).encode(batch.slice(2))) == 0
    assert Encoder(Example).encode(batch.select([])).payloads() == [b"", b""]


def test_an_inferred_feature_list_of_floats_and_large_integers_can_be_written_back():
    records = [sequence_example(None, {"x": [[value]]}) for value in (0.5, 2**40 + 1)]
    table = decode([each.SerializeToString() for each in records], SequenceExample, schema="infer")
    [batch] = table.to_batches()
    payloads = Encoder(SequenceExample).encode(batch).payloads()
    assert list(map(SequenceExample.FromString, payloads)) == records


def test_two_levels_of_a_pandas_index_with_one_name_are_refused():
    pandas = pytest.importorskip("pandas")
    index = pandas.MultiIndex.from_tuples([(1, 2)], names=["x", "x"])
    with pytest.raises(Error, match="two columns are named 'x'"):
        pbstream.encode(pandas.DataFrame({"a": [1]}, index=index), Example)


def test_the_first_float_that_stands_for_two_integers_is_not_cast_to_one():
    with pytest.raises(Error, match=r"2\*\*53 or more"):
        pbstream.encode({"x": [float(2**53 + 1)]}, Example, schema={"x": pa.int64()})
