# cython: annotation_typing=False
"""One record at a time on the caller's own stream, as Java's generated classes do it."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from inspect import signature
from io import TextIOBase
from typing import TYPE_CHECKING, Any, BinaryIO, Never, TypeAlias, TypeVar, cast, overload

from pbstream.core.checks import check_count
from pbstream.core.errors import DecodeError, Error, RecordError, TooLargeError
from pbstream.core.keywords import DEFAULT_MAX_RECORD_SIZE, hiding_unknown, unknown_option
from pbstream.formats.registry import format_named
from pbstream.framing.deframer import Deframer
from pbstream.framing.frame_kernel import frame_one
from pbstream.framing.frames import UNLIMITED, too_long
from pbstream.framing.names import CODES, FRAMINGS, LARGEST_RECORD
from pbstream.framing.scan_kernel import take_frame
from pbstream.framing.window import Window
from pbstream.messages.parsing import Parser, missing_required, parser_for
from pbstream.messages.records_kernel import serialize
from pbstream.storage.chunks import non_blocking, read_chunks
from pbstream.storage.inputs import Readable, stream_name
from pbstream.storage.output import Writable, write_all

if TYPE_CHECKING:
    from google.protobuf.message import Message

M = TypeVar("M", bound="Message")


@overload
def read_one(
    stream: Readable,
    message_type: type[M],
    *,
    framing: str = ...,
    into: M | None = ...,
    allow_partial: bool = ...,
    max_record_size: int = ...,
) -> M | None: ...
@overload
def read_one(
    stream: Readable, message_type: None = None, *, framing: str = ..., max_record_size: int = ...
) -> bytes | None: ...
@hiding_unknown
def read_one(
    stream: Readable,
    message_type: type[Message] | None = None,
    *,
    framing: str = "delimited",
    into: Message | None = None,
    allow_partial: bool = False,
    max_record_size: int = DEFAULT_MAX_RECORD_SIZE,
    **unknown: Never,
) -> Any:
    """Read the next record and not a byte more, or return None at a clean end.

    This is Java's `parseDelimitedFrom`; with `into`, it merges into that message and returns it, as
    `mergeDelimitedFrom` does. For a socket, pass `socket.makefile("rb")`.
    """
    global _last_read
    if unknown:
        raise unknown_option("read_one", min(unknown), signature(read_one).parameters)
    options = type(stream), framing, message_type, allow_partial, type(into), max_record_size
    known, setting = _last_read  # comparing is quicker than the cache's hashing
    if options != known:
        setting = _prepared(*options)
        _last_read = options, setting
    framing, code, limit, parser = setting
    payload, taken = (None, b"") if code is None else take_frame(stream.read, code, limit)
    if payload is None:
        payload = _the_slow_way(stream, taken, framing, max_record_size)
    if payload is None or parser is None:
        return payload
    try:
        message = parser.parse(payload)
    except parser.failures as failure:
        raise _placed(DecodeError(parser.explain(failure)), stream, payload, framing) from None
    if into is not None:  # only now, so that a bad record leaves `into` as it was
        into.MergeFromString(payload)
        message = into
    if parser.checks_required and not message.IsInitialized():
        raise _placed(DecodeError(missing_required(message)), stream, payload, framing)
    return message


@hiding_unknown
def write_one(
    stream: Writable,
    message: Message | bytes,
    *,
    framing: str = "delimited",
    allow_partial: bool = False,
    max_record_size: int = DEFAULT_MAX_RECORD_SIZE,
    **unknown: Never,
) -> None:
    """Write one record, as Java's `writeDelimitedTo` does. The stream is not flushed."""
    if unknown:
        raise unknown_option("write_one", min(unknown), signature(write_one).parameters)
    framing, _, limit, _ = _prepared(type(stream), framing, None, False, _NOTHING, max_record_size)
    payload = serialize(message, allow_partial)
    if len(payload) > limit or len(payload) > LARGEST_RECORD:
        raise TooLargeError(too_long(len(payload), min(limit, LARGEST_RECORD)), stream_name(stream))
    write_all(stream, frame_one(payload, CODES[framing]))  # type: ignore[arg-type]


_NOTHING = type(None)
# The framing, its code unless it is "single", the size limit, and the parser.
_Setting: TypeAlias = "tuple[str, int | None, int, Parser | None]"
_last_read: tuple[object, _Setting] = None, ("", None, 0, None)


def _prepare(
    stream_type: type,
    framing: str,
    message_type: Any,
    allow_partial: bool,
    into_type: type,
    max_record_size: int,
) -> _Setting:
    """The checks that need not be made again for each record."""
    is_file = hasattr(stream_type, "read") or hasattr(stream_type, "write")
    if issubclass(stream_type, TextIOBase) or not (is_file or hasattr(stream_type, "__getattr__")):
        raise Error(
            f"the stream must be a binary file, not {stream_type.__name__}: "
            'use open(path, "rb") or "wb", or socket.makefile'
        )
    if into_type is not _NOTHING and into_type is not (message_type := message_type or into_type):
        raise Error(f"into must be a {message_type.__name__}, not a {into_type.__name__}")
    check_count("max_record_size", max_record_size, 0)
    if (framing := str(framing or "delimited").lower()) not in FRAMINGS:
        raise Error(f"unknown framing {framing!r}: choose from {', '.join(FRAMINGS)}")
    code = None if format_named(framing).holds_one else CODES[framing]
    return framing, code, min(max_record_size, UNLIMITED), parser_for(message_type, allow_partial)


_prepared: Callable[..., _Setting] = lru_cache(maxsize=256)(_prepare)


def _the_slow_way(stream: Readable, taken: bytes | None, framing: str, limit: int) -> bytes | None:
    """Have the deframer say what `taken` is: the end, or a fault. `single` takes all there is."""
    name = stream_name(stream)
    if taken is None:
        raise non_blocking(name)
    takes_all = format_named(framing).holds_one
    chunks = read_chunks(cast(BinaryIO, stream), name, 1 << 20) if takes_all else [taken]
    window = Window(iter(chunks))
    for item in Deframer(window, framing, name, max_record_size=limit, index=None):
        if isinstance(item, RecordError):
            item.offset, item.end = _offset(stream, window.base + len(window.data)), None
            raise item
        return item.payload(0)
    return None


def _placed(error: RecordError, stream: Readable, payload: bytes, framing: str) -> RecordError:
    error.path = stream_name(stream)
    error.offset = _offset(stream, len(frame_one(payload, CODES[framing])))
    return error


def _offset(stream: Any, back: int) -> int | None:
    return stream.tell() - back if hasattr(stream, "seekable") and stream.seekable() else None
