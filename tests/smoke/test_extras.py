"""Each case has its extra in its name, by which `tools.check_packages` picks it."""

import io
import json
import os
import subprocess
import sys
from http.server import HTTPServer, SimpleHTTPRequestHandler
from importlib.util import find_spec
from pathlib import Path
from threading import Thread

import fsspec
import pytest

import pbstream
from pbstream.protos import Example
from tests.isolation import ENGINE_SETTINGS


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


def test_a_query_on_polars(examples):
    pl = pytest.importorskip("polars")
    from pbstream.polars import scan

    lazy = scan("in.tfrecord", Example, schema="infer")
    assert lazy.head(20).filter(pl.col("label") == 3).select("id").collect().rows() == [(3,), (13,)]


ON_RAY = """
import pbstream.ray, ray
ray.init(num_cpus=1, include_dashboard=False, object_store_memory=100 << 20)
dataset = pbstream.ray.read("in.tfrecord", pbstream.protos.Example, where="label < 5")
pbstream.ray.write(dataset, "out@2.tfrecord", pbstream.protos.Example)
"""
ON_SPARK = """
import pbstream.spark, pyspark.sql
builder = pyspark.sql.SparkSession.builder.master("local").config("spark.ui.enabled", False)
spark = builder.getOrCreate()
pbstream.spark.register(spark)
frame = spark.read.load("in.tfrecord", "pbstream", type="Example", where="label < 5")
pbstream.spark.save(frame, "out@2.tfrecord", type="Example")
spark.stop()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("package", "script"), [("ray", ON_RAY), ("pyspark", ON_SPARK)], ids=["ray", "spark"]
)
def test_a_job_on_an_engine(package, script, low, loopback_only):
    if not find_spec(package):
        pytest.skip(f"{package} is not installed")
    subprocess.run(
        [sys.executable, "-c", script], env={**os.environ, **ENGINE_SETTINGS}, check=True
    )
    assert list(pbstream.read("out-*", Example)) == low


def test_rows_into_partitions_on_beam(pipeline, low):
    from pbstream.beam import ReadRecords, WriteRecords

    with pipeline:
        rows = pipeline | ReadRecords("in.tfrecord", Example, as_rows=True, where="label < 5")
        rows | WriteRecords("out/{label}/part@*.tfrecord", partition_by="label")
    assert pbstream.count("out") == len(low)


def test_panes_on_beam():
    beam = pytest.importorskip("apache_beam")
    from apache_beam.testing.test_stream import TestStream

    from pbstream.beam import WriteRecords

    stream = TestStream().advance_watermark_to(0).add_elements([b"record"])
    with beam.Pipeline(argv=["--runner=BundleBasedDirectRunner", "--streaming"]) as pipeline:
        records = pipeline | stream.advance_watermark_to_infinity()
        records | WriteRecords("logs/{window}/part@*.tfrecord", triggering_frequency=60)
    assert list(pbstream.read("logs")) == [b"record"]


def test_images_of_a_tfds_folder():
    pillow = pytest.importorskip("PIL.Image")
    pillow.new("RGB", (3, 2), "white").save(file := io.BytesIO(), "JPEG")
    pbstream.write("a-train.tfrecord@1", [pbstream.example({"x": [file.getvalue()] * 9})])
    video = {"video": {"shape": {"dimensions": [-1, 2, 3, 3]}, "dtype": "uint8"}}
    info = {"name": "a", "splits": [{"name": "train", "shardLengths": ["1"]}]}
    Path("dataset_info.json").write_text(json.dumps(info))
    Path("features.json").write_text(json.dumps({"featuresDict": {"features": {"x": video}}}))
    [found] = pbstream.tfds.load(".", "train")
    assert found["x"].shape == (9, 2, 3, 3) and found["x"].min() == 255
