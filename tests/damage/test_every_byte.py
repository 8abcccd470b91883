"""Small files of each kind, cut at every offset and with every byte flipped."""

from itertools import accumulate

import pytest
from google.protobuf.wrappers_pb2 import BytesValue

from pbstream import TruncatedError
from tests.formats.support import (
    CODECS,
    COMPRESS,
    COMPRESSIONS,
    FRAMINGS,
    Trickle,
    flipped,
    skipping,
    until_error,
    wrapped,
)
from tests.wire import FRAMERS, T, framed

PLAIN = [wrapped(b"first"), b"", wrapped(b"third " * 22), wrapped(b"4"), wrapped(b"the last")]
NESTED = [T(b"in 1", b"in 2"), b"plain", wrapped(T(T(b"deep"))), T(b"in 3")[:-2], T(b"in 4")]
FLIPS = (0x01, 0x80, 0xFF)


def edges_of(records, framing="tfrecord"):
    return [0, *accumulate(len(FRAMERS[framing](record)) for record in records)]


def assert_every_byte_is_accounted_for(found, errors, framing, size):
    spans = [(at.offset, at.offset + len(FRAMERS[framing](record))) for at, record in found]
    spans += [(error.offset, size if error.end is None else error.end) for error in errors]
    starts, ends = zip(*sorted(spans), strict=True)
    assert (*starts, size) == (0, *ends)


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize(
    ("framing", "records"), [*((name, PLAIN) for name in FRAMINGS), ("tfrecord", NESTED)]
)
def test_cuts(framing, records, compression):
    data = COMPRESS[compression](framed(records, framing))
    edges = edges_of(records, framing)
    for cut in range(1, len(data)):
        found, error = until_error(data[:cut], framing=framing, compression=compression)
        assert found == records[: len(found)]
        if compression == "none":
            assert len(found) == sum(edge <= cut for edge in edges) - 1
        if compression == "none" and cut in edges:
            assert error is None
        else:
            assert (type(error), error.offset) == (TruncatedError, edges[len(found)])
        detected, errors = skipping(data[:cut])
        if framing == "fixed32be" and not detected and errors:
            continue  # with an empty record, it can be either
        assert (detected, len(errors)) == (found, int(error is not None)), cut


@pytest.mark.kernel
@pytest.mark.parametrize("records", [PLAIN, NESTED], ids=["plain", "nested"])
@pytest.mark.parametrize("bits", FLIPS)
def test_a_flip_in_plain_tfrecord_costs_exactly_one_record(records, bits):
    data, edges = T(*records), edges_of(records)
    for at in range(len(data)):
        row = sum(edge <= at for edge in edges) - 1
        found, [error] = skipping(flipped(data, at, bits), with_position=True)
        assert [record for _, record in found] == records[:row] + records[row + 1 :]
        assert [position.index for position, _ in found] == [n for n in range(5) if n != row]
        assert (error.index, error.offset, error.end) == (row, edges[row], edges[row + 1])


@pytest.mark.parametrize("records", [PLAIN, NESTED], ids=["plain", "nested"])
@pytest.mark.parametrize("codec", CODECS)
def test_a_flip_in_compressed_tfrecord_never_gives_a_wrong_record(codec, records):
    data = COMPRESS[codec](T(*records))
    for at in range(len(data)):
        for bits in FLIPS:
            damaged = flipped(data, at, bits)
            found, error = until_error(damaged)
            assert found == records[: len(found)]
            assert error or found == records
            for source in damaged, Trickle(damaged, 9):
                saved, errors = skipping(source)
                assert saved[: len(found)] == found
                # Not a subsequence: a wrong back-reference can repeat a whole frame.
                assert set(saved) <= set(records), (at, bits)
                assert bool(errors) == bool(error)


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("framing", FRAMINGS[1:])
def test_a_flip_without_checksums_gives_only_our_errors(framing, compression):
    data = COMPRESS[compression](framed(PLAIN, framing))
    messages = [BytesValue.FromString(record) for record in PLAIN]
    for at in range(len(data)):
        for bits in FLIPS:
            for options in {}, {"framing": framing, "compression": compression}:
                found, errors = skipping(flipped(data, at, bits), BytesValue, **options)
                assert errors or found == messages or compression == "none"


@pytest.mark.parametrize("framing", FRAMINGS)
def test_records_and_losses_account_for_every_byte(framing):
    data = framed(PLAIN, framing)
    for at in range(len(data)):
        for damaged in (
            flipped(data, at),
            data[: at + 1],
            data[:at] + data[at + 3 :],
            data[:at] + b"\x91rubbish" + data[at:],
            data[:at] + b"\xee" * 20 + data[at + 20 :],
        ):
            if framing == "delimited" and b"\x80\x00" in damaged:
                continue  # a padded length is longer than the one we would compute
            options = {"framing": framing, "compression": "none", "with_position": True}
            found, errors = skipping(damaged, **options)
            assert_every_byte_is_accounted_for(found, errors, framing, len(damaged))
            assert framing != "tfrecord" or all(record in PLAIN for _, record in found)


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_a_bare_message(compression):
    message = wrapped(b"one message " * 5)
    data = COMPRESS[compression](message)
    for at in range(1, len(data)):
        found, error = until_error(data[:at], BytesValue, framing="single")
        assert error
        found, error = until_error(flipped(data, at), BytesValue, framing="single")
        assert error or compression == "none" or found == [BytesValue.FromString(message)]
