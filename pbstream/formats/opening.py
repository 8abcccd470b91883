"""Open one split, find out what it is, and hand it to its format."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import BinaryIO, Self

from pbstream.compression.inflating import Inflation
from pbstream.compression.registry import codec_named
from pbstream.compression.table import Table
from pbstream.core.block import Item, keep_freed_memory
from pbstream.core.errors import CorruptError, Error, RecordError, TruncatedError, changed
from pbstream.core.threads import ahead, thread_count
from pbstream.formats.base import Layout, Split
from pbstream.formats.detection import detect_compression, detect_framing, refuse_empty
from pbstream.formats.options import ReadOptions
from pbstream.formats.registry import format_of, suffixes_of
from pbstream.formats.restarts import find_table, reader_of
from pbstream.formats.stated import as_stated
from pbstream.framing.names import FRAMINGS
from pbstream.framing.window import Chunks, Window
from pbstream.storage.chunks import follow_chunks, read_at, read_chunks
from pbstream.storage.download import Download, expect
from pbstream.storage.inputs import Input
from pbstream.storage.names import Name

LARGE_CHUNK = 1 << 20
# Whoever reads a part of a file has other workers beside it.
INFLATERS_OF_A_PART = 2
STRAY_FILE_ADVICE = ". If it does not belong, leave it out with a narrower glob"


class Reading:
    """One open split. Iterates over its blocks, with an error in place of each stretch lost.

    A format takes its bytes from `window` or from `seekable_file`.

    Attributes:
        layout: What the input turned out to be; None if it is foreign, and `refusal` says why.
        recover: Whether to go on after a fault.
        enters: Whether the layout is wanted for entering the file midway.
        size: The stored bytes that are to be read, if known.
        offset, index: The key and number of the next record, for formats that keep them.
    """

    def __init__(
        self, split: Split, options: ReadOptions, *, recover: bool = False, enters: bool = False
    ) -> None:
        self.enters = enters or split.start > 0
        self.split = split
        self.options = options
        self.recover = recover
        self.refusal: RecordError | None = None
        self.size = None if options.follow else split.input.size
        self.layout = split.layout
        self.offset, self.index = split.start, split.index
        self._resources = ExitStack()
        self._from_beginning: Window | None = None

    def __enter__(self) -> Self:
        keep_freed_memory()
        try:
            self._file = self._resources.enter_context(self.split.input.open())
            self._recheck(self._file)
            if isinstance(self._file, Download) and self.options.reads_through and not self.enters:
                self._file.begin()
            if not self.layout:
                self._from_beginning = self._detect(self._file)
        except RecordError as refusal:
            is_stray = refusal.is_foreign and self.split.input.is_match
            self.refusal = refusal.adding(STRAY_FILE_ADVICE) if is_stray else refusal
        except BaseException:
            self._resources.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._resources.close()
        self._from_beginning = None  # it refers back here, and holds a buffer

    def __iter__(self) -> Iterator[Item]:
        try:
            if self.refusal:
                raise self.refusal
            items = format_of(self.layout).read(self)
            yield from (
                as_stated(items, self.split, self.recover) if self.split.input.stated else items
            )
        except RecordError as fault:  # one that ends the file
            yield fault

    def window(self) -> Window:
        """The bytes after decompression, from the split's start.

        With a table, a start whose index is unknown need not be a record's. The window then begins
        at a record before it, and `index` becomes that record's.
        """
        assert self.layout is not None
        if self.layout.table is not None:
            return self._tabled_window(self.layout.compression, self.layout.table)
        start, input = self.split.start, self.split.input
        is_plain = self.layout.is_plain
        expect(self._file, self.split.stop if is_plain else None)
        if start and is_plain and (self.split.layout or input.shared):
            if start > (input.size or 0):
                raise self._past_the_end()
            self._file.seek(start)
            window = Window(self._raw(self._file, start), start)
        else:
            window = self._whole_window()
            while not window.skip(start - window.offset):
                if not isinstance(window.fault, CorruptError):
                    raise self._past_the_end()
                window.go_on()  # whoever took the position had passed this damage
        if is_plain and self.size and input.is_local:
            self._fetched_to = window.base + len(window.data)
            window.fetch = self._fetch
        return window

    def seekable_file(self) -> BinaryIO:
        """The whole content, from offset 0. A pipe or a compressed file is copied to get it."""
        assert self.layout is not None
        if self.options.follow:
            raise Error(f"{self.split.input.name}: {self.layout.framing} cannot be followed")
        if self.size is not None and self.layout.is_plain:
            self._file.seek(0)
            return self._file
        import tempfile

        copy = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        for chunk in self._whole_window().rest():
            if isinstance(chunk, RecordError):
                raise type(chunk)(chunk.wording, self.split.input.name)
            copy.write(chunk)
        copy.seek(0)
        return copy

    def wait_until_replaced(self) -> None:
        """Pass over the rest of a followed file that cannot be read any further."""
        for _ in self._raw_chunks:
            pass

    def _recheck(self, file: BinaryIO) -> None:
        """Take the size of the open file, which may have changed since it was listed."""
        split, input = self.split, self.split.input
        if self.size is None or not input.filesystem:
            return
        size, replaced = input.filesystem.recheck(file, input.entry)
        is_whole = not split.start and split.stop is None
        if replaced and (split.layout or not is_whole or Name.of_shard(input.name)):
            raise changed(input.name)
        if is_whole:
            self.size = size

    def _whole_window(self) -> Window:
        window, self._from_beginning = self._from_beginning, None
        window = self._detect(self._file) if window is None else window
        assert window is not None
        return window

    def _take_table(self, compression: str) -> bool:
        """Settle the layout by the file's table, if it has one that suits the framing."""
        options, input = self.options, self.split.input._replace(size=self.size)
        table = find_table(input, self._file, compression, enters=self.enters)
        if table is None:
            return False
        if options.framing or (table.seeds is None and table.framing in FRAMINGS):
            layout = Layout(options.framing or table.framing, compression, None)
        else:
            offset, read = self._file.tell(), reader_of(self._file, input.name)
            inflation = Inflation(codec_named(compression), table, read, LARGE_CHUNK)
            with closing(inflation.chunks(0, 0, 1)) as chunks:
                layout = detect_framing(Window(chunks), compression, input, None, options)
            self._file.seek(offset)
        if format_of(layout).part_framing == table.framing:
            self.layout = layout._replace(table=table)
        return self.layout is not None

    def _tabled_window(self, compression: str, table: Table) -> Window:
        split, options = self.split, self.options
        if split.start > table.keys[-1]:
            raise self._past_the_end()
        first, due = table.segment_of(split.start), table.segment_after(split.stop)
        due, threads = max(first, due), 1
        if due > first + 2:
            threads = thread_count(INFLATERS_OF_A_PART) if split.stop else thread_count()
        expect(self._file, table.stored[due])
        read = reader_of(self._file, split.input.name, options.meter)
        inflation = Inflation(codec_named(compression), table, read, options.block_size)
        if split.stop is not None:  # a run ends where the next split enters, to check that offset
            due = max(first, min(due, table.segment_of(split.stop)))
        chunks = self._resources.enter_context(closing(inflation.chunks(first, due, threads)))
        window = Window(chunks, table.keys[first])
        if options.meter and split.stop is None and not split.start:  # the header and the table
            options.meter((self.size or 0) - table.stored[-1] + table.stored[0])
        if self.index is not None:
            window.skip(split.start - window.offset)
        if window.offset != split.start or self.index is None:
            self.index = table.rows[first]
        return window

    def _detect(self, file: BinaryIO) -> Window | None:
        """Settle the layout. Returns the window that showed it, unless the file has a table."""
        options, known = self.options, self.layout
        tried = options.compression or suffixes_of(self.split.input.name)[1] or "none"
        if not known and self._take_table(tried):
            return None
        window = Window(self._raw(file, 0))
        if not known and not options.follow and not window.fill(1):
            refuse_empty(self.split.input, options)
        compression = known.compression if known else options.compression
        compression = compression or detect_compression(window, self.split.input.name, options)
        if not known and compression != tried and self._take_table(compression):
            return None
        if compression != "none":
            window = Window(self._decompressed(file, window, compression))
        if known:
            return window
        if options.framing:
            self.layout = Layout(options.framing, compression, None)
        else:
            size = self.size if compression == "none" else None
            self.layout = detect_framing(window, compression, self.split.input, size, options)
        return window

    def _raw(self, file: BinaryIO, offset: int) -> Iterator[bytes]:
        options, name = self.options, self.split.input.name
        if options.follow:
            chunks = follow_chunks(file, self.split.input.absolute_name, options.block_size)
        else:
            # A file is read up to the size that it had when it was opened, so appending what one
            # reads comes to an end. Files under /proc have content, but a size of zero.
            size = self.size - offset if self.size else None
            # A store's client needs the GIL too, and each chunk passes it back and forth.
            is_download = isinstance(file, Download) and self.split.stop is None
            step = max(options.block_size, LARGE_CHUNK if is_download else 0)
            chunks = read_chunks(file, name, step, size)
        self._raw_chunks = chunks
        for chunk in chunks:
            if options.meter:
                options.meter(len(chunk))
            yield chunk

    def _fetch(self, offset: int, size: int, reads_ahead: bool) -> bytes:
        assert self.size is not None
        # With large records, longer steps leave less to be read again.
        step = max(self.options.block_size, min(8 * size, LARGE_CHUNK)) if reads_ahead else 0
        if self.split.stop is not None and offset < self.split.stop:  # damage can reach past it
            step = min(step, max(self.split.stop - offset - size, 0))
        size = min(size + step, self.size - offset)
        data = read_at(self._file, self.split.input.name, size, offset)
        if self.options.meter and offset + size > self._fetched_to:
            self.options.meter(offset + size - self._fetched_to)
            self._fetched_to = offset + size
        return data

    def _decompressed(self, file: BinaryIO, raw: Window, compression: str) -> Chunks:
        codec = codec_named(compression)
        input, block_size = self.split.input, self.options.block_size

        def reread(start: int, stop: int) -> Iterator[bytes]:
            resume = file.tell()
            file.seek((input.stream_start or 0) + start)
            try:
                yield from read_chunks(file, input.name, block_size, stop - start)
            finally:
                file.seek(resume)

        stored = (chunk for chunk in raw.rest() if isinstance(chunk, bytes))
        if self.size is None:  # a thread that waits on a pipe could not be stopped
            return codec.decompress(stored, block_size, reread if input.rereadable else None)
        chunks = codec.decompress(stored, max(block_size, LARGE_CHUNK), reread)
        return self._resources.enter_context(closing(ahead(chunks)))

    def _past_the_end(self) -> RecordError:
        split = self.split
        reason = "the file ends before this position"
        return TruncatedError(reason, split.input.name, split.start, split.index)


def probe(input: Input, options: ReadOptions, *, enters: bool = False) -> Layout | None:
    """The layout of an input that can be read again; None if it is foreign."""
    with Reading(Split(input), replace(options, meter=None), enters=enters) as reading:
        return reading.layout
