import datetime
import decimal
import io
import random
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pbstream
from pbstream import Scan, protos
from pbstream.core.block import Block
from pbstream.core.errors import CorruptError, DecodeError, Error, raise_error
from pbstream.formats.parquet.reading import ParquetSource
from pbstream.protos import Example, SequenceExample
from tests.columns import generate
from tests.columns.generate import example_of
from tests.columns.projection_oracle import canonical
from tests.columns.test_encode_examples import features
from tests.formats.parquet_support import parquet_blocks, parquet_of_blocks


def foreign(columns, **options):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file, **options)
    return file


def payloads(file, message_type=Example, report=raise_error, **options):
    blocks = parquet_blocks(file, "in.parquet", message_type, report, **options)
    return [payload for block in blocks for payload in block.payloads()]


def after_a_trip(messages):
    message_type = type(messages[0])
    file = parquet_of_blocks(
        [Block.of([message.SerializeToString() for message in messages])], message_type
    )
    assert ParquetSource(file, "in").type_name == message_type.DESCRIPTOR.full_name
    return list(map(message_type.FromString, payloads(file, message_type)))


def values_in(message):
    """Every feature and step that has a kind. Floats go by their text, so that NaN is NaN."""

    def values(feature):
        kind = feature.WhichOneof("kind")
        listed = kind and getattr(feature, kind).value
        return kind and [int(v) if isinstance(v, float) and v.is_integer() else v for v in listed]

    sequences = isinstance(message, SequenceExample)
    context = (message.context if sequences else message.features).feature
    lists = message.feature_lists.feature_list if sequences else {}
    return repr(
        (
            sorted((k, values(v)) for k, v in context.items() if v.WhichOneof("kind")),
            sorted((k, list(map(values, v.feature))) for k, v in lists.items()),
        )
    )


@pytest.mark.parametrize("seed", range(16))
def test_messages_survive_parquet(seed):
    rng = random.Random(seed)
    messages = [generate.random_message(rng, generate.random_type(seed)) for _ in range(20)]
    assert list(map(canonical, after_a_trip(messages))) == list(map(canonical, messages))


@pytest.mark.parametrize("seed", range(40))
def test_examples_survive_parquet(seed):
    rng = random.Random(seed)
    count = rng.choice([2, 3, 5, 30])
    messages = [generate.random_example(rng, seed % 2 == 1, seed % 4 > 1) for _ in range(count)]
    assert list(map(values_in, after_a_trip(messages))) == list(map(values_in, messages))


def test_integers_among_floats_come_back_exact():
    messages = [example_of(x=[0.5], y=[0.5, 1.5]), example_of(x=[12345678901], y=[1, 2**24 + 1])]
    assert after_a_trip(messages) == messages


def test_keys_with_no_kind_come_back():
    messages = [example_of(x=[1], never=None), example_of(x=None, never=None)]
    assert after_a_trip(messages) == messages


def test_the_corpus_survives_parquet(manifest):
    entries = [entry for entry in manifest if str(entry["message_type"]).endswith("Example")]
    assert len(entries) > 5
    for entry in entries:
        message_type = getattr(protos, entry["message_type"].rpartition(".")[2])
        blocks = list(Scan(entry["path"]).blocks())
        before = [payload for block in blocks for payload in block.payloads()]
        after = payloads(parquet_of_blocks(blocks, message_type), message_type)
        assert len(after) == entry["records"]
        for old, new in zip(
            *(map(message_type.FromString, p) for p in (before, after)), strict=True
        ):
            assert old == new or values_in(old) == values_in(new), entry["path"]


def test_row_groups_and_origins():
    file = foreign({"x": range(10)}, row_group_size=4)
    assert ParquetSource(file, "in").group_sizes == [4, 4, 2]
    assert ParquetSource(file, "in").type_name is None
    [block] = parquet_blocks(file, "in", Example, raise_error, range(8, 10))
    assert list(map(features, block.payloads())) == [{"x": [8]}, {"x": [9]}]
    assert (block.origin.path, list(block.origin.indices)) == ("in", [8, 9])
    assert not file.closed
    assert payloads(foreign({"x": pa.array([], pa.int64())})) == []


@pytest.mark.parametrize(
    ("value", "schema", "expected"),
    [
        (1700000001.5, {"x": pa.float32()}, {"x": [1.7e9]}),
        ([0.5, 1700000001.5], {"x": pa.list_(pa.float32())}, {"x": [0.5, 1.7e9]}),
        (12345678901.0, {"x": pa.int64()}, {"x": [12345678901]}),
        (datetime.datetime(1970, 1, 1, 0, 0, 1), {"x": pa.int64()}, {"x": [10**6]}),
        (decimal.Decimal("0.10"), {"x": pa.string()}, {"x": [b"0.10"]}),
        ({"a": 1, "b": "z"}, {"x.a": pa.int64()}, {"x.a": [1], "x.b": [b"z"]}),
    ],
)
def test_what_a_feature_cannot_hold_is_refused_with_a_way_out(value, schema, expected):
    file = foreign({"x": [value]})
    with pytest.raises(Error, match=r"in\.parquet.*column 'x'.*schema="):
        payloads(file)
    assert list(map(features, payloads(file, schema=schema))) == [expected]


def test_rows_that_do_not_fit_are_reported_in_their_place():
    file = foreign({"x": [0.5, 0.1, 2**24 + 0.5, 2.0, 2**24 + 1.0, None]}, row_group_size=4)
    events = []
    for block in parquet_blocks(file, "in", Example, lambda error, _: events.append(error)):
        events.extend(block.origin.indices)
    assert [e if isinstance(e, int) else (type(e), e.index) for e in events] == [
        *(0, 1, (DecodeError, 2), 3),
        *((DecodeError, 4), 5),
    ]


def test_a_value_that_many_rows_share_does_not_make_large_blocks():
    file = foreign({"x": [b"x" * 50_000] * 1000})
    assert len(file.getvalue()) < 200_000
    sizes = [len(block.data) for block in parquet_blocks(file, "in", Example, raise_error)]
    assert sum(sizes) > 50_000_000
    assert max(sizes) < 5_000_000


def test_damaged_files():
    whole = foreign({"x": range(1000)}, write_page_checksum=True, compression="none").getvalue()
    flipped = whole[:500] + bytes([whole[500] ^ 1]) + whole[501:]
    for data in (b"", b"text", whole[:-20], flipped):
        with pytest.raises(CorruptError, match=r"in\.parquet: cannot be read as Parquet"):
            payloads(io.BytesIO(data))


def test_a_pipe_is_read_through_a_copy():
    pipe = SimpleNamespace(
        read=io.BytesIO(parquet_of_blocks([Block.of([b""] * 3)], Example).getvalue()).read
    )
    assert list(pbstream.read(pipe)) == [b""] * 3
