"""Add records to a local file, in place."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import replace
from typing import BinaryIO, cast

from pbstream.core.errors import Error, RecordError, TruncatedError, changed
from pbstream.formats.base import Layout, Split
from pbstream.formats.needs import NOTHING
from pbstream.formats.opening import Reading, probe
from pbstream.formats.options import ReadOptions, WriteOptions
from pbstream.formats.registry import format_of
from pbstream.framing.names import LARGEST_RECORD
from pbstream.storage.disk import lock, unlock
from pbstream.storage.filesystem import FileSystem, split
from pbstream.storage.inputs import Input
from pbstream.storage.syncing import SyncingFile
from pbstream.writing.encoding import Encoding, FileEncoder

TAIL_SIZE = 4 << 20


class Appender(FileEncoder):
    """Keeps the file's framing and compression, as `options` say. Each flush leaves it whole."""

    def __init__(self, filesystem: FileSystem, path: str, options: WriteOptions) -> None:
        if not filesystem.entry(path):  # a refusal should leave no empty file
            _check_appendable(path, options.for_target(path))
        os.makedirs(filesystem.absolute(split(path)[0]), exist_ok=True)
        self._filesystem, self._path = filesystem, path
        file = cast(BinaryIO, SyncingFile(filesystem.absolute(path), "a"))
        try:
            lock(file.fileno(), path)
            if not os.path.samestat(os.fstat(file.fileno()), os.stat(filesystem.absolute(path))):
                raise changed(path)  # between opening and locking
            self._whole_size = os.fstat(file.fileno()).st_size
            if self._whole_size:
                options = _as_the_file(Input(path, self._whole_size, "", filesystem), options)
            self.options = options.for_target(path)
            _check_appendable(path, self.options)
        except BaseException:
            file.close()
            raise
        super().__init__(file, Encoding.of(self.options))

    def flush(self) -> None:
        if self.records or not self._whole_size:
            self.end_member()
        self._whole_size = self._file.tell()

    def finish(self) -> None:
        self.flush()
        self.close()
        unlock(self._file.fileno())
        self._filesystem.finish(self._file)
        self._filesystem.sync(split(self._path)[0])

    def abandon(self) -> None:
        """After a failed write, go back to the last flush."""
        self.close()
        with suppress(OSError, ValueError), self._file:
            if self._file.tell() != self._whole_size:
                self._file.truncate(self._whole_size)
            unlock(self._file.fileno())


def _check_appendable(path: str, options: WriteOptions) -> None:
    if options.format.part_framing is None or options.format.holds_one:
        raise Error(f'{path}: framing "{options.framing}" cannot be appended to')
    if not options.compressor.codec.joins:
        raise Error(
            f"{path}: {options.compression} cannot be appended to, since other readers could "
            "silently stop at the old end. Convert the file to gzip, and append to that"
        )


def _as_the_file(input: Input, options: WriteOptions) -> WriteOptions:
    """`options` with the file's own format, once its end is known to be whole."""
    named = ReadOptions(framing=options.framing, max_record_size=LARGEST_RECORD, needs=NOTHING)
    layout = probe(input, replace(named, framing=None)) if options.framing else None
    if layout and layout.framing not in (None, options.framing):
        raise Error(f"{input.name} is {layout.framing}, so {options.framing} cannot be appended")
    whole = Split(input, layout if layout and layout.framing else probe(input, named))
    if not _tail_is_whole(whole, named) and (fault := _first_fault(whole, named)):
        advice = "; nothing can be appended until it is mended with `repair`"
        raise fault.adding(advice)
    assert isinstance(whole.layout, Layout)
    framing, compression, packed = whole.layout[:3]
    if packed or options.compression not in (None, compression):
        held = "zstd, record by record" if packed else compression
        raise Error(f"{input.name} has compression {held}, which these records would not have")
    return replace(options, framing=framing or options.framing, compression=compression)


def _tail_is_whole(whole: Split, options: ReadOptions) -> bool:
    """Whether the last records are sound. False if only reading the whole file would find them."""
    size, format = whole.input.size or 0, format_of(whole.layout)
    if size <= TAIL_SIZE or not (whole.is_plain and format.is_cut_cheaply):
        return False
    tail = format.align(whole, size - TAIL_SIZE, size, options)
    return tail.start < size and not _first_fault(tail._replace(stop=None), options)


def _first_fault(split: Split, options: ReadOptions) -> RecordError | None:
    last = None
    with Reading(split, options) as reading:
        for item in reading:
            if isinstance(item, RecordError):
                return item
            last = item
    is_text = format_of(split.layout).is_text
    if is_text and last and last.position_after(-1).offset - last.keys[-1] == len(last.payload(-1)):
        return last.error(TruncatedError, -1, "the last line has no line break")
    return None
