"""`split`: `convert`, with a partition for each range of a key's hash."""

import re
from dataclasses import replace
from fractions import Fraction
from itertools import accumulate

import typer

from pbstream.cli.convert import convert
from pbstream.cli.failures import UsageError
from pbstream.cli.job_options import Job
from pbstream.cli.options import JSON
from pbstream.cli.panel import GENERAL
from pbstream.core.errors import Error, option

_PARTITION = "partition_by: "
_SHARE = re.compile(r"(\w[\w.-]*)=(\d*\.?\d+)(%?)")


def split(
    *,
    context: typer.Context,
    words: list[str] = typer.Argument(
        metavar="SOURCE... TARGET NAME=SHARE...",
        help="As for convert, then each set's name and share.",
    ),
    by: str = GENERAL.option("KEY", "Records with the same key stay together.", default=...),
    json: bool = JSON,
    job: Job,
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
    key = _choice(by, [(s[1], Fraction(s[2]) / (100 if s[3] else 1)) for s in shares])
    _check_syntax(by)
    others = job.partition_by or []
    job = replace(job, partition_by=[f"split={key}", *others])
    try:
        return convert(context=context, paths=paths, json=json, job=job)
    except Error as error:
        error.wording = _as_typed(error.wording, by, has_others=bool(others))
        raise


def _check_syntax(by: str) -> None:
    """Inside the partition's expression, a stray bracket could change its meaning."""
    from pbstream.where.syntax import Source

    Source(by, 'write an awkward name as features["image/height"] or fields["from"]', "--by")


def _as_typed(wording: str, by: str, *, has_others: bool) -> str:
    """An error about the partition's expression, as one about the key that it was made from."""
    if not wording.startswith(_PARTITION):
        return wording if has_others else wording.replace(option("partition_by"), option("by"))
    problem, *shown = wording.removeprefix(_PARTITION).split("\n")
    if len(shown) == 2 and (at := shown[0].find(f"hash({by})")) >= 0:
        carets = shown[1][at + len("hash(") :][: len(by)]
        return f"--by: {problem}" + f"\n  {by}\n  {carets}" * ("^" in carets)
    return wording if has_others else f"--by: {problem}"


def _choice(by: str, shares: list[tuple[str, Fraction]]) -> str:
    """An expression for the set's name. For whole percentages it goes by `hash(by) % 100`."""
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
    return "".join(tests) + repr(names[-1])
