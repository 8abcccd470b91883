"""Replace one shard set by another, so that a crash at any step leaves one of them whole.

Once the journal is written the new set wins: whoever finds it can do the later steps again.
"""

from __future__ import annotations

import json
from typing import NamedTuple

from pbstream.core.errors import Error
from pbstream.storage.filesystem import FileSystem, join
from pbstream.storage.names import Name


class Journal(NamedTuple):
    """`new` maps each final name to its staged file in the work folder; `old` names what goes."""

    new: dict[str, str]
    old: list[str]

    @classmethod
    def read(cls, filesystem: FileSystem, path: str) -> Journal | None:
        try:
            journal = cls(**json.loads(filesystem.read_bytes(path)))
            names = [*journal.new, *journal.new.values(), *journal.old]
            if any("/" in name or name in ("", ".", "..") for name in names):
                raise ValueError("it names a file outside its folder")
        except FileNotFoundError:
            return None
        except (ValueError, TypeError, AttributeError) as error:
            raise Error(f"{path}: this is no journal of pbstream's: {error}") from error
        return journal

    def write(self, filesystem: FileSystem, name: Name) -> None:
        staged = join(name.work_folder, "journal")
        filesystem.write_bytes(staged, json.dumps(self._asdict()).encode())
        filesystem.sync(name.work_folder)
        filesystem.rename(staged, name.journal)
        filesystem.sync(name.folder)

    def complete(self, filesystem: FileSystem, name: Name) -> None:
        work, present = name.work_folder, filesystem.list(name.folder)
        in_work = filesystem.list(work)
        waiting = {final: staged for final, staged in self.new.items() if staged in in_work}
        if lost := [final for final in self.new if final not in waiting and final not in present]:
            raise Error(
                f"{name}: the commit in {name.journal} cannot be completed, as {lost[0]} is gone. "
                f"Any old shards that are not in place are in {work}. "
                "Delete the journal to give the commit up."
            )
        aside = {old: f"old-{number}" for number, old in enumerate(self.old)}
        for old in self.old:
            replaced = old in self.new and old not in waiting
            if old in present and not replaced and aside[old] not in in_work:
                filesystem.rename(name.folder + old, join(work, aside[old]))
            elif old in present and old not in self.new:  # copied aside, but not yet deleted
                filesystem.remove(name.folder + old)
        for final, staged in waiting.items():
            filesystem.rename(join(work, staged), name.folder + final)
        filesystem.sync(name.folder)
        for old in aside.values():
            filesystem.remove(join(work, old))
        filesystem.remove(name.journal)
        filesystem.sync(name.folder)


def unfinished(path: str) -> Error:
    return Error(
        f"{path}: a commit of this shard set is under way or was interrupted, so its files may be "
        "a mix of old and new. The next job that writes to the set completes the commit."
    )
