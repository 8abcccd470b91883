"""Filter, transform and re-encode record files. Other options go to Beam.

python pipelines/convert.py 'train-*' 'clean@*.tfrecord.gz' --where 'label < 5' \\
    --runner=FnApiRunner --direct_running_mode=multi_processing --direct_num_workers=2
"""

import argparse
import pkgutil

import pbstream
from pbstream.beam import run_convert


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("source")
    parser.add_argument("target")
    parser.add_argument("--type", default="Example", help="the message type's name")
    parser.add_argument("--proto", help="the .proto file or descriptor set that defines it")
    parser.add_argument("--where", help="an expression that says which records to keep")
    parser.add_argument("--map", type=pkgutil.resolve_name, help="module:function")
    parser.add_argument("--dead-letter", help="skip bad records, and list them in this file")
    parser.add_argument("--overwrite", action="store_true")
    args, beam_args = parser.parse_known_args(argv)

    summary = run_convert(
        args.source,
        args.target,
        pbstream.message_type(args.type, args.proto),
        beam_args,
        where=args.where,
        map=args.map,
        dead_letter=args.dead_letter,
        overwrite=args.overwrite,
    )
    print(summary)


if __name__ == "__main__":
    main()
