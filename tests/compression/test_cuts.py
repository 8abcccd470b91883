"""A compressed file of ours that is cut, even between segments, is never taken as whole."""

import bz2
import io
import lzma
import random
from pathlib import Path

import pytest

import pbstream
from pbstream import CorruptError, TruncatedError
from pbstream.compression.registry import CODECS, codec_named
from pbstream.compression.zstd import SEGMENT_MARK, zstd_library
from tests.formats.support import Trickle, flipped, read_all, skipping, until_error, written
from tests.wire import T

NAMES = [name for name in CODECS if name != "none"]
RECORDS = [b"record %d " % n * 3 for n in range(4)]


@pytest.fixture
def short_segments(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in NAMES:
        monkeypatch.setattr(type(codec_named(name)), "segment_size", 50)


@pytest.mark.parametrize("codec", NAMES)
def test_a_cut_at_any_offset(codec, short_segments):
    data = written(RECORDS, compression=codec)
    for at in range(1, len(data)):
        found, error = until_error(data[:at], compression=codec)
        assert found == RECORDS[: len(found)]
        assert type(error) is TruncatedError or (found, error) == (RECORDS, None), at
    assert read_all(Trickle(data + data, 3)) == RECORDS * 2


@pytest.mark.parametrize("codec", NAMES)
def test_shards_that_are_assembled_from_segments_end_rightly(codec, short_segments):
    pbstream.write("in@3", RECORDS * 3)
    for target in "one", "two@2":
        paths = pbstream.convert("in@3", target, compression=codec, jobs=2).paths
        assert list(pbstream.read(paths)) == RECORDS * 3
    paths = pbstream.write("halves@2", RECORDS, compression=codec).paths
    assert Path(paths[0]).read_bytes() == written(RECORDS[:2], compression=codec)
    assert Path(paths[1]).read_bytes() == written(RECORDS[2:], compression=codec)


@pytest.mark.parametrize("codec", ["zstd", "bzip2", "xz", "snappy", "lz4"])
def test_a_flush_leaves_a_whole_stream(codec, short_segments):
    stream = io.BytesIO()
    with pbstream.Writer(stream, compression=codec) as writer:
        for record in RECORDS:
            writer.write(record)
        writer.flush()
        assert read_all(stream.getvalue()) == RECORDS


def test_zstd_that_lost_frames_before_it_was_joined(short_segments):
    data = written(RECORDS, compression="zstd")
    found, [error] = skipping(data[: data.index(SEGMENT_MARK, 1)] + data)
    assert (found, type(error)) == (RECORDS[:1] + RECORDS, CorruptError)
    foreign = zstd_library().compress(T(b"other"))
    assert read_all(foreign + data + foreign) == [b"other", *RECORDS, b"other"]


@pytest.mark.parametrize("codec", ["bzip2", "xz"])
def test_reading_goes_on_at_the_block_after_a_broken_one(codec, short_segments):
    data, mark = written(RECORDS, compression=codec), codec_named(codec).flush_mark
    found, errors = skipping(flipped(data, data.index(mark, 20) + 2))
    assert errors and found == [RECORDS[0], *RECORDS[2:]]


@pytest.mark.parametrize(
    ("codec", "decompressor"), [("bzip2", bz2.BZ2Decompressor), ("xz", lzma.LZMADecompressor)]
)
def test_all_is_in_one_stream(codec, decompressor, short_segments):
    rng = random.Random(0)
    records = [rng.randbytes(rng.randrange(300)) for _ in range(80)]
    records.append(b"".join(bytes([n % 251]) * 4 for n in range(50_000)))  # bzip2 first expands it
    one = decompressor()
    assert one.decompress(written(records, compression=codec, level=1)) == T(*records)
    assert one.eof and not one.unused_data
