import json
import subprocess
import sys
from pathlib import Path

import pytest

import pbstream
from pbstream.beam import ReadRecords, WriteRecords, run_convert
from pbstream.protos import Example
from tests.beam.support import (
    IN_PROCESS,
    ROOT,
    TWO_PROCESSES,
    hidden,
    ids,
    pipeline,
    records,
    run_pipeline,
    write_examples,
)

RUNNERS = ["Prism", "default", "Flink", "Spark"]
KEPT = [i for i in range(1000) if i % 10 < 5]


@pytest.fixture(autouse=True)
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_examples("in.tfrecord", 1000)


@pytest.fixture(params=["FnApi", *(pytest.param(name, marks=pytest.mark.slow) for name in RUNNERS)])
def runner(request):
    if request.param == "FnApi":
        return IN_PROCESS
    options = request.getfixturevalue("runner_named")(request.param)
    named = ["--runner=DirectRunner"] * (request.param == "default")
    return [*named, *options, *request.getfixturevalue("worker_threads")]


@pytest.fixture
def run(runner):
    return lambda name, *arguments: run_pipeline(name, *arguments, *runner)


def test_convert(run):
    run("convert", "in.tfrecord", "out@2.pb", "--where", "label < 5")
    assert ids("out@2.pb") == KEPT


def test_bad_input_fails_the_job_and_replaces_nothing(runner, tmp_path):
    write_examples("old@2", 5)
    data = Path("in.tfrecord").read_bytes()
    Path("damaged.tfrecord").write_bytes(data[:5000] + bytes([data[5000] ^ 1]) + data[5001:])
    write_examples("part@3", 9)
    Path("part-00001-of-00003").unlink()
    for source, where, message in [
        ("in.tfrecord", "lable < 5", "lable"),
        ("part-*", None, "part-00001-of-00003"),
        ("damaged.tfrecord", None, "damaged.tfrecord, record"),
    ]:
        with pytest.raises(Exception, match=message), pipeline(runner) as p:
            _ = (
                p
                | ReadRecords(source, Example, where=where)
                | WriteRecords("old@2", overwrite=True)
            )
        assert sorted(ids("old@2")) == list(range(5))
    with pytest.raises(pbstream.CorruptError, match=r"damaged\.tfrecord, record"):
        run_convert("damaged.tfrecord", "old@2", Example, runner, overwrite=True)
    assert sorted(ids("old@2")) == list(range(5))
    assert hidden(tmp_path) == []


@pytest.mark.slow
def test_convert_on_two_processes():
    script = [sys.executable, ROOT / "pipelines" / "convert.py", "in.tfrecord", "out@2.pb"]
    done = subprocess.run([*script, "--where", "label < 5", *TWO_PROCESSES], capture_output=True)
    assert b"read=1000, written=500" in done.stdout, done.stderr
    assert ids("out@2.pb") == KEPT


@pytest.mark.slow
def test_the_command_passes_options_to_beam():
    command = [Path(sys.executable).with_name("pbstream"), "convert", "in.tfrecord", "out@2.pb"]
    command += ["--where", "label < 5", *IN_PROCESS, "--direct_num_workers", "2"]
    subprocess.run(command, check=True)
    assert ids("out@2.pb") == KEPT
    again = subprocess.run(command, capture_output=True, text=True)
    assert again.returncode == 1
    assert "--overwrite" in again.stderr and "Traceback" not in again.stderr


def test_parquet_there_and_back(run):
    run("parquet", "in.tfrecord", "table@2.parquet")
    run("parquet", "table@2.parquet", "back.tfrecord")
    assert list(pbstream.read("back.tfrecord", Example)) == list(pbstream.read("in.*", Example))


def test_split_agrees_with_where(run):
    run("split", "in.tfrecord", "{destination}@*", "--key", "id", "--test", "20")
    for name, low, high in ("train", 0, 70), ("validation", 70, 80), ("test", 80, 100):
        expected = pbstream.read("in.tfrecord", Example, where=f"{low} <= hash(id) % 100 < {high}")
        assert sorted(ids(f"{name}@*")) == [pbstream.to_dict(e)["id"][0] for e in expected] != []


def test_deduplicate_and_shuffle(run):
    pbstream.write("twice.tfrecord", records("in.tfrecord") * 2)
    run("deduplicate", "twice.tfrecord", "unique@2")
    found = ids("unique@2")
    assert sorted(found) == list(range(1000))
    assert 400 < sum(found[:200]) / 200 < 600


def test_statistics(run):
    run("feature_statistics", "in.tfrecord", "statistics.json")
    expected = pbstream.statistics("in.tfrecord", Example).to_dict()
    assert json.loads(Path("statistics.json").read_text()) == json.loads(json.dumps(expected))


def test_statistics_replace_nothing_unasked():
    with pytest.raises(pbstream.OutputExistsError):
        run_pipeline("feature_statistics", "in.tfrecord", "in.tfrecord", *IN_PROCESS)
    assert len(ids("in.tfrecord")) == 1000


@pytest.mark.parametrize("name", ["convert", "rows"])
def test_yaml(runner, name):
    pytest.importorskip("jinja2")
    from apache_beam.yaml import main

    variables = json.dumps({"source": "in.tfrecord", "target": "out@*.tfrecord.gz"})
    file = ROOT / "pipelines" / f"{name}.yaml"
    main.run([f"--yaml_pipeline_file={file}", f"--jinja_variables={variables}", *runner])
    assert sorted(ids("out@*.tfrecord.gz")) == KEPT
