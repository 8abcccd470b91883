"""The target on a command line, and the report of what went into it."""

import codecs
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

from pbstream.cli.failures import CLEAN, DAMAGE
from pbstream.cli.options import JobOptions
from pbstream.cli.terminal import counted, escaped_lines, note, out_json, say_unknown
from pbstream.core.errors import Error, UsageError
from pbstream.core.summary import Summary
from pbstream.formats.options import WriteOptions
from pbstream.formats.registry import format_named, framing_by_name
from pbstream.jobs.guards import refuse_as_target
from pbstream.storage.hive import NULL_FOLDER
from pbstream.storage.inputs import Input
from pbstream.storage.locating import Locator
from pbstream.storage.names import Name
from pbstream.storage.output import Output, Target, output_for
from pbstream.writing.part_writer import PartWriter
from pbstream.writing.sink import Sink

MOST_PARTITIONS_SHOWN = 10
_STANDARD_OUTPUT = ("-", "/dev/stdout", "/dev/fd/1")


def split_target(paths: list[str]) -> tuple[list[str], str]:
    if len(paths) < 2:
        raise UsageError("give a source and then a target; - is standard input or output")
    *sources, target = paths
    own_set = Name.of_shard(target)
    # A shell has expanded a glob, and no target follows it.
    is_forgotten = own_set and target not in sources and own_set in map(Name.of_shard, sources)
    if is_forgotten and os.path.exists(target):
        raise UsageError(f"{target} is a shard of the same set as the sources: add a target")
    return sources, target


def type_needed_by(target: str, options: JobOptions) -> str | None:
    """Such as "writing parquet", if the target's format needs the message type."""
    framing = options.framing or framing_by_name(target)
    return f"writing {framing}" if framing and format_named(framing).needs_type else None


@contextmanager
def record_target(name: str, options: JobOptions) -> Iterator[Target]:
    """The target as the library takes it. A terminal is given only text, and that escaped."""
    if _is_terminal(name):
        is_text = options.framing and format_named(options.framing).is_text
        if not is_text or WriteOptions(compression=options.compression).is_compressed:
            raise UsageError(
                "binary output is not written to a terminal: redirect it, or use `pbstream cat`"
            )
        yield _TerminalText() if name in _STANDARD_OUTPUT else name
    elif name in _STANDARD_OUTPUT:
        with _standard_output_alone() as file:
            yield file
    else:
        yield name


@contextmanager
def _standard_output_alone() -> Iterator[Any]:
    """Keep standard output for the records: what the user prints goes to standard error."""
    sys.stdout.flush()
    descriptor = sys.stdout.fileno()
    with open(os.dup(descriptor), "wb", buffering=0) as file:
        file.name = "<stdout>"
        os.dup2(sys.stderr.fileno(), descriptor)
        try:
            yield file
        finally:
            sys.stdout.flush()
            os.dup2(file.fileno(), descriptor)


def _is_terminal(name: str) -> bool:
    if name in _STANDARD_OUTPUT:
        return sys.stdout.isatty()
    if not (os.path.exists(name) and Path(name).is_char_device()):
        return False
    with open(os.open(name, os.O_WRONLY | getattr(os, "O_NOCTTY", 0)), "wb") as device:
        return device.isatty()


class _TerminalText:
    name = "<stdout>"

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")()

    def write(self, data: bytes) -> None:
        sys.stdout.write(escaped_lines(self._decoder.decode(data)))

    def flush(self) -> None:
        sys.stdout.flush()


def complete_commit(target: str, overwrite: bool | str, locator: Locator) -> None:
    """Finish the target's interrupted commit, since the target may also be a source."""
    if target in _STANDARD_OUTPUT:
        return
    output = output_for(target, overwrite=overwrite, locator=locator)
    if isinstance(output, Output) and output.has_journal():
        output.begin(keep_work=True)
        output.end(keep_work=True)


@contextmanager
def document_target(
    name: str | None, inputs: list[Input], *, overwrite: bool, locator: Locator
) -> Iterator[Callable[[str], None]]:
    """Gives a function that saves a text whole. An existing file is refused before any work."""
    options = WriteOptions(framing="single", compression="none", overwrite=overwrite)
    sink = Sink.of(name if name and name != "-" else sys.stdout.buffer, options, locator)
    refuse_as_target(sink, inputs, "--html")
    if Name.parse(sink.path).sharded:
        raise Error(f"{name} names a shard set, and a page is one file")

    def save(text: str) -> None:
        with PartWriter(sink, is_whole=True) as writer:
            writer.write(text.encode())
        sink.publish(writer.parts)

    with sink:
        yield save


def report_summary(summary: Summary, target: str, *, as_json: bool, verb: str = "wrote") -> int:
    """Say what a job did, and return the exit status."""
    if as_json:
        out_json(asdict(summary), sys.stderr if target in _STANDARD_OUTPUT else sys.stdout)
    else:
        place = summary.paths[0] if len(summary.paths) == 1 else target
        if target in _STANDARD_OUTPUT:
            place = "standard output"
        elif len(summary.paths) > 1:
            place = f"{len(summary.paths):,} shards, {summary.paths[0]} and on"
        reported = {
            f"read {summary.read:,}": summary.read != summary.written,
            f"dropped {summary.dropped:,}": summary.dropped,
            f"left out {counted(summary.duplicates, 'duplicate')}": summary.duplicates,
            f"skipped {counted(summary.failed, 'fault')}": summary.failed,
            f"reused {counted(summary.reused, 'part')}": summary.reused,
        }
        counts = [text for text, applies in reported.items() if applies]
        details = f" ({', '.join(counts)})" if counts else ""
        note(f"{verb} {counted(summary.written, 'record')} to {place}{details}")
        say_unknown(summary.unknown)
        _say_keys(summary)
    return DAMAGE if summary.failed else CLEAN


def _say_keys(summary: Summary) -> None:
    partitions = summary.partitions
    for label, records in islice(partitions.items(), MOST_PARTITIONS_SHOWN):
        note(f"  {label}: {records:,}")
    if (more := len(partitions) - MOST_PARTITIONS_SHOWN) > 0:
        note(f"  and {counted(more, 'partition')} more, which --json lists")
    if lacking := sum(n for label, n in partitions.items() if NULL_FOLDER in label.split("/")):
        note(f"{counted(lacking, 'record')} with an unknown key went to {NULL_FOLDER}")
    if summary.unknown_keys:
        note(f"--unique-by kept {counted(summary.unknown_keys, 'record')} with an unknown key")
