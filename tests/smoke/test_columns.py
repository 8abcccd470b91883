from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import pbstream
from pbstream.protos import Example, SequenceExample

ORDER = """
syntax = "proto3";
package shop;
import "google/protobuf/timestamp.proto";
message Order {
  enum State { NEW = 0; PAID = 1; }
  message Item { string name = 1; optional double price = 2; }
  int64 id = 1;
  repeated Item items = 2;
  google.protobuf.Timestamp placed = 3;
  map<string, int32> counts = 4;
  State state = 5;
  oneof payment { bytes card = 6; bool cash = 7; }
}
"""


@pytest.fixture
def orders():
    Path("order.proto").write_text(ORDER)
    order = pbstream.message_type("shop.Order", "order.proto")
    items = [{"name": "tea", "price": 0.1}, {}]
    full = order(id=1, items=items, placed={"seconds": 60}, counts={"a": 2}, state=1, cash=True)
    return [full, order()]


def round_trip(messages, name, **options):
    kind = type(messages[0])
    pbstream.write("there.tfrecord", messages)
    pbstream.convert("there.tfrecord", name, kind, **options)
    pbstream.convert(name, "back.tfrecord", kind, **options)
    return list(pbstream.read("back.tfrecord", kind))


@pytest.mark.parametrize("name", ["a.parquet", "a@2.parquet", "a.jsonl", "a.txtpb"])
@pytest.mark.parametrize("kind", ["examples", "orders"])
def test_other_formats(request, kind, name):
    messages = request.getfixturevalue(kind)
    assert round_trip(messages, name) == messages


def test_plain_json(examples):
    assert round_trip(examples, "a.jsonl", plain=True) == examples


def test_sequences_through_parquet():
    clips = [pbstream.sequence_example({"id": 7}, {"words": [["a", "cat"], ["sat"]]})]
    assert round_trip(clips, "a.parquet") == clips
    assert pbstream.read_table("there.tfrecord", SequenceExample).to_pylist() == [
        {"id": [7], "feature_lists": {"words": [[b"a", b"cat"], [b"sat"]]}}
    ]


def test_examples_to_arrow_and_back(examples):
    table = pbstream.read_table("in.tfrecord", Example, schema="infer")
    assert table["name"][3].as_py() == "item 3"
    pbstream.write_batches("out.tfrecord", table, Example)
    assert list(pbstream.read("out.tfrecord", Example)) == examples


def test_messages_to_arrow_and_back(orders):
    order = type(orders[0])
    pbstream.write("orders.pb", orders)
    table = pbstream.read_table("orders.pb", order)
    assert table["state"].to_pylist() == ["PAID", "NEW"]
    pbstream.write_batches("out.pb", table, order)
    assert list(pbstream.read("out.pb", order)) == orders


def test_numpy_there_and_back():
    points = np.arange(12, dtype=np.float32).reshape(6, 2)
    pbstream.write_batches("a.tfrecord", {"id": np.arange(6), "xy": points}, Example)
    schema = {"id": pa.int8(), "xy": pa.list_(pa.float32(), 2)}
    [batch] = pbstream.read_batches("a.tfrecord", Example, schema=schema).numpy()
    assert (batch["id"].dtype, batch["xy"].tolist()) == (np.int8, points.tolist())


def test_batches_are_an_arrow_stream(examples):
    batches = pbstream.read_batches("in.tfrecord", Example, schema="infer", where="label < 5")
    assert pa.table(batches).num_rows == 50


def test_editing_columns(examples):
    def add_length(batch):
        return {"length": pc.list_value_length(batch["tokens"])}

    pbstream.convert("in.tfrecord", "a.pb", Example, map_batches=add_length, columns=["tokens"])
    pbstream.convert("a.pb", "b.pb", Example, select=["id", "length"])
    rows = list(map(pbstream.to_dict, pbstream.read("b.pb", Example)))
    assert rows == [{"id": [n], "length": [n % 3 + 1]} for n in range(100)]


def test_statistics(examples):
    facts = pbstream.statistics("in.tfrecord", Example, columns=["score"]).to_dict()
    assert facts["features"][0]["numbers"]["max"] == 24.75


def test_a_duration_in_a_map_through_parquet():
    Path("laps.proto").write_text(
        'syntax = "proto3"; import "google/protobuf/duration.proto";'
        "message Laps { map<string, google.protobuf.Duration> times = 1; }"
    )
    laps = pbstream.message_type("Laps", "laps.proto")()
    laps.times["first"].nanos = 5
    assert round_trip([laps], "a.parquet") == [laps]


def test_a_missing_fixed_size_list_through_parquet():
    rows = [{"id": 1, "xy": [1, 2]}, {"id": 2}, {"id": 3, "xy": [3, 4]}]
    examples = list(map(pbstream.example, rows))
    pbstream.write("in.tfrecord", examples)
    pbstream.convert("in.tfrecord", "a.parquet", Example, schema={"xy": pa.list_(pa.int64(), 2)})
    pbstream.convert("a.parquet", "back.tfrecord", Example)
    assert list(pbstream.read("back.tfrecord", Example)) == examples


def test_payload_columns_with_defaults_and_shapes():
    payloads = pbstream.encode({"n": [1, None], "box": [[1, 2, 3, 4], None]}, Example)
    schema = {"n": pa.int64(), "box": pbstream.Tensor("int64", (-1, 2))}
    table = pbstream.decode(payloads, Example, schema=schema, defaults={"n": 0}, pad={"box": 0})
    assert table.to_pydict() == {"n": [1, 0], "box": [[[1, 2], [3, 4]], [[0, 0], [0, 0]]]}


def test_parquet_folders_and_renaming():
    Path("data/label=3").mkdir(parents=True)
    columns = {"id": [1] * 100, "blob": [bytes(50_000)] * 100}
    pbstream.write_batches("data/label=3/part.parquet", columns, Example)
    pbstream.convert("data", "out.tfrecord", Example, drop="id", rename={"label": "y"})
    table = pbstream.read_table("out.tfrecord", Example, schema="infer")
    assert table.column_names == ["blob", "y"] and table["y"].to_pylist() == [3] * 100
