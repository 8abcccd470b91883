"""What Parquet needs, beside the columns of Examples, to give the same features back."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.message import Message

from pbstream.columns.decode.decoder import Decoder
from pbstream.columns.encode.examples import holds_feature_lists
from pbstream.columns.schema import (
    KINDS,
    KINDS_COLUMN,
    KINDS_KEY,
    NO_KIND,
    NULLS_KEY,
    feature_names,
)
from pbstream.core.block import Block
from pbstream.core.errors import Error, Report, option, raise_error

_LISTS = {name: pa.list_(kind) for name, kind in KINDS.items()}


class KindKeeper(Decoder):
    """Adds `KINDS_COLUMN` if the features' own columns would not give the same records back.

    A column, unlike metadata, stays with its rows when another tool sorts or filters the file.
    With no features at all it is a column of nulls, since Parquet needs one to count rows.
    """

    def __init__(self, message_type: type[Message], schema: pa.Schema) -> None:
        if KINDS_COLUMN in schema.names:
            raise Error(
                f"Parquet files keep the name {KINDS_COLUMN!r} for kinds; {option('drop')} that "
                "feature"
            )
        fields = map(_with_kinds_of_steps, schema)
        stored, known = pa.schema(fields, schema.metadata), feature_names(schema, sequences=True)
        super().__init__(message_type, schema=stored, optional=known, sparse=True)
        names = [
            field.name
            for field in schema
            if (facts := field.metadata)
            and (KINDS_KEY in facts or facts.get(NULLS_KEY) == b"mixed")
        ]
        self._kinds = Decoder(
            message_type, schema=dict.fromkeys(names, pa.struct(_LISTS)), optional=names
        )
        self._column = None
        if names or not schema.names:
            kind = pa.struct(dict.fromkeys(names, pa.string())) if names else pa.null()
            self._column = pa.field(KINDS_COLUMN, kind)

    @property
    def schema(self) -> pa.Schema:
        return super().schema if self._column is None else super().schema.append(self._column)

    def try_decode(
        self, block: Block, report: Report, *, may_widen: bool = False
    ) -> tuple[pa.RecordBatch, Block] | None:
        result = super().try_decode(block, report, may_widen=may_widen)
        if result is None or self._column is None:
            return result
        batch, kept = result
        kinds = pa.nulls(len(kept))
        if features := self._kinds.decode(kept, raise_error)[0].columns:
            kinds = pa.StructArray.from_arrays(map(_kind_names, features), fields=self._column.type)
        schema = batch.schema.append(self._column)
        return pa.record_batch([*batch.columns, kinds], schema=schema), kept


def _kind_names(feature: pa.StructArray) -> pa.Array:
    cases = [values.is_valid() for values in (*feature.flatten(), feature)]
    return pc.case_when(pc.make_struct(*cases), *KINDS, NO_KIND)


def _with_kinds_of_steps(field: pa.Field) -> pa.Field:
    """In a feature list each step has its own kind, so one that mixes them is a struct of kinds."""
    if not holds_feature_lists(field):
        return field
    mixed = pa.list_(pa.struct({name: _LISTS[name] for name in ("float_list", "int64_list")}))
    lists = [
        pa.field(steps.name, mixed) if KINDS_KEY in (steps.metadata or {}) else steps
        for steps in field.type
    ]
    return field.with_type(pa.struct(lists))
