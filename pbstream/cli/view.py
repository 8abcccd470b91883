"""`cat` and `head`."""

import json
import re
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pbstream.cli import failures
from pbstream.cli.options import DROP, DROP_UNKNOWN, JOBS, PLAIN, SELECT, Query, split_names
from pbstream.cli.panel import GENERAL
from pbstream.cli.sources import NAME_THE_TYPE, Opened
from pbstream.cli.terminal import UNBOUNDED, escaped_lines, note, out, say_unknown, screen_width
from pbstream.core.block import Block
from pbstream.core.errors import Error, UsageError
from pbstream.formats.options import WriteOptions
from pbstream.framing.frames import frame
from pbstream.local.scanning import PassOnProcesses
from pbstream.storage.output import write_all

HEAD_RECORDS = 10
LONGEST_STRING, LONGEST_LIST, LONGEST_LINE = 80, 12, 4000
_STRING = re.compile(r'"((?:[^"\\]++|\\.)*+)"')


class _Lines(NamedTuple):
    """A way to print records: the format that writes each line, and what shortens one."""

    framing: str
    shortened: Callable[[str], str]


_JSON = _Lines("jsonl", lambda line: json.dumps(_shortened(json.loads(line)), ensure_ascii=False))
_TEXT = _Lines("txtpb", lambda line: _STRING.sub(lambda text: f'"{_shortened(text[1])}"', line))
_FORMS = {"json": _JSON, "jsonl": _JSON, "text": _TEXT, "txtpb": _TEXT, "table": None}


@dataclass(frozen=True)
class ViewOptions(Query):
    format: str | None = GENERAL.choice(
        _FORMS, "table (the default on a terminal), json (JSON Lines) or text (protobuf's)."
    )
    plain: bool = PLAIN
    full: bool = GENERAL.flag("Shorten nothing on a terminal.")
    select: list[str] | None = SELECT
    drop: list[str] | None = DROP
    drop_unknown: bool = DROP_UNKNOWN


def cat(
    *,
    view: ViewOptions,
    follow: bool = GENERAL.option(
        None, "At the end of the file, wait for more.", "-f", default=False
    ),
    jobs: int | None = JOBS,
) -> int:
    """Print records: a table on a terminal, JSON Lines in a pipe.

    Examples:
      pbstream cat train.tfrecord --plain | jq .label
      pbstream cat 'train-*' --where 'label == 3' --select id,text
      pbstream cat clicks.pb --proto clicks.proto --type Click
      pbstream cat --follow logs/events.out.tfevents.1
    """
    if follow and len(view.sources or ()) > 1:
        raise UsageError("--follow takes one file")
    with Opened(view.sources, view, follows=follow) as source:
        return _show(source, view, jobs)


def head(*, view: ViewOptions) -> int:
    """Print the first ten records, or the first -n.

    Examples:
      pbstream head train.tfrecord.gz
      pbstream head -n 3 'train-*' --where 'label is None'
      pbstream head model.onnx --framing single
    """
    view = replace(view, limit=HEAD_RECORDS) if view.limit is None else view
    with Opened(view.sources, view, on_missing="remark") as source:
        return _show(source, view)


def _show(source: Opened, view: ViewOptions, jobs: int | None = None) -> int:
    on_terminal = sys.stdout.isatty()
    form = _FORMS[view.format or ("table" if on_terminal and not view.plain else "json")]
    if view.plain and form is not _JSON:
        raise UsageError("--plain is a form of JSON: leave out --format")
    need = view.first_given("where", "select", "drop", "defaults")
    source.find_type(need, drops=view.drop_unknown, looks=True)
    if source.is_type_unknown:
        note(f"the type is unknown, so fields are shown by number: {NAME_THE_TYPE}")
    if form and not source.message_type:
        form = _JSON  # only that has a way to show fields by number
    writing = form and WriteOptions(
        framing=form.framing,
        message_type=source.message_type,
        plain=view.plain,
        drop_unknown=view.drop_unknown,
        allow_partial=view.allow_partial,
        by_number=True,
    )
    scan = source.scan(
        view,
        progress=not on_terminal and sys.stdout.seekable(),  # a pipe may end at this terminal
        select=split_names(view.select),
        drop=split_names(view.drop),
        looks=True,
        strict_type=source.is_guess and bool(view.select),
        parses=form is None,
        writing=writing,
        threads=jobs if all(input.rereadable for input in source.inputs) else None,
    )
    scanner = PassOnProcesses(scan)
    show = _printer(source, form, view.full)
    try:
        with closing(iter(scanner)) as blocks:
            for block in blocks:
                show(block)
                sys.stdout.flush()
    except BrokenPipeError:  # the reader has all that it wants
        failures.abandon_output()
        return source.losses.status()
    if not scan.is_rereadable and scanner.given == view.limit:
        try:
            scan.chain.check(scanner.findings)
        except Error as error:  # the feature may be in a record that was not read
            note(f"so far, {error.describe(failures.as_flag).splitlines()[0]}")
    say_unknown(min(scanner.findings.unknown, scanner.dropped))
    return source.losses.status()


def _printer(source: Opened, form: _Lines | None, full: bool) -> Callable[[Block], None]:
    if form is None:
        from pbstream.cli.reports import print_tfds
        from pbstream.cli.table import Table
        from pbstream.cli.tfds import class_names, tfds_facts

        width = UNBOUNDED if full else screen_width()
        if described := tfds_facts(source.inputs):
            print_tfds(described)
            out()
        return Table(
            source.message_type, width, len(source.inputs) > 1, class_names(described)
        ).show
    if not sys.stdout.isatty():
        return lambda block: write_all(sys.stdout.buffer, frame(block, "lines"))

    def show(block: Block) -> None:
        for line in map(bytes.decode, block.payloads()):
            if not full and len(line := form.shortened(line)) > LONGEST_LINE:
                line = line[:LONGEST_LINE] + "…"
            out(escaped_lines(line))

    return show


def _shortened(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _shortened(item) for key, item in value.items()}
    if isinstance(value, list):
        more = [f"… {len(value):,} values"] * (len(value) > LONGEST_LIST)
        return [*map(_shortened, value[:LONGEST_LIST]), *more]
    if isinstance(value, str) and len(value) > LONGEST_STRING:
        return f"{value[: LONGEST_STRING // 2]}… {len(value):,} characters"
    return value
