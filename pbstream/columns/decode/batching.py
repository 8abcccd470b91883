"""The sizes of batches: bounded by memory while they are decoded, and then as the user asks."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing

import pyarrow as pa

from pbstream.columns.decode.decoder import Decoder
from pbstream.columns.decode.schema_cast import widened
from pbstream.columns.decode.sparse import one_batch
from pbstream.core.block import Block
from pbstream.core.bundling import bundled
from pbstream.core.errors import Report
from pbstream.core.threads import ordered_map, thread_count

# Rows times arrays, shared among the threads: sparse features take memory even where absent.
CELL_BUDGET = 2**23


def max_rows(decoder: Decoder, threads: int) -> int:
    """The most rows to decode at a time."""
    return max(64, CELL_BUDGET // max(2, threads) // (decoder.array_count + 1))


def decoded_batches(
    decoder: Decoder, blocks: Iterable[Block], report: Report, threads: int | None = None
) -> Generator[pa.RecordBatch]:
    """The batches of a decoder whose schema is settled, from several threads, in order."""
    most = max_rows(decoder, threads or thread_count())
    small: Iterable[Block] = bundled(blocks)
    pieces = (piece for block in small for piece in block.pieces(most))
    with closing(ordered_map(lambda piece: decoder.decode(piece, report), pieces, threads)) as done:
        yield from (batch for batch, _ in done if len(batch))


def resized(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    """The same rows in batches of `size`, but for the last, which also comes before an error."""
    held: list[pa.RecordBatch] = []
    missing = size
    try:
        for batch in batches:
            start = 0
            while len(batch) - start >= missing:
                pieces, held = [*held, batch.slice(start, missing)], []
                start, missing = start + missing, size
                yield _joined(pieces)
            if start < len(batch):
                held.append(batch.slice(start))
                missing -= len(batch) - start
    except Exception:
        if held:
            yield _joined(held)
        raise
    if held:
        yield _joined(held)


def _joined(pieces: list[pa.RecordBatch]) -> pa.RecordBatch:
    if len(pieces) == 1:
        return pieces[0]
    schema = pieces[-1].schema
    if not schema.names:
        rows = pa.nulls(sum(map(len, pieces)))
        return pa.record_batch([rows], ["rows"]).select([])
    return one_batch(pa.Table.from_batches([widened(piece, schema) for piece in pieces]))
