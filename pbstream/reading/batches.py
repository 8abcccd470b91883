"""A scan's records as Arrow batches."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from pbstream.columns.decode.batching import resized
from pbstream.columns.decode.decoder import Decoder, has_features
from pbstream.columns.decode.inference import infer_from_blocks
from pbstream.core.block import Block, Item
from pbstream.core.errors import Error, RecordError, Report, ignore_error, option
from pbstream.core.faults import Faults
from pbstream.formats.base import Split
from pbstream.messages.parsing import needed_type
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
        # A copy, so that no cycle keeps files open.
        self._scan = scan = scan.changed(decodes=True)
        message_type = needed_type(scan.message_type, "reading columns")
        columns, schema = scan.steps.columns, scan.options.get("schema")
        self.settled_options: dict[str, Any] = {}
        if isinstance(schema, str):
            if schema != "infer":
                kinds = 'a pyarrow.Schema, a dict of types or "infer"'
                raise Error(f"{option('schema')} takes {kinds}, not {schema!r}")
            schema = None
            if has_features(message_type) and (scan.inputs or scan.reading.follow):
                blocks, threads = self._first_pass(option("schema", "infer")), scan.policy.threads
                schema = infer_from_blocks(
                    blocks, message_type, ignore_error, columns, threads=threads
                )
                self.settled_options = {"schema": schema}
        self._decoder = Decoder(
            message_type, columns=columns, schema=schema, allow_partial=scan.steps.allow_partial
        )
        self._is_settled = not self._decoder.can_widen
        self._with_filename = scan.options.get("with_filename", False)
        self.step = TryColumns(self._decoder, scan.threads)

    @property
    def schema(self) -> pa.Schema:
        if not self._is_settled:
            blocks = self._first_pass("a schema that is known before the first batch")
            self._decoder.learn_all(blocks, self._scan.policy.threads)
            self._is_settled, self.settled_options = True, {"schema": self._decoder.schema}
        return self.schema_so_far

    @property
    def schema_so_far(self) -> pa.Schema:
        """That of the next batch, unless its records widen it."""
        schema = self._decoder.schema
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
        size = self._scan.steps.batch_size
        with closing(run.deliver(self._in_turn(run.items()), self._scan.policy.limit)) as blocks:
            batches = map(self._batch, blocks)
            yield from resized(batches, size) if size else batches

    def of_block(self, block: Block, report: Report) -> Iterator[pa.RecordBatch]:
        """The batches of one block, for an engine that does its own reading."""
        decoded = Columns(self._decoder).apply(block, report, Findings())
        batches, size = map(self._batch, filter(len, decoded)), self._scan.steps.batch_size
        return resized(batches, size) if size else batches

    def _in_turn(self, items: Generator[Item]) -> Generator[Item]:
        chain = Chain([Columns(self._decoder, self._scan.threads)], self._scan.reading)
        with closing(items):
            for item in items:
                yield from chain.run(item, Findings())

    def _batch(self, block: Block) -> pa.RecordBatch:
        assert isinstance(block, Decoded) and block.origin
        if not self._with_filename:
            return block.batch
        path = block.origin.path
        if isinstance(path, str):
            names = pa.repeat(path, len(block))
        else:
            files = pa.Array.from_buffers(pa.int64(), len(block), [None, pa.py_buffer(path.files)])
            names = pa.array(path.names, FILENAME.type).take(files)
        return pa.record_batch([*block.batch.columns, names], schema=self.schema_so_far)

    def _first_pass(self, purpose: str) -> Iterator[Block]:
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
        with closing(scan.records(remember)) as blocks:
            for block in blocks:
                is_empty = False
                yield block
        if is_empty and faults and not Faults(scan.policy.on_error, scan.policy.max_errors).skips:
            raise faults[0]  # it says more than "no columns" would
