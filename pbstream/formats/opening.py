"""Blocks from one input, or from a range of it."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from typing import BinaryIO, NamedTuple, Self

from pbstream.compression.decompression import Decompression
from pbstream.core.block import Block
from pbstream.core.errors import CorruptError, Error, RecordError, TruncatedError
from pbstream.core.threads import ahead
from pbstream.formats.detection import Layout, detect_compression, detect_framing
from pbstream.formats.framed import packed
from pbstream.formats.options import ReadOptions
from pbstream.framing.deframer import Deframer, whole_tfrecord
from pbstream.framing.window import Chunks, Window
from pbstream.storage.chunks import follow_chunks, read_chunks
from pbstream.storage.filesystem import LOCAL, Entry
from pbstream.storage.inputs import Input
from pbstream.storage.names import Name

LARGE_CHUNK = 1 << 20
SMALL_FILE = 1 << 16


class Split(NamedTuple):
    """The records of an input that start from `start` up to `stop`: by default, all of them.

    Attributes:
        format: None leaves it to be detected.
        index: The number of the first record, if known.
        guessed: Whether `start` only looks like a boundary. The reader before it can tell.
    """

    input: Input
    format: Layout | None = None
    start: int = 0
    stop: int | None = None
    index: int | None = 0  # type: ignore[assignment]  # hides tuple.index
    guessed: bool = False

    @classmethod
    def of(cls, input: Input) -> Split:
        if input.start:
            return cls(input, start=input.start.offset, index=input.start.index)
        return cls(input)


class Reading:
    """One open split. Iterates over its blocks, with an error in place of each stretch lost.

    Attributes:
        format: What the input turned out to be; None if it is foreign.
        offset, index: Where the next record is, or would be.
    """

    def __init__(self, split: Split, options: ReadOptions, *, recover: bool = False) -> None:
        self._split = split
        self._options = options
        self._recover = recover
        self._resources = ExitStack()
        self._refusal: RecordError | None = None
        self._size = None if options.follow else split.input.size
        self.format = split.format
        self.offset, self.index = split.start, split.index

    def __enter__(self) -> Self:
        try:
            self._file = self._resources.enter_context(self._split.input.open())
            self._recheck(self._file)
            self._window = self._open(self._file)
            is_plain = self.format and self.format.compression == "none"
            if is_plain and self._size and self._split.input.is_local:
                self._fetched_to = self._window.base + len(self._window.data)
                self._window.fetch = self._fetch
        except RecordError as refusal:
            self._refusal = refusal
        except BaseException:
            self._resources.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._resources.close()
        vars(self).pop("_window", None)  # it refers back here, and holds a buffer

    def __iter__(self) -> Iterator[Block | RecordError]:
        if self._refusal:
            yield self._refusal
            return
        assert self.format is not None
        if self.format.framing == "parquet":
            return
        options, is_packed = self._options, self.format.packed
        deframer = Deframer(
            self._window,
            self.format.framing or "tfrecord",
            self._split.input.name,
            max_record_size=options.max_record_size,
            index=self.index,
            stop=self._split.stop,
            size=self._size if self.format.compression == "none" else None,
            recover=self._recover,
        )
        for item in deframer:
            self.offset, self.index = self._window.offset, deframer.index
            if isinstance(item, RecordError) and item.end is None:
                self.offset = max(self.offset, self._size or 0)  # all the rest is accounted for
            if isinstance(item, Block) and is_packed is None:
                is_packed = packed.is_packed(item, options.max_record_size)
            if isinstance(item, Block) and is_packed:
                yield from packed.unpack(item, options.max_record_size, options.block_size)
            else:
                yield item

    def wait_until_replaced(self) -> None:
        """Pass over the rest of a followed file that cannot be read any further."""
        for _ in self._raw_chunks:
            pass

    def _recheck(self, file: BinaryIO) -> None:
        """Time has passed since the name was looked up. An old size would cut a new file short."""
        split, input = self._split, self._split.input
        if self._size is None or not input.filesystem:
            return
        size, replaced = input.filesystem.recheck(file, Entry(*input[:3]))
        is_whole = not split.start and split.stop is None
        if replaced and (split.format or not is_whole or Name.of_shard(input.name)):
            raise Error(f"{input.name} was replaced after reading began: read the source again")
        if is_whole:
            self._size = size

    def _open(self, file: BinaryIO) -> Window:
        start = self._split.start
        if self.format and self.format.framing == "parquet":  # whose `start` is a row group
            return Window(iter(()))
        if not (start and self.format and self.format.compression == "none"):
            window = self._detect(file)
            assert self.format is not None
            if not start or self.format.compression != "none" or not self._split.input.shared:
                while not window.skip(start - window.offset):
                    if not isinstance(window.fault, CorruptError):
                        raise self._past_the_end()
                    window.go_on()  # whoever took the position had passed this damage
                return window
        if start > (self._split.input.size or 0):
            raise self._past_the_end()
        file.seek(start)
        return Window(self._raw(file, start), start)

    def _detect(self, file: BinaryIO) -> Window:
        options, known = self._options, self.format
        window = Window(self._raw(file, 0))
        compression = known.compression if known else options.compression
        compression = compression or detect_compression(window, options)
        if compression != "none":
            window = Window(self._decompressed(file, window, compression))
        if known:
            return window
        if options.framing:
            is_packed = None if options.framing == "fixed32be" else False
            self.format = Layout(options.framing, compression, is_packed)
        else:
            size = self._size if compression == "none" else None
            framing, is_packed = detect_framing(window, self._split.input.name, size, options)
            self.format = Layout(framing, compression, is_packed)
        return window

    def _raw(self, file: BinaryIO, offset: int) -> Iterator[bytes]:
        options, name = self._options, self._split.input.name
        if options.follow:
            chunks = follow_chunks(file, self._split.input.absolute_name, options.block_size)
        else:
            # A file is read up to the size that it had when it was opened, so appending what one
            # reads comes to an end. Files under /proc have content, but a size of zero.
            size = self._size - offset if self._size else None
            chunks = read_chunks(file, name, options.block_size, size)
        self._raw_chunks = chunks
        for chunk in chunks:
            if options.meter:
                options.meter(len(chunk))
            yield chunk

    def _fetch(self, offset: int, size: int) -> bytes:
        assert self._size is not None
        # With large records, longer steps leave less to be read again.
        step = max(self._options.block_size, min(8 * size, LARGE_CHUNK))
        if self._split.stop is not None and offset < self._split.stop:  # damage can reach past it
            step = min(step, max(self._split.stop - offset - size, 0))
        size = min(size + step, self._size - offset)
        self._file.seek(offset)
        data = b"".join(read_chunks(self._file, self._split.input.name, size, size))
        if self._options.meter and offset + size > self._fetched_to:
            self._options.meter(offset + size - self._fetched_to)
            self._fetched_to = offset + size
        return data

    def _decompressed(self, file: BinaryIO, raw: Window, compression: str) -> Chunks:
        input, block_size = self._split.input, self._options.block_size

        def reread(start: int, stop: int) -> Iterator[bytes]:
            resume = file.tell()
            file.seek((input.stream_start or 0) + start)
            try:
                yield from read_chunks(file, input.name, block_size, stop - start)
            finally:
                file.seek(resume)

        stored = (chunk for chunk in raw.rest() if isinstance(chunk, bytes))
        if self._size is None:  # a thread that waits on a pipe could not be stopped
            return iter(
                Decompression(stored, compression, block_size, reread if input.rereadable else None)
            )
        chunks = Decompression(stored, compression, max(block_size, LARGE_CHUNK), reread)
        return self._resources.enter_context(closing(ahead(iter(chunks))))

    def _past_the_end(self) -> RecordError:
        split = self._split
        reason = "the file ends before this position"
        return TruncatedError(reason, split.input.name, split.start, split.index)


def read_small(split: Split, options: ReadOptions) -> Block | None:
    """A small local file of good TFRecord, for which a `Reading` would cost more than the records.

    None leaves anything else to a `Reading`.
    """
    input, largest = split.input, min(SMALL_FILE, options.block_size)
    if not input.is_local or not 0 < (input.size or 0) <= largest:
        return None
    is_plain = options.framing in (None, "tfrecord") and options.compression in (None, "none")
    if split.start or split.stop is not None or options.follow or not is_plain:
        return None
    data = LOCAL.read_unchanged(input.absolute_name, input.size or 0, input.version)
    block = whole_tfrecord(data, input.name, options.max_record_size)
    if block and options.meter:
        options.meter(len(data))
    return block


def read_splits(
    splits: Iterable[Split], options: ReadOptions, recover: bool
) -> Generator[Block | RecordError]:
    for split in splits:
        if block := read_small(split, options):
            yield block
            continue
        with Reading(split, options, recover=recover) as reading:
            yield from reading
