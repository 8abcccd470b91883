# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""Fetch records by number: find the file, read the frame in one call, and check it."""

from time import perf_counter
from typing import Any

import cython
from crc32c import crc32c

from pbstream.framing.scan_kernel import read_prefix
from pbstream.framing.tfrecord_inline import HEADER, TFRECORD, TRAILER, masked, short_crc
from pbstream.wire.bytes_inline import load32, load64

# Up to here the tables beat a call into the crc32c package.
SHORT_PAYLOAD = cython.declare(cython.Py_ssize_t, 256)
# A look at a file's time costs as much as a read. To copy over a file takes longer than this.
CHECK_SECONDS = cython.declare(cython.double, 20e-6)


@cython.final
@cython.cclass
class OpenFile:
    """One file. `framing` is its code, or -1 if only the general reader can open its frames."""

    edges: cython.const[cython.longlong][::1]
    framing: cython.int
    first_row: cython.longlong  # that is wanted
    checked: cython.double
    handle = cython.declare(object, visibility="public")

    def __init__(self, edges: Any, framing: int, first_row: int) -> None:
        self.edges, self.first_row = edges, first_row
        self.framing = framing
        self.checked = 0
        self.handle = None


@cython.final
@cython.cclass
class Fetcher:
    """Gives payloads by their numbers across files.

    Args:
        firsts: The number of each file's first record, and then the count of all.
        open_file: Takes a file's number, and returns its handle.
        read_slowly: Takes a file's number and a row, and returns the payload or raises.
    """

    _open_files: list[OpenFile]
    _firsts: cython.const[cython.longlong][::1]
    _count: cython.longlong
    _longest: cython.longlong
    _open_file: Any
    _read_slowly: Any

    def __init__(
        self,
        open_files: list[OpenFile],
        firsts: Any,
        longest: int,
        open_file: Any,
        read_slowly: Any,
    ) -> None:
        self._open_files, self._firsts, self._count = open_files, firsts, firsts[len(open_files)]
        self._longest, self._open_file, self._read_slowly = longest, open_file, read_slowly

    def locate(self, key: Any) -> tuple[int, int]:
        """The file and the row of a record."""
        number: cython.longlong = self._number(key)
        file: cython.Py_ssize_t = self._file_of(number)
        entry: OpenFile = self._open_files[file]
        return file, number - self._firsts[file] + entry.first_row

    def many(self, keys: Any) -> list[bytes]:
        return [self.one(key) for key in keys]

    @cython.ccall
    def one(self, key: Any) -> bytes:
        number: cython.longlong = self._number(key)
        file: cython.Py_ssize_t = self._file_of(number)
        entry: OpenFile = self._open_files[file]
        row: cython.Py_ssize_t = number - self._firsts[file] + entry.first_row
        size: cython.longlong = entry.edges[row + 1] - entry.edges[row]
        if entry.framing >= 0 and size <= self._longest:
            handle = entry.handle or self._open_file(file)
            frame: bytes = handle.read_unchecked(size, entry.edges[row])
            now: cython.double = perf_counter()
            if now - entry.checked > CHECK_SECONDS:
                handle.check()
                entry.checked = now
            if len(frame) == size and (payload := _payload(frame, entry.framing)) is not None:
                return payload
        return self._read_slowly(file, row)

    @cython.cfunc
    def _number(self, key: Any) -> cython.longlong:
        if type(key) is not int:
            if not hasattr(key, "__index__"):
                raise TypeError(f"a record's number is an integer, not {type(key).__name__}")
            key = key.__index__()
        if not -self._count <= key < self._count:
            raise IndexError(f"no record {key} in a dataset of {self._count}")
        number: cython.longlong = key
        return number + self._count if number < 0 else number

    @cython.cfunc
    @cython.exceptval(check=False)
    def _file_of(self, number: cython.longlong) -> cython.Py_ssize_t:
        low: cython.Py_ssize_t = 0
        high: cython.Py_ssize_t = len(self._open_files)
        middle: cython.Py_ssize_t
        while high - low > 1:
            middle = (low + high) >> 1
            if self._firsts[middle] <= number:
                low = middle
            else:
                high = middle
        return low


@cython.cfunc
def _payload(frame: bytes, framing: cython.int) -> Any:
    """The payload, if `frame` is exactly one intact frame."""
    if framing != TFRECORD:
        start, length = read_prefix(frame, 0, framing)
        return frame[start:] if start >= 0 and start + length == len(frame) else None
    raw: cython.p_const_uchar = frame
    end: cython.Py_ssize_t = len(frame) - TRAILER
    if end < HEADER or load64(raw, 0) != cython.cast(cython.ulonglong, end - HEADER):
        return None
    if masked(short_crc(raw, 0, 8)) != load32(raw, 8):
        return None
    payload: bytes = raw[HEADER:end]
    crc: cython.uint = short_crc(raw, HEADER, end) if end < SHORT_PAYLOAD else crc32c(payload)
    return payload if masked(crc) == load32(raw, end) else None
