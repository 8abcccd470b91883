"""Other people's files, and TensorFlow as the reader of ours."""

import hashlib
import random

import pytest

import pbstream
from tests.formats.support import COMPRESSIONS, FRAMINGS, read_all


def fingerprint(records):
    digest, count = hashlib.sha256(), 0
    for record in records:
        digest.update(len(record).to_bytes(8, "little") + record)
        count += 1
    return count, digest.hexdigest()


def expected(entry):
    return entry["records"], entry["sha256_of_payloads"]


def named_framing(entry):
    return "single" if entry["framing"] == "single" else None


def test_the_corpus_reads_with_no_options(manifest):
    for entry in manifest:
        records = pbstream.read(entry["path"], framing=named_framing(entry))
        assert fingerprint(records) == expected(entry), entry["path"]


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("framing", FRAMINGS)
def test_the_corpus_survives_conversion(manifest, tmp_path, framing, compression):
    options = {"framing": framing, "compression": compression, "overwrite": True}
    for entry in manifest:
        target = tmp_path / "out"
        pbstream.convert(entry["path"], target, input_framing=named_framing(entry), **options)
        assert fingerprint(pbstream.read(target, framing=framing)) == expected(entry), entry["path"]


@pytest.fixture(scope="module")
def tf():
    return pytest.importorskip("tensorflow")


@pytest.fixture(scope="module")
def records():
    """Enough for several compressed segments."""
    rng = random.Random(0)
    sizes = [0, 1, 512, 513, 1_200_000, *rng.choices(range(1500), k=2000)]
    return [rng.randbytes(size // 2) + bytes(size - size // 2) for size in sizes]


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
@pytest.mark.slow
def test_tensorflow_reads_what_we_write(tf, tmp_path, records, compression):
    options = {"compression": compression}
    pbstream.write(plain := tmp_path / "plain", records)
    outputs = [
        pbstream.write(tmp_path / "written", records, **options),
        pbstream.write(tmp_path / "dealt@3", records, **options),
        pbstream.convert(plain, tmp_path / "joined", jobs=2, **options),
        pbstream.convert(plain, tmp_path / "shards@3", jobs=2, **options),
    ]
    empty = pbstream.write(tmp_path / "empty", [], **options).paths
    for summary in outputs:
        dataset = tf.data.TFRecordDataset(empty + summary.paths, compression)
        assert next(iter(dataset.batch(10_000))).numpy().tolist() == records


@pytest.mark.parametrize("compression", ["", "GZIP"])
@pytest.mark.slow
def test_tensorflow_reads_what_we_append(tf, tmp_path, compression):
    for record in b"a", b"b":
        pbstream.write(tmp_path / "log", [record], append=True, compression=compression)
    dataset = tf.data.TFRecordDataset(str(tmp_path / "log"), compression)
    assert list(dataset.as_numpy_iterator()) == [b"a", b"b"]


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
@pytest.mark.slow
def test_we_read_what_tensorflow_writes(tf, tmp_path, records, compression):
    with tf.io.TFRecordWriter(str(tmp_path / "theirs"), compression) as writer:
        for record in records:
            writer.write(record)
    assert read_all(tmp_path / "theirs") == records
    if not compression:
        pbstream.write(tmp_path / "ours", records)
        assert (tmp_path / "ours").read_bytes() == (tmp_path / "theirs").read_bytes()
