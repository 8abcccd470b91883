"""Small files whose records say which they are."""

import gzip
import random

import pbstream
from pbstream.storage.disk import LocalFileSystem
from tests.wire import framed, varint


def payloads(count, first=0, longest=40):
    """Distinct, well-formed messages of varied lengths."""
    rng = random.Random(first)
    bodies = (b"%d:" % (first + n) + b"x" * rng.randrange(longest) for n in range(count))
    return [b"\n" + varint(len(body)) + body for body in bodies]


def put(path, records, framing="tfrecord", compressed=False):
    data = framed(records, framing)
    path.write_bytes(gzip.compress(data) if compressed else data)
    return str(path)


def put_examples(path, ids):
    rows = ({"id": n, "x": [n / 2, 1.0], "tags": [n] * (n % 3 + 1), "name": f"n{n}"} for n in ids)
    pbstream.write(path, map(pbstream.example, rows))
    return str(path)


def flip(path, offset):
    with open(path, "r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1]))


def shares(source, count, *arguments, **options):
    return [
        list(pbstream.read(source, *arguments, shard=(index, count), **options))
        for index in range(count)
    ]


def joined(lists):
    return [item for each in lists for item in each]


def watch_reads(monkeypatch, path):
    """A list that gets the size of each read of the file at `path`."""
    sizes, real = [], LocalFileSystem.open_entry

    class Watched:
        def __init__(self, file):
            self.file, self.seek, self.tell, self.fileno = file, file.seek, file.tell, file.fileno

        def read(self, size=-1):
            data = self.file.read(size)
            sizes.append(len(data))
            return data

        def __enter__(self):
            return self

        def __exit__(self, *exception):
            self.file.close()

    def opened(self, entry):
        return Watched(real(self, entry)) if entry.path == path else real(self, entry)

    monkeypatch.setattr(LocalFileSystem, "open_entry", opened)
    return sizes


def read_with(source, **options):
    """The records, under options that users cannot reach."""
    return joined(block.payloads() for block in pbstream.Scan.of(source, None, options).blocks())
