"""Split Examples into train, validation and test sets by a key's hash. Other options go to Beam.

Records with the same key land in the same set, on every run and as the data grows. The train set
is what `hash(KEY) % 100 < 80` keeps in a `where` expression.

python pipelines/split.py 'all-*' 'sets/{destination}@*.tfrecord' --key user --runner=FnApiRunner
"""

import argparse
from functools import partial

import apache_beam as beam

import pbstream
from pbstream.beam import ReadRecords, WriteRecords, package_staged
from pbstream.protos import Example

SETS = ("train", "validation", "test")


def set_of(example: Example, key: str, validation: int, test: int) -> str:
    feature = example.features.feature.get(key)
    kind = feature and feature.WhichOneof("kind")
    values = list(getattr(feature, kind).value) if kind else []
    if not values:
        raise pbstream.Error(f"a record has no value for the key {key!r}")
    percentile = pbstream.stable_hash(values) % 100
    return SETS[(percentile >= 100 - validation - test) + (percentile >= 100 - test)]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("source")
    parser.add_argument("target", help="with {destination} where the set's name goes")
    parser.add_argument("--key", required=True, help="the feature to hash")
    parser.add_argument("--validation", type=int, default=10, help="in percent")
    parser.add_argument("--test", type=int, default=10, help="in percent")
    parser.add_argument("--overwrite", action="store_true")
    parser.add_argument("--runner", required=True)
    args, beam_args = parser.parse_known_args(argv)
    if min(args.validation, args.test) < 0 or args.validation + args.test > 100:
        parser.error("--validation and --test are shares of 100")

    destination = partial(set_of, key=args.key, validation=args.validation, test=args.test)
    pipeline = beam.Pipeline(argv=[f"--runner={args.runner}", *beam_args])
    with package_staged(pipeline), pipeline:
        examples = pipeline | ReadRecords(args.source, Example)
        _ = examples | WriteRecords(
            args.target, destination=destination, destinations=SETS, overwrite=args.overwrite
        )


if __name__ == "__main__":
    main()
