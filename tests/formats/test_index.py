import glob
import io
import os
import pickle
import shutil
import subprocess
import sys
from array import array
from importlib.util import find_spec
from itertools import accumulate
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pbstream
from pbstream.formats.base import Split
from pbstream.formats.framed import index, index_kernel, indexing
from pbstream.formats.framed.splitting import cut
from pbstream.formats.opening import probe
from pbstream.formats.options import ReadOptions
from pbstream.reading.sources import resolve
from tests.training.support import flip, payloads, put, watch_reads
from tests.wire import FRAMERS, T


def text_of(records, framing="tfrecord"):
    sizes = [len(FRAMERS[framing](record)) for record in records]
    return "".join(f"{a} {b}\n" for a, b in zip(accumulate(sizes, initial=0), sizes, strict=False))


@pytest.mark.kernel
@given(st.lists(st.integers(1, 10**3) | st.integers(1, 10**15), min_size=1), st.integers(0, 10**16))
def test_lines_are_printed_and_parsed(sizes, start):
    edges = array("q", accumulate(sizes, initial=start))
    text = bytes(index_kernel.print_lines(start, edges[1:]))
    assert text.decode() == "".join(f"{a} {b}\n" for a, b in zip(edges, sizes, strict=False))
    assert index_kernel.parse_lines(text, start) == edges[1:]


@pytest.mark.kernel
@pytest.mark.parametrize(
    "text",
    [b"0\n", b"0 5 5\n", b"1 5\n", b"0 5\n6 5\n", b"0 0\n", b"0 -5\n", b"0 5", b"\xff\n"]
    + [b"0 " + b"9" * digits + b"\n" for digits in (19, 40)],
)
def test_other_text_is_no_index(text):
    assert index_kernel.parse_lines(text, 0) is None


def test_ours_equals_the_published_index(corpus, tmp_path):
    data, published = corpus / "dali/sequential.tfrecord", corpus / "dali/sequential.idx"
    pbstream.write_index(data, index=tmp_path / "ours")
    assert (tmp_path / "ours").read_bytes() == published.read_bytes()
    assert list(pbstream.Dataset(data, index=published)) == list(pbstream.read(data))


WITH_TFRECORD = """
import pickle, sys
from tfrecord.reader import tfrecord_iterator
from tfrecord.tools.tfrecord2idx import create_index
path, ours, theirs = sys.argv[1:]
create_index(path, theirs)
halves = (tfrecord_iterator(path, ours, shard=(half, 2)) for half in (0, 1))
pickle.dump([bytes(record) for half in halves for record in half], sys.stdout.buffer)
"""


@pytest.mark.slow
def test_the_tfrecord_package_writes_the_same_and_reads_ours(tmp_path):
    if not find_spec("tfrecord"):
        pytest.skip("tfrecord is not installed")
    records = payloads(9000) + payloads(30, longest=400_000) + payloads(5000) + [b""]
    path = put(tmp_path / "a.tfrecord", records)
    summary = pbstream.write_index(path)
    # In a process of its own, as its descriptors clash with TensorFlow's.
    command = [sys.executable, "-c", WITH_TFRECORD, path, summary.paths[0], tmp_path / "theirs"]
    halves = pickle.loads(subprocess.check_output(command))
    assert summary.written == len(records)
    assert Path(summary.paths[0]).read_bytes() == (tmp_path / "theirs").read_bytes()
    assert halves == records


@pytest.mark.kernel
@pytest.mark.parametrize("framing", FRAMERS)
@pytest.mark.parametrize("count", [0, 1, 50])
def test_every_framing_is_indexed(tmp_path, framing, count):
    records = payloads(count, longest=300)
    path = put(tmp_path / "a", records, framing)
    [written] = pbstream.write_index(path).paths
    assert Path(written).read_text() == text_of(records, framing)
    assert pbstream.count(path) == count
    assert list(pbstream.Dataset(path)) == records


def test_globs_for_the_data_do_not_match_our_files(tmp_path):
    path = put(tmp_path / "train-00000-of-00001.tfrecord", payloads(3))
    pbstream.write_index(path)
    for pattern in ("*", "train-*", "**/*"):
        assert glob.glob(f"{tmp_path}/{pattern}", recursive=True) == [path]
        assert [input.name for input in resolve(f"{tmp_path}/{pattern}")] == [path]
    for pattern in ("train*", "*train*", "*.tfrecord*", "*-of-*"):  # as TensorFlow: hidden ones too
        assert glob.glob(f"{tmp_path}/{pattern}", include_hidden=True) == [path]


def test_count_reads_no_data_while_the_index_is_fresh(tmp_path, monkeypatch):
    path = put(tmp_path / "a", payloads(100))
    parts = [pbstream.count(path, shard=(n, 7)) for n in range(7)]
    pbstream.write_index(path)
    reads = watch_reads(monkeypatch, path)
    assert pbstream.count(path) == 100
    assert [pbstream.count(path, shard=(n, 7)) for n in range(7)] == parts
    assert not reads
    assert pbstream.count(path, where=lambda record: b"7:" in record) == 10
    with pytest.raises(pbstream.TooLargeError):
        pbstream.count(path, max_record_size=10)


def test_count_meets_damage_done_since_and_skips_damage_done_before(tmp_path):
    path = put(tmp_path / "a", [b"aaa", b"bbb", b"ccc"])
    pbstream.write_index(path)
    flip(path, 32)
    with pytest.raises(pbstream.CorruptError):
        pbstream.count(path)
    pbstream.write_index(path)
    assert pbstream.count(path, on_error="skip") == 2


OLD = [b"a" * 10, b"b" * 10, b"c" * 10, b"d" * 10]
REWRITES = {
    "shorter": OLD[:2],
    "appended": [*OLD, b"e"],
    "same size, other count": [OLD[0], b"m" * 36, OLD[3]],
    "same size and count": [OLD[0], b"b" * 5, b"c" * 15, OLD[3]],
    "emptied": [],
}


@pytest.mark.parametrize("new", REWRITES.values(), ids=REWRITES)
@pytest.mark.parametrize("name", [None, "a.idx", "a.tfindex", "a.tfrecord.idx"])
def test_a_stale_index_is_noticed(tmp_path, caplog, monkeypatch, new, name):
    monkeypatch.setattr(indexing, "ALWAYS_WALKED", 0)
    path = put(tmp_path / "a.tfrecord", OLD)
    [written] = pbstream.write_index(path, index=name and tmp_path / name).paths
    assert list(pbstream.Dataset(path)) == OLD
    assert not caplog.text
    before = os.stat(path)
    put(tmp_path / "a.tfrecord", new)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert pbstream.count(path) == len(new)
    assert list(pbstream.Dataset(path)) == new
    assert f"{written} does not fit" in caplog.text
    assert [each for n in range(3) for each in pbstream.read(path, shard=(n, 3))] == new
    with pytest.raises(pbstream.Error, match="stale"):
        pbstream.Dataset(path, index=written)


def test_a_copy_keeps_working_and_a_damaged_index_is_not_used(tmp_path, caplog):
    (tmp_path / "one").mkdir()
    records = payloads(20)
    path = put(tmp_path / "one/a", records)
    [written] = pbstream.write_index(path).paths
    shutil.copytree(tmp_path / "one", tmp_path / "two", copy_function=shutil.copy)
    assert list(pbstream.Dataset(tmp_path / "two")) == records
    assert not caplog.text
    Path(written).write_text(text_of(records[::-1]))
    assert list(pbstream.Dataset(path)) == records
    stamp = Path(index.stamp_path(path))
    stamp.write_bytes(stamp.read_bytes().replace(b" 20 ", b" 21 "))
    assert pbstream.count(path) == 20


def test_a_large_file_is_not_walked_if_another_tools_index_holds(tmp_path, monkeypatch):
    monkeypatch.setattr(indexing, "ALWAYS_WALKED", 1000)
    records = payloads(3000, longest=2000)
    path = put(tmp_path / "a.tfrecord", records)

    def index_later(text):
        (tmp_path / "a.tfindex").write_bytes(text.encode())
        os.utime(tmp_path / "a.tfindex", (os.stat(path).st_ctime + 1,) * 2)

    index_later(text_of(records).replace("\n", "\r\n").rstrip())
    reads = watch_reads(monkeypatch, path)
    dataset = pbstream.Dataset(path)
    assert 0 < sum(reads) < os.path.getsize(path) / 5
    assert list(dataset) == records
    index_later(text_of(records[::-1]))
    assert list(pbstream.Dataset(path)) == records


def test_splits_are_planned_by_a_fresh_index(tmp_path):
    path = put(tmp_path / "a", [b"x" * 84] * 10)

    def plan():
        [input], options = resolve(path), ReadOptions()
        splits = cut(Split(input, probe(input, options)), options, 350)
        return [(split.start, split.stop, split.index, split.guessed) for split in splits]

    guessed = [(0, 400, 0, False), (400, 800, None, True), (800, None, None, True)]
    assert plan() == guessed
    pbstream.write_index(path)
    assert plan() == [(0, 400, 0, False), (400, 800, 4, False), (800, None, 8, False)]
    put(tmp_path / "a", [b"y" * 84] * 10)
    assert plan() == guessed


def test_a_file_cut_anywhere_is_refused_and_the_old_index_stays(tmp_path):
    data = T(b"aaa", b"bbb")
    path = put(tmp_path / "a", [b"aaa", b"bbb"])
    [written] = pbstream.write_index(path).paths
    for size in range(20, len(data), 3):
        Path(path).write_bytes(data[:size])
        with pytest.raises(pbstream.TruncatedError) as caught:
            pbstream.write_index(path)
        assert (caught.value.offset, caught.value.index) == (19, 1)
    assert Path(written).read_text() == "0 19\n19 19\n"
    assert sorted(os.listdir(Path(written).parent)) == ["a.idx", "a.stamp"]


def test_refusals(tmp_path):
    one, two = (put(tmp_path / name, payloads(2)) for name in "ab")
    packed = put(tmp_path / "c d", payloads(2), compressed=True)
    for source, name, words in [
        (packed, tmp_path / "x", "other tools could not use its index"),
        (io.BytesIO(T(b"a")), None, "needs whole files"),
        ([one, two], tmp_path / "x", "each of the 2 files"),
        ([one, two], [tmp_path / "x"] * 2, "twice"),
        (one, two, "is not an index"),
        (one, one, "is not an index"),
        (one, 3, "takes a path"),
    ]:
        with pytest.raises(pbstream.Error, match=words):
            pbstream.write_index(source, index=name)
    assert list(pbstream.read([one, two])) == payloads(2) * 2


def test_an_index_lies_beside_the_file_that_a_chained_url_names():
    assert index.own_path("simplecache::s3://b/x") == "simplecache::s3://b/.indexes/x.idx"
    assert index.own_path("zip://x::s3://b/all.zip") == "zip://.indexes/x.idx::s3://b/all.zip"
    assert index.own_path("/data/a::b") == "/data/.indexes/a::b.idx"
