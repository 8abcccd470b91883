"""The header and the rows of a CSV file, as text, in pieces that each parse alone."""

from __future__ import annotations

import csv
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from pbstream.core.errors import CorruptError, TooLargeError, TruncatedError, option
from pbstream.formats.foreign_formats import UTF8_MARK

PIECE_SIZE = 1 << 20
SNIFFED_LINES = 20
DELIMITERS = ",;\t|"
EXCEL_HINT = re.compile(rb"sep=([,;\t|])(?:\r\n?|\n)")
NUMBER = re.compile(r"-?\d+(\.\d+)?")
QUOTED = rb'"(?:[^"]++|"")*+"'
NO_QUOTING = re.compile(rb".*", re.DOTALL)
STRAY_QUOTE = (
    "a cell starts with a quote that does not close at its end: put the whole cell in quotes, and "
    "double those inside it"
)
HEADER_AGAIN = (
    "the row repeats the header, as where files are joined: remove it, or pass over it with "
    + option("on_error", "skip")
)


class Header(NamedTuple):
    """`names` has an empty one for a column without any. The rows start at the offset `end`."""

    names: list[str]
    delimiter: str
    end: int
    is_spaced: bool = False  # whether a space follows each delimiter
    is_quoted: bool = True  # otherwise a quote is text like any other
    may_be_unquoted: bool = False


class Piece(NamedTuple):
    """Whole rows, stored up to the offset `end`. `faults` says why some are not in `batch`."""

    end: int
    batch: pa.RecordBatch
    faults: dict[int, str]

    @property
    def rows(self) -> int:
        return int(self.batch.num_rows) + len(self.faults)


class Rows:
    """One open file. `most` bounds the bytes of a row."""

    def __init__(self, file: BinaryIO, name: str, most: int) -> None:
        self._file, self._name, self._most = file, name, most

    def header(self, usual_delimiter: str) -> Header:
        self._file.seek(0)
        head = self._file.read(PIECE_SIZE)
        start = len(head) - len(head.removeprefix(UTF8_MARK).lstrip(b"\r\n"))
        if hint := EXCEL_HINT.match(head, start):
            start, delimiter = hint.end(), hint[1].decode()
        else:
            delimiter = _delimiter_of(head[start:], usual_delimiter)
        line = _quoting(delimiter, stops=rb"\r\n").match(head[start:])
        assert line is not None
        if (end := start + line.end()) == PIECE_SIZE:
            raise CorruptError(f"the header is longer than {PIECE_SIZE} bytes", self._name)
        if head.startswith(b'"', end) and delimiter == "\t":
            first = head[start:].splitlines()[0]
            names = [cell.strip() for cell in self._text(first, start).split(delimiter)]
            self._check(names)
            return Header(names, delimiter, start + len(first), is_quoted=False)
        if head.startswith(b'"', end):
            raise CorruptError(f"in the header, {STRAY_QUOTE}", self._name)
        text = self._text(line[0], start)
        try:
            cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
        except csv.Error as error:
            raise CorruptError(f"the header is malformed ({error})", self._name) from None
        names = [cell.strip() for cell in cells]
        if len(names) > 1 and not names[0] and all(names[1:]) and "index" not in names:
            names[0] = "index"  # as pandas and R leave it
        self._check(names)
        is_spaced = text.count(delimiter + " ") == len(names) - 1 > 0
        has_quotes = text.startswith('"') or delimiter + '"' in text
        may_be_unquoted = delimiter == "\t" and not has_quotes
        return Header(names, delimiter, end, is_spaced, may_be_unquoted=may_be_unquoted)

    def ends_with_a_line_break(self) -> bool:
        self._file.seek(self._file.seek(0, os.SEEK_END) - 1)
        return self._file.read(1) in b"\r\n"

    def pieces(self, header: Header, start: int) -> Iterator[Piece]:
        """From a row's offset on. Blank rows are no rows."""
        quoting = _quoting(header.delimiter, is_spaced=header.is_spaced)
        quoting = quoting if header.is_quoted else NO_QUOTING
        self._file.seek(start)
        data = b""
        while True:
            more = self._file.read(max(PIECE_SIZE, len(data)))
            data += more
            if not more and data.endswith(b"\0\0"):
                raise TruncatedError("the file ends in zero bytes, as after a crash", self._name)
            cut = _whole_rows(data, quoting, is_last=not more)
            if cut:
                self._text(data[:cut], start)
                start += cut
                yield _without_headers(Piece(start, *_parsed(data[:cut], header)), header)
                data = data[cut:]
            # Arrow would drop such quotes, and join all the rows between them into one cell.
            if (sound := quoting.match(data)) and re.match(QUOTED, data[sound.end() :]):
                raise CorruptError(STRAY_QUOTE, self._name)
            if data and not more:
                raise TruncatedError("the file ends inside a quoted value", self._name)
            if len(data) > max(self._most, PIECE_SIZE):
                limit = option("max_record_size", self._most)
                raise TooLargeError(f"a row is over {limit}, or a quote is not closed", self._name)
            if not more:
                return

    def _text(self, data: bytes, offset: int) -> str:
        try:
            return data.decode()
        except UnicodeDecodeError as error:
            reason = f"byte {offset + error.start} is not UTF-8: save the file as UTF-8"
            raise CorruptError(reason, self._name) from None

    def _check(self, names: list[str]) -> None:
        are_positions = names == [str(number) for number in range(len(names))]
        if all(map(NUMBER.fullmatch, names)) and not are_positions:
            reason = "the first line is numbers, but it must name the columns: add a header"
            raise CorruptError(reason, self._name)
        for name, count in Counter(filter(None, names)).most_common(1):
            if count > 1:
                raise CorruptError(f"{count} columns are named {name!r}: rename one", self._name)


def _delimiter_of(head: bytes, usual: str) -> str:
    """The usual one if the first line has it and no other; otherwise the one that `csv` finds."""
    lines = head[: 1 << 14].decode(errors="replace").splitlines()[:SNIFFED_LINES]
    found = "".join(each for each in DELIMITERS if lines and each in lines[0])
    if len(found) > 1:
        with suppress(csv.Error):
            return csv.Sniffer().sniff("\n".join(lines), found).delimiter
    return found[0] if found and usual not in found else usual


def _quoting(delimiter: str, *, is_spaced: bool = False, stops: bytes = b"") -> re.Pattern[bytes]:
    """Matches up to a quoted value that does not end its cell, or to one of `stops` outside any.

    A quote opens a value only at a cell's start.
    """
    mark = re.escape(delimiter.encode())
    inside = rb"[^%b\r\n]" % mark
    literal = rb'(?<=%b)%b"' % (inside, rb"(?<!%b )" % mark if is_spaced else b"")
    return re.compile(rb'(?:[^"%b]++|%b|%b *+(?!%b))*+' % (stops, literal, QUOTED, inside))


def _unspaced(data: bytes, delimiter: str) -> bytes:
    """Without the space before each quoted value, after which Arrow takes the quotes for text."""
    mark = re.escape(delimiter.encode())
    return re.sub(rb"(?:(?<=%b) |(?<![^%b\r\n]))(%b)" % (mark, mark, QUOTED), rb"\1", data)


def _whole_rows(data: bytes, quoting: re.Pattern[bytes], *, is_last: bool) -> int:
    """The length of the rows that are complete."""

    def line_start(stop: int) -> int:
        return max(data.rfind(b"\n", 0, stop), data.rfind(b"\r", 0, stop)) + 1

    cut = len(data) if is_last else line_start(len(data))
    if b'"' not in data:
        return cut
    while (closed := quoting.match(data, 0, cut)) and closed.end() < cut:
        cut = line_start(closed.end())
    return cut


def _without_headers(piece: Piece, header: Header) -> Piece:
    """With a fault for each row that repeats the header. One name, or numbers, may be values."""
    named = [(at, name) for at, name in enumerate(header.names) if name]
    if len(named) < 2 or all(NUMBER.fullmatch(name) for _, name in named):
        return piece
    found = pa.scalar(True)
    for at, name in named:
        cells = pc.utf8_trim(piece.batch[at], '\ufeff" ').fill_null("")
        spellings = pa.array([name, ""] if (at, name) == (0, "index") else [name])
        found = pc.and_(found, pc.is_in(cells, spellings))
        if not found.true_count:
            return piece
    rows = [row for row in range(piece.rows) if row not in piece.faults]
    faults = piece.faults | {rows[at]: HEADER_AGAIN for at in pc.indices_nonzero(found).to_pylist()}
    return Piece(piece.end, piece.batch.filter(pc.invert(found)), dict(sorted(faults.items())))


def _parsed(data: bytes, header: Header) -> tuple[pa.RecordBatch, dict[int, str]]:
    ragged: list[tuple[int, str | None]] = []
    numbers = [str(number) for number in range(len(header.names))]

    def on_ragged(row: arrow_csv.InvalidRow) -> str:
        reason = f"the row has {row.actual_columns} cells, but the header has {len(numbers)}"
        advice = ": if the first line is a title, remove it" * (len(numbers) == 1)
        is_blank = not row.text.strip(header.delimiter + " \t")
        ragged.append((row.number - 1, None if is_blank else reason + advice))
        return "skip"

    if header.is_spaced and header.is_quoted and b' "' in data:
        data = _unspaced(data, header.delimiter)
    table = arrow_csv.read_csv(
        pa.BufferReader(b"\n" + data + b"\n"),  # after the first byte, no mark is taken away
        arrow_csv.ReadOptions(use_threads=False, block_size=len(data) + 3, column_names=numbers),
        arrow_csv.ParseOptions(
            delimiter=header.delimiter,
            quote_char=header.is_quoted and '"',
            newlines_in_values=True,
            invalid_row_handler=on_ragged,
        ),
        arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(numbers, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            check_utf8=False,
        ),
    )
    batch = pa.record_batch([column.combine_chunks() for column in table.columns], numbers)
    is_kept = None
    if len(numbers) > 1 and all(column.null_count for column in batch.columns):
        is_kept = batch.column(0).is_valid()
        for column in batch.columns[1:]:
            is_kept = pc.or_(is_kept, column.is_valid())
    faults: dict[int, str] = {}
    parsed = kept = 0  # rows of the batch before the ragged one, and those that are not blank
    for skipped, (line, reason) in enumerate(ragged):
        step = line - skipped - parsed
        kept += step if is_kept is None else is_kept.slice(parsed, step).true_count
        parsed += step
        if reason:
            faults[kept + len(faults)] = reason
    return batch if is_kept is None else batch.filter(is_kept), faults
