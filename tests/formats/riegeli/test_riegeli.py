"""Riegeli: layout, splits, damage, and the type that a file defines."""

import gzip
import io
import json
import tracemalloc

import pytest

import pbstream
from pbstream.formats.riegeli.chunk_kernel import hash_of
from pbstream.formats.riegeli.writing import Packer
from pbstream.framing.varint_kernel import varint
from pbstream.protos import Example
from tests.formats.riegeli.support import BLOCK, forged, riegeli, salvage, some_records
from tests.formats.support import flipped
from tests.formats.test_real_files import expected, fingerprint


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_published_files_read_with_no_options(corpus):
    folder = corpus.parent / "published"
    for entry in json.loads((folder / "manifest.json").read_text()):
        path = folder / entry["path"]
        for records in pbstream.read(path), pbstream.read(io.BytesIO(path.read_bytes())):
            assert fingerprint(records) == expected(entry), path
        assert fingerprint(pbstream.Dataset(path)) == expected(entry), path


@pytest.mark.kernel
def test_the_signature_is_that_of_the_specification():
    assert riegeli([])[0].hex() == (
        "83af70d10d884a3f0000000000000000400000000000000091bac23c9287e1a9"
        "0000000000000000e19f13c0e9b1c37273000000000000000000000000000000"
    )
    assert len({hash_of(bytes(size)) for size in range(70)}) == 70


@pytest.mark.kernel
@pytest.mark.parametrize("level", [None, 3])
def test_groups_of_any_size(level):
    groups = [[b""], some_records(3), [b""] * 200, some_records(1), some_records(2, 1)]
    assert salvage(riegeli(groups, level)[0]) == (sum(groups, []), [])  # noqa: RUF017


def test_a_chunk_can_end_anywhere_near_a_block_header():
    for size in range(BLOCK - 160, BLOCK - 60):
        for groups in [[bytes(size)], [b"a"], [b"b"]], [[b""] * (size + 40), [b"a", b"b"]]:
            data, _ = riegeli(groups, None if len(groups) == 3 else 1)
            assert pbstream.count(io.BytesIO(data)) == sum(map(len, groups))


def test_splits_shares_and_positions_give_each_record_once(tmp_path):
    records = some_records(3000, 400)
    groups = [records[:1], records[1:900], *([each] for each in records[900:1500]), records[1500:]]
    (tmp_path / "a").write_bytes(riegeli(groups, 1)[0])
    scan = pbstream.Scan("a")
    for size in 20_000, 70_000:
        blocks = [block for split in scan.splits(size) for block in scan.blocks([split])]
        assert [record for block in blocks for record in block.payloads()] == records
    shares = [list(pbstream.read("a", shard=(index, 7))) for index in range(7)]
    assert [record for share in shares for record in share] == records
    assert min(map(len, shares)) > 300
    dataset, placed = pbstream.Dataset("a"), list(pbstream.read("a", with_position=True))
    for row in 0, 1, 450, 899, 900, 1200, 1500, 2999:
        assert (dataset.position(row), dataset[row]) == placed[row]
        assert next(pbstream.read(placed[row][0], with_position=True)) == placed[row]


@pytest.mark.parametrize("level", [None, 3])
def test_a_flip_at_any_offset_costs_only_its_chunk(level):
    inner, _ = riegeli([[b"never"], [b"seen"]])
    groups = [some_records(3, 20), [inner], some_records(1, 20), some_records(2, 20, 1)]
    data, edges = riegeli(groups, level)
    for at in range(len(data)):
        records, errors = salvage(flipped(data, at))
        kept = [group for n, group in enumerate(groups) if not edges[n] <= at < edges[n + 1]]
        assert records == [record for group in kept for record in group], at
        assert len(errors) == 1 and errors[0].offset <= at < (errors[0].end or len(data))


def test_a_cut_at_any_offset_is_a_fault_unless_it_is_between_chunks():
    groups = [some_records(3, 20), some_records(1, 20), some_records(2, 20)]
    data, edges = riegeli(groups, 3)
    for size in range(1, len(data)):
        records, errors = salvage(data[:size])
        whole = [group for group, end in zip(groups, edges[1:], strict=True) if end <= size]
        assert records == [record for group in whole for record in group]
        assert len(errors) == (size not in edges), size
        assert size < 4 or all(type(error) is pbstream.TruncatedError for error in errors)


def test_reading_goes_on_by_block_headers_and_shares_report_a_loss_once(tmp_path):
    records = some_records(2000, 400)
    data, edges = riegeli([records[at : at + 10] for at in range(0, 2000, 10)])
    damaged = data[:60_000] + bytes(80_000) + data[140_000:]  # two block headers are gone too
    (tmp_path / "a").write_bytes(damaged)
    saved, errors = salvage("a")
    lost = [n for n in range(200) if edges[n + 1] > 60_000 and edges[n + 1] <= 3 * BLOCK]
    assert saved == records[: lost[0] * 10] + records[lost[-1] * 10 + 10 :]
    assert (errors[0].offset, errors[-1].end) == (edges[lost[0]], edges[lost[-1] + 1])
    shares = [salvage("a", shard=(index, 9)) for index in range(9)]
    assert [record for share, _ in shares for record in share] == saved
    assert [error.offset for _, found in shares for error in found] == [e.offset for e in errors]
    assert pbstream.repair("a", "b", on_error=lambda error: None).written == len(saved)
    with pytest.raises(pbstream.CorruptError, match="a, record"):
        pbstream.count("a")


def test_a_damaged_block_header_is_reported():
    data, _ = riegeli([[b"a"], [bytes(BLOCK)], [b"c"]])
    records, [error] = salvage(flipped(data, BLOCK + 9))
    assert records == [b"a", b"c"] and "block header" in str(error)


def test_files_joined_with_cat_are_called_so(tmp_path):
    pbstream.write(path := tmp_path / "a.riegeli", [b"a"])
    records, [error] = salvage(path.read_bytes() * 2)
    assert (records, error.offset) == ([b"a"], path.stat().st_size)
    assert "another Riegeli file starts here" in str(error)


def one_state(tag, successor, buffer=b""):
    header = bytes([1, 1, len(buffer), len(buffer), 1, tag, successor]) + bytes(1 + (tag == 10))
    return b"\0" + varint(len(header)) + header + buffer


HUGE = 900 << 20
TINY = Packer(3).part(b"x")[1:]


@pytest.mark.kernel
@pytest.mark.parametrize(
    ("kind", "body", "count", "size"),
    [
        ("r", b"z\0" + varint(HUGE) + TINY, 1, HUGE),
        ("r", b"b\0" + varint(HUGE) + b"\x0b\x00\x80x\x03", 1, HUGE),
        ("r", b"s\0" + varint(HUGE) + varint(HUGE) + b"\0x", 1, HUGE),
        ("r", b"z\0" + varint(1 << 40) + TINY, 1, 1 << 40),
        ("r", b"z" + varint(len(TINY) + 5) + varint(HUGE) + TINY + b"\x01" + TINY, 2, 1),
        ("r", b"\0\x02\x01\x03abc", 2, 3),
        ("r", b"q\0\x01a", 1, 1),
        ("r", b"", 1, 0),
        ("x", b"a", 1, 1),
        ("t", one_state(3, 0), 1, HUGE),
        ("t", one_state(0, 1), 1, 0),  # it would go round for ever
        ("t", one_state(14, 1), 1, 5),
        ("t", one_state(10, 1, b"\x7fa"), 1, 200),
        ("t", b"", 1, 0),
    ],
)
def test_a_chunk_that_lies_is_a_fault_and_allocates_little(kind, body, count, size):
    import pyarrow  # noqa: F401

    data = forged(kind, body, count, size)
    tracemalloc.start()
    try:
        records, [error] = salvage(data)
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()
    assert (records, error.offset, error.end) == ([], 64, len(data))


def test_the_limit_is_on_records_and_not_on_chunks(tmp_path):
    (tmp_path / "a").write_bytes(riegeli([[b"a" * 9, b"b" * 11, b"c" * 9], [b"d" * 11]], 3)[0])
    records, errors = salvage("a", max_record_size=10)
    assert records == [b"a" * 9, b"c" * 9]
    assert [(type(e), e.index) for e in errors] == [(pbstream.TooLargeError, n) for n in (1, 3)]
    dataset = pbstream.Dataset("a", max_record_size=10)
    for row in 1, 3:
        assert dataset[0] == b"a" * 9
        with pytest.raises(pbstream.TooLargeError):
            dataset[row]


def test_a_large_record_that_compresses_well():
    pbstream.write("a.riegeli", [b"a", bytes(9 << 20), b"c"])
    assert list(pbstream.read("a.riegeli")) == [b"a", bytes(9 << 20), b"c"]


def test_a_compressed_copy_reads():
    assert salvage(gzip.compress(riegeli([[b"a", b"b"]])[0])) == ([b"a", b"b"], [])


@pytest.mark.kernel
def test_a_file_defines_its_type(tmp_path):
    (tmp_path / "p.proto").write_text(
        'syntax = "proto3"; package p; import "google/protobuf/timestamp.proto";'
        "message Visit { string page = 1; google.protobuf.Timestamp at = 2; }"
    )
    visit = pbstream.message_type("p.Visit", "p.proto")
    pbstream.write("a.riegeli", [visit(page="/", at={"seconds": 5})])
    pbstream.convert("a.riegeli", "copy")
    pbstream.convert("copy", "a.jsonl")
    assert json.loads((tmp_path / "a.jsonl").read_text()) == {
        "page": "/",
        "at": "1970-01-01T00:00:05Z",
    }
    assert pbstream.count("a.riegeli", where="page == '/'") == 1


def test_a_bundled_type_is_its_own_class():
    pbstream.write("a.riegeli", [pbstream.example({"id": 1})])
    assert pbstream.Scan("a.riegeli", where="id == 1").message_type is Example


def test_only_its_own_codecs_are_written():
    with pytest.raises(pbstream.Error, match="choose from zstd, none"):
        pbstream.write("a.riegeli.gz", [b"a"])
