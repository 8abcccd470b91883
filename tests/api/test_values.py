"""No front changes a value, leaks one or passes over a misspelt name, under default settings."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pbstream
from pbstream import DecodeError, Error, convert, example, read, read_table, to_dict
from pbstream.protos import Event, Example, SequenceExample, Summary, XPlane
from tests.where.support import visit_type


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def data():
    pbstream.write("in.tfrecord", [example({"id": 0, "label": 5}), example({"id": 1})])
    return "in.tfrecord"


def dicts(source, **options):
    return [to_dict(each) for each in read(source, Example, **options)]


def converted(source, target="out.tfrecord", **options):
    convert(source, target, Example, overwrite=True, **options)
    return dicts(target)


def test_drop_leaves_no_feature_list_behind():
    clip = pbstream.sequence_example({"id": 1}, {"email": [["secret"]]})
    pbstream.write("in.tfrecord", [example({"id": 0, "email": "secret"}), clip])
    convert("in.tfrecord", "out.tfrecord", Example, drop=["email"])
    assert list(read("out.tfrecord", Example)) == [example({"id": 0}), example({"id": 1})]


def test_drop_unknown_for_every_target():
    dirty = Event.FromString(Event(step=1, wall_time=2).SerializeToString() + b"\xfa\x07\x01x")
    pbstream.write("in.pb", [dirty])
    convert("in.pb", "out.pb", Event, drop_unknown=True)
    pbstream.write("written.tfrecord", [dirty], drop_unknown=True)
    for path in ("out.pb", "written.tfrecord"):
        assert list(read(path)) == [Event(step=1, wall_time=2).SerializeToString()]
    with pytest.raises(Error, match=r"drop_unknown.* needs the message type"):
        convert("in.pb", "untyped.pb", drop_unknown=True)


@pytest.mark.parametrize("schema", [None, "infer"])
@pytest.mark.parametrize(
    "foreign", [Event(step=1, wall_time=2), pbstream.sequence_example({"id": 1}, {"x": [[1]]})]
)
def test_columns_of_examples_refuse_what_is_no_feature(foreign, schema):
    pbstream.write("in.tfrecord", [example({"id": 0}), foreign])
    for front in (
        lambda: read_table("in.tfrecord", Example, schema=schema),
        lambda: pa.Table.from_batches(pbstream.read_batches("in.tfrecord", Example, schema=schema)),
        lambda: pbstream.infer_schema("in.tfrecord", Example),
        lambda: pbstream.statistics("in.tfrecord", Example),
        lambda: pbstream.decode(list(read("in.tfrecord")), Example, schema=schema),
    ):
        with pytest.raises(DecodeError, match=r"record 1.*drop_unknown=True"):
            front()
    for options in ({"drop_unknown": True}, {"columns": ["id"]}):
        assert len(read_table("in.tfrecord", Example, schema=schema, **options)) == 2


def test_columns_refuse_a_file_of_another_type():
    pbstream.write("in.tfrecord", [Event(step=1, wall_time=2)])
    with pytest.raises(DecodeError, match=r"another type.*drop_unknown=True"):
        read_table("in.tfrecord", Summary)
    assert len(read_table("in.tfrecord", Summary, drop_unknown=True)) == 1


@pytest.mark.parametrize("value", [1700000001.5, 12345678901.0, -16777217.0])
def test_one_rule_rounds_to_float32(value, tmp_path):
    def fronts(number):
        pq.write_table(pa.table({"t": [number]}), "in.parquet")
        (tmp_path / "in.jsonl").write_text(json.dumps({"t": number}))
        yield lambda: [to_dict(example({"t": number}))]
        yield lambda: [to_dict(example({"t": np.array([number])}))]
        yield lambda: [to_dict(pbstream.update(Example(), {"t": [number]}))]
        yield lambda: pbstream.write_batches("out", {"t": [number]}, Example) and dicts("out")
        yield lambda: converted("in.parquet")
        yield lambda: converted("in.jsonl")

    for front in fronts(value):
        with pytest.raises(Error, match=r"float32 would change.* to round it"):
            front()
    for number in (0.1, 16777215.5, float(np.float32(value))):
        for front in fronts(number):
            assert front() == [{"t": [float(np.float32(number))]}]
    with pytest.raises(Error, match="float32 would change"):
        pbstream.sequence_example({}, {"t": [[0.5], [value]]})


def test_control_bytes_are_inferred_as_binary():
    pbstream.write("in.tfrecord", [example({"mask": b"\0\1\1\0", "text": "a\tb\r\n"})])
    schema = read_table("in.tfrecord", Example, schema="infer").schema
    assert schema.types == [pa.binary(), pa.string()]


@pytest.mark.slow
def test_a_hugging_face_dataset_gives_a_record_for_each_row():
    datasets = pytest.importorskip("datasets")
    rows = [{"mask": [1, 1, 1], "tokens": [5, 6, 7]}, {"mask": [1], "tokens": [8]}]
    dataset = datasets.Dataset.from_list(rows)
    for given, expected in (
        (dataset, rows),
        (dataset.select([1, 0]), rows[::-1]),
        (dataset.with_format("numpy", columns=["mask"]), [{"mask": r["mask"]} for r in rows]),
        (
            dataset.with_transform(lambda b: {"n": [len(t) for t in b["tokens"]]}),
            [{"n": [3]}, {"n": [1]}],
        ),
        (dataset.to_iterable_dataset(), rows),
        (dataset.to_iterable_dataset().map(lambda row: row), rows),
    ):
        pbstream.write_batches("out.tfrecord", given, Example)
        assert dicts("out.tfrecord") == expected
    with pytest.raises(Error, match="pass one of train"):
        pbstream.write_batches("out.tfrecord", datasets.DatasetDict(train=dataset), Example)


TYPO = {"lable": pa.int64()}
NAMING_FRONTS = {
    "read": lambda s, **o: list(read(s, Example, where="lable is None", **o)),
    "select": lambda s, **o: list(read(s, Example, select=["id", "lable"], **o)),
    "count": lambda s, **o: pbstream.count(s, Example, where="lable is None", **o),
    "columns": lambda s, **o: read_table(s, Example, columns=["lable"], **o),
    "inferred": lambda s, **o: read_table(s, Example, columns=["lable"], schema="infer", **o),
    "schema": lambda s, **o: read_table(s, Example, schema=TYPO, **o),
    "unread": lambda s, **o: read_table(s, Example, schema=TYPO, columns=["id"], **o),
    "share": lambda s, **o: read_table(s, Example, schema=TYPO, shard=(0, 2), **o),
    "pad": lambda s, **o: read_table(s, Example, pad={"lable": 0}, **o),
    "infer_schema": lambda s, **o: pbstream.infer_schema(s, Example, columns=["lable"], **o),
    "statistics": lambda s, **o: pbstream.statistics(s, Example, columns=["lable"], **o),
    "drop": lambda s, **o: converted(s, drop="lable", **o),
    "rename": lambda s, **o: converted(s, rename={"lable": "y"}, **o),
    "parquet": lambda s, **o: converted(s, "out.parquet", schema=TYPO, **o),
    "map_batches": lambda s, **o: converted(s, map_batches=lambda b: b, schema=TYPO, jobs=1, **o),
}


@pytest.mark.parametrize("front", NAMING_FRONTS)
def test_a_name_that_no_record_has_is_an_error_unless_in_defaults(data, front, tmp_path):
    with pytest.raises(Error, match="'lable'"):
        NAMING_FRONTS[front](data)
    assert [path.name for path in tmp_path.iterdir()] == [data]
    for value in (None, 0):
        NAMING_FRONTS[front](data, defaults={"lable": value})


def test_a_name_in_schema_that_the_written_columns_lack(tmp_path):
    with pytest.raises(Error, match=r"'lable'.*did you mean 'label'"):
        pbstream.write_batches("out.tfrecord", {"label": [1.0]}, Example, schema=TYPO)
    with pytest.raises(Error, match="names the feature 'lable'"):
        pbstream.write("out.parquet", [example({"label": 1})], schema=TYPO)
    assert not list(tmp_path.iterdir())


def test_defaults_on_every_front(data):
    options, expected = {"defaults": {"label": -1}}, [{"id": [1], "label": [-1]}]
    assert dicts(data, where="label < 0", **options) == expected
    assert converted(data, where="label < 0", **options) == expected
    assert pbstream.count(data, Example, where="label < 0", **options) == 1
    assert [to_dict(pbstream.Dataset(data, Example, **options)[1])] == expected
    table = read_table(data, Example, schema="infer", **options)
    assert table.to_pydict() == {"id": [0, 1], "label": [5, -1]}
    assert pbstream.decode(list(read(data)), Example, schema="infer", **options) == table


def test_numpy_columns_keep_their_form(data):
    def forms(**options):
        batches = pbstream.read_batches(data, Example, batch_size=1, **options).numpy()
        return [type(batch["label"]) for batch in batches]

    schema = {"label": pa.int64()}
    assert forms(schema="infer") == [np.ma.MaskedArray] * 2
    assert forms(schema=schema, defaults={"label": None}) == [np.ma.MaskedArray] * 2
    assert forms(schema=schema, defaults={"label": 0}) == [np.ndarray] * 2
    with pytest.raises(Error, match="defaults="):
        forms(schema=schema)


def test_a_field_with_presence_is_masked_in_every_batch():
    visit = visit_type()
    full = visit(price=1, device={"width": 2}, items=[{"price": 3}], screens={1: {"serial": 4}})
    pbstream.write("in.pb", [full, visit()])
    for batch in pbstream.read_batches("in.pb", visit, batch_size=1).numpy():
        screens = batch["screens"].values["value"]
        for column in (batch["price"], batch["device"]["width"], screens["serial"]):
            assert type(column) is np.ma.MaskedArray
        for column in (batch["id"], batch["items"].values["price"], screens["width"]):
            assert type(column) is np.ndarray
    schema = pa.schema([pa.field("price", pa.float64(), nullable=False)])
    [batch] = pbstream.read_batches("in.pb", visit, schema=schema, on_error="skip").numpy()
    assert type(batch["price"]) is np.ndarray


def test_a_named_column_has_its_type_before_any_record_has_it():
    filler = bytes(2**19)
    pbstream.write("in.tfrecord", [*[example({"x": filler})] * 8, example({"late": 0.5})])
    batches = list(pbstream.read_batches("in.tfrecord", Example, columns=["late"]))
    assert len(batches) > 1 and {each["late"].type for each in batches} == {pa.list_(pa.float32())}


def test_pad_goes_by_each_batch_and_by_the_whole_table():
    pbstream.write_batches("in.tfrecord", {"t": [[1], [2, 2], [3, 3, 3]]}, Example)
    batches = pbstream.read_batches("in.tfrecord", Example, pad={"t": 0}, batch_size=2).numpy()
    assert [batch["t"].tolist() for batch in batches] == [[[1, 0], [2, 2]], [[3, 3, 3]]]
    table = read_table("in.tfrecord", Example, pad={"t": 0})
    assert table["t"].to_pylist() == [[1, 0, 0], [2, 2, 0], [3, 3, 3]]


def test_rename_follows_select(data):
    assert converted(data, select="label", rename={"label": "y"}) == [{"y": [5]}, {}]
    converted(data, "out.parquet", rename={"label": "y"}, schema={"y": pa.int8()})
    assert pq.read_table("out.parquet").to_pydict() == {"id": [0, 1], "y": [5, None]}


def test_a_json_sources_unwanted_keys_are_not_converted(tmp_path):
    (tmp_path / "in.jsonl").write_text('{"id": 1, "t": 1700000001.5, "meta": {"a": [{}]}}\n')
    assert converted("in.jsonl", select="id") == [{"id": [1]}]
    assert converted("in.jsonl", drop=["t", "meta"]) == [{"id": [1]}]
    convert("out.tfrecord", "mapped.jsonl", Example)
    assert converted("mapped.jsonl", select="id") == [{"id": [1]}]


def test_decode_and_encode_keep_rows_in_their_places():
    planes = [XPlane(name=str(n), lines=[{"id": n}]) for n in range(3)]
    payloads = [each.SerializeToString() for each in planes]
    table = pbstream.decode(payloads, XPlane)
    pbstream.write("in.pb", planes)
    assert table == read_table("in.pb", XPlane)
    assert pbstream.encode(table, XPlane).to_pylist() == payloads
    column = pa.chunked_array([[b"", payloads[0], None], [b"\xff", payloads[2]]])[1:]
    with pytest.raises(DecodeError, match="record 2"):
        pbstream.decode(column, XPlane)
    faults = []
    table = pbstream.decode(column, XPlane, columns=["name"], on_error=faults.append)
    assert table["name"].to_pylist() == ["0", None, None, "2"]
    rows = {"id": [1.0, 0.5, 2.0]}
    with pytest.raises(DecodeError, match="row 1"):
        pbstream.encode(rows, XPlane)
    encoded = pbstream.encode(rows, XPlane, on_error=faults.append)
    assert encoded.to_pylist() == [b"\x08\x01", None, b"\x08\x02"]
    assert [fault.index for fault in faults] == [2, 1]


@pytest.mark.parametrize(
    "column",
    [
        lambda values: pa.array(values, pa.large_binary()),
        lambda values: pa.array(values, pa.binary_view()),
        lambda values: pa.array(values).dictionary_encode(),
        lambda values: pytest.importorskip("polars").Series(values),
        lambda values: pytest.importorskip("pandas").Series(values),
        np.array,
    ],
)
def test_decode_takes_any_column_of_bytes(column):
    values = [example({"x": [n] * n}).SerializeToString() for n in (1, 2)]
    table = pbstream.decode(column([*values, None]), Example, pad={"x": 0})
    assert table["x"].to_pylist() == [[1, 0], [2, 2], None]


def test_decode_refuses_what_is_not_its_messages():
    for wrong in (b"abc", [1], pa.array(["text"])):
        with pytest.raises(Error, match="column of bytes"):
            pbstream.decode(wrong, Example)
    with pytest.raises(DecodeError, match="most fields are unknown"):
        pbstream.decode([Event(step=1).SerializeToString()], Summary)
    assert len(pbstream.decode([], visit_type())) == 0
    assert pbstream.decode([None], SequenceExample, schema=TYPO)["lable"].to_pylist() == [None]


def test_very_many_features_are_refused_before_they_take_memory():
    file = io.BytesIO()
    pbstream.write(file, (example({f"f{n}": 1}) for n in range(100_000)))
    before = pa.total_allocated_bytes()
    with pytest.raises(Error, match="more than 65536 feature names") as caught:
        read_table(io.BytesIO(file.getvalue()), Example)
    assert caught.traceback and pa.total_allocated_bytes() - before < 2**28


@pytest.mark.parametrize("strangers", [2, 200])
def test_a_small_file_of_another_type_is_named_among_others(tmp_path, strangers):
    from google.protobuf.type_pb2 import Field

    pbstream.write(tmp_path / "a.pb", [Field(name="a", number=1)] * 20)
    pbstream.write(tmp_path / "b.pb", [b"\xf8\x07\x01"] * strangers)
    with pytest.raises(pbstream.DecodeError, match=r"b\.pb: most fields are unknown"):
        pbstream.read_table(tmp_path, Field)
