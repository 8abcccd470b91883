"""Misspelt names are judged by all bundles together, before any output is replaced."""

import os

import apache_beam as beam
import pyarrow as pa
import pytest

import pbstream
from pbstream.beam import ReadRecords, WriteBatches, WriteRecords
from pbstream.protos import Example
from tests.beam.support import pipeline, write_examples

TABLES = [{"id": [1]}, {"id": [2], "label": [None]}]


def write(transform, target, elements, name):
    with pipeline() as p:
        _ = (
            p
            | beam.Create(elements).with_output_types(object)
            | transform(target, Example, schema={name: pa.int64()})
        )


@pytest.mark.parametrize(
    ("transform", "elements"), [(WriteBatches, TABLES), (WriteRecords, [{"label": 1}])]
)
def test_a_misspelt_name_is_refused(tmp_path, transform, elements):
    with pytest.raises(Exception, match=r"names the .* 'lable'"):
        write(transform, tmp_path / "out.parquet", elements, "lable")
    assert os.listdir(tmp_path) == []


def test_a_column_of_nulls_in_one_table_will_do(tmp_path):
    write(WriteBatches, tmp_path / "out.tfrecord", TABLES, "label")
    assert pbstream.count(tmp_path / "out.tfrecord") == 2


def test_a_misspelt_condition_leaves_the_old_output(tmp_path):
    source, target = write_examples(tmp_path / "in", 10), write_examples(tmp_path / "out", 3)
    with pytest.raises(Exception, match="lable"), pipeline() as p:
        read = ReadRecords(source, Example, where="lable < 5")
        _ = p | read | WriteRecords(target, overwrite=True)
    assert pbstream.count(target) == 3
