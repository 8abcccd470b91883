"""`split`: `convert`, with a partition for each range of a key's hash."""

import re
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import accumulate
from typing import Any

import typer

from pbstream.cli.convert import convert
from pbstream.cli.job_options import Job
from pbstream.cli.options import JSON
from pbstream.cli.panel import GENERAL
from pbstream.core.errors import UsageError

_SHARE = re.compile(r"(\w[\w.-]*)=(\d*\.?\d+)(%?)")


@dataclass(frozen=True)
class Splitting(Job):
    by: str = GENERAL.option("KEY", "Records with the same key stay together.", default=...)

    def for_library(self) -> dict[str, Any]:
        """By now, `by` is the whole expression for the set's name."""
        options = super().for_library()
        if "split" in (others := options["partition_by"] or {}):
            raise UsageError("two keys would fill {split}: rename one in --partition-by")
        return {**options, "partition_by": {"split": self.by, **others}}


def split(
    *,
    context: typer.Context,
    words: list[str] = typer.Argument(
        metavar="SOURCE... TARGET NAME=SHARE...",
        help="As for convert, then each set's name and share.",
    ),
    json: bool = JSON,
    job: Splitting,
) -> int:
    """Split records into sets, such as train and test, in one pass.

    A key's hash chooses its set, so it is the same on every run and as the data grows. The target
    has {split} where the set's name goes. The other options are those of convert.

    Examples:
      pbstream split 'all-*' 'out/{split}@*.tfrecord' train=0.8 val=0.1 test=0.1 --by user
      pbstream split all.pb 'out/{split}.pb' train=95% test=5% --by id --shuffle 0
    """
    after = next((at for at, word in enumerate(words, 1) if "{split}" in word), None)
    if after is None:
        raise UsageError("the target needs {split} in it, as in 'out/{split}@*.tfrecord'")
    paths = [*words[:after], *(word for word in words[after:] if not _SHARE.fullmatch(word))]
    shares = [found for found in map(_SHARE.fullmatch, words[after:]) if found]
    if len(paths) > after and not paths[after].startswith("-"):
        raise UsageError(f"after the target come shares such as train=0.8, not {paths[after]!r}")
    key = _choice(job.by, [(s[1], Fraction(s[2]) / (100 if s[3] else 1)) for s in shares])
    return convert(context=context, paths=paths, json=json, job=replace(job, by=key))


def _choice(by: str, shares: list[tuple[str, Fraction]]) -> str:
    """An expression for the set's name. For whole percentages it goes by `hash(by) % 100`."""
    from pbstream.where.syntax import Hashing, Source

    # The key is parsed alone first, as a comment or a stray bracket would change the whole.
    hint = 'write an awkward name as features["image/height"] or fields["from"]'
    by = Source(by, hint, "by").text
    names, sizes = [name for name, _ in shares], [size for _, size in shares]
    if len(set(names)) < max(len(names), 2):
        raise UsageError("name two sets or more, each once, as in train=0.9 test=0.1")
    if sum(sizes) != 1:
        raise UsageError(f"the shares add up to {float(sum(sizes)):g}, and must add up to 1")
    whole = 100
    while any((size * whole).denominator > 1 for size in sizes):
        whole *= 10
    tests = (
        f"{name!r} if hash({by}) % {whole} < {end * whole} else "
        for name, end in zip(names[:-1], accumulate(sizes), strict=False)
    )
    choice = Hashing("".join(tests) + repr(names[-1]))
    choice.key, choice.asked_by = by, "by"
    return choice
