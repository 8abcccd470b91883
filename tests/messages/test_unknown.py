import random

import pytest
from google.protobuf.message import DecodeError as WireError

from pbstream.core.errors import DecodeError, raise_error
from pbstream.messages.dump import dump_fields
from pbstream.messages.guess import guess_type
from pbstream.messages.plain import example, sequence_example
from pbstream.messages.unknown import UnknownFields
from pbstream.protos import Event, Example, SequenceExample, XStatMetadata
from tests.messages.messages import Faults, block_of, fill, wire

pytestmark = pytest.mark.kernel
EXAMPLE = wire(example({"a": 1}))
SEQUENCE = wire(sequence_example({"a": 1}, {"b": [1]}))
EVENT = wire(Event(wall_time=1.5, summary={"value": [{"tag": "loss"}]}))


def has_unknown(cls, payload):
    try:
        message, stripped = cls.FromString(payload), cls.FromString(payload)
    except WireError:
        return False
    stripped.DiscardUnknownFields()
    return wire(message) != wire(stripped)


@pytest.mark.parametrize("name", ["Modern", "Legacy", "Edition"])
def test_rows_agree_with_the_runtime_on_damaged_records(kinds, name):
    cls, rng, payloads = kinds(name), random.Random(name), []
    for _ in range(100):
        clean = wire(fill(rng, cls())) or b"\x08\x01"
        for _ in range(5):
            damaged = bytearray(clean)
            damaged[rng.randrange(len(clean))] ^= 1 << rng.randrange(8)
            payloads.append(bytes(damaged))
        payloads += [clean, clean[: rng.randrange(len(clean))]]
    expected = [row for row, payload in enumerate(payloads) if has_unknown(cls, payload)]
    assert len(expected) > 20
    assert UnknownFields(cls).rows(block_of(payloads)) == expected


@pytest.mark.parametrize(
    ("payload", "unknown"),
    [
        ("0801 1801 a20601 61", False),  # a known extension
        ("b80601", True),  # an unknown one
        ("0d01000000", True),  # the wrong wire type
        ("1807", True),  # not in the closed enum
        ("2a020107", True),
        ("3204 0801 1007", True),
        ("3b 4001 3c", False),
        ("3b 7801 3c", True),  # inside a group
        ("4a04 4a02 7801", True),
    ],
)
def test_each_way_to_be_unknown(kinds, payload, unknown):
    rows = UnknownFields(kinds("Legacy")).rows(block_of([bytes.fromhex(payload)]))
    assert rows == [0] * unknown


def test_refusal_names_the_field_and_the_likely_type():
    block, faults = block_of([EXAMPLE, SEQUENCE, EXAMPLE], first=5), Faults()
    with pytest.raises(DecodeError, match=r"record 6.*number 2 in Example.*SequenceExample"):
        UnknownFields(Example).refuse(block, raise_error)
    assert list(UnknownFields(Example).refuse(block, faults).origin.indices) == [5, 7]
    assert len(faults) == 1


def test_share():
    assert UnknownFields(Example).share(block_of([EXAMPLE])) == 0
    assert UnknownFields(Example).share(block_of([])) == 0
    assert UnknownFields(Example).share(block_of([EVENT])) == 1
    assert UnknownFields(XStatMetadata).share(block_of([b"\x08\x01\x78\x01"])) == 0.5


@pytest.mark.parametrize(
    ("payloads", "expected"),
    [
        ([b"", EXAMPLE], Example),
        ([EXAMPLE, SEQUENCE], SequenceExample),
        ([wire(Event(file_version="brain.Event:2"))], Event),
        ([EVENT], Event),
        ([], None),
        ([b"", b"\x0a\x00"], None),
        ([b"\x10\x05"], None),
        ([EXAMPLE, EVENT], None),
        ([EXAMPLE, b"\xff"], None),
    ],
)
def test_guess_type(payloads, expected):
    assert guess_type(payloads) is expected


@pytest.mark.parametrize(
    ("payload", "view"),
    [
        (b"", {}),
        (EVENT, {"1": 1.5, "5": {"1": {"1": "loss"}}}),
        (bytes.fromhex("0801 08ffffffffffffffffff01"), {"1": [1, -1]}),
        (bytes.fromhex("0dcdcccc3d 1507000000 1b08011c"), {"1": 0.1, "2": 7, "3": {"1": 1}}),
        (b"\x0a\x00\x12\x01\xff\x1a\x02hi", {"1": "", "2": {"base64": "/w=="}, "3": "hi"}),
        (b"\x0a\x2a\x0a\x28" + b"x" * 40, {"1": {"1": "x" * 40}}),
        (b"one line\n", {"text": "one line\n"}),
        (b"\0\0\0\0", {"base64": "AAAAAA=="}),
    ],
)
def test_dump_fields(payload, view):
    assert dump_fields(payload) == view
