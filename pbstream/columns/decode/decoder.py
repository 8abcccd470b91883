"""Blocks of wire bytes to Arrow batches."""

from __future__ import annotations

from collections.abc import Collection, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from typing import Any

import pyarrow as pa
from google.protobuf.message import Message

from pbstream.columns.decode.features import FeatureDecoder
from pbstream.columns.decode.message_plan import MessagePlan
from pbstream.columns.decode.message_types import decoded_schema, unset_paths
from pbstream.columns.decode.numpy_view import NumpyView
from pbstream.columns.decode.pending_block import PendingBlock
from pbstream.columns.decode.schema_cast import SchemaCast
from pbstream.columns.decode.searching import FeatureSearch
from pbstream.columns.decode.shaping import Shaping
from pbstream.columns.decode.sparse import join_sparse, one_batch
from pbstream.columns.schema import SchemaLike, as_schema, feature_names
from pbstream.core.block import Block
from pbstream.core.checks import check_timestamps, names_in
from pbstream.core.errors import Error, Report, option
from pbstream.core.threads import ordered_map
from pbstream.messages.descriptors import is_sequence_example
from pbstream.messages.parsing import has_features


def column_names(columns: Sequence[str] | None) -> list[str] | None:
    """What a user gave as `columns=`, each name once."""
    return None if columns is None else names_in("columns", columns)


class Decoder:
    """Decodes blocks of one message type. It may be called from several threads at once.

    The types are those of `pbstream.columns.schema`. Without `schema`, the batches of Examples gain
    a column as each feature appears, and keep it.

    Args:
        message_type: The records' class.
        columns: Feature names or dotted field paths; the rest is neither decoded nor checked. An
            Example's batches always have these columns. In a SequenceExample a name means the
            context feature and the feature list alike, and each appears once a record has it;
            `feature_lists.NAME` means the list, and `feature_lists` all of them.
        schema: The columns' types. Without `columns`, it also says which columns there are.
        optional: Features that `search` does not ask for: the names in `defaults`.
        pad: For some columns, the value that pads their lists. `decode` pads to a size that
            `schema` fixes, and `padded` to a batch's longest.
        timestamps: "us" cuts a `Timestamp` to microseconds.
        drop_unknown: Whether an Example may hold more than features. By default it may if `columns`
            or `schema` is given.
        sparse: With very many features, a batch has only those of its records; see `table`.
        mixed_kinds: Make every feature (or step) a struct of kinds, so that none fails for its
            kind. The struct is valid where the record has the key, even with no kind.
        enum_numbers: Give enums as int32.
        allow_partial: Accept records that lack required fields.
    """

    def __init__(
        self,
        message_type: type[Message],
        *,
        columns: Sequence[str] | None = None,
        schema: SchemaLike | None = None,
        optional: Collection[str] = (),
        pad: Mapping[str, Any] | None = None,
        timestamps: str | None = None,
        drop_unknown: bool | None = None,
        sparse: bool = False,
        mixed_kinds: bool = False,
        enum_numbers: bool = False,
        allow_partial: bool = False,
    ) -> None:
        check_timestamps(timestamps)
        columns = column_names(columns)
        self._message_type = message_type
        self._shaping = Shaping(None if schema is None else as_schema(schema), pad)
        self._wanted = wanted = self._shaping.stored
        self._plan: FeatureDecoder | MessagePlan
        sequences = has_features(message_type) and is_sequence_example(message_type.DESCRIPTOR)
        named: dict[str, Iterable[str]] = {}
        if has_features(message_type):
            is_whole = columns is None and schema is None
            self._plan = FeatureDecoder(
                columns,
                wanted,
                sequences=sequences,
                mixed_kinds=mixed_kinds,
                refuses_foreign=is_whole if drop_unknown is None else not drop_unknown,
                sparse=sparse,
            )
            typed = feature_names(wanted or (), sequences=sequences)
            named = {"columns": columns or (), "schema": typed, "pad": self._shaping.pad}
        else:
            decoded = decoded_schema(
                message_type.DESCRIPTOR,
                columns,
                wanted,
                enum_numbers=enum_numbers,
                timestamps=timestamps,
            )
            self._plan = MessagePlan(
                message_type, decoded, allow_partial=allow_partial, cuts_times=timestamps == "us"
            )
        for name in self._shaping.pad:
            if not self._plan.reads(name):
                raise Error(f"{option('pad')} names {name!r}, which is not among the columns")
        self.search = FeatureSearch(named, optional, sequences=sequences)
        self._fields = {field.name: field for field in wanted or ()}
        self._cast = None if wanted is None else SchemaCast(self._plan.schema, wanted)

    @property
    def schema(self) -> pa.Schema:
        """The schema of the next batch, unless its records widen it."""
        decoded = self._plan.schema
        cast = self._cast_of(decoded)
        return self._shaping.schema(decoded if cast is None else cast.schema)

    @property
    def can_widen(self) -> bool:
        return self._plan.can_widen

    @property
    def is_sparse(self) -> bool:
        """Whether a batch now has only the features of its own records."""
        return self._plan.is_sparse

    @property
    def lacks_kinds(self) -> bool:
        """Whether a feature that `columns` or `pad` names has had no kind so far."""
        plan = self._plan
        return isinstance(plan, FeatureDecoder) and plan.lacks_kinds(self._shaping.pad)

    @property
    def array_count(self) -> int:
        """The arrays in a batch, nested ones too. Each takes memory for every row, null or not."""
        return self._plan.array_count + self._shaping.cells

    def decode(self, block: Block, report: Report) -> tuple[pa.RecordBatch, Block]:
        """The batch, and the block less the records that were reported, row for row."""
        result = self.try_decode(block, report, may_widen=True)
        assert result is not None
        return result

    def try_decode(
        self, block: Block, report: Report, *, may_widen: bool = False
    ) -> tuple[pa.RecordBatch, Block] | None:
        """Like `decode`, but None, with nothing reported, if the block would widen the schema.

        A feature's first record decides its kind, so threads must not race to widen.
        """
        self.search.notice(block)
        pending = PendingBlock(block)
        while (batch := self._plan.decode(pending, may_widen=may_widen)) is not None:
            cast = self._cast_of(batch.schema)
            batch, misfits = (batch, {}) if cast is None else cast.apply(batch)
            if not misfits:
                batch, misfits = self._shaping.apply(batch)
            if not misfits:
                return batch, pending.finish(report)
            pending.reject(misfits)
        return None

    def padded(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """A batch of its final size, with the lists that `pad` names as long as their longest."""
        return self._shaping.padded(batch)

    def table(self, batches: Sequence[pa.RecordBatch], added: Sequence[pa.Field] = ()) -> pa.Table:
        """Its batches, with any `added` columns, as one table. `pad` goes by the longest of all."""
        schema = self.schema
        table = join_sparse(batches, pa.schema([*schema, *added]) if added else schema)
        if not (self._shaping.pad and len(table)):
            return table
        return pa.Table.from_batches([self.padded(one_batch(table))])

    def numpy_view(self, defaults: Mapping[str, Any] | None) -> NumpyView:
        """For one pass. It masks the features whose default is None, and fields with presence."""
        masked = [name for name, value in (defaults or {}).items() if value is None]
        if isinstance(self._plan, MessagePlan):
            masked += unset_paths(self._message_type.DESCRIPTOR, self.schema)
        return NumpyView(masked)

    def learn(self, block: Block) -> None:
        """Widen the schema as decoding this block would."""
        self.learn_all([block], 1)

    def learn_all(self, blocks: Iterable[Block], threads: int | None) -> None:
        """`learn` each block in turn. Other threads find the few that have anything new."""
        plan = self._plan
        if isinstance(plan, FeatureDecoder) and plan.can_widen:
            for news in ordered_map(lambda block: plan.news(PendingBlock(block)), blocks, threads):
                if news is not None:
                    plan.widen(news)

    def learn_kinds(self, blocks: Generator[Block]) -> None:
        """Read ahead until each named feature has a kind, so that its column keeps one type."""
        with closing(blocks):
            while self.lacks_kinds and (block := next(blocks, None)) is not None:
                self.learn(block)

    def _cast_of(self, decoded: pa.Schema) -> SchemaCast | None:
        cast = self._cast
        if cast is None or not (self.can_widen or self.is_sparse) or cast.decoded.equals(decoded):
            return cast
        if self.is_sparse:
            fields = [self._fields[name] for name in decoded.names if name in self._fields]
            return SchemaCast(decoded, pa.schema(fields))
        self._cast = cast = SchemaCast(decoded, self._wanted)
        return cast
