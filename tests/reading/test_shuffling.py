import os
import tracemalloc
from collections import Counter
from random import Random

import pyarrow as pa
import pytest

import pbstream
from pbstream.formats.framed import entering
from pbstream.protos import Example
from tests.training.support import flip, joined, payloads, put, put_examples, read_with, watch_reads
from tests.wire import T


@pytest.mark.kernel
def test_the_order_depends_on_the_seed_alone(tmp_path):
    records = payloads(300)
    path = put(tmp_path / "a", records)
    order = list(pbstream.read(path, shuffle=0, shuffle_buffer=50))
    assert order != records
    assert sorted(order) == sorted(records)
    assert order != list(pbstream.read(path, shuffle=1, shuffle_buffer=50))
    pbstream.write_index(path)
    assert order == list(read_with(path, shuffle=0, shuffle_buffer=50, block_size=100))
    # The same compiled or not, and from one release to the next.
    assert [records.index(record) for record in order[:5]] == [136, 156, 135, 126, 35]


@pytest.mark.kernel
def test_every_order_is_about_as_likely(tmp_path):
    path = put(tmp_path / "a", [b"a", b"b", b"c"])
    orders = Counter(b"".join(pbstream.read(path, shuffle=seed)) for seed in range(600))
    assert len(orders) == 6
    assert min(orders.values()) > 70


def test_files_are_shuffled(tmp_path):
    files = [payloads(2, 10 * number) for number in range(10)]
    for number, records in enumerate(files):
        put(tmp_path / str(number), records)
    order = list(pbstream.read(tmp_path, shuffle=3, shuffle_buffer=1))
    pairs = [order[at : at + 2] for at in range(0, 20, 2)]
    assert pairs != files
    assert sorted(pairs) == sorted(files)


@pytest.mark.kernel
def test_the_buffer_is_bounded_in_bytes(tmp_path):
    records = [*payloads(200), b"x" * 30000, *payloads(200, 200)]
    path = put(tmp_path / "a", records)
    order = read_with(path, shuffle=0, shuffle_bytes=25_000, block_size=500)
    assert sorted(order) == sorted(records)
    put(tmp_path / "a", [b"x" * 100_000] * 200)
    tracemalloc.start()
    count = sum(1 for _ in pbstream.read(path, shuffle=0, shuffle_bytes=10**6))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 200
    assert peak < 6 * 10**6


@pytest.mark.parametrize("where", [None, "id % 3 == 0", lambda each: each.ByteSize() % 2])
def test_records_keep_their_positions(tmp_path, where):
    for number in range(3):
        put_examples(tmp_path / str(number), range(100 * number, 100 * number + 100))
    plain = list(pbstream.read(tmp_path, Example, where=where, with_position=True))
    mixed = list(pbstream.read(tmp_path, Example, where=where, with_position=True, shuffle=1))
    assert len({position.path for position, _ in mixed[:30]}) == 3
    assert sorted(mixed, key=lambda pair: pair[0]) == plain


@pytest.mark.parametrize("where", [None, "id >= 0"])
@pytest.mark.parametrize("read", [pbstream.read, pbstream.read_table])
def test_errors_name_their_own_file(tmp_path, read, where):
    put_examples(tmp_path / "a", range(50))
    bad = put(tmp_path / "b", [b"\xff"])
    put_examples(tmp_path / "c", range(50))
    errors = []
    found = read(tmp_path, Example, where=where, shuffle=2, on_error=errors.append)
    assert len(list(found) if read is pbstream.read else found) == 100
    assert [(error.path, error.index, error.offset) for error in errors] == [(bad, 0, 0)]


@pytest.mark.parametrize("where", [None, "id >= 0"])
def test_the_records_before_a_fault_come_out_first(tmp_path, where):
    path = put_examples(tmp_path / "a", range(50))
    flip(path, pbstream.Dataset(path).position(40).offset + 14)
    found = []
    with pytest.raises(pbstream.CorruptError):
        found.extend(pbstream.read(path, Example, where=where, shuffle=0))
    assert sorted(each.features.feature["id"].int64_list.value[0] for each in found) == [*range(40)]


def one_class_shards(folder, classes, records, size, suffix):
    for label in range(classes):
        rows = ({"label": label, "image": bytes(size)} for _ in range(records))
        pbstream.write(folder / f"{label}{suffix}", map(pbstream.example, rows))


@pytest.mark.parametrize("suffix", [".tfrecord", ".tfrecord.gz"])
def test_ten_one_class_shards_of_large_records_mix(tmp_path, suffix):
    one_class_shards(tmp_path, 10, 256, 96_000, suffix)
    options = {"schema": {"label": pa.int64()}, "batch_size": 128, "shuffle": 0}
    labels = [
        batch["label"].to_pylist() for batch in pbstream.read_batches(tmp_path, Example, **options)
    ]
    assert Counter(joined(labels)) == dict.fromkeys(range(10), 256)
    assert min(len(set(batch)) for batch in labels) >= 8


@pytest.mark.parametrize("framing", ["tfrecord", "delimited"])
def test_one_sorted_file_is_read_at_many_places(tmp_path, monkeypatch, framing):
    records = [b"\n\x62%02d" % (n // 4000) + bytes(96) for n in range(40_000)]
    path = put(tmp_path / "a", records, framing)
    reads = watch_reads(monkeypatch, path)
    order = list(pbstream.read(path, shuffle=0, shuffle_buffer=1000))
    assert sorted(order) == records
    assert min(len(set(order[at : at + 200])) for at in range(0, len(order), 200)) >= 9
    assert sum(reads) < 7 * os.path.getsize(path)


def test_files_of_unlike_sizes_last_equally_long(tmp_path):
    for name, count in (("a", 9000), ("b", 1000)):
        records = [name.encode() + Random(n).randbytes(40) for n in range(count)]
        put(tmp_path / name, records, compressed=True)
    order = [record[:1] for record in pbstream.read(tmp_path, shuffle=0, shuffle_buffer=200)]
    assert all(70 < order[at : at + 1000].count(b"b") < 130 for at in range(0, 10_000, 1000))


def test_very_large_records_open_few_files(tmp_path):
    for number in range(12):
        put(tmp_path / str(number), [bytes([number]) * (5 << 20)] * 2)
    tracemalloc.start()
    count = sum(1 for _ in pbstream.read(tmp_path, shuffle=0, shuffle_bytes=12 << 20))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 24
    assert peak < 70 << 20


def test_records_inside_payloads_never_come_out(tmp_path):
    records = [*payloads(9000), *(T(*payloads(300, 10**5 * n)) for n in range(1, 60))]
    path = put(tmp_path / "a", records)
    assert sorted(pbstream.read(path, shuffle=0, shuffle_buffer=100)) == sorted(records)


def test_a_guessed_start_far_into_a_file_is_proved(tmp_path, monkeypatch):
    monkeypatch.setattr(entering, "LONGEST_WALK", 0)
    test_records_inside_payloads_never_come_out(tmp_path)


@pytest.mark.parametrize("longest_walk", [0, 1 << 20])
def test_damage_near_a_cut_is_reported_once(tmp_path, monkeypatch, longest_walk):
    monkeypatch.setattr(entering, "LONGEST_WALK", longest_walk)
    records = [b"%03d" % n for n in range(20)]
    for offset in range(0, 380, 7):
        flip(path := put(tmp_path / "a", records), offset)
        errors = []
        found = pbstream.read(path, shuffle=offset, shuffle_buffer=6, on_error=errors.append)
        assert sorted(found) == [each for n, each in enumerate(records) if n != offset // 19]
        assert [error.offset for error in errors] == [offset // 19 * 19]


def test_parquet_is_entered_at_its_row_groups(tmp_path, monkeypatch):
    from pyarrow import parquet

    from pbstream.formats.parquet.reading import ParquetSource

    parquet.write_table(pa.table({"id": range(4000)}), tmp_path / "a.parquet", row_group_size=1000)
    groups, real = [], ParquetSource._batches
    monkeypatch.setattr(
        ParquetSource, "_batches", lambda self, *rest: groups.append(rest[0]) or real(self, *rest)
    )
    options = {"schema": {"id": pa.int64()}, "shuffle": 0, "shuffle_buffer": 100}
    ids = pbstream.read_table(tmp_path, Example, **options)["id"].to_pylist()
    assert sorted(ids) == list(range(4000))
    assert {n // 1000 for n in ids[:100]} == {0, 1, 2, 3}
    assert len(groups) <= 8
