"""The raw bytes of an open file, chunk by chunk."""

import io
import os
import time
from collections.abc import Generator
from typing import BinaryIO

from pbstream.core.errors import Error
from pbstream.storage.watching import WatchedFile

POLL_SECONDS = 0.05


def read_chunks(
    file: BinaryIO, name: str, chunk_size: int, size: int | None = None
) -> Generator[bytes, None, None]:
    """What `file` has, as soon as it has it: to its end, or exactly `size` bytes."""
    # `read` would wait for a pipe to fill the chunk. The base class's `read1` only raises.
    has_read1 = getattr(type(file), "read1", None) is not io.BufferedIOBase.read1
    read = getattr(file, "read1", file.read) if has_read1 else file.read
    while size is None or size > 0:
        chunk = read(chunk_size if size is None else min(chunk_size, size))
        if chunk == b"" and isinstance(file, io.BufferedReader) and not file.isatty():
            chunk = file.read(1)  # unlike `read1`, this tells "not yet" from the end
        if chunk is None:
            raise non_blocking(name)
        if not chunk:
            if size is not None:
                raise Error(f"{name} ended {size} bytes early: it changed, or the link dropped")
            return
        if size is not None:
            size -= len(chunk)
        yield chunk


def read_at(file: BinaryIO, name: str, size: int, offset: int) -> bytes:
    """Exactly `size` bytes from `offset` on."""
    file.seek(offset)
    return b"".join(read_chunks(file, name, size, size))


def non_blocking(name: str) -> Error:
    return Error(f"{name} is in non-blocking mode, where waiting looks like the end")


def follow_chunks(file: BinaryIO, path: str, chunk_size: int) -> Generator[bytes, None, None]:
    """A growing local file, with an empty chunk before each wait. Ends when it is replaced."""
    if isinstance(file, WatchedFile):
        file.is_watched = False
    last = b""
    while True:
        replaced = _is_replaced(file, path)
        if not _still_holds(file, last):
            return
        if chunk := file.read(chunk_size):
            last = chunk[-64:]
            yield chunk
        elif replaced:
            return
        else:
            yield b""
            time.sleep(POLL_SECONDS)


def _is_replaced(file: BinaryIO, path: str) -> bool:
    try:
        return not os.path.samestat(os.fstat(file.fileno()), os.stat(path))
    except FileNotFoundError:  # moved away, and perhaps still written to
        return False


def _still_holds(file: BinaryIO, last: bytes) -> bool:
    """Whether the bytes last read are still there, as they are not after a rewrite in place."""
    file.seek(-len(last), os.SEEK_CUR)
    return file.read(len(last)) == last
