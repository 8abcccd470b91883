"""Fuzz the framing core, decompression and detection.

    python -m fuzz.framing -max_total_time=600

The first three bytes of an input choose the options and the chunk size; the rest is a file. Without
compiled kernels the fuzzer sees their branches too, and every index is checked.
"""

import io
import random
import sys

import atheris

with atheris.instrument_imports(include=["pbstream"]):
    import pbstream.api.reader
    import pbstream.api.single_kernel
    from pbstream.compression.registry import CODECS
    from pbstream.compression.segments import Compressor
    from tests.formats.support import COMPRESS, FRAMINGS, MORE_CODECS, Trickle, raw_blocks, wrapped
    from tests.wire import T, framed

LIMIT = 1 << 16
COMPRESSORS = [
    bytes,
    *COMPRESS.values(),
    *MORE_CODECS.values(),
    lambda data: raw_blocks(data, "snappy", 99),
]


def outcome(source, **options):
    errors = []
    reader = pbstream.read(source, with_position=True, on_error=errors.append, **options)
    return [(position.offset, record) for position, record in reader], errors


def check_plain(data, framing, records, errors):
    """Each byte is in one record or one loss, and a TFRecord is really there."""
    losses = [(error.offset, len(data) if error.end is None else error.end) for error in errors]
    if framing == "tfrecord":
        assert all(data.startswith(T(record), offset) for offset, record in records)
        spans = [(offset, offset + len(record) + 16) for offset, record in records]
        starts, ends = zip((0, 0), *sorted(spans + losses), strict=True)
        assert (*starts, len(data)) == (0, *ends)

    stream, singly = io.BytesIO(data), []
    try:
        while (
            one := pbstream.read_one(stream, framing=framing, max_record_size=LIMIT)
        ) is not None:
            singly.append(one)
    except pbstream.RecordError as error:
        assert error.offset == errors[0].offset
    else:
        assert not errors
    assert singly == [record for _, record in records[: len(singly)]]


def test_one_input(data):
    if len(data) < 3:
        return
    framing = [None, None, "single", *FRAMINGS][data[0] % (3 + len(FRAMINGS))]
    compression = [None, None, "none", *CODECS][data[1] % (3 + len(CODECS))]
    step, data = data[2] + 1, data[3:]
    options = {"framing": framing, "compression": compression, "max_record_size": LIMIT}
    records, errors = outcome(io.BytesIO(data), **options)
    chunked, chunked_errors = outcome(Trickle(data, step), **options)
    assert bool(errors) == bool(chunked_errors)
    assert records == chunked or (errors and compression != "none")
    # Under fixed32be, payloads that are zstd frames come out unpacked.
    if compression == "none" and framing in FRAMINGS and b"\x28\xb5\x2f\xfd" not in data:
        check_plain(data, framing, records, errors)


def valid_file(rng):
    def payload():
        some = rng.randbytes(rng.choice([0, 1, 9, 130]))
        return rng.choice([some, wrapped(some), wrapped(some), T(some), COMPRESS["zstd"](some)])

    data = framed([payload() for _ in range(rng.randrange(6))], rng.choice(["tfrecord", *FRAMINGS]))
    if rng.random() < 0.2:
        compressor = Compressor(rng.choice(list(CODECS)))
        [(stored, segment)] = compressor.compress([(data or b"\0", 1)])
        return compressor.codec.header + stored * 2 + compressor.ending([segment] * 2, "tfrecord")
    cut, compress = rng.randint(0, len(data)), rng.choice(COMPRESSORS)
    return rng.choice([compress(data), compress(data[:cut]) + compress(data[cut:])])


def mutate(data, max_size, seed):
    """Random bytes never pass a checksum, so start from a valid file now and then."""
    rng = random.Random(seed)
    if rng.random() < 0.3:
        data = (rng.randbytes(3) + valid_file(rng))[:max_size]
    return atheris.Mutate(data, max_size)


if __name__ == "__main__":
    atheris.Setup([*sys.argv, "-len_control=0"], test_one_input, custom_mutator=mutate)
    atheris.Fuzz()
