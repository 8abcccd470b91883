"""Options that several verbs share. A dataclass parameter of a verb stands for all its fields."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from pbstream.cli.failures import Losses, UsageError, as_flag
from pbstream.compression.registry import CODECS
from pbstream.core.errors import Option
from pbstream.core.faults import OnError
from pbstream.core.keywords import DEFAULT_MAX_RECORD_SIZE, JobKeywords
from pbstream.formats.registry import FORMATS

RAW = "raw"
TYPE, CHOOSING, INPUT, OUTPUT = "Message type", "Choosing", "Input", "Output"
DAMAGE, RUNNING = "Damage", "Running"


def option(*names: str, help: str, panel: str | None = None, **more: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, show_default=False, **more)


def number(*names: str, least: int = 0, **more: Any) -> Any:
    def checked(value: int | None) -> int | None:
        if value is not None and value < least:
            raise typer.BadParameter(f"it must be {least} or more")
        return value

    return option(*names, metavar="N", callback=checked, **more)


def choice(*names: str, among: Iterable[str], help: str, **more: Any) -> Any:
    """One of some words, in any letter case. `{}` in the help stands for them."""
    words = list(among)

    def checked(value: str | None) -> str | None:
        if value is None:
            return None
        if (word := value.lower() or "none") not in words:
            raise typer.BadParameter(f"{value!r} is not one of {', '.join(words)}")
        return word

    def completed(incomplete: str) -> list[str]:
        return [word for word in words if word.startswith(incomplete)]

    help = help.format(", ".join(words))
    return option(
        *names, help=help, metavar="NAME", callback=checked, autocompletion=completed, **more
    )


def _json_object(*names: str, **more: Any) -> Any:
    def parsed(text: str) -> dict[str, Any]:
        with suppress(ValueError):
            if isinstance(value := json.loads(text), dict):
                return value
        raise typer.BadParameter("it must be a JSON object")  # the text may hold a secret

    return option(*names, metavar="JSON", parser=parsed, **more)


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


Sources = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="SOURCE...",
        help="Files, globs, folders, shard sets or URLs. - or nothing is standard input.",
        show_default=False,
    ),
]
SourcesAndTarget = Annotated[
    list[str],
    typer.Argument(
        metavar="SOURCE... TARGET",
        help="Files, globs, folders or URLs, then a file or a shard set such as out@8.tfrecord. "
        "- is standard input or output.",
        show_default=False,
    ),
]
Json = Annotated[bool, option("--json", help="Report as JSON.")]
Jobs = Annotated[
    int | None,
    number("--jobs", "-j", least=1, help="Workers; by default one a core.", panel=RUNNING),
]
Overwrite = Annotated[bool, option("--overwrite", help="Replace existing output.")]
Select = Annotated[
    list[str] | None,
    option(
        "--select",
        "--columns",
        metavar="A,B",
        help="Only these features or field paths.",
        panel=CHOOSING,
    ),
]
Drop = Annotated[
    list[str] | None,
    option("--drop", metavar="A,B", help="Leave out these features or fields.", panel=CHOOSING),
]
Plain = Annotated[bool, option("--plain", help='Examples in JSON are {"feature": [values]}.')]
DropUnknown = Annotated[
    bool,
    option(
        "--drop-unknown",
        help="Leave out the fields that --type lacks.",
        panel=TYPE,
    ),
]
DeadLetter = Annotated[
    str | None,
    option(
        "--dead-letter",
        metavar="PATH",
        help="Skip faults, and write each here with its place, cause and bytes.",
        panel=DAMAGE,
        callback=_not_a_stream,
    ),
]
MaxErrors = Annotated[
    int | None,
    number("--max-errors", help="Skip this many faults, and fail at the next.", panel=DAMAGE),
]
AllowMissing = Annotated[
    bool,
    option(
        "--allow-missing", help="Accept missing shards, and names that match nothing.", panel=INPUT
    ),
]
StorageOptions = Annotated[
    Any, _json_object("--storage-options", help='For fsspec, as in {"anon": true}.', panel=INPUT)
]
_FRAMING_HELP = "In place of detection: {}."


@dataclass(frozen=True)
class Choosing:
    where: Annotated[
        str | None,
        option(
            "--where",
            "-w",
            metavar="EXPR",
            help="Keep the records for which this is true, such as 'label < 5'.",
            panel=CHOOSING,
        ),
    ] = None
    defaults: Annotated[
        list[str] | None,
        option(
            "--defaults",
            metavar="A=VALUE,...",
            help="Values for absent features, as JSON or text. A bare name may be absent from all.",
            panel=CHOOSING,
        ),
    ] = None
    limit: Annotated[
        int | None, number("--limit", "-n", help="Stop after this many records.", panel=CHOOSING)
    ] = None

    def first_given(self, *names: str) -> str | None:
        """The flag of the first of these options that is on the command line."""
        given = (name for name in names if getattr(self, name) not in (None, [], False))
        return next((as_flag(Option(name)) for name in given), None)


@dataclass(frozen=True)
class InputOptions:
    """How to read the sources. Without a target, `--framing` can only mean theirs."""

    type_name: Annotated[
        str | None,
        option(
            "--type",
            "-t",
            metavar="NAME",
            help="A bundled type such as Example, one in --proto, module:Class, or raw for none.",
            panel=TYPE,
            autocompletion=_bundled_names,
        ),
    ] = None
    proto: Annotated[
        list[str] | None,
        option("--proto", metavar="PATH", help="A .proto file or descriptor set.", panel=TYPE),
    ] = None
    include: Annotated[
        list[str] | None,
        option("--include", "-I", metavar="DIR", help="Where its imports are.", panel=TYPE),
    ] = None
    allow_partial: Annotated[
        bool, option("--allow-partial", help="Accept a missing required field.", panel=TYPE)
    ] = False
    input_framing: Annotated[
        str | None,
        choice("--framing", among=FORMATS, help=_FRAMING_HELP, panel=INPUT),
    ] = None
    input_compression: Annotated[
        str | None, choice("--compression", among=CODECS, help=_FRAMING_HELP, panel=INPUT)
    ] = None
    max_record_size: Annotated[
        int, number("--max-record-size", help="In bytes; by default 1 GiB.", panel=INPUT)
    ] = DEFAULT_MAX_RECORD_SIZE
    allow_missing: AllowMissing = False
    storage_options: StorageOptions = None

    @property
    def for_reading(self) -> dict[str, Any]:
        """Under the names that `read` has for them."""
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

    input_framing: Annotated[
        str | None, choice("--input-framing", among=FORMATS, help=_FRAMING_HELP, panel=INPUT)
    ] = None
    input_compression: Annotated[
        str | None,
        choice("--input-compression", among=CODECS, help=_FRAMING_HELP, panel=INPUT),
    ] = None
    framing: Annotated[
        str | None,
        choice("--framing", among=FORMATS, help="In place of the name's: {}.", panel=OUTPUT),
    ] = None
    compression: Annotated[
        str | None,
        choice("--compression", among=CODECS, help="In place of the name's: {}.", panel=OUTPUT),
    ] = None
    target_storage_options: Annotated[
        Any,
        _json_object("--target-storage-options", help="In place of the source's.", panel=OUTPUT),
    ] = None

    @property
    def for_job(self) -> dict[str, Any]:
        """The options that `convert` has under the same names, as they were typed."""
        return {name: vars(self)[name] for name in vars(self).keys() & JobKeywords.__annotations__}


@dataclass(frozen=True)
class FaultOptions:
    on_error: Annotated[
        str | None,
        choice(
            "--on-error",
            among=("raise", "skip"),
            help="raise stops at the first fault; skip reports it and goes on.",
            panel=DAMAGE,
        ),
    ] = None
    max_errors: MaxErrors = None

    def __post_init__(self) -> None:
        if self.max_errors is not None and self.on_error == "raise":
            raise UsageError("--max-errors skips faults: leave out --on-error raise")

    def handler(self, losses: Losses) -> OnError:
        return losses if self.on_error == "skip" or self.max_errors is not None else "raise"


@dataclass(frozen=True)
class Query(FaultOptions, InputOptions, Choosing):
    """What the verbs that read and report have in common."""

    sources: Sources = None
