"""The options that reorder a job's records, or partition them."""

import re
from dataclasses import dataclass
from typing import Any

from pbstream.cli.failures import UsageError
from pbstream.cli.panel import CHOOSING, GENERAL, RESHAPING, RUNNING

_NAMED_KEY = re.compile(r"(\w+)\s*=(?!=)(.*)", re.DOTALL)
_TOKEN = re.compile(r"""([`"'])(?:\\.|(?!\1).)*\1|.""", re.DOTALL)


@dataclass(frozen=True)
class Reshaping:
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

    def parsed_keys(self) -> dict[str, Any]:
        """Those of these options that the library takes in another form."""
        overwrite = self.overwrite_as
        if self.unique and self.unique_by:
            raise UsageError("give --unique or --unique-by, not both")
        if overwrite not in (None, "touched", "all"):
            raise UsageError(f"--overwrite stands alone, or is =touched or =all, not {overwrite!r}")
        return {
            "unique_by": self.unique or _keys(self.unique_by),
            "sort_by": _keys(self.sort_by),
            "partition_by": _by_name(_keys(self.partition_by) or []) or None,
        } | ({"overwrite": overwrite} if overwrite else {})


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
