"""Statistics of files: blocks are summarised on several threads, and merged in order."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any

from google.protobuf.message import Message

from pbstream.columns.decode.decoder import Decoder
from pbstream.core.block import Block
from pbstream.core.errors import RecordError
from pbstream.core.faults import Faults, OnError
from pbstream.core.threads import core_count, ordered_map
from pbstream.formats.options import ReadOptions
from pbstream.reading.blocks import read_blocks
from pbstream.reading.sources import Source
from pbstream.stats.records import Statistics
from pbstream.steps.where import make_filter
from pbstream.where.filtering import Filtered

# Each feature has a fixed cost in each block.
BLOCK_SIZE = 2**21
MAX_THREADS = 4  # each holds a decoded block, and more would wait for the GIL


def statistics(
    source: Source,
    message_type: type[Message] | None = None,
    *,
    columns: Sequence[str] | None = None,
    where: str | Callable[[Any], object] | None = None,
    values: bool = True,
    on_error: OnError = "raise",
    max_errors: int | None = None,
    **read_options: Any,
) -> Statistics:
    """Read `source` once, and say what is in it.

    Args:
        source: As for `read`, as are `where`, `on_error`, and options such as `framing`.
        message_type: The records' class. Without it, only their number and sizes are known.
        columns: The features or field paths to look at, if not all.
        values: False leaves out the values, and keeps kinds, lengths and presence. It is faster.
    """
    options = ReadOptions(**{"block_size": BLOCK_SIZE, **read_options})
    faults = Faults(on_error, max_errors)
    total = Statistics(message_type, columns=columns, values=values)
    condition = None if where is None else make_filter(where, message_type, allow_partial=True)
    named = None if columns is None or not message_type else Decoder(message_type, columns=columns)
    seen: set[str] = set()

    def filtered(blocks: Iterator[Block]) -> Iterator[Block]:
        """On the calling thread, since a user's function need not be safe on others."""
        for block in blocks:
            if named is not None:
                named.notice(block)
            kept = Filtered(block)
            if condition is not None:
                failed = faults.skipped
                kept = condition.apply(block, faults.report)
                total.dropped += len(block) - len(kept.block) - (faults.skipped - failed)
            total.unknown += kept.unknown
            seen.update(kept.seen)
            yield kept.block

    def summarised(block: Block) -> tuple[Statistics, list[tuple[RecordError, bytes | None]]]:
        found: list[tuple[RecordError, bytes | None]] = []
        part = Statistics(message_type, columns=columns, values=values)
        return part.add_block(block, lambda *fault: found.append(fault)), found

    with (
        closing(read_blocks(source, options, faults.report)) as blocks,
        closing(ordered_map(summarised, filtered(blocks), min(core_count(), MAX_THREADS))) as parts,
    ):
        for part, found in parts:
            for fault in found:
                faults.report(*fault)
            total.merge(part)
    total.skipped = faults.skipped
    if total.records + total.dropped and options.shard is None:
        if condition is not None:
            condition.check_seen(seen)
        if named is not None:
            named.check_seen()
    return total
