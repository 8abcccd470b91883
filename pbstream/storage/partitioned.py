"""What a commit of some partitions may replace."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from itertools import accumulate

from pbstream.core.errors import Error, OutputExistsError, option
from pbstream.storage.filesystem import FileSystem, join, split
from pbstream.storage.names import Name
from pbstream.storage.templates import Template


def check_partitions(
    template: Template, filesystem: FileSystem, labels: Collection[str], overwrite: bool | str
) -> None:
    """Refuse to write these partitions, unless `overwrite` says what becomes of the old ones."""
    touched = set(map(template.name_of, labels))
    existing, folder = template.existing(filesystem), template.folder
    if not overwrite and (met := [files[0] for name, files in existing.items() if name in touched]):
        raise OutputExistsError(
            f"{folder}{met[0]} exists: set {option('overwrite', 'touched')} to replace the "
            "partitions that get records"
        )
    left = [files[0] for name, files in existing.items() if name not in touched]
    if overwrite is True and left:
        raise OutputExistsError(
            f"{len(left)} of the {len(existing)} old partitions would get no record, such as that "
            f"of {folder}{left[0]}: set {option('overwrite', 'touched')} to keep them, or "
            f"{option('overwrite', 'all')} to delete them"
        )
    for name in touched - existing.keys() if filesystem.is_local else ():
        _refuse_obstacle(filesystem, folder, name)
    names = [str(name) for name in touched | (set() if overwrite == "all" else existing.keys())]
    counts = Counter(map(str.casefold, names))
    alike = [name for name in names if counts[name.casefold()] > 1]
    if alike and _ignores_case(template, filesystem):
        raise Error(
            f"{folder}{alike[0]}: another partition differs from this one only in case, and this "
            "file system would take them for the same"
        )


def _refuse_obstacle(filesystem: FileSystem, folder: str, name: Name) -> None:
    """Refuse a file in a folder's place, or the reverse, which would stop the commit midway."""
    *folders, _ = str(name).split("/")
    for path in accumulate(folders, join, initial=folder):
        if (entry := filesystem.entry(path)) and not entry.is_folder:
            raise Error(f"{path} is a file, and a partition needs a folder of that name")
    if not name.sharded and filesystem.exists(path := folder + str(name)):
        raise Error(f"{path} is a folder, and a partition needs a file of that name")


def _ignores_case(template: Template, filesystem: FileSystem) -> bool:
    folder, name = split(template.whole.work_folder)
    return filesystem.is_local and filesystem.exists(folder + name.swapcase())
