import io
import os
import subprocess
import sys

import pytest

import pbstream
from pbstream import convert
from pbstream.protos import Example
from tests.jobs.rows import ROWS, ids

SCRIPT = """
import os, signal, sys, pbstream
from pbstream.protos import Example

class Logged:
    def setup(self):
        self.log = open("log", "a", buffering=1)

    def __call__(self, example):
        [number] = pbstream.to_dict(example)["id"]
        print(number, file=self.log)
        if number == 5700 and os.path.exists("stop"):
            os.kill(os.getpid(), signal.SIGKILL)
        return example if "id" in {"id", "x", "y"} and number % EVERY == 0 else []

EVERY = int(sys.argv[3])
print(pbstream.convert(*sys.argv[1:3], Example, map=Logged(), resume=True, jobs=1).read)
"""


def run(folder, source, target, *, every=1, stop=False):
    """The records that the job's function was given, and what it printed."""
    (folder / "script.py").write_text(SCRIPT)
    (folder / "log").write_text("")
    (folder / "stop").touch() if stop else (folder / "stop").unlink(missing_ok=True)
    command = [sys.executable, "script.py", source, target, str(every)]
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True)
    assert done.returncode == (-9 if stop else 0)
    return [int(line) for line in (folder / "log").read_text().split()], done.stdout


@pytest.mark.parametrize("target", ["out/all.gz", "out/all@3"])
def test_a_killed_job_does_only_the_rest(source, tmp_path, target):
    run(tmp_path, source, target, stop=True)
    with pytest.raises(pbstream.NoMatchError):
        pbstream.count(tmp_path / "out")
    redone, printed = run(tmp_path, source, target)
    assert 4000 < redone[0] <= 5700
    assert printed == f"{ROWS}\n"
    assert ids(tmp_path / target) == list(range(ROWS))
    assert not [name for name in os.listdir(tmp_path / "out") if name.startswith(".")]


@pytest.mark.parametrize("change", ["input", "global", "part"])
def test_what_has_changed_is_done_again(source, rows, tmp_path, change):
    run(tmp_path, source, "out", stop=True)
    every, expected = 1, list(range(ROWS))
    if change == "input":
        pbstream.write(source, reversed(rows))
        expected.reverse()
    elif change == "global":
        every, expected = 2, expected[::2]
    else:
        for part in (tmp_path / ".out.pbstream").glob("part-*[!e]"):
            part.write_bytes(part.read_bytes()[:-1])
    run(tmp_path, source, "out", every=every)
    assert ids(tmp_path / "out") == expected


def test_resumed_parts_keep_their_faults_and_findings(source, tmp_path):
    data = bytearray(source.read_bytes())
    data[20] ^= 1
    source.write_bytes(data)
    options = {
        "where": "label < 5",
        "drop": "text",
        "resume": True,
        "dead_letter": tmp_path / "dead",
    }

    def interrupt(done, total):
        if done == total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        convert(source, tmp_path / "out.parquet", Example, progress=interrupt, **options)
    summary = convert(source, tmp_path / "out.parquet", Example, **options)
    assert (summary.read, summary.written, summary.failed) == (ROWS, ROWS // 2 - 1, 1)
    assert pbstream.count(tmp_path / "dead") == 1
    assert summary.reused > 1


def test_a_stream_cannot_be_resumed(tmp_path):
    with pytest.raises(pbstream.Error, match="resume= needs files"):
        convert(io.BytesIO(), tmp_path / "out", resume=True)
    assert os.listdir(tmp_path) == []
