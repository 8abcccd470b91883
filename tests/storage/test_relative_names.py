"""A relative name means what it meant when it was given, as with `open`."""

import os
import pickle
from pathlib import Path

import pytest

import pbstream


@pytest.fixture(autouse=True)
def in_the_first_of_two_like_folders(tmp_path, monkeypatch):
    for folder in "12":
        for name in "ab":
            pbstream.write(tmp_path / folder / f"{name}.in", [(folder + name).encode()])
    monkeypatch.chdir(tmp_path / "1")


def move(record=None):
    os.chdir("../2")
    return record


@pytest.mark.parametrize("options", [{}, {"shard": (0, 1)}, {"compression": "none"}])
def test_a_reader(options):
    records = pbstream.read("*.in", with_position=True, **options)
    found = [(position.path, move(record)) for position, record in records]
    assert found == [("a.in", b"1a"), ("b.in", b"1b")]


def test_a_dataset():
    pbstream.write_index("*.in")
    dataset = pbstream.Dataset("*.in")
    move()
    assert dataset[:] == pickle.loads(pickle.dumps(dataset))[:] == [b"1a", b"1b"]


@pytest.mark.parametrize(("target", "append"), [("out", False), ("out@2", False), ("out", True)])
def test_a_writer(target, append):
    with pbstream.Writer(target, append=append) as writer:
        writer.write(move(b"x"))
    assert list(pbstream.read(f"../1/{target}")) == [b"x"]
    assert sorted(os.listdir("../1")) == ["a.in", "b.in", *writer.paths]
    assert sorted(os.listdir()) == ["a.in", "b.in"]


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("target", ["out", "out@2", "out@*"])
def test_a_job_whose_function_moves(target, resume):
    pbstream.convert("*.in", target, map=move, resume=resume)
    assert list(pbstream.read(f"../1/{target}")) == [b"1a", b"1b"]
    assert sorted(os.listdir()) == ["a.in", "b.in"]
    assert not list(Path("../1").glob(".*"))
