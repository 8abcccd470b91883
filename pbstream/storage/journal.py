"""Replace one shard set by another, so that a crash at any step leaves one of them whole.

Once the journal is written the new set wins: whoever finds it can do the later steps again.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from pbstream.core.errors import Error
from pbstream.storage.filesystem import Entry, FileSystem, join, shared_start, split
from pbstream.storage.names import Name


class Journal(NamedTuple):
    """`new` maps each final name to its staged file in the work folder; `old` names what goes.

    The name of a partition's file may begin with folders.
    """

    new: dict[str, str]
    old: list[str]

    @classmethod
    def read(cls, filesystem: FileSystem, path: str) -> Journal | None:
        try:
            journal = cls(**json.loads(filesystem.read_bytes(path)))
            names = [part for name in (*journal.new, *journal.old) for part in name.split("/")]
            names += journal.new.values()
            if any("/" in name or name in ("", ".", "..") for name in names):
                raise ValueError("it names a file outside its folder")
        except FileNotFoundError:
            return None
        except (ValueError, TypeError, AttributeError) as error:
            raise Error(f"{path}: this is no journal of pbstream's: {error}") from error
        return journal

    def write(self, filesystem: FileSystem, name: Name) -> None:
        content = json.dumps(self._asdict()).encode()
        if filesystem.writes_whole:
            filesystem.write_bytes(name.journal, content)
            return
        staged = join(name.work_folder, f"journal-{os.urandom(8).hex()}")
        filesystem.write_bytes(staged, content)
        filesystem.sync(name.work_folder)
        filesystem.rename(staged, name.journal)
        filesystem.sync(name.folder)

    def complete(self, filesystem: FileSystem, name: Name, *, is_alone: bool = True) -> None:
        """Put the new shards in place of the old. Each step can be done again.

        Old shards go first, so that other programs see too few shards and never a mix. That is
        left out unless the caller `is_alone`: it could delete what another attempt has placed.
        """
        work, present = name.work_folder, self._present(filesystem, name.folder)
        in_work = filesystem.list(work)
        waiting = {
            final: in_work[staged] for final, staged in self.new.items() if staged in in_work
        }
        if lost := [final for final in self.new if final not in waiting and final not in present]:
            raise Error(
                f"{name}: the commit in {name.journal} cannot be completed, as {lost[0]} is gone. "
                f"What is left of the shards that are not in place is in {work}. "
                "Delete the journal to give the commit up."
            )
        going = [
            old for old in self.old if old in present and (old in waiting or old not in self.new)
        ]
        aside = {old: join(work, f"old-{number}") for number, old in enumerate(self.old)}
        if filesystem.is_local:  # deleting large files takes long, and readers are kept waiting
            for old in going:
                filesystem.rename(name.folder + old, aside[old])
        else:
            going = [old for old in going if is_alone or old not in self.new]
            filesystem.remove_files([name.folder + old for old in going])
        for inner in _folders_of(waiting) if filesystem.is_local else ():
            os.makedirs(filesystem.absolute(name.folder + inner), exist_ok=True)
        filesystem.each(
            lambda final: place(filesystem, waiting[final], name.folder + final), waiting
        )
        for inner in _folders_of([*self.new, *self.old]) if filesystem.is_local else ():
            with suppress(OSError):  # unless its partitions are gone, it is not empty
                os.rmdir(filesystem.absolute(name.folder + inner))
            with suppress(FileNotFoundError):
                filesystem.sync(name.folder + inner)
        filesystem.sync(name.folder)
        filesystem.remove_files([*aside.values()] if filesystem.is_local else [])
        filesystem.remove_files([name.journal])
        filesystem.sync(name.folder)

    def _present(self, filesystem: FileSystem, folder: str) -> set[str]:
        """Names in `folder`, among them each of the journal's files that exists."""
        names: dict[str, list[str]] = {}
        for inner, name in map(split, (*self.new, *self.old)):
            names.setdefault(inner, []).append(name)
        starts = {inner: shared_start(each) for inner, each in names.items()}
        listings = filesystem.each(
            lambda inner: filesystem.list(folder + inner, starts[inner]), names
        )
        return {inner + n for inner, listed in zip(names, listings, strict=True) for n in listed}


def _folders_of(names: Iterable[str]) -> list[str]:
    """Every folder that these names lead through, the innermost first."""
    found = {name[:at] for name in names for at, letter in enumerate(name) if letter == "/"}
    return sorted(found, reverse=True)


def place(filesystem: FileSystem, staged: Entry, path: str) -> None:
    """Publish a staged file. Another attempt, or a request that was repeated, may have done so."""
    try:
        filesystem.place(staged, path)
    except FileNotFoundError:
        placed = filesystem.stat(path)
        if filesystem.is_local or not placed or placed.size != staged.size:
            raise


def unfinished(path: str) -> Error:
    return Error(
        f"{path}: a commit of this shard set is under way or was interrupted, so its files may be "
        "a mix of old and new. The next job that writes to the set completes the commit."
    )
