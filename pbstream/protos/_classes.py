"""Message classes from descriptors. Reading any bundled type imports this, so it stays light."""

import copyreg
from typing import Any

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass


def build_class(descriptor: Descriptor, module: str, qualname: str) -> type[Message]:
    """The class for `descriptor`, with its nested classes, named as living in `module`."""
    cls: type[Message] = GetMessageClass(descriptor)
    cls.__module__ = module
    cls.__qualname__ = qualname
    copyreg.pickle(cls, reduce_message)
    for nested in descriptor.nested_types:
        setattr(cls, nested.name, build_class(nested, module, f"{qualname}.{nested.name}"))
    return cls


def reduce_message(message: Message) -> tuple[Any, ...]:
    """Pickle by class. Protobuf's own way looks for a nested type in the default pool."""
    return restore, (type(message), message.SerializePartialToString())


def restore(cls: type[Message], payload: bytes) -> Message:
    return cls.FromString(payload)
