"""`count`."""

from pbstream.cli.failures import Losses
from pbstream.cli.options import (
    Defaults,
    FaultOptions,
    InputOptions,
    Json,
    Limit,
    Sources,
    TypeOptions,
    Where,
    default_values,
)
from pbstream.cli.sources import Opened, needed_by, with_standard_input
from pbstream.cli.terminal import out, out_json, say_unknown
from pbstream.reading.counting import count_records


def count(
    *,
    sources: Sources = None,
    where: Where = None,
    defaults: Defaults = None,
    limit: Limit = None,
    json: Json = False,
    types: TypeOptions,
    reading: InputOptions,
    faults: FaultOptions,
) -> int:
    """Print how many records there are.

    Examples:
      pbstream count 'train-*'
      pbstream count train.tfrecord --where 'len(tokens) > 512'
    """
    losses = Losses()
    with Opened(with_standard_input(sources), types, reading) as source:
        if where is not None or source.message_type:
            source.find_type(needed_by(where=where))
        values = None if where is None else default_values(defaults)
        scan = source.scan(faults, losses, where=where, defaults=values, limit=limit)
        records, run = count_records(scan)
    dropped, unknown = run.dropped, min(run.findings.unknown, run.dropped)
    if json:
        out_json(
            {"records": records, "dropped": dropped, "unknown": unknown, "skipped": losses.count}
        )
    else:
        out(str(records))
    say_unknown(unknown)
    return losses.status()
