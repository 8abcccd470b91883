"""Decoding into columns, as two steps: most blocks on any thread, and the rest in their turn.

A feature's first record decides its kind, so a block that would widen the schema must wait.
"""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from pbstream.columns.decode.batching import max_rows
from pbstream.columns.decode.decoder import Decoder
from pbstream.columns.decode.schema_cast import widened
from pbstream.core.block import Block
from pbstream.core.errors import Report
from pbstream.steps.base import Findings, Step


class Decoded(Block):
    """Records, and a batch with a row for each. It can be sliced."""

    __slots__ = ("batch",)

    def __init__(self, batch: pa.RecordBatch, block: Block) -> None:
        super().__init__(block.data, block.starts, block.ends, block.origin)
        self.batch = batch

    def take(self, rows: Any) -> Block:
        return Decoded(self.batch[rows], super().take(rows))


class NoticeColumns(Step):
    """Decodes nothing, and only checks the names that its decoder was given."""

    names_features = True

    def __init__(self, decoder: Decoder, threads: int = 1) -> None:
        self._decoder, self._threads = decoder, threads

    def notice(self, block: Block, findings: Findings) -> None:
        self._decoder.search.notice(block)

    def check(self, findings: Findings) -> None:
        self._decoder.search.check()


class TryColumns(NoticeColumns):
    @property
    def max_rows(self) -> int:
        return max_rows(self._decoder, self._threads)

    def apply(self, block: Block, report: Report, findings: Findings) -> Iterator[Block]:
        decoded = self._decoder.try_decode(block, report) if len(block) <= self.max_rows else None
        yield Decoded(*decoded) if decoded else block


class Columns(TryColumns):
    """Follows `TryColumns`, on one thread. Its schemas only widen."""

    def apply(self, block: Block, report: Report, findings: Findings) -> Iterator[Block]:
        decoder = self._decoder
        if isinstance(block, Decoded):
            is_behind = decoder.can_widen and not decoder.is_sparse
            batch = widened(block.batch, decoder.schema) if is_behind else block.batch
            yield Decoded(batch, block)
            return
        decoder.learn(block)
        for piece in block.pieces(self.max_rows):
            yield Decoded(*decoder.decode(piece, report))
