"""Which columns a Parquet source or target has, and what they cost."""

import datetime
import json
import os
import subprocess
import sys

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import pbstream
from pbstream import DecodeError, Error, convert, example, read, to_dict
from pbstream.columns.decode import features, sparse
from pbstream.formats.parquet import sizing, writing
from pbstream.protos import Event, Example
from tests.where.support import visit_type

FIRST_SECOND, LAST_SECOND = -62_135_596_800, 253_402_300_799


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def dicts(source, **options):
    return [to_dict(each) for each in read(source, Example, **options)]


def put(path, **columns):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    pq.write_table(pa.table(columns), path)


def test_select_and_drop_decide_a_targets_columns():
    visit = visit_type()
    pbstream.write("in.pb", [visit(id=1, label=2, device={"os": "a", "width": 3})])
    convert("in.pb", "a.parquet", visit, select=iter(["id", "device"]), drop="device.os")
    assert pq.read_table("a.parquet").to_pylist() == [
        {"id": 1, "device": {"width": 3, "serial": None}}
    ]
    convert("in.pb", "b.parquet", visit, drop="label", schema={"id": pa.int8()})
    schema = pq.read_schema("b.parquet")
    assert "label" not in schema.names and "url" in schema.names and schema[0].type == pa.int8()


def test_times_of_any_year():
    visit = visit_type()
    times = [(FIRST_SECOND, 0), (LAST_SECOND, 999_999_999), (-1, 1_999)]
    pbstream.write("in.pb", [visit(time={"seconds": s, "nanos": n}) for s, n in times])
    with pytest.raises(DecodeError, match=r'timestamps="us".*schema='):
        convert("in.pb", "out.parquet", visit)
    convert("in.pb", "out.parquet", visit, timestamps="us")
    expected = [s * 10**6 + n // 1000 for s, n in times]
    for table in (
        pq.read_table("out.parquet"),
        pbstream.read_table("in.pb", visit, timestamps="us"),
    ):
        assert table["time"].type == pa.timestamp("us", "UTC")
        assert table["time"].cast(pa.int64()).to_pylist() == expected
    last = visit(id=1, time={"seconds": LAST_SECOND})
    pbstream.write("last.pb", [last])
    convert("last.pb", "last.parquet", visit, schema={"time": pa.timestamp("us")})
    assert list(read("last.parquet", visit)) == [last]


@pytest.mark.slow
def test_spark_opens_the_times_that_go_writes(loopback_only):
    pytest.importorskip("pyspark")
    visit = visit_type()
    times = [{"seconds": FIRST_SECOND}, {"seconds": 1_700_000_000, "nanos": 123_456_789}]
    pbstream.write("in.pb", [visit(id=n, time=times[n % 2]) for n in range(200)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writing, "ROW_GROUP_ROWS", 1)
        patch.setattr("pbstream.columns.decode.batching.CELL_BUDGET", 1)
        convert("in.pb", "out.parquet", visit, timestamps="us")
    script = """
from pyspark.sql import SparkSession
spark = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false").getOrCreate()
rows = spark.read.parquet("out.parquet").selectExpr("id", "unix_micros(time)").collect()
print([list(row) for row in rows])
spark.stop()
"""
    environment = {**os.environ, "SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment)
    micros = [FIRST_SECOND * 10**6, 1_700_000_000_123_456]
    assert json.loads(printed.splitlines()[-1]) == [[n, micros[n % 2]] for n in range(200)]


def test_unwanted_columns_are_not_converted():
    awkward = {"t": [1700000001.5] * 2, "day": [datetime.date(2024, 5, 1)] * 2}
    put("in.parquet", id=[1, 2], n=[0, 1], **awkward)
    with pytest.raises(Error, match="schema="):
        dicts("in.parquet")
    assert pbstream.count("in.parquet", Example, where="n > 0") == 1
    assert dicts("in.parquet", select="id", where="n > 0") == [{"id": [2]}]
    assert pbstream.read_table("in.parquet", Example, columns=["n"]).to_pydict() == {
        "n": [[0], [1]]
    }
    convert("in.parquet", "out.tfrecord", Example, drop=list(awkward), where="n > 0")
    assert dicts("out.tfrecord") == [{"id": [2], "n": [1]}]
    with pytest.raises(Error, match="'dya', which no record has"):
        dicts("in.parquet", drop=[*awkward, "dya"])
    put("events.parquet", step=[3, 3], **awkward)
    assert list(read("events.parquet", Event, select="step")) == [Event(step=3)] * 2
    convert("events.parquet", "events.pb", Event, drop_unknown=True)
    assert list(read("events.pb", Event)) == [Event(step=3)] * 2


def test_lists_of_lists_are_selected_as_feature_lists():
    put("in.parquet", id=[1], frames=[[[1], [2]]])
    for name in ("frames", "feature_lists.frames", "feature_lists"):
        [clip] = read("in.parquet", pbstream.protos.SequenceExample, select=name)
        assert to_dict(clip) == {"context": {}, "feature_lists": {"frames": [[1], [2]]}}


def test_looking_needs_no_schema():
    put("in.parquet", t=[1700000001.5], day=[datetime.date(2024, 5, 1)], tags=[[{"a": 1}]])
    assert pbstream.verify("in.parquet", Example).ok
    assert len(pbstream.statistics("in.parquet", Example).to_dict()["features"]) == 3
    [features] = pbstream.Scan.of("in.parquet", Example, {"looks": True}).blocks()
    assert to_dict(Example.FromString(features.payload(0))) == {
        "day": [b"2024-05-01"],
        "t": [b"1700000001.5"],
        "tags": [b'[{"a": 1}]'],
    }


def test_folders_are_columns_as_pyarrow_writes_them():
    names = ["a/b", "007", "é =%", None, "1"]
    table = pa.table({"id": range(5), "label": [0, 1, None, -3, 0], "name": names})
    hive = {"partitioning": ["label", "name"], "partitioning_flavor": "hive"}
    ds.write_dataset(table, "run=7/data", format="parquet", **hive)
    convert("run=7/data", "out.tfrecord", Example)
    back = pbstream.read_table("out.tfrecord", Example, schema=table.schema)
    assert back.sort_by("id") == table
    assert sorted(row["id"] for row in dicts("run=7/data", where="label == 0")) == [[0], [4]]
    assert len(dicts("run=7/data", drop="label")) == 5


def test_a_folder_gives_way_to_a_column_and_takes_its_fields_type():
    put("d/id=9/extra=1/below/part.parquet", id=[1])
    put("d/id=9/extra=2/below/part.parquet", id=[2])
    assert dicts("d") == [{"extra": [1], "id": [1]}, {"extra": [2], "id": [2]}]
    visit = visit_type()
    put("v/url=7/paid=true/kind=TAP/time=1970-01-02/part.parquet", id=[1])
    expected = visit(id=1, url="7", paid=True, kind="TAP", time={"seconds": 86400})
    assert list(read("v", visit)) == [expected]
    put("bad/label=x/part.parquet", id=[1])
    with pytest.raises(Error, match="the folder label=x holds no int32"):
        list(read("bad", visit))


@pytest.mark.parametrize(
    ("empty", "value", "options"),
    [
        (b"", b"x" * 200_000, {}),
        ([], [b"x" * 200_000], {}),
        ([], [0] * 25_000, {}),
        (b"", b"x" * 200_000, {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}),
    ],
    ids=["bytes", "list", "zeros", "prefixes"],
)
def test_a_repeated_value_is_read_in_small_batches(empty, value, options, monkeypatch):
    monkeypatch.setattr(sizing, "BATCH_BYTES", 2**20)
    monkeypatch.setattr(sizing, "_MAX_SHARED_BYTES", 2**21)
    pq.write_table(pa.table({"x": [empty] * 8 + [value] * 150}), "in.parquet", **options)
    before, held, rows = pa.total_allocated_bytes(), 0, 0
    for _ in read("in.parquet", Example):
        held, rows = max(held, pa.total_allocated_bytes() - before), rows + 1
    assert rows == 158 and held < 2**24


def test_row_groups_that_threads_encode_make_one_file(monkeypatch):
    monkeypatch.setattr(writing, "ROW_GROUP_ROWS", 1)
    monkeypatch.setattr("pbstream.columns.decode.batching.CELL_BUDGET", 1)
    table = pa.table({"id": range(2000), "name": [f"n{n % 7}" for n in range(2000)]})
    pbstream.write_batches("out.parquet", table, Example)
    file = pq.ParquetFile("out.parquet", page_checksum_verification=True)
    assert file.num_row_groups > 15 and file.read() == table
    query = "select count(*), sum(id) from 'out.parquet' where id >= 1000"
    assert duckdb.sql(query).fetchall() == [(1000, sum(range(1000, 2000)))]
    assert pytest.importorskip("polars").read_parquet("out.parquet")["id"].to_list() == [
        *range(2000)
    ]


def test_sparse_features_take_no_memory_where_they_are_absent(monkeypatch):
    for module in (features, sparse):
        monkeypatch.setattr(module, "MAX_DENSE_FEATURES", 10)
    rows = [{f"f{n}": [n], f"g{n % 3}": [b"a"] * (n % 2 + 1)} for n in range(1000)]
    rows[500]["f1"], rows[7] = [0.5], {}
    pbstream.write("in.tfrecord", map(example, rows))
    convert("in.tfrecord", "out.parquet", Example)
    assert dicts("out.parquet") == rows
    table = pbstream.read_table("in.tfrecord", Example, on_error="skip")
    del rows[500]
    assert table.get_total_buffer_size() < len(table) * table.num_columns
    for name in ("f0", "f700", "f999", "g1"):
        assert table[name].to_pylist() == [row.get(name) for row in rows]


@pytest.mark.slow
def test_twenty_thousand_sparse_names_stay_under_500_mb():
    pbstream.write("in.tfrecord", (example({f"f{n}": n, "id": n}) for n in range(20_000)))
    script = """
import pbstream, re
pbstream.convert("in.tfrecord", "out.parquet", pbstream.protos.Example)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 500_000
    assert pq.read_table("out.parquet", columns=["f19999"])[0].drop_null().to_pylist() == [19999]


def test_a_writer_advises_only_options_that_it_takes():
    with pytest.raises(Error, match=r"'b', which no record has.*leave it out of schema=$"):
        pbstream.write("out.parquet", [{"a": 1}], schema={"b": pa.int64()})
