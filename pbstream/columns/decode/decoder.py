"""Blocks of wire bytes to Arrow batches."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence

import pyarrow as pa
from google.protobuf.message import Message

from pbstream.columns.decode.features import FeatureDecoder, Selection
from pbstream.columns.decode.message_plan import MessagePlan
from pbstream.columns.decode.message_types import decoded_schema
from pbstream.columns.decode.pending_block import PendingBlock
from pbstream.columns.decode.schema_cast import SchemaCast
from pbstream.columns.schema import SchemaLike, as_schema
from pbstream.core.block import Block
from pbstream.core.checks import names_in
from pbstream.core.errors import Error, Report, option
from pbstream.core.threads import ordered_map
from pbstream.messages.descriptors import is_example, is_sequence_example
from pbstream.messages.parsing import check_type

_SAMPLE_ROWS = 16  # the records whose feature names are offered for a misspelt one


def has_features(message_type: type[Message]) -> bool:
    """Whether the columns of this type are features, so that only its records can name them."""
    descriptor = check_type(message_type).DESCRIPTOR
    return is_example(descriptor) or is_sequence_example(descriptor)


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
        mixed_kinds: bool = False,
        enum_numbers: bool = False,
        allow_partial: bool = False,
    ) -> None:
        columns = column_names(columns)
        self._wanted = None if schema is None else as_schema(schema)
        self._sample: Block | None = None
        self._plan: FeatureDecoder | MessagePlan
        if has_features(message_type):
            sequences = is_sequence_example(message_type.DESCRIPTOR)
            self._plan = FeatureDecoder(
                columns, self._wanted, sequences=sequences, mixed_kinds=mixed_kinds
            )
        else:
            decoded = decoded_schema(
                message_type.DESCRIPTOR, columns, self._wanted, enum_numbers=enum_numbers
            )
            self._plan = MessagePlan(message_type, decoded, allow_partial=allow_partial)
        decoded = self._plan.layout.schema
        self._fitting = None if self._wanted is None else SchemaCast(decoded, self._wanted)

    @property
    def schema(self) -> pa.Schema:
        """The schema of the next batch, unless its records widen it."""
        decoded = self._plan.layout.schema
        fitting = self._fitting_of(decoded)
        return decoded if fitting is None else fitting.schema

    @property
    def can_widen(self) -> bool:
        return self._plan.can_widen

    @property
    def lacks_kinds(self) -> bool:
        """Whether a feature that `columns` names has had no kind so far."""
        return isinstance(self._plan, FeatureDecoder) and self._plan.lacks_kinds

    @property
    def array_count(self) -> int:
        """The arrays in a batch, nested ones too. Each takes memory for every row, null or not."""
        return self._plan.layout.array_count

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
        draft = PendingBlock(block)
        while (batch := self._plan.decode(draft, may_widen=may_widen)) is not None:
            self._keep_sample(block)
            fitting = self._fitting_of(batch.schema)
            batch, misfits = (batch, {}) if fitting is None else fitting.apply(batch)
            if not misfits:
                return batch, draft.finish(report)
            draft.reject(misfits)
        return None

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

    def notice(self, block: Block) -> None:
        """Let `check_seen` count the features of records that will not be decoded."""
        if isinstance(self._plan, FeatureDecoder) and self._plan.unseen:
            self._plan.notice(PendingBlock(block))
            self._keep_sample(block)

    def check_seen(self) -> None:
        """Raise if there were records, and `columns` names a feature that none of them had."""
        if isinstance(self._plan, FeatureDecoder) and self._plan.unseen and self._sample:
            sequences = self._plan.selection.sequences
            raise unseen_feature(min(self._plan.unseen), self._sample, sequences=sequences)

    def _keep_sample(self, block: Block) -> None:
        if isinstance(self._plan, FeatureDecoder) and self._plan.unseen and not self._sample:
            self._sample = sample_of(block)

    def _fitting_of(self, decoded: pa.Schema) -> SchemaCast | None:
        fitting = self._fitting
        if fitting is not None and self.can_widen and not fitting.decoded.equals(decoded):
            fitting = self._fitting = SchemaCast(decoded, self._wanted)
        return fitting


def sample_of(block: Block) -> Block:
    return block.take(slice(_SAMPLE_ROWS))


def unseen_feature(column: str, sample: Block, *, sequences: bool) -> Error:
    found = Selection(None, sequences=sequences).parse(PendingBlock(sample)).found()
    names = sorted({name.decode() for _, name in found})
    near = difflib.get_close_matches(column, names) or names[:10]
    return Error(
        f"{option('columns')} names the feature {column!r}, which no record has"
        + (f"; the first records have {', '.join(map(repr, near))}" if near else "")
        + f". To get nulls for it, give its type in {option('schema')}"
    )
