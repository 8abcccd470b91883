"""Records as a table: a row each if their fields fit across the screen, or else a column each."""

from typing import Any, NamedTuple

from google.protobuf.message import Message

from pbstream.cli.terminal import (
    GAP,
    UNBOUNDED,
    Cell,
    cut_middle,
    escaped,
    grid,
    out,
    shared_out,
    styled,
    width_of,
)
from pbstream.cli.values import fields_of, is_number, shown, with_names
from pbstream.core.block import Block

PAGE = 50  # records that are laid out together
MOST_COLUMNS = 100  # where the width sets no limit
NARROWEST = 22  # a value that needs more is cut no shorter than this


class _Record(NamedTuple):
    """`texts` are its values as they would be shown with the whole screen to themselves."""

    label: str
    fields: dict[str, Any]
    texts: dict[str, str]


class Table:
    """Prints records as they come. A heading is repeated only when the columns change."""

    def __init__(
        self,
        message_type: type[Message] | None,
        width: int,
        names_files: bool,
        class_names: dict[str, list[str]] | None = None,
    ) -> None:
        self._class_names = class_names or {}
        self._type = message_type
        self._width = width
        self._names_files = names_files
        self._path: str | None = None
        self._columns: dict[str, int] = {}
        self._label_width = 0
        self._has_printed = False

    def show(self, block: Block) -> None:
        if self._names_files and (path := block.position(0).path) != self._path:
            self._path, self._columns = path, {}
            self._separate()
            out(styled(f"==> {escaped(path)} <==", "heading"))
            self._has_printed = False
        for start in range(0, len(block), PAGE):
            page = [self._record(block, row) for row in range(start, len(block))[:PAGE]]
            if not (self._columns and self._as_rows(page)):
                self._columns = {}
                if not self._as_rows(page):
                    self._as_columns(page)

    def _record(self, block: Block, row: int) -> _Record:
        _, index, offset = block.position(row)
        found = fields_of(block.payload(row), self._type, self._width == UNBOUNDED)
        for name in self._class_names.keys() & found.keys():
            found[name] = with_names(found[name], self._class_names[name])
        fields = {escaped(name.replace("\\", "\\\\")): value for name, value in found.items()}
        texts = {name: shown(value, self._width) for name, value in fields.items()}
        # After a damaged stretch the index is unknown, so the offset is shown.
        return _Record(f"@{offset}" if index is None else str(index), fields, texts)

    def _separate(self) -> None:
        if self._has_printed:
            out()
        self._has_printed = True

    def _as_rows(self, page: list[_Record]) -> bool:
        wanted: dict[str, int] = dict(self._columns)
        for record in page:
            for name, text in record.texts.items():
                wanted[name] = max(wanted.get(name, width_of(name)), width_of(text))
        label_width = max(self._label_width, *(len(record.label) for record in page))
        least = [max(width_of(name), NARROWEST) for name in wanted]
        widths = shared_out(list(wanted.values()), least, self._width - label_width - GAP)
        if widths is None or len(widths) > MOST_COLUMNS:
            return False
        columns = dict(zip(wanted, widths, strict=True))
        rows = [[Cell(record.label, "faint"), *_cells(record, columns)] for record in page]
        if not columns or (columns, label_width) != (self._columns, self._label_width):
            self._separate()
            rows.insert(0, [Cell("#", "faint"), *(Cell(name, "name") for name in columns)])
        self._columns, self._label_width = columns, label_width
        numbers = [
            at
            for at, name in enumerate(columns, 1)
            if all(is_number(record.fields.get(name, 0)) for record in page)
        ]
        for line in grid(rows, [label_width, *widths], {0, *numbers}):
            out(line)
        return True

    def _as_columns(self, page: list[_Record]) -> None:
        while page:
            count = 1
            most = 1 if self._width == UNBOUNDED else len(page)
            while count < most and self._layout(page[: count + 1]):
                count += 1
            group, page = page[:count], page[count:]
            names, widths = self._layout(group) or self._alone(group[0])
            rows = [[Cell("#", "faint"), *(Cell(record.label, "heading") for record in group)]]
            for name in names:
                cells = [
                    cell
                    for record, width in zip(group, widths[1:], strict=True)
                    for cell in _cells(record, {name: width})
                ]
                rows.append([Cell(cut_middle(name, widths[0]), "name"), *cells])
            self._separate()
            for line in grid(rows, widths):
                out(line)

    def _layout(self, group: list[_Record]) -> tuple[list[str], list[int]] | None:
        """The names and the columns' widths, if these records go well side by side."""
        names = list(dict.fromkeys(name for record in group for name in record.fields))
        if not names or 4 * sum(len(each.fields) for each in group) < 3 * len(names) * len(group):
            return None  # they have too little in common
        names.sort(key=lambda name: name == "…")
        name_width = max(map(width_of, names))
        wanted = [max(map(width_of, [each.label, *each.texts.values()])) for each in group]
        least = [self._width // 2] + [NARROWEST] * len(group)
        widths = shared_out([name_width, *wanted], least, self._width)
        return (names, widths) if widths else None

    def _alone(self, record: _Record) -> tuple[list[str], list[int]]:
        longest = max(map(width_of, record.fields), default=1)
        name_width = min(longest, max(self._width - NARROWEST - GAP, self._width // 2))
        return list(record.fields), [name_width, self._width - name_width - GAP]


def _cells(record: _Record, widths: dict[str, int]) -> list[Cell]:
    def cell(name: str, width: int) -> Cell:
        if name not in record.fields:
            return Cell("-", "faint")
        text = record.texts[name]
        return Cell(text if width_of(text) <= width else shown(record.fields[name], width))

    return [cell(name, width) for name, width in widths.items()]
