"""Object stores and every other file system that fsspec has a driver for."""

from __future__ import annotations

import io
from contextlib import suppress
from datetime import datetime
from typing import Any, BinaryIO, cast

import fsspec
from fsspec.caching import ReadAheadCache, register_cache

from pbstream.core.errors import Error
from pbstream.storage.filesystem import Entry, FileSystem, join, split

DRIVERS = {
    "s3": "s3fs",
    "s3a": "s3fs",
    "gs": "gcsfs",
    "gcs": "gcsfs",
    "az": "adlfs",
    "abfs": "adlfs",
}
VERSION_KEYS = (
    "crc32c",
    "ETag",
    "etag",
    "generation",
    "mtime",
    "LastModified",
    "last_modified",
    "created",
)
LEAST_AHEAD = 64 << 10
MOST_AHEAD = 16 << 20


class _GrowingReadAhead(ReadAheadCache):  # type: ignore[misc]
    """Asks for more at a time while reading is sequential, so that a glance at a file is cheap."""

    name = "pbstream"
    blocksize: int

    def _fetch(self, start: int, end: int) -> bytes:
        if not self.start <= start <= self.end:
            self.blocksize = LEAST_AHEAD
        elif end > self.end:
            self.blocksize = min(4 * self.blocksize, MOST_AHEAD)
        return cast(bytes, super()._fetch(start, end))


register_cache(_GrowingReadAhead, clobber=True)


class _Download(io.RawIOBase):
    """A driver's open file. Whatever the driver raises becomes an `OSError` that names it."""

    def __init__(self, file: Any, path: str) -> None:
        self.file = file
        self.name = path

    def read(self, size: int = -1, /) -> bytes:
        try:
            return cast(bytes, self.file.read(size))
        except Exception as error:
            raise OSError(f"{self.name}: reading failed: {error!r}") from error

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self.file.seek(offset, whence)
        return self.tell()

    def tell(self) -> int:
        return cast(int, self.file.tell())

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self.file.close()
        super().close()


class RemoteFileSystem(FileSystem):
    """The file system of `url`, configured as fsspec is."""

    def __init__(self, url: str) -> None:
        scheme = url.partition(":")[0]
        self._url = url
        self._has_ranges = None if scheme in ("http", "https") else True
        self.shared = "memory://" not in url
        try:
            self._driver = fsspec.core.url_to_fs(url)[0]
        except ImportError as error:
            advice = f"pip install {DRIVERS[scheme]}" if scheme in DRIVERS else error
            raise Error(f"{url}: the driver for {scheme}:// is not installed: {advice}") from error
        except ValueError as error:
            raise Error(f"{url}: {error}") from error

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._url,)

    def _key(self, path: str) -> str:
        # Drivers cache listings, which would hide what other processes have written since.
        self._driver.invalidate_cache()
        own = next((link for link in path.split("::") if "://" in link), path)
        return cast(str, self._driver._strip_protocol(own))

    def _serves_ranges(self, path: str) -> bool:
        """Not every web server does. Its files are then read like pipes."""
        if self._has_ranges is None:
            with self._driver.open(self._key(path), "rb", cache_type="none") as file:
                try:
                    file.seek(1)
                    file.read(1)
                except ValueError:
                    return False
                self._has_ranges = True if file.size > 1 else None
        return True

    def entry(self, path: str) -> Entry | None:
        try:
            entry = _entry(path, self._driver.info(self._key(path)))
        except FileNotFoundError:
            return None
        return entry._replace(size=None) if entry.size and not self._serves_ranges(path) else entry

    def list(self, folder: str) -> dict[str, Entry]:
        key = self._key(folder)
        try:
            found = self._driver.ls(key, detail=True)
        except (FileNotFoundError, NotADirectoryError):
            return {}
        inside = (info for info in found if info["name"].strip("/") != key.strip("/"))
        named = {split(info["name"].rstrip("/"))[1]: info for info in inside}
        return {name: _entry(join(folder, name), info) for name, info in named.items()}

    def open(self, path: str) -> BinaryIO:
        ahead = {"block_size": LEAST_AHEAD, "cache_type": _GrowingReadAhead.name}
        options = ahead if self._serves_ranges(path) else {"block_size": 0}
        file = self._driver.open(self._key(path), "rb", **options)
        if isinstance(file, io.BytesIO):  # `memory://` gives all readers one object, and position
            file = io.BytesIO(file.getvalue())
        return cast(BinaryIO, _Download(file, path))

    def recheck(self, file: BinaryIO, entry: Entry) -> tuple[int | None, bool]:
        details = getattr(cast(_Download, file).file, "details", None)
        now = _entry(entry.path, details or self._driver.info(self._key(entry.path)))
        versions = {now.version, entry.version} - {""}
        if len(versions) < 2 and now.size in (None, entry.size):
            return now.size, False
        folder, name = split(entry.path)  # a driver's listings may word a version differently
        return now.size, self.list(folder).get(name) != entry

    def create(self, path: str) -> BinaryIO:
        # Object stores have no folders, and would take this for a request to make the bucket.
        if not self._driver.async_impl:
            self._driver.makedirs(self._key(split(path)[0]), exist_ok=True)
        return cast(BinaryIO, self._driver.open(self._key(path), "wb"))

    def abandon(self, file: BinaryIO) -> None:
        with suppress(Exception):
            if isinstance(file, fsspec.spec.AbstractBufferedFile):
                file.discard()  # aborts a multipart upload, which closing would complete
                file.closed = True
            else:
                file.close()

    def rename(self, path: str, new_path: str) -> None:
        # `mv` and `rm` would read a name with brackets in it as a pattern.
        self._driver.cp_file(self._key(path), self._key(new_path))
        self._driver.rm_file(self._key(path))

    def remove(self, path: str) -> None:
        entry = self.entry(path)
        if entry and entry.is_folder:
            for inner in self.list(path).values():
                self.remove(inner.path)
            if not self._driver.async_impl:
                with suppress(FileNotFoundError):
                    self._driver.rmdir(self._key(path))
        elif entry:
            self._driver.rm_file(self._key(path))


def _entry(path: str, info: dict[str, Any]) -> Entry:
    mark = next((info[key] for key in VERSION_KEYS if info.get(key)), "")
    version = str(mark.timestamp() if isinstance(mark, datetime) else mark).strip('"')
    return Entry(path, info.get("size"), version, info.get("type") == "directory")
