"""Fuzz the kernels that cut, join and encode records.

    python -m fuzz.projection -max_total_time=600

The first two bytes of an input choose a message type and what to cut; the rest is a record.
"""

import functools
import os
import random
import sys

# Arrow's own allocator would hide an overrun from AddressSanitizer.
os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")

import atheris

with atheris.instrument_imports(include=["pbstream.columns.edit.projection"]):
    from pbstream.columns.edit.batch_map import BatchMap
    from pbstream.core.block import Block
    from pbstream.protos import Example, SequenceExample
    from tests.columns import generate
    from tests.columns.projection_oracle import check_projection, random_paths

TYPES = [Example, SequenceExample, *map(generate.random_type, range(14))]


def valid_record(rng, message_type):
    if message_type in TYPES[:2]:
        return generate.random_example(rng, message_type is SequenceExample).SerializeToString()
    return generate.random_message(rng, message_type).SerializeToString()


@functools.cache
def names_of(choice, seed):
    rng = random.Random(seed)
    return rng.sample(generate.NAMES, 3) if choice < 2 else random_paths(rng, TYPES[choice])


def test_one_input(data):
    if len(data) < 2:
        return
    choice, record = data[0] % len(TYPES), data[2:]
    message_type, names = TYPES[choice], names_of(choice, data[1] // 2)
    check_projection(message_type, "select" if data[1] % 2 else "drop", names, [record])

    # Features that a function hands back are encoded anew and joined to the rest of the record.
    columns = names[:1] if choice < 2 and data[1] % 2 else None
    stage = BatchMap(
        lambda batch: batch, message_type, columns=columns, drop_unknown=True, allow_partial=True
    )
    result = stage.apply(Block.of([record]), lambda error, payload: None)
    if generate.parsed(message_type, record, allow_partial=True) is not None:
        for payload in result.payloads():
            message_type.FromString(payload)


def mutate(data, max_size, seed):
    """Random bytes seldom get past the first length prefix, so start from a record now and then."""
    rng = random.Random(seed)
    if rng.random() < 0.7:
        return atheris.Mutate(data, max_size)
    choice = rng.randrange(len(TYPES))
    record = valid_record(rng, TYPES[choice])
    record = generate.non_canonical(rng, record, TYPES[choice].DESCRIPTOR, rng.random() / 4)
    if rng.random() < 0.6:
        record = generate.mutated(rng, record)
    return (bytes([choice, rng.randrange(256)]) + record)[:max_size]


if __name__ == "__main__":
    atheris.Setup(sys.argv, test_one_input, custom_mutator=mutate)
    atheris.Fuzz()
