"""From a block to the statistics of each feature or leaf field in it."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from google.protobuf.message import Message

from pbstream.columns.decode.decoder import Decoder
from pbstream.columns.schema import KINDS, TIME_TYPES
from pbstream.core.block import Block
from pbstream.core.errors import Report
from pbstream.messages.descriptors import (
    FEATURE_LISTS,
    AnyDescriptor,
    AnyField,
    fields_of,
    is_sequence_example,
    type_name,
)
from pbstream.messages.parsing import has_features
from pbstream.stats.distribution import Distribution
from pbstream.stats.feature import FeatureStatistics
from pbstream.where import buffers
from pbstream.where.buffers import Integers, Mask
from pbstream.where.values import Part, children, entries

# Every array of a batch takes memory for every row, so sparse features need short batches.
MAX_CELLS = 2**23
# A summary takes about a hundred NumPy calls, which less than this does not repay.
FEW_BYTES = 2**17

_TIME_FIELDS = pa.struct([("seconds", pa.int64()), ("nanos", pa.int32())])


def batches(
    block: Block, message_type: type[Message], columns: tuple[str, ...] | None, report: Report
) -> Iterator[tuple[pa.RecordBatch, Block]]:
    if has_features(message_type):
        # A decoder keeps a column for every feature that it has met, so each block gets a new one.
        decoder = Decoder(
            message_type,
            columns=columns,
            optional=columns or (),
            mixed_kinds=True,
            drop_unknown=True,
        )
        decoder.learn(block)
    else:
        decoder = _field_decoder(message_type, columns)  # type: ignore[arg-type]  # it hashes
    if len(block) > 1 and len(block) * decoder.array_count > MAX_CELLS:
        half = len(block) // 2
        yield from batches(block.take(slice(half)), message_type, columns, report)
        yield from batches(block.take(slice(half, None)), message_type, columns, report)
    else:
        yield decoder.decode(block, report)


@lru_cache(maxsize=16)
def _field_decoder(message_type: type[Message], columns: tuple[str, ...] | None) -> Decoder:
    schema = Decoder(message_type, columns=columns, enum_numbers=True).schema
    lenient = pa.schema(_lenient(pa.struct(list(schema))))
    # A required field that is not set counts as missing, like any other.
    return Decoder(message_type, schema=lenient, enum_numbers=True, allow_partial=True)


def _lenient(kind: pa.DataType) -> pa.DataType:
    """A type that holds all that protobuf can: times after 2262, and strings that are not UTF-8."""
    if pa.types.is_map(kind):
        return pa.map_(_lenient(kind.key_type), _lenient(kind.item_type))
    if pa.types.is_list(kind):
        return pa.list_(_lenient(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _lenient(field.type)) for field in kind])
    if pa.types.is_temporal(kind):
        return _TIME_FIELDS
    return pa.binary() if pa.types.is_string(kind) else kind


class Cells(NamedTuple):
    """A context feature, as a struct of kinds for each record that has its key."""

    name: str
    array: pa.Array

    def summarised(self, *, values: bool) -> FeatureStatistics:
        feature = FeatureStatistics(self.name)
        _add_cells(feature, self.array, values)
        feature.present = feature.lengths.count
        return feature


def summarise(
    batch: pa.RecordBatch, message_type: type[Message], *, values: bool
) -> Iterator[FeatureStatistics | Cells]:
    """A feature with few values comes as a copy of its cells, to be summarised with others."""
    columns = zip(batch.schema.names, batch.columns, strict=True)
    if not has_features(message_type):
        everywhere = np.ones(len(batch), np.bool_)
        rows = _Reach(everywhere, np.arange(len(batch) + 1), None)
        yield from _fields(message_type.DESCRIPTOR, columns, "", rows, values)
        return
    for name, column in columns:
        if name == FEATURE_LISTS and is_sequence_example(message_type.DESCRIPTOR):
            for number, field in enumerate(column.type):
                yield _feature_list(field.name, column.field(number), values)
        elif column.null_count < len(column):
            cells = Cells(name, column.drop_null() if column.null_count else column)
            if cells.array.nbytes < FEW_BYTES:
                yield Cells(name, pa.concat_arrays([cells.array]))
            else:
                yield cells.summarised(values=values)


def _valid(array: pa.Array) -> Mask:
    valid = buffers.validity(array)
    return np.ones(len(array), np.bool_) if valid is None else valid


def _feature_list(name: str, column: pa.Array, values: bool) -> FeatureStatistics:
    feature = FeatureStatistics(name, is_feature_list=True)
    feature.steps = Distribution.of(np.diff(buffers.edges(column))[_valid(column)])
    feature.present = feature.steps.count
    _add_cells(feature, column.values, values)
    return feature


def _add_cells(feature: FeatureStatistics, cells: pa.Array, values: bool) -> None:
    """Add structs of kinds: a feature in each record, or the steps of a feature list."""
    has_key = _valid(cells)
    for name in KINDS:
        kind = name.removesuffix("_list")
        for lists, _, valid in children([Part(cells, None, has_key)], [name]):
            feature.add_lengths(kind, np.diff(buffers.edges(lists))[valid])
            if values:
                for items in entries(lists.values, None, _valid(lists.values)):
                    feature.add_values(kind, items)
    feature.kindless = int(np.count_nonzero(has_key)) - feature.lengths.count


class _Reach(NamedTuple):
    """How the entries of a nested array belong to records.

    Attributes:
        valid: The entries whose enclosing messages are all set.
        edges: Where each record's entries start, and then where the last one's end.
        present: Inside a list, the records that have the outermost list; otherwise None.
    """

    valid: Mask
    edges: Integers
    present: Mask | None


def _fields(
    descriptor: AnyDescriptor, columns: Any, prefix: str, reach: _Reach, values: bool
) -> Iterator[FeatureStatistics]:
    fields = fields_of(descriptor)
    for name, array in columns:
        yield from _field(fields[name], array, prefix + name, reach, values)


def _field(
    field: AnyField, array: pa.Array, path: str, reach: _Reach, values: bool
) -> Iterator[FeatureStatistics]:
    if isinstance(array, pa.ListArray):  # maps too
        present = reach.valid if reach.present is None else reach.present
        edges = buffers.edges(array)[reach.edges] if len(array) else reach.edges
        array = array.values
        reach = _Reach(np.ones(len(array), np.bool_), edges, present)
    reach = reach._replace(valid=reach.valid & _valid(array))
    message = field.message_type
    is_time = isinstance(array, pa.StructArray) and array.type == _TIME_FIELDS
    is_time = is_time and message.full_name in TIME_TYPES
    if isinstance(array, pa.StructArray) and not is_time:
        columns = ((child.name, array.field(at)) for at, child in enumerate(array.type))
        yield from _fields(message, columns, f"{path}.", reach, values)
        return

    feature = FeatureStatistics(path)
    kind = type_name(field)
    if message is not None:
        kind = message.name if is_time else "message"
    if field.enum_type is not None:  # of aliases, the first names the number
        feature.labels = {each.number: each.name for each in reversed(list(field.enum_type.values))}
    rows = np.flatnonzero(reach.valid)
    if reach.present is None:
        lengths = np.ones(len(rows), np.int64)
    else:
        lengths = np.diff(np.searchsorted(rows, reach.edges))[reach.present]
    feature.add_lengths(kind, lengths)
    feature.present = len(lengths)
    if values and len(rows):
        [items] = entries(array, rows, np.ones(len(rows), np.bool_))
        if is_time:
            seconds, nanos = children([items], _TIME_FIELDS.names)
            feature.add_values(kind, Part(seconds.values + nanos.values / 1e9, None, items.valid))
        elif not (kind == "message" and items.is_number):  # one with no fields has no values
            feature.add_values(kind, items)
    yield feature
