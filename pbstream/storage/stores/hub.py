"""Repositories on the Hugging Face Hub."""

from __future__ import annotations

from typing import Any

from pbstream.core.errors import StorageError
from pbstream.storage.filesystem import Entry
from pbstream.storage.remote import Page
from pbstream.storage.stores.files import DriverFileSystem
from pbstream.storage.stores.replies import Reply, range_header

TIMEOUT_SECONDS = 120


class Hub(DriverFileSystem):
    """Its client is `HfFileSystem`. A version is the file's blob and then the commit."""

    concurrency = 32
    lists_flat = True
    has_journals = False

    def _resolved(self, path: str) -> tuple[dict[str, str], str]:
        """The repository and revision, as the library's arguments, and the path in it."""
        try:
            found = self.client.resolve_path(self._key(path))
        except FileNotFoundError as error:
            message = f"{path}: there is no such repository or revision, or it needs a token"
            raise StorageError(message) from error
        repository = {"repo_id": found.repo_id, "repo_type": found.repo_type}
        return repository | {"revision": found.revision}, found.path_in_repo

    def _at_commit(self, path: str) -> tuple[dict[str, str], str]:
        repository, inner = self._resolved(path)
        return repository | {"revision": self.client._api.repo_info(**repository).sha}, inner

    def _stat(self, path: str) -> Entry:
        repository, inner = self._at_commit(path)
        if not inner:
            return Entry(path, None, is_folder=True)
        for found in self.client._api.get_paths_info(paths=[inner], **repository):
            return _entry(path, found, repository)
        raise FileNotFoundError(path)

    def _page(self, folder: str, prefix: str, flat: bool, token: str | None) -> Page:
        from huggingface_hub.errors import EntryNotFoundError

        repository, inner = self._at_commit(folder)
        try:
            tree = list(
                self.client._api.list_repo_tree(path_in_repo=inner, recursive=flat, **repository)
            )
        except EntryNotFoundError:
            return [], None
        return [
            _entry(folder + found.path[len(inner) :].lstrip("/"), found, repository)
            for found in tree
        ], None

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
