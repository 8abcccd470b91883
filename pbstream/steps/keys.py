"""Work out each record's keys, and keep them with it through the steps that may remove them."""

from __future__ import annotations

import os
from array import array
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from decimal import Decimal
from functools import cache, lru_cache, reduce
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pyarrow as pa

from pbstream.core import errors
from pbstream.core.block import Block, Origin
from pbstream.core.errors import Error, FunctionError, RecordError, Report, ignore_error, option
from pbstream.formats.needs import Needs
from pbstream.messages.parsing import needed_type, parser_for
from pbstream.messages.records_kernel import Records
from pbstream.steps.base import Findings, Step
from pbstream.steps.sampling import random_ranks
from pbstream.where import Key, buffers
from pbstream.where.grouping import grouped, unknown_rows, words_of

if TYPE_CHECKING:
    from google.protobuf.message import Message

    from pbstream.steps.options import StepOptions

# The columns that are not an expression's own. Those that are have names such as "sort_by 0".
HASH, LABEL = "hash", "label"
MOST_CACHED_LABELS = 1 << 14

Columns = dict[str, pa.Array]


class KeyedBlock(Block):
    """Records, and columns with an entry for each."""

    __slots__ = ("columns",)

    def __init__(self, block: Block, columns: Columns) -> None:
        super().__init__(block.data, block.starts, block.ends, block.origin, block.framing)
        self.columns = columns

    def take(self, rows: Any) -> Block:
        return KeyedBlock(super().take(rows), {n: _taken(c, rows) for n, c in self.columns.items()})


def columns_of(name: str, columns: Columns) -> list[pa.Array]:
    """The key columns of the option `name`, in order."""
    return [column for each, column in columns.items() if each.startswith(name)]


class Keying(Step):
    """Gives `KeyedBlock`s of what the `later` steps make of the records.

    With `follows_function`, the records may be of another type than the input's.
    """

    names_features = True

    def __init__(
        self, steps: StepOptions, later: Sequence[Step], *, follows_function: bool
    ) -> None:
        assert steps.keys is not None
        self._steps, self._options, self._type = steps, steps.keys, steps.message_type
        self._later, self._follows_function = later, follows_function
        self._keys = cast(Callable[..., dict[str, Key]], cache(self._compiled))
        self._label: Callable[..., bytes | Error] = lru_cache(MOST_CACHED_LABELS, True)(self._named)
        self._is_all_seen, self._seen = False, set[str]()
        parses = steps.keys.whole_message and self._type is not None
        self.runs_per_record = parses or any(step.runs_per_record for step in later)
        if not follows_function:
            self._keys(self._type)

    def needs(self, later: Needs) -> Needs:
        if self._options.whole_message or self._follows_function:
            return super().needs(later)
        later = reduce(lambda needs, step: step.needs(needs), reversed(self._later), later)
        return later.plus([name for key in self._keys(self._type).values() for name in key.columns])

    def apply(self, block: Block, report: Report, findings: Findings) -> Iterator[Block]:
        def locate(error: RecordError, payload: bytes | None) -> None:
            row, error.path = error.key, None
            report(block.locate(error, row), payload)

        # Each record's origin is its row here, which tells what every step has left.
        kept = copy(block)
        kept.origin = Origin.of_rows("", 0, len(block))
        columns: dict[str, tuple[pa.Array, Any]] = {}
        for name, key in self._keys(block.message_type or self._type).items():
            kept, values, seen = key.apply(kept, locate)
            findings.saw("keys", seen)
            columns[name] = values, kept.keys
        if self._options.whole_message:
            kept, values = self._canonical(kept, locate)
            columns["unique_by 0"] = values, kept.keys
        if self._options.template and len(kept):
            names = [name for name in columns if name.startswith("partition_by")]
            kept, values = self._labels(kept, [_left(*columns.pop(n), kept) for n in names], locate)
            columns[LABEL] = values, kept.keys
        outputs = [kept]
        for step in self._later:
            given = filter(len, outputs)
            outputs = [output for each in given for output in step.apply(each, locate, findings)]
        for output in filter(len, outputs):
            left = {name: _left(*column, output) for name, column in columns.items()}
            keyed = KeyedBlock(output, _with_hash(left) if self._options.is_unique else left)
            is_whole = len(output) == len(block) or not block.origin
            keyed.origin = block.origin if is_whole else block.take(output.keys).origin
            yield keyed

    def notice(self, block: Block, findings: Findings) -> None:
        self._look(block, findings)
        for step in self._later:
            step.notice(block, findings)

    def search(self, block: Block, findings: Findings) -> None:
        self._look(block, findings)
        for step in self._later:
            step.search(block, findings)

    def check(self, findings: Findings) -> None:
        types = findings.types if self._follows_function else [self._type]
        for message_type in types if "keys" in findings.seen else ():
            for key in self._keys(message_type).values():
                key.check_seen(findings.seen["keys"])
        for step in self._later:
            step.check(findings)

    def _compiled(self, message_type: type[Message] | None) -> dict[str, Key]:
        return {
            f"{name} {number}": Key(
                expression,
                needed_type(message_type, option(name)),
                asked_by=name,
                optional=self._steps.optional,
                allow_partial=self._steps.allow_partial,
            )
            for name in ("unique_by", "sort_by", "partition_by")
            for number, expression in enumerate(getattr(self._options, name))
        }

    def _look(self, block: Block, findings: Findings) -> None:
        if self._follows_function:
            return
        if not self._is_all_seen:
            keys = self._keys(self._type).values()
            self._seen = self._seen.union(*(key.apply(block, ignore_error).seen for key in keys))
            try:
                for key in keys:
                    key.check_seen(self._seen)
                self._is_all_seen = True
            except Error:
                pass  # a later block may have the name
        findings.saw("keys", self._seen)

    def _canonical(self, block: Block, report: Report) -> tuple[Block, pa.Array]:
        """The records that parse, and bytes that are equal where the messages are."""
        if (message_type := block.message_type or self._type) is None:
            return block, buffers.binary_array(block.payloads())
        records = Records(block, parser_for(message_type, self._steps.allow_partial), report)
        rows, forms = array("q"), []
        for message in records:
            rows.append(records.row)
            forms.append(message.SerializePartialToString(deterministic=True))
        return block if len(rows) == len(block) else block.take(rows), buffers.binary_array(forms)

    def _labels(self, block: Block, keys: list[pa.Array], report: Report) -> tuple[Block, pa.Array]:
        """The records whose values can name a partition, and their labels."""
        numbers, firsts = grouped(keys)
        labels = list(map(self._label, *(_values(_taken(key, firsts)) for key in keys)))
        if refused := [number for number, label in enumerate(labels) if isinstance(label, Error)]:
            is_refused = np.isin(numbers, refused)
            for row in np.flatnonzero(is_refused).tolist():
                reason = errors.label("partition_by") + cast(Error, labels[numbers[row]]).wording
                report(block.error(FunctionError, row, reason), block.payload(row))
            block, numbers = block.take(np.flatnonzero(~is_refused).data), numbers[~is_refused]
        texts = buffers.binary_array([each if isinstance(each, bytes) else b"" for each in labels])
        return block, _taken(texts, numbers)

    def _named(self, *values: object) -> bytes | Error:
        template = self._options.template
        assert template is not None
        try:
            return template.label(dict(zip(template.names, values, strict=True))).encode()
        except Error as refusal:
            return refusal


def _taken(column: pa.Array, rows: Any) -> pa.Array:
    if isinstance(rows, slice):
        return column[rows]
    return column.take(buffers.number_array(np.asarray(rows, np.int64)))


def _left(values: pa.Array, rows: Any, block: Block) -> pa.Array:
    """`values` has one for each of `rows`. Keep the ones whose records are still in `block`."""
    return values if len(block) == len(rows) else _taken(values, np.searchsorted(rows, block.keys))


def _values(key: pa.Array) -> list[Any]:
    values = [int(value) if isinstance(value, Decimal) else value for value in key.to_pylist()]
    if key.type != pa.float32():
        return values
    return [value and float(str(np.float32(value))) for value in values]  # 0.1, not 0.10000000149


def _with_hash(columns: Columns) -> Columns:
    """Adds a number that is the same for equal keys of `unique_by`, whatever their types."""
    keys = columns_of("unique_by", columns)
    hashes, is_unknown = np.zeros(len(keys[0]), np.uint64), unknown_rows(keys)
    for key in keys if not is_unknown.all() else ():
        hashes = random_ranks(hashes ^ words_of(key), HASH)
    # Unknown keys equal nothing, so they may go anywhere, and must not all go to one place.
    hashes[is_unknown] = np.frombuffer(os.urandom(8 * int(is_unknown.sum())), np.uint64)
    return {**columns, HASH: buffers.number_array(hashes)}
