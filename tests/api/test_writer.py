import io
import os
import stat
import threading
import zlib

import pytest
from google.protobuf.descriptor_pb2 import UninterpretedOption
from google.protobuf.struct_pb2 import Struct
from hypothesis import given, settings
from hypothesis import strategies as st

import pbstream
from pbstream import OutputExistsError, Summary, TooLargeError, Writer
from tests.formats.support import (
    COMPRESSIONS,
    DECOMPRESS,
    FRAMINGS,
    Trickle,
    listing,
    numbered,
    python,
    read_all,
    wrapped,
    written,
)
from tests.wire import T, framed

RECORDS = numbered(10)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@settings(max_examples=150)
@given(
    st.lists(st.binary(max_size=300), max_size=12),
    st.sampled_from(FRAMINGS),
    st.sampled_from(COMPRESSIONS),
    st.integers(1, 50),
)
def test_round_trips(records, framing, compression, step):
    options = {"framing": framing, "compression": compression}
    data = written(records, **options)
    assert DECOMPRESS[compression](data) == framed(records, framing)
    assert read_all(data, **options) == read_all(Trickle(data, step), **options) == records


@pytest.mark.parametrize(
    ("name", "framing", "compression"),
    [
        ("a", "tfrecord", "none"),
        ("a.tfrec.gz", "tfrecord", "gzip"),
        ("a.TFRECORDS.ZLIB", "tfrecord", "zlib"),
        ("a.pb", "delimited", "none"),
        ("a.binpb.zst", "delimited", "zstd"),
        ("new/folder.pb/a.gz", "tfrecord", "gzip"),
        ("a.delimited-00000-of-00001", "delimited", "none"),
        ("é" * 125 + ".pb", "delimited", "none"),
    ],
)
def test_the_name_chooses_the_format(tmp_path, name, framing, compression):
    assert pbstream.write(name, RECORDS) == Summary(read=10, written=10, paths=[name])
    assert DECOMPRESS[compression]((tmp_path / name).read_bytes()) == framed(RECORDS, framing)
    pbstream.write(name, RECORDS, framing="fixed32le", compression="")
    assert (tmp_path / name).read_bytes() == framed(RECORDS, "fixed32le")


@pytest.mark.parametrize(
    ("target", "options", "last", "sizes"),
    [
        ("out@3.tfrecord.gz", {}, "out-00002-of-00003.tfrecord.gz", [4, 3, 3]),
        ("out.pb@2", {}, "out.pb-00001-of-00002", [5, 5]),
        ("out@*", {}, "out-00000-of-00001", [10]),
        ("out@*", {"max_records": 4}, "out-00002-of-00003", [4, 4, 2]),
        ("out@*", {"max_records": 5}, "out-00001-of-00002", [5, 5]),
        ("out@*.zst", {"max_bytes": 19 * 3}, "out-00003-of-00004.zst", [3, 3, 3, 1]),
        ("out@*", {"max_bytes": 1}, "out-00009-of-00010", [1] * 10),
    ],
)
def test_shard_sets(target, options, last, sizes):
    paths = pbstream.write(target, RECORDS, **options).paths
    assert (listing("."), paths[-1]) == (paths, last)
    assert [pbstream.count(path) for path in paths] == sizes
    assert read_all(target) == RECORDS


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("count", [0, 2, 3001])
def test_shards_are_whole_files_wherever_segments_end(tmp_path, compression, count):
    records = numbered(count, 1000)
    paths = pbstream.write("out@4", records, compression=compression).paths
    parts = [DECOMPRESS[compression]((tmp_path / path).read_bytes()) for path in paths]
    assert (len(parts), b"".join(parts)) == (4, T(*records))


def test_a_set_is_replaced_only_when_asked_and_then_wholly():
    pbstream.write("out@3", RECORDS)
    pbstream.write("out@2.gz", RECORDS)
    with pytest.raises(OutputExistsError, match="overwrite"):
        Writer("out@2")
    pbstream.write("out@1", RECORDS[:1], overwrite=True)
    assert listing(".") == ["out-00000-of-00001", "out-00000-of-00002.gz", "out-00001-of-00002.gz"]


@pytest.mark.parametrize("target", ["out", "out@2.gz"])
@pytest.mark.parametrize("exception", [ValueError, KeyboardInterrupt])
def test_an_exception_leaves_the_earlier_output(target, exception):
    paths = pbstream.write(target, RECORDS).paths
    with pytest.raises(exception), Writer(target, overwrite=True) as writer:
        writer.write_all(numbered(3000, 1000))
        writer.flush()
        assert read_all(target) == RECORDS
        raise exception
    assert (listing("."), read_all(target)) == (paths, RECORDS)


def test_a_writer_that_is_never_closed_says_so():
    with pytest.warns(UserWarning, match="never closed"):
        Writer("out").write(b"a")
    assert listing(".") == []


def test_a_writer_can_be_closed_by_an_exit_handler():
    python("""
        import atexit, pbstream
        writer = pbstream.Writer("out.gz")
        atexit.register(writer.close)
        writer.write_all([bytes(1000)] * 1500)
    """)
    assert pbstream.count("out.gz") == 1500


def test_one_writer_at_a_time():
    with Writer("out") as writer:
        with pytest.raises(pbstream.Error, match="another writer"):
            Writer("out")
        writer.write(b"a")
    writer.close()
    with pytest.raises(pbstream.Error, match="closed"):
        writer.write(b"")
    assert read_all("out") == [b"a"]


@pytest.mark.kernel
def test_a_refused_record_leaves_the_writer_usable():
    with Writer(file := io.BytesIO(), max_record_size=3) as writer:
        writer.write(memoryview(b"abc"))
        with pytest.raises(TooLargeError) as caught:
            writer.write(b"abcd")
        for wrong in "text", {"label": 1}, None, Struct, UninterpretedOption.NamePart():
            with pytest.raises(pbstream.Error):
                writer.write(wrong)
        with pytest.raises(pbstream.Error, match="iterable"):
            writer.write_all(b"ab")
        writer.write(b"d")
    assert (caught.value.index, file.getvalue(), file.closed) == (1, T(b"abc", b"d"), False)


def test_equal_messages_give_equal_bytes():
    forwards, backwards = Struct(), Struct()
    forwards.update(dict.fromkeys("abcdefgh", 1))
    backwards.update(dict.fromkeys("hgfedcba", 1))
    assert written([forwards]) == written([backwards])


@pytest.mark.parametrize("compression", ["none", "zstd"])
@pytest.mark.parametrize("framing", ["tfrecord", "delimited"])
def test_one_record_of_65_mib(framing, compression):
    records = [wrapped(bytes(range(256)) * (65 << 12))]
    assert read_all(written(records, framing=framing, compression=compression)) == records


def test_single_holds_one_message():
    assert written(RECORDS[:1], framing="single") == RECORDS[0]
    for records in RECORDS, [b""]:
        with pytest.raises(pbstream.Error, match="single"):
            pbstream.write("out", records, framing="single")
    assert listing(".") == []


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        (".", {}, "is a folder"),
        ("", {}, "empty name"),
        (3, {}, "a target is"),
        (io.StringIO(), {}, "text mode"),
        ("out@0", {}, "from 1 to"),
        ("out", {"max_records": 4}, r"@\*"),
        ("out@*", {"max_records": 0}, "whole number"),
        ("out.parquet", {}, "needs the message type"),
        ("out@2", {"append": True}, "single local file"),
    ],
)
def test_bad_targets(target, options, message):
    with pytest.raises(pbstream.Error, match=message):
        pbstream.write(target, RECORDS, **options)
    assert listing(".") == []


def test_a_stream_that_takes_a_little_at_a_time():
    class Sipping(io.BytesIO):
        def write(self, data):
            return super().write(data[:5])

    pbstream.write(file := Sipping(), RECORDS)
    assert file.getvalue() == T(*RECORDS)


def test_flushing_keeps_zlib_one_stream():
    with Writer(file := io.BytesIO(), compression="zlib") as writer:
        for record in RECORDS:
            writer.write(record)
            writer.flush()
    assert zlib.decompress(file.getvalue()) == T(*RECORDS)


@pytest.mark.parametrize("target", ["out", "out@2"])
def test_permissions_follow_the_umask_or_the_old_output(target):
    def modes(paths):
        return {stat.S_IMODE(os.stat(path).st_mode) for path in paths}

    umask = os.umask(0o027)
    try:
        paths = pbstream.write(target, RECORDS).paths
    finally:
        os.umask(umask)
    assert modes(paths) == {0o640}
    for path in paths:
        os.chmod(path, 0o600)
    assert modes(pbstream.write(target, RECORDS, overwrite=True).paths) == {0o600}


def test_a_symlink_is_written_through():
    os.mkdir("elsewhere")
    os.symlink("elsewhere/real", "link")
    for records in RECORDS, RECORDS[:1]:
        pbstream.write("link", records)
        assert (os.path.islink("link"), read_all("elsewhere/real")) == (True, records)
    assert listing("elsewhere") == ["real"]


@pytest.mark.parametrize("by_convert", [False, True])
def test_a_fifo_is_written_through(by_convert):
    os.mkfifo("fifo.gz")
    found = []
    thread = threading.Thread(target=lambda: found.extend(pbstream.read("fifo.gz")), daemon=True)
    thread.start()
    if by_convert:
        pbstream.convert(io.BytesIO(T(*RECORDS)), "fifo.gz")
    else:
        pbstream.write("fifo.gz", RECORDS)
    thread.join()
    assert (found, stat.S_ISFIFO(os.stat("fifo.gz").st_mode)) == (RECORDS, True)


def test_standard_output_is_written_through(tmp_path):
    code = "import pbstream; pbstream.write('/dev/stdout', [b'new'])"
    assert python(code) == T(b"new")
    (tmp_path / "log").write_bytes(T(b"old"))
    with open("log", "ab") as log:
        python(code, stdout=log)
    assert read_all("log") == [b"old", b"new"]


@pytest.mark.parametrize("target", ["data", "data@3.gz"])
def test_output_over_its_own_input(target):
    records = numbered(2000, 500)
    pbstream.write(target, records)
    pbstream.write(target, pbstream.read(target, where=lambda r: r != records[0]), overwrite=True)
    pbstream.convert(target, target, limit=1500, overwrite=True)
    assert read_all(target) == records[1:1501]


@pytest.mark.kernel
@pytest.mark.parametrize("size", [0, 1, 120, 128, 16_380, 20_000])
def test_a_dict_takes_no_more_bytes_than_its_message(tmp_path, size):
    row = {"text": [b"a" * size], "numbers": [300] * size, "one": 0.5, "many": [0.25] * size}
    pbstream.write(tmp_path / "a", [row])
    [record], message = pbstream.read(tmp_path / "a"), pbstream.example(row)
    assert (type(message).FromString(record), len(record)) == (message, message.ByteSize())


def test_a_table_or_a_message_in_the_wrong_place(tmp_path):
    pandas = pytest.importorskip("pandas")
    with pytest.raises(pbstream.Error, match="write a table with write_batches"):
        pbstream.write(tmp_path / "out", pandas.DataFrame({"id": [1]}))
    with pytest.raises(pbstream.Error, match="not a message: pass Example"):
        pbstream.write(tmp_path / "out", [], pbstream.example({}))
