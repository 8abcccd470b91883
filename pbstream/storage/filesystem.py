"""The few file operations that pbstream needs, and the local disk's version of them."""

from __future__ import annotations

import errno
import io
import os
import re
import stat
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from importlib import import_module
from typing import Any, BinaryIO, NamedTuple, Protocol, TypeAlias, TypeVar, cast

from pbstream.core.errors import Error, option
from pbstream.core.threads import Threads
from pbstream.storage.syncing import SyncingFile
from pbstream.storage.watching import WatchedFile

T = TypeVar("T")
R = TypeVar("R")

URL = re.compile(r"[A-Za-z][\w+.-]+(://|::)")
DRIVERS = "pbstream.storage.stores.drivers"
WILDCARD = re.compile(r"[*?[]")
OPEN_DESCRIPTOR = re.compile(r"/dev/(stdin|stdout|stderr)|/(?:dev|proc/self)/fd/(\d+)")
# How network and FUSE file systems refuse what they have no means for.
UNSUPPORTED = (errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS)


class UniversalPath(Protocol):
    """A `UPath`. Its text is a URL."""

    @property
    def storage_options(self) -> Mapping[str, Any]: ...


class Entry(NamedTuple):
    """A file or folder. Pipes and devices have no `size`; `version` changes with the content."""

    path: str
    size: int | None
    version: str = ""
    is_folder: bool = False


class FileSystem(ABC):
    """Paths are whole (URLs keep their scheme), use `/`, and are never patterns."""

    shared = True
    """Whether other processes see the same files."""

    is_local = False
    """Whether `os` can work on the files, by their `absolute` paths."""

    concurrency = 1
    """How many requests are worth having in flight."""

    lists_flat = False
    """Whether one listing can give all that is below a folder, and its names' start narrows it."""

    writes_whole = False
    """Whether a file appears only once it is complete."""

    has_journals = True
    """Whether pbstream may have been stopped in the middle of a commit here."""

    @abstractmethod
    def entry(self, path: str) -> Entry | None:
        """What is at `path`, if anything."""

    @abstractmethod
    def list(self, folder: str, prefix: str = "") -> dict[str, Entry]:
        """What is directly in `folder` and starts with `prefix`, hidden or not, by name.

        A folder that does not exist has nothing in it.
        """

    @abstractmethod
    def open(self, path: str) -> BinaryIO:
        """Open for reading. A failure to read must raise, never look like the end."""

    @abstractmethod
    def create(self, path: str) -> BinaryIO:
        """Open for writing, making folders as needed. End with `finish` or `abandon`."""

    @abstractmethod
    def rename(self, path: str, new_path: str) -> None:
        """Move a file over whatever is there. It may copy and then delete."""

    @abstractmethod
    def remove(self, path: str) -> None:
        """Delete a file, or a folder with all in it, if it is there."""

    def stat(self, path: str) -> Entry | None:
        """The file at `path`, if there is one. It can cost less than `entry`."""
        entry = self.entry(path)
        return entry if entry and not entry.is_folder else None

    def scan(self, folder: str, prefix: str = "", *, flat: bool = False) -> Iterator[Entry]:
        """As `list`, a page at a time. `flat` is for file systems that have `lists_flat`."""
        return iter(self.list(folder, prefix).values())

    def open_entry(self, entry: Entry) -> BinaryIO:
        """Open a file that was found. A change to it is an error, never a mix of versions."""
        return self.open(entry.path)

    def place(self, entry: Entry, new_path: str) -> None:
        """As `rename`, but where that takes a copy the old name is left for the caller."""
        self.rename(entry.path, new_path)

    def remove_files(self, paths: Sequence[str]) -> None:
        for path in paths:
            self.remove(path)

    def is_same(self, one: Entry, other: Entry) -> bool:
        """Whether links make these two one file or folder."""
        return False

    def each(self, function: Callable[[T], R], items: Iterable[T]) -> Sequence[R]:
        """`function` of each item, for work that mostly waits for this storage."""
        if self.concurrency == 1:
            return [function(item) for item in items]
        with closing(Threads(self.concurrency)) as threads:
            calls = [threads.submit(function, item) for item in items]
            return [call.result() for call in calls]

    def absolute(self, path: str) -> str:
        return path

    def for_scratch(self) -> FileSystem:
        """The same, for files that are deleted before they need to reach the disk."""
        return self

    def recheck(self, file: BinaryIO, entry: Entry) -> tuple[int | None, bool]:
        """The size of `file`, just opened, and whether it is another than `entry` described."""
        return entry.size, False

    def finish(self, file: BinaryIO, *, durable: bool = True) -> None:
        """Close a created file; with `durable`, so that it survives a power cut."""
        file.close()

    def abandon(self, file: BinaryIO) -> None:
        """Close a created file whose content is not wanted."""
        with suppress(OSError):
            file.close()

    def sync(self, path: str) -> None:  # noqa: B027
        """Make a closed file, or the names in a folder, survive a power cut."""

    def claim(self, folder: str) -> Callable[[], None]:
        """Take a work folder for this process alone, if that is possible. Returns the release."""
        return lambda: None

    def exists(self, path: str) -> bool:
        return self.entry(path) is not None

    def read_bytes(self, path: str) -> bytes:
        with self.open(path) as file:
            return file.read()

    def write_bytes(self, path: str, data: bytes) -> None:
        """Write a small file whole or not at all, by way of `path + ".new"`."""
        file = self.create(f"{path}.new")
        try:
            file.write(data)
            self.finish(file)
        except BaseException:
            self.abandon(file)
            raise
        self.rename(f"{path}.new", path)


class LocalFileSystem(FileSystem):
    """The local disk. Relative paths start at `base`, which a later `os.chdir` does not move."""

    is_local = True

    def __init__(self, base: str = "", *, scratch: bool = False) -> None:
        self._base = base
        self._file_type = io.FileIO if scratch else SyncingFile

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
        with file:
            file.flush()
            if durable:
                os.fsync(file.fileno())

    def sync(self, path: str) -> None:
        path = self.absolute(path)
        if sys.platform == "win32" and os.path.isdir(path):
            return
        descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in UNSUPPORTED:
                raise
        finally:
            os.close(descriptor)

    def claim(self, folder: str) -> Callable[[], None]:
        folder = self.absolute(folder)
        os.makedirs(folder, exist_ok=True)
        if sys.platform == "win32":
            return lambda: None
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            lock(descriptor, folder)
            if not os.path.samestat(os.fstat(descriptor), os.stat(folder)):
                raise FileNotFoundError(folder)
        except FileNotFoundError:  # its last owner removed it just now
            os.close(descriptor)
            return self.claim(folder)
        except BaseException:
            os.close(descriptor)
            raise

        def release() -> None:
            unlock(descriptor)
            os.close(descriptor)

        return release


def _version(status: os.stat_result) -> str:
    return f"{status.st_mtime_ns}:{status.st_ino}"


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
    """Closing is not enough while a child that was forked meanwhile has the descriptor too."""
    if sys.platform != "win32":
        import fcntl

        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)


LOCAL = LocalFileSystem()

Locator: TypeAlias = Callable[[str], tuple[FileSystem, str]]


def locate(path: str, storage_options: Mapping[str, Any] | None = None) -> tuple[FileSystem, str]:
    """The file system that holds `path`, and the path as that file system writes it."""
    path = path.removeprefix("file://")
    if URL.match(path) and not os.path.lexists(path):
        drivers = import_module(DRIVERS)  # it loads fsspec, and builds on this module
        return cast(tuple[FileSystem, str], drivers.locate_url(path, storage_options or {}))
    path = os.path.expanduser(path).replace(os.sep, "/")
    return LOCAL if os.path.isabs(path) else LocalFileSystem(os.getcwd()), path


def locator_for(
    storage_options: Mapping[str, Any] | None,
    default: Locator = locate,
    name: str = "storage_options",
) -> Locator:
    """A locator that gives these options to fsspec's drivers. It pickles."""
    if storage_options is not None and not isinstance(storage_options, Mapping):
        raise Error(f"{option(name)} takes a dict, not {type(storage_options).__name__}")
    return partial(locate, storage_options=dict(storage_options)) if storage_options else default


def target_locator(
    target: object, sources: object, options: Mapping[str, Any], default: Locator = locate
) -> Locator:
    """That of a job's target. The sources' options apply only to their own kind of store."""
    if (own := options.get("target_storage_options")) is not None:
        return locator_for(own, default, "target_storage_options")
    names = sources if isinstance(sources, list | tuple) else [sources]
    schemes = {path_text(name).partition("://")[:2] for name in (target, *names) if is_path(name)}
    is_one_kind = len([scheme for scheme in schemes if scheme[1]]) <= 1
    return locator_for(options.get("storage_options") if is_one_kind else None, default)


def is_path(given: object) -> bool:
    """Whether this is a name: text, a path object or a `UPath`."""
    return isinstance(given, str | os.PathLike) or (
        hasattr(given, "storage_options") and hasattr(given, "joinpath")
    )


def path_text(given: Any) -> str:
    return str(given) if hasattr(given, "storage_options") else os.fsdecode(given)


def locate_given(given: Any, locator: Locator = locate) -> tuple[FileSystem, str]:
    """Locate a name as the user gave it. A `UPath` brings its own options."""
    return locator_for(getattr(given, "storage_options", None), locator)(path_text(given))


def split(path: str) -> tuple[str, str]:
    """The folder, with its closing slash, and the name."""
    cut = path.rfind("/") + 1
    return path[:cut], path[cut:]


def join(folder: str, name: str) -> str:
    return folder + name if not folder or folder.endswith("/") else f"{folder}/{name}"
