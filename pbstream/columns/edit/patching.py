"""Show a function some fields of each record, and put what it returns back among the rest."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from google.protobuf.message import Message

from pbstream.columns.edit.cutting import Cut
from pbstream.columns.edit.naming import CONTEXT, LISTS, Key, keys_of
from pbstream.columns.edit.projection import Projection
from pbstream.columns.edit.replacing import Replacer
from pbstream.columns.paths import Paths, field_paths
from pbstream.core.block import Block, without_faults
from pbstream.core.errors import Error, RecordError, Report, option
from pbstream.messages.descriptors import (
    FEATURE_LISTS,
    AnyDescriptor,
    fields_of,
    is_repeated,
)
from pbstream.messages.parsing import parser_for
from pbstream.messages.records_kernel import Records


class Patcher(Replacer):
    """A result replaces every field that was shown, and any other that it has.

    Attributes:
        shown: Cuts records down to `columns`.
    """

    step = "map"

    def __init__(
        self,
        message_type: type[Message],
        columns: list[str],
        optional: Iterable[str],
        allow_partial: bool,
    ) -> None:
        super().__init__(message_type, columns, allow_partial)
        self._columns = columns
        _refuse_repeated_parts(self._descriptor, self._shown)
        self.shown = Projection(
            message_type, select=columns, optional=set(optional), allow_partial=True
        )
        self._without = lru_cache(maxsize=256)(self._new_cut)

    def patch(self, originals: Block, results: Block, report: Report) -> Block:
        """Each original with its row of `results`."""
        additions, faults, _ = self._without(()).apply(results)
        if faults:
            results = Block.of(
                [b"" if row in faults else results.payload(row) for row in range(len(results))]
            )
        groups: dict[tuple[Any, ...], array[int]] = {}
        for row, added in self._names_in(additions, faults):
            groups.setdefault(added, array("q")).append(row)
        if len(groups) > 1:
            payloads = [b""] * len(originals)
            for added, rows in groups.items():
                kept = self._without(added).apply(originals.take(rows)).block.payloads()
                for row, payload in zip(rows, kept, strict=True):
                    payloads[row] = payload
            rest = Block.of(payloads, originals.origin)
        else:
            rest = self._without(next(iter(groups), ())).apply(originals).block
        patched, incomplete = self._joined(rest, results, self._shown)
        return without_faults(patched, originals, incomplete | faults, report)

    def _names_in(self, additions: Block, faults: dict[int, str]) -> Iterator[tuple[int, Any]]:
        """Each row, and the names it has beyond `columns`. No rows at all if none has any.

        A row that does not parse is put in `faults`.
        """

        def fail(error: RecordError, payload: bytes | None) -> None:
            faults[records.row] = f"in what {option('map')} returned, {error.wording}"

        emptied = additions.data.replace(b"\x0a\x00", b"").replace(b"\x12\x00", b"")
        # An Example with nothing added still has its empty maps.
        if not (emptied if self._has_features else additions.data):
            return
        records = Records(additions, parser_for(self._type, True, self._has_features), fail)
        for found in records:
            if not self._has_features:
                yield records.row, tuple(_set_paths(found, self._shown))
            elif self._sequences:
                yield records.row, (tuple(found["context"]), tuple(found[FEATURE_LISTS]))
            else:
                yield records.row, (tuple(found), ())

    def _new_cut(self, added: tuple[Any, ...]) -> Cut:
        if not self._has_features:
            paths = field_paths(self._descriptor, [*self._columns, *added], "columns")
            return Cut.of_fields(self._type, paths, keep_named=False, allow_partial=True)
        keys = {
            key
            for name in self._columns
            for key in keys_of(name, sequences=self._sequences, prefixes=True)
        }
        for holder, names in zip((CONTEXT, LISTS), added, strict=False):
            keys.update(Key(holder, name) for name in names)
        all_lists = self._sequences and FEATURE_LISTS in self._columns
        return Cut.of_features(self._type, {key: [] for key in keys}, False, all_lists)


def _set_paths(message: Any, shown: Paths) -> Iterator[str]:
    for field, value in message.ListFields():
        name = f"[{field.full_name}]" if field.is_extension else field.name
        if inside := shown.get(name):
            yield from (f"{name}.{path}" for path in _set_paths(value, inside))
        else:
            yield name


def _refuse_repeated_parts(descriptor: AnyDescriptor, paths: Paths) -> None:
    for name, inside in paths.items():
        if inside:
            field = fields_of(descriptor)[name]
            if is_repeated(field):
                raise Error(
                    f"{option('columns')} names part of each element of {name!r}, which could not "
                    "be put back: name the whole of that field"
                )
            _refuse_repeated_parts(field.message_type, inside)
