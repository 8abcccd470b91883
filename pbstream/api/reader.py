"""`read` and `count`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, TypeVar, Unpack, overload

from pbstream.api.reader_kernel import Reader
from pbstream.core.block import Position
from pbstream.core.keywords import ReadKeywords, ScanKeywords, Where, public
from pbstream.messages.parsing import parser_for
from pbstream.reading.scan import Scan
from pbstream.reading.sources import Source

if TYPE_CHECKING:
    from google.protobuf.message import Message

M = TypeVar("M", bound="Message")


@overload
def read(
    source: Source,
    message_type: None = None,
    *,
    where: Callable[[bytes], object] | None = None,
    with_position: Literal[False] = False,
    **options: Unpack[ReadKeywords],
) -> Reader[bytes]: ...
@overload
def read(
    source: Source,
    message_type: type[M],
    *,
    where: str | Callable[[M], object] | None = None,
    with_position: Literal[False] = False,
    **options: Unpack[ReadKeywords],
) -> Reader[M]: ...
@overload
def read(
    source: Source,
    message_type: None = None,
    *,
    where: Callable[[bytes], object] | None = None,
    with_position: Literal[True],
    **options: Unpack[ReadKeywords],
) -> Reader[tuple[Position, bytes]]: ...
@overload
def read(
    source: Source,
    message_type: type[M],
    *,
    where: str | Callable[[M], object] | None = None,
    with_position: Literal[True],
    **options: Unpack[ReadKeywords],
) -> Reader[tuple[Position, M]]: ...
@overload
def read(
    source: Source,
    message_type: type[Message],
    *,
    as_dict: Literal[True],
    where: str | Callable[[dict[str, Any]], object] | None = None,
    with_position: bool = False,
    **options: Unpack[ReadKeywords],
) -> Reader[Any]: ...
@public
def read(
    source: Source,
    message_type: type[Message] | None = None,
    *,
    where: str | Callable[[Any], object] | None = None,
    as_dict: bool = False,
    with_position: bool = False,
    **options: Unpack[ReadKeywords],
) -> Reader[Any]:
    """Iterate lazily over records, with checksums verified.

    Args:
        source: A path, glob, folder, shard set, URL, binary file or `Position`, or a list of them.
            `{source: weight}` blends several by record, until the first runs out.
        message_type: The class to parse records as. Without one they come as bytes.
        where: Keeps a record if true: an expression such as `"label < 5"`, or a predicate.
        as_dict: Yield Examples or SequenceExamples as `to_dict` would, with no message built.
        with_position: Yield `(Position, record)` pairs.
        select, drop: Features or field paths to keep, or to leave out, before parsing.
        defaults: Values for absent features. None only accepts that no record may have one.
        limit: Stop after this many records.
        start: Begin at this position, passing over the files before it.
        framing, compression: By default, detected from the content.
        on_error: `"raise"`, `"skip"` (logged and counted), or a function given each `RecordError`.
        max_errors: Skip this many faults, and raise the next.
        follow: At the end of the file, wait for more.
        shard: `(index, count)`: read only this share of the records.
        shuffle: A seed for the order of files and records.
        shuffle_buffer, shuffle_bytes: The most records, and bytes, that are mixed at a time.
        allow_partial: Accept messages that lack a proto2 required field.
        max_record_size: Longer records are a `TooLargeError`.
        progress: True for a bar on the terminal, or a function given bytes done and bytes in all.
    """
    # A predicate shares the caller's parsing, unless it must see what `select` or `drop` removes.
    is_late = callable(where) and options.get("select") is None and options.get("drop") is None
    given = {**options, "where": None if is_late else where, "as_dict": as_dict}
    scan = Scan.of(source, message_type, {**given, "keeps_frames": False})
    parser = parser_for(message_type, scan.steps.allow_partial, as_dict)
    return Reader(scan, parser, where if is_late else None, with_position)


@public
def count(
    source: Source,
    message_type: type[Message] | None = None,
    *,
    where: Where = None,
    **options: Unpack[ScanKeywords],
) -> int:
    """How many records there are, or how many pass `where`. The options are those of `read`.

    A file that is untouched since `write_index` is not read, so its payloads are not checked as
    they otherwise are; `verify` does that. With `where`, or when faults are skipped, all is read.
    """
    from pbstream.reading.counting import count_records

    return count_records(Scan.of(source, message_type, {**options, "where": where}))[0]
