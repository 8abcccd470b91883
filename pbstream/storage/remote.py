"""What all remote storage shares: a client for each process, retries, listings and downloads."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, BinaryIO, ClassVar, TypeAlias, TypeVar, cast

from pbstream.core.errors import StorageError, changed
from pbstream.storage.download import Download
from pbstream.storage.failures import retried
from pbstream.storage.filesystem import Entry, FileSystem, join
from pbstream.storage.listing import Tree

R = TypeVar("R")
Page: TypeAlias = tuple[list[Entry], str | None]
"""Part of a listing, and the token for the next part. Folders' paths end in `/`."""


class RemoteFileSystem(FileSystem):
    """A subclass makes single requests, and lets its client's errors through.

    Args:
        connect: Makes the client. It must pickle.
        secrets: What messages may not quote.

    Attributes:
        lookup: File systems with the same one share what they have downloaded.
    """

    concurrency = 32
    delete_batch: ClassVar[int] = 1
    _client: tuple[int, Any] | None = None

    def __init__(self, connect: Callable[[], Any], secrets: tuple[str, ...] = ()) -> None:
        self._connect, self._secrets = connect, secrets
        self.lookup = os.urandom(8)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_client": None}

    @property
    def client(self) -> Any:
        if not self._client or self._client[0] != os.getpid():  # connections do not survive a fork
            self._client = os.getpid(), self._connect()
        return self._client[1]

    def connect(self) -> None:
        with suppress(Exception):  # the first request meets it again, and names its path
            _ = self.client

    @abstractmethod
    def _stat(self, path: str) -> Entry: ...

    @abstractmethod
    def _page(self, folder: str, prefix: str, flat: bool, token: str | None) -> Page: ...

    @abstractmethod
    def _get(self, entry: Entry, start: int, stop: int | None) -> bytes:
        """Raises if the entry has a version, and the file another. With no `stop`, it is whole."""

    @abstractmethod
    def _copy(self, path: str, size: int, new_path: str) -> None: ...

    @abstractmethod
    def _delete(self, *paths: str) -> None: ...

    def request(self, path: str, call: Callable[..., R], *arguments: object) -> R:
        """`call(path, *arguments)`, with retries and with errors that name the path."""
        return retried(path, lambda: call(path, *arguments), self._secrets)

    def stat(self, path: str) -> Entry | None:
        entry = RemoteFileSystem.entry(self, path)  # a subclass's also looks for a folder
        return None if entry and entry.is_folder else entry

    def entry(self, path: str) -> Entry | None:
        with suppress(FileNotFoundError):
            return self.request(path, self._stat)
        return None

    def scan(self, folder: str, prefix: str = "", *, flat: bool = False) -> Iterator[Entry]:
        folder, token = join(folder, ""), None
        while True:
            try:
                entries, token = self.request(folder, self._page, prefix, flat, token)
            except FileNotFoundError as error:
                raise no_bucket(folder + prefix) from error
            yield from (entry for entry in entries if entry.path.startswith(folder + prefix))
            if not token:
                return

    def list(self, folder: str, prefix: str = "") -> dict[str, Entry]:
        found = Tree(self, folder, prefix, flat=False).listed(folder)
        return dict(sorted(found, key=lambda named: not named[1].is_folder))  # a file wins its name

    def fetch(self, entry: Entry, start: int, stop: int) -> bytes:
        """A range of that version of the file, by one request."""

        def get() -> bytes:
            data = self._get(entry, start, stop)
            if len(data) != stop - start:
                raise ConnectionError(f"{len(data)} bytes came, of {stop - start}")
            return data

        try:
            return retried(entry.path, get, self._secrets) if start < stop else b""
        except FileNotFoundError as error:
            raise changed(entry.path) from error

    def read_bytes(self, path: str) -> bytes:
        return retried(path, lambda: self._get(Entry(path, None), 0, None), self._secrets)

    def open(self, path: str) -> BinaryIO:
        return self.open_entry(self.request(path, self._stat))

    def open_entry(self, entry: Entry) -> BinaryIO:
        if entry.size is None:
            entry = self.request(entry.path, self._stat)
        return cast(BinaryIO, Download(self, entry))

    def place(self, entry: Entry, new_path: str) -> None:
        self.request(entry.path, self._copy, entry.size, new_path)

    def rename(self, path: str, new_path: str) -> None:
        self.place(self.request(path, self._stat), new_path)
        self.remove_files([path])

    def remove_files(self, paths: Sequence[str]) -> None:
        def delete(start: int) -> None:
            first, *rest = paths[start : start + self.delete_batch]
            with suppress(FileNotFoundError):
                self.request(first, self._delete, *rest)

        self.each(delete, range(0, len(paths), self.delete_batch))


def no_bucket(path: str) -> StorageError:
    return StorageError(f"{path}: there is no such bucket, or it is hidden from these credentials")
