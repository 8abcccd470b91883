"""Index files: where they lie, what they say, and whether they are known to be fresh.

The text is that of DALI, which has no room for a word about the data. So ours have a stamp beside
them, with the data file's identity at the time and a checksum of the text. In memory an index is
its *edges*: where each record starts, and then where the last one ends.
"""

from __future__ import annotations

from array import array
from contextlib import suppress
from io import BytesIO
from itertools import chain
from typing import BinaryIO, NamedTuple

from crc32c import crc32c

from pbstream.formats.base import Layout, Split
from pbstream.formats.framed import index_kernel
from pbstream.formats.sidecars import FOLDER, beside, identity
from pbstream.storage.chunks import read_chunks
from pbstream.storage.filesystem import FileSystem
from pbstream.storage.inputs import Input

TEXT_CHUNK = 1 << 20
LONGEST_STAMP = 1 << 12


class Stamp(NamedTuple):
    records: int
    checksum: int
    framing: str
    identity: str

    def to_bytes(self) -> bytes:
        line = " ".join(map(str, self)).encode()
        return b"%d %s\n" % (crc32c(line), line)

    @property
    def layout(self) -> Layout:
        return Layout(self.framing, "none")

    def edges(self, input: Input) -> array[int] | None:
        """The edges in the file's own index, if that is the one that was stamped."""
        assert input.filesystem
        with suppress(OSError):
            edges, checksum = read_edges(input.filesystem, own_path(input.name))
            return edges if checksum == self.checksum else None
        return None


def own_path(name: str) -> str:
    return beside(name, FOLDER + "/{name}.idx")


def stamp_path(name: str) -> str:
    return beside(name, FOLDER + "/{name}.stamp")


def read_stamp(input: Input) -> Stamp | None:
    """The stamp of this file's own index, if there is a whole one."""
    if input.filesystem and input.size is not None:
        path = stamp_path(input.name)
        with suppress(OSError, ValueError, KeyError), _opened(input.filesystem, path) as file:
            text = file.read(LONGEST_STAMP)
            _, records, checksum, framing, identity = text.decode()[:-1].split(" ", 4)
            stamp = Stamp(int(records), int(checksum), framing, identity)
            return stamp if stamp.to_bytes() == text else None
    return None


def fresh_stamp(input: Input, framing: str | None) -> Stamp | None:
    """The stamp, if the file is untouched since it was indexed as `framing` (None for any)."""
    stamp = read_stamp(input)
    fits = stamp and framing in (None, stamp.framing) and stamp.identity == identity(input)
    return stamp if fits else None


def fresh_edges(whole: Split) -> array[int] | None:
    """The edges of a file whose own index is known to be fresh."""
    stamp = whole.layout and fresh_stamp(whole.input, whole.layout.framing)
    return stamp.edges(whole.input) if stamp else None


def read_edges(filesystem: FileSystem, path: str) -> tuple[array[int] | None, int]:
    """An index's edges, or None if it is no list of adjoining records; and its text's checksum."""
    edges, checksum, rest = array("q", [0]), 0, b""
    with _opened(filesystem, path) as file:
        for chunk in chain(read_chunks(file, path, TEXT_CHUNK), [b""]):
            checksum = crc32c(chunk, checksum)
            lines, _, rest = (rest + (chunk or b"\n")).rpartition(b"\n")  # the last may lack one
            ends = index_kernel.parse_lines(lines + b"\n", edges[-1])
            if ends is None or len(rest) > TEXT_CHUNK:
                return None, checksum
            edges += ends
    return edges, checksum


def _opened(filesystem: FileSystem, path: str) -> BinaryIO:
    """Open a small file. From an object store it is fetched whole, by one request."""
    return (
        BytesIO(filesystem.read_bytes(path)) if filesystem.writes_whole else filesystem.open(path)
    )
