"""The rows of a CSV file as records."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.message import Message

from pbstream.columns.encode.arrays import Unfit
from pbstream.columns.encode.casting import is_bytes, is_number, parsed_floats, schema_hint
from pbstream.columns.schema import as_schema
from pbstream.core.block import Item
from pbstream.core.errors import CorruptError, DecodeError, Error, RecordError, changed, option
from pbstream.formats.base import Split
from pbstream.formats.csv.kinds import (
    FORMATTED,
    TEXT,
    Kind,
    as_integers,
    converted,
    holds_floats,
    trimmed,
    with_points,
)
from pbstream.formats.csv.outline import USUAL_DELIMITERS, Outline, noted_outline
from pbstream.formats.csv.rows import Header, Piece, Rows
from pbstream.formats.opening import Reading
from pbstream.formats.options import ReadOptions
from pbstream.formats.tables import TableRecords, empty_records, innermost, type_of_text
from pbstream.messages.descriptors import fields_of
from pbstream.messages.parsing import has_features
from pbstream.storage.inputs import Input

Make = Callable[[pa.RecordBatch, int], Iterator[Item]]

NAMELESS = "has values but no name: name it, or if the first line is a title, remove that"
TOTALS = f"the last row holds totals: remove it, or pass over it with {option('on_error', 'skip')}"


def read_rows(reading: Reading, form: str, message_type: type[Message]) -> Iterator[Item]:
    split, options = reading.split, reading.options
    name = split.input.name
    rows = Rows(reading.seekable_file(), name, options.max_record_size)
    header = rows.header(USUAL_DELIMITERS[form])
    if not header.names:
        return
    outline = noted_outline(split.input) or Outline.of(rows, header)
    header = header._replace(is_quoted=outline.is_quoted)
    at = bisect_right(outline.rows, split.start) - 1 if split.start else 0
    offset, row = outline.offsets[at], outline.rows[at]
    make: Make = partial(empty_records, name)
    if not options.needs.is_nothing:
        make = Converter(split.input, header, outline, message_type, options).items
    try:
        for piece in rows.pieces(header, offset):
            if options.meter:
                options.meter(piece.end - offset)
            _refuse_nameless(piece, header)
            if outline.totals is not None and 0 <= outline.totals - row < piece.rows:
                faults = dict(sorted({**piece.faults, outline.totals - row: TOTALS}.items()))
                piece = Piece(piece.end, piece.batch.slice(0, len(piece.batch) - 1), faults)
            yield from _items(piece, row, split, make)
            offset, row = piece.end, row + piece.rows
            if split.stop is not None and row >= split.stop:
                return
    except RecordError as fault:
        fault.path, fault.index = name, row
        raise


class Converter:
    """A column takes its type from `schema`, or from its field, or else from what it holds."""

    def __init__(
        self,
        input: Input,
        header: Header,
        outline: Outline,
        message_type: type[Message],
        options: ReadOptions,
    ) -> None:
        self._name, self._header, self._kinds = input.name, header, outline.kinds
        self._looks, self._doubts = options.looks, outline.doubts
        names = list(filter(None, header.names))
        if not outline.kinds.keys() >= set(names):
            raise changed(input.name)
        fields = {} if has_features(message_type) else fields_of(message_type.DESCRIPTOR)
        casts = {}
        for name in filter(fields.__contains__, names):
            kind = type_of_text(fields[name])
            if kind is not None and pa.types.is_timestamp(kind):
                kind = pa.timestamp("ns", "UTC" if Kind.ZONED_TIME in self._kinds[name] else None)
            if kind is not None and fields[name].enum_type is None:
                casts[name] = pa.field(name, kind)
        self._rounded = set()  # the columns for which `schema` asks for float32
        for field in () if options.schema is None else as_schema(options.schema):
            if innermost(field.type) == pa.float32():
                self._rounded.add(field.name)
            if options.casts_all:
                casts[field.name] = field
            elif field.name in names and not fields:  # it is for the columns that are read back
                casts[field.name] = pa.field(field.name, innermost(field.type))
        self._wanted = {name: innermost(field.type) for name, field in casts.items()}
        options = replace(options, schema=pa.schema(casts.values()), casts_all=True)
        stored = pa.schema(dict.fromkeys(names, pa.string()))
        self._table = TableRecords(input, stored, message_type, options)

    def items(self, batch: pa.RecordBatch, first_row: int) -> Iterator[Item]:
        typed = batch.select([])
        for name in self._table.columns:
            try:
                column = self._typed(name, batch.column(self._header.names.index(name)))
            except pa.ArrowInvalid:  # every cell fitted when the file was outlined
                raise changed(self._name) from None
            typed = typed.append_column(name, column)
        return self._table.items(typed, first_row)

    def _typed(self, name: str, column: pa.Array) -> pa.Array:
        kind, wanted = self._kinds[name], self._wanted.get(name)
        if self._header.is_spaced:
            column = pc.ascii_ltrim_whitespace(column)
            column = pc.if_else(pc.equal(column, ""), None, column)
        if wanted is None and kind is Kind.FORMATTED and not self._looks:
            odd = column.filter(pc.match_substring_regex(column, FORMATTED))
            raise Error(
                f"{self._name}: column {name!r} has numbers as a spreadsheet shows them"
                f"{f', such as {odd[0].as_py()!r}' if len(odd) else ''}: save them unformatted, or "
                f"keep them as text with {schema_hint(name, 'pa.string()')}"
            )
        is_grouped = Kind.GROUPED in kind and Kind.INTEGER not in kind
        if is_grouped and (wanted is None or pa.types.is_integer(wanted)):
            if self._looks and wanted is None:
                return column
            raise Error(
                f"{self._name}: column {name!r} has points that may stand for thousands, as in "
                "1.234: save it unformatted, or read decimals with "
                f"{schema_hint(name, 'pa.float32()')}"
            )
        if wanted is None and name in self._doubts and not self._looks:
            raise Error(
                f"{self._name}: column {name!r} {self._doubts[name]}, or else keep the column as "
                f"text with {schema_hint(name, 'pa.string()')}"
            )
        if holds_floats(kind) and name not in self._rounded:
            if wanted is None:
                return self._floats(name, column)
            if is_number(wanted):  # as text, so that a cell that would change is a fault
                floats = with_points(column, kind)
                return floats if pa.types.is_floating(wanted) else as_integers(floats)
        if wanted is None or is_bytes(wanted):
            return converted(column, kind if wanted is None else TEXT)
        return converted(trimmed(column), kind if is_number(wanted) else TEXT)

    def _floats(self, name: str, column: pa.Array) -> pa.Array:
        try:
            return parsed_floats(with_points(column, self._kinds[name]), pa.float64(), name)
        except Unfit as unfit:
            if self._looks:
                return column
            raise Error(
                f"{self._name}: column {name!r} has decimals, but {unfit.reason}: give its type, "
                f"as in {schema_hint(name, 'pa.int64()')}, or keep it as text with "
                f"{schema_hint(name, 'pa.string()')}"
            ) from None


def _refuse_nameless(piece: Piece, header: Header) -> None:
    for number, column in enumerate(piece.batch.columns):
        if not header.names[number] and column.null_count < len(column):
            raise CorruptError(f"column {number + 1} {NAMELESS}")


def _items(piece: Piece, first_row: int, split: Split, make: Make) -> Iterator[Item]:
    """The records and faults of the piece's rows that lie in the split."""
    start, stop = split.start, split.stop
    low, high = start - first_row, piece.rows if stop is None else min(stop - first_row, piece.rows)
    at = 0
    for passed, fault in enumerate([*piece.faults, piece.rows]):
        if (count := min(fault, high) - max(at, low)) > 0:
            first = max(at, low)
            yield from make(piece.batch.slice(first - passed, count), first_row + first)
        if low <= fault < high:
            yield DecodeError(piece.faults[fault], split.input.name, index=first_row + fault)
        at = fault + 1
