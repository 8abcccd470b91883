"""False lengths, bombs and huge files, in a process whose memory is capped."""

import sys

import pytest

import pbstream
from pbstream.compression.segments import Compressor
from tests.formats.support import CODECS, python, read_all, wrapped, zstd
from tests.wire import T, framed, tfrecord_header, varint

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's"),
]

MIB = 1 << 20
CAPPED = """
import resource, sys, pbstream
from pbstream.protos import Example
resource.setrlimit(resource.RLIMIT_DATA, (200 << 20, 200 << 20))

def attempt(function, *arguments, **options):
    try:
        print(function(*arguments, **options))
    except pbstream.RecordError as error:
        print(type(error).__name__)
"""


def capped(code, *arguments):
    return python(CAPPED + code, *arguments).decode().split()


def repeated(codec, head, body, times):
    """One compressed member, made without compressing `body` more than once."""
    (first, one), (rest, other) = Compressor(codec).compress([(head, 0), (body, 0)])
    codec = Compressor(codec).codec
    return codec.header + first + rest * times + codec.trailer([one, *[other] * times])


def test_a_false_length_takes_no_memory(tmp_path):
    prefixes = {
        "tfrecord": tfrecord_header,
        "delimited": varint,
        "fixed32le": lambda length: length.to_bytes(4, "little"),
    }
    for framing, prefix in prefixes.items():
        for length in 2**30, 2**32 - 1:
            (tmp_path / f"{length}.{framing}").write_bytes(prefix(length) + bytes(100))
    code = """
for path in sys.argv[1:]:
    framing = path.rpartition(".")[2]
    attempt(pbstream.count, path, framing=framing)
    attempt(pbstream.count, open(path, "rb"), framing=framing)
    attempt(pbstream.read_one, open(path, "rb"), framing=framing)
"""
    found = capped(code, *sorted(tmp_path.iterdir()))
    assert found == ["TruncatedError"] * 9 + ["TooLargeError"] * 9


@pytest.mark.parametrize("codec", CODECS)
def test_decompression_bombs(tmp_path, codec):
    bombs = {
        "zeros": repeated(codec, b"", bytes(MIB), 2048),
        "one record": repeated(codec, tfrecord_header(2**31), bytes(MIB), 2048),
        "many records": repeated(codec, b"", T(bytes(1008)) * 1024, 400),
        "rubbish": repeated(codec, T(b"a"), b"\xee" * MIB, 300) + repeated(codec, T(b"b"), b"", 0),
    }
    for name, data in bombs.items():
        (tmp_path / name).write_bytes(data)
    code = """
zeros, one, many, rubbish = sys.argv[1:]
attempt(pbstream.count, zeros)
attempt(pbstream.count, zeros, framing="single", max_record_size=20 << 20)
attempt(pbstream.count, one)
attempt(pbstream.count, many)
attempt(pbstream.count, rubbish, on_error="skip")
"""
    found = capped(code, *(tmp_path / name for name in bombs))
    assert found == ["CorruptError", "TooLargeError", "TooLargeError", "409600", "2"]


def test_a_bomb_in_a_payloads_own_zstd_frame(tmp_path):
    compressor = zstd.ZstdCompressor()
    bomb = b"".join(compressor.compress(bytes(MIB)) for _ in range(400)) + compressor.flush()
    (tmp_path / "file").write_bytes(framed([bomb], "fixed32be"))
    code = "attempt(pbstream.count, sys.argv[1], max_record_size=20 << 20)"
    assert capped(code, tmp_path / "file") == ["TooLargeError"]


def test_a_zstd_window_over_128_mib_is_refused():
    def frame(window_log):
        raw_block = (len(T(b"a")) << 3 | 1).to_bytes(3, "little") + T(b"a")
        return b"\x28\xb5\x2f\xfd\x00" + bytes([window_log - 10 << 3]) + raw_block

    assert read_all(frame(27)) == [b"a"]
    with pytest.raises(pbstream.CorruptError, match="memory"):
        read_all(frame(28))


def test_a_million_typed_records_take_no_more_memory_than_a_few(tmp_path):
    record = pbstream.example({"label": 1, "text": "some words " * 20}).SerializeToString()
    (tmp_path / "file").write_bytes(repeated("zstd", b"", T(record) * 1000, 1000))
    code = "print(sum(1 for _ in pbstream.read(sys.argv[1], Example)))"
    assert capped(code, tmp_path / "file") == ["1000000"]


def test_more_than_4_gib_through_gzip(tmp_path):
    code = """
record = bytes(1 << 20)
pbstream.write(sys.argv[1], (record for _ in range(4100)))
for position, last in pbstream.read(sys.argv[1], with_position=True):
    pass
print(position.index, position.offset, last == record)
"""
    assert capped(code, tmp_path / "file.gz") == ["4099", str(4099 * (MIB + 16)), "True"]


def test_positions_and_appending_past_4_gib(tmp_path):
    path, frame = tmp_path / "sparse", T(wrapped(bytes(MIB)))
    with open(path, "wb") as file:
        file.write(frame)
        file.seek(5 << 30)
        file.write(frame * 5)
    pbstream.write(path, [b"last"], append=True)
    pairs = read_all(pbstream.Position(str(path), None, 5 << 30), with_position=True)
    assert pairs[-1] == ((str(path), None, (5 << 30) + 5 * len(frame)), b"last")
