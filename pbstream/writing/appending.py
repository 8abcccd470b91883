"""Add records to a local file, in place."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import replace
from typing import BinaryIO, cast

from pbstream.core.errors import Error, RecordError
from pbstream.formats.detection import Layout
from pbstream.formats.framed.splitting import can_guess, guess_start, is_splittable, probe
from pbstream.formats.opening import Reading, Split
from pbstream.formats.options import ReadOptions, WriteOptions
from pbstream.framing.names import LARGEST_RECORD
from pbstream.storage.filesystem import FileSystem, lock, split, unlock
from pbstream.storage.inputs import Input
from pbstream.storage.syncing import SyncingFile
from pbstream.writing.encoding import Encoding, FileEncoder

TAIL_SIZE = 4 << 20


class Appender:
    """Keeps the file's framing and compression. Each flush leaves the file whole."""

    def __init__(self, filesystem: FileSystem, path: str, options: WriteOptions) -> None:
        os.makedirs(filesystem.absolute(split(path)[0]), exist_ok=True)
        self._filesystem, self._path = filesystem, path
        self._file = cast(BinaryIO, SyncingFile(filesystem.absolute(path), "a"))
        try:
            lock(self._file.fileno(), path)
            self._whole_size = os.fstat(self._file.fileno()).st_size
            if self._whole_size:
                options = _as_the_file(Input(path, self._whole_size, "", filesystem), options)
            self.encoding = Encoding.choose(path, options)
            if self.encoding.framing == "single":
                raise Error(f'{path}: framing "single" cannot be appended to')
        except BaseException:
            self._file.close()
            raise
        self.encoder = FileEncoder(self._file, self.encoding)
        self.write_block = self.encoder.write_block

    def flush(self) -> None:
        if self.encoder.records or not self._whole_size:
            self.encoder.end_member()
        self._whole_size = self._file.tell()

    def commit(self) -> list[str]:
        self.flush()
        self.encoder.close()
        unlock(self._file.fileno())
        self._filesystem.finish(self._file)
        self._filesystem.sync(split(self._path)[0])
        return [self._path]

    def abort(self) -> None:
        """After a failed write, go back to the last flush."""
        self.encoder.close()
        with suppress(OSError, ValueError), self._file:
            if self._file.tell() != self._whole_size:
                self._file.truncate(self._whole_size)
            unlock(self._file.fileno())


def _as_the_file(input: Input, options: WriteOptions) -> WriteOptions:
    """`options` with the file's own format, once its end is known to be whole."""
    named = ReadOptions(framing=options.framing, max_record_size=LARGEST_RECORD)
    format = probe(input, replace(named, framing=None)) if options.framing else None
    if format and format.framing not in (None, options.framing):
        raise Error(f"{input.name} is {format.framing}, so {options.framing} cannot be appended")
    whole = Split(input, format if format and format.framing else probe(input, named))
    if not _tail_is_whole(whole, named) and (fault := _first_fault(whole, named)):
        advice = "; nothing can be appended until it is mended with `repair`"
        raise fault.adding(advice)
    assert isinstance(whole.format, Layout)
    framing, compression, packed = whole.format
    if packed or options.compression not in (None, compression):
        held = "zstd, record by record" if packed else compression
        raise Error(f"{input.name} has compression {held}, which these records would not have")
    return replace(options, framing=framing or options.framing, compression=compression)


def _tail_is_whole(whole: Split, options: ReadOptions) -> bool:
    """A quick yes for a long TFRecord file. Others have to be read through."""
    size = whole.input.size or 0
    if size <= TAIL_SIZE or not is_splittable(whole.input, whole.format):
        return False
    if not can_guess(whole, options):
        return False
    start = guess_start(whole.input, size - TAIL_SIZE)
    return start < size and not _first_fault(whole._replace(start=start), options)


def _first_fault(split: Split, options: ReadOptions) -> RecordError | None:
    with Reading(split, options) as reading:
        return next((item for item in reading if isinstance(item, RecordError)), None)
