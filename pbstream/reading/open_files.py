"""The files behind a `Dataset`: their edges, and the few of them that are open."""

from __future__ import annotations

import errno
import os
import platform
import sys
import weakref
from array import array
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from functools import partial
from itertools import accumulate
from shlex import quote
from typing import Any, NamedTuple, TypeAlias, TypeVar

from pbstream.core.block import Block, blocks_of
from pbstream.core.errors import CorruptError, Error, RecordError, changed, option, raise_error
from pbstream.formats.base import Directory, Layout, Split
from pbstream.formats.opening import Reading
from pbstream.formats.options import ReadOptions
from pbstream.formats.registry import FORMATS, format_of
from pbstream.formats.stated import wrong_length
from pbstream.framing.frames import UNLIMITED
from pbstream.reading.fetch_kernel import Fetcher, OpenFile
from pbstream.reading.splits import read_splits
from pbstream.steps.chain import Chain
from pbstream.storage.handles import Handle
from pbstream.storage.inputs import Input

E = TypeVar("E", bound=RecordError)
Held: TypeAlias = tuple[int, int, Block]
"""A file's number, a row, and records from that row on."""


class IndexedFile(NamedTuple):
    """`rows` are the records that are wanted, if not all are."""

    input: Input
    layout: Layout
    edges: array[int]
    directory: Directory | None = None
    rows: range | None = None

    @property
    def wanted(self) -> range:
        return range(len(self.edges) - 1) if self.rows is None else self.rows

    @classmethod
    def of(cls, input: Input, index: str | None, options: ReadOptions) -> IndexedFile:
        if input.start:
            return cls.of(input._replace(start=None), index, options)._from(input, options)
        if stated := input.stated:
            file = cls.of(input._replace(stated=None), index, options)
            if len(file.wanted) != stated.records:
                raise wrong_length(input, len(file.wanted))
            return file._replace(rows=range(stated.first, stated.stop))
        if not (input.is_local or index) and options.format.is_checked:
            # This spares a download of the file's opening. Only that shows if records are packed.
            fresh = options.format.fresh_index(input, options)
            edges = fresh.edges(input) if fresh and format_of(fresh.layout).is_checked else None
            if fresh and edges and edges[-1] == input.size:
                return cls(input, fresh.layout, edges)
        whole = whole_file(input, options, "random access")
        assert whole.layout is not None
        if whole.stop is None and not whole.is_plain:
            if not _first_block(whole, options):
                return cls(input, whole.layout, array("q", [0]))
            format_of(whole.layout).indexer(whole, None, ())  # raises if no index would help
            raise _no_restarts(input, whole.layout)
        if index and whole.layout.table is not None:
            raise Error(f"{input.name} is compressed, and takes no {option('index')}")
        if directory := format_of(whole.layout).directory(whole, options):
            return cls(input, whole.layout, directory.edges, directory)
        edges = format_of(whole.layout).edges(whole, options, index)
        if edges is None:
            edges = array("q")
            for block in _records(whole, options):
                edges += block.keys
            edges.append(whole.stop or 0)
        return cls(input, whole.layout, edges)

    def _from(self, rest: Input, options: ReadOptions) -> IndexedFile:
        """The rows from `rest.start` on. One is read, so a false position fails as in `read`."""
        if not (block := _first_block(Split.of(rest), options)):
            return self._replace(rows=self.wanted[:0])
        with closing(OpenFiles([self], options, 1)) as alone:
            key, key_of = block.keys[0], partial(alone.key_of, 0)
            rows = self.wanted[bisect_left(self.wanted, key, key=key_of) :]
            if not rows or key_of(rows[0]) != key:
                raise Error(f"{rest.name} has no record at offset {key}: has the file changed?")
        return self._replace(rows=rows)

    def error(self, kind: type[E], row: int, reason: str) -> E:
        are_rows = self.edges[-1] == len(self.edges) - 1 != self.input.size
        if are_rows or self.layout.table is not None:
            return kind(reason, self.input.name, index=row)
        return kind(reason, self.input.name, self.edges[row], row, self.edges[row + 1])


def whole_file(input: Input, options: ReadOptions, purpose: str) -> Split:
    """All of a file, with its layout settled. A stream or a foreign file is refused."""
    if input.size is None or input.start:
        raise Error(f"{input.name}: {purpose} needs whole files, not a stream or a position")
    with Reading(Split(input), options, enters=True) as reading:
        if reading.refusal:
            raise reading.refusal
    format = format_of(reading.layout)
    whole = format.settled(Split(input, reading.layout), options)
    return whole._replace(stop=format.extent(whole, options))


def _no_restarts(input: Input, layout: Layout) -> Error:
    suffix, name = (*FORMATS[format_of(layout).name].suffixes, "pb")[0], quote(input.name)
    return Error(
        f"{input.name} is compressed ({layout.compression}), and random access needs a table of "
        f"restart points. Run `pbstream index {name}`, or: pbstream convert {name} new.{suffix}.gz"
    )


def _records(split: Split, options: ReadOptions) -> Generator[Block]:
    decoding = Chain([], options)
    for block in blocks_of(read_splits([split], options, False)):
        yield decoding.records(block, raise_error)


def _first_block(split: Split, options: ReadOptions) -> Block | None:
    with closing(_records(split, options)) as blocks:
        return next(filter(len, blocks), None)


class OpenFiles:
    """Takes no lock, so that a fork cannot leave one held: each step is atomic by itself."""

    def __init__(
        self, files: list[IndexedFile], options: ReadOptions, most_open: int, machine: str = ""
    ) -> None:
        self.files = files
        self.are_compressed = all(file.layout.table is not None for file in files if file.wanted)
        self._arguments = files, options, most_open, machine or platform.node()
        self._options = options
        self._most_open = min(most_open, _descriptors_to_spare())
        # Another machine may have copies of the files, with times of their own.
        self._may_be_copies = set(range(len(files)) if machine not in ("", platform.node()) else ())
        self._open_files = [
            OpenFile(file.edges, _code(file.layout), file.wanted.start) for file in files
        ]
        self._open: deque[OpenFile] = deque()
        self._versions = [file.input.version for file in files]
        self._fetched: Held = -1, 0, Block.of([])
        _ALL.add(self)

    def __reduce__(self) -> tuple[Callable[..., OpenFiles], tuple[object, ...]]:
        return OpenFiles, self._arguments

    def fetcher(self) -> Fetcher:
        """It refers to this object and not the reverse, so no cycle keeps files open."""
        firsts = array("q", accumulate((len(file.wanted) for file in self.files), initial=0))
        longest = min(self._options.max_record_size, UNLIMITED)
        return Fetcher(self._open_files, firsts, longest, self._open_file, self._read_slowly)

    def close(self, keep: int = 0) -> None:
        """Let go of the files that were opened first."""
        with suppress(IndexError):  # another thread was quicker
            while len(self._open) > keep:
                self._open.popleft().handle = None

    def _open_file(self, number: int) -> Handle:
        self.close(self._most_open - 1)
        try:
            handle = Handle(self.files[number].input)
        except OSError as error:
            if error.errno != errno.EMFILE or not self._open:
                raise
            self._most_open = max(len(self._open) // 2, 1)
            return self._open_file(number)
        self._check_unchanged(number)
        self._open_files[number].handle = handle
        self._open.append(self._open_files[number])
        return handle

    def _check_unchanged(self, number: int) -> None:
        """A remote file needs no check, as each request names its version."""
        input, _, edges, *_ = self.files[number]
        if not (input.filesystem and input.is_local):
            return
        entry = input.filesystem.entry(input.name)
        if not entry or entry.size != input.size:
            raise changed(input.name)
        # The time alone, as some network file systems renumber files.
        if entry.version.partition(":")[0] != self._versions[number].partition(":")[0]:
            copy = input._replace(version=entry.version)
            may_be_copy = number in self._may_be_copies
            if not may_be_copy or IndexedFile.of(copy, None, self._options).edges != edges:
                raise changed(input.name)
            self._versions[number] = entry.version
        self._may_be_copies.discard(number)

    def key_of(self, number: int, row: int) -> int:
        if self.files[number].layout.table is None:
            return self.files[number].edges[row]
        _, first, block = self._in_segment(number, row, self._fetched)
        return block.keys[row - first]

    def by_segments(self, places: list[tuple[int, int]], each: Callable[..., Any]) -> list[bytes]:
        """The records at these files and rows, of compressed files. No segment is read twice.

        Args:
            each: Is used as `map`, with a call for each segment.
        """
        groups: dict[tuple[int, int], list[int]] = {}
        for number, row in sorted(set(places)):
            table, edges = self.files[number].layout.table, self.files[number].edges
            assert table is not None
            groups.setdefault((number, table.segment_of(edges[row])), []).append(row)
        found: dict[tuple[int, int], bytes] = {}

        def read(group: tuple[int, int]) -> None:
            number, held = group[0], self._fetched
            for row in groups[group]:
                _, first, block = held = self._in_segment(number, row, held)
                found[number, row] = block.payload(row - first)

        list(each(read, list(groups)))
        return [found[place] for place in places]

    def _in_segment(self, number: int, row: int, held: Held) -> Held:
        """A block of a compressed file that has the record: `held`, if that does."""
        if held[0] == number and 0 <= row - held[1] < len(held[2]):
            return held
        self._check_unchanged(number)
        input, layout, edges, *_ = self.files[number]
        table = layout.table
        assert table is not None
        segment = table.segment_of(edges[row])
        start, stop = table.keys[segment : segment + 2]
        input, first = input._replace(version=self._versions[number]), bisect_left(edges, start)
        split = Split(input, layout, start, stop, table.rows[segment])
        with closing(_records(split, self._options)) as blocks:
            for block in blocks:
                if row < first + len(block):
                    self._fetched = held = number, first, block
                    return held
                first += len(block)
        raise changed(input.name)

    def _read_slowly(self, number: int, row: int) -> bytes:
        """The general reader opens unusual frames, and says what is wrong with a bad one."""
        file, (fetched, first, held) = self.files[number], self._fetched
        if fetched == number and 0 <= row - first < len(held):
            return held.payload(row - first)
        if file.directory:
            return self._fetch(file.directory, number, row)
        if file.layout.table is not None:
            _, first, held = self._in_segment(number, row, self._fetched)
            return held.payload(row - first)
        self._check_unchanged(number)
        input = file.input._replace(version=self._versions[number])
        stop = min(row + format_of(file.layout).fetch_ahead, len(file.edges) - 1)
        split = Split(input, file.layout, file.edges[row], file.edges[stop - 1] + 1, row)
        block = _first_block(split, self._options)
        is_framed = format_of(file.layout).frame_code >= 0
        if not block or (is_framed and block.position_after(0).offset != file.edges[row + 1]):
            reason = "the record is not of the size that its index gives: run `pbstream index`"
            raise file.error(CorruptError, row, reason)
        if len(block) > 1:
            self._fetched = number, row, block
        return block.payload(0)

    def _fetch(self, directory: Directory, number: int, row: int) -> bytes:
        handle = self._open_files[number].handle or self._open_file(number)
        try:
            found = directory.fetch(handle.read, row)
        except RecordError:
            self._check_unchanged(number)
            raise
        if isinstance(found, bytes):
            return found
        first, group = found
        self._fetched = number, first, group
        return group.payload(row - first)


def _descriptors_to_spare() -> int:
    if sys.platform == "win32":
        return UNLIMITED
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return UNLIMITED if limit < 0 else max(limit // 4, 1)


def _code(layout: Layout) -> int:
    """That of the framing, if the kernel can open its frames."""
    return -1 if layout.packed or layout.table is not None else format_of(layout).frame_code


_ALL: weakref.WeakSet[OpenFiles] = weakref.WeakSet()


def _after_fork() -> None:
    """Connections and locks are the parent's."""
    for open_files in _ALL:
        open_files.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
