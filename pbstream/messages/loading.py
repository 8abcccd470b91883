"""Message classes from a name, with no code generation step."""

import difflib
import importlib
import itertools
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import DecodeError as WireError
from google.protobuf.message import Message

from pbstream import protos
from pbstream.core.errors import Error, option
from pbstream.core.keywords import public
from pbstream.messages import portable
from pbstream.protos._index import EXPORTS

StrPath = str | os.PathLike[str]
Paths = StrPath | Iterable[StrPath]

_WELL_KNOWN = ["any", "duration", "empty", "field_mask", "struct", "timestamp", "wrappers"]
_MAX_COMPLAINTS = 10
_IMPORT = re.compile(rb"""\bimport\s+(?:public\s+|weak\s+)?["']([^"'\0\n]{1,200})["']""")
_LOG_LINE = re.compile(r"WARNING: All log|[IW]\d{4} |.*: warning: ")


@public
def message_type(full_name: str, proto: Paths | None = None, *, include: Paths = ()) -> type[Any]:
    """The message class of that name. It and its instances can be pickled.

    Args:
        full_name: `package.Message`, or just `Message` if only one has that name. Without
            `proto` it is a bundled or well-known type, or `module:Class` for a generated one.
        proto: A `.proto` file or a descriptor set, or a list of them. Add the files that declare
            extensions, or types that an `Any` holds.
        include: Folders in which to look for imports, like protoc's `-I`. By default they are
            looked for in the file's folder and the folders above it.
    """
    if not isinstance(full_name, str):
        raise Error(
            f"message_type takes a type's name, not {full_name!r:.80}; a class needs no loading"
        )
    if proto is not None and (paths := _paths(proto)):
        where = ", ".join(map(str, paths))
        return _choose(full_name, _load(paths, _paths(include)), where)
    if ":" in full_name:
        return _import(full_name)
    if full_name in EXPORTS and isinstance(cls := getattr(protos, full_name), type):
        return cls
    advice = f"; for a type of your own, give its .proto file ({option('proto')})"
    return _choose(full_name, _bundled(), "the bundled types", advice)


def _paths(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else list(map(Path, paths))


def _choose(
    name: str, classes: dict[str, type[Message]], where: str, advice: str = ""
) -> type[Message]:
    name = name.removeprefix(".")
    if name in classes:
        return classes[name]
    names = [full for full, cls in classes.items() if not cls.DESCRIPTOR.GetOptions().map_entry]
    matches = [full for full in names if full.endswith(f".{name}")]
    if len(matches) == 1:
        return classes[matches[0]]
    if matches:
        raise Error(f"{name!r} could be {' or '.join(sorted(matches))}; give the full name")
    raise _no_such_name(name, names, where, advice)


def _no_such_name(name: str, names: list[str], where: str, advice: str = "") -> Error:
    def short(full: str) -> str:
        return full.rpartition(".")[2].lower()

    close = difflib.get_close_matches(short(name), set(map(short, names)))
    near = [full for match in close for full in names if short(full) == match]
    own = sorted(names, key=lambda full: (full.startswith("google.protobuf."), full))
    if near:
        hint = f"did you mean {' or '.join(near[:3])}?"
    else:
        hint = f"there is {', '.join(own[:8]) or 'none'}{', ...' if len(own) > 8 else ''}"
    return Error(f"no message type {name!r} in {where} ({hint}){advice}")


def _bundled() -> dict[str, type[Message]]:
    exported = [getattr(protos, name) for name in EXPORTS]
    for name in _WELL_KNOWN:
        exported += vars(importlib.import_module(f"google.protobuf.{name}_pb2")).values()
    classes = list(filter(_is_message_class, exported))
    for cls in classes:
        nested = cls.DESCRIPTOR.nested_types
        classes += [getattr(cls, descriptor.name) for descriptor in nested]
    return {cls.DESCRIPTOR.full_name: cls for cls in classes}


def _is_message_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Message) and value is not Message


def _import(name: str) -> type[Message]:
    module_name, _, qualname = name.partition(":")
    try:
        found: Any = importlib.import_module(module_name)
    except (ImportError, ValueError, TypeError) as error:
        raise Error(f"cannot import {module_name!r} ({error}); is it on PYTHONPATH?") from error
    for part in qualname.split("."):
        if not hasattr(found, part):
            names = [key for key, value in vars(found).items() if _is_message_class(value)]
            raise _no_such_name(part, names, module_name)
        found = getattr(found, part)
    if not _is_message_class(found):
        raise Error(f"{name} is not a protobuf message class")
    return found  # type: ignore[no-any-return]


def _load(paths: list[Path], include: list[Path]) -> dict[str, type[Message]]:
    for path in paths:
        if not path.is_file():
            raise Error(f"{path} is not a file; give a .proto file or a descriptor set")
    sources = [path for path in paths if path.suffix.lower() == ".proto"]
    files = [file for path in paths if path not in sources for file in _read_set(path)]
    if sources:
        files += _compile(sources, include)
    try:
        return portable.load_files(_in_import_order({file.name: file for file in files}))
    except TypeError as error:  # the pool's way to refuse a file
        raise Error(f"{', '.join(map(str, paths))}: {error}") from None


def _read_set(path: Path) -> list[FileDescriptorProto]:
    try:
        files = list(FileDescriptorSet.FromString(path.read_bytes()).file)
    except WireError:
        files = []
    if not files or not all(file.name for file in files):
        raise Error(
            f"{path} is not a descriptor set (made by protoc --descriptor_set_out), "
            "and its name does not end in .proto"
        )
    return files


def _compile(sources: list[Path], include: list[Path]) -> list[FileDescriptorProto]:
    for folder in include:
        if not folder.is_dir():
            raise Error(f"the include folder {folder} does not exist")
    # protoc matches a file with its root by comparing text, so both are absolute.
    roots = [Path(os.path.abspath(folder)) for folder in include]
    sources = [Path(os.path.abspath(source)) for source in sources]
    if not roots:
        roots = _likely_roots(sources)
    for source in sources:
        if not any(source.is_relative_to(root) for root in roots):
            roots.append(source.parent)
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "set")
        # In a process of its own, because protoc prints its errors from C++.
        finished = subprocess.run(
            [
                *(sys.executable, "-P", "-m", "grpc_tools.protoc"),
                *(f"--proto_path={root}" for root in roots),
                *("--include_imports", f"--descriptor_set_out={output}"),
                *map(str, sources),
            ],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if finished.returncode:
            raise Error(_complaint(finished.stderr))
        return _read_set(output)


def _likely_roots(sources: list[Path]) -> list[Path]:
    """The folders above each file from which one of its imports leads to a file."""
    roots: list[Path] = []
    for source in sources:
        for name in _IMPORT.findall(source.read_bytes()):
            holders = (up for up in source.parents if (up / os.fsdecode(name)).is_file())
            roots += itertools.islice(holders, 1)
    return sorted(set(roots), key=lambda root: (len(root.parts), root))


def _complaint(stderr: str) -> str:
    lines = [line for line in stderr.splitlines() if not _LOG_LINE.match(line)]
    text = "\n".join(lines[:_MAX_COMPLAINTS])
    if "File not found" in text:
        text += f"\nName the folder that the import is relative to with {option('include')}."
    return text


def _in_import_order(files: dict[str, FileDescriptorProto]) -> list[bytes]:
    """The files, serialized. A set may leave out the well-known files that it imports."""
    ordered: dict[str, bytes] = {}
    entered: set[str] = set()

    def visit(name: str, importer: str) -> None:
        if name in entered:
            return
        entered.add(name)
        file = files.get(name) or _well_known_file(name, importer)
        for imported in file.dependency:
            visit(imported, name)
        file.ClearField("source_code_info")
        ordered[name] = file.SerializeToString(deterministic=True)

    for name in sorted(files):
        visit(name, name)
    return list(ordered.values())


def _well_known_file(name: str, importer: str) -> FileDescriptorProto:
    match = re.fullmatch(r"google/protobuf/(\w+)\.proto", name)
    if not match or not find_spec(module := f"google.protobuf.{match[1]}_pb2"):
        raise Error(
            f"the descriptor set lacks {name}, which {importer} imports; "
            "make it with protoc --include_imports"
        )
    return FileDescriptorProto.FromString(importlib.import_module(module).DESCRIPTOR.serialized_pb)
