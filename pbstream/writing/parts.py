"""Staged files, and ranges of them that are copied without being encoded again."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from pbstream.compression.base import Segment
from pbstream.core.block import Block, blocks_of
from pbstream.core.contexts import Finishing
from pbstream.framing.deframer import Deframer
from pbstream.framing.frames import UNLIMITED
from pbstream.framing.window import Window
from pbstream.storage.chunks import read_at
from pbstream.storage.filesystem import Entry, FileSystem
from pbstream.writing.encoding import Encoding, FileEncoder

SMALL_UPLOAD = 4 << 20


class Part(NamedTuple):
    """A whole file of records that is not published yet.

    `types` are their classes, if known, and `partition` is the label of theirs, if they have one.
    `seen` is what its writer met of the names in `schema`, as `Findings` has it.
    """

    filesystem: FileSystem
    path: str
    encoding: Encoding
    segments: list[Segment]
    types: tuple[Any, ...] = ()
    partition: str = ""
    seen: dict[str, set[str]] | None = None

    @property
    def records(self) -> int:
        return sum(segment.records for segment in self.segments)

    @property
    def size(self) -> int:
        """Its bytes before compression."""
        return sum(segment.size for segment in self.segments)

    @property
    def stored_size(self) -> int:
        compressor, stored = self.encoding.compressor, sum(s.stored_size for s in self.segments)
        ending = compressor.ending(self.segments, self.encoding.framing)
        return len(compressor.codec.header) + stored + len(ending)

    def is_whole(self) -> bool:
        """Whether the file is still there, with the size that it was written with."""
        entry = self.filesystem.stat(self.path)
        return entry is not None and entry.size == self.stored_size


class Span(NamedTuple):
    """The records of a part from `first` up to `stop`."""

    part: Part
    first: int = 0
    stop: int = UNLIMITED

    @property
    def is_whole(self) -> bool:
        return self.first == 0 and self.stop >= self.part.records

    @property
    def size(self) -> int:
        """Roughly its bytes before compression."""
        part = self.part
        return part.size * (min(self.stop, part.records) - self.first) // max(part.records, 1)

    def copy_to(self, encoder: FileEncoder) -> None:
        """Copy the records. Only a segment that the span cuts through is decoded."""
        for stored, segment, rows in self._segments():
            if rows.start == 0 and rows.stop >= segment.records:
                encoder.write_segment(stored, segment)
            else:
                encoder.write_block(self._decoded(stored, segment, rows))

    def blocks(self) -> Iterator[Block]:
        return (self._decoded(*each) for each in self._segments())

    def _segments(self) -> Iterator[tuple[bytes, Segment, slice]]:
        part = self.part
        offset, row = len(part.encoding.compressor.codec.header), 0
        files, entry = part.filesystem, Entry(part.path, part.stored_size)
        with files.open(part.path) if files.is_local else files.open_entry(entry) as file:
            for segment in part.segments:
                if row < self.stop and self.first < row + segment.records:
                    stored = read_at(file, part.path, segment.stored_size, offset)
                    yield stored, segment, slice(max(self.first - row, 0), self.stop - row)
                offset += segment.stored_size
                row += segment.records

    def _decoded(self, stored: bytes, segment: Segment, rows: slice) -> Block:
        encoding = self.part.encoding
        window = Window(iter([encoding.compressor.decompress(stored, segment)]))
        items = Deframer(window, encoding.framing, self.part.path, max_record_size=UNLIMITED)
        return Block.joined(list(blocks_of(items))).take(rows)


class PartFile(FileEncoder, Finishing):
    """Writes a new part. As a context manager, it finishes the part or else abandons it."""

    def __init__(
        self,
        filesystem: FileSystem,
        path: str,
        encoding: Encoding,
        *,
        threads: int | None = None,
        durable: bool = True,
    ) -> None:
        super().__init__(filesystem.create(path), encoding, threads)
        self.part = Part(filesystem, path, encoding, [])
        self._durable = durable
        self._is_finished = False

    @property
    def is_small_upload(self) -> bool:
        """Whether finishing it is mostly a wait for a store."""
        return self.part.filesystem.concurrency > 1 and self._file.tell() <= SMALL_UPLOAD

    def flush(self) -> None:
        """Does nothing, as a part is not visible before the commit."""

    def finish(self) -> Part:
        try:
            self.part.segments.extend(self.end_member(is_last=True))
            self.part.filesystem.finish(self._file, durable=self._durable)
        except BaseException:
            self.abandon()
            raise
        self.close()
        self._is_finished = True
        return self.part

    def abandon(self) -> None:
        self.close()
        if not self._is_finished:
            self.part.filesystem.abandon(self._file)
