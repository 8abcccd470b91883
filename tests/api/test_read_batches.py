"""`read_batches`, `read_table` and `infer_schema` on files."""

import contextlib
import io
import os
import threading

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import pbstream
from pbstream import CorruptError, DecodeError, Error, infer_schema, read_batches, read_table
from pbstream.protos import Event, Example, SequenceExample, XPlane, XSpace
from tests.columns.generate import example_of, example_row, feature_names, message_row, rows_of
from tests.wire import framed

LABEL = {"label": pa.int64()}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """So that a few hundred records make many tasks."""
    monkeypatch.setattr("pbstream.reading.scan.STEP_BLOCK_SIZE", 600)
    monkeypatch.setattr("pbstream.core.bundling.SMALL_BLOCK", 200)
    monkeypatch.setattr("pbstream.core.bundling.BUNDLE_SIZE", 2400)


@pytest.fixture
def file_of(tmp_path):
    def make(records, name="a.tfrecord"):
        payloads = [
            each if isinstance(each, bytes) else each.SerializeToString() for each in records
        ]
        (tmp_path / name).write_bytes(framed(payloads))
        return tmp_path / name

    return make


def labelled(count, first=0):
    return [example_of(label=[n], name=[b"n%d" % n]) for n in range(first, first + count)]


def labels(found):
    return [value for batch in found for [value] in batch["label"].to_pylist()]


@contextlib.contextmanager
def pipe_of(path):
    reading, writing = os.pipe()
    os.write(writing, path.read_bytes())
    os.close(writing)
    with open(reading, "rb") as pipe:
        yield pipe


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("size", [1, 7, 100, 1000])
def test_batches_have_the_size_asked_for_in_order(file_of, size, threads):
    paths = [file_of(labelled(150), "a"), file_of([], "b"), file_of(labelled(150, 150), "c")]
    found = list(read_batches(paths, Example, batch_size=size, threads=threads))
    assert [len(batch) for batch in found] == [min(size, 300 - at) for at in range(0, 300, size)]
    assert labels(found) == list(range(300))


@pytest.mark.parametrize("size", [None, 64])
def test_a_late_feature_widens_the_schema(file_of, size):
    path = file_of([example_of(a=None), *labelled(200), example_of(a=[1.5], z=[1]), *labelled(99)])
    found = list(read_batches(path, Example, batch_size=size, threads=3))
    assert found[0].schema.names == ["a", "label", "name"]
    assert found[-1].schema.names == ["a", "label", "name", "z"]
    table = read_table(path, Example)
    assert table["a"].to_pylist() == [None] * 201 + [[1.5]] + [None] * 99
    assert pa.table(read_batches(path, Example, batch_size=size)) == table


def test_late_feature_lists_widen_the_schema(file_of):
    first, last = SequenceExample(), SequenceExample()
    first.feature_lists.feature_list["a"].feature.add()
    for name in "ab":
        last.feature_lists.feature_list[name].feature.add().int64_list.value.append(1)
    records = [SequenceExample()] * 100 + [first] * 100 + [last]
    table = read_table(file_of(records), SequenceExample)
    assert rows_of(table) == [example_row(each, table.schema) for each in records]
    assert table["feature_lists"].type.num_fields == 2


@pytest.mark.parametrize("size", [None, 50])
@pytest.mark.parametrize("bad", [b"\xff", example_of(label=[0.5])], ids=["malformed", "kind"])
def test_good_rows_come_before_a_fault(file_of, bad, size):
    path = file_of([*labelled(123), bad, *labelled(200, 123)])
    found = []
    with pytest.raises(DecodeError) as raised:
        found.extend(read_batches(path, Example, batch_size=size, threads=3))
    assert labels(found) == list(range(123))
    assert (raised.value.path, raised.value.index) == (str(path), 123)
    reader = read_batches(path, Example, batch_size=size, on_error="skip")
    assert (labels(reader), reader.skipped) == (list(range(323)), 1)


def test_good_rows_come_before_a_bad_checksum(file_of):
    path = file_of(labelled(100))
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    found = []
    with pytest.raises(CorruptError):
        found.extend(read_batches(path, Example, batch_size=64))
    assert labels(found) == list(range(99))


def test_faults_in_small_files_name_their_own_file(file_of):
    paths = [file_of([*labelled(1, n), b"\xff"], f"{n:02}") for n in range(30)]
    errors = []
    found = read_batches(paths, Example, where="label != 3", on_error=errors.append)
    assert labels(found) == [n for n in range(30) if n != 3]
    assert [(error.path, error.index) for error in errors] == [(str(path), 1) for path in paths]
    found = []
    with pytest.raises(DecodeError, match="max_errors=4"):
        found.extend(read_batches(paths, Example, max_errors=4))
    assert labels(found) == [0, 1, 2, 3, 4]


def test_sparse_features_make_shorter_batches(file_of, monkeypatch):
    monkeypatch.setattr("pbstream.columns.decode.batching.CELL_BUDGET", 1)
    monkeypatch.setattr("pbstream.reading.scan.STEP_BLOCK_SIZE", 2**20)
    records = [example_of(label=[n], **{f"f{n % 50}": [n]}) for n in range(500)]
    found = list(read_batches(file_of(records), Example))
    assert max(map(len, found)) <= 64
    assert labels(found) == list(range(500))


@pytest.mark.parametrize(
    "where",
    ["label % 50 == 0", lambda e: e.features.feature["label"].int64_list.value[0] % 50 == 0],
)
def test_where(file_of, where):
    table = read_table(file_of(labelled(200)), Example, schema={"name": pa.string()}, where=where)
    assert table.to_pydict() == {"name": ["n0", "n50", "n100", "n150"]}


def test_a_feature_that_no_record_has_is_noticed(file_of):
    path = file_of([*labelled(50), example_of(label=[-1], rare=[1])])
    with pytest.raises(Error, match=r"'lable'.*'label'"):
        read_table(path, Example, columns=["lable"])
    with pytest.raises(Error, match=r"'lable'.*'label'"):
        infer_schema(path, Example, columns=["lable"])
    with pytest.raises(Error, match="lable"):
        read_table(path, Example, where="lable > 1")
    assert read_table(path, Example, columns=["rare"], where="label > 0")["rare"].null_count == 49
    with pytest.raises(Error, match="schema= names the feature 'lable'"):
        read_table(path, Example, schema={"lable": pa.int64()})
    assert read_table(file_of([], "empty"), Example, columns=["lable"]).shape == (0, 1)


def test_shards_and_shuffles_keep_every_record(file_of):
    paths = [file_of(labelled(100, first), f"{first}") for first in (0, 100)]
    shards = [labels(read_batches(paths, Example, shard=(index, 3))) for index in range(3)]
    assert sorted(label for shard in shards for label in shard) == list(range(200))
    shuffled = labels(read_batches(paths, Example, shuffle=1))
    assert shuffled != sorted(shuffled) == list(range(200))


def test_a_followed_file_gives_what_is_there(file_of):
    with read_batches(file_of(labelled(3)), Example, follow=True, framing="tfrecord") as reader:
        assert labels([next(reader)]) == [0, 1, 2]


def test_threads_start_late_and_end_with_the_reader(file_of):
    before = threading.active_count()
    with read_batches(file_of(labelled(3)), Example) as reader:
        next(reader)
        assert threading.active_count() == before
    with read_batches(file_of(labelled(2000)), Example, threads=2) as reader:
        next(reader), next(reader)
        assert threading.active_count() > before
    assert threading.active_count() == before


def test_duckdb_polars_and_pandas(file_of):
    path = file_of([*labelled(300), example_of(late=[b"x"])])
    records = read_batches(path, Example, schema="infer")
    assert duckdb.sql("select sum(label), max(late) from records").fetchall() == [(44850, "x")]
    query = "select count(*) from records a join records b using (label)"
    assert duckdb.sql(query).fetchall() == [(300,)]
    assert pl.DataFrame(records)["label"].sum() == 44850
    assert pl.DataFrame(read_batches(path, Example))["late"].to_list()[-1] == [b"x"]
    assert read_table(path, Example, schema="infer").to_pandas()["name"][7] == "n7"


def test_a_fault_reaches_duckdb(file_of):
    records = read_batches(file_of([*labelled(300), b"\xff"]), Example)  # noqa: F841
    with pytest.raises(duckdb.Error, match="record 300"):
        duckdb.sql("select count(*) from records").fetchall()


def test_a_pipe_needs_a_schema_to_be_a_table(file_of):
    path = file_of(labelled(5))
    with pipe_of(path) as pipe, pytest.raises(Error, match="schema="):
        pa.table(read_batches(pipe, Example))
    with pipe_of(path) as pipe:
        assert len(read_table(pipe, Example)) == 5
    with pipe_of(path) as pipe:
        records = read_batches(pipe, Example, schema=LABEL)
        assert duckdb.sql("select sum(label) from records").fetchall() == [(10,)]
        with pytest.raises(pa.ArrowException, match="only once"):
            pa.table(records)
    assert (
        read_table(io.BytesIO(path.read_bytes()), Example, schema="infer")["label"][4].as_py() == 4
    )


def test_numpy(file_of):
    records = [
        example_of(id=[2**62 + n], pair=[1.0, n], tokens=[n] * n or "int64_list", raw=[b"a\0"])
        for n in range(4)
    ]
    records[3].features.feature["rare"].int64_list.value.append(2**62 + 1)
    _, batch = read_batches(file_of(records), Example, schema="infer", batch_size=2).numpy()
    assert batch["id"].tolist() == [2**62 + 2, 2**62 + 3]
    assert batch["id"].flags.writeable
    assert (batch["pair"].dtype, batch["pair"].tolist()) == (np.float32, [[1, 2], [1, 3]])
    values, offsets = batch["tokens"]
    assert (values.tolist(), offsets.tolist()) == ([2, 2, 3, 3, 3], [0, 2, 5])
    assert batch["raw"].tolist() == [b"a\0"] * 2
    assert batch["rare"].tolist() == [None, 2**62 + 1]


def test_numpy_tensors_and_nested_messages(file_of):
    path = file_of([example_of(x=[1, 2, 3, 4]), Example()])
    [batch] = read_batches(
        path, Example, schema={"x": pa.fixed_shape_tensor(pa.int8(), [2, 2])}
    ).numpy()
    assert batch["x"].tolist() == [[[1, 2], [3, 4]], [[None] * 2] * 2]
    planes = [XPlane(lines=[{"id": 1}, {"id": 2}], stat_metadata={5: {"name": "a"}}), XPlane()]
    [batch] = read_batches(file_of(planes), XPlane).numpy()
    assert batch["lines"].values["id"].tolist() == [1, 2]
    assert batch["stat_metadata"].values["value"]["name"].tolist() == ["a"]


def test_examples_without_features_are_still_rows(file_of):
    path = file_of([Example()] * 100)
    assert [len(batch) for batch in read_batches(path, Example, batch_size=70)] == [70, 30]
    assert len(read_table(path, Example)) == 100


@pytest.mark.parametrize(
    "options", [{"batch_size": 0}, {"threads": 0}, {"schema": "guess"}, {"where": "label <"}]
)
def test_bad_options_fail_before_any_reading(file_of, options):
    with pytest.raises(Error):
        read_batches(file_of([]), Example, **options)


@pytest.mark.slow
def test_tensorflows_own_class_gives_what_tensorflow_parses(file_of):
    tf = pytest.importorskip("tensorflow")
    payloads = [each.SerializeToString() for each in labelled(20)]
    theirs = tf.io.parse_example(payloads, {"label": tf.io.FixedLenFeature([], tf.int64)})
    ours = read_table(file_of(payloads), tf.train.Example, schema=LABEL)
    assert ours["label"].to_pylist() == theirs["label"].numpy().tolist()


@pytest.mark.parametrize("schema", [None, "infer"])
def test_real_examples(manifest, monkeypatch, schema):
    monkeypatch.undo()
    types = {"tensorflow.Example": Example, "tensorflow.SequenceExample": SequenceExample}
    entries = [entry for entry in manifest if entry["message_type"] in types]
    assert entries
    for entry in entries:
        message_type = types[entry["message_type"]]
        table = read_table(entry["path"], message_type, schema=schema)
        messages = list(pbstream.read(entry["path"], message_type))
        assert len(table) == entry["records"]
        step = 1 + len(table) // 200
        sample = table.take(list(range(0, len(table), step)))
        assert rows_of(sample) == [example_row(each, table.schema) for each in messages[::step]]
        names = {name.partition("feature_lists.")[0] for e in messages for name in feature_names(e)}
        assert {name or "feature_lists" for name in names} == set(table.schema.names)


def test_the_two_taxi_files_together(corpus, monkeypatch):
    monkeypatch.undo()
    paths = sorted(corpus.glob("tfx-taxi/data_tfrecord-*"))
    with pytest.raises(DecodeError, match="infer"):
        read_table(paths, Example)
    table = read_table(paths, Example, schema="infer")
    assert table["trip_seconds"].type == pa.float32()
    assert rows_of(table) == [example_row(e, table.schema) for e in pbstream.read(paths, Example)]
    long_trips = read_table(paths, Example, columns=["fare"], where="trip_seconds > 600")
    assert len(long_trips) == sum((s or 0) > 600 for s in table["trip_seconds"].to_pylist())


def test_real_messages(manifest):
    types = {"tensorflow.Event": Event, "tensorflow.profiler.XSpace": XSpace}
    entries = [entry for entry in manifest if entry["message_type"] in types]
    assert entries
    for entry in entries:
        options = {"message_type": types[entry["message_type"]], "framing": entry["framing"]}
        table = read_table(entry["path"], **options)
        messages = pbstream.read(entry["path"], **options)
        assert rows_of(table) == [message_row(each, table.schema) for each in messages]


@pytest.mark.parametrize("threads", [1, 2])
def test_faults_are_reported_in_file_order(tmp_path, threads):
    records = [pbstream.example({"x": bytes(500)}).SerializeToString()] * 3000
    records[1500] = b"\xff"
    pbstream.write(path := tmp_path / "cut", records)
    path.write_bytes(path.read_bytes()[:-3])
    errors = []
    table = pbstream.read_table(path, Example, on_error=errors.append, threads=threads)
    assert (len(table), [error.index for error in errors]) == (2998, [1500, 2999])
