import gzip
from pathlib import Path

import pytest

import pbstream

RECORDS = [b"%d" % number * 9000 for number in range(100)]


@pytest.mark.parametrize("suffix", ["gz", "zst", "bz2", "xz", "snappy", "lz4"])
def test_a_codec(suffix):
    [path] = pbstream.write(f"a.tfrecord.{suffix}", RECORDS).paths
    assert list(pbstream.read(path)) == RECORDS


def test_an_index_of_gzip():
    pbstream.write("plain", RECORDS)
    Path("a.gz").write_bytes(gzip.compress(Path("plain").read_bytes(), 0))
    pbstream.write_index("a.gz")
    assert pbstream.Dataset("a.gz")[99] == RECORDS[99]
