"""Records to Parquet, and back to the same messages."""

import io
import random

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from google.protobuf.empty_pb2 import Empty
from google.protobuf.struct_pb2 import Value

import pbstream
from pbstream import Error
from pbstream.core.block import Block
from pbstream.core.errors import raise_error
from pbstream.formats.parquet import writing
from pbstream.formats.parquet.reading import ParquetSource
from pbstream.protos import Example, SequenceExample
from tests.columns import generate
from tests.columns.generate import example_of
from tests.formats.parquet_support import parquet_blocks, parquet_of_blocks


def parquet_of(messages, schema=None):
    blocks = [Block.of([each.SerializeToString() for each in messages])]
    file = parquet_of_blocks(blocks, type(messages[0]), schema)
    assert pq.read_metadata(file).num_rows == len(messages)
    return file


def round_trip(messages):
    message_type = type(messages[0])
    blocks = parquet_blocks(parquet_of(messages), "file", message_type, raise_error)
    return [message_type.FromString(each) for block in blocks for each in block.payloads()]


def canonical(messages):
    """Bytes, in which a NaN equals itself. A holder of no features counts as not set."""
    for message in messages:
        for field, holder in message.ListFields():
            if not holder.ByteSize():
                message.ClearField(field.name)
    return [each.SerializeToString(deterministic=True) for each in messages]


def test_any_message_comes_back_equal():
    for seed in range(30):
        rng, message_type = random.Random(seed), generate.random_type(seed)
        messages = [generate.random_message(rng, message_type) for _ in range(10)]
        assert [each.SerializeToString(deterministic=True) for each in round_trip(messages)] == [
            each.SerializeToString(deterministic=True) for each in messages
        ]


@pytest.mark.parametrize("sequences", [False, True])
def test_any_example_comes_back_equal(sequences):
    for seed in range(40):
        rng = random.Random(seed)
        messages = [generate.random_example(rng, sequences, seed % 2) for _ in range(3 + seed % 9)]
        assert canonical(round_trip(messages)) == canonical(messages)


def test_kinds_and_kindless_features_come_back():
    messages = [
        example_of(gap=None, never=None, empty="int64_list", any=[b"\xff"], big=[2**24 + 1]),
        example_of(gap=[1], never=None, empty=[1], any=[1], big=[0.5]),
    ]
    assert round_trip(messages) == messages


def test_kinds_stay_with_their_rows_in_other_tools(tmp_path):
    messages = [
        example_of(n=[0], x=[1], gap=None),
        example_of(n=[1], x=[1.0]),
        example_of(n=[2], x="int64_list", gap=[b"a"]),
        example_of(n=[3], x=None),
    ]
    ours, theirs, back = (tmp_path / name for name in ("a.parquet", "b.parquet", "back"))
    ours.write_bytes(parquet_of(messages).getvalue())
    assert pq.read_table(ours)["x"].to_pylist() == [[1.0], [1.0], [], None]
    duckdb.read_parquet(str(ours)).order("n desc").write_parquet(str(theirs))
    pbstream.convert(theirs, back, Example)
    assert list(pbstream.read(back, Example)) == messages[::-1]
    pbstream.write_batches(back, pq.read_table(ours), Example)
    assert list(pbstream.read(back, Example)) == messages
    pbstream.convert(ours, back, Example, schema={"x": pa.list_(pa.float32())}, overwrite=True)
    assert next(pbstream.read(back, Example)) == example_of(n=[0], x=[1.0], gap=None)


def test_examples_with_no_features_are_rows_too():
    assert round_trip([Example(), Example()]) == [Example(), Example()]


def test_empty_structs_and_lists_come_back():
    message = Value(struct_value={})
    message.struct_value.update({"a": {}, "b": [[], {}]})
    assert round_trip([message]) == [message]


def test_columns_are_natural_for_duckdb(tmp_path):
    file = parquet_of([example_of(n=[n], name=[b"a"]) for n in range(5)])
    assert ParquetSource(file, "file").type_name == "tensorflow.Example"
    (tmp_path / "a.parquet").write_bytes(file.getvalue())
    table = duckdb.read_parquet(str(tmp_path / "a.parquet"))
    assert table.aggregate("sum(n), max(name)").fetchall() == [(10, "a")]


def test_fixed_size_lists_may_be_null():
    file = parquet_of([example_of(x=[1, 2]), Example()], {"x": pa.list_(pa.int64(), 2)})
    assert pq.read_table(file)["x"].to_pylist() == [[1, 2], None]


def test_row_groups_are_bounded(monkeypatch):
    monkeypatch.setattr(writing, "ROW_GROUP_BYTES", 2**20)
    blocks = [Block.of([example_of(x=[bytes(2**16)]).SerializeToString()] * 10)] * 5
    file = parquet_of_blocks(blocks, Example)
    facts = pq.read_metadata(file)
    assert [facts.row_group(n).num_rows for n in range(facts.num_row_groups)] == [20, 20, 10]


def test_refusals():
    with pytest.raises(Error, match="no columns"):
        parquet_of([Empty()])
    with pytest.raises(Error, match="keep the name"):
        parquet_of([example_of(__pbstream_kinds__=[1])])
    with pytest.raises(Error, match="no zlib"):
        pbstream.write(io.BytesIO(), [], Example, framing="parquet", compression="zlib")


def test_real_examples_survive(manifest):
    types = {"tensorflow.Example": Example, "tensorflow.SequenceExample": SequenceExample}
    for entry in manifest:
        if entry["message_type"] in types:
            messages = list(pbstream.read(entry["path"], types[entry["message_type"]]))
            assert round_trip(messages) == messages


def test_the_taxi_files_keep_their_kinds_together(corpus, tmp_path):
    source, table = sorted(corpus.glob("tfx-taxi/data_tfrecord-*")), tmp_path / "taxi.parquet"
    pbstream.convert(source, table, Example)
    assert pq.read_schema(table).field("trip_seconds").type == pa.float32()
    pbstream.convert(table, back := tmp_path / "back", Example)
    assert list(pbstream.read(back, Example)) == list(pbstream.read(source, Example))


def test_sequence_examples_are_not_written_as_half(corpus, tmp_path):
    source, target = corpus / "tfx-taxi/data_tfrecord_eval.gz", tmp_path / "eval.parquet"
    with pytest.raises(Error, match="SequenceExample"):
        pbstream.convert(source, target, Example)
    assert pbstream.convert(source, target, SequenceExample).written == 4500
