"""The data source, called as Spark calls it, with a pickle between the steps and no JVM."""

import json
import os
import pickle
from datetime import UTC, datetime
from decimal import Decimal
from types import SimpleNamespace

import pyarrow as pa
import pytest

import pbstream
from pbstream.protos import Example

sql = pytest.importorskip("pyspark.sql.types")
from pbstream.spark import RecordsDataSource, arrow_schema, save  # noqa: E402


def shipped(value):
    return pickle.loads(pickle.dumps(value))


def data_source(options):
    return RecordsDataSource({"type": "Example"} | {k: str(v) for k, v in options.items()})


def load(path=None, given=None, **options):
    source = data_source({"path": path, **options} if path else options)
    schema = given or source.schema()
    reader = shipped(source).reader(schema)
    batches = [b for each in reader.partitions() for b in shipped(reader).read(shipped(each))]
    return pa.Table.from_batches(batches, arrow_schema(schema))


def store(table, path, mode="append", **options):
    writer = data_source({"path": path, **options}).writer(None, mode == "overwrite")
    batches = pa.table(table).to_batches()
    shipped(writer).write(iter(batches))  # a speculative attempt, which loses
    shipped(writer).commit([shipped(shipped(writer).write(iter(batches)))])


def ids_in(path):
    return load(path, sql.StructType().add("id", sql.LongType()))["id"].to_pylist()


def test_options_are_taken_from_text(source):
    options = {"schema": "infer", "defaults": {"late": 1.0}, "with_filename": "true", "limit": 2}
    table = load(source, columns="id, late", where="label in (3, 4)", split_size=999, **options)
    assert table.to_pylist() == [{"id": n, "late": 1.0, "filename": source} for n in (3, 4)]
    assert len(load(paths=json.dumps([source, source]), with_filename="false")) == 2000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"colums": "id"}, "did you mean columns"),
        ({"columns": "idd"}, "idd"),
        ({"type": "Exampel"}, "did you mean tensorflow.Example"),
        ({"with_filename": "no"}, "true or false"),
        ({"split_size": "0"}, "number of bytes"),
        ({"storage_options": "{secret"}, "^(?!.*secret).*storage_options"),
    ],
)
def test_bad_options_are_refused(source, options, message):
    with pytest.raises(pbstream.Error, match=message):
        load(source, **options)


def test_the_users_schema_chooses_columns_and_types(source):
    given = sql.StructType().add("filename", sql.StringType()).add("name", sql.StringType())
    table = load(source, given.add("label", sql.ByteType(), False), with_filename=True)
    assert table.slice(11, 1).to_pylist() == [{"filename": source, "name": "item 11", "label": 1}]
    with pytest.raises(pbstream.Error, match="'id' cannot be read as date"):
        load(source, sql.StructType().add("id", sql.DateType()))


def test_the_source_is_listed_once_and_a_partition_carries_only_its_files(out):
    pbstream.write_batches(out / "in@30.tfrecord", {"id": range(30)}, Example)
    source = data_source({"path": out, "split_size": 1})
    schema = source.schema()
    pbstream.write_batches(out / "later.tfrecord", {"id": [1]}, Example)
    reader = (source := shipped(source)).reader(schema)
    sent = b"".join(pickle.dumps((source, reader, each)) for each in reader.partitions())
    assert b"later" not in sent and sent.count(b"-of-00030") == len(reader.partitions())


def test_an_empty_source_has_no_rows(out):
    assert len(load(out / "none-*", allow_missing=True, type="XPlane")) == 0


@pytest.mark.parametrize("name", ["in.pb", "in.parquet", "in.jsonl"])
def test_unsigned_numbers_keep_their_values(moderns, proto, tmp_path, name):
    pbstream.write(tmp_path / name, moderns)
    table = load(tmp_path / name, type="Modern", proto=proto)
    assert table["one_uint64"].to_pylist() == [Decimal(2**64 - 1), 0]
    store(table, tmp_path / "out.pb", type="Modern", proto=proto)
    assert list(pbstream.read(tmp_path / "out.pb", type(moderns[0]))) == moderns


@pytest.mark.parametrize("number", ["-1", "0.5", str(2**64)])
def test_a_decimal_that_its_field_cannot_hold_is_refused(proto, out, number):
    with pytest.raises(pbstream.DecodeError, match="one_uint64"):
        store({"one_uint64": [Decimal(number)]}, out / "a.pb", type="Modern", proto=proto)


def test_nanoseconds_are_never_cut_unasked(proto, tmp_path):
    WellKnown, path = pbstream.message_type("WellKnown", proto), tmp_path / "in.pb"
    options = {"type": "WellKnown", "proto": proto}
    pbstream.write(path, [WellKnown(timestamp={"seconds": -62135596800, "nanos": 1000})])
    assert load(path, **options)["timestamp"].to_pylist() == [datetime(1, 1, 1, 0, 0, 0, 1, UTC)]
    for field in ("duration", "timestamp"):
        pbstream.write(path, [WellKnown(**{field: {"nanos": 1999}})])
        with pytest.raises(pbstream.DecodeError, match=f"in.pb, .*offset 0.*{field}.*finer"):
            load(path, **options)
        parts = sql.StructType().add("seconds", sql.LongType()).add("nanos", sql.IntegerType())
        exact = load(path, sql.StructType().add(field, parts), **options)
        assert exact.to_pylist() == [{field: {"seconds": 0, "nanos": 1999}}]
    assert load(path, timestamps="us", **options)["timestamp"][0].value == 1


@pytest.mark.parametrize(
    "name", ["data", "data/", "a.tfrecord", "a@2.pb.gz", "a@*.parquet", "data/a-{job}@*.pb.gz"]
)
def test_save_modes(out, name):
    path = f"{out}/{name}"
    source = path.partition("/a-{")[0]

    def saved(ids, *mode):
        writer = SimpleNamespace(
            save=lambda path, format, mode, type: store({"id": ids}, path, mode)
        )
        save(SimpleNamespace(write=writer), path, *mode, type="Example")
        return ids_in(source)

    assert saved([1, 2]) == [1, 2]
    assert saved([3], "append") == [1, 2, 3]
    assert saved([4], "ignore") == [1, 2, 3]
    with pytest.raises(pbstream.OutputExistsError):
        saved([5])
    assert saved([6], "overwrite") == [6]
    assert saved([], "overwrite") == []
    assert list(out.rglob(".*")) == []


def test_a_file_with_no_suffix_is_not_taken_for_a_folder(out):
    pbstream.write_batches(out / "plain", {"id": [1]}, Example)
    store({"id": [2]}, out / "plain")
    assert ids_in(out / "plain") == [1, 2]


def test_jobs_may_append_to_a_folder_at_the_same_time(out):
    first = data_source({"path": out}).writer(None, False)
    message = first.write(iter([pa.record_batch({"id": [1]})]))
    store({"id": [2]}, out)
    first.commit([message])
    assert ids_in(out) == [1, 2]


def test_overwriting_a_folder_leaves_no_old_records_among_the_new(out):
    pbstream.write_batches(out / "other.tfrecord", {"id": [1]}, Example)
    with pytest.raises(pbstream.OutputExistsError, match=r"other\.tfrecord would stay"):
        store({"id": [2]}, out, "overwrite")
    assert os.listdir(out) == ["other.tfrecord"]


def test_an_attempt_that_outlives_an_aborted_job_leaves_nothing(out):
    store({"id": [1]}, out)
    before, writer = os.listdir(out), data_source({"path": out}).writer(None, True)
    shipped(writer).abort([None])
    with pytest.raises(pbstream.Error, match="job has ended"):
        shipped(writer).write(iter([pa.record_batch({"id": [2]})]))
    assert os.listdir(out) == before


def test_java_gives_no_offsets_for_an_empty_array(out):
    """Arrow allows that. Whatever lies at the address must not be taken for an offset."""
    nothing = pa.py_buffer(b"\x7f" * 8).slice(0, 0)
    texts = pa.Array.from_buffers(pa.binary(), 0, [None, nothing, nothing])
    steps = pa.Array.from_buffers(pa.list_(pa.binary()), 0, [None, nothing], children=[texts])
    offsets = [None, pa.py_buffer(bytes(8))]
    column = pa.Array.from_buffers(pa.list_(steps.type), 1, offsets, children=[steps])
    store({"frames": column}, out, type="SequenceExample")
    [clip] = pbstream.read(out, pbstream.protos.SequenceExample)
    assert {name: len(each.feature) for name, each in clip.feature_lists.feature_list.items()} == {
        "frames": 0
    }


@pytest.mark.parametrize("value", [123456789.123, Decimal("1.5"), datetime(2020, 1, 1, tzinfo=UTC)])
def test_advice_to_pass_a_schema_is_put_in_sparks_terms(out, value):
    with pytest.raises(pbstream.Error, match="In Spark, cast the column"):
        store({"x": [value]}, out)


def test_advice_to_name_the_type_is_put_in_sparks_terms(source):
    with pytest.raises(pbstream.Error, match=r'In Spark, .*option\("type"'):
        RecordsDataSource({"path": source}).schema()


@pytest.mark.parametrize("schema", [{}, {"schema": "infer"}])
def test_what_select_or_drop_removes_has_no_column(source, moderns, proto, out, schema):
    assert load(source, select="id, name", **schema).column_names == ["id", "name"]
    assert load(source, drop="late, name", **schema).column_names == ["id", "label"]
    pbstream.write(out / "in.pb", moderns)
    table = load(out / "in.pb", type="Modern", proto=proto, select="nested.one_uint64", **schema)
    assert table.to_pylist() == [{"nested": {"one_uint64": 2**64 - 1}}, {"nested": None}]


@pytest.mark.parametrize("options", [{"compression": "gzip"}, {"framing": "delimited"}])
def test_appending_keeps_a_format_that_the_name_does_not_tell(out, options):
    store({"id": [1]}, out / "a.records", **options)
    store({"id": [2]}, out / "a.records")
    assert pbstream.count(out / "a.records", **options) == 2
