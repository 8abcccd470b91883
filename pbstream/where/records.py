"""What the names in an expression mean: the features of an Example, or the fields of a message."""

import ast
from collections.abc import Callable, Collection

import pyarrow as pa
from google.protobuf import message as runtime
from google.protobuf.descriptor import FieldDescriptor

from pbstream.columns.schema import KINDS
from pbstream.core.block import Block
from pbstream.messages.classes import PARSE_ERRORS
from pbstream.messages.descriptors import (
    FEATURE_LISTS,
    AnyDescriptor,
    AnyField,
    fields_of,
    is_map,
    is_repeated,
    is_sequence_example,
)
from pbstream.where.buffers import Mask
from pbstream.where.syntax import near
from pbstream.where.terms import FEATURE, NUMBER, TEXT, Evaluate, Sort, Type
from pbstream.where.values import Part, Value, children, entries

_FEATURE_LIST = Type(Sort.LIST, item=FEATURE, item_fields=tuple(KINDS))
_SORTS = {"google.protobuf.Timestamp": Sort.TIMESTAMP, "google.protobuf.Duration": Sort.DURATION}
_SCALARS = {
    FieldDescriptor.TYPE_BOOL: Type(Sort.BOOL),
    FieldDescriptor.TYPE_STRING: TEXT,
    FieldDescriptor.TYPE_BYTES: TEXT,
}


class FieldNames:
    """Gives the types of fields, and collects the paths that are named."""

    naming_hint = 'write an awkward name as fields["from"]'

    def __init__(self, message_type: type[runtime.Message]) -> None:
        self.type = Type(Sort.MESSAGE, descriptor=message_type.DESCRIPTOR, path=())
        self.fields = fields_of(message_type.DESCRIPTOR)
        self._paths: dict[tuple[str, ...], AnyDescriptor] = {}

    def binder(self, batch: pa.RecordBatch, rows: Mask) -> Callable[[str], Value]:
        whole = [Part(batch.to_struct_array(), None, rows)]
        return lambda name: whole

    def seen(self, batch: pa.RecordBatch, block: Block) -> frozenset[str]:
        return frozenset()

    def field(self, message: Type, name: str) -> Type:
        """The type of a message's field, which is now to be decoded."""
        assert message.path is not None
        field, path = fields_of(message.descriptor)[name], (*message.path, name)
        if is_map(field):
            key, value = (field.message_type.fields_by_number[number] for number in (1, 2))
            return Type(Sort.MAP, _scalar_type(key), self._item(value, path), ("key",))
        item = self._item(field, path)
        return Type(Sort.LIST, item) if is_repeated(field) else item

    def _item(self, field: AnyField, path: tuple[str, ...]) -> Type:
        self._paths[path] = held = field.message_type
        if held is None:
            return _scalar_type(field)
        message = Type(_SORTS.get(held.full_name, Sort.MESSAGE), descriptor=held, path=path)
        if message.sort is not Sort.MESSAGE:  # as two numbers, since Arrow's times end in 2262
            self.field(message, "seconds")
            self.field(message, "nanos")
        return message

    def columns(self) -> list[str]:
        holders = {path[:-1] for path in self._paths}
        return [
            ".".join(path + _cheapest_field(held))
            for path, held in self._paths.items()
            if path not in holders
        ]


def _scalar_type(field: AnyField) -> Type:
    if field.enum_type is not None:
        return Type(Sort.ENUM, descriptor=field.enum_type)
    return _SCALARS.get(field.type, NUMBER)


def _cheapest_field(message: AnyDescriptor) -> tuple[str, ...]:
    """The one field to decode of a message that is only counted, or tested with `is None`."""
    fields = [] if message is None else [f for f in message.fields if f.message_type is None]
    fields.sort(key=lambda field: (_scalar_type(field) is TEXT, is_repeated(field)))
    return tuple(field.name for field in fields[:1])


class FeatureNames:
    """The names of an Example or a SequenceExample, which only the records can confirm.

    A feature goes by its label: its name, or `feature_lists["name"]` for a feature list.
    """

    naming_hint = 'write an awkward name as features["image/height"]'

    def __init__(self, message_type: type[runtime.Message]) -> None:
        self._message_type = message_type
        self._is_sequence = is_sequence_example(message_type.DESCRIPTOR)
        self.spaces = ("features", "context", FEATURE_LISTS) if self._is_sequence else ("features",)
        self.named: dict[str, ast.expr] = {}
        self._places: dict[str, tuple[str, bool]] = {}

    def feature(self, node: ast.expr, space: str, name: str, depth: int) -> tuple[Type, Evaluate]:
        is_list = space == FEATURE_LISTS
        label = _list_label(name) if is_list else name
        self.named.setdefault(label, node)
        self._places[label] = name, is_list
        return _FEATURE_LIST if is_list else FEATURE, lambda scope: scope.look_up(label, depth)

    def columns(self) -> list[str]:
        places = self._places.values()
        return [f"{FEATURE_LISTS}.{name}" if is_list else name for name, is_list in places]

    def _column(self, batch: pa.RecordBatch, label: str) -> pa.Array | None:
        name, is_list = self._places[label]
        index = batch.schema.get_field_index(FEATURE_LISTS if is_list else name)
        if index < 0:
            return None
        column = batch.column(index)
        if not is_list:
            return column
        return column.field(name) if column.type.get_field_index(name) >= 0 else None

    def binder(self, batch: pa.RecordBatch, rows: Mask) -> Callable[[str], Value]:
        def bound(label: str) -> Value:
            column = self._column(batch, label)
            value = [] if column is None else entries(column, None, rows)
            return value if self._places[label][1] else children(value, KINDS)

        return bound

    def seen(self, batch: pa.RecordBatch, block: Block) -> frozenset[str]:
        """The named features that a record has; if some lack, others too, to suggest instead."""
        labels = {
            label
            for label in self.named
            if (column := self._column(batch, label)) is not None
            and column.null_count < len(column)
        }
        if len(labels) < len(self.named):
            labels |= self._labels_in(block.payload(0))
        return frozenset(labels)

    def _labels_in(self, payload: bytes) -> set[str]:
        try:
            record = self._message_type.FromString(payload)
        except PARSE_ERRORS:  # in a feature that is not named
            return set()
        if not self._is_sequence:
            return set(record.features.feature)  # type: ignore[attr-defined]
        return {*record.context.feature, *map(_list_label, record.feature_lists.feature_list)}  # type: ignore[attr-defined]

    def is_among(self, label: str, names: Collection[str]) -> bool:
        """Whether one of `names`, which are spelt as in `columns`, means this feature."""
        name, is_list = self._places[label]
        return name in names or (is_list and f"{FEATURE_LISTS}.{name}" in names)

    def unseen_problem(self, label: str, seen: Collection[str], path: str | None) -> str:
        """`path` is the text around the name, if the whole of it could be one name."""
        name, is_list = self._places[label]
        spellings = {_name_in(other): _spelling(other) for other in sorted(seen)}
        close = [name] if name in spellings else near(name, spellings)
        problem = f"no record has the {'feature list' if is_list else 'feature'} {name!r:.200}"
        if path and (path in spellings or not close):
            return f"{problem}; this is read as arithmetic, so for one name write {_spelling(path)}"
        if close:
            return f"{problem}; did you mean {' or '.join(spellings[each] for each in close)}?"
        return f"{problem}; `pbstream schema` lists the features (a text value needs quotes)"


def _list_label(name: str) -> str:
    return f'{FEATURE_LISTS}["{name}"]'


def _name_in(label: str) -> str:
    before, after = _list_label("\0").split("\0")
    return label.removeprefix(before).removesuffix(after) if label.startswith(before) else label


def _spelling(label: str) -> str:
    shown = repr(label)[1:-1]
    return shown if label.isidentifier() or _name_in(label) != label else f'features["{shown}"]'
