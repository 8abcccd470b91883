"""Repositories on the Hugging Face Hub."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, BinaryIO

from pbstream.core.errors import StorageError
from pbstream.storage.filesystem import Entry, split
from pbstream.storage.remote import Page
from pbstream.storage.stores.files import DriverFileSystem
from pbstream.storage.stores.replies import Reply, range_header

TIMEOUT_SECONDS = 120
_LISTING = threading.Lock()


class Hub(DriverFileSystem):
    """Its client is `HfFileSystem`. A version is the file's blob and then the commit."""

    concurrency = 32
    lists_flat = True
    has_journals = False

    def __init__(self, connect: Callable[[], Any], secrets: tuple[str, ...] = ()) -> None:
        super().__init__(connect, secrets)
        self._listings: dict[tuple[str, bool], dict[str, Entry]] | None = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_listings": None if self._listings is None else {}}

    def _resolved(self, path: str) -> tuple[dict[str, str], str]:
        """The repository and revision, as the library's arguments, and the path in it."""
        try:
            found = self.client.resolve_path(self._key(path))
        except FileNotFoundError as error:
            message = f"{path}: there is no such repository or revision, or it needs a token"
            raise StorageError(message) from error
        repository = {"repo_id": found.repo_id, "repo_type": found.repo_type}
        return repository | {"revision": found.revision}, found.path_in_repo

    def _listed(self, folder: str, flat: bool) -> dict[str, Entry]:
        """The Hub limits calls to its API, so answers are kept until something is written."""
        from huggingface_hub.errors import EntryNotFoundError

        with _LISTING:
            known = {} if self._listings is None else self._listings
            if (folder, flat) not in known:
                repository, inner = self._resolved(folder)
                api = self.client._api
                repository["revision"] = api.repo_info(**repository).sha
                try:
                    tree = [*api.list_repo_tree(path_in_repo=inner, recursive=flat, **repository)]
                except EntryNotFoundError:
                    tree = []
                paths = (folder + found.path[len(inner) :].lstrip("/") for found in tree)
                known[folder, flat] = {
                    path: _entry(path, found, repository)
                    for path, found in zip(paths, tree, strict=True)
                }
            return known[folder, flat]

    def _stat(self, path: str) -> Entry:
        if not self._resolved(path)[1]:
            return Entry(path, None, is_folder=True)
        name = path.rstrip("/")
        if entry := self._listed(split(name)[0], False).get(name):
            return entry
        raise FileNotFoundError(path)

    def _page(self, folder: str, prefix: str, flat: bool, token: str | None) -> Page:
        return list(self._listed(folder, flat).values()), None

    def create(self, path: str) -> BinaryIO:
        self._listings = None
        return super().create(path)

    def _get(self, entry: Entry, start: int, stop: int | None) -> bytes:
        from huggingface_hub import get_session, hf_hub_url

        repository, inner = self._resolved(entry.path)
        if entry.version:
            repository["revision"] = entry.version.rpartition(" ")[2]
        url = hf_hub_url(filename=inner, endpoint=self.client.endpoint, **repository)
        headers = self.client._api._build_hf_headers() | range_header(start, stop)
        headers["Accept-Encoding"] = "identity"
        answer = get_session().get(url, headers=headers, timeout=TIMEOUT_SECONDS)
        return Reply(answer.status_code, answer.headers, answer.content).part(start, stop)


def _entry(path: str, found: Any, repository: dict[str, str]) -> Entry:
    if not hasattr(found, "blob_id"):
        return Entry(path, None, is_folder=True)
    return Entry(path, found.size, f"{found.blob_id} {repository['revision']}")
