"""The user's own types and functions, from their names on the command line."""

import importlib
import os
import sys
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from pbstream.cli.options import RAW, InputOptions
from pbstream.core.errors import Error, UsageError

if TYPE_CHECKING:
    from google.protobuf.message import Message


def named_type(options: InputOptions) -> "type[Message] | None":
    """The class that `--type` names, if it names one."""
    name = options.type_name
    if options.include and not options.proto:
        raise UsageError("-I goes with --proto")
    if options.proto and name is None:
        raise UsageError("--proto needs --type, to say which of its messages the records are")
    if name is None or (name == RAW and not options.proto):
        return None
    from pbstream.messages.loading import message_type

    if ":" in name and not options.proto:
        place, _, inner = name.rpartition(":")
        name = f"{_module(place, '--type').__name__}:{inner}"
    try:
        return message_type(name, options.proto, include=options.include or ())
    except Error as error:  # protoc has a line for each complaint
        raise Error(" ".join(error.wording.splitlines())) from error


def named_function(name: str, option: str, *, by_value: bool = False) -> Callable[[Any], object]:
    """`module:function` or `file.py:function`. A class is called, for its instance.

    With `by_value`, a module from the user's folder travels with the function, to other machines.
    """
    place, _, inner = name.rpartition(":")
    if not place or not inner:
        raise UsageError(f"{option} takes module:function or file.py:function, not {name!r}")
    module = _module(place, option)
    try:
        found: Any = reduce(getattr, inner.split("."), module)
    except AttributeError:
        own = [
            key
            for key, value in vars(module).items()
            if callable(value) and getattr(value, "__module__", None) == module.__name__
        ]
        there = f"; it has {', '.join(own[:8])}" if own else ""
        raise Error(f"{option}: {place} has no {inner!r}{there}") from None
    function: Callable[[Any], object] = found() if isinstance(found, type) else found
    if not callable(function):
        raise Error(f"{option}: {name} is not a function")
    top = place.partition(".")[0]
    if by_value and (place.endswith(".py") or os.path.isfile(f"{top}.py") or os.path.isdir(top)):
        _send_by_value(module)
    return function


def _module(place: str, option: str) -> ModuleType:
    """As for `python file.py` and `python -m module`, the folder comes first on the path."""
    path = Path(place).absolute() if place.endswith(".py") else None
    if path and not path.is_file():
        raise Error(f"{option}: {place}: no such file")
    folder = str(path.parent if path else Path.cwd())
    if folder not in sys.path:
        sys.path.insert(0, folder)
    importlib.invalidate_caches()
    try:
        return _module_at(path) if path else importlib.import_module(place)
    except Exception as error:
        raise Error(f"{option}: cannot import {place}: {type(error).__name__}: {error}") from error


def _module_at(path: Path) -> ModuleType:
    from importlib.util import find_spec, module_from_spec, spec_from_file_location

    spec = find_spec(path.stem) if path.stem.isidentifier() else None
    if spec and spec.origin == str(path):
        return importlib.import_module(path.stem)
    # Its name is taken or is not an identifier, so workers get the module by value.
    spec = spec_from_file_location(f"pbstream_user_{path.stem.replace('.', '_')}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    _send_by_value(module)
    return module


def _send_by_value(module: ModuleType) -> None:
    import cloudpickle

    cloudpickle.register_pickle_by_value(module)
