"""Columns as the features of an Example or a SequenceExample."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pbstream.columns.dense import list_lengths
from pbstream.columns.encode.arrays import (
    LIST_TYPES,
    Lists,
    Unfit,
    children,
    flattened,
    is_tensor,
    listed,
    overlap,
    without_nulls,
)
from pbstream.columns.encode.casting import is_bytes, is_number, schema_hint, to_bytes, to_number
from pbstream.columns.encode.encode_kernel import (
    Entry,
    Node,
    PackedFixed,
    PackedVarints,
    Repeated,
    Strings,
    Submessage,
    sequence,
)
from pbstream.columns.schema import KINDS, KINDS_COLUMN, KINDS_KEY, NO_KIND, NULLS_KEY
from pbstream.core.errors import Error
from pbstream.messages.descriptors import FEATURE_LISTS

# The tags of length-delimited fields 1, 2 and 3.
FIRST, SECOND, THIRD = 0x0A, 0x12, 0x1A
BYTES_LIST, FLOAT_LIST, INT64_LIST = FIRST, SECOND, THIRD
_KIND_TAGS = dict(zip(KINDS, (BYTES_LIST, FLOAT_LIST, INT64_LIST), strict=True))
_INT64, _FLOAT32, _NULL = pa.int64(), pa.float32(), pa.null()

Column = tuple[pa.Field, pa.Array]


def is_kinds_struct(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.StructType) and all(
        field.name in KINDS and not isinstance(field.type, pa.StructType) for field in kind
    )


def holds_feature_lists(field: pa.Field) -> bool:
    """Whether this column of a SequenceExample is the struct of its feature lists."""
    kind = field.type
    if field.name != FEATURE_LISTS or not isinstance(kind, pa.StructType):
        return False
    # A context feature of that name and of several kinds has lists of plain values only.
    return not (kind.num_fields and is_kinds_struct(kind)) or any(map(holds_steps, kind))


def holds_steps(field: pa.Field) -> bool:
    """Whether this column of a SequenceExample is a feature list: a list of lists."""
    kind = field.type
    return hasattr(kind, "value_field") and pa.types.is_nested(kind.value_type)


def list_name(field: pa.Field) -> str:
    """The feature list that such a column holds. It may be spelt as in `columns`."""
    return str(field.name).removeprefix(f"{FEATURE_LISTS}.")


@dataclass(frozen=True)
class ExampleNodes:
    """Builds the nodes for a batch.

    Attributes:
        sequences: Whether the records are SequenceExamples.
        restore_kindless: Whether to write a null as a key with no kind, where field metadata says
            that this is what it was.
        cast: The features whose kind the user has chosen, whatever `KINDS_COLUMN` says.
    """

    sequences: bool
    restore_kindless: bool = False
    cast: frozenset[str] = frozenset()

    def root(self, columns: list[Column], rows: int) -> Node:
        context: list[tuple[str, Node]] = []
        feature_lists: list[tuple[str, Node]] = []
        kinds = {
            name: names
            for field, array in columns
            if _holds_kinds(field) and array.type != _NULL
            for name, names in children(array)
        }
        for field, array in columns:
            if _holds_kinds(field):
                continue
            if self.sequences and holds_feature_lists(field):
                for child, (name, steps) in zip(field.type, children(array), strict=True):
                    if steps.type != _NULL:
                        feature_lists.append((name, self._steps(steps, child)))
            elif self.sequences and holds_steps(field):
                feature_lists.append((list_name(field), self._steps(array, field)))
            else:
                node = self._context_feature(array, field, kinds.get(field.name))
                context.append((field.name, node))
        maps = ((context, FIRST), (feature_lists, SECOND))
        return sequence([_map(entries, tag, rows) for entries, tag in maps if entries], rows)

    def _context_feature(self, array: pa.Array, field: pa.Field, kinds: pa.Array | None) -> Node:
        if kinds is not None:
            were_integers = _rows_of_kind(kinds, "int64_list")
            if field.name not in self.cast and pa.types.is_floating(_value_type(array.type)):
                node = self._floats_and_integers(array, field.name, were_integers)
            else:
                node = self._feature(array, field)
            keys = pa.array(were_integers, mask=~_rows_of_kind(kinds, NO_KIND))
            return sequence([node, Repeated(keys, Node(0), 0, 0)], len(array))
        node = self._feature(array, field)
        if self.restore_kindless and (field.metadata or {}).get(NULLS_KEY) == b"kindless":
            return sequence([node, Node(len(array))], len(array))
        return node

    def _steps(self, array: pa.Array, field: pa.Field) -> Node:
        if not isinstance(array.type, LIST_TYPES):
            raise Error(f"feature list {field.name!r} is {array.type}, but must be a list of steps")
        steps = Lists.of(array)
        return steps.node(Submessage(None, self._feature(steps.values, field), FIRST))

    def _feature(self, array: pa.Array, field: pa.Field) -> Node:
        """The inside of a `Feature` for each row."""
        if (node := _as_decoded(array)) is not None:
            return node
        name = field.name
        if is_kinds_struct(array.type):
            kinds = children(array)
            if overlap([values for _, values in kinds]):
                raise Unfit(name, "it has values of two kinds, but a feature has one")
            nodes = [self._kind(values, name, _KIND_TAGS[kind]) for kind, values in kinds]
            # The empty run makes the key appear where no kind does.
            return sequence([*nodes, Repeated(array, Node(0), 0, 0)], len(array))
        if (
            field.metadata
            and KINDS_KEY in field.metadata
            and _value_type(array.type) == pa.float64()
        ):
            return self._floats_and_integers(array, name, np.zeros(len(array), bool))
        return self._kind(array, name)

    def _floats_and_integers(self, array: pa.Array, name: str, were_integers: np.ndarray) -> Node:
        floats, integers = _by_kind(array, name, were_integers)
        nodes = [self._kind(floats, name, FLOAT_LIST), self._kind(integers, name, INT64_LIST)]
        return sequence(nodes, len(array))

    def _kind(self, array: pa.Array, name: str, tag: int = 0) -> Node:
        """A list of the kind with this tag, or of the kind that suits the values."""
        if isinstance(array.type, LIST_TYPES):
            lists = Lists.of(array)
            if is_tensor(array.type):
                return self._kind(flattened(array, name), name, tag)
            without_nulls(lists.values, name)
        else:
            lists = Lists(array, array, 0, 1)
        values = lists.values
        kind = values.type
        if kind == _NULL:
            if tag or array.null_count == len(array):
                return lists.node(Node(len(values)), tag)
            raise Error(
                f"column {name!r} has only empty lists, so its kind is not known; "
                f"say which, as in {schema_hint(name, 'pa.list_(pa.int64())')}"
            )
        if is_bytes(kind) and tag in (0, BYTES_LIST):
            return lists.node(Strings(*to_bytes(values, name), FIRST), BYTES_LIST)
        if not is_number(kind) or tag == BYTES_LIST:
            raise Error(
                f"column {name!r} is {array.type}, which no feature can hold; "
                + _way_out(name, array.type)
            )
        if tag == FLOAT_LIST or (not tag and pa.types.is_floating(kind)):
            floats = to_number(values, _FLOAT32, name)
            return lists.node(PackedFixed(floats, FIRST), FLOAT_LIST)
        integers = to_number(values, _INT64, name)
        return lists.node(PackedVarints(integers, FIRST), INT64_LIST)


def _as_decoded(array: pa.Array) -> Node | None:
    """The node for a list that needs no cast or check, made quickly; None for any other array."""
    if type(array) is not pa.ListArray:
        return None
    values = array.values
    if values.null_count:
        return None
    if type(values) is pa.Int64Array:
        return Repeated(array, PackedVarints(values, FIRST), 4, 0, INT64_LIST, True)
    if type(values) is pa.FloatArray:
        return Repeated(array, PackedFixed(values, FIRST), 4, 0, FLOAT_LIST, True)
    if type(values) is pa.BinaryArray:
        return Repeated(array, Strings(values, False, FIRST), 4, 0, BYTES_LIST, True)
    return None


def _map(entries: list[tuple[str, Node]], tag: int, rows: int) -> Node:
    bodies = dict(entries)
    if len(bodies) < len(entries):
        names = [name for name, _ in entries]
        twice = next(name for name in bodies if names.count(name) > 1)
        raise Error(f"two columns are named {twice!r}")
    nodes: list[Node] = [Entry(name.encode(), bodies[name]) for name in sorted(bodies)]
    return Submessage(None, sequence(nodes, rows), tag, implicit=True)


def _holds_kinds(field: pa.Field) -> bool:
    return field.name == KINDS_COLUMN and bool(
        field.type == _NULL or pa.types.is_struct(field.type)
    )


def _rows_of_kind(kinds: pa.Array, name: str) -> np.ndarray:
    return np.asarray(pc.equal(kinds.cast(pa.string()), name).fill_null(False))


def _value_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if isinstance(kind, LIST_TYPES) else kind


def _by_kind(array: pa.Array, name: str, were_integers: np.ndarray) -> tuple[pa.Array, pa.Array]:
    """A column as two: its float rows, and those that were integers or that only int64 holds."""
    if isinstance(array.type, LIST_TYPES):
        counts, values = list_lengths(array), without_nulls(array.flatten(), name)
    else:
        counts, values = np.asarray(array.is_valid()).astype(np.int64), array.drop_null()
    numbers = values.to_numpy()
    rows = np.repeat(np.arange(len(array)), counts)
    with np.errstate(over="ignore", invalid="ignore"):
        whole = (numbers.astype(np.int64) == numbers) & (numbers < 2.0**63)
        needs_int64 = whole & (numbers.astype(np.float32) != numbers)
    integer = were_integers & np.asarray(array.is_valid())
    integer[rows[needs_int64]] = True
    integer[rows[~whole]] = False
    floating = np.asarray(array.is_valid()) & ~integer
    return (
        listed(counts * floating, pa.array(numbers[floating[rows]]), pa.array(~floating)),
        listed(
            counts * integer, pa.array(numbers[integer[rows]].astype(np.int64)), pa.array(~integer)
        ),
    )


def _way_out(name: str, kind: pa.DataType) -> str:
    if isinstance(kind, pa.StructType):
        field = kind.field(0)
        hint = schema_hint(f"{name}.{field.name}", "...")
        return f"name a field of it, as in {hint}, and each of its fields becomes a feature"
    shape = "{}"
    if isinstance(kind, LIST_TYPES):
        shape, kind = "pa.list_({})", kind.value_type
    if pa.types.is_nested(kind):
        return "flatten it, or write another message type (a SequenceExample takes lists of lists)"
    text = f"pass {schema_hint(name, shape.format('pa.string()'))} to write it as text"
    if pa.types.is_decimal(kind):
        return f"{text}, or pa.float32() to round it"
    return f"{text}, or pa.int64() to write the count of its units"
