import subprocess
import sys
from pathlib import Path

import pytest

import pbstream
from pbstream.protos import Example


def run(line):
    command = [Path(sys.executable).with_name("pbstream"), *line.split()]
    return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)


@pytest.mark.parametrize(
    ("line", "status", "shown"),
    [
        ("--help", 0, "convert"),
        ("convert --help", 0, "--where"),
        ("--version", 0, pbstream.__version__),
        ("count in.tfrecord", 0, "100"),
        ("head -n 2 in.tfrecord", 0, "int64List"),
        ("cat in.tfrecord --plain --select name", 0, '{"name":["item 99"]}'),
        ("schema in.tfrecord", 0, "tokens"),
        ("stats in.tfrecord", 0, "100 records"),
        ("verify in.tfrecord", 0, "100"),
        ("count missing.tfrecord", 1, "missing.tfrecord"),
        ("count in.tfrecord --wher x", 2, "--where"),
    ],
)
def test_verbs(examples, line, status, shown):
    done = run(line)
    assert done.returncode == status, done.stderr
    assert shown in done.stdout + done.stderr
    assert "Traceback" not in done.stderr


def test_the_main_job(low):
    done = run("convert in.tfrecord out@2.tfrecord.gz --where label<5")
    assert done.returncode == 0, done.stderr
    assert list(pbstream.read("out-*", Example)) == low
