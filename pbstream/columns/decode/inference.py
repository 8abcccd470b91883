"""The tightest schema that loses no value of some records."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from google.protobuf.message import Message

from pbstream.columns.decode import routes_inline as kernel
from pbstream.columns.decode.decoder import column_names
from pbstream.columns.decode.features import MAX_FEATURES, Selection, too_many_features
from pbstream.columns.decode.message_types import decoded_schema
from pbstream.columns.decode.pending_block import PendingBlock
from pbstream.columns.decode.routing import KIND_NAMES, SEQUENCE, Key
from pbstream.columns.decode.searching import FeatureSearch
from pbstream.columns.schema import GAPS_KEY, KINDS_KEY, NULLS_KEY
from pbstream.core.block import Block
from pbstream.core.errors import Report
from pbstream.core.threads import ordered_map
from pbstream.messages.descriptors import is_sequence_example
from pbstream.messages.parsing import has_features


@dataclass
class Usage:
    """How records use one feature.

    Attributes:
        cells: How often it had no kind, had each kind, and (of a feature list) was there.
        first_kind: The field number of its first kind; 0 if it never had one.
        fewest: The fewest values that it had with a kind.
        most: The most.
        is_binary: Whether some bytes were not UTF-8, or had control characters.
        digits: The binary digits that a float needs for its integers; 0 if float32's will do.
    """

    cells: list[int]
    first_kind: int
    fewest: int
    most: int
    is_binary: int
    digits: int

    def add(self, later: Usage) -> None:
        self.cells = [mine + theirs for mine, theirs in zip(self.cells, later.cells, strict=True)]
        if later.first_kind:
            self.fewest = min(self.fewest, later.fewest) if self.first_kind else later.fewest
            self.first_kind = self.first_kind or later.first_kind
        self.most = max(self.most, later.most)
        self.is_binary |= later.is_binary
        self.digits = max(self.digits, later.digits)

    def field(self, key: Key, rows: int) -> pa.Field:
        values = {
            "bytes_list": pa.binary() if self.is_binary else pa.string(),
            "float_list": pa.float32(),
            "int64_list": pa.int64(),
        }
        kinds = [name for number, name in KIND_NAMES.items() if self.cells[number]]
        kindless = self.cells[0]
        is_absent = key[0] != SEQUENCE and sum(self.cells) < rows
        metadata = {NULLS_KEY: b"mixed" if is_absent else b"kindless"} if kindless else {}
        if is_absent or kindless:
            metadata[GAPS_KEY] = b"true"
        if not kinds:
            kind = pa.null()
        elif len(kinds) == 1:
            kind = self._shaped(values[kinds[0]], has_nulls=is_absent or kindless > 0)
        elif "bytes_list" not in kinds and self.digits <= kernel.DOUBLE_DIGITS:
            number = pa.float64() if self.digits else pa.float32()
            kind = self._shaped(number, has_nulls=is_absent or kindless > 0)
            metadata[KINDS_KEY] = ",".join(kinds).encode()
        else:
            kind, metadata = pa.struct([(name, pa.list_(values[name])) for name in kinds]), {}
        kind = pa.list_(kind) if key[0] == SEQUENCE else kind
        return pa.field(key[1].decode(), kind, metadata=metadata or None)

    def _shaped(self, value: pa.DataType, *, has_nulls: bool) -> pa.DataType:
        if self.fewest == self.most == 1:
            return value
        # A null takes the room of a whole fixed-size list.
        is_fixed = self.fewest == self.most > 1 and not has_nulls
        return pa.list_(value, self.most if is_fixed else -1)


def infer_from_blocks(
    blocks: Iterable[Block],
    message_type: type[Message],
    report: Report,
    columns: Sequence[str] | None = None,
    *,
    optional: Collection[str] = (),
    timestamps: str | None = None,
    drop_unknown: bool = False,
    threads: int | None = None,
) -> pa.Schema:
    """The schema for these records. Only those of Examples and SequenceExamples are read."""
    columns = column_names(columns)
    if not has_features(message_type):
        return decoded_schema(
            message_type.DESCRIPTOR, columns, None, enum_numbers=False, timestamps=timestamps
        )
    sequences = is_sequence_example(message_type.DESCRIPTOR)
    refuses_foreign = columns is None and not drop_unknown
    selection = Selection(columns, sequences=sequences, refuses_foreign=refuses_foreign)
    search = FeatureSearch({"columns": columns or ()}, optional, sequences=sequences)
    usages: dict[Key, Usage] = {}

    def survey(block: Block) -> tuple[list[Any], PendingBlock]:
        pending = PendingBlock(block)
        return selection.parse(pending, len(usages) * 5 // 4).survey(True), pending

    rows = 0
    for found, pending in ordered_map(survey, blocks, threads):
        kept = pending.finish(report)
        rows += len(kept)
        search.notice(kept)
        for key, *facts in found:
            if key in usages:
                usages[key].add(Usage(*facts))
            else:
                usages[key] = Usage(*facts)
        if len(usages) > MAX_FEATURES:
            raise too_many_features()
    search.check()
    ordered = selection.ordered(usages)
    return selection.schema_of({key: usages[key].field(key, rows) for key in ordered})
