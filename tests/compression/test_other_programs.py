"""Other programs read our compressed files whole, tables and all, and we read theirs."""

import importlib.util
import random
import shutil
import subprocess
from pathlib import Path

import pyarrow as pa
import pytest

import pbstream
from tests.wire import T

RNG = random.Random(0)
RECORDS = [RNG.randbytes(100) + bytes(RNG.randrange(1500)) for _ in range(1500)]
PLAIN = T(*RECORDS)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ours(suffix, records=RECORDS, stem="a"):
    return pbstream.write(f"{stem}.tfrecord.{suffix}", records).paths[0]


@pytest.mark.parametrize(
    ("program", "suffix"), [("gzip", "gz"), ("zstd", "zst"), ("xz", "xz"), ("bzip2", "bz2")]
)
def test_commands(program, suffix):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    for records in ([], RECORDS):
        run = subprocess.run([program, "-dc", ours(suffix, records)], capture_output=True)
        assert (run.returncode, run.stderr, run.stdout) == (0, b"", T(*records))
    theirs = subprocess.run([program, "-c1"], input=PLAIN, capture_output=True, check=True)
    Path("theirs").write_bytes(theirs.stdout)
    pbstream.write_index("theirs")
    assert list(pbstream.read("theirs")) == list(pbstream.Dataset("theirs")) == RECORDS


@pytest.mark.parametrize("suffix", ["gz", "zst", "bz2"])
def test_pyarrow(suffix):
    assert pa.input_stream(ours(suffix)).read() == PLAIN


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["gz", "zst", "bz2", "deflate", "xz"])
def test_beam(suffix):
    from apache_beam.io.filesystems import FileSystems

    with FileSystems.open(ours(suffix)) as file:
        assert b"".join(iter(lambda: file.read(1 << 16), b"")) == PLAIN


@pytest.mark.slow
def test_tensorflow():
    tf = pytest.importorskip("tensorflow")
    assert list(tf.compat.v1.io.tf_record_iterator(ours("gz"), "GZIP")) == RECORDS
    assert list(tf.data.TFRecordDataset(ours("gz"), "GZIP").as_numpy_iterator()) == RECORDS
    records = [*RECORDS, RNG.randbytes(400_000)]
    writer = tf.data.experimental.TFRecordWriter("theirs", "SNAPPY")
    writer.write(tf.data.Dataset.from_tensor_slices(records))
    assert not Path("theirs").read_bytes().startswith(PLAIN[:12])
    assert list(pbstream.read("theirs")) == records


@pytest.mark.slow
def test_java_and_hadoop():
    if not (spark := importlib.util.find_spec("pyspark")) or not shutil.which("javac"):
        pytest.skip("needs a JDK, and the Hadoop libraries that pyspark has")
    contents = {
        ours(suffix, records, stem): records
        for suffix in ("gz", "bz2", "deflate", "snappy", "lz4")
        for stem, records in (("full", RECORDS), ("empty", []))
    }
    source = Path(__file__).parents[1] / "java" / "Codecs.java"
    jars = Path(spark.origin).with_name("jars") / "*"
    subprocess.run(["java", "-XX:TieredStopAtLevel=1", "-cp", jars, source, *contents], check=True)
    for name, records in contents.items():
        assert Path(f"{name}.plain").read_bytes() == T(*records), name
        if name.endswith(".gz"):
            assert Path(f"{name}.jdk").read_bytes() == T(*records)
        again = Path(f"{name}.again").rename("by content" if records else name)
        assert list(pbstream.read(again)) == records, name
