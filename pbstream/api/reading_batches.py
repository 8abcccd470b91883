"""`read_batches`, `read_table` and `infer_schema`."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import Any, Self, Unpack

import pyarrow as pa
from google.protobuf.message import Message

from pbstream.columns.decode.decoder import column_names
from pbstream.columns.decode.inference import infer_from_blocks
from pbstream.core.contexts import Closing
from pbstream.core.errors import Error
from pbstream.core.keywords import BatchKeywords, InferenceKeywords, public
from pbstream.core.threads import thread_count
from pbstream.formats.needs import Needs
from pbstream.reading.batches import Batches
from pbstream.reading.passes import Pass
from pbstream.reading.scan import Scan
from pbstream.reading.sources import Source


class BatchReader(Closing):
    """An iterator over `pyarrow.RecordBatch`es, and a context manager that closes its files.

    PyArrow, DuckDB and Polars take it as a table. Each time they do, they read from the start.
    """

    def __init__(self, scan: Scan) -> None:
        self._scan, self._columns = scan, scan.columns
        self._passes: list[Pass] = []
        self._batches = _one_pass(self._columns, self._passes, scan.is_rereadable)

    @property
    def schema(self) -> pa.Schema:
        """The schema of all the records. For Examples without `schema=`, this reads them once."""
        return self._columns.schema

    @property
    def skipped(self) -> int:
        """How many records and damaged stretches `on_error` has skipped in the latest pass."""
        return sum(run.skipped for run in self._passes)

    @property
    def unknown(self) -> int:
        """How many records were dropped because `where` was neither true nor false."""
        return sum(run.findings.unknown for run in self._passes)

    def numpy(self) -> Iterator[dict[str, Any]]:
        """Iterate over the batches as dicts of NumPy arrays.

        A scalar column has the shape `(rows,)` and a fixed-size list `(rows, size)`, as has a
        padded one. Any other list is a pair of `values` and `offsets`, and a struct is a dict.
        Strings and bytes are arrays of objects. A column whose default is None is masked.
        """
        return map(self._columns.numpy_view(), self)

    def close(self) -> None:
        """Stop reading. The caller's own file objects stay open."""
        self._batches.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> pa.RecordBatch:
        try:
            return next(self._batches)
        except ValueError as error:
            if error.args != ("generator already executing",):
                raise
        raise Error("a reader is in use by two threads at once: give each its own, or lock it")

    def __arrow_c_schema__(self) -> object:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        batches = _one_pass(self._columns, self._passes, self._scan.is_rereadable)
        reader = pa.RecordBatchReader.from_batches(self.schema, batches)
        return reader.__arrow_c_stream__(requested_schema)


def _one_pass(
    columns: Batches, latest: list[Pass], is_rereadable: bool
) -> Generator[pa.RecordBatch]:
    """Not a method of the reader, so that no reference cycle keeps files open."""
    if latest and not is_rereadable:
        raise Error("a pipe can be read only once; keep its records with read_table")
    latest[:] = [columns.new_pass()]
    yield from columns.of(latest[0])


@public
def read_batches(
    source: Source,
    message_type: type[Message],
    *,
    batch_size: int | None = None,
    **options: Unpack[BatchKeywords],
) -> BatchReader:
    """Iterate lazily over records as Arrow batches, without building a message for any.

    An Example's features are list columns, and later batches gain those that appear late. Other
    types map by their descriptor.

    Args:
        source: A path, glob, folder, shard set, URL or binary file, or a list of them.
        message_type: The records' class.
        columns: Feature names or dotted field paths. The rest is neither decoded nor checked.
        schema: The columns' types, as a `pyarrow.Schema` or a dict; without `columns`, only those
            are read. A record that does not fit is a `DecodeError`. `"infer"` runs `infer_schema`.
        defaults: Values for absent features. None only accepts that no record may have one.
        pad: For some columns, the value that pads lists to the size in `schema`, or the longest.
        timestamps: `"us"` cuts each `Timestamp` to microseconds, which hold the years 1 to 9999.
        drop_unknown: Read records that hold more than `message_type` has a place for.
        where: Keeps a record if true: an expression such as `"label < 5"`, or a predicate.
        batch_size: The rows in each batch but the last. By default, those of a megabyte or two.
        threads: How many decode at once; by default one for each core, up to eight.
        with_filename: Add a column, `filename`, with the path that each row came from.
        options: The others are those of `read`.
    """
    return BatchReader(Scan.of(source, message_type, {**options, "batch_size": batch_size}))


@public
def read_table(
    source: Source, message_type: type[Message], **options: Unpack[BatchKeywords]
) -> pa.Table:
    """All the records as one `pyarrow.Table`. The options are those of `read_batches`."""
    if options.get("follow"):
        raise Error("a followed file has no end, so it makes no table; use read_batches")
    # With `threads` set, the rows of a pipe may wait for those behind them.
    threads = thread_count() if options.get("threads") is None else options["threads"]
    scan = Scan.of(source, message_type, {**options, "threads": threads, "sparse": True})
    return scan.columns.table()


@public
def infer_schema(
    source: Source,
    message_type: type[Message],
    *,
    columns: Sequence[str] | None = None,
    **options: Unpack[InferenceKeywords],
) -> pa.Schema:
    """The tightest schema that loses no value. For Examples, this reads every record.

    A feature becomes a scalar if it always has one value, a fixed-size list if it always has the
    same number, a string if it is always UTF-8, and a float if it is int64 in only some records.
    The options are those of `read_batches`.
    """
    columns = column_names(columns)
    given = {**options, "decodes": True, "needs": Needs.of(columns)}
    run = Scan.of(source, message_type, given).blocks()
    with closing(iter(run)) as blocks:
        return infer_from_blocks(
            blocks,
            message_type,
            run.faults.report,
            columns,
            optional=run.scan.steps.optional,
            timestamps=options.get("timestamps"),
            drop_unknown=options.get("drop_unknown", False),
            threads=options.get("threads"),
        )
