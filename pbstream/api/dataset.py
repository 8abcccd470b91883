"""`Dataset`: records by number."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Literal, SupportsIndex, TypeVar, Unpack, overload

from crc32c import crc32c

from pbstream.api.indexing import IndexNames, index_names
from pbstream.core.block import Block, Position
from pbstream.core.checks import check_count
from pbstream.core.contexts import Closing
from pbstream.core.errors import DecodeError, Error, raise_error
from pbstream.core.keywords import (
    DEFAULT_OPEN_FILES,
    DefaultsKeywords,
    Names,
    SourceKeywords,
    public,
)
from pbstream.formats.registry import format_of
from pbstream.messages.parsing import missing_required, parser_for
from pbstream.reading.open_files import IndexedFile, OpenFiles
from pbstream.reading.scan import Scan
from pbstream.reading.sources import Source
from pbstream.steps.options import StepOptions
from pbstream.storage.inputs import map_inputs

if TYPE_CHECKING:
    from google.protobuf.message import Message

T = TypeVar("T")
M = TypeVar("M", bound="Message")


class DatasetKeywords(SourceKeywords, DefaultsKeywords, total=False):
    index: IndexNames
    limit: int | None
    start: Position | None
    select: Names
    drop: Names
    max_open_files: int


class Dataset(Closing, Generic[T]):
    """The records of some files as a sequence, with checksums verified on every read.

    It is a map-style dataset for PyTorch and a data source for Grain. It can be shared by threads,
    pickled, and used after a fork. It holds eight bytes for each record.

    Args:
        source: A path, glob, folder, shard set or URL, or a list of them.
        message_type: The class to parse records as. Without one they come as bytes.
        index: The index file, or a list with one for each file. By default indexes are looked for
            in the usual places, and a file without one has its lengths scanned.
        framing: By default, detected from the content.
        select, drop, as_dict, limit, start: As in `read`.
        defaults: Values for absent features.
        allow_partial: Accept messages that lack a proto2 required field.
        max_record_size: Longer records are a `TooLargeError`.
        max_open_files: How many files stay open in each process.
        allow_missing, storage_options: As in `read`.
    """

    @overload
    def __init__(
        self: Dataset[bytes],
        source: Source,
        message_type: None = None,
        **options: Unpack[DatasetKeywords],
    ) -> None: ...
    @overload
    def __init__(
        self: Dataset[M], source: Source, message_type: type[M], **options: Unpack[DatasetKeywords]
    ) -> None: ...
    @overload
    def __init__(
        self: Dataset[dict[str, Any]],
        source: Source,
        message_type: type[Message],
        *,
        as_dict: Literal[True],
        **options: Unpack[DatasetKeywords],
    ) -> None: ...
    @public
    def __init__(
        self,
        source: Source,
        message_type: type[Message] | None = None,
        *,
        as_dict: bool = False,
        **options: Unpack[DatasetKeywords],
    ) -> None:
        most_open = options.get("max_open_files", DEFAULT_OPEN_FILES)
        check_count("max_open_files", most_open, 1)
        scan = Scan.of(source, message_type, {**options, "as_dict": as_dict})
        if scan.reading.weights:
            raise Error("a Dataset has every record once, and takes no weights: give a list")
        self._gives_bytes = message_type is None  # though the files may have given the steps a type
        self._set_steps(scan.steps)
        scan.check_names()
        files = _indexed_files(scan, index_names(options.get("index"), scan.inputs))
        self._set_open_files(OpenFiles(files, scan.reading, most_open))

    def _set_steps(self, steps: StepOptions) -> None:
        self._steps, self._filler = steps, steps.filler()
        self._parser = (
            parser_for(None, False, steps.as_dict) if self._gives_bytes else steps.parser()
        )
        self._projection = steps.projection(steps.message_type) if steps.cuts else None
        self._is_as_stored = not (self._parser or self._filler or self._projection)
        if steps.message_type:
            from pbstream.messages.portable import make_picklable

            make_picklable(steps.message_type)  # a loader's workers send messages back

    def _set_open_files(self, open_files: OpenFiles) -> None:
        self._open_files = open_files
        self._fetcher = open_files.fetcher()
        # Where a fetch brings many records, they are better fetched in turn.
        self._store = next(
            (
                input.filesystem
                for input, layout, *_ in open_files.files
                if input.filesystem and input.filesystem.concurrency > 1
                if format_of(layout).fetch_ahead == 1
            ),
            None,
        )
        self._count = sum(len(file.wanted) for file in open_files.files)

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, key: SupportsIndex) -> T: ...
    @overload
    def __getitem__(self, key: slice) -> list[T]: ...
    def __getitem__(self, key: SupportsIndex | slice) -> Any:
        """A record, or for a slice a list of them."""
        if isinstance(key, slice):
            return self.__getitems__(range(self._count)[key])
        payload = self._fetcher.one(key)
        return payload if self._is_as_stored else self._parsed(payload, key)

    def __getitems__(self, keys: Iterable[SupportsIndex]) -> list[T]:
        """The records with these numbers, in this order."""
        keys = keys.tolist() if hasattr(keys, "tolist") else list(keys)
        store, fetcher = self._store, self._fetcher
        records: Any
        if self._open_files.are_compressed:
            places = list(map(fetcher.locate, keys))
            records = self._open_files.by_segments(places, store.each if store else map)
        else:
            records = [*store.each(fetcher.one, keys)] if store else fetcher.many(keys)
        return records if self._is_as_stored else list(map(self._parsed, records, keys))

    def __iter__(self) -> Iterator[T]:
        if not self._store:
            return map(self.__getitem__, range(self._count))
        step = self._store.concurrency
        return (record for at in range(0, self._count, step) for record in self[at : at + step])

    def position(self, key: SupportsIndex) -> Position:
        """Where a record lies."""
        number, row = self._fetcher.locate(key)
        file = self._open_files.files[number]
        return Position(file.input.name, row, self._open_files.key_of(number, row))

    def _parsed(self, payload: bytes, key: SupportsIndex) -> Any:
        parser = self._parser
        if self._filler:
            payload = self._filler.filled(payload)
        if self._projection:
            try:
                payload = self._projection.apply(Block.of([payload]), raise_error).block.payload(0)
            except DecodeError as fault:
                raise self._unreadable(key, fault.wording) from None
        if parser is None:
            return payload
        if parser.quickly and (found := parser.quickly(payload)) is not None:
            return found
        try:
            message = parser.parse(payload)
        except parser.failures as failure:
            reason = parser.explain(failure)
        else:
            if not parser.checks_required or message.IsInitialized():
                return message
            reason = missing_required(message)
        raise self._unreadable(key, reason)

    def _unreadable(self, key: SupportsIndex, reason: str) -> DecodeError:
        number, row = self._fetcher.locate(key)
        return self._open_files.files[number].error(DecodeError, row, reason)

    def close(self) -> None:
        """Close the open files. They are opened again if they are needed."""
        self._open_files.close()

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in _MADE_ANEW}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._set_steps(self._steps)
        self._set_open_files(self._open_files)

    def __repr__(self) -> str:
        """The same in every run on the same files, as Grain's checkpoints require."""
        files, kind = self._open_files.files, self._steps.message_type
        layout = ascii([(file.input.name, file.input.size, file.wanted.stop + 1) for file in files])
        return (
            f"Dataset({files[0].input.name if files else None!r}, "
            f"{kind.DESCRIPTOR.full_name if kind else 'bytes'}, "
            f"files={len(files)}, records={self._count}, layout={crc32c(layout.encode()):08x})"
        )


def _indexed_files(scan: Scan, indexes: list[str | None]) -> list[IndexedFile]:
    """Files before `start`, and those that `limit` does not reach, are not opened."""
    inputs = [split.input for split in scan.own_splits()]
    indexes = indexes[len(indexes) - len(inputs) :]
    indexed, room = partial(IndexedFile.of, options=scan.reading), scan.policy.limit
    if room is None:
        return map_inputs(indexed, inputs, indexes)
    files, unopened = [], map(indexed, inputs, indexes)
    while room and (file := next(unopened, None)):
        files.append(file._replace(rows=file.wanted[:room]))
        room -= len(files[-1].wanted)
    return files


_MADE_ANEW = ("_parser", "_filler", "_projection", "_fetcher")
