"""The local disk as a `FileSystem`, and locks on its files."""

from __future__ import annotations

import errno
import io
import os
import re
import stat
import sys
from contextlib import ExitStack, suppress
from typing import BinaryIO, cast

from pbstream.core.errors import Error
from pbstream.storage.filesystem import WILDCARD, Entry, FileSystem, join, split
from pbstream.storage.syncing import NamedFile, SyncingFile, naming
from pbstream.storage.watching import WatchedFile

OPEN_DESCRIPTOR = re.compile(r"/dev/(stdin|stdout|stderr)|/(?:dev|proc/self)/fd/(\d+)")
# How network and FUSE file systems refuse what they have no means for.
UNSUPPORTED = (errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS)


class LocalFileSystem(FileSystem):
    """The local disk. Relative paths start at `base`, which a later `os.chdir` does not move."""

    is_local = True

    def __init__(self, base: str = "", *, scratch: bool = False) -> None:
        self._base = base
        self._file_type = NamedFile if scratch else SyncingFile

    def absolute(self, path: str) -> str:
        return os.path.join(self._base, path) if self._base else path or "."

    def for_scratch(self) -> FileSystem:
        return LocalFileSystem(self._base, scratch=True)

    def entry(self, path: str) -> Entry | None:
        try:
            status = os.stat(self.absolute(path))
        except OSError as error:
            # Windows calls a pattern an invalid name.
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP) or (
                error.errno in (errno.EINVAL, errno.ENAMETOOLONG) and WILDCARD.search(path)
            ):
                return None
            raise
        is_file = stat.S_ISREG(status.st_mode) and not OPEN_DESCRIPTOR.fullmatch(path)
        version = _version(status)
        return Entry(
            path, status.st_size if is_file else None, version, stat.S_ISDIR(status.st_mode)
        )

    def list(self, folder: str, prefix: str = "") -> dict[str, Entry]:
        try:
            names = os.listdir(self.absolute(folder))
        except (FileNotFoundError, NotADirectoryError):
            return {}
        paths = {name: join(folder, name) for name in names if name.startswith(prefix)}
        # A dangling link stays in the list, so that it fails when read and is not passed over.
        return {name: self.entry(path) or Entry(path, None) for name, path in paths.items()}

    def open(self, path: str) -> BinaryIO:
        return open(self.absolute(path), "rb", buffering=0)

    def open_entry(self, entry: Entry) -> BinaryIO:
        if entry.size is None:
            return self.open(entry.path)
        return cast(BinaryIO, WatchedFile(self.absolute(entry.path), entry.path))

    def is_same(self, one: Entry, other: Entry) -> bool:
        paths = self.absolute(one.path), self.absolute(other.path)
        if one.version != other.version or not os.path.samefile(*paths):
            return False
        # Some network file systems give every file the number 0.
        return not one.version.endswith(":0") or len(set(map(os.path.realpath, paths))) == 1

    def read_unchanged(self, path: str, size: int, version: str) -> bytes:
        """The whole file if it is still as it was found, and otherwise nothing."""
        descriptor = os.open(self.absolute(path), os.O_RDONLY | getattr(os, "O_BINARY", 0))
        try:
            data = os.read(descriptor, size + 1)
            return data if len(data) == size and _version(os.fstat(descriptor)) == version else b""
        finally:
            os.close(descriptor)

    def recheck(self, file: BinaryIO, entry: Entry) -> tuple[int | None, bool]:
        # A new inode number alone proves nothing: some network file systems renumber files.
        status, (time, _, number) = os.fstat(file.fileno()), entry.version.partition(":")
        looks_alike = (time, entry.size) == (str(status.st_mtime_ns), status.st_size)
        has_grown = number == str(status.st_ino) and status.st_size > (entry.size or 0)
        return status.st_size, bool(number) and not looks_alike and not has_grown

    def create(self, path: str) -> BinaryIO:
        try:
            file = self._file_type(self.absolute(path), "w")
        except FileNotFoundError:
            os.makedirs(self.absolute(split(path)[0]), exist_ok=True)
            file = self._file_type(self.absolute(path), "w")
        return cast(BinaryIO, io.BufferedWriter(file))

    def rename(self, path: str, new_path: str) -> None:
        os.replace(self.absolute(path), self.absolute(new_path))

    def remove(self, path: str) -> None:
        path = self.absolute(path)
        with suppress(FileNotFoundError):
            if stat.S_ISDIR(os.lstat(path).st_mode):
                for name in os.listdir(path):
                    self.remove(join(path, name))
                os.rmdir(path)
            else:
                os.unlink(path)

    def finish(self, file: BinaryIO, *, durable: bool = True) -> None:
        with naming(file.name), file:
            file.flush()
            if durable:
                os.fsync(file.fileno())

    def sync(self, path: str) -> None:
        path = self.absolute(path)
        if sys.platform == "win32" and os.path.isdir(path):
            return
        descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
        try:
            with naming(path):
                os.fsync(descriptor)
        except OSError as error:
            if error.errno not in UNSUPPORTED:
                raise
        finally:
            os.close(descriptor)

    def claim(self, folder: str) -> ExitStack:
        folder = self.absolute(folder)
        os.makedirs(folder, exist_ok=True)
        if sys.platform == "win32":
            return ExitStack()
        with ExitStack() as held, suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(open_locked(folder, folder, held)), os.stat(folder)):
                return held.pop_all()
        return self.claim(folder)  # its last owner removed it just now


def _version(status: os.stat_result) -> str:
    return f"{status.st_mtime_ns}:{status.st_ino}"


def open_locked(path: str, name: str, held: ExitStack) -> int:
    """Open and lock a file or folder, until `held` is closed. Returns its descriptor."""
    held.callback(os.close, descriptor := os.open(path, os.O_RDONLY | os.O_NONBLOCK))
    lock(descriptor, name)
    held.callback(unlock, descriptor)
    return descriptor


def lock(descriptor: int, path: str) -> None:
    """Lock an open file until it is closed or its process dies, if its file system has locks."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Error(f"another writer is at work on this output: it holds {path}") from None
        except OSError:
            pass


def unlock(descriptor: int) -> None:
    """Release a lock. Closing would not, while a forked child has the descriptor too."""
    if sys.platform != "win32":
        import fcntl

        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)


LOCAL = LocalFileSystem()
