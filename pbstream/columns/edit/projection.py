"""`select=` and `drop=`: features and fields cut out of records on the wire."""

from __future__ import annotations

import re
from array import array
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple, TypeAlias

from google.protobuf import message as runtime
from google.protobuf.descriptor import FieldDescriptor

from pbstream.columns.edit.projection_kernel import ACTIONS, Cutter
from pbstream.columns.encode.fields import near_names
from pbstream.columns.schema import FEATURE_LISTS, fields_of
from pbstream.core.block import Block
from pbstream.core.checks import names_in
from pbstream.core.errors import DecodeError, Error, Report, option
from pbstream.messages.descriptors import (
    AnyDescriptor,
    is_example,
    is_map,
    is_repeated,
    is_required,
    is_sequence_example,
)

CONTEXT, LISTS = 1, 2  # the numbers of the fields that hold features and feature lists
MAX_PATH_LENGTH = 50  # a step into a map is two levels, and messages nest 100 deep
_STEP = re.compile(r"\.(?![^\[]*\])")  # a dot that is not inside an extension's brackets

Rule: TypeAlias = tuple[int, int, int, int, int]
Paths: TypeAlias = "dict[str, Paths | None]"
"""Field names, each with the paths named inside it, or None if it is named whole."""


class Projected(NamedTuple):
    """The records that `Projection.apply` made, and the named features that any of them had."""

    block: Block
    seen: frozenset[str]


class Projection:
    """Keeps only what `select` names, less what `drop` names. Safe to use from several threads.

    For an Example or a SequenceExample the names are features and feature lists, and otherwise
    dotted field paths. Unknown fields go under `select`, except inside a field that is selected
    whole, and stay under `drop`.
    """

    def __init__(
        self,
        message_type: type[runtime.Message],
        *,
        select: str | Iterable[str] | None = None,
        drop: str | Iterable[str] | None = None,
        allow_partial: bool = False,
    ) -> None:
        descriptor = message_type.DESCRIPTOR
        self._cuts: list[Cut] = []
        self.features: dict[str, str] = {}
        # Dropping comes first, so that it sees the features that are not selected.
        for asked_by, given in (("drop", drop), ("select", select)):
            if given is None:
                continue
            names, keep = names_in(asked_by, given), asked_by == "select"
            if keep and not names:
                raise Error(f"{option('select')} names nothing, so every record would be empty")
            if is_example(descriptor) or is_sequence_example(descriptor):
                whole = FEATURE_LISTS in names and is_sequence_example(descriptor)
                keys = _feature_keys(names, is_sequence_example(descriptor))
                self._cuts.append(Cut.of_features(message_type, keys, keep, whole))
                self.features |= {n: asked_by for n in names if not (whole and n == FEATURE_LISTS)}
            else:
                paths = field_paths(descriptor, names, asked_by)
                self._cuts.append(Cut.of_fields(message_type, paths, keep, allow_partial))

    def apply(self, block: Block, report: Report) -> Projected:
        """Cut each record. A malformed one is reported and left out."""
        source, rows = block, range(len(block))
        malformed: set[int] = set()
        seen: set[str] = set()
        for cut in self._cuts:
            block, bad, found = cut.apply(block)
            malformed.update(bad)
            seen.update(found)
        for row in sorted(malformed):
            error = source.error(DecodeError, row, "the record is not well-formed protobuf")
            report(error, source.payload(row))
        if malformed:
            block = block.take(array("q", (row for row in rows if row not in malformed)))
        return Projected(block, frozenset(seen))

    def check_seen(self, seen: Collection[str], asked_by: str | None = None) -> None:
        """Raise for a named feature that is not in `seen`, the union of every `Projected.seen`."""
        for name, named_by in self.features.items():
            if name not in seen:
                raise Error(
                    f"{option(asked_by or named_by)} names the feature {name!r}, which no record "
                    "has; "
                    "check its spelling (`pbstream schema` lists the features)"
                )


class Cut:
    """The tables for one pass of the kernel."""

    def __init__(
        self,
        message_type: type[runtime.Message],
        rules: list[Rule],
        keep_named: bool,
        keys: Mapping[tuple[int, str], list[str]],
    ) -> None:
        self._message_type = message_type
        encoded = (
            (number, key.encode(errors="replace"), names) for (number, key), names in keys.items()
        )
        entries = sorted((number, len(key), key, names) for number, key, names in encoded)
        table, start = array("q"), 0
        for number, size, _, _ in entries:
            table.extend((number, size, start))
            start += size
        flat_rules = array("q", (value for rule in sorted(rules) for value in rule))
        self._tables = (flat_rules, keep_named, b"".join(entry[2] for entry in entries), table)
        self._names = [entry[3] for entry in entries]

    @classmethod
    def of_features(
        cls,
        message_type: type[runtime.Message],
        keys: Mapping[tuple[int, str], list[str]],
        keep_named: bool,
        all_lists: bool = False,
    ) -> Cut:
        """`keys` maps `CONTEXT` or `LISTS` and a key to the names that are seen when it is."""
        rules: list[Rule] = []
        for field in message_type.DESCRIPTOR.fields:
            number = field.number
            rules.append((number, ACTIONS["enter"], number, False, -1))
            action = "filter_named" if all_lists and number == LISTS else "filter"
            rules.append((number << 32 | 1, ACTIONS[action], number, False, -1))
        return cls(message_type, rules, keep_named, keys)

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

    def apply(self, block: Block) -> tuple[Block, list[int], list[str]]:
        """The cut records, row for row; the malformed rows, left empty; the names seen."""
        cutter = Cutter(*self._tables)
        data, edges, malformed, switching = cutter.cut(block)
        if switching:  # rare: the runtime decides which member of each oneof counts
            payloads = block.payloads()
            for row in switching:
                try:
                    message = self._message_type.FromString(payloads[row])
                    payloads[row] = message.SerializePartialToString(deterministic=True)
                except (runtime.DecodeError, UnicodeDecodeError):
                    payloads[row] = b"\0"  # which the kernel will find malformed
            data, edges, malformed, _ = cutter.cut(Block.of(payloads))
        marked = zip(self._names, cutter.seen, strict=True)
        seen = [name for names, mark in marked if mark for name in names]
        return Block(data, edges[:-1], edges[1:], block.origin), malformed, seen


def _feature_keys(names: list[str], sequences: bool) -> dict[tuple[int, str], list[str]]:
    keys: dict[tuple[int, str], list[str]] = {}
    for name in names:
        meanings = {(CONTEXT, name)}
        if sequences:
            meanings |= {(LISTS, name), (LISTS, name.removeprefix(f"{FEATURE_LISTS}."))}
        for key in meanings:
            keys.setdefault(key, []).append(name)
    return keys


def field_paths(root: AnyDescriptor, names: list[str], asked_by: str) -> Paths:
    """Dotted paths as a tree. One that the type lacks is an error in the name of `asked_by`."""
    paths: Paths = {}
    for name in sorted(names, key=len, reverse=True):  # a whole field overrides paths inside it
        steps, descriptor = _STEP.split(name), root
        if len(steps) > MAX_PATH_LENGTH:
            raise Error(f"{option(asked_by)} has a path of more than {MAX_PATH_LENGTH} fields")
        for index, step in enumerate(steps):
            if descriptor is None:
                raise Error(
                    f"{option(asked_by)} names {name!r}, but {steps[index - 1]!r} is not a message"
                )
            fields = fields_of(descriptor)
            if step not in fields:
                raise Error(
                    f"{option(asked_by)} names {name!r}, but {descriptor.full_name} has no field "
                    f"{step!r}" + near_names(step, fields)
                )
            field = fields[step]
            descriptor = (
                field.message_type.fields_by_number[2] if is_map(field) else field
            ).message_type
        inside = paths
        for step in steps[:-1]:
            inside = inside.setdefault(step, {})  # type: ignore[assignment]
        inside[steps[-1]] = None
    return paths
