"""`Reader.state_dict`, and sources with weights."""

import io
import json
import os
import shutil
from contextlib import suppress
from itertools import islice
from random import Random

import pytest

import pbstream
from pbstream.protos import Example
from tests.training.support import flip, payloads, put, put_examples, watch_reads
from tests.wire import framed


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("states")
    names = [
        "a.tfrecord",
        "b.pb",
        "c.tfrecord.gz",
        "d.parquet",
        "e.jsonl",
        "f.riegeli",
        "g.array_record",
    ]
    for number, name in enumerate(names):
        put_examples(folder / name, range(100 * number, 100 * number + 20 + 9 * number))
    return folder


def ids(records):
    return [record.features.feature["id"].int64_list.value[0] for record in records]


def source_in(folder, kind):
    a, b, c, *_ = files = sorted(map(str, folder.iterdir()))
    return {"all": files, "repeated": [a, c, a], "weighted": {(a, a, a): 2, b: 1, c: 1.5}}[kind]


@pytest.mark.parametrize("kind", ["all", "repeated", "weighted"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shard": (1, 3)},
        {"shuffle": 3},
        {"shuffle": 3, "shuffle_buffer": 1},
        {"shuffle": 3, "shuffle_buffer": 24},
        {"shuffle": 3, "shuffle_bytes": 2000, "shard": (1, 2)},
        {"shuffle": 3, "shuffle_buffer": 24, "where": "id % 3 > 0", "select": ["id"], "limit": 30},
        {"shuffle": 3, "shuffle_buffer": 24, "where": lambda record: ids([record])[0] % 2},
    ],
    ids=lambda options: "-".join(options),
)
def test_a_state_gives_exactly_the_rest(folder, kind, options):
    def reader():
        return pbstream.read(source_in(folder, kind), Example, **options)

    whole, found = ids(reader()), []
    assert len(whole) > 12
    state = reader().state_dict()
    for _ in range(len(whole) // 7 + 2):  # each reader goes on from the one before
        with reader() as resumed:
            resumed.load_state_dict(json.loads(json.dumps(state)))
            assert resumed.state_dict() == state
            found += ids(islice(resumed, 7))
            state = resumed.state_dict()
    assert found == whole


def test_a_reader_goes_back_to_its_own_state(folder):
    reader = pbstream.read(folder / "a.tfrecord", shuffle=0, shuffle_buffer=8)
    next(reader)
    state, rest = reader.state_dict(), list(reader)
    reader.load_state_dict(state)
    assert list(reader) == rest != []


def test_resuming_reads_one_buffer_again(tmp_path, monkeypatch):
    path = put(tmp_path / "a", payloads(6000, longest=20_000))
    options = {"shuffle": 0, "shuffle_bytes": 4 << 20}
    reader = pbstream.read(path, **options)
    list(islice(reader, 5000))
    state, following = reader.state_dict(), next(reader)
    assert len(json.dumps(state)) < 2000
    reads, resumed = watch_reads(monkeypatch, path), pbstream.read(path, **options)
    resumed.load_state_dict(state)
    assert next(resumed) == following
    assert sum(reads) < 7 << 20 < os.path.getsize(path) / 8


@pytest.mark.parametrize("first_policy", ["raise", "skip"])
def test_a_fault_is_reported_once_across_a_stop(tmp_path, first_policy):
    path = put_examples(tmp_path / "a", range(200))
    flip(path, pbstream.Dataset(path).position(150).offset + 14)
    options = {"shuffle": 1, "shuffle_buffer": 32}
    for stop in range(0, 200, 9):
        errors, found = [], []
        on_error = errors.append if first_policy == "skip" else "raise"
        reader = pbstream.read(path, Example, on_error=on_error, **options)
        with suppress(pbstream.CorruptError):
            found.extend(islice(reader, stop))
        resumed = pbstream.read(path, Example, on_error=errors.append, **options)
        resumed.load_state_dict(reader.state_dict())
        assert sorted(ids([*found, *resumed])) == [n for n in range(200) if n != 150]
        assert len(errors) == 1


def test_a_state_fits_a_copy_and_nothing_else(tmp_path):
    (tmp_path / "one").mkdir()
    path = put_examples(tmp_path / "one/a", range(10, 50))
    reader = pbstream.read(path, Example, shuffle=1)
    next(reader)
    state = reader.state_dict()
    copy = pbstream.read(shutil.copy(path, tmp_path), Example, shuffle=1)
    copy.load_state_dict(state)
    assert ids(copy) == ids(reader)
    for name, value in [("shuffle", 2), ("shard", (0, 2)), ("where", "id > 0"), ("limit", 3)]:
        with pytest.raises(pbstream.Error, match=f"other options: {name}$"):
            pbstream.read(path, Example, **{"shuffle": 1, name: value}).load_state_dict(state)
    with pytest.raises(pbstream.Error, match="what state_dict gave"):
        copy.load_state_dict({"epoch": 1})
    size, records = os.path.getsize(path), list(pbstream.read(path))
    assert os.path.getsize(put(tmp_path / "one/a", records[::-1])) == size
    with pytest.raises(pbstream.Error, match="other files"):
        pbstream.read(path, Example, shuffle=1).load_state_dict(state)


def test_a_stream_has_no_state():
    with pytest.raises(pbstream.Error, match="not for a stream"):
        pbstream.read(io.BytesIO(framed([b"a"]))).state_dict()


@pytest.mark.kernel
@pytest.mark.parametrize("shuffle", [None, 0])
def test_weights_hold_by_record_until_a_source_runs_out(tmp_path, shuffle):
    a = put(tmp_path / "a", [b"a%d" % n for n in range(900)])
    b = put(tmp_path / "b", [b"b%d" % n + bytes(500) for n in range(900)], compressed=True)
    source = {a: 0.9, b: 0.1, str(tmp_path / "a*"): 0}
    order = list(pbstream.read(source, shuffle=shuffle, shuffle_buffer=100))
    assert len(set(order)) == len(order) == pbstream.count(source) == 1000
    kinds = [record[:1] for record in order]
    assert {kinds[at : at + 50].count(b"b") for at in range(0, 1000, 50)} == {5}
    from_a = [record for record in order if record[:1] == b"a"]
    assert (from_a == list(pbstream.read(a))) == (shuffle is None)


@pytest.mark.parametrize("shuffle", [None, 0])
def test_an_empty_source_does_not_end_a_blend_silently(tmp_path, shuffle):
    full, empty = put(tmp_path / "full", [b"a"] * 50), put(tmp_path / "empty", [])
    for source in {full: 0.9, empty: 0.1}, {empty: 1, full: 1}:
        with pytest.raises(pbstream.Error, match=r"weighted source \S*empty has no records, which"):
            list(pbstream.read(source, shuffle=shuffle))
    assert pbstream.count({full: 1, empty: 0}) == 50
    one = put(tmp_path / "one", [b"b"])
    with pytest.raises(pbstream.Error, match="one has no records in this worker's share"):
        list(pbstream.read({full: 1, one: 1}, shuffle=shuffle, shard=(1, 2)))


def test_blended_rows_name_their_own_files(folder):
    a, b = str(folder / "a.tfrecord"), str(folder / "b.pb")
    table = pbstream.read_table({a: 1, b: 1}, Example, schema="infer", with_filename=True)
    assert table["id"].to_pylist()[:4] == [0, 100, 1, 101]
    assert table["filename"].to_pylist() == [a, b] * 20


@pytest.mark.parametrize("weight", [-1, 0, float("nan"), float("inf"), "1", None, True])
def test_a_bad_weight_is_refused(folder, weight):
    with pytest.raises(pbstream.Error, match="weight"):
        pbstream.read({folder / "a.tfrecord": weight})


def test_weights_are_refused_where_they_would_be_ignored(folder, tmp_path):
    source = {folder / "a.tfrecord": 1, folder / "b.pb": 2}
    for call in (
        lambda: pbstream.Dataset(source),
        lambda: pbstream.convert(source, tmp_path / "out"),
        lambda: list(pbstream.Scan(source).splits()),
        lambda: pbstream.read(source, follow=True).__next__(),
    ):
        with pytest.raises(pbstream.Error, match="weights"):
            call()


@pytest.mark.parametrize("files", [1, 80])
def test_compressed_files_are_resumed_from_their_restart_points(tmp_path, monkeypatch, files):
    random = Random(0)
    records = [random.randbytes(20_000) for _ in range(2000 if files == 1 else 400)]
    pbstream.write(tmp_path / f"a@{files}.tfrecord.zst", records)
    options = {"shuffle": 0, "shuffle_bytes": 2 << 20}
    reader, resumed = (pbstream.read(tmp_path, **options) for _ in range(2))
    given = list(islice(reader, len(records) * 9 // 10))
    resumed.load_state_dict(reader.state_dict())
    reads = watch_reads(monkeypatch, str(next(tmp_path.glob("a-*"))))
    rest = list(resumed)
    assert sum(reads) < 16 << 20
    assert rest == list(reader)
    assert sorted(given + rest) == sorted(records)
