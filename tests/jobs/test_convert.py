import gzip
import io
import os
import zlib

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from google.protobuf.wrappers_pb2 import Int64Value

import pbstream
from pbstream import convert
from pbstream.protos import Example
from tests.jobs.rows import ROWS, id_of, ids, row
from tests.wire import T, framed


def counts(summary):
    return summary.read, summary.written, summary.dropped, summary.failed


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize("target", ["out", "out@5.pb.gz", "out@*.zst", "out.tfrecord.zlib"])
def test_kept_records_are_copied_in_order(source, rows, tmp_path, jobs, target):
    summary = convert(source, tmp_path / target, Example, where="label < 3", jobs=jobs)
    assert list(pbstream.read(tmp_path / target)) == [r for n, r in enumerate(rows) if n % 10 < 3]
    assert counts(summary) == (ROWS, 1800, 4200, 0)
    assert summary.paths == sorted(map(str, tmp_path.iterdir()))


def test_joined_parts_are_one_ordinary_stream(source, rows, tmp_path):
    convert(source, tmp_path / "out.gz", jobs=2)
    convert(source, tmp_path / "out.zlib", jobs=2)
    assert gzip.decompress((tmp_path / "out.gz").read_bytes()) == T(*rows)
    assert zlib.decompress((tmp_path / "out.zlib").read_bytes()) == T(*rows)


def test_shards_differ_by_one_record_at_most(source, tmp_path):
    summary = convert(source, tmp_path / "out@7.gz")
    assert [pbstream.count(path) for path in summary.paths] == [858] + [857] * 6


def test_bytes_do_not_depend_on_jobs(source, tmp_path):
    def mark(example):
        return pbstream.update(example, {"a": 1, "z": 2})

    for jobs in (1, 3):
        convert(source, tmp_path / f"{jobs}.gz", Example, map=mark, jobs=jobs)
    assert (tmp_path / "1.gz").read_bytes() == (tmp_path / "3.gz").read_bytes()


def test_steps_come_in_order(source, tmp_path):
    def split_in_two(example):
        return [pbstream.update(row(0), {"id": id_of(example), "half": half}) for half in (0, 1)]

    summary = convert(
        source,
        tmp_path / "out",
        Example,
        where=lambda example: id_of(example) in (5, 5000),
        map=split_in_two,
        select=["id", "half"],
        jobs=2,
    )
    assert list(map(pbstream.to_dict, pbstream.read(tmp_path / "out", Example))) == [
        {"id": [number], "half": [half]} for number in (5, 5000) for half in (0, 1)
    ]
    assert counts(summary) == (ROWS, 4, ROWS - 2, 0)


def test_map_can_change_the_type_or_drop(source, tmp_path):
    def first_two(example):
        return Int64Value(value=id_of(example) + 1) if id_of(example) < 2 else []

    convert(source, tmp_path / "out.jsonl", Example, map=first_two, jobs=2)
    assert (tmp_path / "out.jsonl").read_text() == '"1"\n"2"\n'


def test_without_a_type_functions_get_bytes(tmp_path):
    convert(io.BytesIO(T(b"a", b"b")), tmp_path / "out", where=lambda r: r > b"a", map=bytes.upper)
    assert (tmp_path / "out").read_bytes() == T(b"B")


def test_map_batches_gets_whole_batches(source, tmp_path):
    sizes = []

    def double(batch):
        sizes.append(len(batch))
        return {"twice": pc.multiply(pc.list_flatten(batch["id"]), 2)}

    options = {"map_batches": double, "columns": ["id"], "batch_size": 500, "jobs": 1}
    convert([source], tmp_path / "out@*", Example, **options)
    assert sizes == [500] * 12
    table = pbstream.read_table(tmp_path / "out@*", Example, schema="infer")
    assert table["twice"].to_pylist() == [2 * number for number in range(ROWS)]
    assert table["label"].to_pylist() == [number % 10 for number in range(ROWS)]


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize("limit", [0, 1, 1234, 3000, 10**6])
def test_limit_counts_records_written(source, tmp_path, monkeypatch, jobs, limit):
    monkeypatch.setattr("pbstream.local.workers.SECONDS_ALONE", 0)
    summary = convert(
        source, tmp_path / "out", Example, where="id % 2 == 0", limit=limit, jobs=jobs
    )
    assert ids(tmp_path / "out") == list(range(0, ROWS, 2))[:limit]
    assert summary.read == min(max(2 * limit - 1, 0), ROWS) == summary.written + summary.dropped


def test_faults_past_the_limit_do_not_count(source, tmp_path):
    source.write_bytes(source.read_bytes()[:-3])
    calls = []

    def brittle(example):
        calls.append(id_of(example))
        return example if id_of(example) < 5 else None

    summary = convert(source, tmp_path / "out", Example, map=brittle, limit=5, jobs=1)
    assert counts(summary) == (5, 5, 0, 0)
    assert calls == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("framing", ["delimited", "fixed32le", "fixed32be"])
def test_an_unknown_suffix_keeps_the_framing(rows, tmp_path, framing):
    (tmp_path / "empty").touch()
    (tmp_path / "in").write_bytes(framed(rows, framing))
    convert([tmp_path / "empty", tmp_path / "in"], tmp_path / "out.bin", jobs=2)
    assert (tmp_path / "out.bin").read_bytes() == framed(rows, framing)


def test_sources_of_every_size_and_kind(source, rows, tmp_path):
    pbstream.write(tmp_path / "large.gz", rows)
    pbstream.write(tmp_path / "small@40.pb", rows[:400])
    pbstream.write("memory://convert/in", rows[:7])
    stream, out = io.BytesIO(T(*rows[:9])), io.BytesIO()
    sources = [
        tmp_path / "small@*.pb",
        source,
        stream,
        tmp_path / "large.gz",
        "memory://convert/in",
    ]
    convert(sources, out, Example, map=lambda example: example, framing="tfrecord", jobs=2)
    assert out.getvalue() == T(*rows[:400], *rows, *rows[:9], *rows, *rows[:7])
    assert not stream.closed


def test_empty_input_gives_empty_output(tmp_path):
    summary = convert(io.BytesIO(), tmp_path / "out@*.gz", Example, where="x > 1")
    assert summary.paths == [str(tmp_path / "out-00000-of-00001.gz")]
    assert gzip.decompress((tmp_path / "out-00000-of-00001.gz").read_bytes()) == b""


def test_existing_output_needs_overwrite(source, tmp_path):
    convert(source, tmp_path / "out@3")
    with pytest.raises(pbstream.OutputExistsError, match="out-00000-of-00003"):
        convert(source, tmp_path / "out@2")
    convert(tmp_path / "out@3", tmp_path / "out@2", Example, where="id < 4", overwrite=True)
    assert sorted(os.listdir(tmp_path)) == ["out-00000-of-00002", "out-00001-of-00002"]
    assert ids(tmp_path / "out@2") == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "lable < 5"}, "lable"),
        ({"drop": ["txet"]}, "txet"),
        ({"map_batches": lambda batch: batch, "columns": ["id", "lable"]}, "lable"),
        ({"where": "label <"}, "where"),
        ({"map": 5}, "must be a function"),
        ({"map": len, "map_batches": len}, "not both"),
        ({"columns": ["id"]}, "goes with map= or map_batches="),
        ({"jobs": 0}, "jobs= must be"),
        ({"limit": -1}, "limit= must be"),
        ({"compression": "rar"}, "unknown compression"),
        ({"on_error": "ignore"}, "on_error is"),
    ],
)
def test_a_refused_job_leaves_nothing(source, tmp_path, options, message):
    with pytest.raises(pbstream.Error, match=message):
        convert(source, tmp_path / "out", Example, **options)
    assert os.listdir(tmp_path) == []


def test_unknown_rows_are_counted(tmp_path):
    pbstream.write(tmp_path / "in", map(pbstream.example, [{"x": 1}, {"x": 9}, {"y": 1}]))
    summary = convert(tmp_path / "in", tmp_path / "out", Example, where="x < 5")
    assert (summary.written, summary.dropped, summary.unknown) == (1, 2, 1)


def test_progress_reaches_the_total(source, tmp_path):
    steps = []
    convert(source, tmp_path / "out", progress=lambda *step: steps.append(step))
    assert len(steps) > 1
    assert steps[-1] == (source.stat().st_size,) * 2


@pytest.mark.parametrize("name", ["t.jsonl", "t.jsonl.gz", "t.txtpb", "t.parquet", "t@3.parquet"])
def test_documents_round_trip(source, rows, tmp_path, name):
    convert(source, tmp_path / name, Example)
    convert(tmp_path / name, tmp_path / "back.pb", Example)
    assert list(pbstream.read(tmp_path / "back.pb", Example)) == list(map(Example.FromString, rows))


@pytest.mark.parametrize("schema", [None, {"id": "int64"}])
def test_parquet_faults_name_the_source_record(tmp_path, schema):
    good = pbstream.example({"id": 1}).SerializeToString()
    (tmp_path / "in").write_bytes(T(good, b"\x0a\x05ab", good))
    with pytest.raises(pbstream.DecodeError) as caught:
        convert(tmp_path / "in", tmp_path / "out.parquet", Example, schema=schema)
    assert (caught.value.path, caught.value.index) == (str(tmp_path / "in"), 1)
    options = {"schema": schema, "on_error": "skip"}
    assert counts(convert(tmp_path / "in", tmp_path / "out.parquet", Example, **options)) == (
        3,
        2,
        0,
        1,
    )


def test_a_parquet_schema_casts_and_hides_nothing(source, tmp_path):
    convert(source, tmp_path / "out.parquet", Example, schema={"label": pa.int8()})
    types = {field.name: field.type for field in pq.read_schema(tmp_path / "out.parquet")}
    assert types == {"id": pa.int64(), "label": pa.int8(), "text": pa.string()}


def test_map_batches_with_an_inferred_schema(source, tmp_path):
    def shift(batch):
        return {"id": pc.add(batch["id"], 1)}

    convert(source, tmp_path / "out", Example, map_batches=shift, columns=["id"], schema="infer")
    assert ids(tmp_path / "out") == list(range(1, ROWS + 1))


def test_a_feature_that_only_dropped_records_have_is_no_misspelling(tmp_path):
    pbstream.write(tmp_path / "in", map(pbstream.example, [{"x": 1}, {"x": 9, "secret": 1}]))
    assert (
        convert(tmp_path / "in", tmp_path / "out", Example, where="x < 5", drop="secret").written
        == 1
    )
