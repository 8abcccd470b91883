"""Files on web servers."""

from __future__ import annotations

import io
from typing import Any, BinaryIO, cast
from urllib.parse import parse_qsl, unquote

from fsspec.asyn import sync

from pbstream.core.credentials import public_name, signed_like, signing_query
from pbstream.core.errors import Error, StorageError, changed
from pbstream.storage.failures import StatusError
from pbstream.storage.filesystem import Entry, split
from pbstream.storage.remote import Page
from pbstream.storage.stores.files import DriverFileSystem
from pbstream.storage.stores.replies import Reply, range_header

LONGEST_COMPLAINT = 4096
NO_FILES = ("mailto:", "javascript:", "tel:", "data:")  # fsspec takes such links for relative ones


class Web(DriverFileSystem):
    """Its client is fsspec's `HTTPFileSystem`. A file without ranges has no size, like a pipe."""

    concurrency = 32
    has_journals = False

    def begin(self, path: str, start: int = 0, stop: int | None = None) -> Any:
        """A successful answer whose body has not been read."""
        driver = self.client

        async def begin() -> Any:
            settings: dict[str, Any] = dict(driver.kwargs, auto_decompress=False)
            own = {"Accept-Encoding": "identity", **range_header(start, stop)}
            settings["headers"] = {**settings.get("headers", {}), **own}
            url = driver.encode_url(self._signed(path))
            response = await (await driver.set_session()).get(url, **settings)
            if response.status >= 300 and (response.status, start) != (416, 0):
                async with response:
                    text = await response.content.read(LONGEST_COMPLAINT)
                raise StatusError(response.status, text.decode(errors="replace") or response.reason)
            return response

        return sync(driver.loop, begin)

    def end(self, response: Any) -> None:
        self.client.loop.call_soon_threadsafe(response.release)

    def _stat(self, path: str) -> Entry:
        response = self.begin(path, 0, 1)  # a signed URL is not good for HEAD
        self.end(response)
        name = unquote("".join(path.rstrip("/").split("/")[3:][-1:]))  # the top folder has none
        if response.url.path.endswith(f"{name}/") and response.content_type == "text/html":
            return Entry(path, None, is_folder=True)
        return _described(path, response)

    def _page(self, folder: str, prefix: str, flat: bool, token: str | None) -> Page:
        """The links on the folder's page."""
        driver = self.client
        if query := signing_query(self.url):  # in the page's URL, no link would be found below it
            params = dict(parse_qsl(query, True)) | dict(driver.kwargs.get("params") or ())
            driver = type(driver)(**driver.storage_options | {"params": params})
        try:
            page = signed_like(folder, self.url, with_query=False)
            links = [*map(public_name, driver.ls(page, detail=False, refresh=True))]
        except FileNotFoundError:
            return [], None
        names = _linked_names(folder, links)

        def entry(name: str) -> Entry:
            """A dead link stays, so that it is an error if it is read."""
            path, is_folder = folder + name.rstrip("/"), name.endswith("/")
            return (None if is_folder else self.entry(path)) or Entry(path, None, "", is_folder)

        wanted = [name for name in names if name.startswith(prefix)]
        return list(self.each(entry, wanted)), None

    def _get(self, entry: Entry, start: int, stop: int | None) -> bytes:
        response = self.begin(entry.path, start, stop)
        try:
            now = _described(entry.path, response)
            is_same = now.version == entry.version and now.size in (None, entry.size)
            if stop is not None and not is_same:
                raise changed(entry.path)
            body = sync(self.client.loop, response.read)
        finally:
            self.end(response)
        return Reply(response.status, response.headers, body).part(start, stop)

    def open_entry(self, entry: Entry) -> BinaryIO:
        is_stream = entry.size is None
        return cast(BinaryIO, _Stream(self, entry)) if is_stream else super().open_entry(entry)

    def create(self, path: str) -> BinaryIO:
        raise Error(f"{split(split(path)[0].rstrip('/'))[0]}: a web server cannot be written to")


def _linked_names(folder: str, links: list[str]) -> list[str]:
    """Each file or `subfolder/` once, by its shortest link, however many ways a page spells it."""
    names: dict[str, str] = {}
    depth = folder.rstrip("/").count("/") + 1
    for link in sorted(links, key=lambda link: (len(link), link)):
        below = link.partition("#")[0].split("/", depth)[-1].removeprefix("./")
        name, slash, _ = below.partition("?")[0].partition("/")
        if name not in ("", ".", "..") and not name.startswith(NO_FILES):
            names.setdefault(unquote(name), name + slash if slash else below)
    return [*names.values()]


def _described(path: str, response: Any) -> Entry:
    headers = response.headers
    version = (headers.get("ETag") or headers.get("Last-Modified", "")).removeprefix("W/")
    total = headers.get("Content-Range", "").rpartition("/")[2]
    size = 0 if response.status == 416 else int(total) if total.isdigit() else None
    return Entry(path, size, version.strip('"'))


class _Stream(io.RawIOBase):
    """One long answer. If it breaks off, the file is asked for again and skipped into."""

    def __init__(self, web: Web, entry: Entry) -> None:
        self.name = entry.path
        self._web, self._version = web, entry.version
        self._response: Any = None
        self._given = self._received = 0

    def read(self, size: int = -1, /) -> bytes:
        if size < 0:
            return b"".join(iter(lambda: self.read(1 << 20), b""))
        data = self._web.request(self.name, self._read, size)
        self._given += len(data)
        return data

    def _read(self, path: str, size: int) -> bytes:
        try:
            if not self._response:
                self._response, self._received = self._web.begin(path), 0
                version = _described(path, self._response).version
                if self._given and not version:  # nothing would show that it is the same file
                    raise StorageError(
                        f"{path}: the answer broke off, and cannot be taken up again"
                    )
                if self._given and version != self._version:
                    raise changed(path)
                self._version = version
            while self._received < self._given:
                if not self._take(min(self._given - self._received, 1 << 20)):
                    raise changed(path)
            return self._take(size)
        except BaseException:
            self._hang_up()
            raise

    def _take(self, size: int) -> bytes:
        data: bytes = sync(self._web.client.loop, self._response.content.read, size)
        self._received += len(data)
        return data

    def _hang_up(self) -> None:
        if self._response:
            self._web.end(self._response)
        self._response = None

    def readable(self) -> bool:
        return True

    def close(self) -> None:
        self._hang_up()
        super().close()
