"""Object stores: a flat list of names, each object written whole, and no rename."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, BinaryIO, TypeVar, cast

from pbstream.storage.filesystem import Entry, join
from pbstream.storage.remote import RemoteFileSystem, no_bucket
from pbstream.storage.upload import Upload

R = TypeVar("R")


class ObjectStore(RemoteFileSystem):
    """A subclass adds the requests that write.

    Attributes:
        fixed_part_size: For stores that want all parts of an upload to have one size.
    """

    lists_flat = True
    writes_whole = True
    fixed_part_size: int | None = None

    def __init__(self, connect: Callable[[], Any], secrets: tuple[str, ...] = ()) -> None:
        super().__init__(connect, secrets)
        self.lookup = b""  # a version stands for one content, whoever looked it up

    @abstractmethod
    def _put(self, path: str, data: bytes) -> None: ...

    @abstractmethod
    def begin_parts(self, path: str) -> str:
        """Start an upload in parts, and name it."""

    @abstractmethod
    def put_part(self, path: str, upload: str, number: int, data: bytes) -> str:
        """Send a part, counted from 1, and return its tag."""

    @abstractmethod
    def join_parts(self, path: str, upload: str, tags: list[str]) -> None: ...

    @abstractmethod
    def drop_parts(self, path: str, upload: str) -> None: ...

    def locate_key(self, path: str) -> tuple[str, str]:
        """The bucket and the key. The key is the end of the path, character for character."""
        bucket, _, key = path.partition("://")[2].partition("/")
        return bucket, key

    def listed(self, folder: str, key: str, size: int | None = None, version: str = "") -> Entry:
        """The entry for a key in the bucket of `folder`."""
        path = folder[: len(folder) - len(self.locate_key(folder)[1])] + key
        return Entry(path, size, version, is_folder=size is None)

    def change(self, path: str, call: Callable[..., R], *arguments: object) -> R:
        """As `request`, for a write."""
        try:
            return self.request(path, call, *arguments)
        except FileNotFoundError as error:
            raise no_bucket(path) from error

    def stat(self, path: str) -> Entry | None:
        return super().stat(path) if self.locate_key(path)[1] and path[-1] != "/" else None

    def entry(self, path: str) -> Entry | None:
        file = self.stat(path)
        if file and file.size:
            return file
        return Entry(path, None, is_folder=True) if next(self.scan(path), None) else file

    def create(self, path: str) -> BinaryIO:
        return cast(BinaryIO, Upload(self, path))

    def finish(self, file: BinaryIO, *, durable: bool = True) -> None:
        cast(Upload, file).complete()

    def abandon(self, file: BinaryIO) -> None:
        cast(Upload, file).abandon()

    def write_bytes(self, path: str, data: bytes) -> None:
        self.change(path, self._put, data)

    def remove(self, path: str) -> None:
        inside = list(self.scan(join(path, ""), flat=True))
        self.remove_files([entry.path for entry in inside if not entry.is_folder])
        # Azure's hierarchical accounts have real folders, which go only when they are empty.
        for folder in reversed([entry.path for entry in inside if entry.is_folder]):
            self.remove_files([folder.rstrip("/")])
        self.remove_files([path.rstrip("/")])
