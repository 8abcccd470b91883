"""Files without checksums, or without bytes, whose faults are easy to miss or to overstate."""

import gzip
from pathlib import Path

import pytest
from google.protobuf.wrappers_pb2 import BytesValue, StringValue

import pbstream
from pbstream import CorruptError, DecodeError, TruncatedError
from pbstream.compression.registry import CODECS
from tests.formats.support import FRAMINGS, Trickle, numbered, read_all, skipping, until_error
from tests.wire import framed

UNCHECKSUMMED = FRAMINGS[1:]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(data, name="a.pb"):
    Path(name).write_bytes(data)
    return name


@pytest.mark.kernel
@pytest.mark.parametrize("framing", UNCHECKSUMMED)
@pytest.mark.parametrize("bad", [[0], [100], [3, 4, 5], range(1, 200, 2)])
def test_a_record_that_does_not_parse_costs_only_itself(framing, bad):
    records = [b"\xff" if n in bad else each for n, each in enumerate(numbered(300, 9))]
    good, path = [each for each in records if each != b"\xff"], put(framed(records, framing))
    for message_type in (None, BytesValue):
        found, errors = skipping(path, message_type)
        assert len(found) == len(good)
        assert [(type(error), error.index) for error in errors] == [(DecodeError, n) for n in bad]
    assert read_all(path, framing=framing) == records


def test_one_bad_record_of_many_on_every_front():
    records = numbered(100_101)
    path = put(framed([*records[:100], b"\xff", *records[101:]], "delimited"))
    assert pbstream.count(path, on_error="skip") == 100_100
    assert sum(pbstream.count(path, shard=(n, 3), on_error="skip") for n in range(3)) == 100_100
    assert pbstream.verify(path, BytesValue).records == 100_100
    summary = pbstream.convert(path, path, BytesValue, overwrite=True, dead_letter="bad.tfrecord")
    assert (summary.written, summary.failed, pbstream.count(path)) == (100_100, 1, 100_100)
    assert b"\xff" in next(pbstream.read("bad.tfrecord"))


def test_a_damaged_length_gives_the_records_before_it_and_an_error():
    data = bytearray(framed(numbered(3000, 20), "delimited"))
    data[len(framed(numbered(100, 20), "delimited"))] += 7
    found, error = until_error(bytes(data))
    assert (found, error.index) == (numbered(100, 20), 100)


@pytest.mark.timeout(20)
@pytest.mark.parametrize("data", ["030a0161 01ff 030a0162", "030a0161 01ff"])
def test_a_followed_file_with_a_bad_record(data):
    found, error = until_error(put(bytes.fromhex(data)), StringValue, follow=True)
    assert (found, type(error)) == ([StringValue(value="a")], DecodeError)


@pytest.mark.parametrize(
    "suffix", [*(f"tfrecord.{s}" for _, each in CODECS.values() for s in each), "parquet"]
)
def test_a_shard_of_no_bytes(suffix):
    path = put(b"", f"a.{suffix}")
    for front in (read_all, pbstream.count, pbstream.Dataset):
        with pytest.raises(TruncatedError, match="no bytes"):
            front(path)
    assert [type(error) for error in pbstream.verify(path).errors] == [TruncatedError]
    assert sum(len(skipping(path, shard=(n, 3))[1]) for n in range(3)) == 1


def test_no_bytes_are_no_records_unless_they_are_said_to_be_compressed():
    assert read_all(put(b"")) == read_all(put(b"", "a.gz"), compression="none") == []
    assert type(until_error(put(b""), compression="gzip")[1]) is TruncatedError


@pytest.mark.parametrize("framing", UNCHECKSUMMED)
@pytest.mark.parametrize(("count", "zeros"), [(50, 4096), (20_000, 1_340_000)])
def test_a_tail_of_zeros(framing, count, zeros):
    records = numbered(count, 130)
    whole = framed(records, framing)
    data = whole + bytes(zeros)
    path = put(data)
    for source in (path, put(gzip.compress(data, 1), "a.gz"), Trickle(data, 50_000)):
        found, [error] = skipping(source)
        assert (found, type(error), error.offset) == (records, CorruptError, len(whole))
    results = [skipping(path, shard=(n, 5)) for n in range(5)]
    assert [sum(len(each[side]) for each in results) for side in (0, 1)] == [count, 1]
    report = pbstream.verify(path)
    assert (report.records, len(report.errors)) == (count, 1)
    for front in (pbstream.Dataset, pbstream.write_index, pbstream.count):
        with pytest.raises(CorruptError, match="zero bytes"):
            front(path)
    assert pbstream.count(path, framing=framing) == count + zeros // len(framed([b""], framing))


def test_other_runs_of_empty_records_are_kept():
    records = [*numbered(9), *[b""] * 700_000, *numbered(9), *[b""] * 4095]
    data = framed(records, "delimited")
    for source in (put(data), put(gzip.compress(data, 1), "a.gz"), Trickle(data, 3000)):
        assert read_all(source) == records


def test_zlib_is_not_appended_to():
    pbstream.write("old.zlib", [b"a"])
    for path in ("old.zlib", "new.zlib"):
        with pytest.raises(pbstream.Error, match="Convert the file to gzip"):
            pbstream.write(path, [b"b"], append=True)
    assert read_all("old.zlib") == [b"a"]
    assert not Path("new.zlib").exists()
