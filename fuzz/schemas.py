"""Fuzz the kernels for JSON, plain values and unknown fields, against the protobuf runtime.

    python -m fuzz.schemas -max_total_time=600

The first byte of an input chooses a message type, and the second whether the rest is a record or a
line of JSON, and whether Examples are plain.
"""

import functools
import random
import sys
from pathlib import Path

import atheris
from google.protobuf.message_factory import GetMessageClass

with atheris.instrument_imports(include=["pbstream.messages"]):
    from pbstream import message_type, to_dict
    from pbstream.core.block import Block
    from pbstream.formats.options import FileOptions
    from pbstream.formats.text.codec import TextCodec
    from pbstream.messages.classes import PARSE_ERRORS
    from pbstream.messages.unknown import UnknownFields, discard_unknown
    from pbstream.protos import Event, Example, SequenceExample
    from tests.columns import generate
    from tests.messages import messages

PROTOS = sorted(Path(messages.__file__).with_name("protos").glob("*.proto"))
POOL = message_type("Modern", PROTOS).DESCRIPTOR.file.pool
TYPES = [Example, SequenceExample, Event] + [
    GetMessageClass(descriptor)
    for proto in PROTOS
    for descriptor in POOL.FindFileByName(proto.name).message_types_by_name.values()
]
IS_LINE, IS_PLAIN = 1, 2
unknown_fields = functools.cache(UnknownFields)


@functools.cache
def codec(cls, plain):
    return TextCodec(cls, "jsonl", FileOptions(plain=bool(plain), allow_partial=True))


def accepted(convert, payload):
    """What becomes of one record or line, unless it is refused."""
    return convert(Block.of([payload]), lambda *fault: None).payloads()


def plain_values(feature):
    kind = feature.WhichOneof("kind")
    return list(getattr(feature, kind).value) if kind else []


def plain_features(features):
    return {name: plain_values(features.feature[name]) for name in sorted(features.feature)}


def check_plain(message):
    if isinstance(message, Example):
        expected = plain_features(message.features)
    else:
        lists = message.feature_lists.feature_list
        steps = {name: list(map(plain_values, lists[name].feature)) for name in sorted(lists)}
        expected = {"context": plain_features(message.context), "feature_lists": steps}
    assert repr(to_dict(message)) == repr(expected)  # as text, so that a NaN equals itself


def check_record(cls, plain, record):
    # The last record ends where the buffer does, so a read past it is an overrun.
    rows = unknown_fields(cls).rows(Block.of([record, b"", record]))
    lines = accepted(codec(cls, plain).encode, record)
    try:
        message = cls.FromString(record)
    except PARSE_ERRORS:
        assert not rows + lines
        return
    if cls in (Example, SequenceExample):
        check_plain(message)
    assert rows == ([0, 2] if discard_unknown(message) else [])
    for line in lines:
        [copy] = accepted(codec(cls, plain).decode, line)
        assert accepted(codec(cls, plain).encode, copy) == [line]


def test_one_input(data):
    if len(data) < 2:
        return
    cls, plain, rest = TYPES[data[0] % len(TYPES)], data[1] & IS_PLAIN, data[2:]
    for record in accepted(codec(cls, plain).decode, rest) if data[1] & IS_LINE else [rest]:
        check_record(cls, plain, record)


def mutate(data, max_size, seed):
    """Now and then start afresh from a valid input, which random bytes seldom are."""
    rng = random.Random(seed)
    if rng.random() > 0.2:
        return atheris.Mutate(data, max_size)
    head = rng.randbytes(2)
    message = TYPES[head[0] % len(TYPES)]()
    messages.fill(rng, message)
    record = message.SerializePartialToString()
    if head[1] & IS_LINE:
        rest = b"".join(accepted(codec(type(message), head[1] & IS_PLAIN).encode, record))
    else:
        rest = generate.non_canonical(rng, record, message.DESCRIPTOR)
    return (head + rest)[:max_size]


if __name__ == "__main__":
    atheris.Setup([*sys.argv, "-len_control=0"], test_one_input, custom_mutator=mutate)
    atheris.Fuzz()
