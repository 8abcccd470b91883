"""`read_batches`, `read_table` and `infer_schema`."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, Literal, Self, TypeAlias, TypedDict, Unpack

import pyarrow as pa
from google.protobuf.message import Message

from pbstream.columns.decode.decoder import Decoder, column_names, has_features
from pbstream.columns.decode.inference import infer_from_blocks
from pbstream.columns.decode.numpy_view import to_numpy
from pbstream.columns.decode.pipeline import BLOCK_SIZE, Pipeline, resized
from pbstream.columns.decode.schema_cast import widened
from pbstream.columns.schema import SchemaLike
from pbstream.core.block import Block
from pbstream.core.checks import check_count
from pbstream.core.errors import Error, RecordError, ignore_error, option
from pbstream.core.faults import Faults, OnError
from pbstream.core.progress import Progress, read_with_progress
from pbstream.core.threads import core_count
from pbstream.formats.options import ReadOptions
from pbstream.reading.blocks import read_blocks
from pbstream.reading.sources import Source, resolve
from pbstream.steps.where import make_filter

WhereLike: TypeAlias = str | Callable[[Any], object] | None


class InferenceOptions(TypedDict, total=False):
    framing: str | None
    compression: str | None
    max_record_size: int
    shard: tuple[int, int] | None
    on_error: OnError
    max_errors: int | None
    threads: int | None
    progress: Progress


class BatchOptions(InferenceOptions, total=False):
    follow: bool
    shuffle: int | None
    shuffle_buffer: int
    shuffle_bytes: int
    allow_partial: bool


class _Job:
    """What is to be read, and the passes over it. No cycle with the reader keeps files open."""

    def __init__(
        self,
        source: Source,
        message_type: type[Message],
        columns: Sequence[str] | None,
        schema: SchemaLike | Literal["infer"] | None,
        where: WhereLike,
        batch_size: int | None,
        *,
        on_error: OnError = "raise",
        max_errors: int | None = None,
        threads: int | None = None,
        progress: Progress = False,
        allow_partial: bool = False,
        **reading: Any,
    ) -> None:
        check_count("batch_size", batch_size, 1)
        check_count("threads", threads, 1)
        if isinstance(schema, str) and schema != "infer":
            raise Error(
                f'{option("schema")} takes a pyarrow.Schema, a dict of types or "infer", not '
                f"{schema!r}"
            )
        self._policy = on_error, max_errors
        self.faults = Faults(*self._policy)
        self._batch_size, self._threads, self._progress = batch_size, threads, progress
        # Larger blocks pass the GIL round less often, but many threads would hold too much.
        block_size = BLOCK_SIZE * (2 if (threads or core_count()) <= 4 else 1)
        self._options = ReadOptions(**{"block_size": block_size, **reading})
        is_example = has_features(message_type)
        self._keep = None
        if where is not None:
            self._keep = make_filter(where, message_type, allow_partial=allow_partial)
        self._source, self.is_rereadable = source, False
        if not self._options.follow:
            self._source = inputs = resolve(source)
            self.is_rereadable = all(each.rereadable for each in inputs)
        columns = column_names(columns)
        if isinstance(schema, str):
            schema = self._infer(message_type, columns) if is_example else None
        self.decoder = Decoder(
            message_type, columns=columns, schema=schema, allow_partial=allow_partial
        )
        self._is_settled = not self.decoder.can_widen
        self._is_spent = False
        self.pipeline: Pipeline | None = None

    def _infer(self, message_type: type[Message], columns: list[str] | None) -> pa.Schema:
        blocks = self._first_pass(f"{option('schema', 'infer')}")
        return infer_from_blocks(blocks, message_type, ignore_error, columns, threads=self._threads)

    def settled_schema(self) -> pa.Schema:
        if not self._is_settled:
            blocks = self._first_pass("a schema that is known before the first batch")
            self.decoder.learn_all(blocks, self._threads)
            self._is_settled = True
        return self.decoder.schema

    def _first_pass(self, purpose: str) -> Iterator[Block]:
        """All the records, so that shards agree. Faults are left for the second pass to report."""
        if not self.is_rereadable:
            raise Error(
                f"{purpose} takes a first pass over the records, which a pipe or a followed file "
                f"does not allow; give the columns' types in {option('schema')}, or iterate over "
                "the batches"
            )
        faults: list[RecordError] = []

        def remember(error: RecordError, payload: bytes | None) -> None:
            faults[:] = faults or [error]

        options = replace(self._options, shard=None, shuffle=None)
        is_empty = True
        with closing(read_blocks(self._source, options, remember)) as blocks:
            for block in blocks:
                is_empty = False
                yield block
        if is_empty and faults and not self.faults.skips:  # it says more than "no columns" would
            raise faults[0]

    def batches(self, *, is_prompt: bool = True) -> Generator[pa.RecordBatch]:
        """One pass. With `is_prompt`, rows from a pipe do not wait for those behind them."""
        if self._is_spent:
            raise Error("a pipe can be read only once; keep its records with read_table")
        self._is_spent = not self.is_rereadable
        self.faults = faults = Faults(*self._policy)
        self.pipeline = pipeline = Pipeline(
            self.decoder,
            faults.report,
            keep=self._keep,
            threads=self._threads,
            is_live=self._options.follow
            or (is_prompt and not (self.is_rereadable or self._threads)),
        )
        report = pipeline.report_in_turn if faults.skips else faults.report
        blocks = read_with_progress(self._source, self._options, report, self._progress)
        with closing(blocks), closing(pipeline.batches(blocks)) as batches:
            yield from resized(batches, self._batch_size) if self._batch_size else batches
        if pipeline.seen is not None and not (self._options.shard or self._options.follow):
            if self._keep is not None:
                self._keep.check_seen(pipeline.seen)
            self.decoder.check_seen()


class BatchReader:
    """An iterator over `pyarrow.RecordBatch`es, and a context manager that closes its files.

    PyArrow, DuckDB and Polars take it as a table. Each time they do, they read from the start.
    """

    def __init__(self, job: _Job) -> None:
        self._job = job
        self._batches = job.batches()

    @property
    def schema(self) -> pa.Schema:
        """The schema of all the records. For Examples without `schema=`, this reads them once."""
        return self._job.settled_schema()

    @property
    def skipped(self) -> int:
        """How many records and damaged stretches `on_error` has skipped in the latest pass."""
        return self._job.faults.skipped

    @property
    def unknown(self) -> int:
        """How many records were dropped because `where` was neither true nor false."""
        return self._job.pipeline.unknown if self._job.pipeline else 0

    def numpy(self) -> Iterator[dict[str, Any]]:
        """Iterate over the batches as dicts of NumPy arrays.

        A scalar column has the shape `(rows,)` and a fixed-size list `(rows, size)`; with nulls,
        they are masked arrays. Any other list is a pair of `values` and `offsets`, and a struct is
        a dict. Strings and bytes are arrays of objects.
        """
        return map(to_numpy, self)

    def close(self) -> None:
        """Stop reading. The caller's own file objects stay open."""
        self._batches.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> pa.RecordBatch:
        return next(self._batches)

    def __arrow_c_schema__(self) -> object:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        reader = pa.RecordBatchReader.from_batches(self.schema, self._job.batches())
        return reader.__arrow_c_stream__(requested_schema)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def read_batches(
    source: Source,
    message_type: type[Message],
    *,
    columns: Sequence[str] | None = None,
    schema: SchemaLike | Literal["infer"] | None = None,
    where: WhereLike = None,
    batch_size: int | None = None,
    **options: Unpack[BatchOptions],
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
        where: Keeps a record if true: an expression such as `"label < 5"`, or a predicate.
        batch_size: The rows in each batch but the last. By default, those of a megabyte or two.
        threads: How many decode at once; by default one for each core, up to eight.
        options: `framing`, `compression`, `on_error`, `max_errors`, `shard`, `shuffle`,
            `shuffle_buffer`, `follow`, `allow_partial`, `max_record_size` and `progress`, as in
            `read`.
    """
    return BatchReader(_Job(source, message_type, columns, schema, where, batch_size, **options))


def read_table(
    source: Source,
    message_type: type[Message],
    *,
    columns: Sequence[str] | None = None,
    schema: SchemaLike | Literal["infer"] | None = None,
    where: WhereLike = None,
    **options: Unpack[BatchOptions],
) -> pa.Table:
    """All the records as one `pyarrow.Table`. The options are those of `read_batches`."""
    if options.get("follow"):
        raise Error("a followed file has no end, so it makes no table; use read_batches")
    job = _Job(source, message_type, columns, schema, where, None, **options)
    batches = list(job.batches(is_prompt=False))
    final = job.decoder.schema
    return pa.Table.from_batches([widened(batch, final) for batch in batches], final)


def infer_schema(
    source: Source,
    message_type: type[Message],
    *,
    columns: Sequence[str] | None = None,
    **options: Unpack[InferenceOptions],
) -> pa.Schema:
    """The tightest schema that loses no value. For Examples, this reads every record.

    A feature becomes a scalar if it always has one value, a fixed-size list if it always has the
    same number, a string if it is always UTF-8, and a float if it is int64 in only some records.
    The options are those of `read_batches`.
    """
    reading: dict[str, Any] = {"block_size": BLOCK_SIZE, **options}
    faults = Faults(reading.pop("on_error", "raise"), reading.pop("max_errors", None))
    threads, progress = reading.pop("threads", None), reading.pop("progress", False)
    check_count("threads", threads, 1)
    with closing(
        read_with_progress(source, ReadOptions(**reading), faults.report, progress)
    ) as blocks:
        return infer_from_blocks(blocks, message_type, faults.report, columns, threads=threads)
