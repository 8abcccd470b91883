"""The error for a value that a field cannot hold."""

import reprlib
from typing import Self

from pbstream.core.errors import Error

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 80
_short.maxlevel = 2


class MisfitError(Error, ValueError):
    """A value does not fit. Each enclosing field adds its name through `within`."""

    path: tuple[str, ...] = ()

    def within(self, name: object) -> Self:
        self.wording = f"{name}{'.' if self.path else ': '}{self.wording}"
        self.path = (str(name), *self.path)
        return self

    def __str__(self) -> str:
        return self.describe(str)


def shown(value: object) -> str:
    """A value, cut short for a message."""
    if isinstance(value, int) and value.bit_length() > 128:  # `repr` refuses very long ones
        return f"a {value.bit_length()}-bit number"
    return _short.repr(value)
