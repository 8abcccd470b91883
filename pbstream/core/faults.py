"""What happens at a fault: `on_error` and `max_errors`."""

from collections.abc import Callable
from typing import Literal, TypeAlias

from pbstream.core.checks import check_count
from pbstream.core.errors import Error, Option, RecordError, Report, option, raise_error

OnError: TypeAlias = Literal["raise", "skip"] | Callable[[RecordError], object]

MOST_LOGGED = 100


class Faults:
    """Applies a policy to faults, and counts those skipped. `max_errors` implies skipping."""

    def __init__(self, on_error: OnError = "raise", max_errors: int | None = None) -> None:
        if not callable(on_error) and on_error not in ("raise", "skip"):
            raise Error(f'on_error is "raise", "skip" or a function, not {on_error!r}')
        check_count("max_errors", max_errors, 0)
        self._on_error = on_error
        self._max_errors = max_errors
        self.skips = on_error != "raise" or max_errors is not None
        self.skipped = 0

    @property
    def report(self) -> Report:
        return self._skip if self.skips else raise_error

    def _skip(self, error: RecordError, payload: bytes | None = None) -> None:
        if self.skipped == self._max_errors:
            most = option("max_errors", self._max_errors)
            raise error.adding(f" (one fault more than {most})") from error
        self.skipped += 1
        error.payload = None  # the caller may keep every error
        if not callable(self._on_error):
            _log(error, self.skipped)
            return
        try:
            self._on_error(error)
        except StopIteration as stop:  # it would pass for the end of a block
            raise RuntimeError("on_error raised StopIteration") from stop


def describe_loss(error: RecordError, spell: Callable[[Option], str] = str) -> str:
    """The error, and the bytes that it cost."""
    if error.offset is None:
        return error.describe(spell)
    end = "the end" if error.end is None else error.end
    return f"{error.describe(spell)} (lost: bytes {error.offset} to {end})"


def _log(error: RecordError, count: int) -> None:
    import logging

    level = logging.WARNING if count <= MOST_LOGGED else logging.INFO
    logger = logging.getLogger("pbstream")
    logger.log(level, "skipped %s", describe_loss(error))
    if count == MOST_LOGGED:
        logger.warning("further faults are counted, and logged at level INFO")
