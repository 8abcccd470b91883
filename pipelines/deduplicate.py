"""Keep one of each distinct record, and shuffle them. Other options go to Beam.

Messages are compared by content, so the order in which features were written does not matter.

python pipelines/deduplicate.py 'all-*' 'unique@16.tfrecord' --seed 7 --runner=FnApiRunner
"""

import argparse

import pbstream
from pbstream.beam import run_convert


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("source")
    parser.add_argument("target")
    parser.add_argument("--type", default="Example", help="the message type's name")
    parser.add_argument("--proto", help="the .proto file or descriptor set that defines it")
    parser.add_argument("--key", help="an expression to compare, in place of the whole message")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--overwrite", action="store_true")
    args, beam_args = parser.parse_known_args(argv)

    summary = run_convert(
        args.source,
        args.target,
        pbstream.message_type(args.type, args.proto),
        beam_args,
        unique_by=args.key or True,
        shuffle=args.seed,
        overwrite=args.overwrite,
    )
    print(summary)


if __name__ == "__main__":
    main()
