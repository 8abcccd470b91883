"""Between an Arrow column of serialized messages and a `Block`."""

from __future__ import annotations

from array import array

import numpy as np
import pyarrow as pa

from pbstream.core.block import Block


def block_of(payloads: pa.Array) -> Block:
    """A record for each entry of a binary or large_binary array. A null is an empty record."""
    if not len(payloads):
        return Block.of([])
    dtype = np.int64 if payloads.type == pa.large_binary() else np.int32
    _, offsets, data = payloads.buffers()
    edges = np.frombuffer(offsets, dtype, payloads.offset + len(payloads) + 1)[payloads.offset :]
    first, last = int(edges[0]), int(edges[-1])
    starts, ends = (each.astype(np.int64) - first for each in (edges[:-1], edges[1:]))
    if payloads.null_count:
        ends = np.where(np.asarray(payloads.is_null()), starts, ends)
    held = data[first:last].to_pybytes() if last > first else b""
    return Block(held, array("q", starts.tobytes()), array("q", ends.tobytes()))


def array_of(block: Block) -> pa.Array:
    """The records as a binary array. They must lie end to end, as the encoder leaves them."""
    edges = np.concatenate([block.starts[:1] or [0], block.ends]).astype(np.int64)
    buffers = [None, pa.py_buffer(edges), pa.py_buffer(block.data)]
    return pa.Array.from_buffers(pa.large_binary(), len(block), buffers).cast(pa.binary())
