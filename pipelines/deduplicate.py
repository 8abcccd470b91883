"""Keep one of each distinct record, and shuffle them. Other options go to Beam.

Messages are compared by content, so the order in which features were written does not matter.
Records are dealt into buckets by a seeded hash, and each bucket must fit in a worker's memory.

python pipelines/deduplicate.py 'all-*' 'unique@16.tfrecord' --seed 7 --runner=FnApiRunner
"""

import argparse
from collections.abc import Iterable
from hashlib import blake2b
from typing import Any

import apache_beam as beam

import pbstream
from pbstream.beam import ReadRecords, WriteRecords


def rank(record: bytes, seed: int) -> int:
    return int.from_bytes(blake2b(record, digest_size=8, key=str(seed).encode()).digest())


def to_bucket(message: Any, seed: int, buckets: int) -> tuple[int, bytes]:
    record = message.SerializeToString(deterministic=True)
    return rank(record, seed) % buckets, record


def distinct(bucket: tuple[int, Iterable[bytes]], seed: int) -> list[bytes]:
    return sorted(set(bucket[1]), key=lambda record: rank(record, seed))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("source")
    parser.add_argument("target")
    parser.add_argument("--type", default="Example", help="the message type's name")
    parser.add_argument("--proto", help="the .proto file or descriptor set that defines it")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--buckets", type=int, default=65536)
    parser.add_argument("--overwrite", action="store_true")
    parser.add_argument("--runner", required=True)
    args, beam_args = parser.parse_known_args(argv)

    with beam.Pipeline(argv=[f"--runner={args.runner}", *beam_args]) as pipeline:
        _ = (
            pipeline
            | ReadRecords(args.source, pbstream.message_type(args.type, args.proto))
            | beam.Map(to_bucket, args.seed, args.buckets)
            | beam.GroupByKey()
            | beam.FlatMap(distinct, args.seed)
            | WriteRecords(args.target, overwrite=args.overwrite)
        )


if __name__ == "__main__":
    main()
