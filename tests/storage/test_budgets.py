"""How many requests and bytes each kind of work takes, as the proxy counts them."""

import gzip
import random

import pytest

import pbstream
from pbstream.protos import Example
from pbstream.storage import download
from tests.storage.places import OBJECT_STORES, on
from tests.storage.test_stores import MIB, large
from tests.wire import T

N = 40
LATENCY = 0.2  # long enough for requests to overlap on a busy machine


def example(number):
    noise = random.Random(number).randbytes(2000)
    return pbstream.example({"id": number, "noise": noise}).SerializeToString()


def fill(place, pack=bytes, suffix=""):
    """Returns the bytes stored."""
    files = [pack(T(example(2 * shard), example(2 * shard + 1))) for shard in range(N)]
    for shard, data in enumerate(files):
        place.put(f"d/train-{shard:05}-of-{N:05}{suffix}", data)
    return sum(map(len, files))


def command(*arguments):
    from pbstream.cli.app import run

    assert run(arguments) == 0
    return 2 * N


def named(pattern):
    return [pattern.replace("*", f"{shard:05}-of-{N:05}.gz") for shard in range(N)]


CALLS = {
    "read": lambda source, out: len(list(pbstream.read(source))),
    "names": lambda source, out: len(list(pbstream.read(named(source)))),
    "shuffled": lambda source, out: len(list(pbstream.read(source, shuffle=0))),
    "read_table": lambda source, out: len(pbstream.read_table(source, Example)),
    "count": lambda source, out: pbstream.count(source),
    "verify": lambda source, out: pbstream.verify(source).records,
    "convert": lambda source, out: pbstream.convert(source, out, Example, where="id >= 0").written,
    "workers": lambda source, out: pbstream.convert(source, out, map=bytes, jobs=2).written,
    "command": lambda source, out: command("convert", source, out, "--where", "id >= 0"),
}


@on(OBJECT_STORES)
def test_finding_a_source_lists_once_under_its_prefix(place):
    for key in [*(f"d/{folder}/x" for folder in range(5)), "d/train-1", "d/s-00000-of-00001"]:
        place.put(key, T(b"x"))
    for source, prefix, most in [
        ("d/train-*", "d/train-", 2),
        ("d/s@*", "d/s", 1),
        ("d/*/x", "d/", 1),
        ("d/**/x", "d/", 1),
        ("d/*", "d/", 2),
        ("d", "d/", 1),
    ]:
        place.proxy.reset()
        place.inputs(place / source)
        assert len(place.proxy.listings) <= most and len(place.proxy.requests) <= 2, source
        for listing in place.proxy.listings:
            assert f"prefix={prefix}" in listing.target or "prefix=d/." in listing.target


@on("gcs", "fsspec")
@pytest.mark.parametrize("call", CALLS)
def test_small_objects_are_fetched_once_and_many_at_a_time(place, call, tmp_path):
    stored = fill(place, gzip.compress, ".gz")
    place.proxy.reset(delay=LATENCY)
    assert CALLS[call](place / "d/train-*", str(tmp_path / "out")) == 2 * N
    assert len(place.proxy.requests) <= N + 10
    assert place.proxy.downloaded <= 1.1 * stored
    assert place.proxy.peak >= 16


@on("s3 azure", "fsspec")
def test_the_other_stores_have_the_same_budget(place):
    stored = fill(place)
    place.proxy.reset(delay=LATENCY)
    assert len(pbstream.read_table(place / "d", Example)) == 2 * N
    assert len(place.proxy.requests) <= N + 10
    assert place.proxy.downloaded <= 1.1 * stored
    assert place.proxy.peak >= 16


def count_on_beam(place, source, expected, **options):
    import apache_beam as beam
    from apache_beam.testing.util import assert_that, equal_to

    from pbstream.beam import ReadRecords

    with beam.Pipeline(argv=place.flags) as pipeline:
        records = pipeline | ReadRecords(source, **options)
        assert_that(records | beam.combiners.Count.Globally(), equal_to([expected]))


@on(OBJECT_STORES, "beam")
def test_small_objects_on_beam(place):
    stored = fill(place)
    count_on_beam(place, place / "d/train-*", 2 * N)
    assert len(place.proxy.requests) <= 2 * N + 10
    assert place.proxy.downloaded <= 1.1 * stored


@on(OBJECT_STORES, "fsspec")
def test_a_name_is_asked_for_as_a_file_and_as_a_folder_at_once(place):
    place.put("folder/file", T(b"a"))
    assert place.read(place / "folder") == [b"a"]
    place.proxy.reset(delay=0.3)
    assert place.read(place / "folder") == [b"a"]
    assert place.proxy.peak == 2


@on(OBJECT_STORES, "fsspec")
def test_a_large_object_comes_once_by_concurrent_ranges(place):
    place.put("file", T(*(records := large(24))))
    place.proxy.reset(delay=LATENCY)
    assert place.read(place / "file") == records
    assert place.proxy.downloaded <= 24 * MIB + 4096
    assert place.proxy.peak >= 4
    place.proxy.reset()
    assert (
        place.read(pbstream.Position(place / "file", None, 24 * MIB - (64 << 10))) == records[-1:]
    )
    assert place.proxy.downloaded < 2 * MIB


@on("gcs", "fsspec")
@pytest.mark.parametrize("name", ["file.tfrecord.gz", "file.parquet"])
def test_large_objects_of_other_layouts_come_once(place, name, tmp_path):
    examples = [pbstream.example({"noise": noise}) for noise in large(24)]
    pbstream.write(tmp_path / name, examples, Example)
    place.put(name, data := (tmp_path / name).read_bytes())
    for read in (
        lambda: len(pbstream.read_table(place / name, Example)),
        lambda: pbstream.convert(place / name, tmp_path / "out", Example).written,
    ):
        download.SHARED.reset()
        place.proxy.reset(delay=LATENCY)
        assert read() == len(examples)
        assert place.proxy.downloaded <= 1.1 * len(data)
        assert place.proxy.peak >= 3


@on("gcs")
def test_a_large_object_in_splits(place, tmp_path):
    records = [random.Random(number).randbytes(1000) for number in range(1000)] * 64
    place.put("file", data := T(*records))
    if place.on_beam:
        count_on_beam(place, place / "file", len(records))
        assert place.proxy.downloaded <= 1.1 * len(data)
        place.proxy.reset()
    summary = place.convert(place / "file", str(tmp_path / "out"), map=lambda each: each[:1])
    assert summary.written == len(records)
    assert place.proxy.downloaded <= 1.1 * len(data)


@on("gcs", "fsspec")
@pytest.mark.parametrize(("limit", "least", "most"), [(1, 0, 1), (None, 16, 21)])
def test_a_read_starts_wide_unless_it_has_a_limit(place, limit, least, most):
    place.put("file", T(*large(24)))
    place.proxy.reset(delay=LATENCY)
    with pbstream.read(place / "file", limit=limit) as reader:
        next(reader)
        download.SHARED.threads.close()  # waits for what has been asked for
        download.SHARED.reset()
    assert least * MIB <= place.proxy.downloaded <= most * MIB + 4096


@on("gcs", "fsspec")
def test_reading_ahead_is_bounded(place, monkeypatch):
    monkeypatch.setattr(download, "MOST_SPARE", 4 * MIB)
    monkeypatch.setattr(download, "MOST_AHEAD", 8 * MIB)
    place.put("file", T(*large(24)))
    with pbstream.read(place / "file") as reader:
        for _ in range(4 * 16):
            next(reader)
        download.SHARED.threads.close()  # waits for what has been asked for
        download.SHARED.reset()
    assert 8 * MIB <= place.proxy.downloaded <= 14 * MIB


@on(OBJECT_STORES, "fsspec")
def test_a_dataset(place):
    fill(place)
    pbstream.write_index(place / "d")
    place.proxy.reset(delay=LATENCY)
    dataset = pbstream.Dataset(place / "d/train-*")
    assert len(place.proxy.requests) <= 3 * N + 10
    assert place.proxy.peak >= 16
    place.proxy.reset(delay=LATENCY)
    assert dataset[7] == example(7)
    keys = random.Random(0).sample(range(2 * N), N)
    assert dataset.__getitems__(keys) == list(map(example, keys))
    assert len(place.proxy.requests) == 1 + N
    assert place.proxy.peak >= 16


@on(OBJECT_STORES)
def test_writing_small_shards(place, tmp_path):
    pbstream.write(source := str(tmp_path / "in"), records := list(map(example, range(2 * N))))
    writes = [lambda: place.convert(source, place / f"d/a@{N}")]
    if not place.on_beam:
        writes.append(lambda: pbstream.write(place / f"d/b@{N}", records))
        writes.append(lambda: pbstream.write(place / "d/c@*", records, max_records=2))
    for name, write in zip("abc", writes, strict=False):
        place.proxy.reset(delay=0.01)
        write()
        assert len(place.proxy.requests) <= 5 * N + 30, name
        assert place.proxy.peak >= 4, name
        for listing in place.proxy.listings:
            assert f"prefix=d/{name}" in listing.target or f"prefix=d/.{name}" in listing.target
        assert place.read(place / f"d/{name}@{N}") == records
