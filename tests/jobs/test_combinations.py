"""Options of `convert` together, and the mistakes that must not pass in silence."""

import multiprocessing
import os
import sys

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import pbstream
from pbstream import Error, FunctionError, convert, example, sequence_example, to_dict
from pbstream.protos import Example, SequenceExample
from tests.jobs.rows import ROWS, id_of, ids, row
from tests.wire import T


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.tfrecord"


@pytest.fixture
def few(tmp_path):
    """Only the last record has `rare`."""
    path = tmp_path / "few.tfrecord"
    pbstream.write(path, [*map(row, range(19)), example({"id": 19, "rare": 1})])
    return path


def values(path, message_type=Example):
    return list(map(to_dict, pbstream.read(path, message_type)))


def test_names_may_come_from_a_generator(few, out):
    convert(few, out, Example, drop=(name for name in ["text", "label"]))
    assert values(out)[0] == {"id": [0]}
    with pytest.raises(Error, match="columns= takes a name"):
        convert(few, out, Example, map_batches=lambda batch: batch, columns=3)


@pytest.mark.parametrize(
    "options",
    [
        lambda name: {"drop": name},
        lambda name: {"drop": name, "map": lambda record: record},
        lambda name: {"where": f"{name} is None"},
        lambda name: {"columns": [name], "map_batches": lambda batch: batch},
    ],
)
def test_a_limit_hides_no_misspelling_and_invents_none(few, out, options):
    with pytest.raises(Error, match="'rear'"):
        convert(few, out, Example, limit=2, **options("rear"))
    assert not out.exists()
    convert(few, out, Example, limit=2, **options("rare"))
    assert ids(out) == [0, 1]


def test_a_limit_does_not_wait_for_a_live_pipe(out):
    reader, writer = os.pipe()
    with open(reader, "rb") as pipe, open(writer, "wb", buffering=0) as live:
        live.write(T(b"a", b"b", b"c"))
        convert(pipe, out, limit=2, input_framing="tfrecord", input_compression="none")
    assert list(pbstream.read(out)) == [b"a", b"b"]


def test_results_past_the_limit_are_not_dropped_records(few, out):
    summary = convert(few, out, Example, map_batches=lambda b: [b, b], batch_size=5, limit=17)
    assert (summary.read, summary.written, summary.dropped) == (10, 17, 0)


@pytest.mark.parametrize("form", ["parquet", "jsonl", "txtpb"])
def test_inference_reads_every_kind_of_source(few, out, form):
    convert(few, other := few.with_suffix(f".{form}"), Example)

    def double(batch):
        return {"id": pc.multiply(batch["id"], 2)}

    convert(other, out, Example, map_batches=double, schema="infer")
    assert ids(out) == list(range(0, 40, 2))


def test_the_schema_of_map_batches_lets_parquet_be_read_and_changes_no_kind(tmp_path, out):
    pq.write_table(pa.table({"price": [0.1], "n": [2]}), source := tmp_path / "in.parquet")

    def total(batch):
        return {"total": pc.multiply(batch["price"], batch["n"])}

    schema = {"price": pa.float32(), "n": pa.float32()}
    convert(source, out, Example, map_batches=total, columns=list(schema), schema=schema)
    assert list(pbstream.read(out, Example)) == [example({"price": 0.1, "n": 2, "total": 0.2})]


def test_a_sparse_feature_has_its_type_in_every_batch(few, out):
    def count(batch):
        return {"n": pc.list_value_length(batch["rare"]).fill_null(0)}

    convert(few, out, Example, map_batches=count, columns=["rare"], batch_size=5)
    assert [record["n"] for record in values(out)] == [[0]] * 19 + [[1]]


def test_a_sparse_feature_list_is_in_every_batch(tmp_path, out):
    source = tmp_path / "clips"
    pbstream.write(source, [sequence_example({"a": 1}), sequence_example({}, {"b": [1, 2]})])

    def count(batch):
        return {"n": pc.list_value_length(batch["feature_lists"].field("b")).fill_null(0)}

    convert(source, out, SequenceExample, map_batches=count, columns=["b"], batch_size=1)
    assert [record["context"]["n"] for record in values(out, SequenceExample)] == [[0], [2]]


def test_batches_do_not_depend_on_the_number_of_workers(source, tmp_path, monkeypatch):
    monkeypatch.setattr("pbstream.jobs.planning.SMALLEST_SPLIT", 1 << 10)
    for jobs in (1, 2):
        target = tmp_path / f"{jobs}@*"
        convert(source, target, Example, map_batches=lambda batch: batch.slice(0, 1), jobs=jobs)
    assert 1 < len(ids(tmp_path / "1@*")) < ROWS
    assert ids(tmp_path / "1@*") == ids(tmp_path / "2@*")


def test_a_result_that_is_too_large_can_be_skipped(few, out):
    def grow(record):
        return pbstream.update(record, {"big": bytes(500)}) if id_of(record) == 7 else record

    errors = []
    summary = convert(few, out, Example, map=grow, max_record_size=500, on_error=errors.append)
    assert (summary.written, summary.dropped, summary.failed) == (19, 0, 1)
    assert [(type(error), error.index) for error in errors] == [(pbstream.TooLargeError, 7)]


def test_options_that_would_do_nothing_are_refused(few, out):
    with pytest.raises(Error, match="would do nothing"):
        convert(few, out, Example, schema={"id": pa.float32()})
    with pytest.raises(Error, match="needs a target"):
        convert(few, None, Example)
    with pytest.raises(Error, match="dead_letter= names the target"):
        convert(few, out, Example, dead_letter=out)
    with pytest.raises(Error, match="no zlib"):
        convert("never read", out.with_suffix(".parquet"), Example, compression="zlib")
    assert os.listdir(out.parent) == [few.name]


def test_parquet_takes_the_level(source, tmp_path):
    for level in (1, 9):
        convert(source, tmp_path / f"{level}.parquet", Example, compression="gzip", level=level)
    assert (tmp_path / "9.parquet").stat().st_size < (tmp_path / "1.parquet").stat().st_size


def test_a_cast_for_parquet_keeps_keys_with_no_kind(tmp_path, out):
    records = [example({"x": 1}), example({"x": None})]
    pbstream.write(tmp_path / "in", records)
    convert(tmp_path / "in", tmp_path / "x.parquet", Example, schema={"x": pa.int8()})
    assert pq.read_schema(tmp_path / "x.parquet").types == [pa.int8()]
    convert(tmp_path / "x.parquet", out, Example)
    assert list(pbstream.read(out, Example)) == records


def test_an_exit_in_a_worker_does_not_end_the_caller(source, out):
    with pytest.raises(FunctionError, match="worker died") as caught:
        convert(source, out, Example, map=lambda e: sys.exit() if id_of(e) == 5000 else e, jobs=2)
    assert caught.value.index == 5000


def test_a_failing_setup_is_named_even_if_its_error_does_not_pickle(source, out):
    class NoModel(Exception):
        def __init__(self, name, path):
            super().__init__(f"no {name} in {path}")

    class Score:
        def setup(self):
            raise NoModel("model", "here")

        def __call__(self, record):
            return record

    with pytest.raises(FunctionError, match=r"Score.setup\(\) raised NoModel: no model in here"):
        convert(source, out, Example, map=Score(), jobs=2)


def test_a_daemon_process_does_the_work_itself(source, out, monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    convert(source, out, Example, map=lambda record: example({"id": os.getpid()}), jobs=2)
    assert ids(out) == [os.getpid()] * ROWS
