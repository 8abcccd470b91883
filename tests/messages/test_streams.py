"""What Java's generated classes offer for streams, on every path that a message can take."""

import io
import operator
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

import pbstream
from pbstream.protos import Example, Feature, SaveSliceInfoDef, XStatMetadata
from tests.messages.messages import wire
from tests.wire import framed

# An id, an extension, and an unknown field both inside `next` and at the top.
RICH = bytes.fromhex("0801 4a0408027801 a2060161 c00c07")


@pytest.fixture(params=["file", "pipe", "socket"])
def ends(request, tmp_path):
    """An unbuffered writing end and reading end."""
    if request.param == "file":
        pair = open(tmp_path / "stream", "wb", 0), open(tmp_path / "stream", "rb", 0)  # noqa: SIM115
    elif request.param == "pipe":
        reading, writing = os.pipe()
        pair = open(writing, "wb", 0), open(reading, "rb", 0)  # noqa: SIM115
    else:
        near, far = socket.socketpair()
        with near, far:
            near.settimeout(60)  # with a timeout, `send` may take only a part
            pair = near.makefile("wb", 0), far.makefile("rb", 0)
    with pair[0], pair[1]:
        yield pair


@pytest.mark.parametrize("framing", ["delimited", "tfrecord", "fixed32le", "fixed32be"])
def test_read_one_takes_one_record_and_no_more(ends, framing):
    out, source = ends
    for message in (XStatMetadata(id=1, name="a"), XStatMetadata()):
        pbstream.write_one(out, message, framing=framing)
        assert pbstream.read_one(source, XStatMetadata, framing=framing) == message
    pbstream.write_one(out, Feature(), framing=framing)
    out.write(b"rest")
    out.close()
    assert pbstream.read_one(source, Feature, framing=framing) == Feature()
    assert source.read() == b"rest"
    assert pbstream.read_one(source, Feature, framing=framing) is None


def test_a_record_larger_than_the_channels_buffer(ends):
    out, source = ends
    message = Feature(bytes_list={"value": [b"x" * 3_000_000]})
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(pbstream.write_one, out, message)
        if source.seekable():
            writing.result()
        assert pbstream.read_one(source, Feature) == message


@pytest.mark.parametrize("cut", [b"\x80", b"\x04", b"\x04\x08\x01"])
def test_a_cut_record_is_an_error(ends, cut):
    out, source = ends
    out.write(cut)
    out.close()
    with pytest.raises(pbstream.TruncatedError):
        pbstream.read_one(source, XStatMetadata)


def test_merging():
    parts = [
        SaveSliceInfoDef(full_name=name, full_shape=[size]) for name, size in [("a", 1), ("b", 2)]
    ]
    stream, merged = (
        io.BytesIO(framed([*map(wire, parts), b"\x10\x03\xff"], "delimited")),
        SaveSliceInfoDef(),
    )
    for _ in parts:
        assert pbstream.read_one(stream, SaveSliceInfoDef, into=merged) is merged
    with pytest.raises(pbstream.DecodeError):
        pbstream.read_one(stream, SaveSliceInfoDef, into=merged)
    assert pbstream.read_one(stream, SaveSliceInfoDef, into=merged) is None
    assert merged == SaveSliceInfoDef(full_name="b", full_shape=[1, 2])


def test_extensions_and_unknown_fields_survive_reading_and_writing(kinds, tmp_path):
    cls, stream = kinds("Legacy"), io.BytesIO()
    message = pbstream.read_one(io.BytesIO(framed([RICH], "delimited")), cls)
    assert message.Extensions[cls.DESCRIPTOR.file.pool.FindExtensionByName("kinds.label")] == "a"
    pbstream.write_one(stream, message)
    pbstream.write(tmp_path / "a.pb", [message] * 40)
    assert stream.getvalue() * 40 == (tmp_path / "a.pb").read_bytes()
    assert list(map(wire, pbstream.read(tmp_path / "a.pb", cls))) == [RICH] * 40


@pytest.mark.parametrize("jobs", [1, 2])
def test_convert_maps_loaded_types_and_keeps_what_it_does_not_know(
    kinds, tmp_path, jobs, monkeypatch
):
    monkeypatch.setattr("pbstream.local.workers.SECONDS_ALONE", 0)
    cls, extra = kinds("Legacy"), kinds("Extra")
    for name in "ab":
        pbstream.write(tmp_path / f"in-{name}.tfrecord", [RICH] * 3)

    def fix(message):
        find = message.DESCRIPTOR.file.pool.FindExtensionByName
        assert isinstance(message, cls)
        (tmp_path / f"process-{os.getpid()}").touch()
        message.Extensions[find("kinds.extra")].CopyFrom(extra(text="b"))
        message.id += len(message.Extensions[find("kinds.label")])
        return message

    pbstream.convert(tmp_path / "in-*", tmp_path / "out.pb", cls, map=fix, jobs=jobs)
    elsewhere = set(tmp_path.glob("process-*")) - {tmp_path / f"process-{os.getpid()}"}
    assert bool(elsewhere) == (jobs > 1)
    assert list(pbstream.read(tmp_path / "out.pb")) == [wire(fix(cls.FromString(RICH)))] * 6


def test_required_fields_in_reading_and_writing(kinds, tmp_path):
    cls, path = kinds("Legacy"), tmp_path / "a.pb"
    partial = cls(id=1, next={"note": "no id"})
    for write in (
        lambda: pbstream.write(path, [partial]),
        lambda: pbstream.write_one(io.BytesIO(), partial),
    ):
        with pytest.raises(pbstream.Error, match=r"next\.id.*allow_partial"):
            write()
    assert not path.exists()
    pbstream.write(path, [partial], allow_partial=True)
    with pytest.raises(pbstream.DecodeError, match=r"next\.id.*allow_partial"):
        list(pbstream.read(path, cls))
    assert list(pbstream.read(path, cls, allow_partial=True)) == [partial]
    stream = io.BytesIO(path.read_bytes())
    assert pbstream.read_one(stream, cls, allow_partial=True) == partial


def test_required_fields_in_convert(kinds, tmp_path):
    cls, source, target = kinds("Legacy"), tmp_path / "a.pb", tmp_path / "b.pb"
    pbstream.write(source, [cls(id=1)])
    options = {"map": lambda message: type(message)(note="no id"), "jobs": 1}
    with pytest.raises(pbstream.Error, match="required"):
        pbstream.convert(source, target, cls, **options)
    pbstream.convert(source, target, cls, allow_partial=True, **options)
    with pytest.raises(pbstream.DecodeError, match="required"):
        pbstream.convert(target, tmp_path / "c.pb", cls, map=lambda message: [], jobs=1)


@pytest.mark.parametrize("name", ["a.jsonl", "a.txtpb", "a.jsonl.gz"])
def test_convert_to_text_and_back(kinds, tmp_path, name):
    cls, source, text = kinds("Legacy"), tmp_path / "in.pb", tmp_path / name
    pbstream.write(source, [b"\x08\x05", RICH])
    with pytest.raises(pbstream.DecodeError, match=r"record 1.*drop_unknown"):
        pbstream.convert(source, text, cls)
    assert not text.exists()
    pbstream.convert(source, text, cls, drop_unknown=True)
    pbstream.convert(text, tmp_path / "out.pb", cls)
    known = bytes.fromhex("0801 4a020802 a2060161")
    assert list(pbstream.read(tmp_path / "out.pb")) == [b"\x08\x05", known]


def test_convert_gives_the_number_of_a_bad_line(tmp_path):
    source = tmp_path / "a.jsonl"
    source.write_bytes(b"\xef\xbb\xbf" + b"{}\r\n" * 100_000 + b"\r\n{oops}")
    with pytest.raises(pbstream.DecodeError, match=r"a\.jsonl.*line 100002: is not JSON"):
        pbstream.convert(source, tmp_path / "a.tfrecord", Example)


@pytest.mark.parametrize("step", ["map", "where"])
@pytest.mark.parametrize(
    ("function", "is_advised"),
    [
        (lambda example: example["x"], True),
        (lambda example: operator.setitem(example, "x", 1), True),
        (lambda example: example.get("x"), True),
        (lambda example: example.featurs, False),
        (lambda example: example.features.feature["x"].int64_list.value[0]["x"], False),
    ],
)
def test_an_example_used_as_a_dict_leads_to_as_dict(tmp_path, step, function, is_advised):
    pbstream.write(source := tmp_path / "in", [{"x": 1}])
    with pytest.raises(pbstream.FunctionError, match=f"{step} raised") as caught:
        pbstream.convert(source, tmp_path / "out", Example, **{step: function})
    assert ("as_dict=True" in str(caught.value)) == is_advised
    with pytest.raises((TypeError, AttributeError)) as caught:
        list(pbstream.read(source, Example, where=function))
    assert ("as_dict=True" in str(getattr(caught.value, "__notes__", ""))) == is_advised
