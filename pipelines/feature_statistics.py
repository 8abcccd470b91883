"""Write per-feature statistics of record files as JSON. Other options go to Beam.

python pipelines/feature_statistics.py 'train-*' statistics.json --runner=FnApiRunner
"""

import argparse
import json
from collections.abc import Iterable
from functools import reduce
from typing import Any

import apache_beam as beam

import pbstream
from pbstream.beam import ReadRecords, WriteRecords, package_staged

BATCH_BYTES = 2 << 20


def summarise(records: list[bytes], message_type: Any) -> pbstream.Statistics:
    return pbstream.Statistics(message_type).add(records)


def merge(parts: Iterable[pbstream.Statistics], message_type: Any) -> pbstream.Statistics:
    return reduce(pbstream.Statistics.merge, parts, pbstream.Statistics(message_type))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("source")
    parser.add_argument("target")
    parser.add_argument("--type", default="Example", help="the message type's name")
    parser.add_argument("--proto", help="the .proto file or descriptor set that defines it")
    parser.add_argument("--overwrite", action="store_true")
    parser.add_argument("--runner", required=True)
    args, beam_args = parser.parse_known_args(argv)

    message_type = pbstream.message_type(args.type, args.proto)
    pipeline = beam.Pipeline(argv=[f"--runner={args.runner}", *beam_args])
    with package_staged(pipeline), pipeline:
        _ = (
            pipeline
            | ReadRecords(args.source)
            | beam.BatchElements(BATCH_BYTES, BATCH_BYTES, element_size_fn=lambda r: len(r) + 32)
            | beam.Map(summarise, message_type)
            | beam.CombineGlobally(merge, message_type)
            | beam.Map(lambda statistics: json.dumps(statistics.to_dict(), indent=2).encode())
            | WriteRecords(args.target, framing="single", overwrite=args.overwrite)
        )


if __name__ == "__main__":
    main()
