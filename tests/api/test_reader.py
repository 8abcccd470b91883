import gc
import io
import os
import socket
import sys
import threading
import tracemalloc
import weakref

import pytest
from google.protobuf.descriptor_pb2 import UninterpretedOption
from google.protobuf.wrappers_pb2 import BytesValue, Int32Value, StringValue
from mypy import api as mypy

import pbstream
from pbstream import CorruptError, DecodeError, TooLargeError, TruncatedError
from tests.formats.support import (
    COMPRESS,
    COMPRESSIONS,
    FRAMINGS,
    Trickle,
    flipped,
    numbered,
    python,
    read_all,
    skipping,
    until_error,
    written,
)
from tests.wire import T, framed, varint

NamePart = UninterpretedOption.NamePart  # has two required fields


@pytest.mark.kernel
@pytest.mark.parametrize("bad", [(), (0,), (15, 16), (299,), tuple(range(0, 300, 7))])
def test_records_parsed_in_groups_are_those_parsed_alone(bad):
    records = [b"\x0a\x05cut" if n in bad else record for n, record in enumerate(numbered(300))]
    found, errors = skipping(T(*records), BytesValue)
    assert found == [BytesValue(value=b"%d" % n) for n in range(300) if n not in bad]
    assert [(type(error), error.index) for error in errors] == [(DecodeError, n) for n in bad]


def test_a_missing_required_field():
    data = T(NamePart(name_part="x").SerializePartialToString())
    assert "lacks required fields: is_extension" in str(until_error(data, NamePart)[1])
    assert read_all(data, NamePart, allow_partial=True) == [NamePart(name_part="x")]


@pytest.mark.kernel
def test_a_missing_required_field_beside_a_map(tmp_path):
    """The protobuf runtime's own account of this message is a segmentation fault."""
    (tmp_path / "tree.proto").write_text(
        'syntax = "proto2"; message Tree { required int32 id = 1; repeated Tree more = 2;'
        " map<int32, int32> counts = 3; }"
    )
    tree = pbstream.message_type("Tree", tmp_path / "tree.proto")
    payload = bytes.fromhex("12061a04080110021200")
    assert "id, more[0].id, more[1].id" in str(until_error(T(payload), tree)[1])
    with pytest.raises(pbstream.Error, match="lacks required fields"):
        written([tree.FromString(payload)])
    assert written([tree.FromString(payload)], allow_partial=True) == T(payload)


def test_the_type_must_be_a_class():
    with pytest.raises(pbstream.Error, match=r"pbstream\.message_type\(name\)"):
        pbstream.read(io.BytesIO(), "tensorflow.Example")


@pytest.mark.kernel
@pytest.mark.parametrize("options", [{}, {"with_position": True}, {"where": bool}])
def test_reading_on_after_a_bad_record_misses_nothing(options):
    reader = pbstream.read(io.BytesIO(T(b"\xff", *numbered(2))), BytesValue, **options)
    with pytest.raises(DecodeError):
        next(reader)
    assert len(list(reader)) == 2


@pytest.mark.kernel
@pytest.mark.parametrize("option", ["where", "on_error"])
def test_a_stray_stop_iteration_is_not_the_end(option):
    with pytest.raises(RuntimeError, match=f"{option} raised StopIteration"):
        read_all(T(b"", b"\xff", b""), BytesValue, **{option: lambda _: next(iter(()))})


def test_a_predicate():
    assert read_all(T(b"a", b"", b"c"), where=len) == [b"a", b"c"]


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="counts descriptors in /proc")
@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("closes", [True, False])
def test_a_reader_left_early_frees_its_file_and_threads(tmp_path, compression, closes):
    pbstream.write(tmp_path / "file", numbered(9000, 1000), compression=compression)
    gc.collect()
    before = len(os.listdir("/proc/self/fd")), threading.active_count()
    reader = pbstream.read(tmp_path / "file")
    for _ in range(5000):
        next(reader)
    if closes:
        reader.close()
        assert list(reader) == []
    else:
        del reader
    assert (len(os.listdir("/proc/self/fd")), threading.active_count()) == before


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize(
    ("framing", "named"), [("tfrecord", False), *((name, True) for name in FRAMINGS)]
)
@pytest.mark.timeout(20)
def test_a_record_comes_out_of_a_pipe_as_soon_as_it_is_in(framing, compression, named):
    options = {"framing": framing, "compression": compression}
    if not named and compression != "none":
        del options["framing"]
    reading, writing = os.pipe()
    with open(reading, "rb") as source, open(writing, "wb") as target:
        reader = pbstream.read(source, **options if named or compression != "none" else {})
        with pbstream.Writer(target, framing=framing, compression=compression) as writer:
            for record in [*numbered(3), b""]:
                writer.write(record)
                writer.flush()
                assert next(reader) == record
        target.close()
        assert list(reader) == []


@pytest.mark.parametrize("buffering", [0, -1])
def test_a_non_blocking_pipe_with_nothing_in_it_has_not_ended(buffering):
    reading, writing = os.pipe()
    os.set_blocking(reading, False)
    with open(reading, "rb", buffering) as source, open(writing, "wb", 0) as target:
        target.write(T(b"a"))
        reader = pbstream.read(source)
        assert next(reader) == b"a"
        with pytest.raises(pbstream.Error, match="non-blocking"):
            next(reader)
        with pytest.raises(pbstream.Error, match="non-blocking"):
            pbstream.read_one(source)


def test_reading_loads_nothing_heavy(tmp_path):
    (tmp_path / "file").write_bytes(COMPRESS["gzip"](T(b"")))
    code = """
        import sys, pbstream
        from pbstream.protos import Example
        assert list(pbstream.read(sys.argv[1], Example)) == [Example()]
        heavy = {"apache_beam", "pyarrow", "numpy", "fsspec", "rich", "tensorflow"}
        print(sorted(heavy & sys.modules.keys()))
    """
    assert python(code, tmp_path / "file") == b"[]\n"


def test_mypy_knows_what_read_yields(tmp_path, pytestconfig, monkeypatch):
    (tmp_path / "use.py").write_text(
        """
from collections.abc import Iterator
from typing import BinaryIO, assert_type

import pbstream
from pbstream.protos import Example

examples: Iterator[Example] = pbstream.read("file", Example)
assert_type(next(pbstream.read("file", Example, on_error="skip")), Example)
assert_type(next(pbstream.read("file")), bytes)
assert_type(next(pbstream.read("f", Example, with_position=True))[0], pbstream.Position)

def first(stream: BinaryIO) -> None:
    assert_type(pbstream.read_one(stream, Example), Example | None)
"""
    )
    # Third-party packages other than protobuf take long to analyse, and decide nothing here.
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nfollow_imports = skip\nfollow_imports_for_stubs = True\n"
        "[mypy-pbstream,pbstream.api.*,pbstream.protos.*,pbstream.core.*,google.*]\n"
        "follow_imports = silent\n"
        f"[mypy-{','.join(f'{name}.*' for name in sys.stdlib_module_names)},_typeshed.*]\n"
        "follow_imports = silent\n"
    )
    monkeypatch.setenv("MYPYPATH", str(pytestconfig.rootpath))
    monkeypatch.chdir(tmp_path)
    report, problems, status = mypy.run(["--config-file=mypy.ini", "--no-incremental", "use.py"])
    assert status == 0, report + problems


class TestOneAtATime:
    def test_a_header_and_then_the_rest(self):
        strings = [StringValue(value=letter) for letter in "abc"]
        data = written([Int32Value(value=3), *strings], framing="delimited")
        for stream in io.BytesIO(data), Trickle(data):
            assert pbstream.read_one(stream, Int32Value).value == 3
            assert read_all(stream, StringValue) == strings
            assert pbstream.read_one(stream, StringValue) is None

    @pytest.mark.kernel
    @pytest.mark.parametrize("framing", FRAMINGS)
    def test_not_a_byte_too_many(self, framing):
        records, stream = [b"", b"x" * 200, b"y"], io.BytesIO()
        for record in records:
            pbstream.write_one(stream, record, framing=framing)
        assert stream.getvalue() == framed(records, framing)
        stream.seek(0)
        for count, record in enumerate(records, 1):
            assert pbstream.read_one(stream, framing=framing, max_record_size=2**70) == record
            assert stream.tell() == len(framed(records[:count], framing))

    @pytest.mark.kernel
    @pytest.mark.parametrize("framing", FRAMINGS)
    def test_cuts(self, framing):
        first, data = framed([b"a"], framing), framed([b"a", b"x" * 130], framing)
        for cut in range(len(first) + 1, len(data)):
            stream = io.BytesIO(data[:cut])
            pbstream.read_one(stream, framing=framing)
            with pytest.raises(TruncatedError) as caught:
                pbstream.read_one(stream, framing=framing)
            assert caught.value.offset == len(first)

    @pytest.mark.kernel
    @pytest.mark.parametrize(
        ("data", "framing", "kind"),
        [
            (b"\xff" * 11, "delimited", CorruptError),
            (varint(2**64 - 1), "delimited", TooLargeError),
            (b"\x01\xff", "delimited", DecodeError),
            (flipped(T(b"\x08\x01"), 9), "tfrecord", CorruptError),
            (flipped(T(b"\x08\x01"), 13), "tfrecord", CorruptError),
        ],
    )
    def test_faults_leave_into_as_it_was(self, data, framing, kind):
        message = Int32Value(value=7)
        with pytest.raises(kind):
            pbstream.read_one(io.BytesIO(data), Int32Value, framing=framing, into=message)
        assert message.value == 7

    def test_merging(self):
        stream, message = io.BytesIO(b"\x02\x10\x01"), NamePart(name_part="x")
        assert pbstream.read_one(stream, NamePart, into=message) is message
        assert message == NamePart(name_part="x", is_extension=True)

    def test_a_conversation_over_a_socket(self):
        left, right = socket.socketpair()
        with left, right, left.makefile("wb", 0) as out, right.makefile("rb") as source:
            for value in range(3):
                pbstream.write_one(out, Int32Value(value=value))
                assert pbstream.read_one(source, Int32Value).value == value

    def test_refusals(self):
        with pytest.raises(pbstream.Error, match="binary file"):
            pbstream.read_one("a path", Int32Value)
        with pytest.raises(pbstream.Error, match="max_record_size"):
            pbstream.read_one(io.BytesIO(), max_record_size=-1)
        with pytest.raises(TooLargeError):
            pbstream.write_one(stream := io.BytesIO(), b"abc", max_record_size=2)
        assert stream.getvalue() == b""


def test_large_files_are_counted_together_and_the_first_fault_is_raised(tmp_path):
    paths = pbstream.write(tmp_path / "set@4", [bytes(1000)] * 8000).paths
    assert pbstream.count(paths) == 8000
    os.truncate(paths[1], 1_900_001)
    os.truncate(paths[2], 5)
    with pytest.raises(pbstream.TruncatedError) as caught:
        pbstream.count(paths)
    assert (caught.value.path, caught.value.index) == (paths[1], 1_900_001 // 1016)


@pytest.mark.kernel
@pytest.mark.parametrize("framing", ["tfrecord", "delimited", "fixed32le"])
def test_large_records_are_not_copied_and_keep_their_places(tmp_path, framing):
    records = [b"a", b"b" * (4 << 20), b"c" * (1 << 20), b"", b"d", b"e" * (1 << 20)]
    path = tmp_path / "a"
    pbstream.write(path, records, framing=framing)
    found = list(pbstream.read(path, framing=framing, with_position=True))
    piped = io.BytesIO(path.read_bytes())
    expected = pbstream.read(piped, framing=framing, with_position=True)
    assert [(at[1:], record) for at, record in found] == [(at[1:], each) for at, each in expected]
    assert [record for _, record in found] == records
    tracemalloc.start()
    try:
        assert sum(map(len, pbstream.read(path, framing=framing, limit=2))) == (4 << 20) + 1
        assert tracemalloc.get_traced_memory()[1] < 6 << 20
    finally:
        tracemalloc.stop()


def test_a_large_record_is_checked(tmp_path):
    path = tmp_path / "a.tfrecord"
    pbstream.write(path, [b"a", b"b" * (2 << 20)])
    whole = path.read_bytes()
    for data, kind in (flipped(whole, 1 << 20), CorruptError), (whole[:-2], TruncatedError):
        path.write_bytes(data)
        records, error = until_error(path)
        assert (records, type(error), error.index, error.offset) == ([b"a"], kind, 1, 17)


def test_a_reader_is_its_own_iterator_and_takes_weak_references(tmp_path):
    pbstream.write(tmp_path / "a", [b"a"])
    with pbstream.read(tmp_path / "a") as reader:
        assert iter(reader) is reader is weakref.ref(reader)()
