"""A block while it is being decoded: records get replaced by their canonical form, or left out."""

from __future__ import annotations

from array import array
from collections.abc import Iterable

import numpy as np
from google.protobuf import message

from pbstream.core.block import Block
from pbstream.core.errors import DecodeError, Error, Report
from pbstream.messages.parsing import Parser, missing_required
from pbstream.messages.unknown import UnknownFields, discard_unknown

# Kernels and Arrow's lists count in 32 bits, and so does protobuf.
MAX_DATA_SIZE = 2**31 - 1


def too_large() -> Error:
    return Error("one column of a batch cannot pass 2 GiB; read fewer records at once")


class PendingBlock:
    """`block` has the records that have not been rejected. Row numbers refer to it."""

    def __init__(self, block: Block) -> None:
        self.block = self._original = block
        self._rows: np.ndarray | None = None  # the original row of each; None while all are in
        self.faults: dict[int, str] = {}  # why each record was rejected, by its original row
        if len(block.data) > MAX_DATA_SIZE:
            if block.payload_size > MAX_DATA_SIZE:
                raise too_large()
            self.block = Block.of(block.payloads())

    def reject(self, reasons: dict[int, str]) -> None:
        if not reasons:
            return
        rows = np.arange(len(self.block)) if self._rows is None else self._rows
        self.faults.update((int(rows[row]), reason) for row, reason in reasons.items())
        kept = np.delete(np.arange(len(rows), dtype=np.longlong), list(reasons))
        self._rows = rows[kept]
        self.block = self.block.take(kept)

    def canonicalize(
        self,
        rows: Iterable[int],
        message_type: type[message.Message],
        *,
        allow_partial: bool,
        refuses_unknown: bool = False,
    ) -> None:
        """Let the runtime parse these records and write them anew. Reject those it refuses."""
        unknown = UnknownFields(message_type) if refuses_unknown else None
        parser = Parser(message_type, allow_partial=allow_partial)
        starts, ends = self.block.starts[:], self.block.ends[:]
        pieces = [self.block.data]
        size = len(self.block.data)
        reasons = {}
        for row in rows:
            try:
                parsed = parser.parse(self.block.payload(row))
            except parser.failures as failure:
                reasons[row] = parser.explain(failure)
                continue
            if parser.checks_required and not parsed.IsInitialized():
                reasons[row] = missing_required(parsed)
                continue
            if unknown and discard_unknown(parsed):
                reasons[row] = unknown.reason(self.block.payload(row), "no column can hold")
                continue
            parsed.DiscardUnknownFields()
            pieces.append(parsed.SerializePartialToString(deterministic=True))
            starts[row] = size
            ends[row] = size = size + len(pieces[-1])
        if size > 2 * MAX_DATA_SIZE:
            raise too_large()
        self.block = Block(b"".join(pieces), starts, ends)
        self.reject(reasons)

    def finish(self, report: Report) -> Block:
        """Report the rejected records, and return the others as they came."""
        if self._rows is None:
            return self._original
        for row, reason in sorted(self.faults.items()):
            report(self._original.error(DecodeError, row, reason), self._original.payload(row))
        return self._original.take(array("q", self._rows.astype(np.int64).tobytes()))
