"""The decoder against the protobuf runtime, on generated schemas and bytes."""

import random

import pyarrow as pa
import pytest

from pbstream.columns.decode.decoder import Decoder
from pbstream.columns.decode.inference import infer_from_blocks
from pbstream.core.block import Block
from pbstream.core.errors import raise_error
from pbstream.protos import Example, SequenceExample
from tests.columns import generate
from tests.columns.oracle import check_examples, check_messages, decode

pytestmark = pytest.mark.kernel
EXAMPLE_TYPES = pytest.mark.parametrize("message_type", [Example, SequenceExample])


@pytest.fixture
def seeds(pytestconfig):
    return range(6 if pytestconfig.getoption("--uncompiled") else 60)


def test_valid_messages_are_all_decoded(seeds):
    for seed in seeds:
        rng, message_type = random.Random(seed), generate.random_type(seed)
        payloads = [
            generate.random_message(rng, message_type).SerializeToString() for _ in range(12)
        ]
        decoder = Decoder(message_type)
        assert not check_messages(decoder, message_type, payloads)


def test_any_bytes_give_what_the_runtime_gives(seeds):
    for seed in seeds:
        rng, message_type = random.Random(seed), generate.random_type(seed)
        make = lambda: generate.random_message(rng, message_type)  # noqa: B023, E731
        decoder = Decoder(message_type, enum_numbers=seed % 3 == 0)
        check_messages(decoder, message_type, generate.assorted_payloads(rng, make, 40))


def test_a_block_may_be_like_the_one_before_or_not(seeds):
    for seed in seeds:
        rng, message_type = random.Random(seed), generate.random_type(seed)
        make = lambda: generate.random_message(rng, message_type)  # noqa: B023, E731
        usual = [make().SerializeToString() for _ in range(12)]
        [odd] = generate.assorted_payloads(rng, make, 1)
        decoder = Decoder(
            message_type, columns=[message_type.DESCRIPTOR.fields[-1].name] if seed % 3 else None
        )
        for payloads in (
            usual,
            usual[::-1],
            [*usual, odd],
            [min(usual, key=len)] * 9,
            usual[:1] * 9,
        ):
            check_messages(decoder, message_type, payloads, is_projected=seed % 3)


def paths_in(fields, prefix=""):
    for field in fields:
        yield prefix + field.name
        kind = getattr(field.type, "item_type", None) or getattr(
            field.type, "value_type", field.type
        )
        if isinstance(kind, pa.StructType):
            yield from paths_in(kind, f"{prefix}{field.name}.")


def test_a_projection_gives_the_same_values(seeds):
    for seed in seeds:
        rng, message_type = random.Random(seed), generate.random_type(seed)
        make = lambda: generate.random_message(rng, message_type)  # noqa: B023, E731
        columns = rng.choices(list(paths_in(Decoder(message_type).schema)), k=3)
        payloads = generate.assorted_payloads(rng, make, 20)
        decoder = Decoder(message_type, columns=columns)
        assert set(columns) <= set(paths_in(decoder.schema))
        check_messages(decoder, message_type, payloads, is_projected=True)


@EXAMPLE_TYPES
def test_any_example_bytes_give_what_the_runtime_gives(message_type, seeds):
    rng = random.Random(0)
    make = lambda: generate.random_example(rng, message_type is SequenceExample, True)  # noqa: E731
    refused = [
        len(check_examples(message_type, generate.assorted_payloads(rng, make, 40))) for _ in seeds
    ]
    assert 0 < sum(refused) < 20 * len(seeds)


@EXAMPLE_TYPES
@pytest.mark.parametrize("columns", [None, ["a_long_name_2_with_a_tail", "a", ""]])
def test_features_are_lists(message_type, columns, seeds):
    rng = random.Random(1)
    decoder = Decoder(message_type, columns=columns)
    for count in seeds:
        examples = [
            generate.random_example(rng, message_type is SequenceExample) for _ in range(count % 20)
        ]
        batch, errors = decode(decoder, [example.SerializeToString() for example in examples])
        assert not errors
        assert generate.rows_of(batch) == [
            generate.example_row(each, batch.schema) for each in examples
        ]


@EXAMPLE_TYPES
def test_an_inferred_schema_loses_no_value(message_type, seeds):
    for seed in seeds:
        rng = random.Random(seed)
        sequences = message_type is SequenceExample
        examples = [generate.random_example(rng, sequences, seed % 2) for _ in range(1 + seed % 8)]
        payloads = [example.SerializeToString() for example in examples]
        blocks = [Block.of(payloads[:2]), Block.of(payloads[2:])]
        schema = infer_from_blocks(blocks, message_type, raise_error)
        batch, errors = decode(Decoder(message_type, schema=schema), payloads)
        assert not errors
        assert batch.schema == schema
        assert generate.rows_of(batch) == [generate.example_row(each, schema) for each in examples]
