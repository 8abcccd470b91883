"""`count`."""

import pbstream
from pbstream.cli.failures import Losses
from pbstream.cli.options import FaultOptions, InputOptions, Json, Sources, TypeOptions, Where
from pbstream.cli.sources import Opened, needed_by, with_standard_input
from pbstream.cli.terminal import out, out_json, say_unknown


def count(
    *,
    sources: Sources = None,
    where: Where = None,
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
    losses, dropped, unknown = Losses(), 0, 0
    with Opened(with_standard_input(sources), types, reading) as source:
        if where is None and not source.has_documents:
            if source.message_type:
                source.find_type()
            records = pbstream.count(
                source.inputs,
                **reading.for_reading,
                on_error=faults.handler(losses),
                max_errors=faults.max_errors,
                progress=True,
            )
        else:
            from pbstream.cli.scanning import Scanner

            source.find_type(needed_by(where=where))
            scanner = Scanner(source, faults, losses, where=where)
            records = sum(map(len, scanner))
            dropped, unknown = scanner.dropped, scanner.findings.unknown
    if json:
        out_json(
            {"records": records, "dropped": dropped, "unknown": unknown, "skipped": losses.count}
        )
    else:
        out(str(records))
    say_unknown(unknown)
    return losses.status()
