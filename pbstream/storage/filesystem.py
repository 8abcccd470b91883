"""The few file operations that pbstream needs."""

from __future__ import annotations

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import BinaryIO, NamedTuple, TypeVar

from pbstream.core.threads import Threads

T = TypeVar("T")
R = TypeVar("R")

WILDCARD = re.compile(r"[*?[]")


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
        self.connect()
        with closing(Threads(self.concurrency)) as threads:
            calls = [threads.submit(function, item) for item in items]
            return [call.result() for call in calls]

    def connect(self) -> None:  # noqa: B027
        """Make its client now, so that threads which start together do not each make one."""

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

    def claim(self, folder: str) -> ExitStack:
        """Take a work folder for this process alone, if possible, until the result is closed."""
        return ExitStack()

    def exists(self, path: str) -> bool:
        return self.entry(path) is not None

    def read_bytes(self, path: str) -> bytes:
        with self.open(path) as file:
            return file.read()

    def write_bytes(self, path: str, data: bytes) -> None:
        """Write a small file whole or not at all."""
        with self.replacing(path) as file:
            file.write(data)

    @contextmanager
    def creating(self, path: str, *, durable: bool = True) -> Iterator[BinaryIO]:
        """A new file, which is finished when the block ends, or abandoned if that fails."""
        file = self.create(path)
        try:
            yield file
            self.finish(file, durable=durable)
        except BaseException:
            self.abandon(file)
            raise

    @contextmanager
    def replacing(self, path: str, *, durable: bool = True) -> Iterator[BinaryIO]:
        """A file that appears whole. It takes no lock, so several processes may write it."""
        staged = f"{split(path)[0]}.{os.urandom(8).hex()}.new"
        try:
            with self.creating(staged, durable=durable) as file:
                yield file
            self.rename(staged, path)
        except BaseException:
            with suppress(OSError):
                self.remove(staged)
            raise


def split(path: str) -> tuple[str, str]:
    """The folder, with its closing slash, and the name."""
    cut = path.rfind("/") + 1
    return path[:cut], path[cut:]


def join(folder: str, name: str) -> str:
    return folder + name if not folder or folder.endswith("/") else f"{folder}/{name}"


def shared_start(names: Collection[str]) -> str:
    """What all of them start with. Python 3.15 deprecates `os.path.commonprefix`."""
    first, last = min(names, default=""), max(names, default="")
    return first[: next((at for at, own in enumerate(first) if own != last[at]), len(first))]
