"""Compressed files that are entered midway: by their own table, or by one from `pbstream index`."""

import gzip
import io
import os
import pickle
import random
import shutil
import threading
import zlib
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import pytest

import pbstream
from pbstream import CorruptError, TruncatedError
from pbstream.compression import deflate, deflate_points, inflating, segments, table, zstd
from pbstream.compression.base import Segment
from pbstream.compression.decompression import Decompression
from pbstream.compression.registry import codec_named
from pbstream.formats import opening
from pbstream.formats.framed import tabled
from pbstream.formats.registry import suffixes_of
from pbstream.reading import overlapping
from tests.cli.conftest import cli  # noqa: F401
from tests.formats.support import COMPRESS, MORE_CODECS, flipped, skipping, until_error, wrapped
from tests.training.support import joined, shares, watch_reads
from tests.wire import T, framed

OURS = ["a.tfrecord.gz", "a.pb.gz", "a.tfrecord.zst", "a.pb.zst"]


def records_of(count, size=100, seed=0):
    rng = random.Random(seed)
    return [
        wrapped(b"%d " % n + rng.randbytes(rng.randrange(size)).hex().encode())
        for n in range(count)
    ]


RECORDS = records_of(3000)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def segment_size(monkeypatch):
    def set_to(size):
        for codec in (deflate.Gzip, zstd.Zstd):
            monkeypatch.setattr(codec, "segment_size", size)

    set_to(10_000)
    return set_to


@pytest.fixture
def inflated(monkeypatch):
    """A list that gets the thread and the size of each piece that any decompressor gives."""
    pieces, real = [], Decompression._outputs

    def outputs(*arguments):
        for output in real(*arguments):
            pieces.append((threading.get_ident(), len(output)))
            yield output

    monkeypatch.setattr(Decompression, "_outputs", outputs)
    return pieces


def total(pieces):
    size = sum(size for _, size in pieces)
    pieces.clear()
    return size


def read(source, **options):
    return list(pbstream.read(source, **options))


def assert_entered_anywhere(path, records):
    positions = [position for position, _ in pbstream.read(path, with_position=True)]
    assert [position.index for position in positions] == list(range(len(records)))
    for count in (2, 7, 60):
        found = joined(shares(path, count, with_position=True))
        assert found == list(zip(positions, records, strict=True))
    scan = pbstream.Scan(path)
    splits = pickle.loads(pickle.dumps(list(scan.splits(os.path.getsize(path) // 9))))
    assert len(splits) > 2
    assert joined(block.payloads() for block in scan.blocks(splits)) == records
    dataset = pickle.loads(pickle.dumps(pbstream.Dataset(path)))
    for row in random.Random(0).sample(range(len(records)), 20):
        assert (dataset[row], dataset.position(row)) == (records[row], positions[row])
        assert read(path, start=positions[row], limit=3) == records[row : row + 3]
    assert list(dataset) == records
    assert pbstream.count(path) == pbstream.verify(path).records == len(records)


@pytest.mark.parametrize("path", OURS)
def test_our_files_are_entered_anywhere(path, segment_size, monkeypatch):
    monkeypatch.setattr(inflating, "LARGEST_HELD", 50_000)
    records = [*RECORDS[:1000], wrapped(os.urandom(90_000)), *RECORDS[1000:]]
    pbstream.write(path, records)
    assert_entered_anywhere(path, records)
    os.rename(path, "misnamed")
    assert pbstream.Dataset("misnamed")[-1] == records[-1]


def test_shards_that_a_job_assembles_have_tables(segment_size):
    pbstream.write("in.tfrecord.gz", RECORDS)
    pbstream.convert("in.tfrecord.gz", "out@3.tfrecord.gz")
    assert list(pbstream.Dataset("out@3.tfrecord.gz")) == RECORDS


def test_a_table_that_needs_several_members(segment_size):
    segment_size(1)
    records = records_of(4200, 3)
    pbstream.write("a.tfrecord.gz", records)
    assert gzip.decompress(Path("a.tfrecord.gz").read_bytes()) == T(*records)
    assert pbstream.Dataset("a.tfrecord.gz")[4100] == records[4100]


def test_the_work_that_a_table_saves(monkeypatch, inflated):
    records, path = records_of(4000, 1000), "a.tfrecord.gz"
    pbstream.write(path, records)
    size, extent = os.path.getsize(path), len(T(*records))
    reads, _ = watch_reads(monkeypatch, path), total(inflated)
    assert joined(shares(path, 8)) == records
    assert size < sum(reads) <= 1.3 * size
    assert extent < total(inflated) <= 1.3 * extent
    dataset = pbstream.Dataset(path)
    assert (pbstream.count(path), len(dataset), total(inflated)) == (4000, 4000, 0)
    reads.clear()
    assert dataset[3000] == records[3000]
    assert sum(reads) < total(inflated) <= 128 << 10
    assert dataset.__getitems__([0, -1, 1, -2, 0]) == [records[n] for n in (0, -1, 1, -2, 0)]
    assert total(inflated) <= 256 << 10
    assert dataset[3000] and total(inflated)
    assert read(path, start=dataset.position(3990)) == records[3990:]
    assert total(inflated) <= 256 << 10


def test_one_file_inflates_on_several_threads(monkeypatch, inflated):
    monkeypatch.setattr(opening, "thread_count", lambda: 3)
    pbstream.write("a.gz", [bytes(100_000)] * 100)
    meeting, real = threading.Barrier(2, timeout=30), segments.exactly
    waiting = iter(range(2))

    def exactly(*arguments):
        if threading.current_thread() is not threading.main_thread():
            next(waiting, None) is None or meeting.wait()
        return real(*arguments)

    monkeypatch.setattr(inflating, "exactly", exactly)
    assert read("a.gz") == [bytes(100_000)] * 100
    assert len({thread for thread, _ in inflated}) > 2


def test_files_without_tables_inflate_at_once(monkeypatch):
    monkeypatch.setattr(overlapping, "thread_count", lambda: 3)
    monkeypatch.setattr(overlapping, "SMALLEST_FILE", 0)
    monkeypatch.setattr(overlapping, "HELD_PER_FILE", 1)
    for number in range(5):
        Path(f"{number}.gz").write_bytes(gzip.compress(T(*RECORDS[number * 600 :][:600])))
    opened, real = {f"{n}.gz": threading.Event() for n in range(5)}, opening.Reading.window

    def window(reading):
        opened[reading.split.input.name].set()
        return real(reading)

    monkeypatch.setattr(opening.Reading, "window", window)
    reader = pbstream.read("*.gz")
    assert [next(reader) for _ in range(601)] == RECORDS[:601]
    assert opened["3.gz"].wait(30) and not opened["4.gz"].is_set()
    assert list(reader) == RECORDS[601:]
    Path("3.gz").write_bytes(Path("3.gz").read_bytes()[:-1])
    found, error = until_error("*.gz")
    assert (found, type(error), error.path) == (RECORDS[:2400], TruncatedError, "3.gz")


@pytest.mark.parametrize("path", OURS[::3])
def test_a_table_that_lies_is_not_believed(path, segment_size):
    pbstream.write(path, RECORDS[:2000])
    data = Path(path).read_bytes()
    pbstream.write(path, RECORDS[2000:], append=True)
    for content, records in (
        (Path(path).read_bytes(), RECORDS),
        (data + data, RECORDS[:2000] * 2),
    ):
        Path(path).write_bytes(content)
        assert read(path) == records
        assert sorted(joined(shares(path, 3))) == sorted(records)
        assert pbstream.count(path) == len(records)
        with pytest.raises(pbstream.Error, match="pbstream index"):
            pbstream.Dataset(path)
    for content in (data[:-1], data[:5000] + data[6000:], flipped(data, len(data) // 2)):
        Path(path).write_bytes(content)
        for front in (read, pbstream.count, lambda path: shares(path, 3)):
            with pytest.raises(pbstream.RecordError):
                front(path)


@pytest.mark.parametrize("path", OURS)
def test_damage_costs_its_segment_and_is_reported_once(path, segment_size):
    pbstream.write(path, RECORDS)
    good = read(path, with_position=True)
    Path(path).write_bytes(flipped(Path(path).read_bytes(), os.path.getsize(path) // 2))
    found, [error] = skipping(path, with_position=True)
    assert type(error) is CorruptError and 9000 < error.end - error.offset <= 10_000
    assert found == [each for each in good if not error.offset <= each[0].offset < error.end]
    assert until_error(path)[0] == RECORDS[: error.index]
    for count in (2, 90):
        errors = []
        assert joined(shares(path, count, with_position=True, on_error=errors.append)) == found
        assert list(map(str, errors)) == [str(error)]
    assert list(map(str, pbstream.verify(path).errors)) == [str(error)]
    dataset = pbstream.Dataset(path)
    assert dataset[error.index - 1] == RECORDS[error.index - 1]
    for front in (lambda: dataset[error.index + 5], lambda: read(good[error.index + 5][0])):
        with pytest.raises(CorruptError):
            front()


@pytest.mark.parametrize("path", OURS[::3])
def test_cuts_and_flips_give_an_error_or_the_right_records(path, segment_size):
    segment_size(50)
    records = records_of(4, 9)
    pbstream.write(path, records)
    data = Path(path).read_bytes()
    fronts = read, lambda path: sorted(joined(shares(path, 2))), lambda p: list(pbstream.Dataset(p))
    for at in range(len(data)):
        for damaged in (data[:at], flipped(data, at, 1 << at % 8)):
            Path(path).write_bytes(damaged)
            for front in fronts:
                try:
                    found = sorted(front(path))
                except pbstream.Error:
                    continue
                assert found == sorted(records), at


def members(compress, size):
    return lambda data: b"".join(compress(data[at : at + size]) for at in range(0, len(data), size))


def in_small_blocks(wbits):
    def compress(data):
        compressor = zlib.compressobj(6, wbits=wbits, memLevel=3)
        return compressor.compress(data) + compressor.flush()

    return compress


FOREIGN = {
    "gzip": in_small_blocks(31),
    "zlib": in_small_blocks(15),
    "gzip members": members(gzip.compress, 30_000),
    "zstd frames": members(COMPRESS["zstd"], 30_000),
    "xz streams": members(MORE_CODECS["xz"], 70_000),
}


@pytest.fixture
def close_points(monkeypatch):
    monkeypatch.setattr(tabled, "LEAST_SPACING", 40_000)


@pytest.mark.parametrize(
    ("kind", "framing"), [*((k, "tfrecord") for k in FOREIGN), ("gzip", "delimited")]
)
def test_an_index_lets_other_files_be_entered(kind, framing, close_points, cli):  # noqa: F811
    noise = wrapped(random.Random(0).randbytes(150_000))  # stored blocks, and several segments long
    records = [*RECORDS[:1500], noise, *RECORDS[1500:]]
    Path("a").write_bytes(FOREIGN[kind](framed(records, framing)))
    with pytest.raises(pbstream.Error, match="pbstream index a"):
        pbstream.Dataset("a")
    assert cli("index", "a", "--json").json == {"records": 3001, "paths": [".indexes/a.restarts"]}
    assert_entered_anywhere("a", records)


@pytest.mark.parametrize("bits", range(8))
def test_a_lead_in_gives_the_history_and_ends_at_its_bit(bits):
    rest = int.from_bytes(zlib.compress(b"abc" * 9, wbits=-15), "little") << 8 - bits
    stored = rest.to_bytes(20, "little")
    lead_in = deflate_points.lead_in(bits, stored[0], b"old")
    assert zlib.decompress(lead_in + stored[1:], -15) == b"old" + b"abc" * 9


def test_an_index_travels_with_its_file_and_is_dropped_when_stale(close_points):
    def put(records):
        Path("old/a.gz").write_bytes(gzip.compress(T(*records), 0, mtime=0))

    os.mkdir("old")
    put(RECORDS)
    pbstream.write_index("old")
    shutil.copytree("old", "new")
    assert pbstream.Dataset("new")[2000] == RECORDS[2000]
    put(RECORDS[::-1])
    assert os.path.getsize("old/a.gz") == os.path.getsize("new/a.gz")
    assert read("old") == RECORDS[::-1]
    with pytest.raises(pbstream.Error, match="pbstream index"):
        pbstream.Dataset("old")
    index = Path("new/.indexes/a.gz.restarts")
    data = index.read_bytes()
    for at in range(1, 700, 13):
        for damaged in (data[:-at], flipped(data, len(data) - at)):
            index.write_bytes(damaged)
            assert sum(pbstream.count("new", shard=(n, 2)) for n in range(2)) == len(RECORDS)


def test_what_is_not_indexed(monkeypatch):
    pbstream.write("ours.gz", RECORDS)
    summary = pbstream.write_index("ours.gz")
    assert (summary.written, summary.paths, os.listdir()) == (3000, ["ours.gz"], ["ours.gz"])
    with pytest.raises(pbstream.Error, match="other tools"):
        pbstream.write_index("ours.gz", index="a.idx")
    Path("cut.gz").write_bytes(gzip.compress(T(*RECORDS))[:-1])
    with pytest.raises(TruncatedError):
        pbstream.write_index("cut.gz")
    monkeypatch.setattr(tabled, "LARGEST_UNDIVIDED", 1000)
    Path("frame.zst").write_bytes(COMPRESS["zstd"](T(*RECORDS)))
    with pytest.raises(pbstream.Error, match="no place to restart"):
        pbstream.write_index("frame.zst")
    assert not list(Path().glob(".indexes/*"))


def test_a_stream_gets_a_table_unless_it_was_flushed():
    for flushes in (False, True):
        with pbstream.Writer(stream := io.BytesIO(), compression="gzip") as writer:
            writer.write(b"a")
            flushes and writer.flush()
            writer.write(b"b")
        assert (b"PbT1" in stream.getvalue()) != flushes
        assert read(io.BytesIO(stream.getvalue())) == [b"a", b"b"]


def forge(path, column, changes):
    """Add to the records (0) or sizes (1) of some segments, in a table with right checksums."""
    data, codec = Path(path).read_bytes(), codec_named(suffixes_of(path)[1])
    true = table.own_table(codec, lambda start, stop: data[start:stop], len(data))
    columns = [[b - a for a, b in pairwise(each)] for each in (true.rows, true.plain, true.stored)]
    for segment, change in changes.items():
        columns[column][segment] += change
    rows = [Segment(*row, 0, crc) for *row, crc in zip(*columns, true.checksums, strict=True)]
    end = true.stored[-1] + len(codec.trailer(rows))
    ending = table.table_for(codec, rows, data[true.stored[-1] : end], true.framing)
    Path(path).write_bytes(data[:end] + ending)


@pytest.mark.parametrize("path", OURS[::2])
@pytest.mark.parametrize(
    "changes", [{-1: -1}, {-1: -4}, {-2: -2, -1: -2}, {0: -1}, {1: -1, 2: 1, 3: -1}]
)
def test_wrong_sizes_in_a_table_lose_no_record_silently(path, changes, segment_size):
    """Each record takes 20 bytes, so that a wrong size can end between two."""
    segment_size(80)
    records = [b"%04d" % n for n in range(24)]
    pbstream.write(path, records)
    forge(path, 1, {segment: 20 * change for segment, change in changes.items()})
    for count in range(1, 6):
        with suppress(CorruptError):
            assert sorted(joined(shares(path, count))) == records


@pytest.mark.parametrize("path", OURS)
@pytest.mark.parametrize("change", [-1, 1])
def test_wrong_counts_in_a_table_are_reported(path, change, segment_size):
    pbstream.write(path, RECORDS)
    forge(path, 0, {3: change})
    records, [error] = skipping(path)
    assert records == RECORDS and f"table counts {3000 + change} records" in str(error)
    assert not pbstream.verify(path).ok
    with pytest.raises(CorruptError, match="table counts"):
        pbstream.convert(path, "copy")
    assert pbstream.repair(path, "copy.gz").written == pbstream.count("copy.gz") == 3000


def test_runs_on_threads_grow_from_a_small_first_one(monkeypatch, inflated):
    monkeypatch.setattr(opening, "thread_count", lambda: 2)
    records = [number.to_bytes(1000) for number in range(24_000)]
    pbstream.write("a.gz", records)
    with pbstream.read("a.gz") as reader:
        first = next(reader)
        assert total(inflated) <= 256 << 10
        assert [first, *reader] == records
    assert 2 << 20 < max(size for _, size in inflated) <= inflating.THREADED_RUN


def test_a_table_that_states_billions_of_records_is_not_believed():
    """`Dataset` would allocate eight bytes for each."""
    codec = codec_named("zstd")
    [(stored, true)] = segments.Compressor("zstd").compress([(T(b"a"), 1)])

    def table_stating(segment):
        trailer = codec.trailer([true])
        data = codec.header + stored + trailer
        data += table.table_for(codec, [segment], trailer, "tfrecord")
        return table.own_table(codec, lambda start, stop: data[start:stop], len(data))

    assert table_stating(true).rows[-1] == 1
    assert table_stating(true._replace(records=1 << 31, size=1 << 31)) is None


@pytest.mark.parametrize("framing", ["riegeli", "array_record"])
def test_no_index_is_advised_for_a_format_that_takes_none(framing):
    pbstream.write("a", RECORDS[:5], framing=framing)
    Path("a.gz").write_bytes(gzip.compress(Path("a").read_bytes()))
    with pytest.raises(pbstream.Error, match="inside gzip: decompress it"):
        pbstream.Dataset("a.gz")
