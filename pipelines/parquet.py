"""Turn record files into Parquet, or Parquet into record files. Other options go to Beam.

The source is known by its content, and the target's name says what to write:

python pipelines/parquet.py 'train-*' 'table@*.parquet' --runner=FnApiRunner
python pipelines/parquet.py 'table@*.parquet' 'train@8.tfrecord' --runner=FnApiRunner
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
    parser.add_argument("--select", action="append", help="a feature or field to keep")
    parser.add_argument("--overwrite", action="store_true")
    args, beam_args = parser.parse_known_args(argv)

    summary = run_convert(
        args.source,
        args.target,
        pbstream.message_type(args.type, args.proto),
        beam_args,
        select=args.select,
        overwrite=args.overwrite,
    )
    print(summary)


if __name__ == "__main__":
    main()
