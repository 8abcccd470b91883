"""Parquet as a format. A key is a row. Arrow is imported only for a file that is one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import accumulate
from typing import TYPE_CHECKING

from pbstream.core.block import Block, Item
from pbstream.core.block_kernel import counting
from pbstream.core.errors import Error, RecordError, option
from pbstream.formats.base import Assemble, Format, Recode, Split
from pbstream.formats.foreign_formats import is_text
from pbstream.messages.parsing import MissingTypeError, needed_type
from pbstream.storage.inputs import Input

if TYPE_CHECKING:
    from array import array

    from google.protobuf.message import Message

    from pbstream.formats.opening import Reading
    from pbstream.formats.options import ReadOptions, WriteOptions

MAGIC = b"PAR1"
CODECS = ("none", "gzip", "zstd")


class Parquet(Format):
    needs_type = takes_schema = True

    def sniff(self, head: bytes, input: Input) -> bool:
        return head.startswith(MAGIC) and not is_text(head)

    def read(self, reading: Reading) -> Iterator[Item]:
        from pbstream.formats.parquet.reading import ParquetSource

        split, options = reading.split, reading.options
        source = ParquetSource(reading.seekable_file(), split.input.name)
        rows = range(split.start, source.rows if split.stop is None else split.stop)
        if options.needs.is_nothing:
            return source.empty_records(rows)
        message_type = options.message_type or _type_named(source.type_name, split.input)
        if message_type is None:
            raise MissingTypeError(
                f"reading parquet needs the message type, and that of {split.input.name} is "
                f"unknown: {option('message_type', 'Example')} reads columns as features"
            )
        return source.records(split.input, rows, message_type, options)

    def stored_type(self, reading: Reading) -> type[Message] | None:
        from pbstream.formats.parquet.reading import ParquetSource

        input = reading.split.input
        return _type_named(ParquetSource(reading.seekable_file(), input.name).type_name, input)

    def extent(self, whole: Split, options: ReadOptions) -> int | None:
        return sum(_group_sizes(whole)) or None

    def cut(self, whole: Split, options: ReadOptions, size: int) -> Iterator[Split]:
        """Cut between row groups, as a group is read from its beginning."""
        edges = list(accumulate(_group_sizes(whole), initial=0))
        step = max(1, (len(edges) - 1) * size // (whole.input.size or 1))
        for at in range(0, len(edges) - 1, step):
            yield self.align(whole, edges[at], edges[min(at + step, len(edges) - 1)], options)

    def edges(self, whole: Split, options: ReadOptions, index: str | None) -> array[int] | None:
        return counting(0, rows + 1) if (rows := self.extent(whole, options)) else None

    def check_writing(self, options: WriteOptions) -> None:
        options.check_inner_compression(CODECS)

    def encoder(self, message_type: type[Message] | None, options: WriteOptions) -> Recode:
        from pbstream.formats.parquet.target import Screen

        return Screen(needed_type(message_type, "a Parquet target"), options).apply

    def assembler(
        self, blocks: Iterable[Block], message_type: type[Message] | None, options: WriteOptions
    ) -> Assemble:
        from pbstream.formats.parquet.target import ParquetTarget

        return ParquetTarget(blocks, needed_type(message_type, "a Parquet target"), options).write


def _group_sizes(whole: Split) -> list[int]:
    """The rows of each group. Empty for a compressed file, or a damaged one."""
    from pbstream.formats.parquet.reading import ParquetSource

    if whole.is_plain:
        with suppress(RecordError), whole.input.open() as file:
            return ParquetSource(file, whole.input.name).group_sizes
    return []


def _type_named(name: str | None, input: Input) -> type[Message] | None:
    from pbstream.messages.loading import message_type

    if name is None:
        return None
    if ":" not in name:  # a file must not choose a module to import
        with suppress(Error):
            return message_type(name)
    advice = f"give that as {option('message_type')}, from its .proto file"
    raise MissingTypeError(f"{input.name} holds {name}: {advice}")
