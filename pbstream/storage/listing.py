"""Folders as one search sees them, from as few listings as the storage allows."""

from __future__ import annotations

from typing import TypeAlias

from pbstream.storage.filesystem import Entry, FileSystem, join

Children: TypeAlias = list[tuple[str, Entry]]
"""Names and their entries. On an object store a name can come twice, as a file and as a folder."""

FOLDER_MARK = "_$folder$"
MOST_FOLDERS_LISTED_APART = 2


class Tree:
    """Starts from the names in `folder` that begin with `prefix`; with `flat`, all below them too.

    A key's empty parts are passed over, as on a disk: `a//b` is in the folder `a`.
    """

    def __init__(self, filesystem: FileSystem, folder: str, prefix: str, *, flat: bool) -> None:
        self._filesystem = filesystem
        self._folders: dict[tuple[str, ...], dict[tuple[str, str], Entry]] = {}
        self._top, self._prefix, self._flat = folder, prefix, flat
        self._load(folder, prefix, flat)

    def children(self, folder: str) -> Children:
        if _parts(folder) not in self._folders:
            self._load(folder, "", flat=True)
        elif ("", "") in self._folders[_parts(folder)]:  # `folder//` is there, and is not listed
            self._flatten()
        return self.listed(folder)

    def listed(self, folder: str) -> Children:
        """What is known to be in `folder`, without the empty objects that stand for folders."""
        found = self._folders[_parts(folder)]
        return [
            (name, entry)
            for (name, _), entry in found.items()
            if name and (entry.size != 0 or not ((name, "") in found or name.endswith(FOLDER_MARK)))
        ]

    def will_enter(self, folders: int) -> None:
        """One flat listing is quicker than one for each of many folders."""
        if folders > MOST_FOLDERS_LISTED_APART:
            self._flatten()

    def _flatten(self) -> None:
        if not self._flat and self._filesystem.lists_flat:
            self._flat = True
            self._load(self._top, self._prefix, flat=True)

    def _load(self, folder: str, prefix: str, flat: bool) -> None:
        top, start = _parts(folder), join(folder, "")
        flat = flat and self._filesystem.lists_flat
        self._folders.setdefault(top, {})
        for entry in self._filesystem.scan(folder, prefix, flat=flat):
            rest = entry.path[len(start) :]
            if rest and "/" not in rest and not entry.is_folder:
                self._folders[top][rest, entry.path] = entry
                continue
            names, here, path = _parts(rest), top, start
            is_folder = entry.is_folder or rest.endswith("/") or not rest
            if rest == "/" and not flat:
                self._folders[top]["", ""] = entry
            for name in names[: None if is_folder else -1]:
                known = entry._replace(size=None) if not flat else Entry("", None, is_folder=True)
                self._folders[here].setdefault((name, ""), known._replace(path=path + name))
                here, path = (*here, name), f"{path}{name}/"
                if flat:
                    self._folders.setdefault(here, {})
            if not is_folder:
                self._folders[here][names[-1], entry.path] = entry


def _parts(path: str) -> tuple[str, ...]:
    return tuple(filter(None, path.split("/")))
