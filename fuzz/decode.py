"""Fuzz the kernels that decode records into columns, against the protobuf runtime.

    python -m fuzz.decode -max_total_time=600

The first two bytes of an input choose a message type and how to decode; the rest is a record.
"""

import contextlib
import os
import random
import sys

# Arrow's own allocator would hide an overrun from AddressSanitizer.
os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")

import atheris

with atheris.instrument_imports(include=["pbstream.columns"]):
    from pbstream import Error
    from pbstream.columns.decode.decoder import Decoder
    from pbstream.columns.decode.inference import infer_from_blocks
    from pbstream.core.block import Block
    from pbstream.protos import Example, SequenceExample
    from tests.columns import generate
    from tests.columns.oracle import check_examples, check_messages, decode

TYPES = [Example, SequenceExample] * 4 + [*map(generate.random_type, range(12))]


def valid_record(rng, message_type):
    if message_type in (Example, SequenceExample):
        sequences = message_type is SequenceExample
        return generate.random_example(rng, sequences, mixed_kinds=True).SerializeToString()
    return generate.random_message(rng, message_type).SerializeToString()


def check_inferred_schema(message_type, payloads):
    with contextlib.suppress(Error):  # a context feature may be named like the feature lists
        blocks = [Block.of(payloads)]
        schema = infer_from_blocks(blocks, message_type, lambda *fault: None, drop_unknown=True)
        decoder = Decoder(message_type, schema=schema, drop_unknown=True)
        decode(decoder, payloads)  # it may pass a record whose damage is in no column
        valid = [each for each in payloads if generate.parsed(message_type, each) is not None]
        expected = [generate.example_row(message_type.FromString(each), schema) for each in valid]
        assert generate.rows_of(decode(decoder, valid)[0]) == expected
        # Under a schema made for other records, most of these do not fit.
        others = [valid_record(random.Random(seed), message_type) for seed in range(3)]
        decode(decoder, others)[0].validate(full=True)


def test_one_input(data):
    if len(data) < 2:
        return
    message_type, record = TYPES[data[0] % len(TYPES)], data[2:]
    neighbour = valid_record(random.Random(data[1]), message_type)
    # The last record ends where the buffer does, so a read past it is an overrun.
    payloads = [record, neighbour, record]
    if message_type in (Example, SequenceExample):
        (check_examples if data[1] % 2 else check_inferred_schema)(message_type, payloads)
        return
    fields = message_type.DESCRIPTOR.fields
    columns = [fields[data[1] % len(fields)].name] if data[1] % 3 == 0 else None
    decoder = Decoder(message_type, columns=columns, enum_numbers=data[1] % 5 == 0)
    if data[1] % 2:  # the next block is then written without being measured
        decode(decoder, [neighbour] * 8)
    check_messages(decoder, message_type, payloads, is_projected=columns is not None)


def mutate(data, max_size, seed):
    """Now and then start afresh from a valid record, which random bytes seldom are."""
    rng = random.Random(seed)
    if rng.random() > 0.2:
        return atheris.Mutate(data, max_size)
    head = rng.randbytes(2)
    message_type = TYPES[head[0] % len(TYPES)]
    record = generate.non_canonical(rng, valid_record(rng, message_type), message_type.DESCRIPTOR)
    return (head + record)[:max_size]


if __name__ == "__main__":
    atheris.Setup([*sys.argv, "-len_control=0"], test_one_input, custom_mutator=mutate)
    atheris.Fuzz()
