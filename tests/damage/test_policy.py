"""`on_error`, `verify` and `repair`."""

import io
import logging
import random
from pathlib import Path

import pytest
from google.protobuf.wrappers_pb2 import BytesValue, Int32Value

import pbstream
from pbstream import CorruptError, DecodeError, TruncatedError
from pbstream.framing import scan_kernel
from pbstream.framing.deframer import Deframer
from pbstream.framing.window import Window
from tests.formats.support import (
    COMPRESS,
    COMPRESSIONS,
    FRAMINGS,
    flipped,
    listing,
    numbered,
    read_all,
    skipping,
    until_error,
    wrapped,
)
from tests.wire import T, framed, tfrecord_header

BAD_MIDDLE = flipped(T(b"aaa", b"bbb", b"ccc"), 32)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(name, data):
    Path(name).write_bytes(data)
    return name


def test_a_flipped_payload_is_raised_after_the_records_before_it():
    records, error = until_error(make("file", BAD_MIDDLE))
    assert (records, type(error)) == ([b"aaa"], CorruptError)
    assert (error.path, error.index, error.offset) == ("file", 1, 19)


def test_skipping_logs_and_counts_the_lost_range(caplog):
    data = T(b"1", b"2", b"3", b"4", b"5")
    reader = pbstream.read(make("file", data[:25] + bytes(4) + data[29:]), on_error="skip")
    assert (list(reader), reader.skipped) == ([b"1", b"3", b"4", b"5"], 1)
    [entry] = caplog.records
    assert (entry.name, entry.levelno) == ("pbstream", logging.WARNING)
    assert entry.message.startswith("skipped file, record 1, offset 17: ")
    assert entry.message.endswith("(lost: bytes 17 to 34)")


def test_a_flood_of_faults_does_not_flood_the_log(caplog):
    reader = pbstream.read(io.BytesIO(BAD_MIDDLE * 500), on_error="skip")
    assert (len(list(reader)), reader.skipped, len(caplog.records)) == (1000, 500, 101)


def test_a_function_is_called_in_its_turn_and_may_stop_the_read():
    seen = []
    for record in pbstream.read(io.BytesIO(BAD_MIDDLE), on_error=lambda e: seen.append(e.index)):
        seen.append(record)
    assert seen == [b"aaa", 1, b"ccc"]
    with pytest.raises(ZeroDivisionError):
        read_all(BAD_MIDDLE, on_error=lambda error: 1 / 0)
    with pytest.raises(pbstream.Error, match="on_error is"):
        read_all(BAD_MIDDLE, on_error="ignore")


def test_max_errors():
    assert pbstream.count(io.BytesIO(BAD_MIDDLE * 2), max_errors=2) == 4
    records, error = until_error(BAD_MIDDLE * 2, max_errors=1)
    assert (len(records), error.index) == (3, 4)
    assert "max_errors=1" in str(error)


@pytest.mark.parametrize("framing", FRAMINGS)
def test_a_bad_payload_is_skipped_a_cut_is_lost_and_the_next_file_goes_on(framing):
    make("a", framed([wrapped(b"1"), b"\xff", wrapped(b"2"), wrapped(b"cut")], framing)[:-1])
    make("b", framed([wrapped(b"3")], framing))
    messages, errors = skipping(["a", "b"], BytesValue, framing=framing)
    assert [message.value for message in messages] == [b"1", b"2", b"3"]
    assert [(type(e), e.index, e.end is None) for e in errors] == [
        (DecodeError, 1, False),
        (TruncatedError, 3, True),
    ]


def test_batches_meet_the_same_faults_as_records():
    records = numbered(3000, 500)
    records[1500] = b"\xff"
    make("file", flipped(T(*records), 40_000)[:-3])
    messages, errors = skipping("file", BytesValue)
    seen = []
    batches = pbstream.read_batches("file", BytesValue, on_error=seen.append)
    values = [value for batch in batches for value in batch["value"].to_pylist()]
    assert (len(values), values) == (2997, [message.value for message in messages])
    assert {(type(e), e.index, e.offset, e.end) for e in seen} == {
        (type(e), e.index, e.offset, e.end) for e in errors
    }
    rows = 0
    with pytest.raises(CorruptError):
        for batch in pbstream.read_batches("file", BytesValue):
            rows += len(batch)
    assert rows == errors[0].index


def long_false_lengths(count):
    """Each bad header claims all the rest of the file."""
    return b"".join(
        (28 * left - 16).to_bytes(8, "little") + b"oops" + T(b"") for left in range(count, 0, -1)
    )


@pytest.mark.parametrize(
    "damage",
    [
        lambda count: BAD_MIDDLE * count,
        lambda count: (T(b"a") + b"\xee" * 40) * count,
        lambda count: random.Random(0).randbytes(100 * count),
        lambda count: b"".join(tfrecord_header(6 * n) for n in range(count, 0, -1)),
        lambda count: b"".join(tfrecord_header(3 * count) for _ in range(count)),
        long_false_lengths,
    ],
    ids=["payloads", "rubbish", "noise", "nested headers", "overlapping headers", "false lengths"],
)
def test_recovery_is_linear(damage, monkeypatch):
    """Work is the bytes that are checksummed and the frames that are walked."""
    work = 0
    checksum, locate_frames = scan_kernel.crc32c, scan_kernel.locate_frames

    def counted_checksum(data, *start):
        nonlocal work
        work += len(data)
        return checksum(data, *start)

    def counted_frames(*arguments):
        nonlocal work
        located = locate_frames(*arguments)
        work += 16 * len(located and located[0])
        return located

    monkeypatch.setattr(scan_kernel, "crc32c", counted_checksum)
    monkeypatch.setattr(scan_kernel, "locate_frames", counted_frames)
    monkeypatch.setattr("pbstream.framing.recovery.LONGEST_GUESS", 1 << 18)  # the head start
    costs = []
    for count in 2000, 8000:
        work = 0
        assert list(Deframer(Window(iter([damage(count)])), "tfrecord", recover=True))
        costs.append(work)
    assert 0 < costs[1] < 6 * costs[0]


@pytest.mark.parametrize("added", [1, 30, 2000])
def test_bytes_added_to_a_payload_of_frames_free_none_of_them(added):
    before, after = numbered(100, 1000), numbered(5)
    data = T(*before, wrapped(T(*[b"inner"] * 20)) + bytes(500), *after)
    at = len(T(*before)) + 100
    records, errors = skipping(make("file", data[:at] + b"\xee" * added + data[at:]))
    assert (records, len(errors)) == (before + after, 1)


@pytest.mark.parametrize("nested", [slice(1), slice(None)], ids=["first", "all"])
def test_the_records_between_two_faults_are_kept_by_every_route(nested):
    records = numbered(3000, 1000)
    records[nested] = [wrapped(T(record)) for record in records[nested]]
    data, lost = bytearray(T(*records)), [500, 501, 1500, 1501, 2500, 2501]
    for row in lost[::2]:
        start, stop = len(T(*records[:row])), len(T(*records[: row + 2]))
        data[start:stop] = bytes(stop - start)
    kept = [record for row, record in enumerate(records) if row not in lost]
    assert skipping(make("file", data))[0] == kept
    for jobs in 1, 3:
        pbstream.repair("file", "mended@*", jobs=jobs, overwrite=True)
        assert read_all("mended@*") == kept


@pytest.mark.parametrize("added", range(1, 9))
def test_a_record_that_grew_costs_none_before_it(added):
    records = numbered(100, 100)
    edges = [len(T(*records[:row])) for row in (10, 12, 80)]
    data = bytearray(T(*records))
    data[edges[2] + 50 : edges[2] + 50] = b"\xee" * added
    data[edges[0] : edges[1]] = bytes(edges[1] - edges[0])
    assert skipping(make("file", data))[0] == records[:10] + records[12:80] + records[81:]


@pytest.mark.parametrize("size", [300, 2 << 20])
@pytest.mark.parametrize("harm", ["two shrink", "one with frames grows", "it loses its header"])
def test_every_route_saves_just_the_intact_records(size, harm):
    records = [bytes([n]) * size for n in range(1, 7)]
    if harm == "two shrink":
        frames = [T(r)[: size // 2] if n in (1, 2) else T(r) for n, r in enumerate(records)]
        kept = records[:1] + records[3:]
    else:
        records[1] += T(b"1", b"2") + b"last bytes"
        frames = [T(record) for record in records]
        start = frames[1][:100] + b"\xee" * 90 if harm.endswith("grows") else bytes(100)
        frames[1] = start + frames[1][100:]
        kept = records[:1] + records[2:]
    pbstream.repair(make("file", b"".join(frames)), "mended")
    assert skipping("file")[0] == read_all("mended") == kept


def test_damage_past_the_end_of_a_share_is_passed_in_long_steps():
    data = T(T(b"nested"), *numbered(3000, 1000))
    make("file", data[:1_000_000] + bytes(1_000_000) + data[2_000_000:])
    for share in (0, 2), (1, 2):
        steps = []
        progress = lambda done, total: steps.append(done)  # noqa: B023, E731
        list(pbstream.read("file", shard=share, on_error="skip", progress=progress))
        assert len(steps) < 100


class TestVerify:
    def test_whole_files(self):
        paths = pbstream.write("set@3.gz", numbered(10)).paths
        report = pbstream.verify("set@3.gz", BytesValue)
        assert (report.ok, report.records, report.errors, report.paths) == (True, 10, [], paths)

    @pytest.mark.parametrize("jobs", [1, 2])
    @pytest.mark.parametrize("nested", [False, True])
    def test_every_fault_of_every_file_as_a_reader_finds_them(self, jobs, nested):
        rng = random.Random(0)
        records = numbered(4000, 300)
        records[2000:] = [wrapped(T(r)) if nested else r for r in records[2000:]]
        data = T(*records)
        for at in rng.sample(range(len(data)), 200):
            data = flipped(data, at)
        make("a", data[:-5])
        make("b", COMPRESS["gzip"](T(*records))[:-100])
        make("c", b"Some text.\n" * 9)
        make("d", T(b"fine"))
        found, errors = skipping(".")
        report = pbstream.verify(".", jobs=jobs)
        assert (report.ok, report.records) == (False, len(found))
        assert list(map(vars, report.errors)) == list(map(vars, errors))

    def test_records_are_parsed_only_with_a_type(self):
        make("file", T(wrapped(b"a"), b"\xff"))
        assert pbstream.verify("file").ok
        report = pbstream.verify("file", BytesValue)
        assert (report.records, [type(error) for error in report.errors]) == (1, [DecodeError])

    def test_a_file_of_another_type(self):
        pbstream.write("file", numbered(20))
        [error] = pbstream.verify("file", Int32Value).errors
        assert "unknown" in str(error)

    @pytest.mark.parametrize("source", ["set@3", "set@*", "set-*", "."])
    def test_a_missing_shard(self, source):
        first, second, _ = pbstream.write("set@3", numbered(6)).paths
        Path(second).unlink()
        report = pbstream.verify(source)
        assert (report.records, [Path(e.path).name for e in report.errors]) == (4, [second])
        assert pbstream.verify(first).ok


class TestRepair:
    @pytest.mark.parametrize("compression", COMPRESSIONS)
    @pytest.mark.parametrize("framing", ["tfrecord", "delimited"])
    def test_a_cut_file(self, framing, compression):
        rng = random.Random(0)
        records = [wrapped(rng.randbytes(1000)) for _ in range(1000)]
        data = COMPRESS[compression](framed(records, framing))[:700_000]
        summary = pbstream.repair(make("cut", data), "mended")
        assert summary.written > (640 if compression == "zstd" else 680)  # zstd goes by blocks
        assert (summary.failed, summary.read) == (1, summary.written + 1)
        assert Path("mended").read_bytes() == framed(records[: summary.written], framing)
        assert Path("cut").read_bytes() == data

    def test_damage_in_the_middle(self):
        errors = []
        summary = pbstream.repair(make("file", BAD_MIDDLE), "mended.gz", on_error=errors.append)
        assert (read_all("mended.gz"), summary.failed) == ([b"aaa", b"ccc"], 1)
        assert [(error.offset, error.end) for error in errors] == [(19, 38)]

    def test_with_a_type_what_does_not_parse_is_left_out(self):
        pbstream.repair(make("file", T(b"\xff", wrapped(b"a"))), "mended", BytesValue)
        assert read_all("mended") == [wrapped(b"a")]

    def test_a_set_with_a_shard_missing(self):
        Path(pbstream.write("set@3", numbered(3)).paths[1]).unlink()
        summary = pbstream.repair("set@3", "mended")
        assert (read_all("mended"), summary.read, summary.failed) == (numbered(3)[::2], 3, 1)

    @pytest.mark.parametrize("target", ["file", "./file", "link"])
    def test_the_source_is_never_the_target(self, target):
        Path("link").symlink_to(make("file", BAD_MIDDLE))
        with pytest.raises(pbstream.Error, match="is a source"):
            pbstream.repair("file", target, overwrite=True)
        assert (Path("file").read_bytes(), listing(".")) == (BAD_MIDDLE, ["file", "link"])
