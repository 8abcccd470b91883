import io
import pickle
import random

import pyarrow as pa
import pytest

import pbstream
from pbstream.protos import Example, SequenceExample, XPlane
from pbstream.storage.inputs import Stated


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, ids, **features):
    pbstream.write(name, (pbstream.example({"id": n, **features}) for n in ids))


def rows_of(tasks):
    shipped = [pickle.loads(pickle.dumps(task)) for task in tasks]
    return pa.Table.from_batches(batch for task in shipped for batch in task.batches())


def table_of(scan):
    return pa.Table.from_batches(scan.batches(), scan.schema)


@pytest.mark.parametrize("suffix", ["tfrecord", "pb", "tfrecord.gz", "jsonl", "parquet"])
@pytest.mark.parametrize("options", [{}, {"where": "id % 3 == 0", "limit": 200}, {"shard": (1, 2)}])
def test_tasks_give_each_row_once_with_one_schema(suffix, options):
    write(f"a.{suffix}", range(500))
    write(f"b.{suffix}", range(500, 1000), late=1.5)
    scan = pbstream.Scan("*", Example, **options)
    tasks = scan.tasks(1000)
    assert len(tasks) > 2 or suffix != "tfrecord" or options
    expected = pbstream.read_table("*", Example, **options)
    assert rows_of(tasks).schema == scan.schema
    assert rows_of(tasks).select(expected.schema.names).to_pylist() == expected.to_pylist()


def test_a_task_carries_only_its_own_files():
    write("in@200.tfrecord", range(200))
    tasks = pbstream.Scan("in@200.tfrecord", Example).tasks(1 << 20)
    assert 10 < len(tasks) < 20  # small files are grouped
    assert sum(pickle.dumps(task).count(b"-of-00200") for task in tasks) == 200
    assert rows_of(tasks)["id"].to_pylist() == [[n] for n in range(200)]


def test_the_type_that_the_files_state_is_settled_too():
    write("a.parquet", [1])
    write("b.parquet", [2], late=1.5)
    assert rows_of(pbstream.Scan("*").tasks(1))["late"].to_pylist() == [None, [1.5]]


def test_the_schema_of_named_features_needs_no_whole_pass(tmp_path):
    write("a.tfrecord", [1])
    write("b.tfrecord", [2])
    scan = pbstream.Scan("*", Example, columns=["id"])
    (tmp_path / "b.tfrecord").unlink()
    assert scan.schema == pa.schema({"id": pa.list_(pa.int64())})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["idd"]}, "idd"),
        ({"where": "idd > 1"}, "idd"),
        ({"shuffle": 0}, "shuffle= needs one reader"),
        ({"max_errors": 0}, "max_errors= needs one reader"),
        ({"follow": True}, "follow= needs one reader"),
    ],
)
def test_tasks_are_refused_on_the_driver(options, message):
    write("in.tfrecord", [1])
    with pytest.raises(pbstream.Error, match=message):
        pbstream.Scan("in.tfrecord", Example, **options).tasks()


def test_workers_cannot_share_a_stream():
    with pytest.raises(pbstream.Error, match="workers need files"):
        pbstream.Scan(io.BytesIO(), Example).tasks()


def test_narrowing_keeps_the_paths_that_were_chosen():
    pbstream.write("in.pb", [XPlane(name="cpu", lines=[{"id": 1, "name": "main"}])])
    scan = pbstream.Scan("in.pb", XPlane, columns=["name", "lines.id"], with_filename=True)
    assert table_of(scan.narrowed(columns=["lines"])).to_pylist() == [{"lines": [{"id": 1}]}]
    assert table_of(scan.narrowed(columns=["filename"])).to_pylist() == [{"filename": "in.pb"}]
    with pytest.raises(pbstream.Error, match="no column 'id'"):
        scan.narrowed(columns=["id"])


def test_narrowing_tells_a_feature_from_a_list_of_the_same_name():
    clip = pbstream.sequence_example({"a": 1}, {"a": [[2], [3]]})
    pbstream.write("in.tfrecord", [clip])
    scan = pbstream.Scan("in.tfrecord", SequenceExample)
    assert table_of(scan.narrowed(columns=["a"])).to_pylist() == [{"a": [1]}]
    lists = table_of(scan.narrowed(columns=["feature_lists"]))
    assert lists.to_pylist() == [{"feature_lists": {"a": [[2], [3]]}}]


def test_narrowing_changes_no_default_and_no_padding():
    write("in.tfrecord", [1])
    schema = {"id": pa.list_(pa.int64(), 2), "box": pa.list_(pa.int64(), 4)}
    options = {"defaults": {"box": 0}, "pad": {"id": 0}, "where": "len(box) == 4"}
    scan = pbstream.Scan("in.tfrecord", Example, schema=schema, **options)
    assert table_of(scan.narrowed(columns=["id"])).to_pylist() == [{"id": [1, 0]}]
    assert table_of(scan.narrowed(columns=["box"])).to_pylist() == [{"box": [0] * 4}]


def test_a_followed_scan_survives_pickling_and_has_no_splits(tmp_path):
    pbstream.write(tmp_path / "log.tfrecord", [b"a"])
    scan = pickle.loads(
        pickle.dumps(pbstream.Scan(tmp_path / "log.tfrecord", follow=True, limit=1))
    )
    assert [block.payloads() for block in scan.blocks()] == [[b"a"]]
    with pytest.raises(pbstream.Error, match="has no splits"):
        list(scan.splits())


def test_a_slice_of_a_compressed_shard_is_not_counted_by_its_table(tmp_path):
    pbstream.write(tmp_path / "a.gz", [random.Random(n).randbytes(1000) for n in range(100)])
    [shard] = pbstream.Scan(tmp_path / "a.gz").inputs
    assert pbstream.count([shard._replace(stated=Stated(str(tmp_path), 100, 10, 30))]) == 20


@pytest.mark.parametrize("cut", [{"select": ["id"]}, {"drop": ["b"]}])
@pytest.mark.parametrize("choice", [{"columns": ["b"]}, {"schema": {"b": pa.int64()}}])
def test_no_column_is_made_up_for_what_is_cut(cut, choice):
    write("a", range(3), b=5)
    with pytest.raises(pbstream.Error, match=f"{min(choice)}= and {min(cut)}= both choose"):
        pbstream.Scan("a", Example, **cut, **choice)
    scan = pbstream.Scan("a", Example, **cut, schema="infer")
    assert rows_of(scan.tasks()).to_pydict() == {"id": [0, 1, 2]}
    with pytest.raises(pbstream.Error, match="no column 'b'"):
        scan.narrowed(
            **{name: pa.schema(v) if name == "schema" else v for name, v in choice.items()}
        )
