"""Every transform in one pipeline, on each runner, with workers in other processes."""

import json
import os
from collections import Counter
from types import SimpleNamespace

import apache_beam as beam
import pyarrow as pa
import pytest
from apache_beam.dataframe.convert import to_dataframe, to_pcollection
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

import pbstream
from pbstream.beam import (
    Convert,
    ReadAllRecords,
    ReadBatches,
    ReadRecords,
    WriteBatches,
    WriteRecords,
)
from pbstream.protos import Example
from tests.beam.support import (
    ROOT,
    TWO_PROCESSES,
    counters,
    hidden,
    ids,
    pipeline,
    records,
    write_examples,
    write_late_nested,
)

COUNT = 6000

pytestmark = pytest.mark.slow


def private_class():
    file = descriptor_pb2.FileDescriptorProto(name="private.proto", package="own", syntax="proto3")
    file.message_type.add(name="Point").field.add(name="x", number=1, type=3, label=1)
    added = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(added.message_types_by_name["Point"])


Point = private_class()


def conversions():
    def fragile(example):
        number = example.features.feature["id"].int64_list.value[0]
        return [example] * (number % 3) if number % 1000 else 1 / 0

    return {
        "where@3.tfrecord.gz": {"where": "label < 5"},
        "free@*.pb": {"select": ["id"]},
        "limit.tfrecord": {"where": "label == 3", "limit": 250},
        "map@2.tfrecord": {"map": fragile, "on_error": "skip"},
        "batches.tfrecord": {"map_batches": lambda batch: batch.select(["id"]), "schema": "infer"},
        "text.jsonl": {"drop": ["label"]},
        "table@2.parquet": {"where": "id > 10"},
    }


def keep(values, path):
    """Leave a PCollection's values in a file, as JSON records."""
    encoded = values | f"Dump{path.name}" >> beam.Map(lambda value: json.dumps(value).encode())
    _ = encoded | f"Keep{path.name}" >> WriteRecords(path)


def kept(path):
    return [json.loads(record) for record in pbstream.read(path, framing="tfrecord")]


@pytest.fixture(scope="module", params=["FnApi", "Prism", "default", "Flink", "Spark"])
def job(request, tmp_path_factory):
    arguments = TWO_PROCESSES
    if request.param != "FnApi":
        workers = "worker_threads" if request.param == "default" else "worker_processes"
        arguments = request.getfixturevalue("runner_named")(request.param)
        arguments = [*arguments, *request.getfixturevalue(workers)]
    at = tmp_path_factory.mktemp("workers")
    big = write_examples(at / "big.tfrecord", COUNT)
    others = [write_examples(at / name, 900) for name in ("a.pb", "b.tfrecord.gz", "indexed.pb")]
    pbstream.write_index(others[2], index=None)
    pbstream.write(at / "points.pb", (Point(x=x) for x in range(1, 501)))
    nested = write_late_nested(at / "nested.tfrecord")
    damaged = bytearray((at / "big.tfrecord").read_bytes())
    damaged[100_000] ^= 1
    (at / "damaged.tfrecord").write_bytes(damaged)
    write_examples(at / "out" / "even@7.tfrecord", 7)

    p, out = pipeline(arguments), at / "out"
    read = p | "Big" >> ReadRecords(big, Example, split_size=20_000)
    keep(read | beam.Map(lambda _: os.getpid()), out / "pids")
    keep(p | "Home" >> beam.Impulse() | beam.Map(lambda _: pbstream.__file__), out / "home")
    odd = read | beam.Filter(lambda e: e.features.feature["id"].int64_list.value[0] % 2)
    _ = odd | "Even" >> WriteRecords(out / "even@4.tfrecord", overwrite=True)

    named = (
        p
        | beam.Create(others)
        | ReadAllRecords(Example, with_filename=True, where="label < 3", split_size=5000)
    )
    keep(named | beam.MapTuple(lambda path, e: (path, pbstream.to_dict(e)["id"])), out / "named")

    _ = (
        p
        | "Points" >> ReadRecords(at / "points.pb", Point, split_size=500)
        | "Typed" >> beam.Reshuffle()
        | beam.Map(lambda point: (point.x % 5, [type(point)(x=-point.x)]))
        | beam.GroupByKey()
        | beam.FlatMapTuple(lambda _, lists: [point for [point] in lists])
        | "WritePoints" >> WriteRecords(out / "points.pb")
    )

    _ = (
        p
        | "Columns" >> ReadBatches(big, Example, schema="infer", where="id < 4000", batch_size=300)
        | "Arrow" >> beam.Reshuffle()
        | beam.Map(lambda batch: {"id": batch["id"], "rows": pa.array([len(batch)] * len(batch))})
        | WriteBatches(out / "columns@*.tfrecord", Example)
    )

    good, letters = (
        p
        | "Damaged"
        >> ReadRecords(
            at / "damaged.tfrecord",
            Example,
            where=lambda e: 1 / (e.features.feature["id"].int64_list.value[0] - 7) > 0,
            split_size=30_000,
        ).with_dead_letters()
    )
    _ = good | "Good" >> WriteRecords(out / "good.tfrecord")
    _ = letters | "Letters" >> WriteRecords(out / "letters.tfrecord")

    for name, options in conversions().items():
        summary = p | name >> Convert(big, out / name, Example, split_size=25_000, **options)
        keep(summary | f"Vars{name}" >> beam.Map(vars), out / f"summary-{name[:3]}")
    _ = p | "Nested" >> Convert(at / "nested.tfrecord", out / "nested.tfrecord", split_size=50_000)
    _ = p | "Account" >> Convert(
        at / "damaged.tfrecord", out / "saved@*", dead_letter=out / "lost.jsonl", split_size=30_000
    )
    _ = p | "OwnType" >> Convert(
        at / "points.pb", out / "points.parquet", Point, map=lambda point: Point(x=2 * point.x)
    )
    rows = (
        p | "Rows" >> ReadRecords(big, Example, as_rows=True, where="id < 100") | beam.Reshuffle()
    )
    frame = to_dataframe(rows)
    _ = to_pcollection(frame.query("label < 2")) | "Table" >> WriteRecords(
        out / "rows" / "l={l}" / "odd={odd}" / "p.parquet",
        partition_by={"l": "label", "odd": "id % 2"},
    )
    timed = rows | beam.Map(lambda row: beam.window.TimestampedValue(row, row.id))
    _ = (
        timed
        | beam.WindowInto(beam.window.FixedWindows(60))
        | "Windows" >> WriteRecords(out / "windows" / "{window}" / "part@*.tfrecord.gz")
    )
    result = p.run()
    result.wait_until_finish()
    return SimpleNamespace(
        at=at, out=out, big=big, others=others, nested=nested, result=result, runner=request.param
    )


def test_one_file_is_shared_between_both_workers(job):
    shares = Counter(kept(job.out / "pids"))
    assert sum(shares.values()) == COUNT
    assert os.getpid() not in shares
    if job.runner == "FnApi":  # the others start one process for each machine
        assert len(shares) == 2 and min(shares.values()) > COUNT / 3


def test_fixed_shards_are_even_and_replace_the_old_set(job):
    shards = sorted(job.out.glob("even*"))
    assert [pbstream.count(shard) for shard in shards] == [COUNT // 8] * 4
    assert sorted(ids(shards)) == list(range(1, COUNT, 2))


def test_read_all_with_file_names_and_where(job):
    expected = [[path, [i]] for path in job.others for i in range(900) if i % 10 < 3]
    assert sorted(kept(job.out / "named")) == sorted(expected)


def test_class_from_a_private_pool_survives_shuffles(job):
    points = pbstream.read(job.out / "points.pb", Point)
    assert sorted(point.x for point in points) == list(range(-500, 0))


def test_batches_in_and_out(job):
    table = pbstream.read_table(job.out / "columns@*.tfrecord", Example, schema="infer")
    assert sorted(table["id"].to_pylist()) == list(range(4000))
    assert max(table["rows"].to_pylist()) == 300


def test_dead_letters_and_counters_add_up(job):
    letters = sorted(
        map(pbstream.to_dict, pbstream.read(job.out / "letters.tfrecord", Example)),
        key=lambda letter: letter["offset"],
    )
    assert [letter["error"] for letter in letters] == [[b"FunctionError"], [b"CorruptError"]]
    assert letters[0]["payload"] == [records(job.big)[7]]
    assert letters[1]["offset"][0] <= 100_000 < letters[1]["end"][0]
    assert letters[1]["path"] == [bytes(job.at / "damaged.tfrecord")]
    assert counters(job.result, "Damaged") == {"read": COUNT, "dropped": 7, "failed": 2}
    assert counters(job.result, "Good") == {"written": COUNT - 9}
    assert pbstream.count(job.out / "good.tfrecord") == COUNT - 9


@pytest.mark.parametrize("name", conversions())
def test_convert_agrees_with_the_local_job(job, name, tmp_path):
    local = pbstream.convert(job.big, tmp_path / name, Example, jobs=1, **conversions()[name])
    [summary] = kept(job.out / f"summary-{name[:3]}")
    assert {**summary, "paths": None} == {**vars(local), "paths": None}
    assert counters(job.result, name)["written"] == local.written
    for number, paths in enumerate((summary["paths"], local.paths)):
        pbstream.convert(paths, tmp_path / f"{number}.tfrecord", Example, jobs=1)
    assert records(tmp_path / "0.tfrecord") == records(tmp_path / "1.tfrecord") != []


def test_convert_redoes_false_starts(job):
    assert records(job.out / "nested.tfrecord") == job.nested


def test_convert_accounts_for_damage(job):
    [letter] = map(json.loads, (job.out / "lost.jsonl").read_text().splitlines())
    assert set(range(COUNT)) - set(ids(job.out / "saved@*")) == set(letter["index"])


def test_convert_with_a_private_class(job):
    import pyarrow.parquet as pq

    assert pq.read_table(job.out / "points.parquet")["x"].to_pylist() == list(range(2, 1001, 2))


def test_rows_through_a_dataframe_into_nested_partitions(job):
    for label in (0, 1):
        found = ids(job.out / "rows" / f"l={label}" / f"odd={label}" / "p.parquet")
        assert sorted(found) == list(range(label, 100, 10))
    assert len(list((job.out / "rows").rglob("*.parquet"))) == 2


def test_a_set_for_each_window(job):
    found = {path.name: sorted(ids(path)) for path in (job.out / "windows").iterdir()}
    assert found == {
        "19700101T000000Z-19700101T000100Z": list(range(60)),
        "19700101T000100Z-19700101T000200Z": list(range(60, 100)),
    }


def test_workers_import_the_installed_wheel(job, request):
    [file] = kept(job.out / "home")
    is_here = job.runner == "FnApi"
    assert file.startswith(str(ROOT if is_here else request.getfixturevalue("wheel_environment")))


def test_no_temporary_file_stays(job):
    assert hidden(job.out) == []
