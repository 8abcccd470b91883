"""`ReadRecords`, `ReadAllRecords` and `ReadBatches`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, repeat
from typing import TYPE_CHECKING, Any, Self, Unpack

import apache_beam as beam
import pyarrow as pa
from apache_beam.typehints.typehints import normalize

from pbstream import protos
from pbstream.beam.coders import code_messages, register_coders
from pbstream.beam.filesystem import locate, portable_path, portable_paths
from pbstream.beam.keywords import BeamBatchKeywords, BeamRecordKeywords, in_our_words
from pbstream.beam.matching import checked_by_first, inputs_of
from pbstream.beam.plumbing import count, report_lineage, shown, worker_count
from pbstream.beam.rows import Rows
from pbstream.beam.splits import ReadSplit, Work, divided
from pbstream.beam.writing import USUAL_FREQUENCY, Write
from pbstream.columns.schema import as_schema
from pbstream.core.block import Block, Position
from pbstream.core.checks import check_count
from pbstream.core.errors import Error, RecordError, Report, option
from pbstream.core.faults import Faults
from pbstream.core.keywords import public
from pbstream.jobs.dead_letters import letter_sink, to_example
from pbstream.jobs.guards import refuse_as_target
from pbstream.jobs.planning import split_size
from pbstream.messages.parsing import has_features, needed_type, parser_for
from pbstream.messages.records_kernel import Records, Selection
from pbstream.reading.scan import Scan
from pbstream.steps.base import Findings
from pbstream.storage.locating import path_text, target_locator
from pbstream.writing.sink import Sink

if TYPE_CHECKING:
    from google.protobuf.message import Message

DEAD_LETTERS = "dead_letters"
BATCH_BYTES = 1 << 20
NAMING_OPTIONS = "where", "select", "drop", "columns", "schema"

register_coders()


class _Unpack(beam.DoFn):  # type: ignore[misc]
    """Takes a block through the scan's steps, and leaves it to a subclass to make elements."""

    def __init__(self, scan: Scan, has_letters: bool, shown: dict[str, Any]) -> None:
        super().__init__()
        self._scan, self._has_letters, self._shown = scan, has_letters, shown

    def display_data(self) -> dict[str, Any]:
        return self._shown

    @staticmethod
    def survey(scan: Scan) -> Any:
        """What `elements` must know of a whole source."""

    def elements(self, block: Block, context: Any, report: Report) -> Iterable[Any]:
        raise NotImplementedError

    def setup(self) -> None:
        self._faults = Faults(self._scan.policy.on_error)
        self._scan.chain.set_up()

    def process(self, element: Any) -> Any:
        (item, context), findings = element, Findings()
        letters: list[Any] = []

        def report(error: RecordError, payload: bytes | None) -> None:
            if self._has_letters:
                error.payload = payload
                letters.append(beam.TaggedOutput(DEAD_LETTERS, to_example(error)))
            self._faults.report(error, None)
            count(failed=1)

        results = list(self._scan.chain.run(item, findings))
        blocks = [each for each in results if isinstance(each, Block)]
        for fault in (each for each in results if isinstance(each, RecordError)):
            report(fault, fault.payload)
        dropped = findings.dropped(sum(map(len, blocks)), len(results) - len(blocks))
        count(read=findings.read, dropped=dropped, unknown=findings.unknown)
        # `letters` grows while the elements are made, and is only looked at after them.
        return chain(*(self.elements(block, context, report) for block in blocks), letters)


class _UnpackRecords(_Unpack):
    def setup(self) -> None:
        super().setup()
        self._parser = self._scan.steps.parser()

    def elements(self, block: Block, context: Any, report: Report) -> Iterable[Any]:
        records: Any = Records(block, self._parser, report)
        if self._scan.options.get("with_position"):
            records = Selection(records, None, True)
        elif self._scan.options.get("with_filename"):
            records = zip(repeat(block.path_of(0)), records)
        return records  # type: ignore[no-any-return]


class _UnpackBatches(_Unpack):
    _context: Any = None

    @staticmethod
    def survey(scan: Scan) -> Any:
        return scan.columns.settled_options

    def elements(self, block: Block, context: Any, report: Report) -> Iterable[Any]:
        if context != self._context:
            self._columns, self._context = self._scan.changed(**context).columns, context
        return self._columns.of_block(block, report)


class _UnpackRows(_UnpackBatches):
    def elements(self, block: Block, context: Any, report: Report) -> Iterable[Any]:
        batches = super().elements(block, context, report)
        return chain.from_iterable(map(self._scan.options["rows"].of, batches))


class Read(beam.PTransform):  # type: ignore[misc]
    """What the reading transforms share. With no `source`, they are given a PCollection of them."""

    def __init__(
        self,
        source: Any,
        message_type: type[Message] | None,
        options: Mapping[str, Any],
        unpack: type[_Unpack],
        element_type: Any,
    ) -> None:
        super().__init__()
        check_count("split_size", options.get("split_size"), 1)
        self._scan = Scan.of(None, message_type, in_our_words(options))
        _ = self._scan.chain, unpack.survey(self._scan)  # a bad option fails before the job is sent
        self._sources = None if source is None else portable_paths(source)
        self._unpack, self._element_type = unpack, element_type
        self._letter_sinks = None
        if options.get("dead_letter") is not None:
            target = portable_path(options["dead_letter"])
            locator = target_locator(target, self._sources, options, locate)
            overwrite = options.get("overwrite", False)
            self._letter_target = path_text(target)
            self._letter_sinks = partial(letter_sink, overwrite=overwrite, locator=locator)
        self._returns_letters = False

    def with_dead_letters(self) -> Self:
        """Skip faults, and give two PCollections: the usual one, and an Example for each fault."""
        self._returns_letters = True
        return self

    def display_data(self) -> dict[str, Any]:
        return shown(
            source=self._sources, **{"on_error": "raise", **self._scan.options, "rows": None}
        )

    def expand(self, sources: Any) -> Any:
        code_messages(self._scan.message_type)
        if self._sources is not None:
            sources = sources | "Source" >> beam.Create([self._sources])
        scan, has_letters = self._scan, self._returns_letters or self._letter_sinks is not None
        if has_letters and scan.policy.on_error == "raise":
            scan = scan.changed(on_error="skip")
        letters_to = self._letter_sinks and self._letter_sinks(self._letter_target, run="")
        workers, is_watch = worker_count(sources.pipeline), not sources.is_bounded
        if is_watch and any(scan.options.get(name) is not None for name in NAMING_OPTIONS):
            sources = checked_by_first(sources, scan)
            scan = scan.changed(is_checked=True)
        blocks = (
            sources
            | "Match"
            >> beam.FlatMap(_files, scan, self._unpack.survey, letters_to, workers, is_watch)
            | "SpreadFiles" >> beam.Reshuffle()
            | "Plan" >> beam.FlatMap(divided, scan)
            | "SpreadSplits" >> beam.Reshuffle()
            | "Read" >> beam.ParDo(ReadSplit(scan))
        )
        unpack = self._unpack(scan, has_letters, self.display_data())
        unpacking = beam.ParDo(unpack).with_output_types(self._element_type)
        if not has_letters:
            return blocks | "Unpack" >> unpacking
        elements, letters = blocks | "Unpack" >> unpacking.with_outputs(DEAD_LETTERS, main="main")
        elements.element_type, letters.element_type = normalize(self._element_type), protos.Example
        if self._letter_sinks is not None:
            write = Write(self._letter_sinks, self._letter_target, USUAL_FREQUENCY)
            _ = letters | "WriteDeadLetters" >> write
        return (elements, letters) if self._returns_letters else elements


def _files(
    source: Any, scan: Scan, survey: Any, letters: Sink | None, workers: int, is_watch: bool
) -> Iterator[Work]:
    if not (inputs := inputs_of(source, scan.options, is_watch)):
        return iter(())
    scan = scan.changed().over(inputs)  # new steps, as they remember the names that they have met
    report_lineage(scan.inputs)
    if letters:
        refuse_as_target(letters, scan.inputs, option("dead_letter"))
    context = survey(scan)
    scan.check_names()
    usual = split_size(scan.size, workers=workers, parts_are_shards=True)
    size = scan.options.get("split_size") or usual
    return (Work(split, size, context) for split in scan.wanted_splits())


def _with_rows(source: Any, message_type: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options with `rows` and a full `schema`, which Beam must have before the job starts."""
    for name in filter(options.get, ("with_position", "as_dict", "select", "drop")):
        raise Error(f"{option(name)} does not go with {option('as_rows')}")
    given = {**in_our_words(options), "block_size": BATCH_BYTES}
    rename = given.pop("rename", None) or {}
    schema = given["schema"] = "infer" if given.get("schema") is None else given["schema"]
    scan = Scan.of(None, needed_type(message_type, option("as_rows")), given)
    is_open = isinstance(schema, str) or set(scan.steps.columns or ()) - {*as_schema(schema).names}
    if has_features(message_type) and is_open:
        if source is None:
            raise Error(f"rows of Examples need the type of every column in {option('schema')}")
        scan = Scan.of(portable_paths(source), message_type, given, locate)
    return {**given, "rows": Rows(scan.schema, rename), **scan.columns.settled_options}


class ReadRecords(Read):
    """A bounded PCollection of a source's messages, or of bytes if no type is given.

    Files are split by byte range, before and during the run. A compressed file without restart
    points goes to one worker. Each record arrives exactly once, or the pipeline fails.

    Args:
        source: A path, glob, folder, shard set or URL, or a list of them.
        message_type: The records' class: any class, even one that workers cannot import.
        with_filename: Give `(path, record)` pairs.
        with_position: Give `(Position, record)` pairs. The index is None after a guessed start.
        as_rows: Give Beam rows, with the `columns` and `schema` of `read_batches`. For Examples
            with no `schema`, this process first reads the whole source to infer one.
        where: Keeps a record if true. An expression runs before any message is built.
        on_error: `"raise"`, `"skip"`, or a function that workers call with each `RecordError`.
        dead_letter: Skip faults, and write an Example for each to this target, which `overwrite`
            allows to exist. See also `with_dead_letters`.
        split_size: The bytes in a split. By default from 1 to 128 MiB, by the source's size.
        options: The others are those of `read`. For `limit`, one worker first reads that far.
    """

    @public
    def __init__(
        self,
        source: Any,
        message_type: type[Message] | None = None,
        **options: Unpack[BeamRecordKeywords],
    ) -> None:
        if options.get("as_rows"):
            given = _with_rows(source, message_type, options)
            super().__init__(source, message_type, given, _UnpackRows, given["rows"].type)
            return
        for name in ("columns", "schema", "pad", "timestamps", "rename"):
            if options.get(name) is not None:
                raise Error(f"{option(name)} goes with {option('as_rows', True)}")
        as_dict = options.get("as_dict", False)
        parser_for(message_type, True, as_dict)  # a bad option fails before the job is sent
        element_type: Any = dict if as_dict else message_type or bytes
        if options.get("with_position") or options.get("with_filename"):
            first = Position if options.get("with_position") else str
            element_type = beam.typehints.Tuple[first, element_type]
        super().__init__(source, message_type, options, _UnpackRecords, element_type)


class ReadAllRecords(ReadRecords):
    """`ReadRecords` for a PCollection of sources, or of the `FileMetadata` that `MatchFiles` gives.

    A file that is named twice is read twice. Each source is a dataset of its own, to which `limit`
    applies, and which must have the features that the options name. In a stream, only the first
    with any records must.
    """

    @public
    def __init__(
        self, message_type: type[Message] | None = None, **options: Unpack[BeamRecordKeywords]
    ) -> None:
        super().__init__(None, message_type, **options)


class ReadBatches(Read):
    """A bounded PCollection of `pyarrow.RecordBatch`es, made without building any message.

    Without `columns` or `schema`, a batch of Examples has the features that its worker has met.

    Args:
        columns: Feature names or dotted field paths. The rest is not decoded.
        schema: As in `read_batches`. For `"infer"`, one worker first reads the whole source.
        batch_size: The most rows in a batch. None has more than about a megabyte of records.
        source, message_type, options: As in `ReadRecords`.
    """

    @public
    def __init__(
        self, source: Any, message_type: type[Message], **options: Unpack[BeamBatchKeywords]
    ) -> None:
        given = {**options, "block_size": BATCH_BYTES}
        super().__init__(source, message_type, given, _UnpackBatches, pa.RecordBatch)
