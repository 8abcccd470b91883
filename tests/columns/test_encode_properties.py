"""The encoder and the projection against the protobuf runtime, on generated types and messages."""

import random

import pytest

from pbstream.columns.decode.decoder import Decoder
from pbstream.columns.edit.batch_map import BatchMap
from pbstream.columns.edit.projection import Projection
from pbstream.columns.encode.encoder import Encoder
from pbstream.core.block import Block
from pbstream.core.errors import raise_error
from pbstream.protos import Example, SequenceExample
from tests.columns import generate
from tests.columns.projection_oracle import canonical, check_projection, random_paths

pytestmark = pytest.mark.kernel


@pytest.fixture
def count(pytestconfig):
    return 6 if pytestconfig.getoption("--uncompiled") else 30


def block_of(messages):
    return Block.of([message.SerializeToString() for message in messages])


def assert_same(block, messages):
    parsed = map(type(messages[0]).FromString, block.payloads())
    assert list(map(canonical, parsed)) == list(map(canonical, messages))


@pytest.mark.parametrize("seed", range(40))
def test_messages_survive_columns(seed, count):
    rng = random.Random(seed)
    message_type = generate.random_type(seed)
    messages = [generate.random_message(rng, message_type) for _ in range(count)]
    decoder = Decoder(message_type, enum_numbers=seed % 4 > 1)
    batch, _ = decoder.decode(block_of(messages), raise_error)
    skip = rng.randrange(4)
    block = Encoder(message_type).encode(batch.slice(skip))
    assert_same(block, messages[skip:])
    assert block.payload_size == block_of(messages[skip:]).payload_size


@pytest.mark.parametrize("message_type", [Example, SequenceExample])
@pytest.mark.parametrize("seed", range(4))
def test_examples_of_any_kinds_survive_columns(message_type, seed, count):
    rng = random.Random(seed)
    sequences = message_type is SequenceExample
    messages = [generate.random_example(rng, sequences, mixed_kinds=True) for _ in range(count)]
    batch, _ = Decoder(message_type, mixed_kinds=True).decode(block_of(messages), raise_error)
    assert_same(Encoder(message_type).encode(batch.slice(seed)), messages[seed:])


@pytest.mark.parametrize("seed", range(40))
def test_projection_of_any_bytes(seed, count):
    rng = random.Random(seed)
    message_type = generate.random_type(seed)
    payloads = generate.assorted_payloads(
        rng, lambda: generate.random_message(rng, message_type), count
    )
    for option in ("select", "drop"):
        check_projection(message_type, option, random_paths(rng, message_type), payloads)


@pytest.mark.parametrize("message_type", [Example, SequenceExample])
@pytest.mark.parametrize("seed", range(4))
def test_projection_of_features_in_any_bytes(message_type, seed, count):
    rng = random.Random(seed)
    sequences = message_type is SequenceExample
    payloads = generate.assorted_payloads(
        rng, lambda: generate.random_example(rng, sequences), 3 * count
    )
    for option in ("select", "drop"):
        check_projection(message_type, option, rng.sample(generate.NAMES, 3), payloads)


@pytest.mark.parametrize("seed", range(12))
def test_merging_puts_back_the_fields_that_were_dropped(seed, count):
    rng = random.Random(seed)
    message_type = generate.random_type(seed)
    messages = [generate.random_message(rng, message_type) for _ in range(count)]
    names = [field.name for field in rng.sample(list(message_type.DESCRIPTOR.fields), 2)]
    batch, _ = Decoder(message_type, columns=names).decode(block_of(messages), raise_error)
    projection = Projection(message_type, drop=names[0], allow_partial=True)
    rest, _ = projection.apply(block_of(messages), raise_error)
    stage = BatchMap(lambda _: batch, message_type, columns=names[1:], allow_partial=True)
    assert_same(stage.apply(rest, raise_error), messages)
