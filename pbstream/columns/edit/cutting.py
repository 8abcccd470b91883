"""The tables for `projection_kernel`: which fields and features a pass keeps."""

from __future__ import annotations

from array import array
from collections.abc import Mapping
from typing import TypeAlias

from google.protobuf import message as runtime
from google.protobuf.descriptor import FieldDescriptor

from pbstream.columns.edit.naming import LISTS, Key, NameTable
from pbstream.columns.edit.projection_kernel import ACTIONS, Cutter
from pbstream.columns.edit.rewriting import MALFORMED, Edited
from pbstream.columns.paths import Paths
from pbstream.core.block import Block
from pbstream.core.errors import Error, option
from pbstream.messages.classes import PARSE_ERRORS
from pbstream.messages.descriptors import (
    AnyDescriptor,
    all_fields,
    fields_of,
    is_example,
    is_map,
    is_repeated,
    is_required,
    reachable,
)

Rule: TypeAlias = tuple[int, int, int, int, int]


class Cut:
    """The tables for one pass of the kernel."""

    def __init__(
        self,
        message_type: type[runtime.Message],
        rules: list[Rule],
        keep_named: bool,
        keys: Mapping[Key, list[str]],
    ) -> None:
        self._message_type = message_type
        self._names = NameTable(keys)
        flat_rules = array("q", (value for rule in sorted(rules) for value in rule))
        self._tables = (flat_rules, keep_named, self._names.packed)

    @classmethod
    def of_features(
        cls,
        message_type: type[runtime.Message],
        keys: Mapping[Key, list[str]],
        keep_named: bool,
        all_lists: bool = False,
    ) -> Cut:
        """`keys` has for each key the names that count as seen when it is."""
        rules: list[Rule] = []
        for field in message_type.DESCRIPTOR.fields:
            number = field.number
            rules.append((number, ACTIONS["enter"], number, False, -1))
            action = "filter_named" if all_lists and number == LISTS else "filter"
            rules.append((number << 32 | 1, ACTIONS[action], number, False, -1))
        if is_example(message_type.DESCRIPTOR) and any(key.holder == LISTS for key in keys):
            rules.append((LISTS, ACTIONS["enter_foreign"], LISTS, False, -1))
            rules.append((LISTS << 32 | 1, ACTIONS["filter"], LISTS, False, -1))
        return cls(message_type, rules, keep_named, keys)

    @classmethod
    def of_known_fields(cls, message_type: type[runtime.Message]) -> Cut:
        """Keeps the field numbers that the type has, at every depth."""
        types = reachable(message_type.DESCRIPTOR)
        levels = {held.full_name: level for level, held in enumerate(types)}
        rules: list[Rule] = []
        for level, held in enumerate(types):
            if held.GetOptions().message_set_wire_format:  # its items are groups numbered 1
                rules.append((level << 32 | 1, ACTIONS["named"], 0, True, -1))
            for field in all_fields(held):
                action, inner = "named", 0
                if field.message_type is not None:
                    action = "group" if field.type == FieldDescriptor.TYPE_GROUP else "enter"
                    inner = levels[field.message_type.full_name]
                rules.append((level << 32 | field.number, ACTIONS[action], inner, True, -1))
        return cls(message_type, rules, True, {})

    @classmethod
    def of_fields(
        cls,
        message_type: type[runtime.Message],
        paths: Paths,
        keep_named: bool,
        allow_partial: bool,
    ) -> Cut:
        rules: list[Rule] = []
        levels: list[tuple[AnyDescriptor, Paths]] = [(message_type.DESCRIPTOR, paths)]
        for level, (descriptor, named) in enumerate(levels):
            oneofs: dict[str, int] = {}
            for name, field in fields_of(descriptor).items():
                inside = named.get(name)
                if is_required(field) and not (
                    allow_partial or inside is not None or (name in named) == keep_named
                ):
                    raise Error(
                        f"{option('select' if keep_named else 'drop')} "
                        f"{'leaves out' if keep_named else 'removes'} "
                        f"{field.full_name}, which is required; keep it, or pass "
                        f"{option('allow_partial', True)}"
                    )
                oneof, slot = field.containing_oneof, -1
                if oneof and any(member.name in named for member in oneof.fields):
                    slot = oneofs.setdefault(oneof.name, len(rules))
                action = "named" if name in named else "pass"
                if inside is not None:
                    action = "group" if field.type == FieldDescriptor.TYPE_GROUP else "enter"
                    if is_map(field):
                        inside = {"value": inside, **({"key": None} if keep_named else {})}
                    levels.append((field.message_type, inside))
                if name in named or slot >= 0:
                    key = level << 32 | field.number
                    rules.append((key, ACTIONS[action], len(levels) - 1, is_repeated(field), slot))
        return cls(message_type, rules, keep_named, {})

    def apply(self, block: Block) -> Edited:
        """The cut records. A malformed one is left empty."""
        marks = bytearray(len(self._names.keys))
        cutter = Cutter(*self._tables, marks)
        data, edges, malformed, switching = cutter.cut(block)
        if switching:  # rare: the runtime decides which member of each oneof counts
            payloads = block.payloads()
            for row in switching:
                try:
                    message = self._message_type.FromString(payloads[row])
                    payloads[row] = message.SerializePartialToString(deterministic=True)
                except PARSE_ERRORS:
                    payloads[row] = b"\0"  # which the kernel will find malformed
            data, edges, malformed, _ = cutter.cut(Block.of(payloads))
        cut = Block(data, edges[:-1], edges[1:], block.origin)
        return Edited(cut, dict.fromkeys(malformed, MALFORMED), self._names.seen(marks))
