"""One run's hold on one output, for steps that may be repeated or overlap with their own retry.

Every attempt writes under a name of its own, so only the attempts that the runner accepts are
published. Marks in the work folder tell a late attempt how far the run has come.
"""

from __future__ import annotations

import json
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from pbstream.beam.filesystem import BeamFileSystem, locate
from pbstream.core.errors import Error
from pbstream.core.threads import ordered_map
from pbstream.storage.filesystem import split
from pbstream.storage.inputs import Input
from pbstream.storage.journal import Journal
from pbstream.storage.output import Output, output_for

LOCK_TRIES = 600
LOCK_PAUSE = 0.1
COPY_THREADS = 16


def unique_name() -> str:
    return uuid.uuid4().hex


@dataclass(frozen=True)
class Staging:
    """An output from its first part to its commit. Making one touches no storage.

    Attributes:
        run: Tells this run's marks from those of others.
        is_account: Whether it holds dead letters, which are committed before what they account for.
        resumable: Whether finished parts outlast a failure.
    """

    path: str
    run: str
    overwrite: bool = False
    is_account: bool = False
    resumable: bool = False

    def output(self) -> Output:
        """The output, with `overwrite` set: whether it may be replaced is for `check` to say."""
        return self._output(overwrite=True)

    def check(self) -> None:
        """Refuse existing output, unless it is this run's or is in the middle of a commit."""
        output = self._output(overwrite=self.overwrite)
        if not (self.overwrite or self.read("commit") or self._has_journal(output)):
            output.check_absent()

    def spare(self, inputs: Sequence[Input]) -> None:
        """Refuse to put dead letters in the place of a source."""
        if clash := next(filter(self.output().replaces, (input.name for input in inputs)), None):
            raise Error(f"dead_letter would replace {clash}, which is a source: name another file")

    def recover(self) -> None:
        """Complete the commit of a run that died, and then `check`."""
        output = self.output()
        if self._has_journal(output) and not self.read("commit"):
            with _locked(output):
                output.complete_commit()
        self.check()

    def open(self) -> None:
        """Let attempts write."""
        if self.read("open") is None:
            self.write("open", b"open")

    def confirm(self, attempt: str) -> None:
        """Raise if the run has ended meanwhile, and remove the files named for `attempt`."""
        if self.read("open") is not None:
            return
        output = self.output()
        files, folder = output.filesystem, output.name.work_folder
        for name, entry in files.list(folder).items():
            if attempt in name:
                files.remove(entry.path)
        if not files.list(folder):
            files.remove(folder)
        raise self._gone()

    @contextmanager
    def attempt(self) -> Iterator[str]:
        """Gives a word that the attempt's files must have in their names."""
        name = unique_name()
        try:
            yield name
        finally:
            self.confirm(name)

    def commit(self, staged: Sequence[str]) -> list[str]:
        """Publish these files of the work folder, or finish doing so, and name the results."""
        output = self.output()
        files, names = output.filesystem, [split(path)[1] for path in staged]
        finals = [output.name.folder + name for name in output.name.file_names(len(staged))]
        intent = json.dumps(names).encode()
        with self.attempt(), _locked(output):
            if not isinstance(files, BeamFileSystem):
                output.complete_commit()
            if files.list(output.name.work_folder).keys() >= set(names):
                self.check()
                self.write("commit", intent)
                if isinstance(files, BeamFileSystem):
                    self._copy_in(files, output, names)
                else:
                    output.commit(staged)
            elif self.read("commit") != intent or not all(map(files.exists, finals)):
                raise self._gone()
        return finals

    def close(self, *, failed: bool) -> None:
        """Remove the work folder: the mark first, so that late attempts clear up their own."""
        output = self.output()
        with _locked(output):
            keep_work = failed and self.resumable
            for mark in ("open", "failure", "commit") if keep_work else ("open",):
                output.filesystem.remove(self._mark(output, mark))
            output.end(keep_work=keep_work)

    def read(self, mark: str) -> bytes | None:
        output = self.output()
        with suppress(FileNotFoundError):
            return output.filesystem.read_bytes(self._mark(output, mark))
        return None

    def write(self, mark: str, content: bytes) -> None:
        output = self.output()
        if isinstance(output.filesystem, BeamFileSystem):
            output.filesystem.write_bytes(self._mark(output, mark), content)
            return
        draft = output.staged(unique_name())  # several workers may be writing the same mark
        output.filesystem.write_bytes(draft, content)
        output.filesystem.rename(draft, self._mark(output, mark))

    def _copy_in(self, files: BeamFileSystem, output: Output, staged: list[str]) -> None:
        """With no lock to be had, the commit moves nothing, so that two at once do no harm."""
        name = output.name
        new = dict(zip(name.file_names(len(staged)), staged, strict=True))
        old = sorted(name.shards_among(files.list(name.folder))) if name.sharded else []
        if name.sharded:
            Journal(new, old).write(files, name)

        def copy(final: str) -> None:
            files.copy(output.staged(new[final]), name.folder + final)

        try:
            list(ordered_map(copy, new, COPY_THREADS))
        except OSError:
            if self.read("open") is None:  # another attempt has finished the job
                files.remove(name.journal)
            raise
        for stale in old:
            if stale not in new:
                files.remove(name.folder + stale)
        files.remove(name.journal)

    def _output(self, *, overwrite: bool) -> Output:
        output = output_for(self.path, overwrite=overwrite, locator=locate)
        if not isinstance(output, Output):
            raise Error(f"{self.path} is a pipe or a device, and Beam's workers need files")
        return output

    def _mark(self, output: Output, mark: str) -> str:
        return output.staged(f"{mark}-{self.run}")

    def _has_journal(self, output: Output) -> bool:
        return output.name.sharded and output.filesystem.exists(output.name.journal)

    def _gone(self) -> Error:
        return Error(
            f"{self.path}: this job's work folder is gone. The job has ended, another has written "
            "to the same output, or the workers do not share this storage."
        )


@contextmanager
def _locked(output: Output) -> Iterator[None]:
    """Wait for the work folder's lock, which an abandoned attempt may still hold."""
    for tries_left in reversed(range(LOCK_TRIES)):
        try:
            release = output.filesystem.claim(output.name.work_folder)
            break
        except Error:
            if not tries_left:
                raise
            time.sleep(LOCK_PAUSE)
    try:
        yield
    finally:
        release()
