import io
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pbstream
from pbstream.formats.framed import guessing, splitting
from pbstream.formats.options import ReadOptions
from pbstream.protos import Example
from pbstream.reading.sources import resolve
from pbstream.reading.splits import read_splits, whole_split
from tests.training.support import (
    flip,
    joined,
    payloads,
    put,
    put_examples,
    read_with,
    shares,
    watch_reads,
)
from tests.wire import FRAMERS, T, framed

FILE = st.tuples(st.integers(0, 25), st.sampled_from([*FRAMERS]), st.booleans())


@pytest.mark.kernel
@given(
    files=st.lists(FILE, min_size=1, max_size=4),
    workers=st.lists(st.integers(1, 3), min_size=1, max_size=4),
)
def test_shares_are_disjoint_and_complete(tmp_path_factory, files, workers):
    folder, records = tmp_path_factory.mktemp("shares"), []
    for number, (count, framing, compressed) in enumerate(files):
        own = payloads(count, len(records))
        put(folder / str(number), own, framing, compressed)
        records += own
    found = [
        read_with(folder, shard=(rank, len(workers)), subshard=(worker, count), shuffle=rank)
        for rank, count in enumerate(workers)
        for worker in range(count)
    ]
    assert sorted(joined(found)) == sorted(records)


@pytest.mark.parametrize("framing", ["tfrecord", "delimited"])
@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("sizes", [[2400], [800] * 3, [2000, 300, 100], [100] * 24])
def test_shares_are_balanced(tmp_path, framing, compressed, sizes):
    for number, size in enumerate(sizes):
        put(tmp_path / str(number), payloads(size, 10_000 * (number + 10)), framing, compressed)
    for count in (1, 2, 5, 8):
        lengths = [len(share) for share in shares(tmp_path, count)]
        assert sum(lengths) == 2400
        assert all(abs(length * count / 2400 - 1) < 0.15 for length in lengths)
        if compressed and len(sizes) == 1:
            assert len(set(lengths)) == 1


@pytest.mark.parametrize("framing", ["tfrecord", "delimited"])
def test_a_worker_reads_little_beyond_its_share(tmp_path, monkeypatch, framing):
    path = put(tmp_path / "a", payloads(4000, longest=8000), framing)
    if framing == "delimited":
        pbstream.write_index(path)
    reads = watch_reads(monkeypatch, path)
    assert 400 < len(list(pbstream.read(path, shard=(6, 8)))) < 600
    assert sum(reads) < os.path.getsize(path) / 8 + 2**21


def test_compressed_files_of_about_one_size_go_to_one_worker_each(tmp_path):
    files = [payloads(1000, 10_000 * (number + 1)) for number in range(4)]
    for number, records in enumerate(files):
        put(tmp_path / str(number), records, compressed=True)
    assert shares(tmp_path, 4) == files


def test_streams_are_dealt_out():
    records = payloads(10)
    found = [list(pbstream.read(io.BytesIO(framed(records)), shard=(n, 3))) for n in range(3)]
    assert found == [records[n::3] for n in range(3)]


NESTED = [b"plain", T(b"a", b"bb", T(b"c")), b"", T(b"d") + b"tail", b"last"]


def halves(path, at):
    [input], options = resolve(path), ReadOptions()
    whole = whole_split(input, options)
    halves = (splitting.align(whole, *bounds, options) for bounds in ((0, at), (at, input.size)))
    return [read_splits([half], options, False) for half in halves]


@pytest.mark.parametrize("framing", FRAMERS)
@pytest.mark.parametrize("nested", [False, True])
def test_a_file_split_at_every_byte(tmp_path, framing, nested):
    records = NESTED if nested and framing == "tfrecord" else payloads(5, longest=9)
    path = put(tmp_path / "a", records, framing)
    size = os.path.getsize(path)
    for _ in range(2):
        for at in range(size + 1):
            assert joined(block.payloads() for block in joined(halves(path, at))) == records
        assert joined(shares(path, size + 3)) == records
        pbstream.write_index(path)


@pytest.fixture
def nested_late(monkeypatch):
    """As if the nested frames came after very many small records."""
    monkeypatch.setattr(splitting, "OPENING_SIZE", 1)
    monkeypatch.setattr(guessing, "hops", lambda *arguments: (never for never in ()))


@pytest.mark.parametrize("proof", [80, 1 << 20])
def test_a_false_start_falls_back_to_the_true_one(tmp_path, monkeypatch, nested_late, proof):
    monkeypatch.setattr(guessing, "PROOF_SIZE", proof)
    path = put(tmp_path / "a", NESTED * 3)
    for count in [*range(2, 12), os.path.getsize(path)]:
        assert joined(shares(path, count)) == NESTED * 3


def test_only_later_payloads_hold_frames(tmp_path):
    records = payloads(10_000) + [T(*payloads(2000, 20_000 * n)) for n in range(1, 9)]
    path = put(tmp_path / "a", records)
    assert joined(shares(path, 7)) == records
    scan = pbstream.Scan(path)
    assert joined(block.payloads() for block in scan.blocks(scan.splits(100_000))) == records


def test_a_payload_that_outlasts_the_proof_names_the_remedy(tmp_path, monkeypatch, nested_late):
    monkeypatch.setattr(guessing, "PROOF_SIZE", 200)
    records = [b"plain", T(*payloads(100)), b"last"]
    path = put(tmp_path / "a", records)
    with pytest.raises(pbstream.Error, match="pbstream index"):
        list(pbstream.read(path, shard=(0, 2), on_error="skip"))
    pbstream.write_index(path)
    assert joined(shares(path, 2)) == records


def test_a_proof_is_read_once(tmp_path, monkeypatch):
    monkeypatch.setattr(guessing, "PROOF_SIZE", 1 << 20)
    monkeypatch.setattr(splitting, "GUESS_CHUNK", 1 << 10)
    path = tmp_path / "a"
    path.write_bytes(T(*payloads(1000)) * 400)
    reads = watch_reads(monkeypatch, str(path))
    assert sum(pbstream.count(path, shard=(index, 4)) for index in range(4)) == 400_000
    assert sum(reads) < 1.25 * os.path.getsize(path)


@pytest.mark.parametrize("count", [2, 3, 7, 30])
def test_damage_anywhere_is_reported_once(tmp_path, count):
    records = [bytes([65 + n]) * 3 for n in range(5)]
    for offset in range(0, 95, 2):
        path = put(tmp_path / "a", records)
        flip(path, offset)
        errors = []
        found = joined(shares(path, count, on_error=errors.append))
        assert found == [each for n, each in enumerate(records) if n != offset // 19]
        assert [error.offset for error in errors] == [offset // 19 * 19]
        with pytest.raises(pbstream.CorruptError):
            shares(path, count)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("framing", ["tfrecord", "delimited"])
def test_a_cut_is_reported_once(tmp_path, framing, compressed):
    records = payloads(60)
    path = Path(put(tmp_path / "a", records, framing, compressed))
    path.write_bytes(path.read_bytes()[:-2])
    errors = []
    found = joined(shares(path, 4, on_error=errors.append))
    assert sorted(found) == sorted(records if compressed else records[:-1])
    assert [type(error) for error in errors] == [pbstream.TruncatedError]
    with pytest.raises(pbstream.TruncatedError):
        list(pbstream.read(path, shard=(3, 4)))


@pytest.mark.parametrize("compressed", [False, True])
def test_a_share_goes_on_from_a_position(tmp_path, compressed):
    for number in range(5):
        put(tmp_path / str(number), payloads(6, 100 * number), compressed=compressed)
    for shard in ((0, 2), (1, 2)):
        share, reader = (
            list(pbstream.read(tmp_path, shard=shard)),
            pbstream.read(tmp_path, shard=shard),
        )
        for done, _ in enumerate(reader, 1):
            assert list(pbstream.read(tmp_path, shard=shard, start=reader.position)) == share[done:]


def test_batches(tmp_path):
    path = put_examples(tmp_path / "a", range(500))
    options = {"schema": "infer", "where": "id % 2 == 0", "shuffle": 4}
    tables = [pbstream.read_table(path, Example, shard=(n, 3), **options) for n in range(3)]
    ids = joined(table["id"].to_pylist() for table in tables)
    assert ids != sorted(ids) == list(range(0, 500, 2))


@pytest.mark.parametrize(
    "options",
    [{"shard": each} for each in (2, (2, 2), (-1, 2), (0, 0), (0.0, 2), (0, 1, 2), "01", ())]
    + [{"shuffle": each} for each in (True, False, 1.5, "7")]
    + [{"shuffle_buffer": 0}, {"shuffle_buffer": None}, {"shuffle_bytes": 0}]
    + [{"shard": (0, 2), "follow": True}, {"shuffle": 0, "start": pbstream.Position("a", 0, 0)}],
    ids=str,
)
def test_bad_options_are_refused_at_once(tmp_path, options):
    with pytest.raises(pbstream.Error, match=next(iter(options))):
        pbstream.read(put(tmp_path / "a", [b"a"]), **options)
