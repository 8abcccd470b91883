"""The options that `convert` and `split` share: the steps of a job, and how it is run."""

from dataclasses import dataclass
from typing import Annotated, Any

from pbstream.cli.failures import Losses, UsageError, as_flag
from pbstream.cli.loading import named_function
from pbstream.cli.options import (
    OUTPUT,
    RUNNING,
    Choosing,
    DeadLetter,
    Drop,
    DropUnknown,
    FaultOptions,
    JobOptions,
    Jobs,
    Overwrite,
    Plain,
    choice,
    default_values,
    number,
    option,
    split_names,
)
from pbstream.cli.reshaping import Reshaping
from pbstream.core.errors import Option

CHANGING = "Changing"


def _names(*flags: str, help: str, panel: str = CHANGING) -> Any:
    return option(*flags, metavar="A,B", help=help, panel=panel)


def _function(flag: str, help: str) -> Any:
    return option(flag, metavar="MODULE:NAME", help=help, panel=CHANGING)


@dataclass(frozen=True)
class Steps(Choosing):
    select: Annotated[
        list[str] | None,
        _names("--select", help="Only these features or fields.", panel="Choosing"),
    ] = None
    drop: Drop = None
    rename: Annotated[
        list[str] | None,
        option("--rename", metavar="OLD=NEW,...", help="Rename features.", panel=CHANGING),
    ] = None
    map: Annotated[
        str | None,
        _function("--map", "Gets a message; returns one or several. Also file.py:name."),
    ] = None
    map_batches: Annotated[
        str | None, _function("--map-batches", "Gets an Arrow batch, and returns one.")
    ] = None
    columns: Annotated[
        list[str] | None,
        _names("--columns", help="What the function gets; its result is merged into the records."),
    ] = None
    as_dict: Annotated[
        bool, option("--as-dict", help="--map gets and returns dicts.", panel=CHANGING)
    ] = False
    batch_size: Annotated[
        int | None, number("--batch-size", least=1, help="Rows for --map-batches.", panel=CHANGING)
    ] = None
    schema: Annotated[
        list[str] | None,
        option(
            "--schema",
            metavar="A=TYPE,...",
            help="Column types for --map-batches or Parquet (id=int64,ids=int64[]), or infer.",
            panel=CHANGING,
        ),
    ] = None
    level: Annotated[
        int | None, option("--level", metavar="N", help="Of compression.", panel=OUTPUT)
    ] = None
    max_records: Annotated[
        int | None, number("--max-records", least=1, help="In each shard, with @*.", panel=OUTPUT)
    ] = None
    max_bytes: Annotated[
        str | None,
        option("--max-bytes", metavar="SIZE", help="In each shard, with @*: 100MB.", panel=OUTPUT),
    ] = None
    timestamps: Annotated[
        str | None,
        choice(
            "--timestamps", among=("ns", "us"), help="In Parquet; Spark needs us.", panel=OUTPUT
        ),
    ] = None
    plain: Plain = False
    drop_unknown: DropUnknown = False
    dead_letter: DeadLetter = None
    overwrite: Overwrite = False


@dataclass(frozen=True)
class Job(FaultOptions, JobOptions, Reshaping, Steps):
    jobs: Jobs = None
    resume: Annotated[
        bool,
        option("--resume", help="Keep finished parts if stopped, and use those.", panel=RUNNING),
    ] = False
    runner: Annotated[
        str | None,
        option(
            "--runner",
            metavar="NAME",
            help="Run on Beam. Options that pbstream does not know go to Beam.",
            panel=RUNNING,
        ),
    ] = None

    def for_library(self) -> dict[str, Any]:
        """The options as `pbstream.convert` takes them."""
        if self.dead_letter and self.on_error == "raise":
            raise UsageError("--dead-letter skips faults: leave out --on-error raise")
        if self.map and self.map_batches:
            raise UsageError("give --map or --map-batches, not both")
        if self.columns and not (self.map or self.map_batches):
            raise UsageError("--columns goes with --map or --map-batches; --select keeps some")
        if self.batch_size and not self.map_batches:
            raise UsageError("--batch-size goes with --map-batches")
        options = self.for_job | self.parsed_keys()
        options["on_error"] = Losses() if self.dead_letter else self.handler(Losses())
        for name in ("select", "drop", "columns"):
            options[name] = split_names(options[name])
        for name in ("map", "map_batches"):
            if options[name] is not None:
                flag = as_flag(Option(name))
                options[name] = named_function(options[name], flag, by_value=bool(self.runner))
        options["defaults"] = default_values(self.defaults)
        options["rename"] = dict(map(_renaming, split_names(self.rename) or ())) or None
        if self.schema == ["infer"]:
            options["schema"] = "infer"
        else:
            options["schema"] = dict(map(_column, split_names(self.schema) or ())) or None
        return options


def _renaming(text: str) -> tuple[str, str]:
    old, _, new = text.partition("=")
    if not (old and new):
        raise UsageError(f"--rename takes pairs such as old=new, not {text!r}")
    return old, new


def _column(text: str) -> tuple[str, Any]:
    """`name=type`, where each `[]` or `[N]` after the type makes a list of it."""
    import pyarrow as pa

    name, _, spelt = text.rpartition("=")
    depth: list[int] = []
    while spelt.endswith("]") and ((size := spelt.rpartition("[")[2][:-1]).isdecimal() or not size):
        depth.insert(0, int(size or -1))
        spelt = spelt.rpartition("[")[0]
    try:
        kind = pa.type_for_alias(spelt if name else "")
    except ValueError:
        example = "id=int64, text=string, ids=int64[] or point=float32[3]"
        raise UsageError(f"--schema takes columns such as {example}, not {text!r}") from None
    for length in depth:
        kind = pa.list_(kind, length)
    return name, kind
