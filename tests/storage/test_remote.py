import random
from contextlib import suppress
from uuid import uuid4

import fsspec
import pytest

import pbstream
from pbstream import NoMatchError, OutputExistsError
from tests.formats.support import numbered, python, read_all

SMALL = numbered(10)
# Frames of 1 KiB, so that a cut at a round offset falls between two records.
LARGE = [random.Random(number).randbytes(1008) for number in range(1000)]


@pytest.fixture
def folder():
    return f"memory://{uuid4().hex}"


def everything_in(url):
    driver, path = fsspec.core.url_to_fs(url)
    return [name.removeprefix(f"{path}/") for name in driver.find(path)]


@pytest.mark.parametrize("name", ["plain", "odd [1]+ name.pb.gz"])
def test_a_file(folder, name):
    for records in SMALL, SMALL[:2], []:
        assert pbstream.write(f"{folder}/{name}", records).paths == [f"{folder}/{name}"]
        assert read_all(f"{folder}/{name}") == records
    assert everything_in(folder) == [name]
    with pytest.raises(NoMatchError):
        pbstream.read(f"{folder}/absent")
    with pytest.raises(pbstream.Error, match="local file"):
        pbstream.Writer(f"{folder}/{name}", append=True)
    with pytest.raises(pbstream.Error, match="local files"):
        read_all(f"{folder}/{name}", follow=True)


def test_two_readers_of_one_file(folder):
    pbstream.write(f"{folder}/file", records := LARGE[:1000])
    pairs = zip(pbstream.read(f"{folder}/file"), pbstream.read(f"{folder}/file"), strict=True)
    assert list(pairs) == list(zip(records, records, strict=True))


def test_a_set(folder):
    pbstream.write(f"{folder}/set@3.gz", SMALL)
    with pytest.raises(OutputExistsError):
        pbstream.write(f"{folder}/set@2.gz", [])
    pbstream.convert(f"{folder}/set@3.gz", f"{folder}/set@2.gz", limit=5, overwrite=True)
    assert everything_in(folder) == ["set-00000-of-00002.gz", "set-00001-of-00002.gz"]
    for source in folder, f"{folder}/set@*.gz", f"{folder}/set-*", f"{folder}/**/*.gz":
        assert read_all(source) == SMALL[:5]


def test_old_and_new_shards_are_never_mixed(folder):
    pbstream.write(f"{folder}/set@2", [b"old 1", b"old 2"])
    reader = pbstream.read(f"{folder}/set@2")
    assert next(reader) == b"old 1"
    pbstream.write(f"{folder}/set@2", [b"new 1", b"new 2"], overwrite=True)
    with pytest.raises(pbstream.Error, match="was replaced"):
        next(reader)


@pytest.mark.parametrize("count", [2, 3])
def test_a_commit_by_copying_that_fails_at_each_step(monkeypatch, count):
    driver = type(fsspec.filesystem("memory"))

    def failing(real):
        def call(*arguments):
            if next(steps_left, None) is None:
                raise PermissionError
            return real(*arguments)

        return call

    seen = set()
    for step in range(30):
        folder, steps_left = f"memory://{uuid4().hex}", iter(range(step))
        pbstream.write(f"{folder}/set@2", SMALL[:4])
        with monkeypatch.context() as patch, suppress(OSError):
            for name in "cp_file", "rm_file":
                patch.setattr(driver, name, failing(getattr(driver, name)))
            pbstream.write(f"{folder}/set@{count}", SMALL, overwrite=True)
        try:
            assert read_all(folder) in (SMALL[:4], SMALL)
        except pbstream.Error as error:
            assert "interrupted" in str(error)
        with pytest.raises(OutputExistsError):
            pbstream.write(f"{folder}/set@2", [])
        seen.add((tuple(read_all(folder)), len(everything_in(folder))))
    assert seen == {(tuple(SMALL[:4]), 2), (tuple(SMALL), count)}


def test_a_missing_driver_names_its_package():
    code = """
        import sys, pbstream
        sys.modules.update(s3fs=None, gcsfs=None)
        for url in "s3://bucket/key", "gs://bucket/key", "nonsense://key":
            try:
                pbstream.read(url)
            except pbstream.Error as error:
                print(error)
    """
    s3, gs, nonsense = python(code).decode().splitlines()
    assert s3.endswith("pip install s3fs")
    assert gs.endswith("pip install gcsfs")
    assert "not known" in nonsense
