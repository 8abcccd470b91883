"""Each case has its extra in its name, by which `tools.check_packages` picks it."""

import fsspec
import pytest

import pbstream
from pbstream.protos import Example


@pytest.mark.parametrize(("protocol", "package"), [("s3", "s3fs"), ("gcs", "gcsfs")])
def test_a_driver_loads_in_this_fsspec(protocol, package):
    driver = pytest.importorskip(package)
    assert fsspec.get_filesystem_class(protocol) in vars(driver).values()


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
