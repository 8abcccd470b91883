"""ArrayRecord, against the `array-record` package and Grain, and with footers that lie."""

import io
import random
from array import array
from pathlib import Path

import pytest

import pbstream
from pbstream.core.block import Block
from pbstream.formats.riegeli import footer
from pbstream.formats.riegeli.writing import ChunkWriter, Packer
from tests.formats.riegeli.support import BLOCK, salvage, some_records
from tests.formats.support import flipped

NAME = "a.array_record"
RECORDS = some_records(5, 30)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def reference():
    return pytest.importorskip("array_record.python.array_record_module")


@pytest.fixture
def data():
    pbstream.write(NAME, RECORDS)
    return Path(NAME).read_bytes()


def mixed_records():
    """Protobuf of every wire type, which is transposed, among other records, which are not."""
    rng = random.Random(1)
    group = b"\x0b\x08\xff\xff\x03\x0c\x15abcd\x19abcdefgh\x20\x00\x20\x7f\x2a\x00"
    examples = [
        pbstream.example({"id": n * 1001, "x": [n / 4] * (n % 5), "s": rng.randbytes(n % 90)})
        for n in range(400)
    ]
    records = [each.SerializeToString() for each in examples] + some_records(99, 2000)
    records += [b"", group, b"\x0a\x02\x08\x01" * 3, rng.randbytes(150_000)]
    rng.shuffle(records)
    return records


@pytest.mark.parametrize("codec", ["uncompressed", "zstd:5", "brotli:2", "snappy"])
@pytest.mark.parametrize(
    "layout",
    [
        "group_size:1",
        "group_size:64",
        "group_size:1,transpose:true",
        "group_size:200,transpose:true,transpose_bucket_size:64",
        "group_size:100,pad_to_block_boundary:true",
    ],
)
def test_we_read_each_option_of_the_reference(reference, layout, codec):
    records = mixed_records()
    writer = reference.ArrayRecordWriter("theirs", f"{layout},{codec}")
    for record in records:
        writer.write(record)
    writer.close()
    placed = list(pbstream.read("theirs", with_position=True))
    assert [record for _, record in placed] == records
    dataset, rows = pbstream.Dataset("theirs"), random.Random(0).sample(range(len(records)), 30)
    assert len(dataset) == len(records)
    assert [(dataset.position(row), dataset[row]) for row in rows] == [placed[row] for row in rows]
    assert [each for n in range(3) for each in pbstream.read("theirs", shard=(n, 3))] == records


@pytest.mark.parametrize("records", [[], [b""], [b"a", b"b"]])
def test_padded_and_empty_files_of_the_reference(reference, records):
    for options in "group_size:1", "group_size:1,pad_to_block_boundary:true":
        writer = reference.ArrayRecordWriter("theirs", options)
        for record in records:
            writer.write(record)
        writer.close()
        assert list(pbstream.read("theirs")) == list(pbstream.Dataset("theirs")) == records


@pytest.mark.parametrize("compression", [None, "none"])
def test_the_reference_reads_ours(reference, compression):
    near_a_block = [[bytes(BLOCK - size)] for size in range(150, 290, 7)] * (compression == "none")
    for records in mixed_records(), some_records(600, 9000), [], *near_a_block:
        pbstream.write(NAME, records, compression=compression)
        reader = reference.ArrayRecordReader(NAME)
        assert reader.ok() and reader.read_all() == records
        assert reader.writer_options_string().startswith("group_size:1,")
        rows = list(range(len(records)))[::-7]
        assert (reader.read(rows) if rows else []) == records[::-7]
        reader.close()
        assert list(pbstream.Dataset(NAME)) == records


def test_the_reference_decodes_the_form_in_which_we_write_a_type(reference):
    message = b"\x12\x03p.T" * 40
    with open(NAME, "wb") as file:
        writer = ChunkWriter(file)
        writer.write(ord("t"), [Packer(3).metadata(message)], [1], [len(message)])
        close(writer, [64], [len(message)])
    assert reference.ArrayRecordReader(NAME).read_all() == [message]


@pytest.mark.slow
def test_grain_reads_ours():
    grain = pytest.importorskip("grain")
    records = some_records(50)
    source = grain.sources.ArrayRecordDataSource(pbstream.write("a@2.array_record", records).paths)
    assert list(grain.MapDataset.source(source)) == records


def close(writer, offsets, sizes):
    listed = footer.footer_records(array("q", offsets), array("q", sizes), "group_size:1,zstd:3")
    for records in listed, footer.postscript_records(writer.offset):
        writer.write_simple(Packer(None).simple(records), records)
        writer.pad()


def places(data):
    """Every offset that is not deep inside padding."""
    return [*range(1000), *range(BLOCK - 3, BLOCK + 200), *range(len(data) - 3, len(data))]


def test_any_cut_is_a_fault_and_the_footer_is_never_records(data):
    for size in places(data):
        path = Path(f"{size}.array_record")
        path.write_bytes(data[:size])
        records, errors = salvage(path)
        assert records == RECORDS[: len(records)] and len(errors) == 1, size
        unnamed, errors = salvage(data[:size])
        assert unnamed == records and (errors or size < 600), size
        if size % 13 == 0:
            with pytest.raises(pbstream.RecordError):
                pbstream.Dataset(path)
        path.unlink()


def test_any_flip_is_a_fault_that_costs_at_most_a_record(data):
    for at in places(data):
        records, errors = salvage(flipped(data, at))
        assert len(errors) == 1 and len(records) >= 4 and set(records) <= set(RECORDS), at
        if at % 7 == 0:
            Path(NAME).write_bytes(flipped(data, at))
            try:
                assert list(pbstream.Dataset(NAME)) == RECORDS
            except pbstream.CorruptError as error:
                assert error.path == NAME


def test_joined_files_give_the_records_of_both(data):
    others = [record[::-1] for record in RECORDS]  # so that the two footers are at one offset
    pbstream.write("b.array_record", others)
    Path(NAME).write_bytes(data + Path("b.array_record").read_bytes())
    assert list(pbstream.read(NAME)) == list(pbstream.Dataset(NAME)) == RECORDS + others
    assert [
        each for n in range(4) for each in pbstream.read(NAME, shard=(n, 4))
    ] == RECORDS + others


def test_an_unfinished_file_that_is_joined_to_another_is_a_fault(data):
    writer = ChunkWriter(file := io.BytesIO())
    writer.write(ord("r"), Packer(3).each(Block.of([b"a"])), [1], [1])
    writer.pad()
    Path(NAME).write_bytes(data + file.getvalue() + data)
    found, [error] = salvage(NAME)
    assert found == [*RECORDS, b"a", *RECORDS] and "has no footer" in str(error)
    errors = []
    shares = (pbstream.read(NAME, shard=(n, 9), on_error=errors.append) for n in range(9))
    assert [each for share in shares for each in share] == found and len(errors) == 1
    with pytest.raises(pbstream.CorruptError, match="footer"):
        pbstream.Dataset(NAME)


def test_what_is_appended_is_a_fault(data):
    Path(NAME).write_bytes(data + bytes(BLOCK))
    records, [error] = salvage(NAME)
    assert (records, error.offset) == (RECORDS, len(data))
    with pytest.raises(pbstream.Error, match="append"):
        pbstream.write(NAME, [b"a"], append=True)


@pytest.mark.parametrize("listed", [[0, 2], [1, 2], [0, 1]])
def test_a_footer_that_leaves_a_chunk_out_is_not_believed(listed):
    file = io.BytesIO()
    writer, records = ChunkWriter(file), [b"a", b"b", b"c"]
    begins = writer.write(ord("r"), Packer(3).each(Block.of(records)), [1] * 3, [1] * 3)
    close(writer, [begins[at] for at in listed], [1, 1])
    Path(NAME).write_bytes(file.getvalue())
    found, [error] = salvage(NAME)
    assert found == records and "footer does not agree" in str(error)
    with pytest.raises(pbstream.CorruptError, match="footer"):
        list(pbstream.Dataset(NAME))


def test_random_access_reads_only_the_footer_and_the_chunk(data):
    Path(NAME).write_bytes(flipped(data, 64 + 45))
    dataset = pbstream.Dataset(NAME)
    assert dataset[1:] == RECORDS[1:]
    with pytest.raises(pbstream.CorruptError, match=r"a\.array_record, record 0, offset 64"):
        dataset[0]


def test_a_job_keeps_the_format(data):
    pbstream.convert(NAME, "copy")
    assert Path("copy").read_bytes() == data
