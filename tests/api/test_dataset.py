import os
import pickle
import random
import subprocess
import sys
import tracemalloc
import zipfile
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest

import pbstream
from pbstream import Dataset
from pbstream.protos import Example
from tests.training.support import flip, joined, payloads, put, put_examples, shares
from tests.wire import FRAMERS, T


@pytest.fixture
def files(tmp_path):
    """Files of every framing, with empty ones among them, and all their records."""
    records = []
    for number, count in enumerate([0, 7, 1, 0, 0, 30, 12, 9, 0]):
        own = payloads(count, len(records), longest=600)
        put(tmp_path / f"part-{number}", own, [*FRAMERS][(number - 1) % 4])
        records += own
    return str(tmp_path), records


@pytest.mark.kernel
def test_it_is_a_sequence(files):
    source, records = files
    dataset, count = Dataset(source), len(records)
    assert len(dataset) == count
    assert [dataset[n] for n in range(-count, count)] == records * 2
    assert list(dataset) == records
    assert list(reversed(dataset)) == records[::-1]
    for part in (slice(None), slice(5, 40, 3), slice(None, None, -2), slice(900, None)):
        assert dataset[part] == records[part]
    assert dataset[np.int32(8)] == records[8]
    for keys in ([9, 0, 9, -1], np.array([9, 0, 9, -1]), iter([9, 0, 9, -1])):
        assert dataset.__getitems__(keys) == [records[n] for n in (9, 0, 9, -1)]
    for key in (count, -count - 1, 2**70):
        with pytest.raises(IndexError):
            dataset[key]
    with pytest.raises(TypeError):
        dataset[1.0]
    positions = [position for position, _ in pbstream.read(source, with_position=True)]
    assert [dataset.position(n) for n in range(count)] == positions


@pytest.mark.kernel
@pytest.mark.parametrize("size", [0, 3, 300])
def test_any_flipped_byte_is_an_error_for_its_record_alone(tmp_path, size):
    path = put(tmp_path / "a", [b"aaa", b"b" * size, b"ccc"])
    dataset = Dataset(path)
    assert dataset[1] == b"b" * size
    written = os.stat(path).st_mtime_ns
    for offset in range(19, 35 + size, 1 + size // 40):
        flip(path, offset)
        os.utime(path, ns=(0, written))  # as decay leaves it
        with pytest.raises(pbstream.CorruptError) as caught:
            dataset[1]
        assert (caught.value.path, caught.value.index, caught.value.offset) == (path, 1, 19)
        assert dataset[::2] == [b"aaa", b"ccc"]
        flip(path, offset)


def test_messages(tmp_path):
    path = put_examples(tmp_path / "a", range(5))
    bad = put(tmp_path / "b", [b"", b"\xff"])
    dataset = Dataset([path, bad], Example)
    assert dataset[:5] == list(pbstream.read(path, Example))
    for read in (lambda: dataset[6], lambda: dataset[4:]):
        with pytest.raises(pbstream.DecodeError) as caught:
            read()
        assert (caught.value.path, caught.value.index, caught.value.offset) == (bad, 1, 16)


def test_the_corpus_reads_as_it_streams(manifest):
    checked = 0
    for entry in manifest:
        framing = "single" if entry["framing"] == "single" else None
        if entry["compression"] in (None, "none") and entry["framing"] in (*FRAMERS, "single"):
            expected = list(pbstream.read(entry["path"], framing=framing))
            assert list(Dataset(entry["path"], framing=framing)) == expected
            assert joined(shares(entry["path"], 3, framing=framing)) == expected
            checked += 1
    assert checked > 10


def test_payloads_that_are_zstd_frames(tmp_path):
    from pbstream.compression.zstd import ZSTD_MAGIC

    records = [b"", *payloads(9)]
    stored = [  # a frame of one raw block
        each
        and ZSTD_MAGIC
        + bytes([0x20, len(each)])
        + (len(each) << 3 | 1).to_bytes(3, "little")
        + each
        for each in records
    ]
    path = put(tmp_path / "a", stored, "fixed32be")
    assert list(Dataset(path, framing="fixed32be")) == records
    assert joined(shares(path, 4, framing="fixed32be")) == records


def test_start_and_limit_cross_files(files):
    source, records = files
    for passed in (1, 7, 8, 20, len(records)):
        list(reader := pbstream.read(source, limit=passed))
        for limit in (None, 0, 1, 31, 1000):
            part = Dataset(source, start=reader.position, limit=limit)
            assert list(part) == records[passed:][:limit]
    assert Dataset(source, limit=8)[-1] == records[7]


def test_start_and_limit_open_no_other_file(tmp_path):
    paths = [put(tmp_path / name, payloads(3)) for name in "abc"]
    start = Dataset(paths).position(4)
    for name in "ac":
        (tmp_path / name).write_bytes(T(b"a", b"b")[:-1])
    assert list(Dataset(paths, start=start, limit=2)) == payloads(3)[1:]


def test_start_passes_over_the_indexes_of_earlier_files(tmp_path):
    paths = [put(tmp_path / name, payloads(count)) for name, count in [("a", 9), ("b", 3)]]
    for path in paths:
        pbstream.write_index(path, index=f"{path}.i")
    rest = Dataset(paths, index=[f"{path}.i" for path in paths], start=Dataset(paths).position(10))
    assert list(rest) == payloads(3)[1:]


@pytest.mark.parametrize("name", ["a.tfrecord", "a.tfrecord.gz", "a.pb", "a.jsonl"])
@pytest.mark.parametrize("count", [2, 90])
def test_a_start_in_a_file_that_has_changed_is_refused(tmp_path, name, count):
    pbstream.write(path := tmp_path / name, [{"text": "long" * 9}] * 9)
    start = Dataset(path, Example).position(7)
    pbstream.write(path, [{"text": "short"}] * count, overwrite=True)
    with pytest.raises(pbstream.Error, match=name):
        Dataset(path, Example, start=start)


@pytest.mark.parametrize("suffix", ["jsonl.gz", "txtpb.zst", "tfrecord.zlib"])
def test_an_empty_compressed_shard_needs_no_index(tmp_path, suffix):
    pbstream.write(empty := tmp_path / f"a.{suffix}", [], Example)
    pbstream.write(full := tmp_path / "b.tfrecord.gz", [{"id": 1}])
    assert Dataset([empty, full], Example, as_dict=True)[:] == [{"id": [1]}]
    empty.write_bytes(empty.read_bytes()[:5])
    with pytest.raises(pbstream.RecordError):
        Dataset([empty, full], Example)


@pytest.mark.parametrize(
    ("name", "header", "line"), [("a.jsonl", "", '{"id": [%d]}'), ("a.csv", "id,b\n", "%d,")]
)
def test_start_after_blank_lines(tmp_path, name, header, line):
    (path := tmp_path / name).write_text(header + "".join(f"\n{line % n}\n" for n in range(4)))
    for passed in (1, 3, 4):
        list(reader := pbstream.read(path, Example, limit=passed))
        rest = Dataset(path, Example, as_dict=True, select="id", start=reader.position)
        assert list(rest) == [{"id": [n]} for n in range(passed, 4)]


def test_refusals(tmp_path):
    with pytest.raises(
        pbstream.Error, match=r"pbstream index .* pbstream convert \S+ new.tfrecord"
    ):
        Dataset(put(tmp_path / "a", payloads(2), compressed=True))
    with pytest.raises(pbstream.TooLargeError):
        Dataset(put(tmp_path / "a", [b"a", b"b" * 99]), max_record_size=50)
    pbstream.write_index(tmp_path / "a")
    with pytest.raises(pbstream.TooLargeError):
        Dataset(tmp_path / "a", max_record_size=50)[1]
    with pytest.raises(pbstream.NoMatchError):
        Dataset(tmp_path / "a", index=tmp_path / "absent")
    (tmp_path / "b").write_bytes(T(b"a", b"b")[:-1])
    with pytest.raises(pbstream.TruncatedError):
        Dataset(tmp_path / "b")
    (tmp_path / "b").write_text("Some words, and no records at all.\n" * 9)
    with pytest.raises(pbstream.CorruptError, match="text"):
        Dataset(tmp_path / "b")


def test_a_file_that_changes_in_use_gives_no_wrong_record(tmp_path, monkeypatch):
    old = [b"a" * 10, b"b" * 10, b"c" * 10]
    path = put(tmp_path / "a", old)
    opened, closed = Dataset(path), Dataset(path)
    assert opened[0] == old[0]
    os.utime(path, (1, 1))
    monkeypatch.setattr("platform.node", lambda: "another machine, with a copy")
    assert pickle.loads(pickle.dumps(closed))[:] == old
    put(tmp_path / "a", [b"m" * 36, b"z" * 10])
    for read in (lambda: closed[2], lambda: opened[0]):
        with pytest.raises(pbstream.Error, match="has changed"):
            read()


@pytest.mark.skipif(sys.platform != "linux", reason="counts descriptors in /proc")
def test_threads_share_a_few_open_files(files):
    source, records = files

    def open_count():
        return sum(
            os.path.realpath(f"/proc/self/fd/{n}").startswith(source)
            for n in os.listdir("/proc/self/fd")
        )

    def work(seed):
        keys = random.Random(seed).choices(range(len(records)), k=1500)
        return dataset.__getitems__(keys) == [records[key] for key in keys]

    with Dataset(source, max_open_files=2) as dataset:
        assert list(dataset) == records
        assert open_count() == 2
        with ThreadPoolExecutor(6) as pool:
            assert all(pool.map(work, range(6)))
    assert open_count() == 0
    assert dataset[0] == records[0]
    dataset = None
    assert open_count() == 0


def _send_all(dataset, pipe):
    pipe.send(dataset[:])


def read_in_a_fork(dataset):
    context = get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=_send_all, args=(dataset, theirs))
    child.start()
    theirs.close()
    records = ours.recv()
    child.join()
    return records


def test_pickle_fork_and_repr(tmp_path):
    path = put_examples(tmp_path / "a", range(50))
    dataset, expected = Dataset(path, Example), list(pbstream.read(path, Example))
    assert dataset[3] == expected[3]
    copy = pickle.loads(pickle.dumps(dataset))
    assert copy[:] == read_in_a_fork(dataset) == dataset[:] == expected
    script = (
        "import sys, pbstream; print(pbstream.Dataset(sys.argv[1], pbstream.protos.Example));"
        "assert not {'torch', 'grain', 'numpy', 'pyarrow'} & set(sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    assert printed.strip() == repr(copy) == repr(dataset) != repr(Dataset([path, path], Example))


def test_an_index_takes_about_eight_bytes_a_record(tmp_path):
    count = 1_000_000
    (tmp_path / "a").write_bytes(T(b"") * count)
    for _ in range(2):  # walked, then indexed
        tracemalloc.start()
        dataset = Dataset(tmp_path / "a")
        held, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert len(dataset) == count
        assert held < 10 * count
        assert peak < 20 * count
        pbstream.write_index(tmp_path / "a")


def test_offsets_past_four_gibibytes(tmp_path):
    from tests.wire import tfrecord_header

    with open(tmp_path / "a", "wb") as file:  # sparse
        for _ in range(5):
            file.write(tfrecord_header(2**30))
            file.seek(2**30 + 4, os.SEEK_CUR)
        file.write(T(b"last"))
    pbstream.write_index(tmp_path / "a")
    assert Dataset(tmp_path / "a")[5] == b"last"


def test_files_in_memory(tmp_path):
    records, url = payloads(40), f"memory://{tmp_path.name}/a.tfrecord"
    pbstream.write(url, records)
    assert Dataset(url)[::-1] == records[::-1]
    assert pbstream.write_index(url).written == pbstream.count(url) == 40
    assert joined(shares(url, 3)) == list(Dataset(url)) == records


def test_a_file_in_an_archive_and_its_index(tmp_path, caplog):
    records = payloads(9)
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.write(put(tmp_path / "a.tfrecord", records), "a.tfrecord")
        archive.writestr("a.idx", "0 1\n")
    url = f"zip://a.tfrecord::{tmp_path}/all.zip"
    assert Dataset(url)[::-1] == records[::-1]
    assert f"zip://a.idx::{tmp_path}/all.zip does not fit" in caplog.text
    assert pbstream.count(url) == 9


@pytest.mark.parametrize("suffix", ["jsonl", "txtpb", "riegeli", "parquet"])
def test_bytes_are_cut_and_filled_by_the_type_that_the_files_state(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    pbstream.write(path, [pbstream.example({"id": 1, "email": "a@b"})], Example)
    dataset = Dataset(path, drop=["email"], defaults={"label": 7})
    for record in dataset[0], *pickle.loads(pickle.dumps(dataset))[:]:
        assert Example.FromString(record) == pbstream.example({"id": 1, "label": 7})


def test_a_record_that_cannot_be_cut_is_named(tmp_path):
    good = pbstream.example({"id": 1, "email": "a@b"}).SerializeToString()
    pbstream.write(tmp_path / "a.tfrecord", [good, good[:-1]])
    with pytest.raises(pbstream.DecodeError) as caught:
        Dataset(tmp_path / "a.tfrecord", Example, drop=["email"])[1]
    assert (caught.value.path, caught.value.index) == (str(tmp_path / "a.tfrecord"), 1)
