"""The error for a value that a field cannot hold."""

import reprlib
from typing import Self

from pbstream.errors import Error

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 80
_short.maxlevel = 2


class MisfitError(Error, ValueError):
    """A value does not fit. The path to it is added on the way out of the walk."""

    path: tuple[str, ...] = ()

    def within(self, name: object) -> Self:
        self.path = (str(name), *self.path)
        return self

    def __str__(self) -> str:
        return f"{'.'.join(self.path)}: {self.args[0]}" if self.path else str(self.args[0])


def shown(value: object) -> str:
    """A value, cut short for a message."""
    if isinstance(value, int) and value.bit_length() > 128:  # `repr` refuses very long ones
        return f"a {value.bit_length()}-bit number"
    return _short.repr(value)
