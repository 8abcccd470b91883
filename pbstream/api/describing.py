"""Statistics of files: blocks are summarised on several threads, and merged in order."""

from collections.abc import Sequence
from contextlib import closing
from typing import Unpack

from google.protobuf.message import Message

from pbstream.columns.decode.decoder import Decoder, column_names
from pbstream.core.block import Block
from pbstream.core.errors import RecordError
from pbstream.core.keywords import ScanKeywords, Where, public
from pbstream.core.threads import ordered_map, thread_count
from pbstream.formats.needs import Needs
from pbstream.messages.parsing import has_features
from pbstream.messages.unknown import UnknownFields
from pbstream.reading.passes import Pass
from pbstream.reading.scan import Scan
from pbstream.reading.sources import Source
from pbstream.stats.records import Statistics
from pbstream.steps.columns import NoticeColumns

# Each feature has a fixed cost in each block.
BLOCK_SIZE = 2**21
MAX_THREADS = 4  # each holds a decoded block, and more would wait for the GIL


@public
def statistics(
    source: Source,
    message_type: type[Message] | None = None,
    *,
    columns: Sequence[str] | None = None,
    where: Where = None,
    values: bool = True,
    drop_unknown: bool = False,
    **options: Unpack[ScanKeywords],
) -> Statistics:
    """Read `source` once, and say what is in it.

    Args:
        source: As for `read`, as are `where` and the options.
        message_type: The records' class. Without it, and unless the files hold fields as Parquet
            and JSON Lines do, only their number and sizes are known.
        columns: The features or field paths to look at, if not all.
        values: False leaves out the values, and keeps kinds, lengths and presence. It is faster.
        drop_unknown: As for `read_batches`.
    """
    scan = Scan.of(source, message_type, {"allow_partial": True, **options, "where": where})
    if scan.message_type is None:
        scan.take_own_type()
    if scan.message_type and not drop_unknown:
        is_strict = has_features(scan.message_type) and columns is None
        scan = scan.changed(strict_type=is_strict, decodes=True)
    return summarise(scan, columns, values=values)[0]


def summarise(scan: Scan, columns: Sequence[str] | None, *, values: bool) -> tuple[Statistics, int]:
    """The statistics of a scan, and how many of its records have unknown fields."""
    message_type = scan.message_type
    total, strangers = Statistics(message_type, columns=columns, values=values), 0
    unknown_fields = UnknownFields(message_type) if message_type else None
    columns, named = column_names(columns), []
    if message_type and columns:
        named = [
            NoticeColumns(Decoder(message_type, columns=columns, optional=scan.steps.optional))
        ]
    looking = scan.changed(block_size=BLOCK_SIZE, looks=True, needs=Needs.of(columns))
    run = Pass(looking, None, named)

    def summarised(block: Block) -> tuple[Statistics, list[RecordError], int]:
        faults: list[RecordError] = []
        part = Statistics(message_type, columns=columns, values=values)
        part.add_block(block, lambda error, payload: faults.append(error))
        return part, faults, len(unknown_fields.rows(block)) if unknown_fields else 0

    with (
        closing(iter(run)) as blocks,
        closing(ordered_map(summarised, blocks, thread_count(MAX_THREADS))) as parts,
    ):
        for part, faults, with_unknown in parts:
            for fault in faults:
                run.faults.report(fault, None)
            total.merge(part)
            strangers += with_unknown
    total.dropped, total.skipped = run.findings.dropped(total.records, run.skipped), run.skipped
    total.unknown = min(run.findings.unknown, total.dropped)
    return total, strangers
