import os
import random

import pytest

import pbstream
from pbstream.storage.disk import LocalFileSystem

ODD = ["../x", "a/b", "", None, ".", "..", "a%2Fb", "x@4", "*", "_temporary", "__EMPTY__", "x.idx"]
ODD += ["__HIVE_DEFAULT_PARTITION__", "null", "é =+", b"\xff\0", "{k}", "beam-temp-1", "a\\b"]


def write(target, values, mark=b"", **options):
    sink = pbstream.Sink(target, **options)
    sink.begin()
    try:
        parts = []
        for value in values:
            with sink.partition(k=value).part() as writer:
                writer.write(mark + repr(value).encode())
            parts += writer.parts
        return sink.commit(map(sink.build, sink.lay_out(parts)))
    finally:
        sink.close()


def contents(folder):
    return sorted(pbstream.read(folder, framing="delimited"))


@pytest.mark.parametrize("pattern", ["k={k}/part@*.pb", "{k}/part.pb", "{k}@1.pb"])
def test_each_value_has_its_own_place_inside_the_target(tmp_path, pattern):
    paths = write(tmp_path / "out" / pattern, ODD)
    assert os.listdir(tmp_path) == ["out"]
    assert len(os.listdir(tmp_path / "out")) == len(set(paths)) == len(ODD)
    assert contents(tmp_path / "out") == sorted(repr(value).encode() for value in ODD)
    write(tmp_path / "out" / pattern, [1], overwrite="all")
    assert len(os.listdir(tmp_path / "out")) == 1


def test_overwrite_must_say_what_becomes_of_untouched_partitions(tmp_path):
    target = tmp_path / "k={k}/part@*.pb"
    write(target, [1, 2])
    write(target, [3])
    with pytest.raises(pbstream.OutputExistsError, match=r"k=2/part-00000-of-00001.pb exists"):
        write(target, [2, 4], b"+")
    with pytest.raises(pbstream.OutputExistsError, match=r'"touched" to keep .*"all" to delete'):
        write(target, [2, 4], b"+", overwrite=True)
    assert contents(tmp_path) == [b"1", b"2", b"3"]
    write(target, [2, 4], b"+", overwrite="touched")
    assert contents(tmp_path) == [b"+2", b"+4", b"1", b"3"]
    write(target, [1, 2, 3, 4, 5], overwrite=True)
    write(target, [2], b"-", overwrite="all")
    assert contents(tmp_path) == [b"-2"]
    assert write(target, [], overwrite="all") == os.listdir(tmp_path) == []


@pytest.mark.parametrize("step", range(1, 9))
def test_all_partitions_are_one_commit(tmp_path, monkeypatch, step):
    target, real, calls = tmp_path / "k={k}/part@*.pb", LocalFileSystem.rename, []
    write(target, [1, 2, 3])

    def rename(*arguments):
        calls.append(arguments)
        if len(calls) == step + 2:  # the run's two marks come first
            raise KeyboardInterrupt
        real(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(LocalFileSystem, "rename", rename)
        write(target, [2, 3, 4], b"+", overwrite="all")
    is_decided = any(name.endswith("journal") for name in os.listdir(tmp_path))
    for source in (tmp_path, tmp_path / "k=*" / "*.pb") if is_decided else ():
        with pytest.raises(pbstream.Error, match="interrupted"):
            contents(source)
    write(target, [9])
    expected = [b"+2", b"+3", b"+4"] if is_decided else [b"1", b"2", b"3"]
    assert contents(tmp_path) == [*expected, b"9"]
    assert not [name for name in os.listdir(tmp_path) if name.startswith(".")]


@pytest.mark.parametrize(("pattern", "kind"), [("{k}/x.pb", "file"), ("{k}", "folder")])
def test_an_obstacle_is_refused_before_the_commit(tmp_path, pattern, kind):
    (tmp_path / "2").touch() if kind == "file" else (tmp_path / "2").mkdir()
    with pytest.raises(pbstream.Error, match=f"2 is a {kind}"):
        write(tmp_path / pattern, [1, 2])
    assert os.listdir(tmp_path) == ["2"]


def test_filled_names_have_commits_of_their_own(tmp_path):
    sink = pbstream.Sink(tmp_path / "{window}" / "{k}.pb").filled(window="../{k}")
    assert sink.path == f"{tmp_path}/%2E.%2F%7Bk%7D/{{k}}.pb"
    with pytest.raises(pbstream.Error, match=r"has no \{window\}"):
        sink.partition(window=1)
    with pytest.raises(pbstream.Error, match="text, a number or None"):
        sink.partition(k=[1])


@pytest.mark.parametrize("name", ["tfrecord", "pb.gz"])
@pytest.mark.parametrize("bounds", [(None, "9kB"), (70, None), (40, 4000), (None, 150)])
def test_shards_from_many_parts_are_those_of_one_writer(tmp_path, name, bounds):
    chance, framing = random.Random(0), "delimited" if "pb" in name else name
    records = [chance.randbytes(chance.randrange(200)) for _ in range(60 if 150 in bounds else 600)]
    options = dict(zip(("max_records", "max_bytes"), bounds, strict=True))
    pbstream.write(tmp_path / "one" / f"x@*.{name}", records, **options)
    sink, parts = pbstream.Sink(tmp_path / "many" / f"x@*.{name}", **options), []
    sink.begin()
    for start in range(0, len(records), 53):
        with sink.part() as writer:
            writer.write_all(records[start : start + 53])
        parts += writer.parts
    paths = sink.commit(map(sink.build, sink.lay_out(parts)))
    sink.close()
    expected = [
        list(pbstream.read(path, framing=framing)) for path in sorted((tmp_path / "one").iterdir())
    ]
    assert [list(pbstream.read(path, framing=framing)) for path in paths] == expected
    assert len(paths) > 1
