"""Errors and skipped faults as single lines, in the command's own terms, and exit statuses."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pbstream.cli import stop_signals
from pbstream.cli.terminal import counted, escaped, note
from pbstream.errors import CorruptError, Error, FunctionError, RecordError, TruncatedError
from pbstream.streams.faults import MOST_LOGGED, describe_loss

CLEAN, FAILURE, USAGE, DAMAGE, CLOSED_PIPE = 0, 1, 2, 3, 141
TRACEBACK_VARIABLE = "PBSTREAM_TRACEBACK"

_WRITING_VERBS = ("convert", "repair")
_OPTIONS = (
    "allow_partial|batch_size|columns|compression|dead_letter|drop|drop_unknown|framing|include|"
    "jobs|level|limit|map|map_batches|max_errors|max_record_size|on_error|overwrite|plain|proto|"
    "resume|schema|select|where"
)
# The library's advice, such as `plain=True (--plain)`; but not a folder named `level=3`.
_KEYWORD = re.compile(
    rf"""(?<=[ (])({_OPTIONS})=(?:True|(\d+)|"(\w+)")?(?: \(-[\w-]+\)|, or --proto)?(?=[ ,;.)]|$)"""
)
_LEADING_KEYWORD = re.compile(rf"({_OPTIONS})(?:=|(?= must | needs | would ))(?= )")
_PHRASES = {
    "pass a function as `where`": "use `pbstream convert --map`",
    "name their framing=": "name their framing with framing=",
    "set overwrite (--overwrite)": "add --overwrite",
    "(see allow_partial)": "(see --allow-partial)",
}
_CARET = re.compile(r"^ *\^+$", re.MULTILINE)
_FOREIGN = ("no framing fits", "this reads both as")


class UsageError(Error):
    """The command line asks for something that makes no sense."""


class Losses:
    """An `on_error` that says what was skipped."""

    def __init__(self, verb: str) -> None:
        self.verb = verb
        self.count = 0

    def __call__(self, error: RecordError) -> None:
        self.count += 1
        if self.count <= MOST_LOGGED:
            note(f"skipped {describe_loss(reworded(error, self.verb))}")
        elif self.count == MOST_LOGGED + 1:
            note("further faults are only counted")

    def status(self) -> int:
        if self.count:
            note(f"skipped {counted(self.count, 'fault')}")
        return DAMAGE if self.count else CLEAN


@contextmanager
def mentioning_unseen() -> Iterator[None]:
    """Short of all the records, a feature that has not turned up may yet be spelt right."""
    try:
        yield
    except Error as error:
        note(f"so far, {with_flags(str(error).splitlines()[0])}")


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
        text = getattr(error, "format_message", error.__str__)().rstrip(".")
        note(f"{text} (see {' '.join(filter(None, ['pbstream', verb]))} --help)")
        return USAGE
    text = "; ".join([_described(error, verb), *_own_notes(error)])
    first, *rest = text.split("\n") if _CARET.search(text) else [text]
    note(first)
    for line in rest:
        print(escaped(line), file=sys.stderr)
    return FAILURE


def abandon_output() -> None:
    """Otherwise Python tries again to flush it on the way out, and complains."""
    with suppress(OSError), open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())


def reworded(error: RecordError, verb: str | None) -> RecordError:
    """With advice that names options of the command."""
    reason = error.reason
    if not isinstance(error, FunctionError):
        flag = "--input-framing" if verb in _WRITING_VERBS else "--framing"
        reason = with_flags(reason, flag)
        if "one bare protobuf message" in reason:
            reason = f"this looks like one bare message, not a stream of records: add {flag} single"
    return type(error)(reason, error.path, error.offset, error.index, error.end)


def is_foreign(error: RecordError) -> bool:
    """Whether a file was refused whole, and so has no place to point to."""
    return error.reason.startswith(_FOREIGN)


def as_json(error: RecordError, verb: str) -> dict[str, Any]:
    place = {key: getattr(error, key) for key in ("path", "index", "offset", "end")}
    return {**place, "error": type(error).__name__, "reason": reworded(error, verb).reason}


def _own_notes(error: Exception) -> list[str]:
    """A worker's note is a whole traceback."""
    return [text for text in getattr(error, "__notes__", ()) if "\n" not in text]


def _described(error: Exception, verb: str | None) -> str:
    if isinstance(error, RecordError):
        shown = reworded(error, verb)
        if is_foreign(error):
            return f"{shown.path}: {shown.reason}"
        is_damage = isinstance(error, CorruptError | TruncatedError) and error.offset is not None
        if is_damage and "max_errors" not in error.reason:
            skip = "" if verb == "index" else "--on-error skip goes on, and "
            return f"{shown}; {skip}`pbstream repair` saves all that it can"
        return str(shown)
    if isinstance(error, Error):
        first, newline, rest = str(error).partition("\n")
        return with_flags(first) + newline + rest
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, ImportError):
        return str(error)
    return f"{type(error).__name__}: {error} (set {TRACEBACK_VARIABLE}=1 to see where)"


def with_flags(text: str, framing_flag: str = "--framing") -> str:
    """The library's advice, with the command's options in place of its keywords."""

    def flag(match: re.Match[str]) -> str:
        name, *values = match.groups()
        option = framing_flag if name == "framing" else f"--{name.replace('_', '-')}"
        return " ".join([option, *filter(None, values)])

    if leading := _LEADING_KEYWORD.match(text):
        text = flag(leading) + text[leading.end() :]
    for library, command in _PHRASES.items():
        text = text.replace(library, command)
    return _KEYWORD.sub(flag, text)
