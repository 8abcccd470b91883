"""Errors and skipped faults as single lines, in the command's own terms, and exit statuses."""

import os
import re
import shlex
import sys
from contextlib import suppress
from typing import Any

from pbstream.cli import stop_signals
from pbstream.cli.terminal import counted, escaped, note
from pbstream.core.errors import (
    CorruptError,
    Error,
    Option,
    RecordError,
    TruncatedError,
    UsageError,
    spelt,
)
from pbstream.core.faults import MOST_LOGGED, describe_loss

CLEAN, FAILURE, USAGE, DAMAGE, CLOSED_PIPE = 0, 1, 2, 3, 141
TRACEBACK_VARIABLE = "PBSTREAM_TRACEBACK"

_FLAGS = {"message_type": "--type", "include": "-I"}
_ONE_COLUMN = re.compile(r"\{'(.*)': (?:pa\.list_\()*pa\.(\w+)\(\)(\)*)\}")
_ABSENT = re.compile(r"\{'(.*)': None\}")
_CARET = re.compile(r"^ *\^+$", re.MULTILINE)


class Losses:
    """An `on_error` that says what was skipped."""

    count = 0

    def __call__(self, error: RecordError) -> None:
        self.count += 1
        if self.count <= MOST_LOGGED:
            note(f"skipped {describe_loss(error, as_flag)}")
        elif self.count == MOST_LOGGED + 1:
            note("further faults are only counted")

    def status(self) -> int:
        if self.count:
            note(f"skipped {counted(self.count, 'fault')}")
        return DAMAGE if self.count else CLEAN


def explain(error: Exception | SystemExit, verb: str | None) -> int:
    """Say what went wrong, and return the exit status."""
    if stop_signals:  # also where a library has dressed the signal's exception as another
        return 128 + stop_signals[0]
    if isinstance(error, SystemExit):
        error = Error(f"your code called sys.exit({error.code!r}), so the work was not finished")
    try:
        sys.stdout.flush()
    except OSError:
        abandon_output()
    if isinstance(error, BrokenPipeError):
        return CLOSED_PIPE
    if os.environ.get(TRACEBACK_VARIABLE):
        import traceback

        traceback.print_exception(error)
    if isinstance(error, UsageError) or getattr(error, "exit_code", None) == USAGE:
        text = getattr(error, "format_message", lambda: _described(error, verb))().rstrip(".")
        note(f"{text} (see {' '.join(filter(None, ['pbstream', verb]))} --help)")
        return USAGE
    text = "; ".join([_described(error, verb), *_own_notes(error)])
    first, *rest = text.split("\n") if _CARET.search(text) else [text]
    note(first)
    for line in rest:
        print(escaped(line), file=sys.stderr)
    return FAILURE


def abandon_output() -> None:
    """Send standard output nowhere, so that the flush at exit does not fail again."""
    with suppress(OSError), open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())


def as_flag(named: Option) -> str:
    """An option of the library's, as the command spells it."""
    flag = _FLAGS.get(named.name, f"--{named.name.replace('_', '-')}")
    value = "" if named.value is None or named.value == "True" else named.value.strip('"')
    if column := _ONE_COLUMN.fullmatch(value):
        value = shlex.quote(f"{column[1]}={column[2]}{'[]' * len(column[3])}")
    elif absent := _ABSENT.fullmatch(value):
        value = shlex.quote(absent[1])
    return f"{flag}={value}" if value and named.name == "overwrite" else f"{flag} {value}".rstrip()


def worded(error: RecordError) -> str:
    """The message of an error. That for a foreign file has no record or offset."""
    if error.is_foreign:
        return f"{error.path}: {spelt(error.wording, as_flag)}"
    return error.describe(as_flag)


def as_json(error: RecordError) -> dict[str, Any]:
    place = {key: getattr(error, key) for key in ("path", "index", "offset", "end")}
    return {**place, "error": type(error).__name__, "reason": spelt(error.wording, as_flag)}


def _own_notes(error: Exception) -> list[str]:
    """The notes of one line. A longer one is a worker's traceback."""
    return [text for text in getattr(error, "__notes__", ()) if "\n" not in text]


def _described(error: Exception, verb: str | None) -> str:
    if isinstance(error, RecordError):
        is_damage = isinstance(error, CorruptError | TruncatedError) and error.offset is not None
        if is_damage and not error.options and not error.is_foreign:
            skip = "" if verb == "index" else "--on-error skip goes on, and "
            return f"{worded(error)}; {skip}`pbstream repair` saves all that it can"
        return worded(error)
    if isinstance(error, Error):
        return error.describe(as_flag)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, ImportError):
        return str(error)
    return f"{type(error).__name__}: {error} (set {TRACEBACK_VARIABLE}=1 to see where)"
