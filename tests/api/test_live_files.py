"""Appending and following. A follower's waits are where these tests change the file."""

import os
import zlib
from itertools import islice
from types import SimpleNamespace

import pytest
from google.protobuf.wrappers_pb2 import BytesValue

import pbstream
from pbstream import DecodeError, TruncatedError, Writer
from pbstream.reading import following
from pbstream.storage import chunks
from tests.formats.support import (
    COMPRESS,
    COMPRESSIONS,
    FRAMINGS,
    flipped,
    numbered,
    read_all,
    wrapped,
    zstd,
)
from tests.wire import T, framed

RECORDS = numbered(6)


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


def add(path, data):
    with open(path, "ab") as file:
        file.write(data)


class TestAppend:
    @pytest.mark.parametrize("compression", ["none", "gzip", "zstd"])
    @pytest.mark.parametrize("framing", FRAMINGS)
    def test_the_format_is_kept_and_each_flush_publishes(self, log, framing, compression):
        old = COMPRESS[compression](framed(RECORDS[:1], framing))
        log.write_bytes(old)
        with Writer(log, append=True) as writer:
            for count, record in enumerate(RECORDS[1:], 2):
                writer.write(record)
                writer.flush()
                writer.flush()
                assert read_all(log, framing=framing, compression=compression) == RECORDS[:count]
        assert log.read_bytes().startswith(old)

    def test_gzip_gets_a_new_member(self, log):
        log.write_bytes(old := COMPRESS["gzip"](T(b"a")))
        pbstream.write(log, [], append=True)
        assert log.read_bytes() == old
        pbstream.write(log, [b"b"], append=True)
        assert zlib.decompress(log.read_bytes()[len(old) :], 31) == T(b"b")

    def test_a_new_file_goes_by_its_name(self, tmp_path):
        path = tmp_path / "new" / "log.pb.zst"
        for records in [], RECORDS[:2], RECORDS[2:]:
            pbstream.write(path, records, append=True)
        assert zstd.decompress(path.read_bytes()) == framed(RECORDS, "delimited")

    @pytest.mark.parametrize(
        "data",
        [
            lambda: T(b"a")[:-2],
            lambda: COMPRESS["gzip"](T(b"a"))[:-2],
            lambda: framed(RECORDS, "delimited")[:-2],
            lambda: T(*numbered(5000, 1000))[:-2],
        ],
    )
    def test_a_cut_file_is_refused(self, log, data):
        log.write_bytes(data())
        with pytest.raises(TruncatedError, match="repair"):
            Writer(log, append=True)
        assert log.read_bytes() == data()

    @pytest.mark.parametrize("framing", ["delimited", "fixed32le", "fixed32be"])
    @pytest.mark.parametrize("compression", ["none", "gzip"])
    def test_a_log_of_a_few_empty_records(self, log, framing, compression):
        options = {"framing": framing, "compression": compression, "append": True}
        pbstream.write(log, [b""], **options)
        with pytest.raises(TruncatedError, match="framing="):
            pbstream.write(log, [b""], append=True)
        for record in b"", RECORDS[0]:
            pbstream.write(log, [record], **options)
        assert read_all(log, framing=framing) == [b"", b"", RECORDS[0]]

    def test_only_the_tail_of_a_long_file_is_checked(self, log):
        log.write_bytes(flipped(T(*numbered(6000, 1000)), 500_000))
        pbstream.write(log, [b"new"], append=True)
        assert log.read_bytes().endswith(T(b"new"))

    @pytest.mark.parametrize("options", [{"framing": "delimited"}, {"compression": "gzip"}])
    def test_another_format_is_refused(self, log, options):
        log.write_bytes(T(b"a"))
        with pytest.raises(pbstream.Error, match=r"tfrecord|compression none"):
            Writer(log, append=True, **options)

    def test_an_exception_keeps_what_was_written(self, log):
        with pytest.raises(KeyError), Writer(log, append=True, compression="gzip") as writer:
            writer.write(b"a")
            raise KeyError
        assert read_all(log) == [b"a"]

    def test_appending_a_file_to_itself_ends(self, log):
        pbstream.write(log, records := numbered(2000, 500))
        pbstream.write(log, pbstream.read(log), append=True)
        assert read_all(log) == records * 2

    @pytest.mark.filterwarnings("ignore:.*fork")
    def test_the_lock_ends_with_the_writer_though_a_child_lives_on(self, log):
        waiting, release = os.pipe()
        with Writer(log, append=True):
            with pytest.raises(pbstream.Error, match="another writer"):
                Writer(log, append=True)
            if not (child := os.fork()):
                os.close(release)
                os._exit(len(os.read(waiting, 1)))
        try:
            assert pbstream.write(log, [b"a"], append=True).written == 1
        finally:
            os.close(release)
            os.close(waiting)
            os.waitpid(child, 0)


class NothingMore(Exception):
    pass


@pytest.fixture
def follow(monkeypatch):
    """Follow a file, taking one of `steps` at each wait, until there has long been nothing new."""

    def follow(path, steps, *arguments, **options):
        remaining = iter([*steps, *[lambda: None] * 40])

        def sleep(_):
            if (step := next(remaining, None)) is None:
                raise NothingMore
            step()

        for module in chunks, following:
            monkeypatch.setattr(module, "time", SimpleNamespace(sleep=sleep))
        found = []
        with pytest.raises(NothingMore):
            for record in pbstream.read(path, *arguments, follow=True, **options):
                found.append(record)
        return found

    return follow


def byte_by_byte(path, data):
    return [lambda byte=byte: add(path, bytes([byte])) for byte in data]


class TestFollow:
    @pytest.mark.parametrize("compression", COMPRESSIONS)
    @pytest.mark.parametrize("framing", FRAMINGS)
    def test_a_byte_at_a_time_from_before_the_file_exists(self, log, follow, framing, compression):
        halves = framed(RECORDS[:2], framing), framed(RECORDS[2:], framing)
        data = b"".join(map(COMPRESS[compression], halves))
        assert follow(log, byte_by_byte(log, data)) == RECORDS

    @pytest.mark.parametrize(("framing", "size"), [("tfrecord", 0x0802), ("fixed32be", 0x0208)])
    def test_a_length_that_begins_like_a_delimited_record(self, log, follow, framing, size):
        data = framed([record := wrapped(bytes(size - 3))], framing)
        steps = [*byte_by_byte(log, data[:20]), lambda: add(log, data[20:])]
        assert follow(log, steps) == [record]

    @pytest.mark.parametrize("compression", COMPRESSIONS)
    @pytest.mark.parametrize("framing", FRAMINGS)
    def test_one_small_record_does_not_wait_for_a_second(self, log, follow, framing, compression):
        log.write_bytes(COMPRESS[compression](framed(RECORDS[:1], framing)))
        assert follow(log, []) == RECORDS[:1]

    def test_an_unparsable_record_is_never_waited_for(self, log, follow):
        log.write_bytes(T(b"\xff"))
        with pytest.raises(DecodeError):
            follow(log, [], BytesValue)
        steps = [lambda: add(log, T(wrapped(b"a")))]
        assert follow(log, steps, BytesValue, on_error="skip") == [BytesValue(value=b"a")]

    @pytest.mark.parametrize("at", [19, 28, 32])
    def test_damage_is_skipped(self, log, follow, at):
        log.write_bytes(flipped(T(*RECORDS[:3]), at))
        steps, errors = byte_by_byte(log, T(*RECORDS[3:])), []
        assert follow(log, steps, on_error=errors.append) == RECORDS[:1] + RECORDS[2:]
        assert len(errors) == 1

    def test_a_file_that_is_replaced_rotated_or_rewritten(self, log, follow):
        log.write_bytes(T(b"first"))
        rotated = log.with_name("log.1")
        steps = [
            lambda: pbstream.write(log, [b"replaced"]),
            lambda: log.rename(rotated),
            lambda: (add(rotated, T(b"late")), log.write_bytes(T(b"rotated"))),
            lambda: log.write_bytes(T(b"rewritten, and longer")),
            lambda: log.write_bytes(T(b"short")),
        ]
        found = b"first replaced late rotated".split()
        assert follow(log, steps) == [*found, b"rewritten, and longer", b"short"]

    def test_a_cut_record_in_a_replaced_file_is_reported(self, log, follow):
        log.write_bytes(T(b"a", b"b")[:-1])
        errors = []
        steps = [lambda: pbstream.write(log, [b"c"])]
        assert follow(log, steps, on_error=errors.append) == [b"a", b"c"]
        assert [type(error) for error in errors] == [TruncatedError]

    def test_from_a_position(self, log, follow):
        log.write_bytes(T(*RECORDS[:3]))
        start = pbstream.Position(str(log), 3, len(T(*RECORDS[:3])))
        assert follow(log, [lambda: add(log, T(*RECORDS[3:]))], start=start) == RECORDS[3:]

    def test_only_one_local_file(self, tmp_path):
        pbstream.write(tmp_path / "log@2", RECORDS)
        with pytest.raises(pbstream.Error, match="one file"):
            read_all(tmp_path / "log@2", follow=True)

    @pytest.mark.timeout(20)
    def test_with_real_waits(self, log):
        with Writer(log, append=True, compression="gzip") as writer:
            reader = pbstream.read(log, follow=True)
            for record in RECORDS[:3]:
                writer.write(record)
                writer.flush()
                assert list(islice(reader, 1)) == [record]
        reader.close()


@pytest.mark.parametrize("nests", [False, True])
def test_appending_to_a_long_file_checks_its_tail(tmp_path, monkeypatch, nests):
    monkeypatch.setattr("pbstream.writing.appending.TAIL_SIZE", 500)
    path = tmp_path / "log.tfrecord"
    pbstream.write(path, [b"inner"] * 3)
    payload = path.read_bytes() if nests else b"x" * 50
    pbstream.write(path, [payload] * 100)
    pbstream.write(path, [b"last"], append=True)
    assert list(pbstream.read(path)) == [payload] * 100 + [b"last"]
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(pbstream.TruncatedError, match=r"record 100.*nothing can be appended"):
        pbstream.write(path, [b"more"], append=True)
