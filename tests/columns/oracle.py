"""Compares the decoder with the protobuf runtime on any bytes. The fuzzer uses it too."""

from pbstream.columns.decode.decoder import Decoder
from pbstream.core.block import Block
from pbstream.messages.descriptors import FEATURE_LISTS
from tests.columns import generate


def decode(decoder, payloads):
    """The batch, and the errors by row."""
    errors = {}

    def report(error, payload):
        assert payload == payloads[error.index]
        assert error.index > max(errors, default=-1)
        errors[error.index] = error

    batch, kept = decoder.decode(Block.of(payloads), report)
    assert kept.payloads() == [each for row, each in enumerate(payloads) if row not in errors]
    assert len(batch) == len(kept)
    return batch, errors


def check_messages(decoder, message_type, payloads, *, is_projected=False):
    """A projection need not notice damage in what it passes over."""
    batch, errors = decode(decoder, payloads)
    rows = iter(generate.rows_of(batch))
    for number, payload in enumerate(payloads):
        row = None if number in errors else next(rows)
        source = generate.parsed(message_type, payload)
        if source is None and is_projected:
            continue
        try:
            expected = source and generate.message_row(source, batch.schema)
        except generate.NoColumnHolds:
            expected = None
        assert expected == row, (payload.hex(), errors.get(number))
    return errors


def check_examples(message_type, payloads):
    batch, errors = decode(Decoder(message_type, mixed_kinds=True, drop_unknown=True), payloads)
    rows = iter(generate.rows_of(batch))
    names = set(batch.schema.names)
    if FEATURE_LISTS in names:
        names.update(f"{FEATURE_LISTS}.{field.name}" for field in batch[FEATURE_LISTS].type)
    for number, payload in enumerate(payloads):
        source = generate.parsed(message_type, payload)
        assert (source is None) == (number in errors), (payload.hex(), errors.get(number))
        if source is not None:
            assert generate.feature_names(source) <= names
            assert generate.example_row(source, batch.schema) == next(rows), payload.hex()
    return errors
