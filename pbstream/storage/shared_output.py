"""One run's hold on one output, for steps that may be repeated or overlap with their own retry.

Every attempt writes under a name of its own, so only the attempts that the runner accepts are
published. Marks in the work folder tell a late attempt how far the run has come.
"""

from __future__ import annotations

import json
import time
from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress

from pbstream.core.errors import Error
from pbstream.storage.filesystem import FileSystem, split
from pbstream.storage.output import Output, unique_name

LOCK_TRIES = 600
LOCK_PAUSE = 0.1


class SharedOutput(Output):
    """Holds the lock only while it commits or clears up. `run` tells its marks from others'."""

    def __init__(
        self, filesystem: FileSystem, path: str, *, overwrite: bool | str, run: str
    ) -> None:
        super().__init__(filesystem, path, overwrite=overwrite)
        self._run, self.is_alone = run, filesystem.is_local  # only a local disk has a lock

    def begin(self, *, keep_work: bool = False) -> None:
        self.recover()
        self.open()

    def recover(self) -> None:
        if self.has_journal() and not self.read("commit"):
            with self._locked():
                self.complete_commit()
        self.check_absent()

    def check_absent(self, labels: Collection[str] | None = None) -> None:
        """Output that is this run's own, or is in the middle of a commit, is not refused."""
        may_refuse = labels is not None or not self._overwrite
        if may_refuse and not (self.read("commit") or self.has_journal()):
            super().check_absent(labels)

    def clear_work(self) -> None:
        super().clear_work()
        self.open()

    def open(self) -> None:
        """Let attempts write."""
        if self.read("open") is None:
            self.write("open", b"open")

    def confirm(self, attempt: str) -> None:
        if self.read("open") is not None:
            return
        files, folder = self.filesystem, self.name.work_folder
        for name, entry in files.list(folder).items():
            if attempt in name:
                files.remove(entry.path)
        if not files.list(folder):
            files.remove(folder)
        raise self._gone()

    def commit(self, staged: Sequence[str], labels: Sequence[str] | None = None) -> list[str]:
        """Publish these files of the work folder, or finish doing so, and name the results."""
        files, names = self.filesystem, [split(path)[1] for path in staged]
        finals = [self.name.folder + name for name in self.final_names(len(staged), labels)]
        intent = json.dumps(names).encode()
        try:
            with self._locked():
                if self.is_alone or self.read("commit") == intent:
                    self.complete_commit()
                if files.list(self.name.work_folder).keys() >= set(names):
                    self.check_absent(labels)
                    self.write("commit", intent)
                    super().commit(staged, labels)
                elif self.read("commit") != intent or not all(files.each(files.stat, finals)):
                    raise self._gone()
        except (OSError, Error):
            if not self.is_alone and self.read("open") is None:
                self._withdraw_journal(names)
            raise
        finally:
            self.confirm(unique_name())
        return finals

    def end(self, *, keep_work: bool = False) -> None:
        """Remove the work folder: the mark first, so that late attempts clear up their own."""
        with self._locked():
            for mark in ("open", "failure", "commit") if keep_work else ("open",):
                self.filesystem.remove_files([self._mark(mark)])
            super().end(keep_work=keep_work)

    def read(self, mark: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return self.filesystem.read_bytes(self._mark(mark))
        return None

    def write(self, mark: str, content: bytes) -> None:
        self.filesystem.write_bytes(self._mark(mark), content)

    def _withdraw_journal(self, staged: list[str]) -> None:
        """Remove this attempt's journal, which it may have written after another ended the job."""
        journal = self._journal()
        if journal and list(journal.new.values()) == staged:
            self.filesystem.remove_files([self.name.journal])

    def _mark(self, mark: str) -> str:
        return self.staged(f"{mark}-{self._run}")

    def _gone(self) -> Error:
        return Error(
            f"{self.path}: this job's work folder is gone. The job has ended, another has written "
            "to the same output, or the workers do not share this storage."
        )

    def _locked(self) -> ExitStack:
        """Wait for the work folder's lock, which an abandoned attempt may still hold."""
        for _ in range(LOCK_TRIES - 1):
            with suppress(Error):
                return self.filesystem.claim(self.name.work_folder)
            time.sleep(LOCK_PAUSE)
        return self.filesystem.claim(self.name.work_folder)
