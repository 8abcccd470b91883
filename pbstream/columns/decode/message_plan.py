"""Turns a descriptor and its columns' types into the tables that `message_kernel` walks by."""

from __future__ import annotations

from array import array
from itertools import repeat
from typing import Any

import pyarrow as pa
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import Message

from pbstream.columns.decode import nodes_inline as kernel
from pbstream.columns.decode.layout import Layout, Place, never_null, tabulate
from pbstream.columns.decode.message_kernel import Walk
from pbstream.columns.decode.pending_block import PendingBlock, too_large
from pbstream.columns.decode.table_inline import A_PRESENT, A_ROW
from pbstream.columns.schema import is_message_set
from pbstream.core.errors import option
from pbstream.messages.descriptors import (
    DELIMITED,
    FIXED32,
    FIXED64,
    VARINT,
    AnyDescriptor,
    AnyField,
    fields_of,
    is_map,
    is_repeated,
    is_required,
    wire_type,
)

# A field's action by its type, or else by its wire type. Its column can ask for another.
_TYPE_ACTIONS = {
    Field.TYPE_INT32: kernel.AS_INT32,
    Field.TYPE_UINT32: kernel.AS_INT32,
    Field.TYPE_SINT64: kernel.AS_SINT64,
    Field.TYPE_SINT32: kernel.AS_SINT32,
    Field.TYPE_BOOL: kernel.AS_BOOL,
    Field.TYPE_ENUM: kernel.AS_ENUM_NUMBER,
    Field.TYPE_BYTES: kernel.AS_BYTES,
    Field.TYPE_STRING: kernel.AS_TEXT_BYTES,
}
_WIRE_ACTIONS = {VARINT: kernel.AS_INT64, FIXED32: kernel.AS_FIXED32, FIXED64: kernel.AS_FIXED64}
# By the type id of a column: the action that it asks for.
_MESSAGE_ACTIONS = {
    pa.binary().id: kernel.AS_SERIALIZED,
    pa.bool_().id: kernel.AS_FLAG,
    pa.timestamp("s").id: kernel.AS_TIMESTAMP,
    pa.duration("s").id: kernel.AS_DURATION,
}
_TICKS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_REQUIRED_BITS = 62
_GUIDE_ROWS = 8  # fewer say too little about the next block


class MessagePlan:
    """Decodes blocks of one message type into `schema`, which `message_types` has chosen."""

    can_widen = is_sparse = False

    def __init__(
        self,
        message_type: type[Message],
        schema: pa.Schema,
        *,
        allow_partial: bool,
        cuts_times: bool = False,
    ) -> None:
        """With `cuts_times`, a `Timestamp` loses the digits that its column has no room for."""
        self._cuts_times = cuts_times
        self._message_type = message_type
        self._allow_partial = allow_partial
        self._table, root = tabulate(pa.struct(schema))
        self._spare = len(self._table)
        self._described: dict[int, tuple[AnyField, pa.DataType]] = {}
        self._enums: dict[str, dict[str, int]] = {}
        self._checkers: dict[str, dict[str, int]] = {}
        self._unlinked: list[tuple[int, AnyDescriptor]] = []
        self.nodes = array("q")
        self.lookups = array("q")
        self.names = b" "  # so that no name starts at 0
        self.has_maps = False
        self._earlier: tuple[array[int], int] | None = None  # a batch's table and payload size
        node = self._new_node(N_ACTION=kernel.AS_STRUCT)
        self._set(node, **self._members(message_type.DESCRIPTOR, root))
        self._link_checkers()
        self.layout = Layout(schema, self._table)
        self.schema, self.array_count = schema, self.layout.array_count

    def reads(self, column: str) -> bool:
        return column in self.schema.names

    def decode(self, pending: PendingBlock, *, may_widen: bool) -> pa.RecordBatch:
        size = pending.block.payload_size + 1
        batch = None
        if earlier := self._earlier:
            walk = Walk(pending.block, self, False)
            batch = walk.fill_unmeasured(earlier[0], size / earlier[1])
        if batch is None:
            walk = self._measured(pending)
            batch = walk.fill()
        if batch is None:
            raise too_large()
        # A guess makes room in every array, which a type with many unused fields cannot afford.
        table = walk.table
        unused = table[A_PRESENT::A_ROW].count(0)
        is_guide = len(batch) >= _GUIDE_ROWS and unused <= len(table) // A_ROW // 2 + 2
        self._earlier = (table, size) if is_guide else None
        return batch

    def _measured(self, pending: PendingBlock) -> Walk:
        walk = Walk(pending.block, self, False)
        if unusual := walk.measure():
            pending.canonicalize(unusual, self._message_type, allow_partial=self._allow_partial)
            while misfits := (walk := Walk(pending.block, self, True)).measure():
                pending.reject({row: self._explain(node) for row, node in misfits.items()})
        return walk

    def _explain(self, node: int) -> str:
        if node not in self._described:
            return "the record nests too deeply, or is malformed in a way that the runtime passes"
        field, kind = self._described[node]
        if kind == pa.string():
            return (
                f"{field.full_name} is not UTF-8, as an Arrow string must be; "
                f"give it the type pyarrow.binary() in {option('schema')}"
            )
        problem = f"{field.full_name} is invalid or out of range for {kind}"
        if pa.types.is_temporal(kind) and kind.unit != "ns":
            problem += ", or has finer digits"
        if pa.types.is_timestamp(kind) and not self._cuts_times:
            problem += f"; {option('timestamps', 'us')} holds the years 1 to 9999 in microseconds"
        return (
            f"{problem}; in {option('schema')}, it can have another unit, or be a struct of its "
            "seconds and nanos"
        )

    def _new_node(self, **values: int) -> int:
        node = len(self.nodes)
        self.nodes.extend((0,) * kernel.N_ROW)
        self._set(node, N_GUARD=node, **values)
        return node

    def _set(self, node: int, **values: int) -> None:
        for name, value in values.items():
            self.nodes[node + getattr(kernel, name)] = value

    def _members(
        self, descriptor: AnyDescriptor, place: Place | None, map_node: int = 0
    ) -> dict[str, int]:
        """Add nodes for a message's fields, and return the values for the message's own node.

        With no place, all its fields are checked and none is written.
        """
        fields = {} if is_message_set(descriptor) else fields_of(descriptor)
        places: dict[str, Place | None] = dict.fromkeys(fields)
        if place is not None:
            names = (place.type.field(number).name for number in range(len(place.children)))
            places = dict(zip(names, place.children, strict=True))
        tags: dict[int, int] = {}
        guards: dict[str, int] = {}
        needs = required = defaults = 0
        for name, child in places.items():
            field = fields[name]
            node = self._field_node(field, child, tags, in_map=bool(map_node))
            if field.containing_oneof is not None:
                self._set(node, N_GUARD=guards.setdefault(field.containing_oneof.name, node))
            if map_node and field.number == 1:
                self._set(node, N_MAP=map_node)
            # The runtime fills in what a map's entry lacks.
            if map_node or (is_required(field) and not self._allow_partial):
                needs |= 1 << min(required, _REQUIRED_BITS)
                self._set(node, N_BIT=1 << required if required < _REQUIRED_BITS else 0)
                required += 1
            elif self.nodes[node + kernel.N_ACTION] == kernel.AS_ENUM_NAME and _is_implicit(field):
                self._set(node, N_NEXT_DEFAULT=defaults)
                defaults = node
        for name, field in fields.items():
            oneof = field.containing_oneof
            if name not in places and oneof is not None and oneof.name in guards:
                tags[_tag(field)] = rival = self._new_node(N_ACTION=kernel.AS_RIVAL)
                self._set(rival, N_GUARD=guards[oneof.name])
        short_tags = len(self.lookups)
        self.lookups.extend(map(tags.get, range(128), repeat(0)))
        facts = {"N_SHORT_TAGS": short_tags, "N_NEEDS": needs, "N_DEFAULTS": defaults}
        return self._lookup(tags) | facts

    def _field_node(
        self, field: AnyField, place: Place | None, tags: dict[int, int], *, in_map: bool
    ) -> int:
        action = _TYPE_ACTIONS.get(
            field.type, _WIRE_ACTIONS.get(wire_type(field), kernel.AS_STRUCT)
        )
        tags[_tag(field)] = node = self._new_node(N_ARRAY=self._spare)
        if place is not None and (in_map or not field.has_presence):
            never_null(self._table, place)
        if is_repeated(field):
            self._set(node, N_LIST=self._spare if place is None else place.at)
            place = place and place.children[0]
            if place is not None:
                never_null(self._table, place)
            if action <= kernel.AS_FIXED64:
                tags[field.number << 3 | DELIMITED] = node
        kind = None if place is None else place.type
        if place is not None:
            self._set(node, N_ARRAY=place.at)
            self._described[node] = field, kind
        if kind == pa.string():
            action = kernel.AS_TEXT if field.enum_type is None else kernel.AS_ENUM_NAME
        if field.enum_type is not None:
            self._set(node, **self._enum(field.enum_type))
        if field.message_type is not None:
            action = self._message_action(node, field, place)
        self._set(node, N_ACTION=action)
        return node

    def _message_action(self, node: int, field: AnyField, place: Place | None) -> Any:
        action = kernel.AS_MAP_ENTRY if is_map(field) else kernel.AS_STRUCT
        if place is not None:
            action = _MESSAGE_ACTIONS.get(place.type.id, action)
        if place is None or action == kernel.AS_SERIALIZED:
            self._unlinked.append((node, field.message_type))
        elif action in (kernel.AS_TIMESTAMP, kernel.AS_DURATION):
            tick = _TICKS[place.type.unit]
            self._set(node, N_TICK=tick, N_MAX_SECONDS=(2**63 - 1) // (10**9 // tick))
            self._set(node, N_CUTS=self._cuts_times and action == kernel.AS_TIMESTAMP)
        else:
            self.has_maps |= is_map(field)
            self._set(node, **self._members(field.message_type, place, node * is_map(field)))
        return action

    def _link_checkers(self) -> None:
        """Point the nodes that only check at their type's fields, which may form a cycle."""
        while self._unlinked:
            node, descriptor = self._unlinked.pop()
            if descriptor.full_name not in self._checkers:
                self._checkers[descriptor.full_name] = self._members(descriptor, None)
            self._set(node, **self._checkers[descriptor.full_name])

    def _enum(self, enum: Any) -> dict[str, int]:
        if enum.full_name not in self._enums:
            spans: dict[int, int] = {}
            names = bytearray(self.names)
            for value in enum.values:  # of aliases, the first names the number
                spans.setdefault(value.number % 2**32 << 3, len(names) << 32 | len(value.name))
                names += value.name.encode()
            self.names = bytes(names)
            self._enums[enum.full_name] = {**self._lookup(spans), "N_CLOSED": enum.is_closed}
        return self._enums[enum.full_name]

    def _lookup(self, entries: dict[int, int]) -> dict[str, int]:
        """Add a hash table of pairs, in which `Walk.look_up` probes from `key >> 3`."""
        start, mask = len(self.lookups), (2 << len(entries).bit_length()) - 1
        self.lookups.extend((0, 0) * (mask + 1))
        for key, value in entries.items():
            bucket = key >> 3 & mask
            while self.lookups[start + 2 * bucket + 1]:
                bucket = bucket + 1 & mask
            self.lookups[start + 2 * bucket : start + 2 * bucket + 2] = array("q", (key, value))
        return {"N_LOOKUP": start, "N_MASK": mask}


def _tag(field: AnyField) -> int:
    return int(field.number << 3 | wire_type(field))


def _is_implicit(field: AnyField) -> bool:
    return not field.has_presence and not is_repeated(field)
