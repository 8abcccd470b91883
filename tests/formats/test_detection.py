import io
import pickle
import random
import zipfile

import numpy as np
import pytest
from google.protobuf.wrappers_pb2 import StringValue

import pbstream
from pbstream import CorruptError, DecodeError, TooLargeError, TruncatedError
from tests.formats.support import (
    COMPRESS,
    COMPRESSIONS,
    FRAMINGS,
    Trickle,
    flipped,
    numbered,
    read_all,
    skipping,
    until_error,
    wrapped,
    written,
    zstd,
)
from tests.wire import T, framed

A, B = StringValue(value="a"), StringValue(value="b")


def test_two_delimited_messages():
    data = bytes.fromhex("030a0161030a0162")
    assert read_all(data, StringValue) == [A, B]
    assert written([A, B], framing="delimited") == data


def test_an_empty_record_at_the_end():
    assert read_all(bytes.fromhex("030a016100"), StringValue) == [A, StringValue()]


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("framing", [None, *FRAMINGS, "single"])
def test_empty_input_has_no_records(framing, compression):
    assert read_all(COMPRESS[compression](b""), framing=framing) == []
    assert read_all(b"", framing=framing, compression=compression) == []


@pytest.mark.kernel
@pytest.mark.parametrize(
    ("data", "kind"),
    [("80", TruncatedError), ("ff" * 11, CorruptError), ("01ff030a0161", DecodeError)],
)
def test_bad_streams_named_as_delimited(data, kind):
    records, error = until_error(bytes.fromhex(data), StringValue, framing="delimited")
    assert (records, type(error), error.offset, error.index) == ([], kind, 0, 0)


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("framing", FRAMINGS)
def test_random_messages_are_detected(framing, compression):
    rng = random.Random(f"{framing} {compression}")
    for _ in range(60):
        sizes = rng.choices([1, 5, 118, 126, 300, 2050, 20_000], k=rng.randint(1, 5))
        records = [wrapped(rng.randbytes(size + rng.randrange(4))) for size in sizes]
        data = COMPRESS[compression](framed(records, framing))
        assert read_all(data) == records
        assert read_all(Trickle(data, rng.choice([7, 100, 4096]))) == records


@pytest.mark.parametrize("framing", FRAMINGS)
def test_a_first_record_longer_than_the_sample(framing):
    records = [wrapped(random.Random(0).randbytes(3 << 20)), wrapped(b"next")]
    assert read_all(framed(records, framing)) == records


@pytest.mark.parametrize("framing", FRAMINGS)
def test_a_first_record_over_the_limit_is_called_so(framing, tmp_path):
    (tmp_path / "file").write_bytes(framed([wrapped(bytes(3 << 20))], framing))
    assert type(until_error(tmp_path / "file", max_record_size=1000)[1]) is TooLargeError


@pytest.mark.parametrize(
    ("size", "start"), [(35_615, "1f8b"), (559_903, "1f8b08"), (40_056, "789c")]
)
def test_a_tfrecord_that_starts_like_compressed_data(size, start):
    data = T(b"x" * size)
    assert data.hex().startswith(start)
    assert read_all(data) == read_all(data, framing="tfrecord") == [b"x" * size]


@pytest.mark.parametrize(
    ("first", "start"),
    [(b"\xda\x01\x75" + b"x" * 117, "78da"), (b"\x1d\x00\x00\x80\x3f\x20\x80\x01", "081d")],
)
@pytest.mark.parametrize("count", [1, 1000])
def test_a_delimited_stream_that_starts_like_zlib(first, start, count):
    data = framed([first] * count, "delimited")
    assert data.hex().startswith(start)
    assert read_all(data) == read_all(data, framing="delimited") == [first] * count


def test_a_bare_message_that_starts_like_zlib():
    assert read_all(b"\x08\x1d", framing="single") == [b"\x08\x1d"]


@pytest.mark.parametrize("size", [1, 50, 200, 5000])
def test_payloads_that_are_each_a_zstd_frame(size):
    messages = [StringValue(value=random.Random(n).randbytes(size).hex()) for n in range(3)]
    data = framed([zstd.compress(m.SerializeToString()) for m in messages], "fixed32be")
    assert read_all(data, StringValue) == messages
    assert read_all(data, StringValue, framing="fixed32be") == messages


def test_a_broken_frame_among_zstd_payloads_costs_one_record():
    frames = [COMPRESS["zstd"](record) for record in numbered(4, 300)]
    frames[1], frames[2] = flipped(frames[1], len(frames[1]) - 1), frames[2][:-1]
    records, errors = skipping(framed(frames, "fixed32be"), max_record_size=2**70)
    assert records == numbered(4, 300)[::3]
    assert [(type(e), e.index) for e in errors] == [(CorruptError, 1), (CorruptError, 2)]


def test_tfrecord_bytes_inside_delimited_records():
    records = [wrapped(T(b"inner"))] * 3
    assert read_all(framed(records, "delimited")) == records


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_a_tfrecord_file_with_its_start_destroyed(compression):
    data = COMPRESS[compression](b"\xee" * 30 + T(*numbered(5))[30:])
    records, [error] = skipping(data)
    assert (records, error.offset, error.end) == (numbered(5)[2:], 0, 38)


@pytest.mark.kernel
@pytest.mark.parametrize("size", [0, 3, 10, 0x0802, 0x01_0A03])
def test_a_cut_first_header(size):
    header = T(bytes(size))[:12]
    # Under eight bytes, some lengths are also a whole delimited stream.
    for cut in range(1 if size < 128 else 8, 12):
        records, error = until_error(header[:cut])
        assert (records, type(error)) == ([], TruncatedError), cut


def saved(save):
    file = io.BytesIO()
    save(file)
    return file.getvalue()


def zipped(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("name", "text")


@pytest.mark.kernel
@pytest.mark.parametrize(
    ("data", "looks"),
    [
        (bytes(50_000), "zero bytes"),
        (b"Dear reader,\nthis is a letter.\n" * 20, "text"),
        (b"hello\n", "text"),
        (b"label,score\n1,0.5\n2,0.25\n", "text"),
        (b'{\n "a": 1,\n "b": 2\n}\n', "JSON"),
        (saved(lambda file: np.save(file, np.arange(99))), "NumPy"),
        (saved(zipped), "zip"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "git lfs pull"),
        (COMPRESS["gzip"](COMPRESS["gzip"](T(b"a" * 99))), "gzip data"),
        (wrapped(b"\xff" * 300), 'framing="single"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_foreign_files_are_refused_and_described(data, looks):
    records, error = until_error(data)
    assert (records, type(error)) == ([], CorruptError)
    assert looks in str(error)
    assert ("zip://" if looks == "zip" else "framing=") in str(error)


def test_random_bytes_are_never_taken_for_a_whole_stream():
    rng = random.Random(0)
    assert all(until_error(rng.randbytes(rng.randint(64, 3000)))[1] for _ in range(500))


def test_names_in_any_case_and_unknown_names():
    data = COMPRESS["gzip"](T(b"a"))
    assert read_all(data, compression="GZIP", framing="TFRecord") == [b"a"]
    assert read_all(T(b"a"), compression="") == [b"a"]
    assert until_error(data, compression="")[1]
    for option in ("framing", "compression"):
        with pytest.raises(pbstream.Error, match=f"unknown {option} 'rar': choose from"):
            read_all(data, **{option: "rar"})


def test_an_error_pickles_is_short_and_holds_no_payload():
    _, error = until_error(T(b"\x0a\x01a", b"\xffsecret" * 1000), StringValue)
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (DecodeError, str(error), vars(error))
    assert str(error).startswith("<BytesIO>, record 1, offset 19: ")
    assert b"secret" not in pickle.dumps(error)


@pytest.mark.parametrize(
    ("text", "cause"),
    [(b'[{"a": 1}]', "jq -c"), (b'{"a": 1}\r{"a": 2}\r', "CR alone"), (b'{"a": {"b": 1}}', "'b'")],
)
def test_lines_that_fit_no_usual_type_say_why(text, cause, tmp_path):
    (tmp_path / "a.jsonl").write_bytes(text)
    with pytest.raises(pbstream.Error, match=f"line 1: .*{cause}.* message_type="):
        pbstream.count(tmp_path / "a.jsonl")


@pytest.mark.parametrize("compression", ["none", "zlib"])
@pytest.mark.parametrize("start", [b'{"value":"', b'\xef\xbb\xbf\n{ "value" : "'])
def test_a_first_json_line_longer_than_the_sample(start, compression):
    value = "x" * (1 << 20)  # such text also reads as delimited records
    data = COMPRESS[compression](start + value.encode() + b'"}\n{"value":"y"}\n')
    found = [pbstream.to_dict(each) for each in read_all(data, pbstream.protos.Example)]
    assert found == [{"value": [value.encode()]}, {"value": [b"y"]}]


def test_delimited_records_that_start_like_json():
    records = [b'"y' + b"a" * 121] * 3
    assert framed(records, "delimited").startswith(b'{"')
    assert read_all(framed(records, "delimited")) == records
