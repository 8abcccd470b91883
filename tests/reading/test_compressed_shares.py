"""Shares of other programs' compressed files, which some workers see indexed and some do not."""

import gzip
import os
import random
import shutil
import zlib
from itertools import islice, pairwise, product
from pathlib import Path

import pytest

import pbstream
from pbstream.compression import deflate
from pbstream.formats.framed import tabled
from pbstream.protos import Example
from tests.formats.support import COMPRESS, MORE_CODECS, flipped, wrapped
from tests.training.support import joined, read_with, shares, watch_reads
from tests.wire import T, framed

RECORDS = [wrapped(b"%d " % n + random.Random(n).randbytes(60).hex().encode()) for n in range(2000)]


def members(compress, *cuts):
    def write(data):
        ends = [0, *(int(cut * len(data)) for cut in cuts), len(data)]
        return b"".join(compress(data[start:end]) for start, end in pairwise(ends))

    return write


KINDS = {
    "gzip": gzip.compress,
    "gzip whose trailer is a little short": members(gzip.compress, 0.08),
    "gzip whose trailer is far too short": members(gzip.compress, 0.7),
    "gzip of small members": members(gzip.compress, *(n / 50 for n in range(1, 50))),
    "zlib": zlib.compress,
    "zstd": members(COMPRESS["zstd"], 0.2, 0.5, 0.6),
    "bzip2": MORE_CODECS["bzip2"],
}


@pytest.fixture(autouse=True)
def small_scale(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tabled, "LEAST_SPACING", 40_000)
    monkeypatch.setattr(deflate, "OPENING_SIZE", 8 << 10)


def twins(files):
    """The same files in the folders `bare` and `indexed`."""
    os.mkdir("bare")
    for name, data in files.items():
        Path("bare", name).write_bytes(data)
    shutil.copytree("bare", "indexed")
    pbstream.write_index("indexed")


@pytest.mark.parametrize("framing", ["tfrecord", "delimited"])
@pytest.mark.parametrize("kind", KINDS)
def test_an_index_changes_no_share(kind, framing):
    twins({"a": KINDS[kind](framed(RECORDS, framing))})
    bare = shares("bare", 5)
    assert bare == shares("indexed", 5)
    assert joined(bare) == RECORDS
    assert max(map(len, bare)) < (550 if "little" in kind else 410)
    for folder in "bare", "indexed":
        assert pbstream.count(folder, shard=(3, 5)) == len(bare[3])
        workers = [
            read_with(folder, shard=(4, 5), subshard=(n, 2), shuffle=1, shuffle_buffer=99)
            for n in range(2)
        ]
        assert sorted(joined(workers)) == sorted(bare[4])


@pytest.mark.parametrize("sizes", [[1010, 990], [100, 1500, 400], [300]])
def test_an_index_moves_no_edge_between_files(sizes):
    records = iter(RECORDS)
    twins({str(n): gzip.compress(T(*islice(records, size))) for n, size in enumerate(sizes)})
    for count in 2, 3:
        assert shares("bare", count) == shares("indexed", count)
        assert sorted(joined(shares("bare", count))) == sorted(RECORDS[: sum(sizes)])


@pytest.mark.parametrize("ending", [b"", b"\n", b"\n\n\n"])
def test_an_index_changes_no_share_of_lines(ending):
    lines = (b'{"id":%d,"x":"%s"}' % (n, each[-120:]) for n, each in enumerate(RECORDS))
    twins({"a.jsonl.zlib": zlib.compress(b"\n".join(lines) + ending)})
    count = 61
    bare = shares("bare", count, Example)
    assert bare == shares("indexed", count, Example)
    assert [pbstream.to_dict(each)["id"] for each in joined(bare)] == [[n] for n in range(2000)]


def test_a_skipped_record_is_reported_once_whichever_shares_see_the_index():
    twins({"a": gzip.compress(T(*RECORDS[:1000], wrapped(b"x" * 5000), *RECORDS[1000:]))})
    for views in product(["bare", "indexed"], repeat=3):
        errors, found = [], []
        for number, folder in enumerate(views):
            found += pbstream.read(
                folder, shard=(number, 3), max_record_size=1000, on_error=errors.append
            )
        assert (found, list(map(type, errors))) == (RECORDS, [pbstream.TooLargeError]), views


def test_a_file_that_is_small_only_when_compressed_is_entered_midway():
    records = [wrapped(b"%d " % n + b"x" * 200) for n in range(4000)]
    twins({"a": gzip.compress(T(*records))})
    assert os.path.getsize("bare/a") < tabled.LEAST_SPACING
    assert shares("bare", 4) == shares("indexed", 4)
    assert joined(shares("indexed", 4)) == records
    first = list(pbstream.read("indexed", shuffle=0, shuffle_buffer=400, limit=400))
    assert {records.index(each) // 1000 for each in first} == {0, 1, 2, 3}


@pytest.mark.parametrize("options", [{}, *({"shuffle": 0, "shuffle_buffer": n} for n in (1, 2))])
@pytest.mark.parametrize("folders", [("bare", "indexed"), ("indexed", "bare")])
def test_a_share_is_resumed_with_or_without_the_index(folders, options):
    twins({"a": gzip.compress(T(*RECORDS))})
    first, second = (pbstream.read(each, shard=(1, 3), **options) for each in folders)
    begun = list(islice(first, 200))
    second.load_state_dict(first.state_dict())
    in_order = sorted if options.get("shuffle_buffer") == 2 else list
    assert in_order(begun + list(second)) == in_order(shares("bare", 3)[1])


def test_an_ordinary_gzip_file_is_not_read_to_be_measured(monkeypatch):
    path = os.path.abspath("a.gz")
    Path(path).write_bytes(gzip.compress(T(*RECORDS) * 100, 1))
    size, reads = os.path.getsize(path), watch_reads(monkeypatch, path)
    assert pbstream.count(path, shard=(7, 8)) == pytest.approx(25_000, abs=10)
    assert size < sum(reads) < 1.4 * size
    reads.clear()
    assert pbstream.count(path, shard=(0, 8)) == pytest.approx(25_000, abs=10)
    assert sum(reads) < 0.7 * size


@pytest.mark.parametrize("framing", ["tfrecord", "delimited"])
@pytest.mark.parametrize("kind", ["gzip", "zlib"])
@pytest.mark.parametrize("place", [0.1, 0.55, 0.99999])
def test_damage_is_reported_once_and_costs_what_it_costs_one_read(kind, framing, place):
    data = KINDS[kind](framed(RECORDS, framing))
    Path("a").write_bytes(flipped(data, int(place * len(data))))
    expected, errors, options = [], [], {"framing": framing}
    records = list(pbstream.read("a", on_error=expected.append, **options))
    assert sorted(joined(shares("a", 4, on_error=errors.append, **options))) == sorted(records)
    assert list(map(str, errors)) == list(map(str, expected)) != []
    # With no checksums on the records, even the first share must hear from the trailer.
    with pytest.raises(pbstream.RecordError):
        list(pbstream.read("a", shard=(0 if framing == "delimited" else 3, 4), **options))
