import datetime
import gc
import io
import itertools
import tracemalloc

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from pbstream import Scan
from pbstream.api.reading_batches import read_batches
from pbstream.api.writer import write_batches
from pbstream.columns.decode.numpy_view import Ragged
from pbstream.columns.encode import slicing
from pbstream.core.errors import DecodeError, Error
from pbstream.protos import Example, SequenceExample, XSpace
from tests.columns.generate import example_of
from tests.columns.samples import Visit
from tests.columns.test_encode_examples import features, values_of
from tests.wire import T


def payloads(source):
    blocks = Scan(source).blocks()
    return [payload for block in blocks for payload in block.payloads()]


def records(data, message_type=Example, **options):
    file = io.BytesIO()
    summary = write_batches(file, data, message_type, **options)
    result = payloads(io.BytesIO(file.getvalue()))
    assert summary.read == summary.written == len(result)
    return result


def rows(data, **options):
    return list(map(features, records(data, **options)))


def column(values, **options):
    return [row.get("x") for row in rows({"x": values}, **options)]


COLUMNS = {"id": [1, 2, 3], "name": ["a", None, "a long name, not inlined"], "v": [[0.5], [], None]}
ROWS = [
    {"id": [1], "name": [b"a"], "v": [0.5]},
    {"id": [2], "v": []},
    {"id": [3], "name": [b"a long name, not inlined"]},
]


def from_duckdb():
    return duckdb.from_arrow(pa.table(COLUMNS))


@pytest.mark.parametrize(
    "make",
    [
        lambda: COLUMNS,
        lambda: pa.table(COLUMNS),
        lambda: pa.record_batch(COLUMNS),
        lambda: pa.table(COLUMNS).to_reader(max_chunksize=2),
        lambda: pa.table({**COLUMNS, "id": pa.chunked_array([[1], [], [2, 3]])}),
        lambda: pa.table(COLUMNS).to_struct_array(),
        lambda: pd.DataFrame(COLUMNS, index=[7, 3, 5]),
        lambda: pd.DataFrame(COLUMNS).set_index("id"),
        lambda: pd.DataFrame(COLUMNS).astype({"id": "Int8", "name": "category"}),
        lambda: pa.table(COLUMNS).to_pandas(),
        lambda: pa.table(COLUMNS).to_pandas(types_mapper=pd.ArrowDtype),
        lambda: pl.DataFrame(COLUMNS),
        lambda: pl.DataFrame(COLUMNS).cast({"name": pl.Categorical}),
        lambda: pl.DataFrame(COLUMNS).to_dict(),
        lambda: dict(pd.DataFrame(COLUMNS).items()),
        lambda: iter(
            [pd.DataFrame(COLUMNS)[:1], pl.DataFrame(COLUMNS)[1:2], pa.table(COLUMNS)[2:]]
        ),
        from_duckdb,
    ],
)
def test_every_kind_of_data(make):
    assert rows(make()) == ROWS


def test_numpy_arrays():
    assert column(np.arange(8, dtype=">i2").reshape(2, 2, 2).T) == [[0, 4, 2, 6], [1, 5, 3, 7]]
    assert column(np.zeros((2, 0))) == [[], []]
    assert column(np.array([[True], [False]])) == [[1], [0]]
    assert column(np.ma.array([1, 2], mask=[True, False])) == [None, [2]]
    assert column(np.ma.array([[1, 2], [3, 4]], mask=[[1, 1], [0, 0]])) == [None, [3, 4]]
    assert np.isnan(column(np.array([np.nan]))[0][0])
    assert rows(np.array([(1, [0.5, 1.5])], [("a", "u1"), ("b", "f4", 2)])) == [
        {"a": [1], "b": [0.5, 1.5]}
    ]


def through_numpy(messages, **options):
    message_type = type(messages[0])
    source = io.BytesIO(T(*(message.SerializeToString() for message in messages)))
    batches = read_batches(source, message_type, **options).numpy()
    return list(map(message_type.FromString, records(batches, message_type)))


def test_what_is_read_as_numpy_can_be_written():
    examples = [
        example_of(ragged=[1, 2], text=[b"a\0"], pair=[0.5, 1.5], none="bytes_list", gap=[2**60]),
        example_of(ragged=[3], text=[b""], pair=[2.5, 3.5], none="bytes_list"),
    ]
    assert through_numpy(examples, schema="infer") == examples
    steps = {"feature": [{"int64_list": {"value": [1, 2]}}, {"int64_list": {"value": [3]}}]}
    sequences = [SequenceExample(feature_lists={"feature_list": {"x": steps}})]
    assert through_numpy(sequences) == sequences
    visits = [
        Visit(device={}, others=[{"os": "a"}, {}], named={"k": {}}, number=0, time={"nanos": 1}),
        Visit(thing={"parent": {}}, labels={1: "a"}, color="RED", flag={}, visits=[{"id": 1}]),
    ]
    assert through_numpy(visits) == visits


@pytest.mark.parametrize("offsets", [[0, 3], [0, 2, 1], [-1, 1], [0.0, 1.0], []])
def test_bad_ragged_offsets(offsets):
    with pytest.raises(Error, match="offsets of column 'x'"):
        column(Ragged(np.array([1, 2]), np.array(offsets)))


def test_bytes_are_exact():
    assert column(np.array([b"a\0", b"\0\xff\0"], object)) == [[b"a\0"], [b"\0\xff\0"]]
    assert column(np.array([[b"a\0b", b"c"]])) == [[b"a\0b", b"c"]]
    assert column(np.array(["é\0b"])) == [["é\0b".encode()]]
    assert column(np.array([b"a\0"], "V2")) == [[b"a\0"]]


def test_rows_that_are_arrays_keep_their_values():
    assert column([np.array([1], np.int8), np.array([]), None, np.array([2**40])]) == [
        [1],
        [],
        None,
        [2**40],
    ]
    assert column([np.array([1]), np.array([0.5])]) == [[1], [0.5]]
    assert column([np.ones((1, 2), int), np.zeros((2, 2), int)]) == [[1, 1], [0, 0, 0, 0]]
    [first, second] = rows(pd.DataFrame({"x": [np.array([np.nan, 1.0]), np.nan]}))
    assert np.array_equal(first["x"], [np.nan, 1.0], equal_nan=True)
    assert second == {}


def test_float64_and_uint64_arrays():
    assert column(np.array([0.1])) == [[float(np.float32(0.1))]]
    assert column(np.array([2**63 - 1], np.uint64)) == [[2**63 - 1]]
    for values in (np.array([1, 2**63], np.uint64), [1, 2**63], [-1, 2**63], [1, 2**64]):
        with pytest.raises(DecodeError, match="column 'x', row 1"):
            column(values)


def test_pandas_ids_with_gaps():
    frame = pd.DataFrame({"id": [12345678901, None, 12345678903]})
    with pytest.raises(DecodeError, match=r"column 'id', row 0: .*schema=\{'id': pa.int64\(\)\}"):
        rows(frame)
    schema = pa.schema([("id", pa.int64())])
    assert rows(frame.assign(other=1), schema=schema) == [
        {"id": [12345678901], "other": [1]},
        {"other": [1]},
        {"id": [12345678903], "other": [1]},
    ]


def test_pandas_values_outside_a_frame_stay_exact():
    assert column(pd.array([2**60 + 1, None])) == [[2**60 + 1], None]
    assert column(pd.Categorical(["a", None])) == [[b"a"], None]
    times = {"time": [pd.Timestamp(1, tz="UTC"), None], "took": [None, pd.Timedelta(2)]}
    assert list(map(Visit.FromString, records(times, Visit))) == [
        Visit(time={"nanos": 1}),
        Visit(took={"nanos": 2}),
    ]


@pytest.mark.slow
def test_torch_tensors():
    torch = pytest.importorskip("torch")
    assert column(torch.arange(4).reshape(2, 2)) == [[0, 1], [2, 3]]
    assert column([torch.arange(2), torch.arange(1)]) == [[0, 1], [0]]
    assert column(list(torch.arange(2))) == [[0], [1]]


def test_python_objects_as_messages():
    planes = [
        [{"id": 1, "stat_metadata": {5: {"name": "five"}}}, {"stats": [{"uint64_value": 2**63}]}],
        [{"stat_metadata": [(6, {})]}],
        None,
    ]
    expected = [XSpace(planes=planes[0]), XSpace(planes=[{"stat_metadata": {6: {}}}]), XSpace()]
    assert list(map(XSpace.FromString, records({"planes": planes}, XSpace))) == expected


def test_three_dimensions_are_a_feature_list():
    data = {"size": np.array([[2, 2]]), "frames": np.arange(4).reshape(1, 2, 2)}
    for given in (data, {"size": data["size"], "feature_lists": {"frames": data["frames"]}}):
        [message] = map(SequenceExample.FromString, records(given, SequenceExample))
        assert values_of(message.context.feature["size"]) == [2, 2]
        steps = message.feature_lists.feature_list["frames"].feature
        assert list(map(values_of, steps)) == [[0, 1], [2, 3]]


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        ([{"x": 1}], "from_pylist"),
        ({"x": "text"}, "an item for each row"),
        ({"x": [1], "y": [1, 2]}, "'y' has 2 rows, but 'x' has 1"),
        ([{"x": np.array([1, 2])}, {"x": [1, 2, "three", 4]}], "column 'x', row 4"),
        ({"x": np.array([1j])}, "column 'x'"),
        (pd.DataFrame([[1]]), "name must be text"),
        ({"caf\udce9": [1]}, "name must be text"),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), "two columns"),
        ({"x": [datetime.date.min, datetime.datetime.max]}, "row 1.*mixes datetime"),
        (pl.DataFrame({"x": pl.Series([object()], dtype=pl.Object)}), "Python objects"),
        (np.zeros(3), "cannot take columns from a ndarray"),
        ("file.parquet", "cannot take columns from a str"),
        ([Example()], "cannot take columns from a Example"),
        (pa.chunked_array([[1]]), "not a table"),
    ],
)
def test_data_that_is_not_columns(data, reason):
    with pytest.raises(Error, match=reason):
        rows(data)


def test_a_message_class_is_needed():
    with pytest.raises(Error, match="message class"):
        records(COLUMNS, Example())


def test_many_slices_stay_in_order_and_a_late_fault_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(slicing, "SLICE_BYTES", 0)
    ids = np.arange(9_000, dtype=np.uint64)
    assert column(ids) == [[value] for value in range(9_000)]
    ids[[6_001, 8_000]] = 2**63
    with pytest.raises(DecodeError, match="column 'x', row 6006:"):
        write_batches(tmp_path / "out.tfrecord", [{"x": ids[:5]}, {"x": ids}], Example)
    assert not list(tmp_path.iterdir())


def test_a_generator_may_reuse_its_arrays():
    def pieces():
        buffer = np.zeros(3, np.int64)
        for start in range(0, 600, 3):
            buffer[:] = range(start, start + 3)
            yield {"x": buffer} if start % 2 else pa.record_batch({"x": buffer})

    assert rows(pieces()) == [{"x": [value]} for value in range(600)]


def test_small_batches_that_cannot_be_joined():
    def words(start):
        names = [str(start + n) for n in range(100)]
        return {"x": pa.DictionaryArray.from_arrays(pa.array(range(100), pa.int8()), names)}

    assert rows([words(0), words(100)]) == [{"x": [b"%d" % n]} for n in range(200)]


def test_writer_options(tmp_path):
    summary = write_batches(tmp_path / "out@*.pb.gz", {"x": range(10)}, Example, max_records=4)
    assert [len(payloads(path)) for path in summary.paths] == [4, 4, 2]
    assert write_batches(tmp_path / "none.tfrecord", [], Example).written == 0
    assert (tmp_path / "none.tfrecord").read_bytes() == b""


def test_a_value_of_20_megabytes():
    value = np.random.default_rng(0).bytes(20_000_000)
    assert column([b"a", value, b"b"]) == [[b"a"], [value], [b"b"]]


BIG = b"x" * 2**20


@pytest.mark.parametrize(
    "make",
    [
        lambda: pa.array([b""] * 5000 + [BIG] * 24),
        lambda: pa.array([[BIG]] * 24, pa.list_(pa.binary_view())),
        lambda: pa.DictionaryArray.from_arrays([0] * 5000 + [1] * 24, [b"", BIG]),
        lambda: pa.RunEndEncodedArray.from_arrays([24], [BIG]),
        lambda: pa.ListViewArray.from_arrays([0] * 24, [1] * 24, [BIG]),
        lambda: pa.StructArray.from_arrays(
            [pa.DictionaryArray.from_arrays([0] * 24, [BIG])], ["a"]
        ),
    ],
)
def test_slices_are_bounded_however_values_are_shared(make):
    batch = pa.record_batch({"x": make()})
    parts = list(slicing.slices(batch))
    assert sum(part.num_rows for part in parts) == batch.num_rows
    assert 6 <= len(parts) <= 60
    assert max(sum(len(str(v)) > 99 for v in part["x"].to_pylist()) for part in parts) <= 4


class Discard(io.RawIOBase):
    def write(self, data):
        return len(data)


def test_memory_does_not_grow_with_the_data():
    batch = pa.record_batch({"x": pa.DictionaryArray.from_arrays([0] * 100, [BIG])})
    tracemalloc.start()
    try:
        assert write_batches(Discard(), itertools.repeat(batch, 3), Example).written == 300
        assert tracemalloc.get_traced_memory()[1] < 60 * 2**20
    finally:
        tracemalloc.stop()


def test_a_batch_is_freed_without_waiting_for_the_garbage_collector():
    def pieces():
        for _ in range(40):
            held.append(pa.total_allocated_bytes())
            yield pa.record_batch({"x": [BIG] * 2})

    held = []
    gc.disable()
    try:
        write_batches(Discard(), pieces(), Example)
    finally:
        gc.enable()
    assert max(held) - held[0] < 50 * 2**20


@pytest.mark.slow
def test_tensorflow_parses_what_is_written(tmp_path):
    tf = pytest.importorskip("tensorflow")
    path = str(tmp_path / "out.tfrecord")
    write_batches(path, COLUMNS | {"m": np.arange(-6, 6).reshape(3, 2, 2)}, Example)
    spec = {
        "id": tf.io.FixedLenFeature([], tf.int64),
        "m": tf.io.FixedLenFeature([2, 2], tf.int64),
        "name": tf.io.FixedLenFeature([], tf.string, "none"),
        "v": tf.io.RaggedFeature(tf.float32),
    }
    parsed = tf.io.parse_example(list(tf.data.TFRecordDataset(path)), spec)
    assert parsed["id"].numpy().tolist() == [1, 2, 3]
    assert parsed["m"].numpy().tolist() == np.arange(-6, 6).reshape(3, 2, 2).tolist()
    assert parsed["name"].numpy().tolist() == [b"a", b"none", b"a long name, not inlined"]
    assert parsed["v"].to_list() == [[0.5], [], []]

    [record] = records({"id": [7], "steps": [[[1, 2], [], [3]]]}, SequenceExample)
    context, lists = tf.io.parse_single_sequence_example(
        record, {"id": spec["id"]}, {"steps": tf.io.RaggedFeature(tf.int64)}
    )
    assert (context["id"].numpy(), lists["steps"].to_list()) == (7, [[1, 2], [], [3]])
