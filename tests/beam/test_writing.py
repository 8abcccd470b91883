import inspect
import itertools
import os
from pathlib import Path

import apache_beam as beam
import pytest
from apache_beam.testing.util import assert_that, equal_to

import pbstream
from pbstream.beam import Convert, ReadRecords, WriteRecords, run_convert
from pbstream.protos import Example
from pbstream.storage.disk import LOCAL, LocalFileSystem
from pbstream.storage.shared_output import SharedOutput
from tests.beam.support import (
    IN_PROCESS,
    TWICE,
    counters,
    hidden,
    ids,
    pipeline,
    records,
    write_examples,
)
from tests.wire import T


def numbers(count):
    return [b"%d" % number for number in range(count)]


def test_bundles_run_twice(tmp_path):
    source, out = write_examples(tmp_path / "source.tfrecord", 1000), tmp_path / "out"
    write_examples(out / "converted@5", 5)
    with pipeline(TWICE) as p:
        thousand = p | beam.Create(numbers(1000))
        summary = thousand | "Many" >> WriteRecords(
            out / "many" / "{destination}@*", destination=lambda record: int(record) % 300
        )
        counts = summary | beam.Map(lambda s: (s.read, s.written, len(s.paths)))
        assert_that(counts, equal_to([(1000, 1000, 300)]))
        read = p | ReadRecords(source, Example, split_size=9000)
        _ = read | "One" >> WriteRecords(out / "one.tfrecord.zst")
        _ = p | Convert(
            source,
            out / "converted@2",
            Example,
            where="label < 5",
            dead_letter=out / "letters@2",
            split_size=9000,
            overwrite=True,
        )
    for name in range(300):
        assert sorted(records(out / "many" / f"{name}@*")) == sorted(numbers(1000)[name::300])
    assert sorted(ids(out / "one.tfrecord.zst")) == list(range(1000))
    assert ids(out / "converted*") == [i for i in range(1000) if i % 10 < 5]
    assert records(out / "letters@2") == []
    assert hidden(tmp_path) == []


def test_bounded_and_empty_shards(tmp_path):
    threads = [*IN_PROCESS, "--direct_running_mode=multi_threading", "--direct_num_workers=2"]
    write_examples(tmp_path / "set-b@3", 3)
    with pipeline(threads) as p:
        ten = p | beam.Create(numbers(10))
        _ = ten | "Records" >> WriteRecords(tmp_path / "records@*", max_records=4)
        windowed = ten | beam.WindowInto(beam.window.FixedWindows(1))
        _ = windowed | "Bytes" >> WriteRecords(tmp_path / "bytes@*", max_bytes=60)
        _ = ten | "Sets" >> WriteRecords(
            tmp_path / "set-{destination}@*",
            destination=lambda _: "a",
            destinations=["a", "b"],
            overwrite=True,
        )
        _ = ten | beam.Filter(lambda _: False) | "Empty" >> WriteRecords(tmp_path / "empty@2.gz")
    assert [pbstream.count(path) for path in sorted(tmp_path.glob("records*"))] == [4, 4, 2]
    assert max(path.stat().st_size for path in tmp_path.glob("bytes*")) == 51
    for name in ("records", "bytes", "set-a"):
        assert sorted(records(tmp_path / f"{name}@*")) == numbers(10)
    assert records(tmp_path / "empty@2.gz") == records(tmp_path / "set-b*") == []
    assert hidden(tmp_path) == []


def test_existing_output_is_refused_before_any_work(tmp_path):
    source = write_examples(tmp_path / "old@3", 3)
    with pytest.raises(pbstream.OutputExistsError):
        _ = pipeline() | beam.Create([b""]) | WriteRecords(tmp_path / "old@2")
    called = tmp_path / "called"
    with pytest.raises(pbstream.OutputExistsError, match="old-00000-of-00003 exists"):
        run_convert(source, tmp_path / "old@2", None, IN_PROCESS, map=lambda _: called.touch())
    assert len(os.listdir(tmp_path)) == 3


def test_a_destination_cannot_leave_its_folder(tmp_path):
    with pipeline() as p:
        sink = WriteRecords(tmp_path / "out" / "{destination}", destination=lambda _: "../up")
        _ = p | beam.Create([b""]) | sink
    assert os.listdir(tmp_path) == ["out"]
    assert os.listdir(tmp_path / "out") == ["%2E.%2Fup"]


def test_a_failed_job_keeps_the_old_output_and_leaves_nothing(tmp_path):
    source, target = write_examples(tmp_path / "source", 900), write_examples(tmp_path / "old", 2)

    def fragile(example):
        return 1 / 0 if pbstream.to_dict(example)["id"] == [700] else example

    with pytest.raises(pbstream.FunctionError, match="ZeroDivisionError") as caught:
        run_convert(
            source, target, Example, IN_PROCESS, map=fragile, split_size=5000, overwrite=True
        )
    assert (caught.value.path, caught.value.index) == (source, 700)
    assert "in fragile" in caught.value.__notes__[0]
    assert ids(target) == [0, 1]
    assert hidden(tmp_path) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "lable < 5"}, "lable"),
        ({"map": lambda _: None, "max_errors": 3, "dead_letter": "letters"}, "max_errors=3"),
        ({"dead_letter": "source", "overwrite": True}, "would replace"),
        ({"dead_letter": "out"}, "names the target"),
        ({"drop": ["lable"], "limit": 2}, "lable"),
        ({"source": "absent-*"}, "no file matches"),
        ({"source": "nowhere://x/y"}, "no driver"),
        ({"beam_args": [*IN_PROCESS, "--wher=label<5"]}, "--wher is an option of neither"),
        ({"beam_args": []}, "name a runner"),
        ({"mapp": len}, "no option 'mapp'"),
    ],
)
def test_refusals_reach_the_caller(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    write_examples("source", 20)
    usual = {"source": "source", "target": "out", "message_type": Example, "beam_args": IN_PROCESS}
    with pytest.raises(pbstream.Error, match=message):
        run_convert(**{**usual, **options})
    assert os.listdir() == ["source"]


def test_convert_takes_every_option_of_the_local_job():
    parameters = inspect.signature(pbstream.convert).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.kind is each.KEYWORD_ONLY}
    del defaults["progress"]
    assert Convert("in", "out", Example, **defaults).target == os.path.abspath("out")


def test_a_sparse_column_has_its_type_in_every_split(tmp_path):
    sparse = [*(pbstream.example({"id": i}) for i in range(200)), pbstream.example({"rare": 1.5})]
    pbstream.write(tmp_path / "source", sparse)

    def typed(batch):
        assert str(batch["rare"].type.value_type) == "float"
        return batch

    options = {"map_batches": typed, "columns": ["rare"], "split_size": 2000}
    run_convert(tmp_path / "source", tmp_path / "out", Example, IN_PROCESS, **options)
    assert list(pbstream.read(tmp_path / "out", Example)) == sparse


def test_resume_does_only_the_rest(tmp_path):
    source, folder = write_examples(tmp_path / "source", 900), str(tmp_path)

    def logged(example):
        [number] = pbstream.to_dict(example)["id"]
        if number == 890 and not os.path.exists(f"{folder}/mended"):
            raise ValueError
        with open(f"{folder}/log", "a") as log:
            log.write(".")
        return example

    def run():
        options = {"map": logged, "resume": True, "split_size": 5000}
        return run_convert(source, tmp_path / "out@*", Example, IN_PROCESS, **options)

    with pytest.raises(pbstream.FunctionError):
        run()
    (tmp_path / "mended").touch()
    (tmp_path / "log").unlink()
    assert run().written == 900
    assert len((tmp_path / "log").read_text()) < 200
    assert ids(tmp_path / "out@*") == list(range(900))
    assert hidden(tmp_path) == []


def stage(staging, *payloads):
    staging.open()
    paths = [staging.staged(f"part-{number}") for number in range(len(payloads))]
    for path, payload in zip(paths, payloads, strict=True):
        Path(path).write_bytes(T(payload))
    return paths


@pytest.mark.parametrize("old", [None, "out@2", "out@3"])
def test_a_commit_that_dies_at_any_rename_is_finished_by_its_retry(tmp_path, monkeypatch, old):
    rename = LocalFileSystem.rename
    for fatal in itertools.count():
        folder, calls = tmp_path / str(fatal), itertools.count()
        if old:
            pbstream.write(folder / old, [b"old"] * 3)
        staging = SharedOutput(LOCAL, f"{folder}/out@2", overwrite=bool(old), run="run")
        staged = stage(staging, b"a", b"b")

        def dying(*arguments, calls=calls, fatal=fatal):
            rename(*arguments)
            if next(calls) == fatal:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            patch.setattr(LocalFileSystem, "rename", dying)
            try:
                staging.commit(staged)
                break
            except KeyboardInterrupt:
                pass
        staging.recover()
        assert staging.commit(staged) == staging.commit(staged)
        staging.end()
        assert records(folder / "out*") == [b"a", b"b"]
        assert hidden(folder) == []
    assert fatal > 4


def test_an_attempt_that_outlives_its_job_clears_up_and_changes_nothing(tmp_path):
    staging = SharedOutput(LOCAL, f"{tmp_path}/out", overwrite=True, run="run")
    staged = stage(staging, b"accepted")
    staging.commit(staged)
    staging.end()
    LOCAL.write_bytes(staging.staged("part-late"), T(b"late"))
    with pytest.raises(pbstream.Error, match="has ended"):
        staging.confirm("late")
    with pytest.raises(pbstream.Error, match="has ended"):
        staging.commit(staged)
    assert os.listdir(tmp_path) == ["out"]
    assert records(tmp_path / "out") == [b"accepted"]


def test_a_destination_cannot_choose_the_format(tmp_path):
    with pytest.raises(Exception, match="end the target with its suffix"), pipeline() as p:
        sink = WriteRecords(tmp_path / "{destination}", destination=bytes.decode)
        _ = p | beam.Create([b"a.pb.gz"]) | sink


def test_dead_letters_do_not_count_as_written(tmp_path):
    (tmp_path / "in").write_bytes(T(b"a", b"b", b"c")[:-1])
    p = pipeline()
    _ = (
        p
        | ReadRecords(tmp_path / "in", dead_letter=tmp_path / "lost")
        | WriteRecords(tmp_path / "o")
    )
    assert counters(p.run()) == {"read": 3, "failed": 1, "written": 2}
