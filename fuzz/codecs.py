"""Fuzz the codecs, their trailers, and the tables of restart points.

    python -m fuzz.codecs -max_total_time=600

An input is a stream of Hadoop's or TensorFlow's blocks; or a list of edits to a sound file or its
index; or the rows of a table, which are given right checksums.
"""

import random
import struct
import sys
import tempfile
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["pbstream.compression", "pbstream.formats"]):
    import pbstream
    from pbstream.compression import table
    from pbstream.compression.base import Segment
    from pbstream.compression.registry import CODECS, codec_named
    from pbstream.formats.framed import tabled
    from tests.formats.support import COMPRESS, hadoop, raw_blocks, written
    from tests.wire import T

    NAMES = [name for name in CODECS if name != "none"]
    for each in map(codec_named, NAMES):
        each.segment_size = 80

HEAD = struct.Struct("<BBB")  # what to do, a codec, and how many bytes to cut off
BLOCKS, EDITS, ROWS, INDEX = range(4)
RECORDS = [b"record %d " % n * 2 for n in range(8)]
SOUND = {name: written(RECORDS, compression=name) for name in NAMES}
FOLDER = tempfile.TemporaryDirectory()
PATH, INDEXED = Path(FOLDER.name, "file"), Path(FOLDER.name, "indexed")

tabled.LEAST_SPACING = 50
INDEXED.write_bytes(b"".join(COMPRESS["zstd"](T(record)) for record in RECORDS))
INDEX_PATH = Path(pbstream.write_index(INDEXED).paths[0])
SOUND_INDEX = INDEX_PATH.read_bytes()


def edited(data, edits, cut):
    data = bytearray(data)
    for at, value in struct.iter_unpack("<HB", edits[: min(len(edits) // 3, 4) * 3]):
        data[at % len(data)] = value
    return data[: max(len(data) - cut, 1)]


def check_file(path, codec=None):
    """Each way of reading gives an error or the right records, and skipping invents none."""

    def check(records):
        assert sorted(records) == RECORDS

    options = {"framing": "tfrecord", "compression": codec}
    with suppress(pbstream.Error):
        check(pbstream.read(path, **options))
    with suppress(pbstream.Error):
        shares = (pbstream.read(path, shard=(n, 2), **options) for n in range(2))
        check(record for share in shares for record in share)
    with suppress(pbstream.Error):
        assert set(pbstream.Dataset(path)) <= set(RECORDS)
    with suppress(pbstream.Error):
        assert set(pbstream.read(path, on_error=lambda error: None, **options)) <= set(RECORDS)


def check_blocks(codec, data, step):
    def outcome(size):
        chunks = (data[at : at + size] for at in range(0, len(data), size))
        return [
            str(each) if isinstance(each, Exception) else each
            for each in codec.decompress(chunks, 99)
        ]

    assert outcome(step) == outcome(len(data) + 1)


def true_table(name):
    data = SOUND[name]
    return table.own_table(codec_named(name), lambda start, stop: data[start:stop], len(data))


def with_rows(name, edits):
    """The records' counts and sizes in the table are edited, and it still passes its checksums."""
    codec, true = codec_named(name), true_table(name)
    columns = [[b - a for a, b in pairwise(each)] for each in (true.rows, true.plain, true.stored)]
    for at, value in struct.iter_unpack("<BB", edits[: min(len(edits) // 2, 4) * 2]):
        columns[at % 2][at // 2 % len(true)] = value << 24 if at > 250 else value
    segments = [Segment(*row, 0, crc) for *row, crc in zip(*columns, true.checksums, strict=True)]
    end = true.stored[-1] + len(codec.trailer(segments))
    trailer = SOUND[name][true.stored[-1] : end]
    return SOUND[name][:end] + table.table_for(codec, segments, trailer, "tfrecord")


def test_one_input(data):
    if len(data) < HEAD.size:
        return
    (mode, choice, cut), rest = HEAD.unpack_from(data), data[HEAD.size :]
    if mode % 4 == BLOCKS:
        check_blocks(codec_named(["snappy", "lz4"][choice % 2]), rest, cut + 1)
    elif mode % 4 == INDEX:
        INDEX_PATH.write_bytes(edited(SOUND_INDEX, rest, cut))
        check_file(INDEXED)
    elif mode % 4 == EDITS:
        PATH.write_bytes(edited(SOUND[name := NAMES[choice % len(NAMES)]], rest, cut))
        check_file(PATH, name)
    else:
        PATH.write_bytes(with_rows(name := ["gzip", "zstd"][choice % 2], rest))
        check_file(PATH, name)


def sound_input(rng):
    plain = T(*rng.sample(RECORDS, 3))
    return rng.choice(
        [
            HEAD.pack(BLOCKS, 0, 9) + rng.choice([hadoop(plain, "snappy"), SOUND["snappy"]]),
            HEAD.pack(BLOCKS, 0, 9) + raw_blocks(plain, "snappy", 40),
            HEAD.pack(BLOCKS, 1, 9) + SOUND["lz4"],
            *(HEAD.pack(mode, rng.randrange(256), 0) + rng.randbytes(3) for mode in (1, 1, 2, 3)),
        ]
    )


def mutate(data, max_size, seed):
    rng = random.Random(seed)
    return atheris.Mutate(sound_input(rng)[:max_size] if rng.random() < 0.5 else data, max_size)


if __name__ == "__main__":
    atheris.Setup([*sys.argv, "-len_control=0"], test_one_input, custom_mutator=mutate)
    atheris.Fuzz()
