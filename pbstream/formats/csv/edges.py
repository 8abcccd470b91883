"""Rows that people add around the data: totals or a note below it, and units above it."""

from __future__ import annotations

import math
import re
from collections.abc import Callable

import pyarrow as pa

from pbstream.formats.csv.kinds import ANYTHING, Kind, converted, holds_numbers, narrowed, trimmed

Row = dict[str, pa.Array]
"""One cell for each named column."""

TOTALS_LABEL = re.compile(r"(?i)(grand |sub-?)?(totals?|sum):?")
CODE = re.compile(r"[-+]?\d")  # such as 007 or 0x10, which is text among numbers by right


def is_totals(row: Row, kinds: dict[str, Kind], sums: Callable[[], dict[str, float]]) -> bool:
    """Whether a row has two of: a label such as Total, a first word below numbers, and the sums.

    Args:
        kinds, sums: Each column's kind and sum over the rows above.
    """
    first = next((name for name, cell in row.items() if _text(cell)), None)
    if first is None:
        return False
    is_labelled = bool(TOTALS_LABEL.fullmatch(_text(row[first])))
    is_word = first in _words_among_numbers(row, kinds)
    if is_labelled == is_word:
        return is_labelled
    are_sums = [
        math.isclose(stated, total, rel_tol=1e-6)
        for name, total in sums().items()
        if holds_numbers(kind := narrowed(kinds[name], row[name]))
        if (stated := converted(row[name], kind)[0].as_py())
    ]
    return bool(are_sums) and all(are_sums)


def doubts(row: Row, kinds: dict[str, Kind], remark: str) -> dict[str, str]:
    """What to say of each column of numbers that a row with no number in it would make text."""
    if any(holds_numbers(narrowed(ANYTHING, cell)) for cell in row.values()):
        return {}
    return {
        name: f"is numbers, but for {_text(row[name])!r:.60} in {remark}"
        for name in _words_among_numbers(row, kinds)
    }


def _words_among_numbers(row: Row, kinds: dict[str, Kind]) -> list[str]:
    return [
        name
        for name, cell in row.items()
        if holds_numbers(kinds[name])
        and not narrowed(kinds[name], cell)
        and not CODE.match(_text(cell))
    ]


def _text(cell: pa.Array) -> str:
    return trimmed(cell)[0].as_py() or ""
