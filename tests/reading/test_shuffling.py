import tracemalloc
from collections import Counter

import pytest

import pbstream
from pbstream.protos import Example
from tests.training.support import flip, payloads, put, put_examples, read_with


@pytest.mark.kernel
def test_the_order_depends_on_the_seed_alone(tmp_path):
    records = payloads(300)
    path = put(tmp_path / "a", records)
    order = list(pbstream.read(path, shuffle=0, shuffle_buffer=50))
    assert order != records
    assert sorted(order) == sorted(records)
    assert order != list(pbstream.read(path, shuffle=1, shuffle_buffer=50))
    put(tmp_path / "a", records, "delimited", compressed=True)
    assert order == list(read_with(path, shuffle=0, shuffle_buffer=50, block_size=100))
    assert max(records.index(record) - at for at, record in enumerate(order)) == 49
    # The same compiled or not, and from one release to the next.
    assert [records.index(record) for record in order[:5]] == [10, 22, 46, 19, 36]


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
    assert peak < 5 * 10**6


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
