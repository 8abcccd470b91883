"""Dotted field paths, as `select`, `drop` and `columns` take them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TypeAlias

from pbstream.core.checks import near_names
from pbstream.core.errors import Error, option
from pbstream.messages.descriptors import AnyDescriptor, fields_of, value_field

MAX_PATH_LENGTH = 50  # a step into a map is two levels, and messages nest 100 deep
_STEP = re.compile(r"\.(?![^\[]*\])")  # a dot that is not inside an extension's brackets

Paths: TypeAlias = "dict[str, Paths | None]"
"""Field names, each with the paths named inside it, or None if it is named whole."""


def field_paths(root: AnyDescriptor, names: list[str], asked_by: str) -> Paths:
    """Dotted paths as a tree. One that the type lacks is an error in the name of `asked_by`."""
    for name in names:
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
            descriptor = value_field(fields[step]).message_type
    return path_tree(names)


def path_tree(names: Iterable[str]) -> Paths:
    """In the order given. A whole field overrides the paths inside it."""
    tree: Paths = {}
    for name in names:
        *parents, last = _STEP.split(name)
        level: Paths | None = tree
        for parent in parents:
            level = None if level is None else level.setdefault(parent, {})
        if level is not None:
            level[last] = None
    return tree


def kept_columns(descriptor: AnyDescriptor, select: Paths | None, drop: Paths) -> list[str]:
    """Paths to all that `select` names, or to every field, less what `drop` names."""
    columns = []
    for name, field in fields_of(descriptor).items():
        if (select is not None and name not in select) or (name in drop and drop[name] is None):
            continue
        selected, dropped = (select or {}).get(name), drop.get(name)
        if selected is None and dropped is None:
            columns.append(name)
        else:
            inner = kept_columns(value_field(field).message_type, selected, dropped or {})
            columns += [f"{name}.{path}" for path in inner]
    return columns
