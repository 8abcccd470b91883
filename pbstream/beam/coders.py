"""Coders for what the readers give, so that a shuffle does not fall back on pickle.

Messages need none: Beam has its own for them.
"""

from __future__ import annotations

import os
import struct
from typing import Any

import apache_beam as beam
import pyarrow as pa

from pbstream.core.block import UNKNOWN, Position

_NUMBERS = struct.Struct("<qq")


class PositionCoder(beam.coders.Coder):  # type: ignore[misc]
    def encode(self, position: Position) -> bytes:
        path, index, offset = position
        return _NUMBERS.pack(UNKNOWN if index is None else index, offset) + os.fsencode(path)

    def decode(self, encoded: bytes) -> Position:
        index, offset = _NUMBERS.unpack_from(encoded)
        path = os.fsdecode(encoded[_NUMBERS.size :])
        return Position(path, None if index == UNKNOWN else index, offset)

    def is_deterministic(self) -> bool:
        return True

    def to_type_hint(self) -> type:
        return Position


class BatchCoder(beam.coders.Coder):  # type: ignore[misc]
    """Arrow's stream format, which of a sliced batch holds only the slice."""

    def encode(self, batch: pa.RecordBatch) -> bytes:
        stream = pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, batch.schema) as writer:
            writer.write_batch(batch)
        return bytes(stream.getvalue().to_pybytes())

    def decode(self, encoded: bytes) -> pa.RecordBatch:
        return pa.ipc.open_stream(encoded).read_next_batch()

    def estimate_size(self, batch: pa.RecordBatch) -> int:
        return int(batch.nbytes)

    def to_type_hint(self) -> Any:
        return pa.RecordBatch


def register_coders() -> None:
    beam.coders.registry.register_coder(Position, PositionCoder)
    beam.coders.registry.register_coder(pa.RecordBatch, BatchCoder)
