"""Which features or fields are used, so that a format that stores them apart can skip the rest."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple


class Needs(NamedTuple):
    """By default, everything. Names are spelt as in `select`.

    Attributes:
        selected: If not None, the only names that are used.
        dropped: Names that are not used, though it is checked that they occur.
        also: Names that are used in any case, such as those of `where`.
    """

    selected: tuple[str, ...] | None = None
    dropped: tuple[str, ...] = ()
    also: tuple[str, ...] = ()

    @classmethod
    def of(cls, select: Iterable[str] | None, drop: Iterable[str] | None = None) -> Needs:
        return cls(None if select is None else tuple(select), tuple(drop or ()))

    def plus(self, names: Iterable[str]) -> Needs:
        return self._replace(also=(*self.also, *names))

    @property
    def is_everything(self) -> bool:
        return self.selected is None and not self.dropped

    @property
    def is_nothing(self) -> bool:
        return self.selected == () and not self.also

    def uses(self, column: str) -> bool:
        """Whether any of a top-level column is used."""
        if _reaches(self.also, column):
            return True
        return not self.drops(column) and (self.selected is None or _reaches(self.selected, column))

    def drops(self, column: str) -> bool:
        return any(_means(name, column) for name in self.dropped)


EVERYTHING, NOTHING = Needs(), Needs(selected=())


def _means(name: str, column: str) -> bool:
    return name == column or (name.endswith("/*") and column.startswith(name[:-1]))


def _reaches(names: tuple[str, ...], column: str) -> bool:
    return any(_means(name, column) or name.startswith(f"{column}.") for name in names)
