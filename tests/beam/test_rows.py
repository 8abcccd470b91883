"""Rows and their schemas, coders, and the options that Beam's users bring along."""

import bz2
import gzip
import typing
import zlib

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.io.filesystem import CompressionTypes
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.utils.timestamp import Timestamp

import pbstream
from pbstream.beam import Convert, ReadAllRecords, ReadBatches, ReadRecords, WriteRecords
from pbstream.protos import Example
from tests.beam.support import hidden, ids, pipeline, write_examples
from tests.wire import T

EVENT = """\
syntax = "proto3";
import "google/protobuf/duration.proto";
import "google/protobuf/timestamp.proto";
message Event {
  enum Kind { VIEW = 0; CLICK = 1; }
  message Place { string city = 1; repeated float near = 2; }
  uint64 id = 1;
  Kind kind = 2;
  optional int32 rank = 3;
  Place place = 4;
  repeated Place route = 5;
  map<string, Place> named = 6;
  map<int32, bytes> raw = 7;
  google.protobuf.Timestamp time = 8;
  google.protobuf.Duration took = 9;
  bool seen = 10;
}
"""


@pytest.fixture(scope="module")
def event_type(tmp_path_factory):
    (proto := tmp_path_factory.mktemp("rows") / "event.proto").write_text(EVENT)
    return pbstream.message_type("Event", proto)


def test_messages_become_rows_and_come_back(tmp_path, event_type):
    place = {"city": "Oslo", "near": [0.5, 2.0]}
    full = event_type(id=2**62, kind="CLICK", rank=0, place=place, route=[place, {}], seen=True)
    full.MergeFrom(event_type(named={"home": place}, raw={7: b"\xff"}))
    full.time.FromMicroseconds(1_700_000_000_000_001)
    full.took.FromNanoseconds(-1_500_000_001)
    events = [event_type(id=1), full]
    pbstream.write(tmp_path / "in.pb", events)
    with pipeline() as p:
        rows = p | ReadRecords(tmp_path / "in.pb", event_type, as_rows=True) | beam.Reshuffle()
        seen = rows | beam.Map(lambda r: (r.kind, r.rank, r.place and r.place.city, r.time))
        time = Timestamp(micros=1_700_000_000_000_001)
        assert_that(seen, equal_to([("VIEW", None, None, None), ("CLICK", 0, "Oslo", time)]))
        _ = rows | WriteRecords(tmp_path / "out.pb", event_type)
    assert sorted(pbstream.read(tmp_path / "out.pb", event_type), key=lambda e: e.id) == events


@pytest.mark.parametrize(
    ("fields", "message"), [({"id": 2**63}, "'id'"), ({"time": {"nanos": 1}}, "timestamps=")]
)
def test_a_value_that_a_row_would_change_is_refused(tmp_path, event_type, fields, message):
    pbstream.write(tmp_path / "in.pb", [event_type(**fields)])
    with pytest.raises(Exception, match=f"cannot hold.*{message}"), pipeline() as p:
        _ = p | ReadRecords(tmp_path / "in.pb", event_type, as_rows=True)


class Visit(typing.NamedTuple):
    id: int
    page: str


def test_examples_as_rows_and_rows_as_examples(tmp_path):
    source = str(tmp_path / "in")
    features = [{"id": 1, "a/b": [1.5, 2.5]}, {"id": 2, "a/b": [0.5], "name": "x"}]
    pbstream.write(source, map(pbstream.example, features))
    with pytest.raises(pbstream.Error, match=r"'a/b'.*rename"):
        ReadRecords(source, Example, as_rows=True)
    with pipeline() as p:
        options = {"rename": {"a/b": "b"}, "with_filename": True}
        rows = p | ReadRecords(source, Example, as_rows=True, **options)
        expected = [
            {"id": 1, "b": [1.5, 2.5], "name": None, "filename": source},
            {"id": 2, "b": [0.5], "name": "x", "filename": source},
        ]
        assert_that(rows | beam.Map(lambda row: row._asdict()), equal_to(expected))
        _ = rows | beam.Select("id", "b") | "Selected" >> WriteRecords(tmp_path / "selected")
        visits = p | beam.Create([Visit(number, "/") for number in range(5000)])
        _ = visits | WriteRecords(tmp_path / "visits.parquet")
    selected = map(pbstream.to_dict, pbstream.read(tmp_path / "selected", Example))
    assert list(selected) == [{"id": [1], "b": [1.5, 2.5]}, {"id": [2], "b": [0.5]}]
    assert sorted(pq.read_table(tmp_path / "visits.parquet")["id"].to_pylist()) == [*range(5000)]


def test_destinations_nest_and_give_parquet(tmp_path):
    source = write_examples(tmp_path / "in", 40)

    def label(example):
        return example.features.feature["label"].int64_list.value[0]

    with pipeline() as p:
        examples = p | ReadRecords(source, Example)
        _ = examples | WriteRecords(tmp_path / "dt={destination}/p.parquet", destination=label)
        hive = WriteRecords(tmp_path / "hive/label={label}/p@*.parquet", partition_by="label")
        _ = examples | "Hive" >> hive
        _ = examples | "Nested" >> WriteRecords(
            tmp_path / "out/{half}/{odd}/{id}@*",
            destination=lambda e: {"half": label(e) // 5, "odd": label(e) % 2 == 1},
            partition_by={"id": "'low' if id < 20 else 'high'"},
        )
    assert pq.read_table(tmp_path / "dt=3/p.parquet")["id"].to_pylist() == [3, 13, 23, 33]
    assert sorted(pq.read_table(tmp_path / "hive")["label"].to_pylist()) == sorted([*range(10)] * 4)
    assert sorted(ids(tmp_path / "out/1/true/high@*")) == [25, 27, 29, 35, 37, 39]


def test_a_misspelt_key_replaces_nothing(tmp_path):
    source, old = write_examples(tmp_path / "in", 40), write_examples(tmp_path / "out/3/p", 2)
    with pytest.raises(Exception, match="lable"), pipeline() as p:
        write = WriteRecords(tmp_path / "out/{lable}/p", partition_by="lable", overwrite="all")
        _ = p | ReadRecords(source, Example) | write
    assert ids(tmp_path / "out") == ids(old) == [0, 1] and hidden(tmp_path) == []


def test_beams_compression_types_and_missing_sources(tmp_path):
    codecs = {
        CompressionTypes.GZIP: gzip.decompress,
        CompressionTypes.DEFLATE: zlib.decompress,
        CompressionTypes.BZIP2: bz2.decompress,
        CompressionTypes.UNCOMPRESSED: bytes,
        CompressionTypes.AUTO: bytes,
    }
    (source := tmp_path / "in-00000-of-00002").write_bytes(T(b"a"))
    sources = [tmp_path / "in-*", tmp_path / "none-*"]
    with pipeline() as p:
        read = p | ReadRecords(sources, allow_missing=True, compression=CompressionTypes.AUTO)
        for name in codecs:
            _ = read | name >> WriteRecords(tmp_path / name, compression=name)
        _ = p | "Nothing" >> Convert(sources[1], tmp_path / "empty", allow_missing=True)
        _ = p | Convert(source, tmp_path / "z", compression="deflate", input_compression="auto")
    for name, decompress in [*codecs.items(), ("z", zlib.decompress)]:
        assert decompress((tmp_path / name).read_bytes()) == T(b"a")
    assert (tmp_path / "empty").read_bytes() == b""


def test_no_element_falls_back_on_pickle(event_type):
    p, place = pipeline(), pbstream.Position("a\udcff", None, 2**40)
    batch = pa.record_batch({"id": range(100_000)})[:2]
    cases = [
        (ReadRecords("x", event_type, with_position=True), (place, event_type(id=3))),
        (ReadRecords("x", Example, with_filename=True), ("x", pbstream.example({"a": 1}))),
        (ReadBatches("x", Example), batch),
    ]
    for number, (read, element) in enumerate(cases):
        same = p | str(number) >> read | f"Same{number}" >> beam.Map(lambda each: each)
        coder = beam.coders.registry.get_coder(same.element_type)
        encoded = coder.encode(element)
        assert coder.decode(encoded) == element
        assert b"\x80\x05" not in encoded and b"\x80\x04" not in encoded and len(encoded) < 400


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: WriteRecords("out", num_shards=4), "out@8"),
        (lambda: WriteRecords("out/{day}"), "nothing fills {day}"),
        (lambda: WriteRecords("out", partition_by="day"), "needs {day}"),
        (lambda: ReadRecords("in", Example, columns=["id"]), "as_rows"),
        (lambda: ReadRecords("in", as_rows=True), "as_rows"),
        (lambda: ReadAllRecords(Example, as_rows=True), "schema"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(pbstream.Error, match=message):
        make()
