"""Storage whose driver offers only files to open. It cannot be asked for a version."""

from __future__ import annotations

import io
from abc import abstractmethod
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, BinaryIO, cast

from fsspec.spec import AbstractBufferedFile

from pbstream.core.credentials import public_name, signed_like
from pbstream.core.errors import changed
from pbstream.storage.failures import retried
from pbstream.storage.filesystem import Entry, split
from pbstream.storage.names import own_link
from pbstream.storage.remote import Page, RemoteFileSystem

MOST_OPEN = 16
VERSION_KEYS = (
    *("crc32c", "ETag", "etag", "generation", "blob_id", "CRC"),
    *("mtime", "modificationTime", "modify", "LastModified", "last_modified", "created"),
)


class SeekingFileSystem(RemoteFileSystem):
    """Ranges are read from open files, and each is followed by a look at the file's version."""

    concurrency = 1  # few such drivers can be shared by threads
    _files: dict[Entry, Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_files": None}

    @abstractmethod
    def _open(self, path: str) -> Any: ...

    def _read(self, entry: Entry, start: int, stop: int | None) -> bytes:
        """Files stay open from range to range, since a seek in an archive starts from its front."""
        key = id(self.client), entry
        files: dict[Any, Any] = self._files or {}
        self._files = files
        file = files.pop(key, None) or self._open(entry.path)
        try:
            file.seek(start)
            data: bytes = file.read() if stop is None else file.read(stop - start)
        except BaseException:
            file.close()
            raise
        is_done = stop in (None, entry.size) or len(files) >= MOST_OPEN
        if is_done or files.setdefault(key, file) is not file:
            file.close()
        return data

    def _get(self, entry: Entry, start: int, stop: int | None) -> bytes:
        data = self._read(entry, start, stop)
        if stop is not None:
            now = self._stat(entry.path)
            if now.size != entry.size or not self._is_version(now, entry):
                raise changed(entry.path)
        return data

    def _is_version(self, now: Entry, entry: Entry) -> bool:
        if len({now.version, entry.version} - {""}) < 2:
            return True
        folder, name = split(own_link(entry.path))
        # A driver's listings may word a version differently.
        listed = self.list(folder, name).get(name)
        return listed is not None and listed.version == entry.version


class DriverFileSystem(SeekingFileSystem):
    """Any file system of fsspec's. Its client is the driver.

    Attributes:
        url: The URL that it was made for, with its credentials.
    """

    url = ""

    def _signed(self, path: str) -> str:
        """The link of `path` that names the file, with the credentials."""
        if path == public_name(self.url):
            return own_link(self.url)  # a signature may cover the order of the parameters
        return signed_like(own_link(path), own_link(self.url))

    def _key(self, path: str) -> str:
        return cast(str, self.client._strip_protocol(self._signed(path)))

    def _open(self, path: str) -> Any:
        file = self.client.open(self._key(path), "rb")
        if hasattr(file, "getvalue"):  # `memory://` gives all readers one object, and one position
            return io.BytesIO(file.getvalue())
        return file

    def _stat(self, path: str) -> Entry:
        self.client.invalidate_cache()  # it would hide what other processes have written
        return entry_of(path, self.client.info(self._key(path)))

    def _page(self, folder: str, prefix: str, flat: bool, token: str | None) -> Page:
        key = self._key(folder)
        self.client.invalidate_cache()
        try:
            found = self.client.ls(key, detail=True)
        except (FileNotFoundError, NotADirectoryError):
            return [], None
        inside = (info for info in found if info["name"].strip("/") != key.strip("/"))
        return [entry_of(folder + split(i["name"].rstrip("/"))[1], i) for i in inside], None

    def _create(self, path: str) -> Any:
        # Object stores have no folders, and would take this for a request to make the bucket.
        if not self.client.async_impl:
            self.client.makedirs(self._key(split(path)[0]), exist_ok=True)
        return self.client.open(self._key(path), "wb")

    def create(self, path: str) -> BinaryIO:
        return cast(BinaryIO, CreatedFile(self.request(path, self._create), path, self._secrets))

    def abandon(self, file: BinaryIO) -> None:
        own = cast(CreatedFile, file).own
        with suppress(Exception):
            if isinstance(own, AbstractBufferedFile):
                own.discard()  # aborts a multipart upload, which closing would complete
                own.closed = True
            else:
                own.close()

    def _copy(self, path: str, size: int, new_path: str) -> None:
        # `mv` and `rm` would read a name with brackets in it as a pattern.
        self.client.cp_file(self._key(path), self._key(new_path))

    def _delete(self, *paths: str) -> None:
        self.client.rm_file(self._key(paths[0]))

    def remove(self, path: str) -> None:
        entry = self.entry(path)
        if entry and entry.is_folder:
            for inner in self.list(path).values():
                self.remove(inner.path)
            if not self.client.async_impl:
                with suppress(FileNotFoundError):
                    self.client.rmdir(self._key(path))
        elif entry:
            self.remove_files([path])


class CreatedFile:
    """A driver's `own` file, with errors that name the path and quote no credentials."""

    def __init__(self, own: Any, path: str, secrets: tuple[str, ...]) -> None:
        self.own, self.name = own, path
        call = partial(retried, path, secrets=secrets, once=True)
        self.write = lambda data: call(partial(own.write, data))
        self.flush, self.close = partial(call, own.flush), partial(call, own.close)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.own, name)


def entry_of(path: str, info: dict[str, Any]) -> Entry:
    mark = next((info[key] for key in VERSION_KEYS if info.get(key)), "")
    version = str(mark.timestamp() if isinstance(mark, datetime) else mark).strip('"')
    return Entry(path, info.get("size"), version, info.get("type") == "directory")
