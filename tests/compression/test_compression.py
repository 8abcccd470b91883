import gzip
import io
import random
import struct
import zlib

import pytest

import pbstream
from pbstream import CorruptError, TruncatedError
from tests.formats.support import (
    CODECS,
    COMPRESS,
    DECOMPRESS,
    Trickle,
    flipped,
    numbered,
    read_all,
    skipping,
    until_error,
    written,
    zstd,
)
from tests.wire import T, framed


def mixed_records(size):
    rng = random.Random(size)
    return [rng.randbytes(300) + bytes(700) for _ in range(size // 1000)]


def test_content_decides_and_not_the_name(tmp_path):
    for name, compress in COMPRESS.items():
        (tmp_path / f"{name}.tfrecord").write_bytes(compress(T(name.encode())))
    assert read_all(tmp_path / "*.tfrecord") == [b"gzip", b"none", b"zlib", b"zstd"]


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("step", [1, 2, 3, 5, 11, 1000])
def test_members_one_after_another(codec, step):
    data = T(b"a", b"b", b"c")
    members = [data[:17], b"", data[17:25], data[25:], b""]
    stored = b"".join(map(COMPRESS[codec], members))
    assert read_all(Trickle(stored, step)) == [b"a", b"b", b"c"]


@pytest.mark.parametrize("step", [1, 2, 3, 7, 13, 1000])
@pytest.mark.parametrize("flags", range(0, 32, 2))
def test_optional_fields_of_a_gzip_header(flags, step):
    header = b"\x1f\x8b\x08" + bytes([flags]) + bytes(6)
    for flag, field in (4, b"\x06\x00BC\x02\x00ab"), (8, b"name.tfrecord\0"), (16, b"remark\0"):
        header += field * bool(flags & flag)
    header += struct.pack("<H", zlib.crc32(header) & 0xFFFF) * bool(flags & 2)
    member = header + COMPRESS["gzip"](T(b"a"))[10:]
    assert gzip.decompress(member) == T(b"a")
    assert read_all(Trickle(member * 2, step)) == [b"a", b"a"]


@pytest.mark.parametrize("bits", range(9, 16))
def test_zlib_windows(bits):
    compressor = zlib.compressobj(wbits=bits)
    assert read_all(compressor.compress(T(*numbered(99))) + compressor.flush()) == numbered(99)


def test_skippable_zstd_frames():
    skippable = b"\x50\x2a\x4d\x18\x03\x00\x00\x00abc"
    assert read_all((skippable + zstd.compress(T(b"a"))) * 2 + skippable) == [b"a", b"a"]


@pytest.mark.parametrize(("codec", "trailer"), [("gzip", 8), ("zlib", 4), ("zstd", 4)])
def test_a_missing_or_wrong_trailer(codec, trailer):
    data = COMPRESS[codec](T(b"a"))
    for damaged, kind in (
        (data[:-trailer], TruncatedError),
        (flipped(data, len(data) - 2), CorruptError),
    ):
        records, error = until_error(damaged)
        assert (records, type(error), error.offset) == ([b"a"], kind, 17)


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("tail", [b"\0", bytes(512), b"rubbish" * 9])
def test_bytes_after_the_last_member_are_a_fault(codec, tail):
    records, errors = skipping(COMPRESS[codec](T(b"a")) + tail)
    assert (records, len(errors)) == ([b"a"], 1)


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("kind", ["path", "seekable", "pipe"])
def test_a_wrong_checksum_at_the_end_of_a_long_member_costs_no_record(codec, kind, tmp_path):
    records = mixed_records(2_500_000)
    data = flipped(COMPRESS[codec](T(*records)), -2)
    (tmp_path / "file").write_bytes(data)
    source = {"path": tmp_path / "file", "seekable": data, "pipe": Trickle(data, 65536)}[kind]
    found, [error] = skipping(source)
    assert (found, type(error)) == (records, CorruptError)


def test_a_member_from_a_pipe_too_long_to_redo_repeats_no_record(monkeypatch):
    monkeypatch.setattr("pbstream.compression.decompression.LONGEST_HISTORY", 0)
    records = numbered(600, 10_000)
    data = flipped(written(records, compression="gzip"), -6)
    found, [_] = skipping(Trickle(data, len(data) // 2 + 1), compression="gzip")
    assert found == records[: len(found)]
    assert len(found) > 550


def test_without_checksums_a_broken_member_makes_its_records_suspect():
    first, second = (COMPRESS["gzip"](framed([r], "delimited")) for r in numbered(2))
    records, error = until_error(first + flipped(second, len(second) - 6))
    assert records == numbered(2)
    assert "records from offset 4 on came from it and are suspect" in str(error)


def test_any_flipped_bit_in_our_zstd_is_an_error_or_harmless():
    data = written(numbered(8, 9), framing="delimited", compression="zstd")
    for bit in range(8 * len(data)):
        records, error = until_error(flipped(data, bit // 8, 1 << bit % 8))
        assert error or records == numbered(8, 9)


@pytest.mark.parametrize("codec", ["gzip", "zstd"])
def test_reading_goes_on_at_the_member_after_a_broken_one(codec):
    members = [COMPRESS[codec](T(record)) for record in numbered(3, 50)]
    members[1] = members[1][:10] + b"\xff" * 12 + members[1][22:]
    records, errors = skipping(b"".join(members))
    assert records == numbered(3, 50)[::2]
    assert errors
    assert all(error.end is not None for error in errors)


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("place", [0.0, 0.5])
@pytest.mark.parametrize("step", [None, 50_000])
def test_damage_in_our_own_file_costs_at_most_its_segment(codec, place, step):
    records = numbered(40_000, 100)
    data = written(records, compression=codec)
    at = {"gzip": 10, "zlib": 2, "zstd": 9}[codec] + int(place * len(data))
    data = data[:at] + b"\xff" * 200 + data[at + 200 :] + COMPRESS[codec](T(b"next member"))
    found, errors = skipping(Trickle(data, step) if step else data)
    assert errors
    assert found[-10_001:] == [*records[-10_000:], b"next member"]
    assert set(found[:-1]) <= set(records)
    assert len(found) > 40_000 - (1 << 20) // 120


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("size", [0, 1000, 3_500_000])
def test_standard_libraries_read_what_we_write(codec, size):
    records = mixed_records(size)
    data = written(records, compression=codec)
    assert DECOMPRESS[codec](data) == T(*records)  # for zlib, this also shows that it is one stream
    assert read_all(data) == records


@pytest.mark.parametrize("codec", CODECS)
def test_the_bytes_depend_on_the_records_alone(codec):
    records, file = mixed_records(2_500_000), io.BytesIO()
    with pbstream.Writer(file, compression=codec) as writer:
        for record in records:
            writer.write(bytearray(record))
    assert file.getvalue() == written(records, compression=codec)


def test_levels():
    sizes = [len(written(numbered(3000), compression="gzip", level=level)) for level in (0, 1, 9)]
    assert sizes[0] > len(T(*numbered(3000))) > sizes[1] > sizes[2]
    with pytest.raises(pbstream.Error, match="from 0 to 9"):
        written([], compression="gzip", level=10)
    with pytest.raises(pbstream.Error, match="for compressed output"):
        written([], level=1)


def test_gzip_of_repetitive_records_is_within_a_tenth_of_zlibs_size(corpus, tmp_path):
    records = list(pbstream.read(corpus / "ydf/adult_test.recordio.gz"))
    pbstream.write(plain := tmp_path / "a.tfrecord", records)
    pbstream.write(packed := tmp_path / "a.tfrecord.gz", records)
    assert packed.stat().st_size < 1.1 * len(zlib.compress(plain.read_bytes()))


def test_a_level_is_a_whole_number(tmp_path):
    with pytest.raises(pbstream.Error, match=r"level=3\.0 does not suit"):
        pbstream.write(tmp_path / "a.gz", [b"a"], level=3.0)


@pytest.mark.parametrize("codec", ["gzip", "zlib", "zstd", "bzip2", "xz"])
def test_extra_bytes_are_named_as_a_cause(codec):
    data = written([b"a"], compression=codec)
    for tail in b"\n", bytes(512):
        assert "other bytes follow its end" in str(until_error(data + tail)[1])
    assert "other bytes" not in str(until_error(data[:20])[1])


def test_a_window_over_the_limit_is_named_as_a_cause():
    long_frame = bytes.fromhex("28b52ffd00a8010000")  # empty, as from `zstd --long=31`
    assert "too large a window" in str(until_error(long_frame)[1])
