"""HDFS, by WebHDFS."""

from __future__ import annotations

from typing import Any, cast

from pbstream.storage.filesystem import Entry
from pbstream.storage.stores.files import DriverFileSystem

BLOCK_SIZE = 16 << 20


class Hdfs(DriverFileSystem):
    """Its client is fsspec's `WebHDFS`.

    Attributes:
        names_server: Whether URLs have a server before the path, as Beam's usually do not.
    """

    concurrency = 10  # the connections that `requests` keeps
    names_server = True

    def _key(self, path: str) -> str:
        rest = path.partition("://")[2]
        return "/" + (rest.partition("/")[2] if self.names_server else rest).strip("/")

    def _call(self, operation: str, method: str, path: str, **arguments: Any) -> Any:
        return self.client._call(operation, method, self._key(path), **arguments)

    def _read(self, entry: Entry, start: int, stop: int | None) -> bytes:
        wanted = {} if stop is None else {"offset": start, "length": stop - start}
        answer = self._call("OPEN", "get", entry.path, redirect=False, **wanted)
        if data_node := answer.headers.get("Location"):
            answer = self.client.session.get(self.client._apply_proxy(data_node))
            answer.raise_for_status()
        return cast(bytes, answer.content)

    def _is_version(self, now: Entry, entry: Entry) -> bool:
        return entry.version in ("", now.version)

    def _create(self, path: str) -> Any:
        return self.client.open(self._key(path), "wb", BLOCK_SIZE)

    def place(self, entry: Entry, new_path: str) -> None:
        self.rename(entry.path, new_path)

    def rename(self, path: str, new_path: str) -> None:
        tries = 0

        def move(path: str) -> None:
            nonlocal tries
            tries += 1
            target = {"destination": self._key(new_path), "renameoptions": "OVERWRITE"}
            self._call("RENAME", "put", path, **target)

        try:
            self.request(path, move)
        except FileNotFoundError:
            if tries == 1 or not self.stat(new_path):  # or else only an answer was lost
                raise

    def _delete(self, *paths: str) -> None:
        self._call("DELETE", "delete", paths[0], recursive="true")

    def remove(self, path: str) -> None:
        self.remove_files([path])
