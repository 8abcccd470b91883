"""Uses the earlier pieces of an iterable to tell rows from columns, and integers from floats."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from pbstream.columns.encode.casting import FLOAT64_WHOLE
from pbstream.core.errors import Error
from pbstream.messages.descriptors import AnyDescriptor, fields_of, is_repeated, is_sequence_example

Columns = list[tuple[Any, Any]]

_SCALARS = (int, float, str, bytes, np.generic)


class PieceHistory:
    """Remembers whether the dicts so far held columns, and which columns held integers."""

    def __init__(self, descriptor: AnyDescriptor) -> None:
        self._fields = fields_of(descriptor) if descriptor else {}
        self._has_steps = bool(descriptor and is_sequence_example(descriptor))
        self._are_columns = False
        self._integers: set[Any] = set()

    def settled(self, columns: Columns, is_table: bool) -> Columns:
        """`is_table` says that they are known to be columns, and not the values of one record."""
        if not (is_table or self._are_columns):
            self._refuse_a_row(columns)
        return [(name, self._with_integers(name, values)) for name, values in columns]

    def _refuse_a_row(self, columns: Columns) -> None:
        """A dict of lists can be as good a record as it is a table of several."""
        self._are_columns = not all(
            isinstance(values, list | tuple) and self._fits_one_record(name, values)
            for name, values in columns
        )
        for name, values in () if self._are_columns else columns:
            if len(values) > 1:
                raise Error(
                    f"a dict of lists in an iterable could be one record, whose {name!r} has "
                    f"{len(values)} values, or {len(values)} records. If each dict is a record, "
                    "use write, or pass pyarrow.Table.from_pylist(rows); if it holds columns, "
                    "make it a pyarrow.table(columns)"
                )

    def _fits_one_record(self, name: Any, values: Sequence[Any]) -> bool:
        if field := self._fields.get(name):
            is_flat = all(isinstance(value, (*_SCALARS, Mapping)) for value in values)
            return is_repeated(field) and is_flat
        while values and all(isinstance(value, list | tuple) for value in values):
            if len(set(map(len, values))) > 1 and not self._has_steps:
                return False
            values = list(chain.from_iterable(values))
        return all(isinstance(value, _SCALARS) for value in values)

    def _with_integers(self, name: Any, values: Any) -> Any:
        """pandas makes floats of the integers in each chunk that has a gap in them."""
        if not is_pandas(values, "Series"):
            return values
        if values.dtype.kind in "iu":
            self._integers.add(name)
        elif name in self._integers and values.dtype == np.float64 and values.hasnans:
            known = values.dropna()
            if ((known % 1 == 0) & (known.abs() < FLOAT64_WHOLE)).all():
                return values.astype("Int64")
        return values


def is_pandas(value: Any, kind: str) -> bool:
    return isinstance(value, getattr(sys.modules.get("pandas"), kind, ()))
