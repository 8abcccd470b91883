"""Keep one of each distinct record, and shuffle them. Other options go to Beam.

Messages are compared by content, so the order in which features were written does not matter.
A seeded hash deals the records into buckets that fit in memory, and orders each bucket.

python pipelines/deduplicate.py 'all-*' 'unique@16.tfrecord' --seed 7 --runner=FnApiRunner
"""

import argparse
from collections.abc import Iterable
from hashlib import blake2b

import apache_beam as beam

import pbstream
from pbstream.beam import ReadRecords, WriteRecords, package_staged

BUCKET_BYTES = 32 << 20


def rank(record: bytes, seed: int) -> int:
    return int.from_bytes(blake2b(record, digest_size=8, key=str(seed).encode()).digest())


def to_bucket(record: bytes, seed: int, total_bytes: int) -> tuple[int, bytes]:
    return rank(record, seed) % (total_bytes // BUCKET_BYTES + 1), record


def distinct(bucket: tuple[int, Iterable[bytes]], seed: int) -> list[bytes]:
    return sorted(set(bucket[1]), key=lambda record: rank(record, seed))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("source")
    parser.add_argument("target")
    parser.add_argument("--type", default="Example", help="the message type's name")
    parser.add_argument("--proto", help="the .proto file or descriptor set that defines it")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--overwrite", action="store_true")
    parser.add_argument("--runner", required=True)
    args, beam_args = parser.parse_known_args(argv)

    pipeline = beam.Pipeline(argv=[f"--runner={args.runner}", *beam_args])
    with package_staged(pipeline), pipeline:
        records = (
            pipeline
            | ReadRecords(args.source, pbstream.message_type(args.type, args.proto))
            | beam.Map(lambda message: message.SerializeToString(deterministic=True))
        )
        total_bytes = records | beam.Map(len) | beam.CombineGlobally(sum)
        _ = (
            records
            | beam.Map(to_bucket, args.seed, beam.pvalue.AsSingleton(total_bytes))
            | beam.GroupByKey()
            | beam.FlatMap(distinct, args.seed)
            | WriteRecords(args.target, overwrite=args.overwrite)
        )


if __name__ == "__main__":
    main()
