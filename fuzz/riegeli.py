"""Fuzz the readers of Riegeli and ArrayRecord.

    python -m fuzz.riegeli -max_total_time=600

Random bytes never pass a hash. So an input is the body of a chunk or the records of a footer,
which are given right hashes, or else a list of edits to a sound file.
"""

import io
import random
import struct
import sys
from array import array
from contextlib import suppress

import atheris

with atheris.instrument_imports(include=["pbstream.formats.riegeli"]):
    import pbstream
    from pbstream.core.block import Block
    from pbstream.formats.base import Split
    from pbstream.formats.options import ReadOptions
    from pbstream.formats.riegeli import footer, metadata
    from pbstream.formats.riegeli.directory import ChunkDirectory
    from pbstream.formats.riegeli.reading import SplitReader
    from pbstream.formats.riegeli.walking import ChunkFile
    from pbstream.formats.riegeli.writing import ChunkWriter, Packer
    from pbstream.storage.inputs import Input
    from tests.formats.riegeli.support import forged, some_records

HEAD = struct.Struct("<BBH")  # what to do, a count of records, and their size
RECORDS = some_records(40, 4000)
# Two records of a nested message, a string and varints, by a machine of seven states.
MACHINE = bytes([1, 2, 8, 4, 4, 7, 14, 18, 8, 8, 2, 3, 0, 8, 9, 10, 11, 12, 0, 7, 1, 15, 0, 1, 0])
TRANSPOSED = bytes([0, len(MACHINE)]) + MACHINE + b"\1a\1b\1\2\3\4" + b"\0"


def written(framing):
    file = io.BytesIO()
    pbstream.write(file, RECORDS, framing=framing, compression="none")
    return file.getvalue()


SOUND = [written("riegeli"), written("array_record")]


def with_footer(entries):
    """An ArrayRecord file of three records, and a footer of these."""
    writer = ChunkWriter(file := io.BytesIO())
    for block in (Block.of([record[:9]]) for record in RECORDS[:3]):
        writer.write_simple(Packer(None).simple(block), block)
    for block in entries, footer.postscript_records(writer.offset):
        writer.write_simple(Packer(None).simple(block), block)
        writer.pad()
    return file.getvalue()


def read_every_way(data, cut):
    """The records in order. Two splits, and random access where it succeeds, give the same."""
    file = ChunkFile(io.BytesIO(data), "file", len(data))
    whole, options = Split(Input("file")), ReadOptions()

    def records(split):
        items = SplitReader(file, split, options, False).items(recover=True)
        return [each for item in items if isinstance(item, Block) for each in item.payloads()]

    found, cut = records(whole), cut % (len(data) + 1)
    halves = records(whole._replace(stop=cut)) + records(whole._replace(start=cut, index=None))
    assert not cut or halves == found
    with suppress(pbstream.RecordError):
        metadata.stored_type(file)
    with suppress(pbstream.RecordError):
        directory = ChunkDirectory(file, whole, options, False)
        for row in range(len(directory.edges) - 1)[:3]:
            one = directory.fetch(lambda size, offset: data[offset : offset + size], row)
            assert (one if isinstance(one, bytes) else one[1].payload(row - one[0])) in found
    return found


def test_one_input(data):
    if len(data) < HEAD.size:
        return
    (mode, count, size), rest = HEAD.unpack_from(data), data[HEAD.size :]
    if mode % 8 == 1:
        found = read_every_way(with_footer(Block.of(rest.split(b"\xfe"))), size)
        assert found[:3] == [record[:9] for record in RECORDS[:3]]
        return
    if mode % 8 < 7:
        read_every_way(forged("r-ttttm"[mode % 8], rest, count, size), size)
        return
    edited = bytearray(SOUND[count % 2])
    for at, value in struct.iter_unpack("<IB", rest[: min(len(rest) // 5, 8) * 5]):
        edited[at % len(edited)] = value
    assert set(read_every_way(bytes(edited[: len(edited) - size]), size * 3)) <= set(RECORDS)


def sound_input(rng):
    packer = Packer(rng.choice([None, 1]))
    block = Block.of(some_records(rng.randrange(1, 5), 9, rng.random()))
    listed = footer.footer_records(array("q", [64, 116, 168]), array("q", [9] * 3), "group_size:1")
    message = metadata.describe(pbstream.protos.Example)[: rng.choice([20, 9999])]
    return rng.choice(
        [
            HEAD.pack(0, len(block), block.payload_size) + packer.simple(block),
            HEAD.pack(0, len(listed), listed.payload_size) + Packer(None).simple(listed),
            HEAD.pack(1, 0, 0) + b"\xfe".join(listed.payloads()),
            HEAD.pack(2, 2, 20) + TRANSPOSED,
            HEAD.pack(6, 0, len(message)) + packer.metadata(message),
        ]
    )


def mutate(data, max_size, seed):
    rng = random.Random(seed)
    return atheris.Mutate(sound_input(rng)[:max_size] if rng.random() < 0.3 else data, max_size)


if __name__ == "__main__":
    assert len(read_every_way(forged("t", TRANSPOSED, 2, 20), 0)) == 2
    atheris.Setup([*sys.argv, "-len_control=0"], test_one_input, custom_mutator=mutate)
    atheris.Fuzz()
