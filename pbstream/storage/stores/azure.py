"""Azure Blob Storage, by its own library: adlfs has the asynchronous client, and Beam the other."""

from __future__ import annotations

import inspect
import os
import time
from typing import Any, NamedTuple

from pbstream.storage.failures import StatusError
from pbstream.storage.filesystem import Entry
from pbstream.storage.objects import ObjectStore
from pbstream.storage.remote import Page

COPY_POLL_SECONDS = 0.2
ONCE = {"retry_total": 0}  # the library's own first pause is 15 seconds


class Service(NamedTuple):
    """`loop` runs the client if that is asynchronous."""

    client: Any
    loop: Any = None

    def wait(self, result: Any) -> Any:
        if not inspect.isawaitable(result):
            return result
        from fsspec.asyn import sync

        async def awaited() -> Any:
            return await result

        return sync(self.loop, awaited)

    def next_page(self, pages: Any) -> list[Any]:
        async def collected() -> list[Any]:
            return [item async for item in await anext(pages)]

        return list(self.wait(collected()) if self.loop else next(pages))


def adlfs_client(driver: Any) -> Service:
    return Service(driver.service_client, driver.loop)


class Azure(ObjectStore):
    """Its client is a `Service`."""

    def locate_key(self, path: str) -> tuple[str, str]:
        host, key = super().locate_key(path)
        if path.startswith("azfs:") or (host.endswith(".core.windows.net") and "@" not in host):
            host, _, key = key.partition("/")  # the account comes first
        return host.partition("@")[0], key

    def _blob(self, path: str) -> Any:
        return self.client.client.get_blob_client(*self.locate_key(path))

    def _call(self, operation: str, path: str, *arguments: Any, **keywords: Any) -> Any:
        method = getattr(self._blob(path), operation)
        return self.client.wait(method(*arguments, **keywords, **ONCE))

    def _entry(self, near: str, blob: Any) -> Entry:
        marks = {key.lower(): value for key, value in (blob.get("metadata") or {}).items()}
        if blob.get("size") is None or "true" in map(marks.get, ("hdi_isfolder", "is_directory")):
            return self.listed(near, blob.name)
        return self.listed(near, blob.name, blob.size, blob.etag.strip('"'))

    def _stat(self, path: str) -> Entry:
        return self._entry(path, self._call("get_blob_properties", path))._replace(path=path)

    def _page(self, folder: str, prefix: str, flat: bool, token: str | None) -> Page:
        name, key = self.locate_key(folder)
        container = self.client.client.get_container_client(name)
        lister = container.list_blobs if flat else container.walk_blobs
        pages = lister(key + prefix or None, include=["metadata"], **ONCE).by_page(token)
        entries = [self._entry(folder, blob) for blob in self.client.next_page(pages)]
        return entries, pages.continuation_token

    def _get(self, entry: Entry, start: int, stop: int | None) -> bytes:
        from azure.core import MatchConditions

        wanted: dict[str, Any] = {} if stop is None else {"offset": start, "length": stop - start}
        if entry.version:
            wanted.update(etag=f'"{entry.version}"', match_condition=MatchConditions.IfNotModified)
        download = self._call("download_blob", entry.path, decompress=False, **wanted)
        data: bytes = self.client.wait(download.readall())
        return data

    def _put(self, path: str, data: bytes) -> None:
        self._call("upload_blob", path, data, overwrite=True)

    def begin_parts(self, path: str) -> str:
        return os.urandom(8).hex()

    def put_part(self, path: str, upload: str, number: int, data: bytes) -> str:
        self._call("stage_block", path, tag := f"{upload}{number:08}", data)
        return tag

    def join_parts(self, path: str, upload: str, tags: list[str]) -> None:
        from azure.storage.blob import BlobBlock

        self._call("commit_block_list", path, [BlobBlock(tag) for tag in tags])

    def drop_parts(self, path: str, upload: str) -> None:
        """The store discards blocks that were never committed, after a week."""

    def _copy(self, path: str, size: int, new_path: str) -> None:
        """The request only starts the copy."""
        try:
            state = self._call("start_copy_from_url", new_path, self._blob(path).url)["copy_status"]
        except Exception as error:
            if getattr(error, "error_code", None) != "PendingCopyOperation":
                raise
            self._await_copy(new_path)  # that of a run that died, or of another attempt
            raise StatusError(503, "another copy to this name was under way") from error
        if state != "success" and (state := self._await_copy(new_path)) != "success":
            raise StatusError(500, f"the copy to {new_path} ended as {state}")

    def _await_copy(self, path: str) -> Any:
        while True:
            properties = self.request(path, lambda _: self._call("get_blob_properties", path))
            if properties.copy.status != "pending":
                return properties.copy.status
            time.sleep(COPY_POLL_SECONDS)

    def _delete(self, *paths: str) -> None:
        self._call("delete_blob", paths[0])
