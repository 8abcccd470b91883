import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import pbstream
from tests.formats.support import listing, numbered, read_all

ROOT = Path(__file__).parents[2]


def outcomes(scenario, folder, *wrapper):
    command = [*wrapper, sys.executable, "-m", "tests.damage.crashing", scenario, folder]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.slow
def test_200_kills_at_random_moments(tmp_path):
    seen = outcomes("kills", tmp_path)
    assert sum(seen.values()) == 200
    assert {"nothing", "old"} <= seen.keys()  # the later states are brief, and chance may miss them


@pytest.mark.parametrize("failure", ["kill", "interrupt", "error"])
def test_a_failure_at_each_step(tmp_path, failure):
    seen = outcomes(f"{failure}_at_each_step", tmp_path)
    assert seen.keys() == {"nothing", "old", "refused", "new"}


def test_a_limit_on_the_size_of_files(tmp_path):
    assert outcomes("file_size_limit", tmp_path).keys() == {"nothing", "old"}


def test_a_full_disk(tmp_path):
    (tmp_path / "out").mkdir()
    mount = 'mount -t tmpfs -o size=2m none "$0" && exec "$@"'
    wrapper = ["unshare", "-rm", "sh", "-c", mount, tmp_path / "out"]
    if not shutil.which("unshare") or subprocess.run([*wrapper, "true"]).returncode:
        pytest.skip("a private file system cannot be mounted here")
    assert outcomes("full_disk", tmp_path, *wrapper).keys() == {"nothing", "old", "new"}


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
@pytest.mark.parametrize("count", [1, 100_000])
def test_a_full_device(count):
    with pytest.raises(OSError, match="No space"):
        pbstream.write("/dev/full", numbered(count))


def test_a_writer_does_not_publish_after_a_failed_write(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError("the disk failed")

    writer = pbstream.Writer(tmp_path / "out")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="disk failed"):
        patch.setattr("pbstream.writing.encoding.write_all", fail)
        writer.write_all(numbered(1000, 1000))
    with pytest.raises(pbstream.Error, match="earlier write failed"):
        writer.close()
    assert listing(tmp_path) == []


def test_data_is_synced_before_its_name_appears(tmp_path, monkeypatch):
    synced, renamed = set(), []
    sync, rename = os.fsync, os.replace

    def renaming(old, new):
        if Path(new).parent == tmp_path:
            renamed.append(os.stat(old).st_ino in synced)
            synced.discard(tmp_path.stat().st_ino)
        rename(old, new)

    monkeypatch.setattr(os, "fsync", lambda file: (synced.add(os.fstat(file).st_ino), sync(file)))
    monkeypatch.setattr(os, "replace", renaming)
    for target in "one", "two@2", "any@*":
        pbstream.write(tmp_path / target, numbered(4))
        assert tmp_path.stat().st_ino in synced
    assert renamed == [True] * 6


@pytest.mark.parametrize("journal", ["not JSON", '{"new": {}, "old": ["../precious"]}'])
def test_a_false_journal_is_not_obeyed(tmp_path, journal):
    (tmp_path / "precious").touch()
    pbstream.write(tmp_path / "out" / "set@2", numbered(2))
    (tmp_path / "out" / ".set@.pbstream-journal").write_text(journal)
    with pytest.raises(pbstream.Error, match="no journal of pbstream's"):
        pbstream.write(tmp_path / "out" / "set@2", [], overwrite=True)
    with pytest.raises(pbstream.Error, match="interrupted"):
        read_all(tmp_path / "out" / "set-00000-of-00002")
    assert (tmp_path / "precious").exists()
