"""Each case has its extra in its name, by which `tools.check_packages` picks it."""

from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import fsspec
import pytest

import pbstream
from pbstream.protos import Example


@pytest.mark.parametrize(
    ("protocol", "package"),
    [("s3", "s3fs"), ("gcs", "gcsfs"), ("az", "adlfs")],
    ids=["s3", "gcs", "azure"],
)
def test_a_driver_loads_in_this_fsspec(protocol, package):
    driver = pytest.importorskip(package)
    assert fsspec.get_filesystem_class(protocol) in vars(driver).values()


def test_a_file_over_http(monkeypatch):
    pytest.importorskip("aiohttp")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    pbstream.write("served", [b"record"])
    with HTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            assert list(pbstream.read(f"http://127.0.0.1:{server.server_port}/served")) == [
                b"record"
            ]
        finally:
            server.shutdown()


@pytest.fixture
def pipeline():
    return pytest.importorskip("apache_beam").Pipeline(argv=["--runner=FnApiRunner"])


def test_convert_on_beam(pipeline, low):
    from pbstream.beam import Convert

    with pipeline:
        pipeline | Convert("in.tfrecord", "out@2.tfrecord.gz", Example, where="label < 5")
    assert list(pbstream.read("out-*", Example)) == low


def test_messages_through_a_shuffle_on_beam(pipeline, low):
    import apache_beam as beam

    from pbstream.beam import ReadRecords, WriteRecords

    with pipeline:
        examples = pipeline | ReadRecords("in.tfrecord", Example, where="label < 5")
        examples | beam.Reshuffle() | WriteRecords("out@2.tfrecord")
    assert sorted(pbstream.read("out-*", Example), key=lambda e: pbstream.to_dict(e)["id"]) == low
