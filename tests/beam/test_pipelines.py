import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import pbstream
from pbstream.protos import Example
from tests.beam.support import IN_PROCESS, ROOT, TWO_PROCESSES, ids, records, write_examples

KEPT = [i for i in range(1000) if i % 10 < 5]


@pytest.fixture(autouse=True)
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_examples("in.tfrecord", 1000)


def run(name, *arguments):
    runpy.run_path(str(ROOT / "pipelines" / f"{name}.py"))["main"]([*arguments, *IN_PROCESS])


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


def test_parquet_there_and_back():
    run("parquet", "in.tfrecord", "table@2.parquet")
    run("parquet", "table@2.parquet", "back.tfrecord")
    assert list(pbstream.read("back.tfrecord", Example)) == list(pbstream.read("in.*", Example))


def test_split_agrees_with_where():
    run("split", "in.tfrecord", "{destination}@*", "--key", "id", "--test", "20")
    for name, low, high in ("train", 0, 70), ("validation", 70, 80), ("test", 80, 100):
        expected = pbstream.read("in.tfrecord", Example, where=f"{low} <= hash(id) % 100 < {high}")
        assert sorted(ids(f"{name}@*")) == [pbstream.to_dict(e)["id"][0] for e in expected] != []


def test_deduplicate_and_shuffle():
    pbstream.write("twice.tfrecord", records("in.tfrecord") * 2)
    run("deduplicate", "twice.tfrecord", "unique@2")
    found = ids("unique@2")
    assert sorted(found) == list(range(1000))
    assert 400 < sum(found[:200]) / 200 < 600


def test_statistics():
    run("feature_statistics", "in.tfrecord", "statistics.json")
    expected = pbstream.statistics("in.tfrecord", Example).to_dict()
    assert json.loads(Path("statistics.json").read_text()) == json.loads(json.dumps(expected))


def test_statistics_replace_nothing_unasked():
    with pytest.raises(pbstream.OutputExistsError):
        run("feature_statistics", "in.tfrecord", "in.tfrecord")
    assert len(ids("in.tfrecord")) == 1000


def test_yaml():
    pytest.importorskip("jinja2")
    from apache_beam.yaml import main

    variables = json.dumps({"source": "in.tfrecord", "target": "out@*.tfrecord.gz"})
    file = ROOT / "pipelines" / "convert.yaml"
    main.run([f"--yaml_pipeline_file={file}", f"--jinja_variables={variables}", *IN_PROCESS])
    assert ids("out@*.tfrecord.gz") == KEPT
