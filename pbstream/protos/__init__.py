"""Message classes for TensorFlow's, TensorBoard's, the profiler's and ONNX's formats.

They need none of those packages, and clash with none: they live in a pool of their own. A family
of classes is loaded when one of them is first named.
"""

import functools
import os
import threading
from typing import Any

from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

from pbstream.protos._classes import build_class
from pbstream.protos._index import EXPORTS

__all__ = list(EXPORTS)

_pool = DescriptorPool()
_loading = threading.Lock()


def __getattr__(name: str) -> Any:
    if name not in EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with _loading:
        _load(EXPORTS[name][0])
    return globals()[name]


def __dir__() -> list[str]:
    return __all__


@functools.cache
def _load(family: str) -> None:
    with open(os.path.join(os.path.dirname(__file__), f"{family}.binpb"), "rb") as serialized:
        file = _pool.AddSerializedFile(serialized.read())
    loaded = {}
    for name, (home, full_name) in EXPORTS.items():
        if home != family:
            continue
        declared = full_name.rpartition(".")[2]
        if declared in file.enum_types_by_name:
            loaded[name] = EnumTypeWrapper(file.enum_types_by_name[declared])
        else:
            loaded[name] = build_class(file.message_types_by_name[declared], __name__, name)
    globals().update(loaded)
