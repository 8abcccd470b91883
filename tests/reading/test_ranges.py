"""Ranges that threads read by themselves give what one reader would."""

import random

import pytest

import pbstream
from pbstream.formats.base import Split
from pbstream.formats.framed import splitting
from pbstream.protos import Example
from pbstream.reading import ranges
from pbstream.storage.inputs import Stated
from tests.wire import T


@pytest.fixture(autouse=True)
def small_ranges(monkeypatch):
    monkeypatch.setattr(ranges, "RANGE_SIZE", 300)
    monkeypatch.setattr(splitting, "OPENING_SIZE", 1)  # as if inner frames came only later


def outcome(path, threads):
    faults, scan = [], {"where": "id % 3 > 0", "threads": threads}
    blocks = pbstream.Scan(path, Example, **scan, on_error=faults.append).blocks()
    found = [(b.position(row), b.payload(row)) for b in blocks for row in range(len(b))]
    return found, [(type(fault), fault.index, fault.offset, fault.end) for fault in faults]


@pytest.mark.parametrize("seed", range(12))
def test_records_positions_and_faults_are_those_of_one_reader(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    inner = T(*[pbstream.example({"id": 1001}).SerializeToString()] * 30)
    pads = [inner if n and seed % 2 and rng.random() < 0.2 else b"x" * n for n in range(100)]
    pbstream.write(path := tmp_path / "a", [{"id": n, "pad": pad} for n, pad in enumerate(pads)])
    data = bytearray(path.read_bytes())
    for _ in range(seed % 3 * (seed % 2 == 0)):
        data[rng.randrange(200, len(data))] ^= 1
    path.write_bytes(data[: len(data) - 5 * (seed > 8)])
    alone, read, calls = outcome(path, 1), ranges.read_range, []
    monkeypatch.setattr(ranges, "read_range", lambda *given: calls.append(1) or read(*given))
    assert outcome(path, 3) == alone
    assert len(calls) > 20 and len(alone[0]) > 55


def test_sparse_batches_and_progress(tmp_path, monkeypatch):
    monkeypatch.setattr(ranges, "RANGE_SIZE", 10_000)
    monkeypatch.setattr("pbstream.columns.decode.batching.CELL_BUDGET", 1)
    pbstream.write(path := tmp_path / "a", [{"id": n} for n in range(3000)])
    told = []
    reader = pbstream.read_batches(path, Example, threads=2, progress=lambda *now: told.append(now))
    batches = list(reader)
    assert max(map(len, batches)) <= 64
    assert [n for batch in batches for [n] in batch["id"].to_pylist()] == list(range(3000))
    assert told[-1] == (path.stat().st_size,) * 2


def test_a_shard_that_cannot_be_cut_is_not_held_as_one_range(tmp_path):
    pbstream.write(tmp_path / "a", [b"x" * 100] * 100)
    scan = pbstream.Scan(tmp_path / "a")
    whole = Split.of(scan.inputs[0]._replace(stated=Stated(str(tmp_path), 100, 0, 100)))
    items = list(ranges.items_or_ranges([whole], scan.reading, False))
    assert not any(isinstance(item, Split) for item in items)
    assert sum(map(len, items)) == 100
