"""`count`."""

from dataclasses import replace

from pbstream.cli.options import JSON, Query
from pbstream.cli.sources import Opened
from pbstream.cli.terminal import out, out_json, say_unknown
from pbstream.reading.counting import count_records


def count(*, json: bool = JSON, query: Query) -> int:
    """Print how many records there are.

    Examples:
      pbstream count 'train-*'
      pbstream count train.tfrecord --where 'len(tokens) > 512'
    """
    with Opened(query.sources, query) as source:
        if query.where is not None or source.message_type:
            source.find_type(query.first_given("where"))
        scan = source.scan(query if query.where is not None else replace(query, defaults=None))
        records, run = count_records(scan)
    dropped, unknown = run.dropped, min(run.findings.unknown, run.dropped)
    if json:
        out_json(
            {
                "records": records,
                "dropped": dropped,
                "unknown": unknown,
                "skipped": source.losses.count,
            }
        )
    else:
        out(str(records))
    say_unknown(unknown)
    return source.losses.status()
