"""bzip2, xz, and the layouts of Hadoop and TensorFlow for snappy and lz4."""

import bz2
import io
import lzma
import random
import tracemalloc
import zlib

import pyarrow as pa
import pytest

import pbstream
from pbstream import CorruptError, TruncatedError
from pbstream.compression import base, registry
from tests.formats.support import (
    FRAMINGS,
    MORE_CODECS,
    Trickle,
    flipped,
    hadoop,
    numbered,
    raw_blocks,
    read_all,
    skipping,
    until_error,
    wrapped,
    written,
)
from tests.wire import T, framed, varint

COMPRESS = {**MORE_CODECS, "SNAPPY": lambda data: raw_blocks(data, "snappy", 1 << 18)}
SMALL = [wrapped(b"first"), wrapped(b"second " * 9), wrapped(b"the last")]


@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize("codec", COMPRESS)
def test_they_are_found_by_content(codec, framing):
    rng = random.Random(0)
    for records in (SMALL[:1], SMALL, [wrapped(rng.randbytes(999)) for _ in range(300)]):
        data = COMPRESS[codec](framed(records, framing))
        assert read_all(data) == read_all(data, compression=codec) == records
        assert read_all(Trickle(data, 5 + len(data) // 9)) == records


def test_a_tensorflow_block_that_is_longer_than_the_sample():
    records = [random.Random(0).randbytes(3 << 20), b"next"]
    assert read_all(raw_blocks(T(*records), "snappy", 4 << 20)) == records


def test_plain_records_that_are_also_snappy_blocks():
    record = b"\x08\x1c" + b"\x10\x01" * 4
    assert pa.decompress(record, 8, "snappy", asbytes=True) == record[2:]
    assert read_all(framed([record] * 3, "fixed32be")) == [record] * 3


def unhadoop(data, codec):
    """Our blocks are all of one size, but for those of one byte and the last of each group."""
    file, output = io.BytesIO(data), b""
    while left := int.from_bytes(file.read(4)):
        while left:
            block = file.read(int.from_bytes(file.read(4)))
            size = min(left, 128 << 10) if len(block) > 3 else 1
            output, left = output + pa.decompress(block, size, codec, asbytes=True), left - size
    return output


@pytest.mark.parametrize("count", [0, 1200])
@pytest.mark.parametrize(
    ("suffix", "decompress"),
    [
        ("bz2", bz2.decompress),
        ("xz", lzma.decompress),
        ("deflate", zlib.decompress),
        ("snappy", lambda data: unhadoop(data, "snappy")),
        ("lz4", lambda data: unhadoop(data, "lz4_raw")),
    ],
)
def test_others_read_what_we_write(tmp_path, suffix, decompress, count):
    path, rng = tmp_path / f"a.tfrecord.{suffix}", random.Random(0)
    records = [rng.randbytes(20) + bytes(980) for _ in range(count)]
    pbstream.write(path, records)
    assert decompress(path.read_bytes()) == T(*records)
    assert read_all(path) == records


@pytest.mark.parametrize("codec", COMPRESS)
def test_cuts_and_flips_give_an_error_or_the_right_records(codec):
    data = COMPRESS[codec](T(*SMALL))
    for at in range(1, len(data)):
        for damaged in (data[:at], flipped(data, at, 0x01), flipped(data, at, 0x80)):
            for options in ({}, {"compression": codec}):
                found, error = until_error(damaged, **options)
                assert found == SMALL[: len(found)]
                assert error or found == SMALL or damaged == bytes(4), (at, options)
            assert set(skipping(damaged)[0]) <= set(SMALL)


@pytest.mark.parametrize("codec", ["bzip2", "xz"])
def test_reading_goes_on_at_the_stream_after_a_broken_one(codec):
    first, second, third = (COMPRESS[codec](T(record)) for record in SMALL)
    found, errors = skipping(first + second[:30] + b"\xff" * 9 + second[39:] + third)
    assert (found, {type(error) for error in errors}) == (SMALL[::2], {CorruptError})


@pytest.mark.parametrize(
    ("codec", "data"),
    [
        ("lz4", b"\x7f\xff\xff\xff" + raw_blocks(b"abc", "lz4_raw", 9)),
        ("lz4", b"\x7f\xff\xff\xff\x00\xff\xff\xffabc"),
        ("snappy", b"\x7f\xff\xff\xff\0\0\0\x07" + varint(2**31 - 1) + b"\0a"),
        ("snappy", b"\0\0\0\x07" + varint(2**31 - 1) + b"\0a"),
        ("snappy", b"\x7f\xff\xff\x00" + varint(2**31 - 1) + b"\0a"),
    ],
)
def test_sizes_in_headers_allocate_nothing(codec, data):
    read_all(hadoop(T(b"a"), "snappy"))  # imports are not counted
    tracemalloc.start()
    try:
        error = until_error(data, compression=codec, framing="tfrecord")[1]
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()
    assert type(error) in (CorruptError, TruncatedError)


@pytest.mark.parametrize("codec", MORE_CODECS)
def test_appending_is_refused_where_other_readers_would_stop(tmp_path, codec):
    pbstream.write(tmp_path / "a", SMALL[:1], compression=codec)
    if codec in ("snappy", "lz4"):
        with pytest.raises(pbstream.Error, match="cannot be appended to"):
            pbstream.write(tmp_path / "a", SMALL[1:], append=True)
    else:
        pbstream.write(tmp_path / "a", SMALL[1:], append=True)
        assert read_all(tmp_path / "a") == SMALL


def test_osi_is_fixed32le(tmp_path):
    pbstream.write(tmp_path / "a.osi", SMALL)
    assert (tmp_path / "a.osi").read_bytes() == framed(SMALL, "fixed32le")


class Inverted(base.Codec):
    magic = header = b"INVERTED"
    TABLE = bytes(range(255, -1, -1))

    def compress(self, pieces, level):
        return [piece.translate(self.TABLE) for piece in pieces]

    def resume(self, chunks, chunk_size, seed=b""):
        return (chunk.translate(self.TABLE) for chunk in chunks)

    def decompress(self, chunks, chunk_size, reread=None):
        return self.resume([b"".join(chunks)[len(self.header) :]], chunk_size)


def test_a_codec_is_one_class_and_one_line(tmp_path, monkeypatch):
    monkeypatch.setitem(registry.CODECS, "inverted", (f"{__name__}:Inverted", ("inv",)))
    pbstream.write(tmp_path / "a@2.pb.inv", numbered(99))
    assert {path.read_bytes()[:8] for path in tmp_path.iterdir()} == {b"INVERTED"}
    assert read_all(tmp_path) == read_all(written(numbered(99), compression="inverted"))
    assert read_all(tmp_path) == numbered(99)
