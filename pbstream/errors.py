"""Every refusal of pbstream's is an `Error`; one that concerns a record is a `RecordError`."""

from collections.abc import Callable
from typing import TypeAlias

MAX_REASON_LENGTH = 600


class Error(Exception):
    """pbstream refuses an input, an option or an output."""


class NoMatchError(Error, FileNotFoundError):
    """A source names no file, or a shard of its set is missing."""


class OutputExistsError(Error, FileExistsError):
    """The output is already there, and `overwrite` is not set."""


class RecordError(Error):
    """Something is wrong at one place in a file.

    Attributes:
        reason: What is wrong, without the place.
        path: The file, or a stand-in such as `<stdin>`.
        offset: The record's first byte, in uncompressed bytes.
        index: The record's number in its file, from 0, where known.
        end: The first byte after those lost; None if the loss runs to the end of the file.
    """

    def __init__(
        self,
        reason: str,
        path: str | None = None,
        offset: int | None = None,
        index: int | None = None,
        end: int | None = None,
    ) -> None:
        if len(reason) > MAX_REASON_LENGTH:  # other libraries' messages can quote a whole payload
            reason = reason[:MAX_REASON_LENGTH] + "..."
        super().__init__(reason)
        self.reason = reason
        self.path = path
        self.offset = offset
        self.index = index
        self.end = end

    def __str__(self) -> str:
        record = None if self.index is None else f"record {self.index}"
        offset = None if self.offset is None else f"offset {self.offset}"
        place = ", ".join(part for part in (self.path, record, offset) if part)
        return f"{place}: {self.reason}" if place else self.reason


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
