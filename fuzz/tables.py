"""Fuzz the tables of restart points, and reading by them.

    python -m fuzz.tables -max_total_time=600

An input is a list of edits to a file with a table, or to the table that `write_index` made. The
rows of a table are also forged, with checksums that hold.
"""

import gzip
import struct
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["pbstream"]):
    import pbstream.api.dataset
    import pbstream.api.reader
    from pbstream.compression.registry import codec_named
    from pbstream.compression.segments import Compressor
    from pbstream.formats.framed import tabled
    from tests.formats.support import numbered
    from tests.wire import T

RECORDS = numbered(12, 30)
FOLDER = tempfile.TemporaryDirectory()
PATH, INDEX = Path(FOLDER.name, "a"), Path(FOLDER.name, ".indexes", "a.restarts")
EDIT = struct.Struct("<BHB")


def with_own_table(compression, forgery=b""):
    compressor = Compressor(compression)
    pieces = compressor.compress([(T(*RECORDS[at : at + 4]), 4) for at in (0, 4, 8)])
    segments = [segment for _, segment in pieces]
    for field, row, value in edits(forgery):
        name = ("records", "size", "stored_size")[field % 3]
        segments[row % 3] = segments[row % 3]._replace(**{name: value << row % 25})
    stored = b"".join(data for data, _ in pieces)
    return codec_named(compression).header + stored + compressor.ending(segments, "tfrecord")


def indexed():
    tabled.LEAST_SPACING = 40_000
    records = numbered(12, 10_000)
    PATH.write_bytes(data := gzip.compress(T(*records[:6])) + gzip.compress(T(*records[6:])))
    pbstream.write_index(PATH)
    return records, data, INDEX.read_bytes()


def edits(data):
    return EDIT.iter_unpack(data[: len(data) // EDIT.size * EDIT.size])


def edited(data, script):
    for kind, at, value in edits(script):
        at %= len(data) + 1
        data = [
            data[:at] + bytes([value]) + data[at + 1 :],
            data[:at] + bytes([value]) + data[at:],
            data[:at] + data[at + value :],
            (data + data[at:])[:9999],
        ][kind % 4]
    return data


def test_one_input(data):
    if not data:
        return
    kind, script, records = data[0] % 6, data[1:33], RECORDS
    INDEX.unlink(missing_ok=True)
    if kind < 2:
        PATH.write_bytes(edited(with_own_table(("gzip", "zstd")[kind]), script))
    elif kind < 4:
        PATH.write_bytes(with_own_table(("gzip", "zstd")[kind % 2], script))
    else:
        records, foreign, index = FOREIGN
        PATH.write_bytes(edited(foreign, script) if kind == 4 else foreign)
        INDEX.write_bytes(edited(index, script) if kind == 5 else index)
    fronts = (
        lambda: list(pbstream.read(PATH, on_error=lambda error: None)),
        lambda: [each for n in range(3) for each in pbstream.read(PATH, shard=(n, 3))],
        lambda: pbstream.Dataset(PATH)[::5],
    )
    for front in fronts:
        try:
            assert set(front()) <= set(records)
        except pbstream.Error:
            continue


if __name__ == "__main__":
    FOREIGN = indexed()
    atheris.Setup(sys.argv, test_one_input)
    atheris.Fuzz()
