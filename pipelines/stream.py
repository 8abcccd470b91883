"""Watch a folder, and write what its new files hold, window by window. Other options go to Beam.

A file must appear whole, as by a rename or an upload. It is read once.

python pipelines/stream.py 'inbox/*' 'logs/{window}/part@*.tfrecord.gz' --every 60 \\
    --where 'label < 5' --runner=PrismRunner
"""

import argparse
import time
from fnmatch import fnmatch

import apache_beam as beam
from apache_beam.io.fileio import MatchContinuously
from apache_beam.utils.timestamp import MAX_TIMESTAMP

import pbstream
from pbstream.beam import ReadAllRecords, WriteRecords, package_staged
from pbstream.beam.filesystem import portable_path


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("source", type=portable_path, help="a glob")
    parser.add_argument("target", type=portable_path, help="{window} in it is the window's time")
    parser.add_argument("--type", default="Example", help="the message type's name")
    parser.add_argument("--proto", help="the .proto file or descriptor set that defines it")
    parser.add_argument("--where", help="an expression that says which records to keep")
    parser.add_argument("--every", type=float, default=60, help="the seconds in a window")
    parser.add_argument("--poll", type=float, default=10, help="the seconds between looks")
    parser.add_argument("--stop-after", type=float, help="the seconds to watch for")
    parser.add_argument("--runner", required=True)
    args, beam_args = parser.parse_known_args(argv)
    is_as_deep = "**" in args.source or args.source.count("/") == args.target.count("/")
    if is_as_deep and fnmatch(args.target, args.source):
        parser.error("the source matches the target, so the job would read what it writes")

    now = time.time()
    stop = MAX_TIMESTAMP if args.stop_after is None else now + args.stop_after
    pipeline = beam.Pipeline(argv=[f"--runner={args.runner}", "--streaming", *beam_args])
    with package_staged(pipeline), pipeline:
        _ = (
            pipeline
            | MatchContinuously(args.source, args.poll, start_timestamp=now, stop_timestamp=stop)
            | ReadAllRecords(pbstream.message_type(args.type, args.proto), where=args.where)
            | WriteRecords(args.target, triggering_frequency=args.every)
        )


if __name__ == "__main__":
    main()
