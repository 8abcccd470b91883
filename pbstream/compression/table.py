"""Tables of restart points, and the one that a gzip or zstd file of ours ends with.

A file's own table is wrapped so that other readers pass over it. It has a row for each segment and
a footer, all little-endian. It is believed only if the footer gives the file's true size, and its
checksum fits the rows, the header and the trailer. Each segment is checked when it is read.
"""

from __future__ import annotations

import struct
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import TypeAlias

from crc32c import crc32c

from pbstream.compression.base import Codec, Segment
from pbstream.storage.inputs import Input

ReadAt: TypeAlias = Callable[[int, int], bytes]
"""Gives the stored bytes between two offsets."""

ROW = struct.Struct("<4I")  # records, size, stored size, checksum of the stored bytes
# The framing, the number of rows, where the table starts, the trailer's size, and a checksum.
FOOTER = struct.Struct("<12sIQBI")
MAGIC = b"PbT1"  # follows the footer's own checksum
SEALED_FOOTER_SIZE = FOOTER.size + 4 + len(MAGIC)
TAIL_SIZE = 4 << 10
# No segment has so many, as none with several records is this long. A count costs `Dataset` memory.
MOST_SEGMENT_RECORDS = 1 << 20


@dataclass(frozen=True, eq=False)
class Table:
    """Some adjoining segments of a file. Each array but `checksums` ends with the last one's end.

    Attributes:
        framing: The framing under which the records were counted.
        stored, plain: Where each segment starts, before and after decompression.
        keys, rows: The offset and number of the first record that starts there or later.
        checksums: The CRC-32C of each one's stored bytes.
        home, seeds: For a table in a file of its own, that file, and where each seed starts in it.
    """

    framing: str
    stored: array[int]
    plain: array[int]
    keys: array[int]
    rows: array[int]
    checksums: array[int]
    seeds: array[int] | None = None
    home: Input | None = None

    def __len__(self) -> int:
        return len(self.checksums)

    def segment_of(self, key: int) -> int:
        """The segment from whose first record `key` is reached soonest."""
        return max(bisect_right(self.keys, key) - 1, 0)

    def row_at(self, key: int) -> int | None:
        """How many records come before `key`, if it is a segment's first record or the end."""
        segment = self.segment_of(key)
        return self.rows[segment] if self.keys[segment] == key else None

    def segment_after(self, stop: int | None) -> int:
        """The first segment that no record which starts before `stop` reaches into."""
        following = len(self) if stop is None else min(bisect_left(self.keys, stop), len(self))
        return min(bisect_left(self.plain, self.keys[following]), len(self))

    def between(self, start: int, stop: int) -> Table:
        """The part that the records from `start` up to `stop` need. A split carries only that."""
        first = self.segment_of(start)
        last = max(self.segment_after(stop), first)
        edges = slice(first, last + 1)
        return replace(
            self,
            stored=self.stored[edges],
            plain=self.plain[edges],
            keys=self.keys[edges],
            rows=self.rows[edges],
            checksums=self.checksums[first:last],
            seeds=self.seeds and self.seeds[edges],
        )


def table_for(codec: Codec, segments: Sequence[Segment], trailer: bytes, framing: str) -> bytes:
    """What follows the trailer of a file of these segments."""
    rows = b"".join(
        ROW.pack(each.records, each.size, each.stored_size, each.stored_checksum)
        for each in segments
    )
    start = len(codec.header) + sum(each.stored_size for each in segments) + len(trailer)
    checksum = crc32c(codec.header + trailer + rows)
    footer = FOOTER.pack(framing.encode(), len(segments), start, len(trailer), checksum)
    return codec.wrap(rows + footer + crc32c(footer).to_bytes(4, "little") + MAGIC)


def own_table(codec: Codec, read_at: ReadAt, size: int) -> Table | None:
    """The table at the end of a file of `size` bytes, if it has one that is true of all of it."""
    if not codec.keeps_table:
        return None
    tail = read_at(max(size - TAIL_SIZE, 0), size)
    end = tail.rfind(MAGIC, -SEALED_FOOTER_SIZE) + len(MAGIC)
    if end < SEALED_FOOTER_SIZE:
        return None
    sealed = tail[end - SEALED_FOOTER_SIZE : end]
    footer = sealed[: FOOTER.size]
    framing, count, start, trailer_size, checksum = FOOTER.unpack(footer)
    if sealed[FOOTER.size : -len(MAGIC)] != crc32c(footer).to_bytes(4, "little"):
        return None
    # Wrapping adds little. So after `cat`, this spares reading all but the last file.
    if not (trailer_size <= start and 0 < size - start - count * ROW.size <= TAIL_SIZE + count):
        return None
    wanted = size - start + trailer_size
    ending = tail[-wanted:] if wanted <= len(tail) else read_at(size - wanted, size)
    trailer, payload = ending[:trailer_size], codec.unwrap(ending[trailer_size:])
    rows = payload[:-SEALED_FOOTER_SIZE]
    if len(rows) != count * ROW.size or codec.wrap(rows + sealed) != ending[trailer_size:]:
        return None
    if crc32c(read_at(0, len(codec.header)) + trailer + rows) != checksum:
        return None
    values = struct.unpack(f"<{4 * count}I", rows)
    numbers, plain = (array("q", accumulate(values[at::4], initial=0)) for at in (0, 1))
    stored = array("q", accumulate(values[2::4], initial=len(codec.header)))
    has_empty_segment = 0 in values[0::4] or 0 in values[1::4]
    if stored[-1] + trailer_size != start or numbers[-1] > plain[-1] or has_empty_segment:
        return None
    if max(values[0::4], default=0) > MOST_SEGMENT_RECORDS:
        return None
    name = framing.rstrip(b"\0").decode("latin-1")
    return Table(name, stored, plain, plain, numbers, array("q", values[3::4]))
