"""Output that appears whole or not at all: files are staged in a hidden folder, then committed."""

from __future__ import annotations

import errno
import io
import os
import stat
import sys
from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from typing import Any, BinaryIO, Protocol, TypeAlias, cast

from pbstream.core.errors import Error, OutputExistsError, option
from pbstream.storage.disk import OPEN_DESCRIPTOR, UNSUPPORTED, open_locked
from pbstream.storage.filesystem import FileSystem, join, split
from pbstream.storage.inputs import binary, stream_name
from pbstream.storage.journal import Journal, place
from pbstream.storage.locating import Locator, UniversalPath, is_path, locate, locate_given
from pbstream.storage.names import Name
from pbstream.storage.partitioned import check_partitions
from pbstream.storage.templates import Template

STANDARD_DESCRIPTORS = {"stdin": 0, "stdout": 1, "stderr": 2}


class Writable(Protocol):
    def write(self, data: Any, /) -> object: ...


Target: TypeAlias = "str | os.PathLike[str] | UniversalPath | Writable"


def unique_name() -> str:
    return os.urandom(12).hex()


class Output:
    """One file or shard set, from before it is staged until it is committed.

    It pickles, so the steps can run in different processes; only `begin` takes a lock. A path
    with `{name}`s is all the partitions of its `template`; `labels` say which are written.
    """

    is_alone = True
    """Whether no other attempt at the same commit can be under way."""

    def __init__(self, filesystem: FileSystem, path: str, *, overwrite: bool | str) -> None:
        self.filesystem, self.template = filesystem, Template.of(path)
        self.name = self.template.whole if self.template else Name.parse(path)
        self._overwrite = overwrite
        self._held, self._held_old = ExitStack(), ExitStack()  # the work folder, and old files
        self.path = path
        if not self.name.sharded:
            entry = filesystem.entry(path)
            if not self.name.prefix or (entry and entry.is_folder):
                raise Error(f"{path} is a folder: name a file in it, such as {join(path, 'out@*')}")
            if "*" in self.name.prefix and not entry:
                raise Error(
                    f"{path}: a target is no pattern: for shards, write @* or @8 in its name"
                )
            if filesystem.is_local and os.path.islink(link := filesystem.absolute(path)):
                self.name = Name(*split(os.path.realpath(link)))

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_held": ExitStack(), "_held_old": ExitStack()}

    def staged(self, file_name: str) -> str:
        return join(self.name.work_folder, file_name)

    def begin(self, *, keep_work: bool = False) -> None:
        """Take the output over from any run that died, and refuse it if it may not be replaced."""
        self._held = self.filesystem.claim(self.name.work_folder)
        try:
            self.complete_commit()
            if not keep_work:
                self.clear_work()
            self.check_absent()
            if self._overwrite and self.filesystem.is_local:
                self._held_old = self._apart_from_appenders(self.replaced())
        except BaseException:
            self.end(keep_work=keep_work)
            raise

    def recover(self) -> None:
        """Complete the commit of a run that died, and refuse output that may not be replaced."""
        self.complete_commit()
        self.check_absent()

    def confirm(self, attempt: str) -> None:
        """Raise if the run has ended while `attempt` was writing. The lock rules that out here."""

    def complete_commit(self) -> None:
        """Finish a commit that was interrupted, if there is one."""
        if journal := self._journal():
            journal.complete(self.filesystem, self.name, is_alone=self.is_alone)

    def _journal(self) -> Journal | None:
        return Journal.read(self.filesystem, self.name.journal) if self.name.sharded else None

    def clear_work(self) -> None:
        entries = self.filesystem.list(self.name.work_folder).values()
        self.filesystem.remove_files([entry.path for entry in entries if not entry.is_folder])
        for folder in (entry.path for entry in entries if entry.is_folder):
            self.filesystem.remove(folder)

    def check_absent(self, labels: Collection[str] | None = None) -> None:
        if self.template and labels is not None:
            check_partitions(self.template, self.filesystem, labels, self._overwrite)
        elif not self._overwrite and (old := self.replaced()):
            raise OutputExistsError(
                f"{self.name.folder}{old[0]} exists: set {option('overwrite', True)} to replace it"
            )

    def replaces(self, path: str) -> bool:
        """Whether a commit would replace or delete the file at `path`, or with partitions may."""
        name = self.inner_name(path)
        if self.template:
            return self.template.owner(name) is not None
        is_ours = self.name.sharded and self.name.shards_among([name])
        return bool(name) and (bool(is_ours) or name == self.name.prefix)

    def inner_name(self, path: str) -> str:
        """A file's name from the output's folder on, or nothing if it is not in that."""
        folder = self.name.folder
        if self.filesystem.is_local:
            folder = join(os.path.realpath(self.filesystem.absolute(folder)), "")
            path = os.path.realpath(path)
        return path[len(folder) :] if path.startswith(folder) else ""

    def final_names(self, count: int, labels: Sequence[str] | None) -> list[str]:
        if self.template:
            return self.template.final_names(labels or ())
        return self.name.file_names(count)

    def commit(self, staged: Sequence[str], labels: Sequence[str] | None = None) -> list[str]:
        """Publish finished, synced files of the work folder as the whole output, and name them."""
        self.check_absent(labels)
        name, names = self.name, self.final_names(len(staged), labels)
        files, old = self.filesystem, self.replaced(labels)
        if old and files.is_local:
            self._keep_mode(name.folder + old[0], staged)
        self._held_old.close()
        with self._apart_from_appenders(old):
            if name.sharded:
                new = {final: split(path)[1] for final, path in zip(names, staged, strict=True)}
                journal = Journal(new, old)
                journal.write(files, name)
                journal.complete(files, name, is_alone=self.is_alone)
                return [name.folder + final for final in names]
            [path] = staged
            if not (entry := files.stat(path)):
                raise FileNotFoundError(errno.ENOENT, "the staged file is gone", path)
            place(files, entry, str(name))
            files.sync(name.folder)
            return [self.path]

    def has_journal(self) -> bool:
        return self.name.sharded and self.filesystem.stat(self.name.journal) is not None

    def _keep_mode(self, old: str, staged: Sequence[str]) -> None:
        """Private data stays private, where the file system has permissions."""
        try:
            mode = stat.S_IMODE(os.stat(self.filesystem.absolute(old)).st_mode)
            for path in staged:
                os.chmod(self.filesystem.absolute(path), mode)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.EPERM, errno.EACCES, *UNSUPPORTED):
                raise

    def _apart_from_appenders(self, old: list[str]) -> ExitStack:
        """Refuse to replace a file that an appender holds, whose further records would be lost.

        The last one stays locked until the result is closed: a set may have too many to keep open.
        """
        with ExitStack() as held:
            for name in old if self.filesystem.is_local and sys.platform != "win32" else ():
                held.close()
                path = self.name.folder + name
                with suppress(OSError):
                    open_locked(self.filesystem.absolute(path), path, held)
            return held.pop_all()

    def end(self, *, keep_work: bool = False) -> None:
        """Remove the work folder, unless it is wanted or holds part of an unfinished commit."""
        with self._held, self._held_old:
            if keep_work and self.filesystem.list(self.name.work_folder):
                return
            if not self.has_journal():
                self.filesystem.remove(self.name.work_folder)

    def replaced(self, labels: Collection[str] | None = None) -> list[str]:
        """The files that a commit would now replace or delete, named from `name.folder` on."""
        if self.template:
            touched = set(map(self.template.name_of, labels or ()))
            old = {} if labels is None else self.template.existing(self.filesystem)
            going = (name for name in old if self._overwrite == "all" or name in touched)
            return [file for name in going for file in old[name]]
        if self.name.sharded:
            listed = self.filesystem.list(self.name.folder, self.name.prefix)
            return sorted(self.name.shards_among(listed))
        return [self.name.prefix] if self.filesystem.stat(str(self.name)) else []


class Stream:
    """A target that cannot be staged: the caller's file object, a pipe or a device."""

    def __init__(self, target: Writable | str) -> None:
        self._target = target
        self._opened: BinaryIO | None = None
        self.paths = [target] if isinstance(target, str) else []
        self.path = target if isinstance(target, str) else stream_name(binary(target))

    def __getstate__(self) -> dict[str, Any]:
        """Only the process that was given the stream writes to it."""
        return {**vars(self), "_target": None, "_opened": None}

    def open(self) -> BinaryIO:
        if not isinstance(self._target, str):
            return binary(self._target)
        where: int | str = self._target
        if match := OPEN_DESCRIPTOR.fullmatch(self._target):
            # Opening it by name would truncate a file that the shell has opened for appending.
            where = os.dup(int(match[2]) if match[2] else STANDARD_DESCRIPTORS[match[1]])
        self._opened = open(where, "wb")  # noqa: SIM115
        return self._opened

    def flush(self) -> None:
        if flush := getattr(self._opened or self._target, "flush", None):
            flush()

    def close(self) -> None:
        """Close only what was opened here."""
        if self._opened:
            self._opened.close()


def output_for(
    target: Target, *, overwrite: bool | str, locator: Locator = locate
) -> Output | Stream:
    if not is_path(target):
        if not hasattr(target, "write"):
            raise Error(f"a target is a path, URL or binary file, not {type(target).__name__}")
        return Stream(cast(Writable, target))
    filesystem, path = locate_given(target, locator)
    if not path:
        raise Error("the target is an empty name")
    entry = filesystem.entry(path) if filesystem.is_local else None
    if entry and entry.size is None and not entry.is_folder:
        return Stream(path)
    return Output(filesystem, path, overwrite=overwrite)


def write_all(file: BinaryIO, data: bytes | bytearray) -> None:
    """Write every byte, though an unbuffered file or socket may take only some at a time."""
    rest: Any = data
    while isinstance(written := file.write(rest), int) and 0 < written < len(rest):
        rest = memoryview(rest)[written:]
    # Many file objects return None from a write that took everything.
    counts_bytes = written == 0 or rest is not data or isinstance(file, io.RawIOBase)
    if rest and not written and counts_bytes:
        raise Error(f"{stream_name(file)} takes no more bytes: is it in non-blocking mode?")
