"""Every refusal of pbstream's is an `Error`; one that concerns a record is a `RecordError`.

A message names an option through `option`, so that the command can spell it as a flag.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple, Self, TypeAlias

from pbstream.core.credentials import scrubbed

MAX_REASON_LENGTH = 600

# Unicode keeps these two code points for a program's inner use, and `repr` escapes them.
_OPEN, _CLOSE = "\ufdd0", "\ufdd1"
_MARKED = re.compile(f"{_OPEN}(\\w+)(?:=([^{_OPEN}{_CLOSE}]*))?{_CLOSE}")


class Option(NamedTuple):
    """An option that an error names. `value` is as Python writes it, empty, or None in a label."""

    name: str
    value: str | None = ""

    def __str__(self) -> str:
        return self.name if self.value is None else f"{self.name}={self.value}"


def option(name: str, value: object = ...) -> str:
    """Stands for an option in the text of an error."""
    written = "" if value is ... else f'"{value}"' if isinstance(value, str) else repr(value)
    return marked(Option(name, written))


def label(name: str) -> str:
    """Starts an error about the expression in an option, as in `sort_by: `."""
    return f"{marked(Option(name, None))}: "


def marked(named: Option) -> str:
    """As `option`, for a value that is given as Python code."""
    return f"{_OPEN}{named}{_CLOSE}"


def spelt(wording: str, spell: Callable[[Option], str] = str) -> str:
    """`wording`, with each option in it as `spell` writes it."""
    return _MARKED.sub(lambda mark: spell(Option(*mark.groups())), wording)


class Error(Exception):
    """pbstream refuses an input, an option or an output.

    Attributes:
        wording: The message with its options still marked, from which to build another error.
    """

    def __init__(self, wording: str = "") -> None:
        self.wording = scrubbed(wording)  # it may quote a URL as the user gave it
        super().__init__(spelt(self.wording))

    @property
    def options(self) -> list[Option]:
        """The options that the message names."""
        return [Option(*mark.groups()) for mark in _MARKED.finditer(self.wording)]

    def describe(self, spell: Callable[[Option], str]) -> str:
        """The message, with each option as `spell` writes it."""
        return spelt(self.wording, spell)


class NoMatchError(Error, FileNotFoundError):
    """A source names no file, or a shard of its set is missing."""


class OutputExistsError(Error, FileExistsError):
    """The output is already there, and `overwrite` is not set."""


class StorageError(Error, OSError):
    """A store failed or refused a request, or a file changed while it was read."""


class AccessError(StorageError, PermissionError):
    """A store refused the credentials, or they have expired."""


def changed(path: str) -> StorageError:
    return StorageError(f"{path} was replaced or has changed while in use: read the source again")


class UsageError(Error):
    """The options or the command line ask for something that makes no sense."""


class UnknownOptionError(Error, TypeError):
    """A function was given an option that it does not have."""


class RecordError(Error):
    """Something is wrong at one place in a file.

    Attributes:
        reason: What is wrong, without the place.
        path: The file, or a stand-in such as `<stdin>`.
        offset: The record's first byte, in uncompressed bytes.
        index: The record's number in its file, from 0, where known.
        end: The first byte after those lost; None if the loss runs to the end of the file.
        is_foreign: Whether the file was refused whole, as being in no format that is known.
    """

    is_foreign = False
    payload: bytes | None = None  # the record, kept only until the fault is reported

    def __init__(
        self,
        reason: str,
        path: str | None = None,
        offset: int | None = None,
        index: int | None = None,
        end: int | None = None,
    ) -> None:
        if len(reason) > MAX_REASON_LENGTH:  # other libraries' messages can quote a whole payload
            reason = spelt(reason)[:MAX_REASON_LENGTH] + "..."
        super().__init__(reason)
        self.reason = spelt(self.wording)
        self.path = path
        self.offset = offset
        self.index = index
        self.end = end

    @property
    def key(self) -> int:
        """Orders the faults and records of one file: the offset, or in a table the row."""
        return (self.index if self.offset is None else self.offset) or 0

    def adding(self, remark: str) -> Self:
        """The same fault, with `remark` after its reason."""
        error = type(self)(self.wording + remark, self.path, self.offset, self.index, self.end)
        error.is_foreign = self.is_foreign
        return error

    def rename_options(self, **names: str) -> None:
        """Make the advice name these options by the names that the caller knows them by."""
        self.wording = spelt(
            self.wording,
            lambda named: marked(named._replace(name=names.get(named.name, named.name))),
        )
        self.reason = spelt(self.wording)

    def describe(self, spell: Callable[[Option], str]) -> str:
        record = None if self.index is None else f"record {self.index}"
        offset = None if self.offset is None else f"offset {self.offset}"
        place = ", ".join(filter(None, (self.path, record, offset)))
        return f"{place}: {super().describe(spell)}" if place else super().describe(spell)

    def __str__(self) -> str:
        return self.describe(str)


class TruncatedError(RecordError):
    """The input ends inside a record or inside a compressed stream."""


class CorruptError(RecordError):
    """A checksum, a length prefix or a compressed stream is wrong, or the format is foreign."""


class DecodeError(RecordError):
    """A whole record does not parse as the message type, or does not fit the schema."""


class TooLargeError(RecordError):
    """A record is longer than `max_record_size`."""


class FunctionError(RecordError):
    """The user's `where`, `map` or `map_batches` failed on a record."""


Report: TypeAlias = Callable[[RecordError, bytes | None], None]
"""Takes a fault and the record's bytes, where known. It raises, or returns to skip the record."""


def raise_error(error: RecordError, payload: bytes | None = None) -> None:
    """The `Report` that skips nothing."""
    raise error


def ignore_error(error: RecordError, payload: bytes | None) -> None:
    """The report of a pass whose faults another pass will meet."""


def worker_note(error: BaseException) -> str:
    """Its traceback, which pickling would lose."""
    import traceback

    return "In the worker:\n" + "".join(traceback.format_exception(error))
