"""Records to Parquet, and back to the same messages."""

import io
import random

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pbstream
from pbstream import Error
from pbstream.columns import parquet_out
from pbstream.columns.inference import infer_from_blocks
from pbstream.columns.parquet_in import parquet_blocks, stored_type_name
from pbstream.errors import raise_error
from pbstream.framing.block import Block
from pbstream.protos import Example, SequenceExample
from tests.columns import generate
from tests.columns.generate import example_of


def parquet_of(messages, schema=None, **options):
    message_type = type(messages[0])
    blocks = [Block.of([each.SerializeToString() for each in messages])]
    schema = schema or infer_from_blocks(blocks, message_type, raise_error)
    file = io.BytesIO()
    count = parquet_out.write_parquet(file, blocks, message_type, schema, raise_error, **options)
    assert count == len(messages)
    return file


def round_trip(messages):
    message_type = type(messages[0])
    blocks = parquet_blocks(parquet_of(messages), "file", message_type, raise_error)
    return [message_type.FromString(each) for block in blocks for each in block.payloads()]


def assert_same_values(messages, copies):
    blocks = [Block.of([each.SerializeToString() for each in messages])]
    schema = infer_from_blocks(blocks, type(messages[0]), raise_error)
    assert [generate.example_row(each, schema) for each in copies] == [
        generate.example_row(each, schema) for each in messages
    ]


def test_any_message_comes_back_equal():
    for seed in range(30):
        rng, message_type = random.Random(seed), generate.random_type(seed)
        messages = [generate.random_message(rng, message_type) for _ in range(10)]
        assert [each.SerializeToString(deterministic=True) for each in round_trip(messages)] == [
            each.SerializeToString(deterministic=True) for each in messages
        ]


@pytest.mark.parametrize("sequences", [False, True])
def test_any_example_keeps_its_values(sequences):
    for seed in range(40):
        rng = random.Random(seed)
        messages = [generate.random_example(rng, sequences, seed % 2) for _ in range(3 + seed % 9)]
        assert_same_values(messages, round_trip(messages))


def test_kinds_and_kindless_features_come_back():
    messages = [
        example_of(gap=None, never=None, empty="int64_list", any=[b"\xff"], big=[2**24 + 1]),
        example_of(gap=[1], never=None, empty=[1], any=[1], big=[0.5]),
    ]
    assert round_trip(messages) == messages


def test_columns_are_natural_for_duckdb(tmp_path):
    file = parquet_of([example_of(n=[n], name=[b"a"]) for n in range(5)])
    assert stored_type_name(file, "file") == "tensorflow.Example"
    (tmp_path / "a.parquet").write_bytes(file.getvalue())
    table = duckdb.read_parquet(str(tmp_path / "a.parquet"))
    assert table.aggregate("sum(n), max(name)").fetchall() == [(10, "a")]


def test_fixed_size_lists_may_be_null():
    file = parquet_of([example_of(x=[1, 2]), Example()], {"x": pa.list_(pa.int64(), 2)})
    assert pq.read_table(file)["x"].to_pylist() == [[1, 2], None]


def test_row_groups_are_bounded(monkeypatch):
    monkeypatch.setattr(parquet_out, "ROW_GROUP_BYTES", 2**20)
    blocks = [Block.of([example_of(x=[bytes(2**16)]).SerializeToString()] * 10)] * 5
    file = io.BytesIO()
    parquet_out.write_parquet(file, blocks, Example, {"x": pa.binary()}, raise_error)
    facts = pq.read_metadata(file)
    assert [facts.row_group(n).num_rows for n in range(facts.num_row_groups)] == [20, 20, 10]


def test_refusals():
    with pytest.raises(Error, match="no columns"):
        parquet_of([Example()])
    with pytest.raises(Error, match="no zlib"):
        parquet_of([example_of(x=[1])], compression="zlib")
    with pytest.raises(Error, match="schema="):
        parquet_out.write_parquet(io.BytesIO(), [], Example, None, raise_error)


def test_real_examples_survive(manifest):
    types = {"tensorflow.Example": Example, "tensorflow.SequenceExample": SequenceExample}
    for entry in manifest:
        if entry["message_type"] in types:
            messages = list(pbstream.read(entry["path"], types[entry["message_type"]]))
            copies = round_trip(messages)
            if copies != messages:  # a feature that is now absent, now kindless comes back absent
                assert_same_values(messages, copies)


def test_sequence_examples_are_not_written_as_half(corpus, tmp_path):
    source, target = corpus / "tfx-taxi/data_tfrecord_eval.gz", tmp_path / "eval.parquet"
    with pytest.raises(Error, match="SequenceExample"):
        pbstream.convert(source, target, Example)
    assert pbstream.convert(source, target, SequenceExample).written == 4500
