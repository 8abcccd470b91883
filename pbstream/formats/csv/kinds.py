"""What a column of text holds. It is numbers only if every cell is written as a number is."""

from __future__ import annotations

import enum

import pyarrow as pa
import pyarrow.compute as pc

from pbstream.columns.encode.casting import FLOAT64_WHOLE

MISSING = pa.array(["", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None"])


class Kind(enum.Flag):
    """What all the cells so far could be. With none left, they are text."""

    NOTHING = enum.auto()
    INTEGER = enum.auto()
    FLOAT = enum.auto()
    COMMA_FLOAT = enum.auto()
    FORMATTED = enum.auto()  # numbers as a spreadsheet shows them, which differs by country
    GROUPED = enum.auto()  # whole numbers, if the point in 1.234 stands for thousands
    BOOLEAN = enum.auto()
    ZONED_TIME = enum.auto()


TEXT, ANYTHING = Kind(0), ~Kind(0)
# The whole numbers below 2**63. One of 19 digits starts as that does, and then has a lower digit.
_WHOLE = r"0|[1-9]\d{0,17}|" + "|".join(
    rf"{str(2**63)[:at]}[{int(not at)}-{int(digit) - 1}]\d{{{18 - at}}}"
    for at, digit in enumerate(str(2**63))
    if digit != "0"
)
_FLOAT = rf"(?i)^-?((({_WHOLE})(%s\d*)?|%s\d+)(e[+-]?\d+)?|nan|inf|infinity)$"
FORMATTED = (
    r"^([-(\x{2212}]?\d{1,3}([,.' \x{a0}\x{202f}]\d{3})+([.,]\d+)?[-)]?"  # 1,234.5
    r"|[(\x{2212}]\d+([.,]\d+)?\)?|\d+([.,]\d+)?-|-?\d+,\d+"  # (3), 3- and 1,5
    r"|-?[\x{ff10}-\x{ff19}]+([.\x{ff0e}][\x{ff10}-\x{ff19}]+)?"  # full-width digits
    r"|#(DIV/0|VALUE|REF|NUM|NAME)[!?])$"
)
_PATTERNS = {
    Kind.FLOAT: _FLOAT % (r"\.", r"\."),
    Kind.COMMA_FLOAT: _FLOAT % (",", ","),
    Kind.FORMATTED: _FLOAT % (r"\.", r"\.") + "|" + FORMATTED,
    Kind.GROUPED: r"^(0|-?[1-9](\d{0,17}|\d{0,2}\.\d{3}))$",
    Kind.BOOLEAN: r"(?i)^(true|false)$",
    Kind.ZONED_TIME: r"^\d{4}-\d\d-\d\d[T ][\d:.]+(Z|[+-]\d\d(:?\d\d)?)$",
}


def trimmed(column: pa.Array) -> pa.Array:
    """Without the spaces around each cell, and with a null for each word that means none."""
    column = pc.ascii_trim_whitespace(column)
    return pc.if_else(pc.is_in(column, MISSING), None, column)


def narrowed(kind: Kind, column: pa.Array) -> Kind:
    """What is left of `kind` after these cells."""
    if not kind or not len(cells := trimmed(column).drop_null()):
        return kind
    if Kind.INTEGER in kind and _are_integers(cells):
        return kind & (Kind.INTEGER | Kind.FLOAT | Kind.COMMA_FLOAT | Kind.FORMATTED | Kind.GROUPED)
    left = TEXT
    for each, pattern in _PATTERNS.items():
        if each in kind and (
            (each is Kind.FORMATTED and Kind.FLOAT in left)
            or all(
                pc.match_substring_regex(some, pattern).false_count == 0
                for some in (cells[:8], cells)
            )
        ):
            left |= each
    return left


def holds_numbers(kind: Kind) -> bool:
    return Kind.NOTHING not in kind and bool(kind & (Kind.FLOAT | Kind.COMMA_FLOAT))


def holds_floats(kind: Kind) -> bool:
    return holds_numbers(kind) and Kind.INTEGER not in kind


def converted(column: pa.Array, kind: Kind) -> pa.Array:
    """The cells as the simplest type that they all fit."""
    if Kind.NOTHING in kind or kind in (TEXT, Kind.ZONED_TIME, Kind.FORMATTED):
        return column
    if Kind.INTEGER in kind:
        return trimmed(column).cast(pa.int64())
    if Kind.BOOLEAN in kind:
        return pc.equal(pc.ascii_lower(trimmed(column)), "true")
    return with_points(column, kind).cast(pa.float64())


def with_points(column: pa.Array, kind: Kind) -> pa.Array:
    """A column of floats as text that Arrow parses."""
    cells = trimmed(column)
    return cells if Kind.FLOAT in kind else pc.replace_substring(cells, ",", ".")


def as_integers(floats: pa.Array) -> pa.Array:
    """The text of floats, with each whole number as its digits alone. None is rounded."""
    numbers = floats.cast(pa.float64())
    is_small = pc.less(pc.abs(numbers), float(FLOAT64_WHOLE))
    is_whole = pc.and_(is_small, pc.equal(numbers, pc.floor(numbers)))
    small = pc.if_else(is_whole, numbers, None).cast(pa.int64()).cast(pa.string())
    return pc.coalesce(small, pc.replace_substring_regex(floats, r"\.0*$", ""))


def _are_integers(cells: pa.Array) -> bool:
    """Arrow would also take `007` and `0x10`, which do not come back as they were."""
    try:
        return bool(cells.cast(pa.int64()).cast(pa.string()).equals(cells))
    except pa.ArrowInvalid:
        return False
