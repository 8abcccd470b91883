"""`ReadRecords` and `ReadAllRecords`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from itertools import chain, repeat
from typing import TYPE_CHECKING, Any, Self

import apache_beam as beam
from apache_beam.io.filesystem import FileMetadata
from apache_beam.typehints.typehints import normalize

from pbstream import protos
from pbstream.beam.filesystem import find_files, portable_path, portable_paths
from pbstream.beam.plumbing import count, shown, worker_count
from pbstream.beam.splits import File, ReadShare, shares
from pbstream.beam.staging import Staging
from pbstream.beam.writing import WriteLetters
from pbstream.core.block import Block, Position
from pbstream.core.checks import check_count
from pbstream.core.errors import RecordError, Report
from pbstream.core.faults import Faults, OnError
from pbstream.formats.options import ReadOptions
from pbstream.framing.names import DEFAULT_MAX_RECORD_SIZE
from pbstream.jobs import planning
from pbstream.jobs.dead_letters import to_example
from pbstream.messages.parsing import check_type, parser_for
from pbstream.messages.portable import make_picklable
from pbstream.messages.records_kernel import Records
from pbstream.steps.where import Filter, make_filter
from pbstream.storage.inputs import Input

if TYPE_CHECKING:
    from google.protobuf.message import Message

DEAD_LETTERS = "dead_letters"


class Unpack(beam.DoFn):  # type: ignore[misc]
    """Filters a block, and leaves it to a subclass to make elements of what is kept."""

    def __init__(self, message_type: type[Message] | None, allow_partial: bool) -> None:
        super().__init__()
        if message_type is not None:
            make_picklable(check_type(message_type))
        self.message_type = message_type
        self.allow_partial = allow_partial
        self.where: str | Callable[[Any], object] | None = None
        self.on_error: OnError = "raise"
        self.has_letters = False
        self.shown: dict[str, Any] = {}

    def display_data(self) -> dict[str, Any]:
        return self.shown

    def survey(self, inputs: list[Input], options: ReadOptions) -> Any:
        """What `elements` must know of a whole source."""

    def elements(self, block: Block, context: Any, report: Report) -> Iterable[Any]:
        raise NotImplementedError

    def new_filter(self) -> Filter | None:
        if self.where is None:
            return None
        return make_filter(self.where, self.message_type, allow_partial=self.allow_partial)

    def setup(self) -> None:
        self._filter = self.new_filter()
        self._faults = Faults(self.on_error)
        if not isinstance(self.where, type) and (setup := getattr(self.where, "setup", None)):
            setup()

    def process(self, element: Any) -> Any:
        item, context = element
        letters: list[Any] = []

        def report(error: RecordError, payload: bytes | None) -> None:
            self._faults.report(error, payload)
            count(failed=1)
            if self.has_letters:
                letters.append(beam.TaggedOutput(DEAD_LETTERS, to_example(error, payload)))

        if isinstance(item, RecordError):
            count(read=1)
            report(item, None)
            return letters
        count(read=len(item))
        if self._filter:
            skipped = self._faults.skipped
            kept, unknown, _ = self._filter.apply(item, report)
            dropped = len(item) - len(kept) - (self._faults.skipped - skipped)
            count(dropped=dropped, unknown=unknown)
            item = kept
        # `letters` grows while the elements are made, and is only looked at after them.
        return chain(self.elements(item, context, report), letters)


class Read(beam.PTransform):  # type: ignore[misc]
    """What the reading transforms share. With no `source`, they are given a PCollection of them."""

    def __init__(
        self,
        source: Any,
        unpack: Unpack,
        element_type: Any,
        *,
        block_size: int = ReadOptions.block_size,
        where: str | Callable[[Any], object] | None = None,
        framing: str | None = None,
        compression: str | None = None,
        max_record_size: int = DEFAULT_MAX_RECORD_SIZE,
        on_error: OnError = "raise",
        dead_letter: Any = None,
        overwrite: bool = False,
        split_size: int | None = None,
    ) -> None:
        super().__init__()
        check_count("split_size", split_size, 1)
        unpack.where, unpack.on_error = where, on_error
        unpack.new_filter()  # a bad option fails before the job is sent
        Faults(on_error)
        self._sources = None if source is None else portable_paths(source)
        self._unpack, self._element_type = unpack, element_type
        self._options = ReadOptions(
            framing=framing,
            compression=compression,
            max_record_size=max_record_size,
            block_size=block_size,
        )
        self._split_size = split_size
        self._dead_letter = None if dead_letter is None else portable_path(dead_letter)
        self._letter_sink = None
        if dead_letter is not None:
            self._letter_sink = WriteLetters(dead_letter, overwrite=overwrite)
        self._returns_letters = False

    def with_dead_letters(self) -> Self:
        """Skip faults, and give two PCollections: the usual one, and an Example for each fault."""
        self._returns_letters = True
        return self

    def display_data(self) -> dict[str, Any]:
        return shown(
            source=self._sources,
            message_type=self._unpack.message_type,
            where=self._unpack.where,
            framing=self._options.framing,
            compression=self._options.compression,
            on_error=self._unpack.on_error,
            dead_letter=self._dead_letter,
        )

    def expand(self, sources: Any) -> Any:
        if self._sources is not None:
            sources = sources | "Source" >> beam.Create([self._sources])
        unpack, options = copy(self._unpack), self._options
        unpack.shown = self.display_data()
        unpack.has_letters = self._returns_letters or self._dead_letter is not None
        if unpack.has_letters and unpack.on_error == "raise":
            unpack.on_error = "skip"
        sizing = self._split_size, worker_count(sources.pipeline)
        blocks = (
            sources
            | "Match" >> beam.FlatMap(_files, unpack.survey, options, self._dead_letter, *sizing)
            | "SpreadFiles" >> beam.Reshuffle()
            | "Plan" >> beam.FlatMap(shares, options)
            | "SpreadSplits" >> beam.Reshuffle()
            | "Read" >> beam.ParDo(ReadShare(options, Faults(unpack.on_error).skips))
        )
        unpacking = beam.ParDo(unpack).with_output_types(self._element_type)
        if not unpack.has_letters:
            return blocks | "Unpack" >> unpacking
        elements, letters = blocks | "Unpack" >> unpacking.with_outputs(DEAD_LETTERS, main="main")
        elements.element_type, letters.element_type = (
            normalize(self._element_type),
            protos.Example,
        )
        if self._letter_sink is not None:
            _ = letters | "WriteDeadLetters" >> self._letter_sink
        return (elements, letters) if self._returns_letters else elements


def _files(
    source: Any,
    survey: Callable[..., Any],
    options: ReadOptions,
    dead_letter: str | None,
    size: int | None,
    workers: int,
) -> Iterator[File]:
    source = source.path if isinstance(source, FileMetadata) else source
    inputs = find_files(portable_paths(source))
    if dead_letter:
        Staging(dead_letter, "").spare(inputs)
    total = sum(input.size or 0 for input in inputs)
    size = size or planning.split_size(total, workers=workers, parts_are_shards=True)
    context = survey(inputs, options)
    return (File(input, size, context) for input in inputs)


class _UnpackRecords(Unpack):
    with_filename = with_position = False

    def setup(self) -> None:
        super().setup()
        self._parser = parser_for(self.message_type, self.allow_partial)

    def elements(self, block: Block, context: Any, report: Report) -> Iterable[Any]:
        records: Any = Records(block, self._parser, report)
        if self.with_position:
            return ((block.position(records.row), record) for record in records)
        if self.with_filename and block.origin:
            return zip(repeat(block.origin.path), records)
        return records  # type: ignore[no-any-return]


class ReadRecords(Read):
    """A bounded PCollection of a source's messages, or of bytes if no type is given.

    Uncompressed files are split by byte range, before and during the run. Compressed files are read
    in parallel by file. Each record arrives exactly once, or the pipeline fails.

    Args:
        source: A path, glob, folder, shard set or URL, or a list of them.
        message_type: The records' class: any class, even one that workers cannot import.
        with_filename: Give `(path, record)` pairs.
        with_position: Give `(Position, record)` pairs. The index is None after a guessed start.
        where: Keeps a record if true. An expression runs before any message is built.
        on_error: `"raise"`, `"skip"`, or a function that workers call with each `RecordError`.
        dead_letter: Skip faults, and write an Example for each to this target, which `overwrite`
            allows to exist. See also `with_dead_letters`.
        split_size: The bytes in a split. By default from 1 to 128 MiB, by the source's size.
        framing, compression, max_record_size, allow_partial: As in `read`.
    """

    def __init__(
        self,
        source: Any,
        message_type: type[Message] | None = None,
        *,
        with_filename: bool = False,
        with_position: bool = False,
        allow_partial: bool = False,
        **options: Any,
    ) -> None:
        unpack = _UnpackRecords(message_type, allow_partial)
        unpack.with_filename, unpack.with_position = with_filename, with_position
        element_type: Any = message_type or bytes
        if with_position or with_filename:
            element_type = beam.typehints.Tuple[Position if with_position else str, element_type]
        super().__init__(source, unpack, element_type, **options)


class ReadAllRecords(ReadRecords):
    """`ReadRecords` for a PCollection of sources, or of the `FileMetadata` that `MatchFiles` gives.

    A file that is named twice is read twice.
    """

    def __init__(self, message_type: type[Message] | None = None, **options: Any) -> None:
        super().__init__(None, message_type, **options)
