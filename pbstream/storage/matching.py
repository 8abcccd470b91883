"""The files that a path, glob, folder or shard set stands for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from itertools import islice

from pbstream.core.errors import Error
from pbstream.core.threads import finished
from pbstream.storage.download import SHARED
from pbstream.storage.filesystem import WILDCARD, Entry, FileSystem, join, shared_start, split
from pbstream.storage.journal import Journal, unfinished
from pbstream.storage.listing import Children, Tree
from pbstream.storage.names import INDEX_SUFFIXES, JOURNAL_SUFFIX, LEFTOVER, SHARD_SET, Name

# A page of a listing has a thousand names, so this many for each file cost less than asking for it.
LISTED_FOR_EACH = 500


@dataclass
class Matches:
    """What one name leads to.

    Attributes:
        files: In sorted order.
        patterns: For each file that a folder or a glob led to, the pattern that its name matched.
        leftovers: Other programs' staging and markers, which were passed over.
        missing: The absent shards of a set that was named with `@`.
        lack: Why there are no files, if there are none.
    """

    files: list[Entry] = field(default_factory=list)
    patterns: dict[str, str] = field(default_factory=dict)
    leftovers: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    lack: str = "no file matches"


def match(filesystem: FileSystem, path: str) -> Matches:
    try:
        return _match(filesystem, path)
    except PermissionError:
        # A web server may refuse to list a folder, or to say that a name is absent.
        name = Name.parse(path)
        if (
            filesystem.has_journals
            or not name.sharded
            or not (asked := _asked_for(filesystem, name))
        ):
            raise
        return _shards(name, asked)


def _match(filesystem: FileSystem, path: str) -> Matches:
    folder, name = split(path)
    shard_set, wildcard = SHARD_SET.fullmatch(name), WILDCARD.search(path)
    # On an object store, the listing for a pattern also shows a file that has it as its name.
    is_listed = filesystem.lists_flat and (shard_set or wildcard)
    if not is_listed and (named := _named(filesystem, path)):
        return named
    if shard_set:
        return _shard_set(Tree(filesystem, folder, shard_set[1], flat=False), filesystem, path)
    if not wildcard:
        return Matches(lack="no such file")
    folder, prefix = split(path[: wildcard.start()])
    parts = [part for part in path[len(folder) :].split("/") if part]
    tree = Tree(filesystem, folder, prefix, flat=len(parts) > 1 or parts[0] == "**")
    if prefix[:1] not in "." and filesystem.has_journals:
        _check_journals(filesystem, list(filesystem.list(folder, ".").items()), parts)
    return _Walk(filesystem, tree).matches(folder, parts, is_named=True)


def listed_together(filesystem: FileSystem, paths: Sequence[str]) -> dict[str, Entry]:
    """The entries of the `paths`, all in one folder, that one listing shows to be plain files."""
    folder, prefix = split(shared_start(paths))
    most = LISTED_FOR_EACH * len(paths)
    try:
        listed = {each.path: each for each in islice(filesystem.scan(folder, prefix), most)}
        hidden = filesystem.list(folder, ".") if filesystem.has_journals else {}
    except PermissionError:
        return {}
    if any(name.endswith(JOURNAL_SUFFIX) for name in hidden):
        return {}
    found = (listed[path] for path in paths if path in listed and f"{path}/" not in listed)
    return {entry.path: entry for entry in found if not entry.is_folder}


def _named(filesystem: FileSystem, path: str) -> Matches | None:
    """The file or the folder that has this very name. An object store can have both."""
    list_all: Callable[[], Tree] = partial(Tree, filesystem, path, "", flat=True)
    look_up: Callable[[], Entry | None] = partial(filesystem.entry, path)
    if filesystem.lists_flat:
        filesystem.connect()
        look_up = SHARED.threads.submit(filesystem.stat, path).result
        list_all = finished(list_all).result
    refusal, file = None, None
    try:
        entry = look_up()
        file = entry if entry and not entry.is_folder else None
    except PermissionError as error:  # a bucket that may not be listed says so of absent keys
        entry, refusal = None, error
    found = None
    if filesystem.lists_flat or (entry and entry.is_folder):
        with suppress(*[PermissionError] * bool(file or refusal)):
            tree = list_all()
            if tree.listed(path) or (entry and entry.is_folder):
                found = _Walk(filesystem, tree).matches(path, ["*"])
    if not file or (found and not file.size):
        if refusal and not found:
            raise refusal
        return found
    with suppress(PermissionError):
        _check_journal_of(filesystem, Name.of_shard(file.path))
    found = found or Matches()
    found.files.insert(0, file)
    return found


def _check_journal_of(filesystem: FileSystem, name: Name | None) -> None:
    if name and filesystem.has_journals and filesystem.stat(name.journal):
        raise unfinished(name.journal)


def _shard_set(tree: Tree, filesystem: FileSystem, path: str) -> Matches:
    folder, own_name = split(path)
    children = tree.children(folder)
    if own_name in dict(children) and (named := _named(filesystem, path)):
        return named
    name = Name.parse(path)
    _check_journal_of(filesystem, name)
    listing = {each: entry for each, entry in children if not entry.is_folder}
    return _shards(name, listing or _asked_for(filesystem, name))


def _asked_for(filesystem: FileSystem, name: Name) -> dict[str, Entry]:
    """The shards that are there, found one by one, since a web server may list nothing."""
    if not name.count or filesystem.is_local or filesystem.lists_flat:
        return {}
    shards = name.file_names(name.count)
    asked = filesystem.each(lambda shard: filesystem.stat(name.folder + shard), shards)
    return {shard: entry for shard, entry in zip(shards, asked, strict=True) if entry}


def _shards(name: Name, listing: dict[str, Entry]) -> Matches:
    counts = sorted(set(name.shards_among(listing).values()))
    if not counts or (name.count and name.count not in counts):
        other = f"; there are shards of a set of {counts[0]}" if counts else ""
        return Matches(lack=f"no file matches{other}")
    if not name.count and len(counts) > 1:
        raise Error(f"{name}: there are shards of sets of {counts[0]} and {counts[1]}: name one")
    shards = name.file_names(name.count or counts[0])
    return Matches(
        files=[listing[shard] for shard in shards if shard in listing],
        missing=[name.folder + shard for shard in shards if shard not in listing],
    )


class _Walk:
    """Follows the parts of a pattern. A folder that the last one matches stands for all in it."""

    def __init__(self, filesystem: FileSystem, tree: Tree) -> None:
        self._filesystem, self._tree = filesystem, tree
        self._files: dict[str, Entry] = {}
        self._matches = Matches()
        self._inside: list[Entry] = []

    def matches(self, folder: str, parts: list[str], *, is_named: bool = False) -> Matches:
        self._walk(folder, parts, is_named)
        self._matches.files = [self._files[path] for path in sorted(self._files)]
        return self._matches

    def _walk(self, folder: str, parts: list[str], is_named: bool) -> None:
        """`is_named` says that no part so far has been taken for a pattern."""
        part, rest = parts[0], parts[1:]
        if part in (".", ".."):
            self._walk(join(folder, part), rest or ["*"], is_named)
            return
        if part == "**" and rest:
            self._walk(folder, rest, False)
            part, rest = "*", parts
        children = self._tree.children(folder)
        _check_journals(self._filesystem, children, [part, *rest])
        literal = [entry for name, entry in children if name == part and "*" not in part]
        is_named = is_named and bool(literal)
        entries = literal or [entry for name, entry in children if self._fits(name, entry, part)]
        self._tree.will_enter(sum(entry.is_folder for entry in entries))
        for entry in entries:
            if entry.is_folder and not self._is_loop(entry):
                self._inside.append(entry)
                self._walk(entry.path, rest or ["*"], is_named)
                self._inside.pop()
            elif not entry.is_folder and not rest:
                self._files[entry.path] = entry
                if not is_named:
                    self._matches.patterns[entry.path] = part

    def _fits(self, name: str, entry: Entry, part: str) -> bool:
        if not fnmatchcase(name, part) or name.endswith((*INDEX_SUFFIXES, JOURNAL_SUFFIX)):
            return False
        if name.startswith("."):
            return part.startswith(".")
        if LEFTOVER.fullmatch(name) and not LEFTOVER.fullmatch(part):
            self._matches.leftovers.append(entry.path)
            return False
        return True

    def _is_loop(self, folder: Entry) -> bool:
        """Whether a link has led back to a folder that the walk is in."""
        return any(self._filesystem.is_same(folder, outer) for outer in self._inside)


def _check_journals(filesystem: FileSystem, children: Children, parts: list[str]) -> None:
    for name, entry in children:
        if name.endswith(JOURNAL_SUFFIX) and name.startswith("."):
            journal = Journal.read(filesystem, entry.path)
            # A journal that has gone since the listing means that the listing was taken mid-commit.
            files = (each.split("/") for each in (*journal.new, *journal.old)) if journal else ()
            if not journal or any(_is_reached(file, parts) for file in files):
                raise unfinished(entry.path)


def _is_reached(file: list[str], parts: list[str]) -> bool:
    """Whether a pattern leads to a file, or to a folder that holds it."""
    return len(file) >= len(parts) and all(map(fnmatchcase, file, parts))
