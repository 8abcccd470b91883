"""The options that `convert` and `split` share: the steps of a job, and how it is run."""

import re
from dataclasses import dataclass
from typing import Any

from pbstream.cli.failures import Losses, as_flag
from pbstream.cli.loading import named_function
from pbstream.cli.options import (
    DEAD_LETTER,
    DROP,
    DROP_UNKNOWN,
    JOBS,
    OVERWRITE,
    PLAIN,
    Choosing,
    FaultOptions,
    JobOptions,
    default_values,
    split_names,
)
from pbstream.cli.panel import CHANGING, CHOOSING, GENERAL, OUTPUT, RESHAPING, RUNNING
from pbstream.core.errors import Option, UsageError
from pbstream.jobs.plan import refuse_idle_options

_NAMED_KEY = re.compile(r"(\w+)\s*=(?!=)(.*)", re.DOTALL)
_TOKEN = re.compile(r"""([`"'])(?:\\.|(?!\1).)*\1|.""", re.DOTALL)


@dataclass(frozen=True)
class Steps(Choosing):
    select: list[str] | None = CHOOSING.option("A,B", "Only these features or fields.")
    drop: list[str] | None = DROP
    rename: list[str] | None = CHANGING.option("OLD=NEW,...", "Rename features.")
    map: str | None = CHANGING.option(
        "MODULE:NAME", "Gets a message; returns one or several. Also file.py:name."
    )
    map_batches: str | None = CHANGING.option(
        "MODULE:NAME", "Gets an Arrow batch, and returns one."
    )
    columns: list[str] | None = CHANGING.option(
        "A,B", "What the function gets; its result is merged into the records."
    )
    as_dict: bool = CHANGING.flag("--map gets and returns dicts.")
    batch_size: int | None = CHANGING.number("Rows for --map-batches.", least=1)
    schema: list[str] | None = CHANGING.option(
        "A=TYPE,...", "Column types for --map-batches or Parquet (id=int64,ids=int64[]), or infer."
    )
    level: int | None = OUTPUT.option("N", "Of compression.")
    max_records: int | None = OUTPUT.number("In each shard, with @*.", least=1)
    max_bytes: str | None = OUTPUT.option("SIZE", "In each shard, with @*: 100MB.")
    timestamps: str | None = OUTPUT.choice(("ns", "us"), "In Parquet; Spark needs us.")
    plain: bool = PLAIN
    drop_unknown: bool = DROP_UNKNOWN
    dead_letter: str | None = DEAD_LETTER
    overwrite: bool = OVERWRITE
    sample: float | None = CHOOSING.option("CHANCE", "Keep each record with this chance.")
    seed: int | None = CHOOSING.option("N", "Of --sample.")
    unique_by: list[str] | None = RESHAPING.option("KEY,...", "Keep the first record of each key.")
    unique: bool = RESHAPING.flag("Keep the first of equal messages.")
    sort_by: list[str] | None = RESHAPING.option(
        "KEY,...", "A stable sort; unknown keys come last."
    )
    descending: bool = RESHAPING.flag("For --sort-by.")
    shuffle: int | None = RESHAPING.option("SEED", "Shuffle all the records.")
    partition_by: list[str] | None = RESHAPING.option(
        "NAME[=KEY],...",
        "Fill {NAME} in the target. --overwrite=touched or =all says if other partitions stay.",
    )
    memory: str | None = RUNNING.option("SIZE", "Record data to hold; by default 1GiB.")
    # A flag cannot also take a value, so `app.run` respells --overwrite=VALUE as this.
    overwrite_as: str | None = GENERAL.option(None, "", hidden=True)


@dataclass(frozen=True)
class Job(FaultOptions, JobOptions, Steps):
    jobs: int | None = JOBS
    resume: bool = RUNNING.flag("Keep finished parts if stopped, and use those.")
    runner: str | None = RUNNING.option(
        "NAME", "Run on Beam. Options that pbstream does not know go to Beam."
    )

    def for_library(self) -> dict[str, Any]:
        """The options as `pbstream.convert` takes them."""
        if self.dead_letter and self.on_error == "raise":
            raise UsageError("--dead-letter skips faults: leave out --on-error raise")
        if self.unique and self.unique_by:
            raise UsageError("give --unique or --unique-by, not both")
        if (overwrite := self.overwrite_as) not in (None, "touched", "all"):
            raise UsageError(f"--overwrite stands alone, or is =touched or =all, not {overwrite!r}")
        options = self.for_job
        refuse_idle_options(options)  # before any source is opened
        options["overwrite"] = overwrite or self.overwrite
        options["unique_by"] = self.unique or _keys(self.unique_by)
        options["sort_by"] = _keys(self.sort_by)
        options["partition_by"] = _by_name(_keys(self.partition_by) or []) or None
        options["on_error"] = Losses() if self.dead_letter else self.handler(Losses())
        for name in ("select", "drop", "columns"):
            options[name] = split_names(options[name])
        for name in ("map", "map_batches"):
            if options[name] is not None:
                flag = as_flag(Option(name))
                options[name] = named_function(options[name], flag, by_value=bool(self.runner))
        options["defaults"] = default_values(self.defaults)
        options["rename"] = _renamings(split_names(self.rename) or []) or None
        if self.schema == ["infer"]:
            options["schema"] = "infer"
        else:
            options["schema"] = dict(map(_column, split_names(self.schema) or ())) or None
        return options


def _renamings(pairs: list[str]) -> dict[str, str]:
    names: dict[str, str] = {}
    for pair in pairs:
        old, _, new = pair.partition("=")
        if not (old and new):
            raise UsageError(f"--rename takes pairs such as old=new, not {pair!r}")
        if names.setdefault(old, new) != new:
            raise UsageError(f"--rename gives {old!r} two new names: {names[old]!r} and {new!r}")
    return names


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


def _keys(given: list[str] | None) -> list[str] | None:
    """The keys in an option that is repeated, or has commas outside brackets and quotes."""
    keys: list[str] = []
    for text in given or ():
        keys.append("")
        depth = 0
        for token in (found[0] for found in _TOKEN.finditer(text)):
            depth += (token in "([") - (token in ")]")
            if token == "," and not depth:
                keys.append("")
            else:
                keys[-1] += token
    return [key.strip() for key in keys] or None


def _by_name(keys: list[str]) -> dict[str, str]:
    by_name: dict[str, str] = {}
    for text in keys:
        named = _NAMED_KEY.fullmatch(text)
        if not named and not text.isidentifier():
            raise UsageError(f"--partition-by takes a field, or a name and a key: NAME={text!r}")
        name, key = (named[1], named[2].strip()) if named else (text, text)
        if by_name.setdefault(name, key) != key:
            raise UsageError(f"two keys would fill {{{name}}}: rename one in --partition-by")
    return by_name
