"""The files behind a `Dataset`: their edges, and the few of them that are open."""

from __future__ import annotations

import os
import weakref
from array import array
from collections import deque
from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple, TypeVar

from pbstream.core.errors import CorruptError, RecordError
from pbstream.formats.detection import Layout
from pbstream.formats.framed.fetch_kernel import Fetcher, OpenFile
from pbstream.formats.framed.indexing import find_edges
from pbstream.formats.framed.lengths import changed
from pbstream.formats.opening import Reading, Split
from pbstream.formats.options import ReadOptions
from pbstream.framing.frames import UNLIMITED
from pbstream.framing.names import CODES
from pbstream.storage.handles import Handle, in_this_process
from pbstream.storage.inputs import Input

E = TypeVar("E", bound=RecordError)


class IndexedFile(NamedTuple):
    input: Input
    format: Layout
    edges: array[int]

    def error(self, kind: type[E], row: int, reason: str) -> E:
        return kind(reason, self.input.name, self.edges[row], row, self.edges[row + 1])


class OpenFiles:
    """Takes no lock, so that a fork cannot leave one held: each step is atomic by itself."""

    def __init__(self, files: list[IndexedFile], options: ReadOptions, most_open: int) -> None:
        self.files = files
        self._arguments = files, options, most_open
        self._options = options
        self._most_open = most_open
        self._open_files = [OpenFile(edges, _code(format)) for _, format, edges in files]
        self._open: deque[OpenFile] = deque()
        self._versions = [file.input.version for file in files]
        _ALL.add(self)

    def __reduce__(self) -> tuple[Callable[..., OpenFiles], tuple[object, ...]]:
        return OpenFiles, self._arguments

    def fetcher(self) -> Fetcher:
        """It refers to this object and not the reverse, so no cycle keeps files open."""
        firsts = array("q", accumulate((len(file.edges) - 1 for file in self.files), initial=0))
        longest = min(self._options.max_record_size, UNLIMITED)
        return Fetcher(self._open_files, firsts, longest, self._open_file, self._read_slowly)

    def close(self, keep: int = 0) -> None:
        """Let go of the files that were opened first."""
        while len(self._open) > keep:
            try:
                self._open.popleft().handle = None
            except IndexError:  # another thread was quicker
                return

    def _open_file(self, number: int) -> Handle:
        self.close(self._most_open - 1)
        handle = Handle(self.files[number].input)
        self._check_unchanged(number)
        self._open_files[number].handle = handle
        self._open.append(self._open_files[number])
        return handle

    def _check_unchanged(self, number: int) -> None:
        """A file that was touched, or is a copy on another machine, must have the same edges."""
        input, format, edges = self.files[number]
        input = in_this_process(input)
        entry = input.filesystem.entry(input.name) if input.filesystem else None
        if not entry or entry.size != input.size:
            raise changed(input)
        if entry.version != self._versions[number]:
            if find_edges(input, format, None, self._options) != edges:
                raise changed(input)
            self._versions[number] = entry.version

    def _read_slowly(self, number: int, row: int) -> bytes:
        """The general reader opens unusual frames, and says what is wrong with a bad one."""
        input, format, edges = file = self.files[number]
        self._check_unchanged(number)
        input = in_this_process(input)._replace(version=self._versions[number])
        split = Split(input, format, edges[row], edges[row] + 1, row)
        with Reading(split, self._options) as reading:
            item = next(iter(reading))
        if isinstance(item, RecordError):
            raise item
        if reading.offset != edges[row + 1]:
            reason = "the record is not of the size that its index gives: run `pbstream index`"
            raise file.error(CorruptError, row, reason)
        return item.payload(0)


def _code(format: Layout) -> int:
    return -1 if format.packed or format.framing == "single" else CODES[format.framing or ""]


_ALL: weakref.WeakSet[OpenFiles] = weakref.WeakSet()


def _after_fork() -> None:
    """Connections and locks are the parent's."""
    for open_files in _ALL:
        open_files.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
