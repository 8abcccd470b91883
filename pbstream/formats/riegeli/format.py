"""Riegeli and ArrayRecord as formats. A record's key is an offset within its chunk.

The rest of the package is imported only for a file that is one of them.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, BinaryIO

from pbstream.core.block import Block, Item
from pbstream.formats.base import Assemble, Directory, Format, Split
from pbstream.formats.registry import framing_by_name
from pbstream.formats.riegeli.layout_inline import BLOCK, BLOCK_HEADER
from pbstream.storage.download import expect
from pbstream.storage.inputs import Input

if TYPE_CHECKING:
    from google.protobuf.message import Message

    from pbstream.formats.opening import Reading
    from pbstream.formats.options import ReadOptions, WriteOptions
    from pbstream.formats.riegeli.walking import ChunkFile

# The hashes with which the first block header, and the signature chunk after it, begin.
BLOCK_MAGIC = bytes.fromhex("83af70d10d884a3f")
CHUNK_MAGIC = bytes.fromhex("91bac23c9287e1a9")
CODECS = ("zstd", "none")
DEFAULT_LEVEL = 3


class Riegeli(Format):
    is_kept = states_type = True
    needs_footer = False

    def sniff(self, head: bytes, input: Input) -> bool:
        """Either hash will do, so that damage to the other is reported as damage."""
        is_cut = 4 <= len(head) < len(BLOCK_MAGIC) and BLOCK_MAGIC.startswith(head)
        return is_cut or head.startswith(BLOCK_MAGIC) or head.startswith(CHUNK_MAGIC, BLOCK_HEADER)

    def read(self, reading: Reading) -> Iterator[Item]:
        from pbstream.formats.riegeli.reading import SplitReader

        file = reading.seekable_file()
        reader = SplitReader(
            _chunks_in(file, reading), reading.split, reading.options, self.needs_footer
        )
        expect(file, reading.split.stop)
        return reader.items(reading.recover)

    def stored_type(self, reading: Reading) -> type[Message] | None:
        from pbstream.formats.riegeli.metadata import stored_type

        return stored_type(_chunks_in(reading.seekable_file(), reading))

    def extent(self, whole: Split, options: ReadOptions) -> int | None:
        return whole.input.size if whole.is_plain else None

    def cut(self, whole: Split, options: ReadOptions, size: int) -> Iterator[Split]:
        """Between chunks, where block headers show one, so that no chunk is decoded twice."""
        assert whole.stop is not None
        if size < BLOCK:
            yield from super().cut(whole, options, size)
            return
        with _opened(whole.input) as file:
            begins = {file.begin_before(at) for at in range(0, whole.stop, size)}
        for start, stop in pairwise([*sorted(begins), whole.stop]):
            yield self.align(whole, start, stop, options)

    def directory(self, whole: Split, options: ReadOptions) -> Directory:
        from pbstream.formats.riegeli.directory import ChunkDirectory

        with _opened(whole.input) as file:
            return ChunkDirectory(file, whole, options, self.needs_footer)

    def check_writing(self, options: WriteOptions) -> None:
        options.check_inner_compression(CODECS)

    def assembler(
        self, blocks: Iterable[Block], message_type: type[Message] | None, options: WriteOptions
    ) -> Assemble:
        from pbstream.formats.riegeli.metadata import describe
        from pbstream.formats.riegeli.writing import write_riegeli

        note = describe(message_type) if message_type else b""
        return partial(write_riegeli, level=_level(options), note=note)


class ArrayRecord(Riegeli):
    states_type = False
    needs_footer = True
    fetch_ahead = 1

    def sniff(self, head: bytes, input: Input) -> bool:
        """By its postscript, or by its name if that is cut off."""
        if framing_by_name(input.name) == self.name:
            return super().sniff(head, input)
        if not super().sniff(head, input) or not input.size or input.size % BLOCK:
            return False
        from pbstream.formats.riegeli.footer import stated_offset

        with _opened(input) as file:
            return stated_offset(file) is not None

    def extent(self, whole: Split, options: ReadOptions) -> int | None:
        """Up to the footer, as the padding after it can be most of a small file."""
        from pbstream.formats.riegeli.footer import footer_offset

        if not (size := super().extent(whole, options)):
            return size
        with _opened(whole.input) as file:
            return footer_offset(file) or size

    def assembler(
        self, blocks: Iterable[Block], message_type: type[Message] | None, options: WriteOptions
    ) -> Assemble:
        from pbstream.formats.riegeli.writing import write_array_record

        return partial(write_array_record, level=_level(options))


def _level(options: WriteOptions) -> int | None:
    return None if options.compression == "none" else options.level or DEFAULT_LEVEL


def _chunks_in(file: BinaryIO, reading: Reading) -> ChunkFile:
    from pbstream.formats.riegeli.walking import ChunkFile

    is_itself = reading.size is not None and reading.layout and reading.layout.is_plain
    size = reading.size if is_itself else file.seek(0, os.SEEK_END)
    return ChunkFile(file, reading.split.input.name, size or 0)


@contextmanager
def _opened(input: Input) -> Iterator[ChunkFile]:
    from pbstream.formats.riegeli.walking import ChunkFile

    with input.open() as file:
        yield ChunkFile(file, input.name, input.size or 0)
