"""From an expression's text to a syntax tree, and errors that point at a place in it."""

import ast
import re
from collections.abc import Iterable
from difflib import get_close_matches

from pbstream.core.errors import Error, label

MAX_LENGTH = 200_000
MAX_DEPTH = 100
_SHOWN = 45  # characters on each side of a fault

_STRING_OR_BREAK = re.compile(
    r"""(?P<string>(?P<quote>'{3}|"{3}|'|")(?:\\.|[^\\])*?(?:(?P=quote)|\\?\Z))|#[^\n]*|\s""",
    re.DOTALL,
)
_PATH = re.compile(rb"[\w\x80-\xff]+(?:[/-][\w\x80-\xff]+)*")
_HABITS = {
    r"===|!==": "write `==` or `!=`",
    r"=[<>]": "write `<=` or `>=`",
    r"(?<![=!<>:])=(?!=)": "write `==` to compare",
    r"<>": "write `!=`",
    r"&&|\b(?:AND|And)\b": "write `and`",
    r"\|\||\b(?:OR|Or)\b": "write `or`",
    r"\b(?i:is\s+not\s+null)\b": "write `is not None`",
    r"\b(?i:is\s+null)\b": "write `is None`",
    r"\b(?i:(?:not\s+)?i?like)\b": 'write `x.startswith("a")`, `x.endswith("a")` or `"a" in x`',
    r"\b(?i:between)\b": "write `1 <= x <= 5`",
    r"!(?!=)|\b(?:NOT|Not)\b": "write `not`",
    r"\b(?:IN|In)\b": "write `in`",
    r"\A\s*(?i:where)\b": "leave out the word `where`",
    r"`": "backticks do not quote a name",
}


def near(name: str, names: Iterable[str]) -> list[str]:
    """The few names that `name` may be a slip for, best first."""
    by_lower = {candidate.lower(): candidate for candidate in names if candidate != name}
    close = get_close_matches(name.lower()[:200], by_lower, n=3, cutoff=0.7)
    close += [lower for lower in by_lower if name.lower() in re.split(r"[\W_]", lower)]
    return [by_lower[lower] for lower in dict.fromkeys(close)][:3]


def suggestion(name: str, names: Iterable[str], plural: str) -> str:
    """The end of a sentence about a name that is not there."""
    names = list(names)
    if close := near(name, names):
        return f"; did you mean {' or '.join(close)}?"
    listed = ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
    return f"; its {plural} are {listed}" if names else ""


def text_of(node: ast.expr) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


class Hashing(str):
    """An expression that was made round `hash(key)`. Its errors are the key's, under `asked_by`."""

    key: str
    asked_by: str


class Source:
    """An expression's text and its tree.

    `naming_hint` tells how to write an awkward name, and errors start with the option `asked_by`.
    """

    def __init__(self, expression: str, naming_hint: str, asked_by: str) -> None:
        self._hashing = expression if isinstance(expression, Hashing) else None
        self.asked_by = asked_by = self._hashing.asked_by if self._hashing else asked_by
        if len(expression) > MAX_LENGTH:
            raise Error(
                f"{label(asked_by)}the expression has {len(expression):,} characters, and the "
                "limit is "
                f"{MAX_LENGTH:,}; pass a function instead"
            )
        # Line breaks and comments may go anywhere, as they could between brackets.
        self.text = _STRING_OR_BREAK.sub(lambda found: found["string"] or " ", expression).strip()
        if not self.text:
            raise Error(f"{label(asked_by)}the expression is empty; write one such as `label < 5`")
        self._naming_hint = naming_hint
        self.tree = self._parse()
        self._utf8 = self.text.encode()
        self._line_starts = [0, *(found.end() for found in re.finditer(rb"\r\n?|\n", self._utf8))]
        self._check_depth()

    def _parse(self) -> ast.expr:
        if bad := re.search("[\0\ud800-\udfff]", self.text):
            raise self._error_at(*bad.span(), r'this is not text; write such bytes as b"\xff"')
        try:
            return ast.parse(self.text, "<where>", "eval").body
        except (RecursionError, MemoryError):
            raise self._too_deep() from None
        except SyntaxError as error:
            raise self._explained(error) from None

    def _explained(self, error: SyntaxError) -> Error:
        if "too many nested" in error.msg:
            return self._too_deep()
        lines_before = self.text.split("\n")[: (error.lineno or 1) - 1]
        at = sum(len(line) + 1 for line in lines_before) + (error.offset or len(self.text) + 1) - 1
        code = _STRING_OR_BREAK.sub(lambda found: found[0][0] * len(found[0]), self.text)
        habits = [
            (found.span(), hint)
            for pattern, hint in _HABITS.items()
            if (found := re.search(pattern, code))
        ]
        if habits:
            span, hint = min(habits, key=lambda habit: habit[0][0])
            naming = f"; {self._naming_hint}" if code[span[0]] == "`" else ""
            return self._error_at(*span, f"the syntax is Python's: {hint}{naming}")
        if at >= len(self.text):
            return self._error_at(len(self.text), len(self.text), "the expression ends too soon")
        awkward = re.match(r"(?:class|from|global|import|pass|return|with|\d+[a-z_])\b", code[at:])
        return self._error_at(at, at, f"{error.msg}; {self._naming_hint}" if awkward else error.msg)

    def _check_depth(self) -> None:
        level: list[ast.AST] = [self.tree]
        for _ in range(MAX_DEPTH):
            level = [child for node in level for child in ast.iter_child_nodes(node)]
        if level:
            raise self._too_deep()

    def _too_deep(self) -> Error:
        return Error(
            f"{label(self.asked_by)}the expression nests more than {MAX_DEPTH} deep; "
            "simplify it, or pass a function instead"
        )

    def _span(self, node: ast.expr) -> tuple[int, int]:
        assert node.end_lineno is not None and node.end_col_offset is not None
        return (
            self._line_starts[node.lineno - 1] + node.col_offset,
            self._line_starts[node.end_lineno - 1] + node.end_col_offset,
        )

    def spelling(self, node: ast.expr) -> str:
        """A node as it was typed. The tree's own names have been through Unicode normalisation."""
        return self._utf8[slice(*self._span(node))].decode()

    def path_around(self, node: ast.expr) -> str | None:
        """Text such as `image/height` or `user-id`, if `node` is a part of it."""
        start, end = self._span(node)
        for found in _PATH.finditer(self._utf8):
            if found.start() <= start and end <= found.end() and found.span() != (start, end):
                return found[0].decode()
        return None

    def quote(self, node: ast.expr) -> str:
        """A node's text, short enough for a message."""
        start, end = self._span(node)
        shown = self._utf8[start : min(end, start + 80)].decode(errors="ignore")
        return shown + ("..." if end - start > 80 else "")

    def error(self, node: ast.expr, problem: str) -> Error:
        start, end = (len(self._utf8[:at].decode()) for at in self._span(node))
        return self._error_at(start, end, problem)

    def _error_at(self, start: int, end: int, problem: str) -> Error:
        text = self._hashing.key if self._hashing else self.text
        if self._hashing:
            call = f"hash({text})"
            at = self.text.rfind(call, 0, start + len(call)) + len("hash(")
            start, end = max(start - at, 0), min(end - at, len(text))
        end = max(start + 1, min(end, start + _SHOWN))
        first, last = max(0, start - _SHOWN), end + _SHOWN
        lead = "..." if first else ""
        line = "".join(c if c.isprintable() else " " for c in text[first:last])
        tail = "..." if last < len(text) else ""
        carets = " " * (len(lead) + start - first) + "^" * (end - start)
        return Error(f"{label(self.asked_by)}{problem}\n  {lead}{line}{tail}\n  {carets}")
