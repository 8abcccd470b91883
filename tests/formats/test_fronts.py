"""Every format through every front gives the same records, counts and faults."""

import io
import pickle
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pytest

import pbstream
from pbstream.protos import Example
from tests.cli.conftest import cli  # noqa: F401

COUNT = 300
# A name for each format and each codec. A new one joins here.
NAMES = [
    *("a.tfrecord", "a.tfrecord.gz", "a.tfrecord.zlib", "a.pb", "a.pb.zst"),
    *("a.tfrecord.bz2", "a.pb.xz", "a.tfrecord.snappy", "a.tfrecord.lz4", "a.osi"),
    *("a.jsonl", "a.jsonl.gz", "a.txtpb", "a.parquet", "a.riegeli", "a.array_record"),
    "a.csv",
]
# Those that can be entered only at their beginning, until they are indexed.
SEQUENTIAL = (".zlib", ".bz2", ".xz", ".snappy", ".lz4")
EXAMPLES = [pbstream.example({"id": n, "name": f"row {n}"}) for n in range(COUNT)]
TABLE = pa.table({"id": range(COUNT), "name": [f"row {n}" for n in range(COUNT)]})

pytestmark = pytest.mark.parametrize("name", NAMES)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def path(name):
    if name == "a.csv":
        pyarrow.csv.write_csv(TABLE, name)
    else:
        pbstream.write(name, EXAMPLES)
    return name


def written(name):
    """A name for a copy, in the same format if that can be written."""
    return name.replace(".csv", ".jsonl")


def ids(messages):
    return [pbstream.to_dict(message)["id"][0] for message in messages]


def column(table):
    return [value for [value] in table["id"].to_pylist()]


def by_engine(source, target):
    scan, sink = pbstream.Scan(source, Example), pbstream.Sink(target, Example)
    sink.begin()
    parts = []
    for split in scan.splits(1000):
        there, split, own = pickle.loads(pickle.dumps((scan, split, sink)))
        for _ in range(2):  # the first attempt is not passed on
            with own.part() as writer:
                for block in there.blocks([split]):
                    writer.write_block(block)
        parts += pickle.loads(pickle.dumps(writer.parts))
    shards = pickle.loads(pickle.dumps(sink.lay_out(parts)))
    staged = [sink.build(shard) for shard in shards]
    assert sink.commit(staged) == sink.commit(staged)
    sink.close()


def by_convert(source, **options):
    pbstream.convert(source, "converted.tfrecord", Example, overwrite=True, **options)
    return ids(pbstream.read("converted.tfrecord", Example))


READERS = {
    "read": lambda source, **options: ids(pbstream.read(source, Example, **options)),
    "read_table": lambda source, **options: column(
        pbstream.read_table(source, Example, columns=["id"], **options)
    ),
    "convert": by_convert,
}
COUNTERS = {
    "count": lambda source, **options: pbstream.count(source, Example, **options),
    "statistics": lambda source, **options: pbstream.statistics(source, Example, **options).records,
}


def test_every_reader_gives_the_records(path):
    for reader in READERS.values():
        assert reader(path) == list(range(COUNT))
        assert reader(path, where="id % 100 == 7", limit=2) == [7, 107]
        assert reader(io.BytesIO(Path(path).read_bytes()), **named(path, reader))[-1] == COUNT - 1
    for counter in COUNTERS.values():
        assert (counter(path), counter(path, where="id < 9"), counter(path, limit=5)) == (
            COUNT,
            9,
            5,
        )
    assert pbstream.count(path) == pbstream.verify(path).records == COUNT
    assert list(map(Example.FromString, pbstream.read(path))) == EXAMPLES
    files = pbstream.read_table(path, Example, with_filename=True)["filename"]
    assert files.to_pylist() == [path] * COUNT


def named(path, reader):
    """Text format and CSV show only in a file's name."""
    key = "input_framing" if reader is by_convert else "framing"
    return {key: path[2:]} if path in ("a.txtpb", "a.csv") else {}


def test_shares_and_positions(path):
    shares = [ids(pbstream.read(path, Example, shard=(index, 3))) for index in range(3)]
    assert sorted(sum(shares, [])) == list(range(COUNT))  # noqa: RUF017
    assert all(shares[path == "a.riegeli" :])  # its type's definition fills the first share
    assert [pbstream.count(path, shard=(index, 3)) for index in range(3)] == list(map(len, shares))
    reader = pbstream.read(path, Example, limit=120)
    assert ids(reader) == list(range(120))
    for front in ("read", "read_table"):
        assert READERS[front](path, start=reader.position, limit=2) == [120, 121]
        assert sorted(READERS[front](path, shuffle=1)) == list(range(COUNT))
    assert [count(path, start=reader.position) for count in COUNTERS.values()] == [COUNT - 120] * 2


def test_random_access(path):
    if path.endswith(SEQUENTIAL):
        with pytest.raises(pbstream.Error, match="random access needs"):
            pbstream.Dataset(path, Example)
        pbstream.write_index(path)
    dataset = pickle.loads(pickle.dumps(pbstream.Dataset(path, Example)))
    assert ids(dataset.__getitems__([299, 0, 150, 151, 7])) == [299, 0, 150, 151, 7]
    assert list(dataset) == EXAMPLES
    for passed in (1, 120, COUNT):
        list(reader := pbstream.read(path, Example, limit=passed))
        rest = pbstream.Dataset(path, Example, start=reader.position, limit=9)
        assert list(pickle.loads(pickle.dumps(rest))) == EXAMPLES[passed:][:9]
    assert list(pbstream.Dataset(dataset.position(298), Example)) == EXAMPLES[298:]


def test_a_misspelt_feature_is_refused_on_every_path(path):
    for front in (*READERS.values(), *COUNTERS.values()):
        with pytest.raises(pbstream.Error, match="no record has"):
            front(path, where="di < 5")
    for part in ({"shard": (1, 2)}, {"limit": 1}):
        with pytest.raises(pbstream.Error, match="no record has"):
            pbstream.read_table(path, Example, columns=["id", "nmae"], **part)
        with pytest.raises(pbstream.Error, match="no record has"):
            list(pbstream.read(path, Example, drop="nmae", **part))


def test_a_cut_file_is_a_fault_on_every_front(path, cli):  # noqa: F811
    Path(path).write_bytes(Path(path).read_bytes()[:-3])
    faults = pbstream.verify(path, Example).errors
    assert [fault.path for fault in faults] == [path]
    saved = ids(pbstream.read(path, Example, on_error="skip"))
    assert saved == list(range(len(saved)))
    for front in (*READERS.values(), *COUNTERS.values()):
        with pytest.raises(type(faults[0])) as caught:
            front(path)
        assert (caught.value.path, caught.value.key) == (path, faults[0].key)
        assert front(path, on_error="skip") in (saved, len(saved))
    assert cli("verify", path, "--type", "Example").status == 3


WRITERS = {
    "write": lambda target: pbstream.write(target, EXAMPLES),
    "write_batches": lambda target: pbstream.write_batches(target, TABLE, Example),
    "convert": lambda target: pbstream.convert("source", target, Example),
    "map": lambda target: pbstream.convert("source", target, Example, map=lambda m: m, jobs=1),
    "engine": lambda target: by_engine("source", target),
}


def test_every_writer_gives_the_records(name):
    pbstream.write("source", EXAMPLES)
    if name != written(name):
        for write in WRITERS.values():
            with pytest.raises(pbstream.Error, match="does not write"):
                write(name)
        return
    for front, write in WRITERS.items():
        for target in (f"{front}/{name}", f"{front}/{name.replace('a.', 'b@3.')}"):
            write(target)
            assert list(pbstream.read(target, Example)) == EXAMPLES, target
        assert not list(Path(front).glob(".*"))
    pbstream.write(f"empty/{name}", [], Example)
    assert pbstream.count(f"empty/{name}") == 0


def test_an_engine_reads_every_split_once(path):
    by_engine(path, "copy@*.tfrecord")
    assert list(pbstream.read("copy-*", Example)) == EXAMPLES


def test_the_command(path, cli):  # noqa: F811
    assert cli("count", path).out == f"{COUNT}\n"
    assert cli("head", path, "-n", 1, "--plain").rows == [{"id": [0], "name": ["row 0"]}]
    assert cli("stats", path, "--json").json["records"] == COUNT
    assert cli("convert", path, f"low/{written(path)}", "--where", "id < 3").status == 0
    assert ids(pbstream.read(f"low/{written(path)}", Example)) == [0, 1, 2]


@pytest.mark.slow
def test_beam(path):
    import apache_beam as beam

    from pbstream.beam import Convert, ReadBatches, ReadRecords, WriteBatches, WriteRecords

    with beam.Pipeline(argv=["--runner=FnApiRunner"]) as pipeline:
        _ = pipeline | Convert(path, f"converted/{written(path)}", Example, split_size=1000)
        _ = (
            pipeline
            | ReadRecords(path, Example, split_size=1000)
            | WriteRecords(f"records/{written(path)}")
        )
        batches = pipeline | ReadBatches(path, Example, limit=COUNT - 1)
        _ = batches | WriteBatches(f"batches/{written(path)}", Example)
    assert list(pbstream.read("converted", Example)) == EXAMPLES
    assert sorted(ids(pbstream.read("records", Example))) == list(range(COUNT))
    assert sorted(ids(pbstream.read("batches", Example))) == list(range(COUNT - 1))
