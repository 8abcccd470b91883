"""A digest of a job's options, and of the user's own code and data that its functions refer to."""

from __future__ import annotations

import hashlib
import io
import pickle
import sys
from contextlib import suppress
from functools import cache
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

from pbstream.jobs.dependencies import is_own
from pbstream.messages.portable import TypeRef

LONGEST_PATH = 4096


class Fingerprint(pickle.Pickler):
    """Pickles what things are made of, never to be loaded.

    Ordinary pickles hold code by name alone, and cloudpickle's differ from run to run.

    Attributes:
        digest: Changes when the values do.
        texts: The short strings among them, any of which may name a file.
    """

    def __init__(self, *values: object) -> None:
        described = io.BytesIO()
        super().__init__(described)
        self.texts: set[str] = set()
        self.dump(values)
        self.digest = hashlib.sha256(described.getvalue()).hexdigest()

    def persistent_id(self, value: Any) -> str | None:
        if type(value) in (set, frozenset):  # their order changes with each process's hash seed
            return repr(sorted(map(repr, value)))
        if isinstance(value, PurePath):
            value = str(value)
        if type(value) is not str:
            return None
        if len(value) <= LONGEST_PATH:
            self.texts.add(value)
        return repr(value)  # or equal strings would differ by their identity

    def reducer_override(self, value: Any) -> Any:
        if value is tuple:
            return NotImplemented
        if isinstance(value, type | FunctionType | CodeType | ModuleType | property):
            return tuple, (), _makeup(value)
        if isinstance(value, _CACHED | staticmethod | classmethod):
            return tuple, (), [value.__wrapped__]
        try:
            value.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
        except Exception:
            return tuple, (), [type(value), getattr(value, "__func__", None)]
        return NotImplemented


_CACHED: Any = type(cache(len))


def _makeup(value: Any) -> list[Any]:
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, ModuleType):
        return [value.__name__]
    if isinstance(value, type) and hasattr(value, "DESCRIPTOR") and hasattr(value, "FromString"):
        return [TypeRef.of(value).fingerprint]
    name, module = f"{value.__module__}.{value.__qualname__}", sys.modules.get(value.__module__)
    is_users = module is None or module.__name__ == "__main__" or is_own(module)
    if isinstance(value, type):
        members = {key: member for key, member in vars(value).items() if key != "__slotnames__"}
        return [name, members, value.__bases__] if is_users else [name]
    cells = []
    for cell in value.__closure__ or ():
        with suppress(ValueError):
            cells.append(cell.cell_contents)
    if not is_users:
        return [name, cells]
    used = _used(value.__globals__, _names(value.__code__), set())
    return [value.__code__, value.__defaults__, value.__kwdefaults__, cells, used]


def _names(code: CodeType) -> list[str]:
    inner = (
        name for const in code.co_consts if isinstance(const, CodeType) for name in _names(const)
    )
    return [*code.co_names, *inner]


def _used(space: dict[str, Any], names: list[str], entered: set[str]) -> dict[str, Any]:
    """What code with these names can reach, also as attributes of the user's own modules."""
    used = {name: space.get(name) for name in names}
    for name, value in list(used.items()):
        if isinstance(value, ModuleType) and is_own(value) and value.__name__ not in entered:
            used[name] = _used(vars(value), names, entered | {value.__name__})
    return used
