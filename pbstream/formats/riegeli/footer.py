"""What ArrayRecord adds to Riegeli: a footer that lists the chunks, and a postscript that finds it.

Both are chunks of records, and each is followed by padding up to the next block.
"""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from typing import NamedTuple

from pbstream.core.block import Block
from pbstream.formats.riegeli.decoding import Run
from pbstream.formats.riegeli.layout_inline import BEGIN, BLOCK, COUNT, END, KIND, PADDING, WIDTH
from pbstream.formats.riegeli.notes_kernel import field, fields_of, read_entries, write_entries
from pbstream.formats.riegeli.walking import ChunkFile

MAGIC = field(2, 0x71930E704FDAE05E)
COPIES = 3  # of the postscript
VERSION = field(1, 1)


class Footer(NamedTuple):
    """Each chunk's offset and count of records."""

    offsets: array[int]
    counts: array[int]

    @classmethod
    def of(cls, block: Block | None) -> Footer | None:
        """None unless the records are a footer that agrees with itself."""
        try:
            if not block or not (found := fields_of(block.payload(0), 1, bytes)):
                return None
            version, chunks, records = (sum(fields_of(found[0], at, int)) for at in (1, 2, 3))
            if (version, chunks) != (1, len(block) - 1):
                return None
            if not chunks and b"group_size:" not in found[0]:  # too like any small message
                return None
            footer = cls(*read_entries(block.data, block.starts[1:], block.ends[1:]))
        except ValueError:
            return None
        return footer if sum(footer.counts) == records else None


def footer_records(offsets: array[int], sizes: array[int], options: str) -> Block:
    """The footer of a file with one record, of these sizes, in each chunk."""
    counts = field(2, len(sizes)) + field(3, len(sizes))
    entries, edges = write_entries(offsets, sizes)
    summary = Block.of([field(1, VERSION + counts + field(4, options.encode()))])
    return Block.joined([summary, Block(entries, edges[:-1], edges[1:])])


def postscript_records(footer_offset: int) -> Block:
    return Block.of([field(1, footer_offset) + MAGIC] * COPIES)


def stated_offset(file: ChunkFile) -> int | None:
    """The footer's offset, according to the postscript in the last block."""
    if file.size % BLOCK or file.size < 2 * BLOCK:
        return None
    return _offset_in(file.chunk(file.size - BLOCK, BLOCK))


def footer_offset(file: ChunkFile) -> int | None:
    """The stated offset, if the chunk there leads up to the postscript. After `cat` it does not."""
    offset = stated_offset(file)
    return offset if offset is not None and _after(file, offset) == file.size - BLOCK else None


def follows_unfinished(file: ChunkFile, at: int) -> bool:
    """Whether a footer is at `at`, and its file was joined to one that has no postscript."""
    offset = _offset_in(file.chunk(end, BLOCK)) if (end := _after(file, at)) else None
    if offset is None or offset >= at:
        return False
    return stated_offset(file._replace(size=at - offset)) is None


def _after(file: ChunkFile, at: int) -> int | None:
    """Where the chunk at `at` ends, with its padding."""
    if not (chunk := file.header(at)):
        return None
    padding = file.header(chunk[END])
    return padding[END] if padding and padding[KIND] == PADDING else chunk[END]


def without_footers(run: Run) -> Iterator[Run | int]:
    """The run in pieces, and the offset of each footer or postscript, found by its content."""
    table, block = run
    first = first_row = row = 0
    for at in range(0, len(table), WIDTH):
        count, start = table[at + COUNT], block.starts[row]
        may_be_postscript = count == COPIES and table[at + BEGIN] % BLOCK == 0
        is_ours = may_be_postscript and _offset_in(block.take(slice(row, row + count))) is not None
        if not is_ours and block.data.find(VERSION, start + 2, start + 5) >= 0:
            is_ours = Footer.of(block.take(slice(row, row + count))) is not None
        row += count
        if is_ours:
            if first < at:
                yield Run(table[first:at], block.take(slice(first_row, row - count)))
            yield table[at + BEGIN]
            first, first_row = at + WIDTH, row
    if first < len(table):
        yield Run(table[first:], block.take(slice(first_row, None))) if first else run


def _offset_in(postscript: Block | None) -> int | None:
    copies = postscript.payloads() if postscript and len(postscript) == COPIES else []
    if len(set(copies)) != 1 or not copies[0].endswith(MAGIC):
        return None
    try:
        return int(sum(fields_of(copies[0], 1, int)))
    except ValueError:
        return None
