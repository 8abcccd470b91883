"""Split Examples into train, validation and test sets by a key's hash. Other options go to Beam.

Records with the same key land in the same set, on every run and as the data grows. The train set
is what `hash(KEY) % 100 < 80` keeps in a `where` expression.

python pipelines/split.py 'all-*' 'sets/{destination}@*.tfrecord' --key user --runner=FnApiRunner
"""

import argparse

from pbstream.beam import run_convert
from pbstream.protos import Example


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("source")
    parser.add_argument("target", help="with {destination} where the set's name goes")
    parser.add_argument("--key", required=True, help="the feature to hash")
    parser.add_argument("--validation", type=int, default=10, help="in percent")
    parser.add_argument("--test", type=int, default=10, help="in percent")
    parser.add_argument("--overwrite", action="store_true")
    args, beam_args = parser.parse_known_args(argv)
    if min(args.validation, args.test) < 0 or args.validation + args.test > 100:
        parser.error("--validation and --test are shares of 100")

    percentile = f"hash(features[{args.key!r}]) % 100"
    name = (
        f'"train" if {percentile} < {100 - args.validation - args.test} '
        f'else "validation" if {percentile} < {100 - args.test} else "test"'
    )
    summary = run_convert(
        args.source,
        args.target,
        Example,
        beam_args,
        partition_by={"destination": name},
        overwrite=args.overwrite,
    )
    print(summary)


if __name__ == "__main__":
    main()
