"""Text for people: safe to print, and laid out in columns."""

import io
import json
import os
import shutil
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple, TextIO

import typer

from pbstream.core.credentials import scrubbed

UNBOUNDED = sys.maxsize
GAP = 2
WIDEST_PADDING = 400  # or one huge value in a complete table would pad all the others
_STYLES: dict[str, dict[str, Any]] = {
    "heading": {"bold": True},
    "faint": {"dim": True},
    "name": {"fg": "cyan"},
    "bars": {"fg": "blue"},
    "good": {"fg": "green"},
    "warning": {"fg": "yellow"},
    "bad": {"fg": "red"},
}


class Cell(NamedTuple):
    text: str = ""
    style: str = ""


def prepare_streams() -> None:
    """Whatever the locale, no character can make printing fail."""
    if sys.stderr is None:
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    if sys.stdout is None:  # it was closed, and a write must fail rather than vanish
        sys.stdout = open(os.open(os.devnull, os.O_RDONLY), "w")  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def escaped(text: str, spell: Callable[[str], str] = repr) -> str:
    """The text with control characters and invisible ones as escape sequences."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else spell(each)[1:-1] for each in text)


def escaped_lines(text: str) -> str:
    """As `escaped`, for lines of JSON or text format, which stay valid."""
    return "\n".join(escaped(line, json.dumps) for line in text.split("\n"))


def styled(text: str, style: str) -> str:
    """With colours, if standard output is a terminal that takes them."""
    colours = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
    if not (text and style and colours) or os.environ.get("NO_COLOR"):
        return text
    return typer.style(text, **_STYLES[style])


def out(line: str = "") -> None:
    sys.stdout.write(line + "\n")


def out_json(report: object, file: TextIO | None = None) -> None:
    print(json.dumps(report, indent=2), file=file)


def note(text: str) -> None:
    """One line on standard error, after the data that came before it."""
    sys.stdout.flush()
    print(f"pbstream: {escaped(scrubbed(text))}", file=sys.stderr, flush=True)


def say_unknown(count: int) -> None:
    if count:
        note(f"{counted(count, 'record')} dropped as unknown: --where needed a missing value")


def screen_width() -> int:
    return max(shutil.get_terminal_size().columns, 20) if sys.stdout.isatty() else UNBOUNDED


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def cut(text: str, width: int) -> str:
    if width_of(text) <= width:
        return text
    from rich.cells import set_cell_size

    return set_cell_size(text, max(width - 1, 0)) + "…"


def cut_middle(text: str, width: int) -> str:
    """Shorten in the middle, since the end of a path matters most."""
    if width_of(text) <= width:
        return text
    return cut(cut(text, width // 3 + 1) + text[len(text) - (width - width // 3 - 1) :], width)


def shared_out(wanted: Sequence[int], least: Sequence[int], room: int) -> list[int] | None:
    """Column widths that fit in `room`: the widest give way first. None if `least` is too much."""
    room -= GAP * (len(wanted) - 1)
    if sum(wanted) <= room:
        return list(wanted)
    for cap in range(room, -1, -1):
        widths = [min(want, max(cap, low)) for want, low in zip(wanted, least, strict=True)]
        if sum(widths) <= room:
            return widths
    return None


def grid(
    rows: Sequence[Sequence[Cell]], widths: Sequence[int], right: Collection[int] = ()
) -> Iterator[str]:
    """Lines of aligned cells, already escaped and cut. `right` are columns of numbers."""
    for row in rows:
        pieces = []
        for column, (cell, width) in enumerate(zip(row, widths, strict=True)):
            padding = " " * (min(width, WIDEST_PADDING) - width_of(cell.text))
            text = styled(cell.text, cell.style)
            pieces.append(padding + text if column in right else text + padding)
        yield (" " * GAP).join(pieces).rstrip(" ")
