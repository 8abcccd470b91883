"""Put new columns into existing records, and copy the rest of each as it is."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from pbstream.columns.edit.cutting import Cut
from pbstream.columns.edit.naming import CONTEXT, LISTS, Key
from pbstream.columns.edit.replacing import Replacer
from pbstream.columns.encode.examples import holds_feature_lists, holds_steps, list_name
from pbstream.columns.paths import Paths
from pbstream.core.block import Block, without_faults
from pbstream.core.errors import Error, Report, option
from pbstream.messages.descriptors import (
    AnyDescriptor,
    fields_of,
    is_repeated,
)
from pbstream.messages.unknown import UnknownFields


class Merger(Replacer):
    """Replaces features or fields with those made by a function that saw only `columns`.

    Where it saw part of a submessage, it replaces only the fields that it returns in it.
    """

    step = "map_batches"

    def __init__(
        self, message_type: type[Any], columns: list[str], drop_unknown: bool, allow_partial: bool
    ) -> None:
        super().__init__(message_type, columns, allow_partial)
        self._unknown = None if drop_unknown or self._has_features else UnknownFields(message_type)

    def changed(self, given: pa.RecordBatch, returned: pa.RecordBatch) -> pa.RecordBatch:
        """`returned` less the fields that came back as they went in, whose bytes can stay."""
        if self._has_features:
            return returned
        before = dict(zip(given.schema.names, given.columns, strict=True))
        after = zip(returned.schema.names, returned.columns, strict=True)
        return returned.select(
            [index for index, (name, new) in enumerate(after) if not _same(before.get(name), new)]
        )

    def merge(self, originals: Block, columns: Block, schema: pa.Schema, report: Report) -> Block:
        """Each original record with its row of `columns`, which were encoded from `schema`."""
        paths = {} if self._has_features else _replaced(self._descriptor, schema, self._shown)
        if self._has_features:
            cut = Cut.of_features(self._type, {key: [] for key in self._keys(schema)}, False)
        else:
            cut = Cut.of_fields(self._type, paths, keep_named=False, allow_partial=True)
        rest, malformed, _ = cut.apply(originals)
        merged, incomplete = self._joined(rest, columns, paths)
        faults = incomplete | self._lost_fields(originals, paths) | malformed
        return without_faults(merged, originals, faults, report)

    def _keys(self, schema: pa.Schema) -> list[Key]:
        keys = []
        for field in schema:
            if self._sequences and holds_feature_lists(field):
                keys += [Key(LISTS, child.name) for child in field.type]
            elif self._sequences and holds_steps(field):
                keys.append(Key(LISTS, list_name(field)))
            else:
                keys.append(Key(CONTEXT, field.name))
        return keys

    def _lost_fields(self, originals: Block, paths: Paths) -> dict[int, str]:
        """The rows with unknown fields inside a submessage that the function saw and rebuilt."""
        fields = fields_of(self._descriptor)
        rebuilt = {n: p for n, p in paths.items() if n in self._shown and fields[n].message_type}
        if not (self._unknown and rebuilt):
            return {}
        cut = Cut.of_fields(self._type, rebuilt, keep_named=True, allow_partial=True)
        old = cut.apply(originals).block
        return {row: self._unknown.reason(old.payload(row)) for row in self._unknown.rows(old)}


def _same(before: pa.Array | None, after: pa.Array) -> bool:
    if before is None or before.type != after.type:
        return False
    # Serialized, because to `equals` a NaN is not itself, and -0.0 is 0.0.
    old, new = (pa.record_batch([column], [""]).serialize() for column in (before, after))
    return bool(old.equals(new))


def _replaced(descriptor: AnyDescriptor, columns: Iterable[pa.Field], shown: Paths) -> Paths:
    """The fields that `columns` replace. Where only part of one was shown, the rest stays."""
    paths: Paths = {}
    for column in columns:
        field, inside = fields_of(descriptor)[column.name], shown.get(column.name)
        if inside and is_repeated(field):
            raise Error(
                f"map_batches returned a new {column.name!r}, of whose elements it saw only part; "
                f"name the whole of that field in {option('columns')}"
            )
        if inside and isinstance(column.type, pa.StructType):
            paths[column.name] = _replaced(field.message_type, column.type, inside)
        elif inside and column.type == pa.null():  # a struct that is null in every row
            nulls = [pa.field(name, pa.null()) for name in inside]
            paths[column.name] = _replaced(field.message_type, nulls, inside)
        else:
            paths[column.name] = None
    return paths
