"""Payloads that are each their own zstd frame, as OpenTelemetry's file exporter writes them."""

from collections.abc import Iterator

from pbstream.compression.zstd import ZSTD_MAGIC, Zstd
from pbstream.core.block import Block
from pbstream.core.errors import CorruptError, RecordError, TooLargeError, option
from pbstream.formats.base import Layout
from pbstream.framing.frames import UNLIMITED


def may_be_packed(layout: Layout) -> bool | None:
    """Whether the payloads are packed; None if only they can tell, as under a named fixed32be."""
    return layout.packed if layout.framing == "fixed32be" else bool(layout.packed)


def starts_packed(data: bytes, at: int) -> bool:
    """Whether a payload, which may be cut short at the end of `data`, starts as a zstd frame."""
    return len(data) >= at + 2 and ZSTD_MAGIC.startswith(data[at : at + 4])


def is_packed(block: Block, max_size: int) -> bool | None:
    """Whether the first record that is not empty is a zstd frame; None if all are empty."""
    if not block.payload_size:
        return None
    row = next(row for row in range(len(block)) if block.ends[row] > block.starts[row])
    if not block.data.startswith(ZSTD_MAGIC, block.starts[row], block.ends[row]):
        return False
    return not isinstance(_unpacked(block, row, max_size), CorruptError)


def unpack(block: Block, max_size: int, block_size: int) -> Iterator[Block | RecordError]:
    """The records decompressed, in blocks of about `block_size` bytes."""
    payloads: list[bytes] = []
    size = 0
    for row in range(len(block)):
        result = _unpacked(block, row, max_size)
        failed = isinstance(result, RecordError)
        if isinstance(result, bytes):
            payloads.append(result)
            size += len(result)
        if payloads and (failed or size >= block_size or row == len(block) - 1):
            stop = row + (not failed)
            yield Block.of(payloads, block.take(slice(stop - len(payloads), stop)).origin)
            payloads, size = [], 0
        if isinstance(result, RecordError):
            yield result


def _unpacked(block: Block, row: int, max_size: int) -> bytes | RecordError:
    if not (payload := block.payload(row)):
        return payload
    decompressor, failure = Zstd("zstd").decompressor()
    try:
        unpacked = decompressor.decompress(payload, min(max_size, UNLIMITED) + 1)
    except failure as error:
        return block.error(CorruptError, row, f"the record's own zstd frame is corrupt ({error})")
    if len(unpacked) > max_size:
        return block.error(
            TooLargeError, row, f"the record unpacks past {option('max_record_size', max_size)}"
        )
    if not decompressor.eof or decompressor.unused_data:
        return block.error(CorruptError, row, "the record is not one whole zstd frame")
    return unpacked
