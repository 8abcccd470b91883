"""A compressed object with restart points is read by ranges, as the proxy counts them."""

import gzip
import random
import zlib

import pytest

import pbstream
from tests.formats.support import written
from tests.storage.places import on
from tests.wire import T

MIB = 1 << 20


@on("gcs", "fsspec")
@pytest.mark.parametrize("is_ours", [True, False])
def test_only_the_needed_ranges_are_fetched(place, is_ours):
    records = [random.Random(number).randbytes(10_000) for number in range(100)] * 40
    data = (
        written(records, compression="gzip", level=0) if is_ours else gzip.compress(T(*records), 0)
    )
    place.put("a.gz", data)
    pbstream.write_index(source := place / "a.gz")
    place.proxy.reset()
    assert list(pbstream.read(source)) == records
    assert place.proxy.downloaded <= 1.1 * len(data)
    assert len(place.proxy.requests) < 30
    place.proxy.reset()
    assert [each for n in range(8) for each in pbstream.read(source, shard=(n, 8))] == records
    assert place.proxy.downloaded <= (1.3 if is_ours else 1.6) * len(data)
    dataset = pbstream.Dataset(source)
    place.proxy.reset()
    assert dataset[3000] == records[3000]
    assert len(place.proxy.requests) <= (1 if is_ours else 2)
    assert place.proxy.downloaded <= (MIB // 4 if is_ours else 3 * MIB)
    place.proxy.reset()
    assert dataset[2000:2040] == records[2000:2040]
    assert len(place.proxy.requests) <= 5


@on("gcs", "fsspec")
@pytest.mark.parametrize(("compress", "reads"), [(gzip.compress, 1), (zlib.compress, 2)])
def test_a_share_is_the_same_before_and_after_indexing(place, compress, reads):
    records = [random.Random(number).randbytes(10_000) for number in range(800)]
    data, source = compress(T(*records), 0), place / "a"
    place.put("a", data)
    place.proxy.reset()
    assert list(pbstream.read(source, shard=(3, 4))) == records[600:]
    assert place.proxy.downloaded <= (reads + 0.5) * len(data)
    pbstream.write_index(source)
    assert list(pbstream.read(source, shard=(3, 4))) == records[600:]
