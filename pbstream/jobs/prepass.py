"""Look through a job's records before its tasks, for what no single task can know."""

from __future__ import annotations

from contextlib import closing
from typing import Any

from pbstream.core.errors import Error, option
from pbstream.formats.opening import probe
from pbstream.formats.options import WriteOptions
from pbstream.formats.registry import format_of
from pbstream.messages.parsing import has_features
from pbstream.reading.scan import Scan
from pbstream.steps.functions import MOST_BATCH_BYTES


def column_types(scan: Scan, writing: WriteOptions) -> tuple[Any, Any]:
    """The job's `schema`, inferred if need be, and the type that each of `columns` first has."""
    steps = scan.steps
    if steps.map_batches is None or steps.message_type is None:
        if steps.schema is not None and not writing.format.takes_schema:
            _refuse_idle_schema(scan)
        return steps.schema, None
    from pbstream.columns.decode.decoder import Decoder

    if isinstance(scan.options.get("schema"), str):
        return scan.columns.settled_options.get("schema"), None
    if not (steps.columns and has_features(steps.message_type) and scan.is_rereadable):
        return steps.schema, None
    decoder = Decoder(steps.message_type, columns=steps.columns, schema=steps.schema)
    decoder.learn_kinds(scan.records(filled=True))
    return steps.schema, decoder.schema


def batch_bytes(scan: Scan) -> int:
    """About how large a batch of `batch_size` records is; 0 if none is asked for, or for a pipe."""
    if not (scan.steps.batch_size and scan.is_rereadable):
        return 0
    with closing(scan.records()) as blocks:
        if (block := next(blocks, None)) is None:
            return 0
    framed = block.payload_size // len(block) + 16
    return min(scan.steps.batch_size * framed, MOST_BATCH_BYTES)


def _refuse_idle_schema(scan: Scan) -> None:
    layouts = (probe(input, scan.reading) for input in scan.inputs if input.rereadable)
    if not any(format_of(layout).takes_schema for layout in layouts):
        raise Error(
            f"{option('schema')} is for {option('map_batches')}, or for a source or target that is "
            "a table, so here it would do nothing; to change a field's type, cast it in a function"
        )
