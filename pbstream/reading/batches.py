"""A scan's records as Arrow batches."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from pbstream.columns.decode.batching import resized
from pbstream.columns.decode.decoder import Decoder
from pbstream.columns.decode.inference import infer_from_blocks
from pbstream.columns.decode.numpy_view import NumpyView
from pbstream.columns.decode.schema_cast import widened
from pbstream.columns.schema import as_schema, feature_names
from pbstream.core.block import Block, Item
from pbstream.core.errors import Error, RecordError, Report, ignore_error, option
from pbstream.core.faults import Faults
from pbstream.formats.base import Split
from pbstream.formats.needs import Needs
from pbstream.messages.descriptors import is_sequence_example
from pbstream.messages.parsing import has_features, needed_type
from pbstream.reading.passes import Pass
from pbstream.steps.base import Findings
from pbstream.steps.chain import Chain
from pbstream.steps.columns import Columns, Decoded, TryColumns

if TYPE_CHECKING:
    from pbstream.reading.scan import Scan

FILENAME = pa.field("filename", pa.string())


class Batches:
    """The decoder of one scan, which its passes share.

    Attributes:
        settled_options: What spares another process the first pass that this one has made.
    """

    def __init__(self, scan: Scan) -> None:
        names = [*(scan.steps.columns or ()), *as_schema(scan.steps.schema or {}).names]
        needs = Needs.of(
            None if scan.steps.columns is None and scan.steps.schema is None else names
        )
        # A copy, so that no cycle keeps files open.
        self._scan = scan = scan.changed(decodes=True, needs=needs)
        message_type = needed_type(scan.message_type, "reading columns")
        columns, schema = scan.steps.columns, scan.options.get("schema")
        steps, is_inferred = scan.steps, scan.options.get("is_inferred", False)
        is_chosen = columns is not None or not (steps.schema is None or is_inferred)
        drop_unknown = steps.drop_unknown or is_chosen
        self.settled_options: dict[str, Any] = {}
        self._cut = steps.projection(message_type) if steps.cuts else None
        if self._cut and columns is None and steps.schema is None:
            columns = self._cut.columns
        if isinstance(schema, str):
            if schema != "infer":
                kinds = 'a pyarrow.Schema, a dict of types or "infer"'
                raise Error(f"{option('schema')} takes {kinds}, not {schema!r}")
            schema = None
            if has_features(message_type) and (scan.inputs or scan.reading.follow):
                blocks, threads = self._first_pass(option("schema", "infer")), scan.policy.threads
                schema = infer_from_blocks(
                    blocks,
                    message_type,
                    ignore_error,
                    columns,
                    optional=steps.optional,
                    drop_unknown=True,  # the second pass refuses them
                    threads=threads,
                )
                is_inferred, self.settled_options = True, {"schema": schema, "is_inferred": True}
        found = feature_names(schema, sequences=True) if schema is not None and is_inferred else ()
        self._decoder = Decoder(
            message_type,
            columns=columns,
            schema=schema,
            optional=steps.optional.union(set(found).difference(columns or ())),
            pad=scan.options.get("pad"),
            timestamps=steps.timestamps,
            drop_unknown=drop_unknown,
            sparse=scan.options.get("sparse", False),
            allow_partial=steps.allow_partial,
        )
        self._is_chosen, self._has_looked_ahead = is_chosen, False
        self._may_look_ahead = self._decoder.can_widen and bool(scan.inputs) and scan.is_rereadable
        self._has_every_name = bool(columns) and not is_sequence_example(message_type.DESCRIPTOR)
        self._is_settled = not self._decoder.can_widen
        self._with_filename = scan.options.get("with_filename", False)
        self.step = TryColumns(self._decoder, scan.threads)

    @property
    def schema(self) -> pa.Schema:
        if not self._is_settled:
            blocks = self._first_pass("a schema that is known before the first batch")
            if self._has_every_name:
                self._decoder.learn_kinds(blocks)
            else:
                self._decoder.learn_all(blocks, self._scan.policy.threads)
            self._is_settled, self._may_look_ahead = True, False
            self.settled_options = {
                "schema": self._decoder.schema,
                "is_inferred": not self._is_chosen,
            }
        return self.schema_so_far

    @property
    def schema_so_far(self) -> pa.Schema:
        """That of the next batch, unless its records widen it."""
        return self._with_names(self._decoder.schema)

    def narrowing(self, names: Sequence[str] | None, types: pa.Schema | None) -> dict[str, Any]:
        """The options that read only these columns of `schema`, with any of `types` for theirs."""
        fields = {field.name: field for field in self.schema}
        names = types.names if names is None and types is not None else names or ()
        if unknown := [name for name in names if name not in fields]:
            raise Error(f"the scan has no column {unknown[0]!r}")
        fields.update((field.name, field) for field in types or ())
        added = {FILENAME.name} if self._with_filename else set()
        schema = pa.schema(fields[name] for name in names if name not in added)
        read = {*schema.names, *feature_names(schema, sequences=True)}
        pad = self._scan.options.get("pad") or {}
        return {
            "columns": None,
            "schema": schema,
            "whole_schema": self._scan.steps.whole_schema or self.schema,
            "is_inferred": not self._is_chosen and len(schema) + len(added) == len(fields),
            "with_filename": not added.isdisjoint(names),
            "pad": {name: value for name, value in pad.items() if name in read},
        }

    def _with_names(self, schema: pa.Schema) -> pa.Schema:
        if self._with_filename and FILENAME.name in schema.names:
            clash = f"{option('with_filename')} adds the column {FILENAME.name!r}"
            raise Error(
                f"{clash}, which the records have too: leave it out with {option('columns')}"
            )
        return schema.append(FILENAME) if self._with_filename else schema

    def new_pass(self, splits: Iterable[Split] | None = None) -> Pass:
        return Pass(self._scan, splits, [self.step])

    def of(self, run: Pass) -> Generator[pa.RecordBatch]:
        """Batches that are not empty, and whose schemas only widen."""
        with closing(self._unpadded(run)) as batches:
            yield from self._finished(batches)

    def table(self) -> pa.Table:
        """All the records. The scan may have the option `sparse`."""
        filenames = [FILENAME] * self._with_filename
        return self._decoder.table(list(self._unpadded(self.new_pass())), filenames)

    def numpy_view(self) -> NumpyView:
        """For the batches of one pass."""
        return self._decoder.numpy_view(self._scan.steps.defaults)

    def of_block(self, block: Block, report: Report) -> Iterator[pa.RecordBatch]:
        """The batches of one block, for an engine that does its own reading."""
        decoded = Columns(self._decoder).apply(block, report, Findings())
        return self._finished(map(self._batch, filter(len, decoded)))

    def with_blocks(self, run: Pass) -> Generator[tuple[pa.RecordBatch, Block]]:
        """Batches that are not yet resized or `padded`, each with its records."""
        with closing(run.deliver(self._in_turn(run.items()), self._scan.policy.limit)) as blocks:
            for block in blocks:
                yield self._batch(block), block

    def padded(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return self._decoder.padded(batch)

    def _unpadded(self, run: Pass) -> Generator[pa.RecordBatch]:
        with closing(self.with_blocks(run)) as pairs:
            yield from (batch for batch, _ in pairs)

    def _finished(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        size = self._scan.steps.batch_size
        return map(self._decoder.padded, resized(batches, size) if size else batches)

    def _in_turn(self, items: Generator[Item]) -> Generator[Item]:
        chain = Chain([Columns(self._decoder, self._scan.threads)], self._scan.reading)
        with closing(items):
            for item in items:
                yield from chain.run(item, Findings())

    def _batch(self, block: Block) -> pa.RecordBatch:
        assert isinstance(block, Decoded) and block.origin
        path = block.origin.path
        if self._may_look_ahead:
            self._may_look_ahead, self._has_looked_ahead = False, self._decoder.lacks_kinds
            if self._has_looked_ahead:
                self._decoder.learn_kinds(self._first_pass(""))
        if self._has_looked_ahead and not self._decoder.is_sparse:
            block = Decoded(widened(block.batch, self._decoder.schema), block)
        if not self._with_filename:
            return block.batch
        if isinstance(path, str):
            names = pa.repeat(path, len(block))
        else:
            files = pa.Array.from_buffers(pa.int64(), len(block), [None, pa.py_buffer(path.files)])
            names = pa.array(path.names, FILENAME.type).take(files)
        schema = self._with_names(block.batch.schema)
        return pa.record_batch([*block.batch.columns, names], schema=schema)

    def _first_pass(self, purpose: str) -> Generator[Block]:
        """All the records, so that shares agree. Faults are left for the second pass to report."""
        scan = self._scan
        if not scan.is_rereadable:
            raise Error(
                f"{purpose} takes a first pass over the records, which a pipe or a followed file "
                f"does not allow; give the columns' types in {option('schema')}, or iterate over "
                "the batches"
            )
        faults: list[RecordError] = []

        def remember(error: RecordError, payload: bytes | None) -> None:
            faults[:] = faults or [error]

        is_empty = True
        with closing(scan.records(remember, filled=True)) as blocks:
            for block in blocks:
                is_empty = False
                yield self._cut.apply(block, ignore_error).block if self._cut else block
        if is_empty and faults and not Faults(scan.policy.on_error, scan.policy.max_errors).skips:
            raise faults[0]  # it says more than "no columns" would
