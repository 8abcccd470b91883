"""Random access: which chunk holds each record."""

from __future__ import annotations

from array import array
from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate
from operator import add, le

from pbstream.core.block import Block
from pbstream.core.errors import CorruptError, RecordError, TooLargeError
from pbstream.formats.base import Split
from pbstream.formats.options import ReadOptions
from pbstream.formats.riegeli import chunk_kernel, simple_kernel
from pbstream.formats.riegeli.codecs import inflate_alone
from pbstream.formats.riegeli.decoding import Loss, Stretch, decode, largest_chunk, too_large
from pbstream.formats.riegeli.footer import Footer, footer_offset
from pbstream.formats.riegeli.layout_inline import (
    BEGIN,
    BLOCK,
    COUNT,
    END,
    KIND,
    MOST_RECORDS,
    PADDING,
    SIMPLE,
)
from pbstream.formats.riegeli.metadata import OFFSET as FIRST_CHUNK
from pbstream.formats.riegeli.reading import SplitReader
from pbstream.formats.riegeli.walking import ChunkFile
from pbstream.framing.frames import too_long

WRONG_FOOTER = "the footer is wrong about this chunk: `pbstream repair` makes a sound copy"


class ChunkDirectory:
    """From ArrayRecord's footer, or else from reading the file once.

    A chunk is checked against the footer each time that it is fetched.
    """

    def __init__(
        self, file: ChunkFile, whole: Split, options: ReadOptions, needs_footer: bool
    ) -> None:
        self._name, self._most = file.name, options.max_record_size
        self._limit = largest_chunk(self._most)
        listed = _from_footer(file, self._limit)
        self._is_listed = listed is not None
        begins, ends, counts = listed or _by_reading(file, whole, options, needs_footer)
        self.edges: array[int] = chunk_kernel.keys_of(begins, ends, counts)
        # The row of each chunk's first record, unless each has only one.
        are_lone = len(counts) == len(self.edges) - 1
        self._firsts = None if are_lone else array("q", accumulate(counts, initial=0))

    def fetch(self, read: Callable[[int, int], bytes], row: int) -> bytes | tuple[int, Block]:
        first, stop = row, row + 1
        if self._firsts:
            chunk = bisect_right(self._firsts, row)
            first, stop = self._firsts[chunk - 1], self._firsts[chunk]
        begin, bound = self.edges[first], self.edges[stop]
        data = read(min(bound - begin, self._limit + BLOCK), begin)
        if stop - first == 1 and (lone := chunk_kernel.lone_body(data, begin, SIMPLE)):
            body, size = lone
            if size <= self._most:
                try:
                    start = simple_kernel.lone_value(body, size)
                    return inflate_alone(body[0], body[start:], size)
                except ValueError:
                    pass  # the general way says what is wrong
        try:
            group = self._records(data, begin, bound, stop - first)
            if len(group.data) <= self._most:
                return first, group
            if len(record := group.payload(row - first)) > self._most:
                offset, end = self.edges[row : row + 2]
                raise TooLargeError(too_long(len(record), self._most), offset=offset, end=end)
            return record
        except RecordError as error:
            error.path, error.index = self._name, row
            raise

    def _records(self, data: bytes, begin: int, bound: int, count: int) -> Block:
        table = chunk_kernel.header_at(data, begin, begin)
        if not table:
            raise CorruptError("this chunk's header is damaged", offset=begin, end=bound)
        if table[END] - begin > self._limit:
            raise too_large(table, self._limit).error
        gap = chunk_kernel.header_at(data, begin, table[END])
        end = gap[END] if gap and gap[KIND] == PADDING else table[END]
        is_cut = table[END] > begin + len(data)
        if table[COUNT] != count or is_cut or (self._is_listed and end != bound):
            raise CorruptError(WRONG_FOOTER, offset=begin, end=bound)
        [found] = decode(Stretch(data, begin, table), self._limit)
        if isinstance(found, Loss):
            raise found.error
        return found.block


Columns = tuple["array[int]", "array[int]", "array[int]"]


def _from_footer(file: ChunkFile, limit: int) -> Columns | None:
    """The chunks' beginnings, ends and counts, if there is a footer that can give them."""
    offset = footer_offset(file)
    if offset is None or not (footer := Footer.of(file.chunk(offset, limit))):
        return None
    begins, counts = footer
    edges = begins + array("q", [offset])
    if edges[0] != FIRST_CHUNK:
        padding = file.header(FIRST_CHUNK)
        if not padding or (padding[KIND], padding[END]) != (PADDING, edges[0]):
            return None
    # Keys are spread up to a chunk's end, which the footer does not tell if padding follows.
    if offset % BLOCK == 0 and max(counts, default=1) > 1:
        return None
    have_room = all(map(le, map(add, begins, counts), edges[1:]))
    if not have_room or max(counts, default=0) > MOST_RECORDS:
        return None
    return begins, edges[1:], counts


def _by_reading(file: ChunkFile, whole: Split, options: ReadOptions, needs_footer: bool) -> Columns:
    columns = array("q"), array("q"), array("q")
    for run in SplitReader(file, Split(whole.input), options, needs_footer).runs():
        if isinstance(run, Loss):
            run.error.path = file.name
            raise run.error
        for column, number in zip(columns, (BEGIN, END, COUNT), strict=True):
            column.extend(run.column(number))
    return columns
