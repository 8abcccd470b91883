"""Files, streams and processes for the tests of reading and writing."""

import bz2
import gzip
import io
import lzma
import os
import subprocess
import sys
import textwrap
import zlib

from google.protobuf.wrappers_pb2 import BytesValue

import pbstream
from pbstream.compression.zstd import zstd_library
from tests.wire import FRAMERS

zstd = zstd_library()

COMPRESS = {
    "none": bytes,
    "gzip": lambda data: gzip.compress(data, mtime=0),
    "zlib": zlib.compress,
    "zstd": lambda data: zstd.compress(data, options={zstd.CompressionParameter.checksum_flag: 1}),
}
DECOMPRESS = {
    "none": bytes,
    "gzip": gzip.decompress,
    "zlib": zlib.decompress,
    "zstd": zstd.decompress,
}
MORE_CODECS = {
    "bzip2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "snappy": lambda data: hadoop(data, "snappy"),
    "lz4": lambda data: hadoop(data, "lz4_raw"),
}
FRAMINGS = list(FRAMERS)
COMPRESSIONS = list(COMPRESS)
CODECS = COMPRESSIONS[1:]


def raw_blocks(data, codec, size):
    """Blocks by another library than ours, each behind its size: TensorFlow's layout."""
    import pyarrow as pa

    blocks = (
        pa.compress(data[at : at + size], codec, asbytes=True) for at in range(0, len(data), size)
    )
    return b"".join(len(block).to_bytes(4) + block for block in blocks)


def hadoop(data, codec, size=1 << 18):
    """One group of several blocks, and the empty one that Hadoop can end with."""
    return len(data).to_bytes(4) + raw_blocks(data, codec, size) + bytes(4)


def wrapped(data):
    """A well-formed protobuf message that holds `data`."""
    return BytesValue(value=data).SerializeToString()


def numbered(count, size=0):
    return [wrapped(b"%d" % number + b"." * size) for number in range(count)]


def flipped(data, at, bits=0xFF):
    return data[:at] + bytes([data[at] ^ bits]) + data[at:][1:]


class Trickle(io.RawIOBase):
    """A stream that cannot seek, and gives at most `step` bytes at a time."""

    def __init__(self, data, step=1):
        self._data = io.BytesIO(data)
        self._step = step

    def readable(self):
        return True

    def read(self, size=-1):
        return self._data.read(min(size, self._step))


def as_source(source):
    return io.BytesIO(source) if isinstance(source, bytes) else source


def read_all(source, *arguments, **options):
    return list(pbstream.read(as_source(source), *arguments, **options))


def until_error(source, *arguments, **options):
    """The records before the first fault, and that fault or None."""
    records = []
    try:
        for record in pbstream.read(as_source(source), *arguments, **options):
            records.append(record)
    except pbstream.RecordError as error:
        return records, error
    return records, None


def skipping(source, *arguments, **options):
    """All the records that can be read, and all the faults."""
    errors = []
    return read_all(source, *arguments, on_error=errors.append, **options), errors


def written(records, **options):
    file = io.BytesIO()
    pbstream.write(file, records, **options)
    return file.getvalue()


def listing(folder):
    return sorted(os.listdir(folder))


def python(code, *arguments, **options):
    """Run `code` in a new interpreter, which must succeed, and return what it prints."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    options.setdefault("stdout", subprocess.PIPE)
    result = subprocess.run(command, stderr=subprocess.PIPE, **options)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout
