"""`defaults`, `pad` and `rename` mean on Beam what they do on one machine."""

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.testing.util import assert_that, equal_to

import pbstream
from pbstream import example
from pbstream.beam import Convert, ReadBatches, ReadRecords
from pbstream.protos import Example
from tests.beam.support import pipeline


@pytest.fixture
def source(tmp_path):
    pbstream.write(tmp_path / "in.tfrecord", [example({"n": 5, "t": [1, 2]}), example({"t": 3})])
    return str(tmp_path / "in.tfrecord")


def test_readers_fill_and_pad(source):
    options = {"defaults": {"n": -1, "rare": None}, "where": "rare is None"}
    schema = {"n": pa.int64(), "t": pa.list_(pa.int64(), 2)}
    with pipeline() as p:
        records = p | ReadRecords(source, Example, select="n", **options)
        assert_that(records, equal_to([example({"n": 5}), example({"n": -1})]), label="records")
        batches = p | ReadBatches(source, Example, schema=schema, pad={"t": 0}, **options)
        rows = batches | beam.FlatMap(lambda batch: batch.to_pylist())
        assert_that(rows, equal_to([{"n": 5, "t": [1, 2]}, {"n": -1, "t": [3, 0]}]), label="rows")


def test_a_name_in_schema_that_no_record_has(source, tmp_path):
    schema = {"m": pa.int64()}
    for transform in (
        ReadBatches(source, Example, schema=schema),
        Convert(source, str(tmp_path / "out.parquet"), Example, schema=schema),
    ):
        with pytest.raises(Exception, match="names the feature 'm'"), pipeline() as p:
            _ = p | transform
    assert not (tmp_path / "out.parquet").exists()


def test_convert_reads_folders_and_renames(tmp_path):
    for label in ("7", "x"):
        (folder := tmp_path / f"data/label={label}").mkdir(parents=True)
        pq.write_table(pa.table({"t": [1700000001.5]}), folder / "part.parquet")
    target = str(tmp_path / "out.tfrecord")
    with pipeline() as p:
        _ = p | Convert(str(tmp_path / "data"), target, Example, drop="t", rename={"label": "y"})
    assert list(pbstream.read(target, Example)) == [example({"y": "7"}), example({"y": "x"})]
