"""Options that several verbs share. A dataclass parameter of a verb stands for all its fields."""

import json
import re
from dataclasses import dataclass
from typing import Any

import typer

from pbstream.cli.failures import Losses
from pbstream.cli.panel import CHOOSING, DAMAGE, GENERAL, INPUT, OUTPUT, RUNNING, TYPE
from pbstream.compression.registry import CODECS
from pbstream.core.errors import UsageError, option
from pbstream.core.faults import OnError
from pbstream.core.keywords import DEFAULT_MAX_RECORD_SIZE, JobKeywords
from pbstream.formats.registry import FORMATS

RAW = "raw"


def _bundled_names(incomplete: str) -> list[str]:
    from pbstream.protos._index import EXPORTS

    return [name for name in (*EXPORTS, RAW) if name.startswith(incomplete)]


def _not_a_stream(path: str | None) -> str | None:
    if path == "-":
        raise UsageError("--dead-letter takes a file")
    return path


def split_names(given: list[str] | None) -> list[str] | None:
    """The names in an option that is repeated, or has commas."""
    if not given:
        return None
    return [name.strip() for each in given for name in each.split(",") if name.strip()]


def default_values(given: list[str] | None) -> dict[str, Any] | None:
    """What `--defaults` says. A comma between brackets or double quotes belongs to a value."""
    values: dict[str, Any] = {}
    for each in given or ():
        for item in re.findall(r'(?:"(?:[^"\\]|\\.)*"|\[[^=]*\]|[^,])+', each):
            name, equals, text = item.partition("=")
            try:
                values[name.strip()] = json.loads(text) if equals else None
            except ValueError:
                values[name.strip()] = text
    return values or None


SOURCES = typer.Argument(
    None,
    metavar="SOURCE...",
    help="Files, globs, folders, shard sets or URLs. - or nothing is standard input.",
)
SOURCES_AND_TARGET = typer.Argument(
    metavar="SOURCE... TARGET",
    help="Files, globs, folders or URLs, then a file or a shard set such as out@8.tfrecord. "
    "- is standard input or output.",
)
JSON = GENERAL.flag("Report as JSON.")
JOBS = RUNNING.number("Workers; by default one a core.", "-j", least=1)
OVERWRITE = GENERAL.flag("Replace existing output.")
SELECT = CHOOSING.option("A,B", "Only these features or field paths.", "--select", "--columns")
DROP = CHOOSING.option("A,B", "Leave out these features or fields.")
PLAIN = GENERAL.flag('Examples in JSON are {"feature": [values]}.')
DROP_UNKNOWN = TYPE.flag("Leave out the fields that --type lacks.")
DEAD_LETTER = DAMAGE.option(
    "PATH",
    "Skip faults, and write each here with its place, cause and bytes.",
    callback=_not_a_stream,
)
MAX_ERRORS = DAMAGE.number("Skip this many faults, and fail at the next.")
ALLOW_MISSING = INPUT.flag("Accept missing shards, and names that match nothing.")
STORAGE_OPTIONS = INPUT.json_object('For fsspec, as in {"anon": true}.')
DETECTED = "In place of detection: {}."


@dataclass(frozen=True)
class Choosing:
    where: str | None = CHOOSING.option(
        "EXPR", "Keep the records for which this is true, such as 'label < 5'.", "-w"
    )
    defaults: list[str] | None = CHOOSING.option(
        "A=VALUE,...",
        "Values for absent features, as JSON or text. A bare name may be absent from all.",
    )
    limit: int | None = CHOOSING.number("Stop after this many records.", "-n")

    def first_given(self, *names: str) -> str | None:
        """The first of these options that is on the command line, as an error names it."""
        given = (name for name in names if vars(self).get(name) not in (None, [], False))
        return next(map(option, given), None)


@dataclass(frozen=True)
class InputOptions:
    """How to read the sources. Without a target, `--framing` can only mean theirs."""

    type_name: str | None = TYPE.option(
        "NAME",
        "A bundled type such as Example, one in --proto, module:Class, or raw for none.",
        "--type",
        "-t",
        autocompletion=_bundled_names,
    )
    proto: list[str] | None = TYPE.option("PATH", "A .proto file or descriptor set.")
    include: list[str] | None = TYPE.option("DIR", "Where its imports are.", "-I")
    allow_partial: bool = TYPE.flag("Accept a missing required field.")
    input_framing: str | None = INPUT.choice(FORMATS, DETECTED, "--framing")
    input_compression: str | None = INPUT.choice(CODECS, DETECTED, "--compression")
    max_record_size: int = INPUT.number(
        "In bytes; by default 1 GiB.", default=DEFAULT_MAX_RECORD_SIZE
    )
    allow_missing: bool = ALLOW_MISSING
    storage_options: Any = STORAGE_OPTIONS

    @property
    def for_reading(self) -> dict[str, Any]:
        """The options under the names that `read` has for them."""
        return {
            "framing": self.input_framing,
            "compression": self.input_compression,
            "allow_partial": self.allow_partial,
            "max_record_size": self.max_record_size,
            "allow_missing": self.allow_missing,
            "storage_options": self.storage_options,
        }


@dataclass(frozen=True)
class JobOptions(InputOptions):
    """For verbs with a target, which `--framing` describes."""

    input_framing: str | None = INPUT.choice(FORMATS, DETECTED)
    input_compression: str | None = INPUT.choice(CODECS, DETECTED)
    framing: str | None = OUTPUT.choice(FORMATS, "In place of the name's: {}.")
    compression: str | None = OUTPUT.choice(CODECS, "In place of the name's: {}.")
    target_storage_options: Any = OUTPUT.json_object("In place of the source's.")

    @property
    def for_job(self) -> dict[str, Any]:
        """The options that `convert` has under the same names, as they were typed."""
        return {name: vars(self)[name] for name in vars(self).keys() & JobKeywords.__annotations__}


@dataclass(frozen=True)
class FaultOptions:
    on_error: str | None = DAMAGE.choice(
        ("raise", "skip"), "raise stops at the first fault; skip reports it and goes on."
    )
    max_errors: int | None = MAX_ERRORS

    def __post_init__(self) -> None:
        if self.max_errors is not None and self.on_error == "raise":
            raise UsageError("--max-errors skips faults: leave out --on-error raise")

    def handler(self, losses: Losses) -> OnError:
        return losses if self.on_error == "skip" or self.max_errors is not None else "raise"


@dataclass(frozen=True)
class Query(FaultOptions, InputOptions, Choosing):
    """What the verbs that read and report have in common."""

    sources: list[str] | None = SOURCES
