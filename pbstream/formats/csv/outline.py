"""One look through a source's CSV files, so that a column has one type in all, and they split."""

from __future__ import annotations

from array import array
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from pbstream.core.errors import RecordError
from pbstream.formats.base import Split
from pbstream.formats.csv.kinds import ANYTHING, Kind, narrowed
from pbstream.formats.csv.rows import Header, Rows
from pbstream.formats.opening import Reading
from pbstream.formats.options import ReadOptions
from pbstream.storage.inputs import Input, map_inputs

USUAL_DELIMITERS = {"csv": ",", "tsv": "\t"}


class Outline(NamedTuple):
    """The kind of each column, and the offset and first row of each piece, with the ends last."""

    kinds: dict[str, Kind]
    offsets: array[int]
    rows: array[int]
    is_sound: bool = True

    def __hash__(self) -> int:
        """Inputs, which hold it, are keys of dicts."""
        return self.offsets[-1]

    @classmethod
    def of(cls, rows: Rows, header: Header) -> Outline:
        # With commas between cells, one inside a number could as well stand for thousands.
        first = ANYTHING if header.delimiter == ";" else ~Kind.COMMA_FLOAT
        kinds = dict.fromkeys(filter(None, header.names), first)
        outline = cls(kinds, array("q", [header.end]), array("q", [0]))
        try:
            for piece in rows.pieces(header, header.end) if header.names else ():
                for name, column in zip(header.names, piece.batch.columns, strict=True):
                    if name:
                        kinds[name] = narrowed(kinds[name], column)
                outline.offsets.append(piece.end)
                outline.rows.append(outline.rows[-1] + piece.rows)
        except RecordError:  # reading reports it, after the rows before it
            return outline._replace(is_sound=False)
        return outline


class Outlines:
    """Those of files that are read together, found when the first is needed."""

    def __init__(self, inputs: list[Input]) -> None:
        self._inputs = inputs

    @cached_property
    def all(self) -> list[Outline | None]:
        found = map_inputs(_outline_of, self._inputs)
        kinds: dict[str, Kind] = {}
        for outline in filter(None, found):
            for name, kind in outline.kinds.items():
                kinds[name] = kinds.get(name, ANYTHING) & kind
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
