"""One look through a source's CSV files, so that a column has one type in all, and they split."""

from __future__ import annotations

from array import array
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pbstream.core.errors import RecordError, TruncatedError
from pbstream.formats.base import Split
from pbstream.formats.csv import edges
from pbstream.formats.csv.edges import Row
from pbstream.formats.csv.kinds import ANYTHING, TEXT, Kind, converted, holds_numbers, narrowed
from pbstream.formats.csv.rows import HEADER_AGAIN, Header, Piece, Rows
from pbstream.formats.opening import Reading
from pbstream.formats.options import ReadOptions
from pbstream.storage.inputs import Input, map_inputs

USUAL_DELIMITERS = {"csv": ",", "tsv": "\t"}
REPEATED = "is numbers, but for its own name in a row: if files were joined, remove that header"
# Only a program that quotes writes such a cell.
DOUBLED = r'^"[^"]*(""[^"]*)+"$'


class Outline(NamedTuple):
    """The kind of each column, and the offset and first row of each piece, with the ends last.

    Attributes:
        doubts: For a column that only a note, units or a header makes text, what to say of it.
        totals: The number of the row of totals, if there is one. It has no say in `kinds`.
    """

    kinds: dict[str, Kind]
    offsets: array[int]
    rows: array[int]
    doubts: dict[str, str]
    is_quoted: bool
    is_sound: bool = True
    totals: int | None = None

    def __hash__(self) -> int:
        """Inputs, which hold it, are keys of dicts."""
        return self.offsets[-1]

    @classmethod
    def of(cls, rows: Rows, header: Header) -> Outline:
        """Survey a file. In TSV, quotes are taken as text if the file makes sense only that way."""
        survey = _Survey(rows, header)
        if header.may_be_unquoted and (survey.fault or survey.has_quoted_tabs):
            literal = _Survey(rows, header._replace(is_quoted=False))
            is_cut = isinstance(survey.fault, TruncatedError) and not rows.ends_with_a_line_break()
            is_cut = is_cut and literal.rows[-1] == survey.rows[-1] + 1
            if not (literal.fault or literal.is_ragged or literal.has_doubled_quotes or is_cut):
                survey = literal
        return survey.outline()


class _Survey:
    """One pass. The first and the last row are kept out of `kinds`, to be judged by the others."""

    def __init__(self, rows: Rows, header: Header) -> None:
        self._file, self._header = rows, header
        # With commas between cells, one inside a number could as well stand for thousands.
        anything = ANYTHING if header.delimiter == ";" else ~(Kind.COMMA_FLOAT | Kind.GROUPED)
        self._kinds = dict.fromkeys(filter(None, header.names), anything)
        self._first: Row = {}
        self._last: Row = {}
        self._last_number = 0
        self._repeated: set[str] = set()  # columns with their own name among numbers
        self._offsets, self.rows = array("q", [header.end]), array("q", [0])
        self.fault: RecordError | None = None
        self.is_ragged = self.has_quoted_tabs = self.has_doubled_quotes = False
        try:
            for piece in rows.pieces(header, header.end) if header.names else ():
                self._add(piece)
        except RecordError as fault:  # reading reports it, after the rows before it
            self.fault = fault

    def outline(self) -> Outline:
        inner, totals, found = self._kinds | dict.fromkeys(self._repeated, TEXT), None, {}
        above = _narrowed(inner, self._first)
        # A few rows say too little about what belongs in a column.
        if self._last and self._last_number >= 2 and not self.fault:
            if edges.is_totals(self._last, above, lambda: self._sums(above)):
                totals, self._last = self._last_number, {}
            found = edges.doubts(self._last, inner, "the last row: if that is a note, remove it")
            found |= edges.doubts(self._first, inner, "the first row: if that has units, remove it")
        but_for_names = _narrowed(_narrowed(self._kinds, self._first), self._last)
        found |= {name: REPEATED for name in self._repeated if holds_numbers(but_for_names[name])}
        kinds = _narrowed(above, self._last)
        is_quoted, is_sound = self._header.is_quoted, not self.fault
        return Outline(kinds, self._offsets, self.rows, found, is_quoted, is_sound, totals)

    def _add(self, piece: Piece) -> None:
        batch = piece.batch
        if len(batch) and not self._first:
            self._first, batch = self._named(batch.slice(0, 1)), batch.slice(1)
        if len(batch):
            self._narrow(self._last)
            self._narrow(self._named(batch.slice(0, len(batch) - 1)))
            self._last = self._named(batch.slice(len(batch) - 1))
            last = next(row for row in reversed(range(piece.rows)) if row not in piece.faults)
            self._last_number = self.rows[-1] + last
        self.is_ragged |= any(reason != HEADER_AGAIN for reason in piece.faults.values())
        if self._header.may_be_unquoted and not self.has_quoted_tabs:
            tabs = (pc.match_substring(column, "\t") for column in piece.batch.columns)
            self.has_quoted_tabs = any(found.true_count for found in tabs)
        if not (self._header.is_quoted or self.has_doubled_quotes):
            cells = (pc.match_substring_regex(column, DOUBLED) for column in piece.batch.columns)
            self.has_doubled_quotes = any(found.true_count for found in cells)
        self._offsets.append(piece.end)
        self.rows.append(self.rows[-1] + piece.rows)

    def _narrow(self, columns: Row) -> None:
        for name, column in columns.items():
            before = self._kinds[name]
            self._kinds[name] = narrowed(before, column)
            if before and not self._kinds[name]:
                others = column.filter(pc.not_equal(pc.utf8_trim(column, "\ufeff "), name))
                if kind := narrowed(before, others):
                    self._kinds[name] = kind
                    self._repeated.add(name)

    def _named(self, batch: pa.RecordBatch) -> Row:
        return {name: batch[at] for at, name in enumerate(self._header.names) if name}

    def _sums(self, kinds: dict[str, Kind]) -> dict[str, float]:
        """The sum of each column of numbers, less its last row. This reads the file again."""
        sums, row = {name: 0.0 for name, kind in kinds.items() if holds_numbers(kind)}, 0
        for piece in self._file.pieces(self._header, self._header.end):
            has_last = row <= self._last_number < row + piece.rows
            columns = self._named(piece.batch.slice(0, len(piece.batch) - has_last))
            for name in sums:
                numbers = converted(columns[name], kinds[name]).cast(pa.float64(), safe=False)
                sums[name] += pc.sum(numbers, min_count=0).as_py()
            row += piece.rows
        return sums


def _narrowed(kinds: dict[str, Kind], columns: Row) -> dict[str, Kind]:
    return kinds | {name: narrowed(kinds[name], column) for name, column in columns.items()}


class Outlines:
    """The outlines of files that are read together, found when the first is needed."""

    def __init__(self, inputs: list[Input]) -> None:
        self._inputs = inputs

    @cached_property
    def all(self) -> list[Outline | None]:
        found = map_inputs(_outline_of, self._inputs)
        kinds: dict[str, Kind] = {}
        texts: set[str] = set()
        for outline in filter(None, found):
            for name, kind in outline.kinds.items():
                kinds[name] = kinds.get(name, ANYTHING) & kind
                if not kind and name not in outline.doubts:
                    texts.add(name)
        for outline in filter(None, found):
            for name in texts:
                outline.doubts.pop(name, None)
        return [outline and outline._replace(kinds=kinds) for outline in found]


class Noted(NamedTuple):
    """An input's notes. They pickle as the outline itself, so that no worker looks again."""

    outlines: Outlines
    number: int

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        outline = self.outlines.all[self.number]
        return (Outline, tuple(outline)) if outline else (tuple, ())


def noted_outline(input: Input) -> Outline | None:
    notes = input.notes
    outline = notes.outlines.all[notes.number] if isinstance(notes, Noted) else notes
    return outline if isinstance(outline, Outline) else None


def _outline_of(input: Input) -> Outline | None:
    options = ReadOptions()
    with Reading(Split(input), options) as reading, suppress(RecordError):
        if usual := USUAL_DELIMITERS.get((reading.layout and reading.layout.framing) or ""):
            rows = Rows(reading.seekable_file(), input.name, options.max_record_size)
            return Outline.of(rows, rows.header(usual))
    return None
