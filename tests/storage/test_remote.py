import json
import logging
import os
import random
from contextlib import suppress
from uuid import uuid4

import fsspec
import pytest

import pbstream
from pbstream import NoMatchError, OutputExistsError
from tests.formats.support import COMPRESS, numbered, python, read_all
from tests.storage.servers import HOST, Proxy, Website, serving
from tests.wire import T

MIB = 1 << 20
SMALL = numbered(10)
# Frames of 1 KiB, so that a cut at a round offset falls between two records.
LARGE = [random.Random(number).randbytes(1008) for number in range(12 << 10)]


@pytest.fixture(scope="module")
def s3_server():
    """A proxy in front of moto's server, and settings that lead every S3 client there alone."""
    pytest.importorskip("s3fs")
    moto = pytest.importorskip("moto.server").ThreadedMotoServer(HOST, 0, verbose=False)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    moto.start()
    with (
        serving(Proxy, port=moto.get_host_and_port()[1], ranges=[], drops=0, drop_after=0) as proxy,
        pytest.MonkeyPatch.context() as patch,
    ):
        settings = {
            "endpoint_url": proxy.url,
            "key": "dummy",
            "secret": "dummy",
            "client_kwargs": {"region_name": "eu-west-1"},
            "default_block_size": 5 * MIB,
        }
        patch.setitem(fsspec.config.conf, "s3", settings)
        patch.setenv("FSSPEC_S3", json.dumps(settings))  # for worker processes
        patch.setenv("AWS_ENDPOINT_URL", proxy.url)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setenv("no_proxy", HOST)
        yield proxy
    moto.stop()


@pytest.fixture
def proxy(s3_server):
    s3_server.ranges, s3_server.drops = [], 0
    return s3_server


@pytest.fixture
def bucket(proxy):
    name = uuid4().hex
    fsspec.filesystem("s3").mkdir(name)
    return f"s3://{name}"


@pytest.fixture(params=["memory", "s3"])
def folder(request):
    if request.param == "s3":
        return request.getfixturevalue("bucket") + "/folder"
    return f"memory://{uuid4().hex}"


def everything_in(url):
    """Objects, hidden or not, and uploads that were begun and not ended."""
    driver, path = fsspec.core.url_to_fs(url)
    driver.invalidate_cache()
    found = [name.removeprefix(f"{path}/") for name in driver.find(path)]
    if url.startswith("s3:"):
        found += driver.list_multipart_uploads(path.partition("/")[0])
    return found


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
                raise ConnectionError
            return real(*arguments)

        return call

    seen = set()
    for step in range(30):
        folder, steps_left = f"memory://{uuid4().hex}", iter(range(step))
        pbstream.write(f"{folder}/set@2", SMALL[:4])
        with monkeypatch.context() as patch, suppress(ConnectionError):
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


def test_a_glob_over_more_than_1000_keys(bucket):
    from moto.s3.models import s3_backends

    [account] = s3_backends.values()
    for number in range(1100):  # directly, as so many requests would take long
        account["aws"].put_object(bucket[5:], f"d/{number:04}", T(b"%d" % number))
    assert read_all(f"{bucket}/d/*99") == [b"%d" % number for number in range(99, 1100, 100)]
    assert len(pbstream.storage.sources.resolve(f"{bucket}/d")) == 1100


def test_reads_are_ranged_and_run_ahead(bucket, proxy):
    path = f"{bucket}/file"
    pbstream.write(path, LARGE)
    assert fsspec.filesystem("s3").cat_file(path) == T(*LARGE)
    proxy.ranges = []
    assert read_all(path) == LARGE
    starts, stops = zip(*proxy.ranges, strict=True)
    assert (*starts, 12 * MIB) == (0, *stops)
    assert len(starts) <= 4
    proxy.ranges = []
    assert read_all(pbstream.Position(path, None, 12 * MIB - 1024)) == LARGE[-1:]
    assert sum(stop - start for start, stop in proxy.ranges) < 2 * MIB


@pytest.mark.parametrize("target", ["file", "set@*"])
def test_a_failed_multipart_write_leaves_nothing(bucket, target):
    with pytest.raises(KeyboardInterrupt), pbstream.Writer(f"{bucket}/{target}") as writer:
        writer.write_all(LARGE)
        assert "UploadId" in everything_in(bucket)[0]
        raise KeyboardInterrupt
    assert everything_in(bucket) == []


def test_a_multipart_write_that_cannot_be_completed_leaves_nothing(bucket, monkeypatch):
    def refuse(file):
        raise PermissionError

    monkeypatch.setattr("s3fs.S3File.commit", refuse)
    with pytest.raises(PermissionError):
        pbstream.write(f"{bucket}/file", LARGE)
    assert everything_in(bucket) == []


def test_convert_with_worker_processes(bucket):
    pbstream.write(f"{bucket}/source", records := LARGE[:600])
    target = f"{bucket}/out/set@3.zst"
    summary = pbstream.convert(
        f"{bucket}/source", target, map=lambda record: record + b"%8d" % os.getpid(), jobs=2
    )
    found = read_all(target)
    assert [record[:-8] for record in found] == records
    assert {int(record[-8:]) for record in found} - {os.getpid()}
    assert [f"{bucket}/out/{name}" for name in everything_in(f"{bucket}/out")] == summary.paths


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_a_dropped_connection_is_retried_or_raised(bucket, proxy, monkeypatch, compression):
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 2)
    pbstream.write(f"{bucket}/file", records := LARGE[:2000], compression=compression)
    proxy.drop_after, proxy.drops = 700_000, 1
    assert (read_all(f"{bucket}/file"), proxy.drops) == (records, 0)
    proxy.drops, errors = 1000, []
    with pytest.raises(OSError, match=f"{bucket}/file"):
        read_all(f"{bucket}/file", on_error=errors.append)
    assert errors == []  # the file is not damaged, so nothing of it may be skipped


@pytest.fixture(params=[True, False], ids=["ranges", "no ranges"])
def website(request, monkeypatch):
    pytest.importorskip("aiohttp")
    monkeypatch.setenv("no_proxy", HOST)
    data = T(*LARGE[:3000])
    files = {"/file": data, "/file.gz?key=1": COMPRESS["gzip"](data), "/tiny": b"\0", "/empty": b""}
    with serving(Website, files=files, has_ranges=request.param, cut=None) as server:
        yield server


def test_http(website, tmp_path):
    url, records = f"{website.url}/file", LARGE[:3000]
    assert read_all(url) == read_all(f"{url}.gz?key=1") == records
    assert read_all(pbstream.Position(url, 2999, 2999 << 10)) == records[-1:]
    assert read_all([f"{website.url}/tiny", f"{website.url}/empty"], framing="delimited") == [b""]
    pbstream.convert(url, tmp_path / "copy", jobs=2)
    assert read_all(tmp_path / "copy") == records
    with pytest.raises(NoMatchError):
        pbstream.read(f"{website.url}/absent")


def test_an_http_answer_cut_between_records_is_not_the_end(website):
    website.cut = MIB
    with pytest.raises(OSError, match=f"{website.url}/file"):
        read_all(f"{website.url}/file", on_error="skip")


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
