"""A job never doubles or loses the records of its own source."""

from pathlib import Path

import pytest

import pbstream
from pbstream.protos import Example
from tests.jobs.rows import ids, row


@pytest.fixture(autouse=True)
def shards(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pbstream.write("d/train@2.tfrecord", map(row, range(20)))


@pytest.mark.parametrize("target", ["d/train-clean@2.tfrecord", "d/train-clean.tfrecord"])
@pytest.mark.parametrize("source", ["d/train-*", "d", ["d/train@2.tfrecord", "d/*clean*"]])
def test_a_rerun_does_not_read_its_own_output(source, target):
    pbstream.convert("d/train@2.tfrecord", target)
    with pytest.raises(pbstream.Error, match="own earlier output"):
        pbstream.convert(source, target, overwrite=True)
    assert ids(target) == list(range(20))


def test_nor_when_the_shell_has_named_its_shards():
    pbstream.convert("d/train-*", "d/train-clean@2.tfrecord")
    with pytest.raises(pbstream.Error, match="own earlier output"):
        pbstream.convert(sorted(Path("d").iterdir()), "d/train-clean@2.tfrecord", overwrite=True)


def test_a_target_may_be_all_of_the_source_or_be_named_in_it():
    pbstream.convert("d/train-*", "d/train@3.tfrecord", Example, where="id < 5", overwrite=True)
    pbstream.write("new", [row(99)])
    pbstream.convert(["d/train@3.tfrecord", "new"], "d/train@3.tfrecord", overwrite=True)
    assert ids("d") == [0, 1, 2, 3, 4, 99]


def failing_on_3(example):
    return {3: None}.get(pbstream.to_dict(example)["id"][0], example)


def test_a_job_in_place_skips_only_what_it_keeps_as_dead_letters():
    arguments = "d/train-*", "d/train@2.tfrecord", Example
    with pytest.raises(pbstream.Error, match=r"record 3.*for good.*dead_letter="):
        pbstream.convert(*arguments, map=failing_on_3, on_error="skip", overwrite=True)
    assert len(ids("d")) == 20
    pbstream.convert(*arguments, map=failing_on_3, dead_letter="dead", overwrite=True)
    assert (len(ids("d")), pbstream.count("dead")) == (19, 1)


@pytest.mark.parametrize("options", [{"on_error": "skip"}, {"dead_letter": "dead"}])
def test_a_job_in_place_never_skips_bytes_that_it_cannot_keep(options):
    pbstream.write("log.pb", map(row, range(20)))
    damaged = Path("log.pb").read_bytes()[:-5]
    Path("log.pb").write_bytes(damaged)
    with pytest.raises(pbstream.Error, match="write to another target"):
        pbstream.convert("log.pb", "log.pb", Example, overwrite=True, **options)
    assert Path("log.pb").read_bytes() == damaged
    assert not Path("dead").exists()


def test_an_open_file_that_is_the_target_makes_a_job_in_place():
    pbstream.write("log.pb", map(row, range(20)))
    damaged = Path("log.pb").read_bytes()[:-5]
    Path("log.pb").write_bytes(damaged)
    with open("log.pb", "rb") as source, pytest.raises(pbstream.Error, match="another target"):
        pbstream.convert(source, "log.pb", Example, overwrite=True, on_error="skip")
    assert Path("log.pb").read_bytes() == damaged
