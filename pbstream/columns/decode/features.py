"""Decodes Examples and SequenceExamples: which features are read, and the plan for a batch."""

from __future__ import annotations

import threading
from array import array
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from pbstream import protos
from pbstream.columns.decode import routes_inline as kernel
from pbstream.columns.decode.example_kernel import Tape
from pbstream.columns.decode.layout import Layout, struct_row
from pbstream.columns.decode.pending_block import PendingBlock, too_large
from pbstream.columns.decode.routing import (
    ANY_WIDTH,
    CONTEXT,
    KIND_NAMES,
    SEQUENCE,
    Column,
    Key,
    fixed_types,
    open_routed,
    routed,
)
from pbstream.core.errors import Error, option
from pbstream.messages.descriptors import FEATURE_LISTS

MAX_FEATURES = 2**16
MAX_CELLS = 2**29  # rows times arrays in one batch: each takes four bytes, even if null
# Past this many features, a sparse decoder gives a batch only those of its own records.
MAX_DENSE_FEATURES = 2**13
# What such a batch counts as, which keeps it to some tens of rows.
_SPARSE_ARRAYS = 2**16

_NO_KINDS = frozenset[int]()


class Selection:
    """Which features are read. `names[space]` is None for all of that space."""

    def __init__(
        self, columns: Sequence[str] | None, *, sequences: bool, refuses_foreign: bool = False
    ) -> None:
        """With `refuses_foreign`, a record that holds more than features is a fault."""
        self.sequences = sequences
        self._refuses_foreign = refuses_foreign
        self.keys = {column: self.keys_of(column) for column in columns or ()}
        keys = dict.fromkeys(key for keys in self.keys.values() for key in keys)
        self.rank = {key: rank for rank, key in enumerate(keys)}
        self.names: list[list[bytes] | None] = [None, None]
        if columns is not None:
            self.names = [[name for at, name in keys if at == space] for space in (0, 1)]
            if sequences and FEATURE_LISTS in columns:
                self.names[SEQUENCE] = None

    def keys_of(self, column: str) -> list[Key]:
        name = column.encode(errors="replace")
        if not self.sequences:
            return [(CONTEXT, name)]
        holder, dot, rest = name.partition(b".")
        if holder == FEATURE_LISTS.encode():
            return [(CONTEXT, name), (SEQUENCE, rest)] if dot else []
        return [(CONTEXT, name), (SEQUENCE, name)]

    def ordered(self, keys: Any) -> list[Key]:
        """The context first; in the order asked for, or else by name."""
        if not self.rank:
            return sorted(keys)
        return sorted(keys, key=lambda key: (key[0], self.rank.get(key, len(self.rank)), key[1]))

    def parse(self, pending: PendingBlock, expected_keys: int = 0) -> Tape:
        """The tape of the records. The runtime first rewrites or rejects the unusual ones."""
        for is_canonical in (False, True, True):
            tape = Tape(pending.block, self.sequences, self._refuses_foreign)
            unusual = tape.parse(self.names, expected_keys, MAX_FEATURES)
            if unusual is None:
                raise too_many_features()
            if not unusual:
                break
            if is_canonical:
                pending.reject(dict.fromkeys(unusual, "the record's features are malformed"))
            else:
                message_type = protos.SequenceExample if self.sequences else protos.Example
                pending.canonicalize(
                    unusual, message_type, allow_partial=True, refuses_unknown=self._refuses_foreign
                )
        return tape

    def schema_of(self, fields: dict[Key, pa.Field]) -> pa.Schema:
        """The schema that has these features, which are in order."""
        context = [field for key, field in fields.items() if key[0] == CONTEXT]
        lists = [field for key, field in fields.items() if key[0] == SEQUENCE]
        if lists and (CONTEXT, FEATURE_LISTS.encode()) in fields:
            raise Error(
                f"a context feature is named {FEATURE_LISTS!r}, like the column of feature lists; "
                f"choose features with {option('columns')}, or read messages"
            )
        return pa.schema(
            [*context, pa.field(FEATURE_LISTS, pa.struct(lists))] if lists else context
        )


def too_many_features() -> Error:
    return Error(
        f"the records have more than {MAX_FEATURES} feature names, and each would be a column; "
        f"choose some with {option('columns')}, or read messages"
    )


class _Plan:
    """The features known so far. A plan never changes, so threads can share it."""

    def __init__(self, columns: dict[Key, Column], selection: Selection) -> None:
        self.columns = {key: columns[key] for key in selection.ordered(columns)}
        self.routes: dict[Key, tuple[int, array[int]]] = {}
        table = struct_row()
        space = CONTEXT
        for key, column in self.columns.items():
            if key[0] != space:
                space = key[0]
                table += struct_row()
            self.routes[key] = len(table), column.routes
            table += column.table
        fields = {key: column.field for key, column in self.columns.items()}
        self.layout = Layout(selection.schema_of(fields), table)


class FeatureDecoder:
    """Decodes Examples or SequenceExamples. Its schema widens as features appear."""

    def __init__(
        self,
        columns: Sequence[str] | None,
        schema: pa.Schema | None,
        *,
        sequences: bool,
        mixed_kinds: bool,
        refuses_foreign: bool,
        sparse: bool,
    ) -> None:
        fixed = {} if schema is None else fixed_types(schema, sequences=sequences)
        self.selection = Selection(columns, sequences=sequences, refuses_foreign=refuses_foreign)
        if columns is None and schema is not None:
            self.selection.rank = {key: rank for rank, key in enumerate(fixed)}
            self.selection.names = [[name for at, name in fixed if at == space] for space in (0, 1)]
        self._mixed_kinds = mixed_kinds
        self._may_be_sparse = sparse
        self._kinds: dict[Key, frozenset[int]] = {}
        self._lock = threading.RLock()
        self._columns = {
            key: Column.of(key, routed(kind, key[0], True))
            for key, kind in fixed.items()
            if self._is_read(key)
        }
        self._fixed = set(self._columns)
        open_keys = [keys for keys in self.selection.keys.values() if self._fixed.isdisjoint(keys)]
        self.can_widen = bool(open_keys) or None in self.selection.names
        if not sequences:  # only the records can tell in which space a SequenceExample has a name
            self._columns.update((key, self._open_column(key, _NO_KINDS)) for [key] in open_keys)
        self._lists = [key for key in self._columns if key[0] == SEQUENCE]
        if len(self._columns) > MAX_FEATURES:
            raise too_many_features()
        self._whole_plan: _Plan | None = _Plan(self._columns, self.selection)

    @property
    def schema(self) -> pa.Schema:
        return self._whole().layout.schema

    @property
    def array_count(self) -> int:
        return _SPARSE_ARRAYS if self.is_sparse else self._whole().layout.array_count

    @property
    def is_sparse(self) -> bool:
        return self._may_be_sparse and len(self._columns) > MAX_DENSE_FEATURES

    def reads(self, column: str) -> bool:
        keys = self.selection.keys_of(column)
        return not keys or any(map(self._is_read, keys))

    def _is_read(self, key: Key) -> bool:
        return self.selection.names[key[0]] is None or key in self.selection.rank

    def lacks_kinds(self, others: Iterable[str]) -> bool:
        """Whether a feature in `columns` or `others` has had no kind so far."""
        return any(
            keys and not any(key in self._fixed or self._kinds.get(key) for key in keys)
            for keys in (*self.selection.keys.values(), *map(self.selection.keys_of, others))
        )

    def news(self, pending: PendingBlock) -> Tape | None:
        """The tape to pass to `widen` if these records have a new feature or kind; else None."""
        tape = self._parse(pending)
        return None if tape.route(self._plan_for(tape).routes) else tape

    def decode(self, pending: PendingBlock, *, may_widen: bool) -> pa.RecordBatch | None:
        while True:
            tape = self._parse(pending)
            if not tape.route((plan := self._plan_for(tape)).routes):
                if not may_widen:
                    return None
                self.widen(tape)
                tape.route((plan := self._plan_for(tape)).routes)
            if len(pending.block) * plan.layout.array_count > MAX_CELLS:
                raise Error(
                    f"{len(pending.block)} records with {len(plan.columns)} features between them "
                    f"are too many for one batch; choose features with {option('columns')}"
                )
            batch, misfits = tape.fill(plan.layout)
            if batch is not None:
                return batch
            if not misfits:
                raise too_large()
            pending.reject({row: self._explain(plan, *misfit) for row, misfit in misfits.items()})

    def widen(self, tape: Tape) -> None:
        with self._lock:
            for key, cells, first_kind, *_ in tape.survey(False):
                known = self._kinds.get(key, _NO_KINDS)
                if known and not self._mixed_kinds:
                    continue
                if self._mixed_kinds:
                    kinds = known.union(kind for kind in KIND_NAMES if cells[kind])
                else:
                    kinds = frozenset([first_kind]) if first_kind else _NO_KINDS
                if key not in self._fixed and (kinds != known or key not in self._columns):
                    if key[0] == SEQUENCE and key not in self._columns:
                        self._lists.append(key)
                    self._kinds[key] = kinds
                    self._columns[key] = self._open_column(key, kinds)
                    self._whole_plan = None
            if len(self._columns) > MAX_FEATURES:
                raise too_many_features()

    def _parse(self, pending: PendingBlock) -> Tape:
        return self.selection.parse(pending, 0 if self.is_sparse else len(self._columns) * 5 // 4)

    def _whole(self) -> _Plan:
        with self._lock:
            self._whole_plan = self._whole_plan or _Plan(self._columns, self.selection)
            return self._whole_plan

    def _plan_for(self, tape: Tape) -> _Plan:
        if not self.is_sparse:
            return self._whole()
        found = tape.found()
        if 2 * len(found) > len(self._columns):  # too many to plan anew for each batch
            return self._whole()
        with self._lock:
            keys = (*found, *self._lists)
            own = {key: self._columns[key] for key in keys if key in self._columns}
        return _Plan(own, self.selection)

    def _open_column(self, key: Key, kinds: frozenset[int]) -> Column:
        return Column.of(key, open_routed(kinds, self._mixed_kinds, key[0]))

    def _explain(
        self, plan: _Plan, key: Key, kind: int, count: int, action: int, width: int
    ) -> str:
        field = plan.columns[key].field
        feature = f"{'a step of feature list' if key[0] else 'feature'} {field.name!r}"
        if key not in self._fixed:
            [earlier] = self._kinds[key]
            return (
                f"{feature} is {KIND_NAMES[kind]} here, but {KIND_NAMES[earlier]} in earlier "
                f"records; pass {option('schema', 'infer')} to read both"
            )
        if action == kernel.REFUSE:
            problem = f"is {KIND_NAMES[kind]}"
        elif width not in (count, ANY_WIDTH):
            problem = f"has {count} values instead of {width}"
        elif action == kernel.COPY_TEXT:
            problem = "is not UTF-8"
        else:
            problem = f"has a value in its {KIND_NAMES[kind]} that would change"
        return (
            f'{feature} {problem}, so it does not fit {option("schema")}; "infer" finds types '
            "that do"
        )
