"""The files that a path, glob, folder or shard set stands for."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase

from pbstream.core.errors import Error, NoMatchError
from pbstream.storage.filesystem import Entry, FileSystem, join, split
from pbstream.storage.journal import Journal, unfinished
from pbstream.storage.names import JOURNAL_SUFFIX, Name, is_passed_over

WILDCARD = re.compile(r"[*?[]")


class MissingShardsError(NoMatchError):
    present: list[str]


def match(filesystem: FileSystem, path: str) -> list[Entry]:
    """The files, in sorted order. There is at least one."""
    entry = filesystem.entry(path)
    if entry and not entry.is_folder:
        with suppress(PermissionError):  # a bucket that may not be listed says so of absent keys
            if (name := Name.of_shard(path)) and filesystem.exists(name.journal):
                raise unfinished(name.journal)
        return [entry]
    if entry:
        found = _walk(filesystem, path, ["*"])
    elif (name := Name.parse(path)).sharded:
        return _shard_set(filesystem, name)
    elif wildcard := WILDCARD.search(path):
        folder = split(path[: wildcard.start()])[0]
        while (deeper := _literal_folder(filesystem, path, folder)) is not None:
            folder = deeper
        found = _walk(filesystem, folder, [part for part in path[len(folder) :].split("/") if part])
    else:
        raise NoMatchError(f"{path}: no such file")
    entries = {entry.path: entry for entry in found}
    if not entries:
        raise NoMatchError(f"{path}: no file matches")
    return [entries[path] for path in sorted(entries)]


def missing_shards(paths: Iterable[str]) -> list[str]:
    """The shards that these files' names promise, and that are not among them."""
    present = set(paths)
    sets: set[Name] = set()
    promised: set[str] = set()
    for path in present:
        if path not in promised and (name := Name.of_shard(path)) and name not in sets:
            sets.add(name)
            promised.update(name.folder + shard for shard in name.file_names(name.count or 0))
    return sorted(promised - present)


def _literal_folder(filesystem: FileSystem, path: str, folder: str) -> str | None:
    """`folder` and the next part of `path`, if that exists: `run[1]/` is then no pattern."""
    end = path.find("/", len(folder)) + 1
    return path[:end] if end and filesystem.exists(path[:end]) else None


def _shard_set(filesystem: FileSystem, name: Name) -> list[Entry]:
    listing = filesystem.list(name.folder)
    if split(name.journal)[1] in listing:
        raise unfinished(name.journal)
    counts = sorted(set(name.shards_among(listing).values()))
    if not counts or (name.count and name.count not in counts):
        other = f"; there are shards of a set of {counts[0]}" if counts else ""
        raise NoMatchError(f"{name}: no file matches{other}")
    if not name.count and len(counts) > 1:
        raise Error(f"{name}: there are shards of sets of {counts[0]} and {counts[1]}: name one")
    shards = name.file_names(name.count or counts[0])
    if missing := [shard for shard in shards if shard not in listing]:
        error = MissingShardsError(
            f"{name}: {len(missing)} of {len(shards)} shards are missing, the first {missing[0]}"
        )
        error.present = [name.folder + shard for shard in shards if shard in listing]
        raise error
    return [listing[shard] for shard in shards]


def _walk(filesystem: FileSystem, folder: str, parts: list[str]) -> Iterator[Entry]:
    """The files that the parts of a pattern lead to. A folder stands for all that is in it."""
    part, rest = parts[0], parts[1:]
    if part in (".", ".."):
        yield from _walk(filesystem, join(folder, part), rest or ["*"])
        return
    if part == "**" and rest:
        yield from _walk(filesystem, folder, rest)
        part, rest = "*", parts
    listing = filesystem.list(folder)
    for name, entry in listing.items():
        if name.endswith(JOURNAL_SUFFIX) and name.startswith("."):
            if not rest and _concerns(Journal.read(filesystem, entry.path), part):
                raise unfinished(entry.path)
        elif fnmatchcase(name, part) and (part[0] in "._" or not is_passed_over(name)):
            if entry.is_folder:
                yield from _walk(filesystem, entry.path, rest or ["*"])
            elif not rest:
                yield entry


def _concerns(journal: Journal | None, pattern: str) -> bool:
    """A journal that has gone since the listing means that the listing was taken mid-commit."""
    return not journal or any(fnmatchcase(name, pattern) for name in (*journal.new, *journal.old))
