import io
import random

import pbstream
from pbstream.core.block import Block
from pbstream.formats.riegeli.writing import ChunkWriter, Packer

BLOCK = 1 << 16


def some_records(count, longest=200, seed=0):
    rng = random.Random(seed)
    return [b"%d:" % n + rng.randbytes(rng.randrange(longest)) for n in range(count)]


def riegeli(groups, level=None):
    """A file with a chunk for each group of records, and where each chunk begins and ends."""
    file = io.BytesIO()
    writer = ChunkWriter(file)
    edges = [writer.offset]
    for block in map(Block.of, groups):
        writer.write_simple(Packer(level).simple(block), block)
        edges.append(writer.offset)
    return file.getvalue(), edges


def forged(kind, body, count, size):
    """A file of one chunk with right hashes, whatever is in it."""
    file = io.BytesIO()
    ChunkWriter(file).write(ord(kind), [body], [count], [size])
    return file.getvalue()


def salvage(source, **options):
    errors = []
    source = io.BytesIO(source) if isinstance(source, bytes) else source
    return list(pbstream.read(source, on_error=errors.append, **options)), errors
