"""`index`."""

from typing import Any

import typer

import pbstream
from pbstream.cli.failures import CLEAN
from pbstream.cli.options import ALLOW_MISSING, DETECTED, JSON, OVERWRITE, STORAGE_OPTIONS
from pbstream.cli.panel import GENERAL, INPUT
from pbstream.cli.terminal import counted, note, out_json
from pbstream.core.errors import UsageError
from pbstream.framing.names import FRAMINGS
from pbstream.reading.sources import missing_from_expansion, survey
from pbstream.storage.locating import locator_for
from pbstream.storage.output import Output, output_for


def index(
    *,
    sources: list[str] = typer.Argument(metavar="SOURCE...", help="Files, globs or folders."),
    output: str | None = GENERAL.option(
        "PATH", "For one file: where its index goes, if not in .indexes/ beside it.", "-o"
    ),
    overwrite: bool = OVERWRITE,
    json: bool = JSON,
    framing: str | None = INPUT.choice(FRAMINGS, DETECTED),
    allow_missing: bool = ALLOW_MISSING,
    storage_options: Any = STORAGE_OPTIONS,
) -> int:
    """Index files, for random access, exact splits and a quick count.

    The format is that of DALI and the tfrecord package. A compressed file gets a table of
    restart points, unless it carries one.

    Examples:
      pbstream index 'train-*'
      pbstream index train.tfrecord --output train.idx
    """
    if "-" in (*sources, output):
        raise UsageError("an index is a file that points into a file, so - cannot stand for either")
    locator = locator_for(storage_options)
    named = None if output is None else output_for(output, overwrite=overwrite, locator=locator)
    if isinstance(named, Output):
        named.check_absent()
    found = survey(sources, locator)
    if not allow_missing:
        found._replace(missing=found.missing + missing_from_expansion(found.inputs)).check()
    summary = pbstream.write_index(
        found.inputs,
        index=output,
        framing=framing,
        progress=True,
        allow_missing=allow_missing,
        storage_options=storage_options,
    )
    if json:
        out_json({"records": summary.written, "paths": summary.paths})
    else:
        more = f" and {len(summary.paths) - 1:,} more" * (len(summary.paths) > 1)
        note(f"indexed {counted(summary.written, 'record')} in {summary.paths[0]}{more}")
    return CLEAN
