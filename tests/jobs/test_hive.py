"""Other programs read the folders that `partition_by` writes."""

import json
import subprocess
import sys

import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from google.protobuf.descriptor_pb2 import FieldDescriptorProto

import pbstream
from pbstream.protos import Example
from tests.jobs.reshaping import write_rows

TEXTS = ["../x", "a/b", None, "50% + é=ü", "null", "a%2Fb", "x:#?*", "007", ""]


def partitioned(folder, values):
    rows = [{"id": n, "n": n % 2} | ({} if v is None else {"k": v}) for n, v in enumerate(values)]
    source, target = write_rows(folder / "in", rows), folder / "out/n={n}/k={k}/part@*.parquet"
    pbstream.convert(source, target, Example, partition_by=["k", "n"])
    return str(folder / "out"), [(n, n % 2, value) for n, value in enumerate(values)]


@pytest.mark.parametrize("values", [TEXTS, ["1", "2"], [-1, 2**62, None], [0.1, 2.0], [b"\xff"]])
def test_we_get_the_records_back(tmp_path, values):
    out, _ = partitioned(tmp_path, values)
    found = sorted(pbstream.read(out, Example, as_dict=True), key=lambda row: row["id"])
    assert found == list(pbstream.read(tmp_path / "in", Example, as_dict=True))


def test_fields_and_enums_come_back(tmp_path):
    messages = [FieldDescriptorProto(name="a", number=n, label=n % 3 + 1) for n in range(4)]
    pbstream.write(tmp_path / "in", messages)
    target = tmp_path / "out/number={number}/label={label}/x.parquet"
    pbstream.convert(
        tmp_path / "in", target, FieldDescriptorProto, partition_by=["number", "label"]
    )
    assert list(pbstream.read(tmp_path / "out", FieldDescriptorProto)) == messages
    assert pq.read_table(tmp_path / "out")["label"][2].as_py() == "LABEL_REPEATED"


def test_pyarrow(tmp_path):
    out, expected = partitioned(tmp_path, TEXTS)
    rows = ds.dataset(out, partitioning="hive").to_table(["id", "n", "k"]).to_pylist()
    assert sorted(tuple(row.values()) for row in rows) == expected


def test_duckdb(tmp_path):
    duckdb = pytest.importorskip("duckdb")
    out, expected = partitioned(tmp_path, TEXTS)
    query = "select id, n, k from read_parquet(?, hive_partitioning = true) order by id"
    assert duckdb.execute(query, [f"{out}/**/*.parquet"]).fetchall() == expected


SPARK = """
import json, sys
from pyspark.sql import SparkSession
spark = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false").getOrCreate()
print(json.dumps(sorted(spark.read.parquet(sys.argv[1]).select("id", "n", "k").collect())))
"""


@pytest.mark.slow
def test_spark(tmp_path, loopback_only, monkeypatch):
    pytest.importorskip("pyspark")
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    monkeypatch.setenv("SPARK_LOCAL_HOSTNAME", "localhost")
    out, expected = partitioned(tmp_path, TEXTS[:-1])  # it has no form for empty text
    done = subprocess.run([sys.executable, "-c", SPARK, out], capture_output=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr[-3000:]
    assert list(map(tuple, json.loads(done.stdout.splitlines()[-1]))) == expected
