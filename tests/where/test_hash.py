import math
import random
import struct
from collections import Counter

import numpy as np
import pytest

from pbstream.core.errors import Error, raise_error
from pbstream.where import Where, stable_hash
from tests.where.support import block_of, example, outcomes

try:
    from compression import zstd
except ImportError:
    from backports import zstd

pytestmark = pytest.mark.kernel


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (b"", 0xEF46DB3751D8E999 % 2**63),
        ("a", 0xD24EC4F1A98C6E5B % 2**63),
        ("abc", 0x44BC2CF5AD770999),
        (0, 3803688792395291579),
        (42, 3843400549304189779),
        (-1, 419176360057226953),
        (0.5, 5245389620263901762),
        ([1, 2, 3], 6605353433906171990),
    ],
)
def test_values_never_change(value, expected):
    assert stable_hash(value) == expected


def test_it_is_xxh64():
    """A zstd frame ends with the low 32 bits of its content's XXH64."""
    rng = random.Random(1)
    for size in range(130):
        data = rng.randbytes(size)
        frame = zstd.compress(data, options={zstd.CompressionParameter.checksum_flag: 1})
        assert stable_hash(data) % 2**32 == int.from_bytes(frame[-4:], "little")


@pytest.mark.parametrize(
    "equals",
    [
        (3, 3.0, np.float32(3), np.int8(3), [3], struct.pack("<q", 3)),
        (0, -0.0, False),
        (-(2**63), -(2.0**63)),
        (2**63, 2.0**63),
        (-5, -5.0, struct.pack("<q", -5)),
        (2.0**64, struct.pack("<d", 2.0**64)),
        (math.nan, -math.nan),
        ("é", "é".encode(), bytearray("é".encode())),
        ([1, "a"], struct.pack("<2q", stable_hash(1), stable_hash("a"))),
    ],
)
def test_equal_values_hash_alike(equals):
    assert len({stable_hash(value) for value in equals}) == 1


@pytest.mark.parametrize("value", [None, [], 2**64, -(2**63) - 1, {1: 2}])
def test_what_has_no_hash_is_refused(value):
    with pytest.raises(Error, match="stable_hash takes"):
        stable_hash(value)


@pytest.mark.parametrize("value", [7, -7, 0.5, 2.0, b"", b"x" * 50, [1, 2, 3], [b"a", b"bc"]])
def test_the_expression_agrees(value):
    messages = [example(x=[9, 9]), example(x=value), example(x=[]), example()]
    assert outcomes(f"hash(x) == {stable_hash(value)}", messages) == [False, True, None, None]
    salted = f"hash(x, 'salt') == {stable_hash([value, 'salt'])}"
    assert outcomes(salted, messages) == [False, True, None, None]


def test_ids_in_a_pattern_are_spread_evenly():
    buckets = Counter(stable_hash(step * 1000) % 10 for step in range(2000))
    assert all(150 < count < 250 for count in buckets.values()) and len(buckets) == 10
    messages = [example(id=step * 1000) for step in range(200)]
    kept = Where("hash(id) % 10 < 8", type(messages[0])).apply(block_of(messages), raise_error)
    assert len(kept.block) == sum(stable_hash(step * 1000) % 10 < 8 for step in range(200))
