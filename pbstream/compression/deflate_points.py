"""Restart points in other programs' gzip and zlib files, which `indexed_gzip` finds.

Such a point is the start of a deflate block. It needs the 32 KiB of output before it, and it can
lie inside a byte.
"""

from __future__ import annotations

import io
import struct
import tempfile
from collections.abc import Iterator
from typing import BinaryIO

from pbstream.compression.base import Restart
from pbstream.core.errors import Error

# The library's exported index: a header, the points, and the history of each point that has one.
HEADER = struct.Struct("<5sBBQQIII")
POINT = struct.Struct("<QQBB")
GZIP_TRAILER_SIZE = 8

# Deflate blocks without output, as bits in the order in which they are read.
EMPTY_FIXED = "010" + "0" * 7
EMPTY_DYNAMIC = "".join(
    (
        "001",  # not the last block; codes of its own
        "00000" + "10000" + "1111",  # 257 literal codes, 2 distance codes, 19 lengths of lengths
        "000" * 2 + "100" + "000" * 14 + "100" + "000",  # one bit each for "zeros" and "length 1"
        "0" + "11111111" + "10101011" + "0" + "00",  # literal 0; 138 and 117 zeros; end; distances
        "1",  # the end of the block
    )
)


def find_points(file: BinaryIO, spacing: int, trailer_size: int) -> Iterator[Restart]:
    import indexed_gzip

    # The library expects gzip's trailer after any stream. The checksums were verified before.
    padded = _Padded(file, GZIP_TRAILER_SIZE - trailer_size)
    with tempfile.TemporaryDirectory() as folder:
        with indexed_gzip.IndexedGzipFile(
            fileobj=padded, spacing=spacing, skip_crc_check=True
        ) as indexer:
            try:
                indexer.build_full_index()
            except indexed_gzip.ZranError as failure:
                if padded.failure:
                    raise padded.failure from None
                raise Error(f"no restart points can be found in it ({failure})") from None
            indexer.export_index(f"{folder}/index")
        with open(f"{folder}/index", "rb") as exported:
            *_, size, _, history_size, count = HEADER.unpack(exported.read(HEADER.size))
            due = spacing
            for stored, plain, bits, has_history in POINT.iter_unpack(
                exported.read(count * POINT.size)
            ):
                history = exported.read(history_size) if has_history else b""
                if due <= plain < size:
                    file.seek(stored - 1)
                    yield Restart(stored, plain, bytes([bits]) + file.read(1) + history)
                    due = plain + spacing


def lead_in(bits: int, byte: int, history: bytes) -> bytes:
    """Whole bytes: a block that holds `history`, empty blocks, and the last `bits` of `byte`.

    No inflater in Python can start inside a byte, and isal before 1.9 crashes on a dictionary.
    This brings one to that very bit, with that history.
    """
    blocks = EMPTY_DYNAMIC if bits % 2 else ""
    while (len(blocks) + bits) % 8:
        blocks += EMPTY_FIXED
    value = int(blocks[::-1] or "0", 2) | byte >> (8 - bits) << len(blocks)
    stored_block = struct.pack("<BHH", 0, len(history), len(history) ^ 0xFFFF) + history
    return stored_block + value.to_bytes((len(blocks) + bits) // 8, "little")


class _Padded(io.RawIOBase):
    """A file with some zero bytes after it. `failure` is an error that the library swallowed."""

    failure: Exception | None = None

    def __init__(self, file: BinaryIO, padding: int) -> None:
        file.seek(0, io.SEEK_END)
        self._file, self._size, self._position = file, file.tell(), 0
        self._end = self._size + padding

    def read(self, size: int = -1, /) -> bytes:
        stop = self._end if size < 0 else min(self._position + size, self._end)
        try:
            self._file.seek(min(self._position, self._size))
            data = self._file.read(max(min(stop, self._size) - self._position, 0))
        except Exception as failure:
            self.failure = failure
            raise
        if self._position + len(data) >= self._size:
            data = data.ljust(stop - self._position, b"\0")
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._position = offset + (0, self._position, self._end)[whence]
        return self._position

    def seekable(self) -> bool:
        return True

    def readable(self) -> bool:
        return True
