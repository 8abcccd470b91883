"""Find a compressed file's table of restart points: at its end, or beside it in `.indexes`.

A table that `pbstream index` has made is the segments' seeds, each compressed; the table's arrays;
a JSON description; and a footer with the sizes and the checksum of those two.
"""

from __future__ import annotations

import struct
from array import array
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO

from crc32c import crc32c

from pbstream.compression.inflating import stored_checksum
from pbstream.compression.registry import codec_named
from pbstream.compression.table import ReadAt, Table, own_table
from pbstream.formats import sidecars
from pbstream.formats.options import ReadOptions
from pbstream.formats.registry import suffixes_of
from pbstream.framing.names import FRAMINGS
from pbstream.storage import chunks
from pbstream.storage.download import expect
from pbstream.storage.inputs import Input

FOOTER = struct.Struct("<QQI4s")
MAGIC = b"PbR1"
COLUMNS = 6
# On a store, a file that is read whole is worth a request for its index only from this size on.
WORTH_A_REQUEST = 32 << 20
# A smaller file is counted faster by reading than by a look for its table.
WORTH_A_LOOK = 64 << 10


def table_path(name: str) -> str:
    return sidecars.beside(name, sidecars.FOLDER + "/{name}.restarts")


def reader_of(file: BinaryIO, name: str, meter: Callable[[int], None] | None = None) -> ReadAt:
    def read_at(start: int, stop: int) -> bytes:
        if meter:
            meter(stop - start)
        return chunks.read_at(file, name, stop - start, start)

    return read_at


def find_table(input: Input, file: BinaryIO, compression: str, *, enters: bool) -> Table | None:
    """A table that is true of the open file, which is left at the offset where it stood.

    Args:
        enters: Whether the file is to be entered midway.
    """
    if compression == "none" or not (input.size and input.filesystem):
        return None
    offset, read_at = file.tell(), reader_of(file, input.name)
    table = own_table(codec_named(compression), read_at, input.size)
    if table is None and (enters or input.is_local or input.size >= WORTH_A_REQUEST):
        table = _table_beside(input, file, compression, enters)
    file.seek(offset)
    return table


def counted_by_table(input: Input, options: ReadOptions) -> int | None:
    """How many records an undamaged file with a table has. Nothing is decompressed."""
    if (input.size or 0) < WORTH_A_LOOK or not input.filesystem:
        return None
    if (compression := options.compression or suffixes_of(input.name)[1]) in (None, "none"):
        return None
    with input.open() as file:
        if input.filesystem.recheck(file, input.entry) != (input.size, False):
            return None
        table = find_table(input, file, str(compression), enters=False)
        if table is None or table.framing not in FRAMINGS:
            return None
        fits = options.framing in (None, table.framing) and _is_as_tabled(input, file, table)
        return table.rows[-1] if fits else None


def _is_as_tabled(input: Input, file: BinaryIO, table: Table) -> bool:
    """Whether the stored bytes of every segment match their checksums."""
    expect(file)
    read_at = reader_of(file, input.name)
    return all(stored_checksum(table, at, read_at) == crc for at, crc in enumerate(table.checksums))


def table_ending(table: Table, compression: str, identity: str | None) -> bytes:
    """What follows the seeds in a table's own file."""
    import json

    assert table.seeds is not None
    columns = table.stored, table.plain, table.keys, table.rows, table.seeds, table.checksums
    numbers = [number for column in columns for number in column]
    body = struct.pack(f"<{len(numbers)}q", *numbers)
    body += json.dumps([table.framing, compression, identity]).encode()
    return body + FOOTER.pack(len(table), len(body), crc32c(body), MAGIC)


def _table_beside(input: Input, file: BinaryIO, compression: str, enters: bool) -> Table | None:
    """The table in `.indexes`. If the file was touched or copied since, its bytes are checked.

    That would double the cost of one whole read, which then does without the table.
    """
    assert input.filesystem is not None
    path, body = table_path(input.name), b""
    with suppress(OSError):  # a store may refuse to say whether a name exists
        if (entry := input.filesystem.entry(path)) and (entry.size or 0) > FOOTER.size:
            with (home := Input.of(input.filesystem, entry)).open() as stored:
                read_at, end = reader_of(stored, path), (entry.size or 0) - FOOTER.size
                count, size, checksum, magic = FOOTER.unpack(read_at(end, end + FOOTER.size))
                if magic == MAGIC and 8 * (COLUMNS * (count + 1) - 1) < size <= end:
                    body = read_at(end - size, end)
    if not body or crc32c(body) != checksum:
        return None
    import json

    numbers = array("q", struct.unpack_from(f"<{COLUMNS * (count + 1) - 1}q", body))
    framing, indexed_as, identity = json.loads(body[8 * len(numbers) :])
    offsets, plain, keys, rows, seeds, checksums = (
        numbers[at * (count + 1) :][: count + 1] for at in range(COLUMNS)
    )
    table = Table(framing, offsets, plain, keys, rows, checksums, seeds, home)
    if indexed_as != compression or table.stored[-1] != input.size:
        return None
    is_untouched = identity is not None and identity == sidecars.identity(input)
    return table if is_untouched or (enters and _is_as_tabled(input, file, table)) else None
