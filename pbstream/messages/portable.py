"""Carry message classes to other processes.

Pickle finds a class by its module and name. That fails for a class built from descriptors, and
for a `_pb2` module that was moved after it was generated. A `TypeRef` holds the descriptors too.
"""

from __future__ import annotations

import copyreg
import hashlib
import importlib
import marshal
import os
import sys
import threading
import zlib
from collections.abc import Iterable
from contextlib import suppress
from types import ModuleType
from typing import Any, NamedTuple

from google.protobuf import descriptor_pool
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from pbstream import protos
from pbstream.messages.descriptors import all_fields, reachable
from pbstream.protos._classes import reduce_message
from pbstream.protos._index import EXPORTS

BUNDLED = "bundled"
DEFAULT = "default"
_EVERYWHERE = "google.protobuf."  # modules that any process can import
_MARSHAL_VERSION = 2  # later versions write equal values in different ways

_lock = threading.RLock()
_pools: dict[str, Any] = {}
_pool_names: dict[Any, str] = {}
_classes: dict[TypeRef, type[Message]] = {}
_refs: dict[type, TypeRef] = {}  # the classes that pickle as their TypeRef


class TypeRef(NamedTuple):
    """A picklable, hashable stand-in for a message class.

    Attributes:
        full_name: The type's name, with its package.
        pool: Names the class's descriptor pool, so that classes that share one still do elsewhere.
        schema: The files that define the type and its extensions, packed.
        modules: The generated modules to import in preference to `schema`.
        neighbours: Other generated modules, whose types an `Any` in this type may hold.
    """

    full_name: str
    pool: str
    schema: bytes = b""
    modules: tuple[str, ...] = ()
    neighbours: tuple[str, ...] = ()

    @classmethod
    def of(cls, message_type: type[Message]) -> TypeRef:
        """The reference to any message class."""
        ref = _refs.get(message_type) or _describe(message_type)
        parts = reachable(message_type.DESCRIPTOR)
        if ref.pool == DEFAULT and any(part.full_name == "google.protobuf.Any" for part in parts):
            ref = ref._replace(neighbours=tuple(sorted(_generated_modules().values())))
            _classes[ref] = message_type
        return ref

    @property
    def fingerprint(self) -> str:
        """A digest of the type's definition, the same from one run to the next."""
        return hashlib.sha256(self.full_name.encode() + b"\0" + self.schema).hexdigest()

    def load(self) -> type[Message]:
        """The class: the very same one, if this process has it or can import it."""
        if self not in _classes:
            found = _find(self) or _adopt(self.pool, self.schema, self.modules)[self.full_name]
            _classes[self] = found
        return _classes[self]


def make_picklable(message_type: type[Message]) -> None:
    """Let a class, the classes of its parts, and their instances pass through any pickler."""
    if message_type.DESCRIPTOR.file.pool is vars(protos)["_pool"]:  # these pickle by name
        return
    with _lock:
        for descriptor in reachable(message_type.DESCRIPTOR):
            cls = GetMessageClass(descriptor)
            if cls in _refs or (_found_by_name(cls) and cls.__module__.startswith(_EVERYWHERE)):
                continue
            if (ref := _describe(cls)).pool != BUNDLED:
                _register(cls, ref)


def known_refs() -> list[TypeRef]:
    """Those of the classes that this process has loaded or made picklable."""
    with _lock:
        return list(_refs.values())


def load_files(files: list[bytes]) -> dict[str, type[Message]]:
    """Picklable classes, by full name, for serialized files that each follow their imports.

    The same files give the same classes.
    """
    schema = _pack(files)
    return _adopt(hashlib.sha256(schema).hexdigest()[:16], schema, ())


def _describe(cls: type[Message]) -> TypeRef:
    descriptor: Any = cls.DESCRIPTOR
    pool = descriptor.file.pool
    if pool is vars(protos)["_pool"]:
        return TypeRef(descriptor.full_name, BUNDLED)
    roots = own_files(descriptor)
    schema = _pack([file.serialized_pb for file in with_imports(roots)])
    if pool is descriptor_pool.Default():
        homes = _generated_modules()
        modules = tuple(homes[id(file)] for file in roots if id(file) in homes)
        ref = TypeRef(descriptor.full_name, DEFAULT, schema, modules)
    else:
        with _lock:
            name = _pool_names.setdefault(pool, os.urandom(8).hex())
            _pools[name] = pool
        ref = TypeRef(descriptor.full_name, name, schema)
    _classes[ref] = cls
    return ref


def own_files(descriptor: Any) -> list[Any]:
    """The descriptors of the files that define a type and its extensions, without their imports."""
    extensions = [f for held in reachable(descriptor) for f in all_fields(held) if f.is_extension]
    return list(dict.fromkeys([descriptor.file, *(field.file for field in extensions)]))


def with_imports(files: Iterable[Any]) -> list[Any]:
    """These file descriptors and all that they import, each after its imports."""
    ordered: dict[str, Any] = {}

    def visit(file: Any) -> None:
        if file.name not in ordered:
            for imported in file.dependencies:
                visit(imported)
            ordered[file.name] = file

    for file in files:
        visit(file)
    return list(ordered.values())


def _generated_modules() -> dict[int, str]:
    """The name by which each generated module was really imported, by its descriptor's `id`."""
    return {
        id(vars(module).get("DESCRIPTOR")): name
        for name, module in reversed(sys.modules.copy().items())
        if name.endswith("_pb2") and isinstance(module, ModuleType)
    }


def _pack(files: list[bytes]) -> bytes:
    return zlib.compress(marshal.dumps(files, _MARSHAL_VERSION))


def _find(ref: TypeRef) -> type[Message] | None:
    """The class, if it is bundled or its generated modules can be imported."""
    if ref.pool == BUNDLED:
        for name, (_, full_name) in EXPORTS.items():
            if f"{ref.full_name}.".startswith(f"{full_name}."):
                pool = getattr(protos, name).DESCRIPTOR.file.pool
                return GetMessageClass(pool.FindMessageTypeByName(ref.full_name))
    if ref.pool == DEFAULT:
        for module in ref.neighbours:
            with suppress(ImportError):
                importlib.import_module(module)
        with suppress(ImportError, KeyError):
            for module in ref.modules:
                importlib.import_module(module)
            return GetMessageClass(descriptor_pool.Default().FindMessageTypeByName(ref.full_name))
    return None


def _adopt(pool_name: str, schema: bytes, modules: tuple[str, ...]) -> dict[str, type[Message]]:
    """Add files to the private pool of that name, and make their classes."""
    with _lock:
        pool = _pools.setdefault(pool_name, descriptor_pool.DescriptorPool())
        _pool_names[pool] = pool_name
        files = [pool.AddSerializedFile(file) for file in marshal.loads(zlib.decompress(schema))]
        descriptors = [held for file in files for held in file.message_types_by_name.values()]
        classes: dict[str, type[Message]] = {}
        for descriptor in descriptors:
            descriptors.extend(descriptor.nested_types)
            cls = classes[descriptor.full_name] = GetMessageClass(descriptor)
            if descriptor.containing_type is not None:
                setattr(classes[descriptor.containing_type.full_name], descriptor.name, cls)
            if cls not in _refs:
                _register(cls, TypeRef(descriptor.full_name, pool_name, schema, modules))
        return classes


def _register(cls: type[Message], ref: TypeRef) -> None:
    _refs[cls] = ref
    _classes[ref] = cls
    copyreg.pickle(cls, reduce_message)
    copyreg.pickle(type(cls), _reduce_class)
    if _found_by_name(cls):
        return
    # cloudpickle asks copyreg only about a class that it can find by name; others it takes apart.
    scope, _, cls.__qualname__ = f"pbstream_types.{ref.pool}.{ref.full_name}".rpartition(".")
    cls.__module__ = scope
    setattr(sys.modules.setdefault(scope, ModuleType(scope)), cls.__qualname__, cls)


def _found_by_name(cls: type) -> bool:
    found: Any = sys.modules.get(cls.__module__ or "")
    for part in cls.__qualname__.split("."):
        found = getattr(found, part, None)
    return found is cls and cls.__module__ != "__main__"


def _reduce_class(cls: type) -> Any:
    """All message classes share a metaclass and come here. A name means "pickle as usual"."""
    return (_load, tuple(_refs[cls])) if cls in _refs else cls.__qualname__


def _load(*fields: Any) -> type[Message]:
    ref = TypeRef(*fields)
    cls = ref.load()
    if cls not in _refs:  # it arrived by pickle, so it may have to leave that way
        make_picklable(cls)
    return cls
