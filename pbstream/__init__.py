"""Fast, checked TFRecord and length-delimited protobuf streams, without TensorFlow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pbstream.core.errors import AccessError as AccessError
from pbstream.core.errors import CorruptError as CorruptError
from pbstream.core.errors import DecodeError as DecodeError
from pbstream.core.errors import Error as Error
from pbstream.core.errors import FunctionError as FunctionError
from pbstream.core.errors import NoMatchError as NoMatchError
from pbstream.core.errors import OutputExistsError as OutputExistsError
from pbstream.core.errors import RecordError as RecordError
from pbstream.core.errors import StorageError as StorageError
from pbstream.core.errors import TooLargeError as TooLargeError
from pbstream.core.errors import TruncatedError as TruncatedError

if TYPE_CHECKING:
    from pbstream import tfds as tfds
    from pbstream.api.converting import convert as convert
    from pbstream.api.dataset import Dataset as Dataset
    from pbstream.api.describing import statistics as statistics
    from pbstream.api.indexing import write_index as write_index
    from pbstream.api.payloads import decode as decode
    from pbstream.api.payloads import encode as encode
    from pbstream.api.reader import count as count
    from pbstream.api.reader import read as read
    from pbstream.api.reader_kernel import Reader as Reader
    from pbstream.api.reading_batches import BatchReader as BatchReader
    from pbstream.api.reading_batches import infer_schema as infer_schema
    from pbstream.api.reading_batches import read_batches as read_batches
    from pbstream.api.reading_batches import read_table as read_table
    from pbstream.api.saving import Destination as Destination
    from pbstream.api.single_kernel import read_one as read_one
    from pbstream.api.single_kernel import write_one as write_one
    from pbstream.api.verifying import Verification as Verification
    from pbstream.api.verifying import repair as repair
    from pbstream.api.verifying import verify as verify
    from pbstream.api.writer import Writer as Writer
    from pbstream.api.writer import write as write
    from pbstream.api.writer import write_batches as write_batches
    from pbstream.columns.tensor import Tensor as Tensor
    from pbstream.core.block import Position as Position
    from pbstream.core.summary import Summary as Summary
    from pbstream.messages.loading import message_type as message_type
    from pbstream.messages.plain import example as example
    from pbstream.messages.plain import sequence_example as sequence_example
    from pbstream.messages.plain import to_dict as to_dict
    from pbstream.messages.plain import update as update
    from pbstream.reading.scan import Scan as Scan
    from pbstream.stats import Statistics as Statistics
    from pbstream.where import stable_hash as stable_hash
    from pbstream.writing.sink import Sink as Sink

__version__ = "0.1.0"

# Each module is imported when one of its names is first used, to keep start-up short.
_MODULES = {
    "api.converting": ("convert",),
    "api.dataset": ("Dataset",),
    "api.describing": ("statistics",),
    "api.indexing": ("write_index",),
    "api.reader": ("count", "read"),
    "api.reader_kernel": ("Reader",),
    "api.reading_batches": ("BatchReader", "infer_schema", "read_batches", "read_table"),
    "api.saving": ("Destination",),
    "api.single_kernel": ("read_one", "write_one"),
    "api.verifying": ("Verification", "repair", "verify"),
    "api.writer": ("Writer", "write", "write_batches"),
    "columns.tensor": ("Tensor",),
    "api.payloads": ("decode", "encode"),
    "core.block": ("Position",),
    "core.summary": ("Summary",),
    "messages.loading": ("message_type",),
    "messages.plain": ("example", "sequence_example", "to_dict", "update"),
    "reading.scan": ("Scan",),
    "stats": ("Statistics",),
    "where": ("stable_hash",),
    "writing.sink": ("Sink",),
}

if not TYPE_CHECKING:
    __all__ = [name for name in globals() if name.endswith("Error")]
    __all__ += [name for names in _MODULES.values() for name in names]

    def __getattr__(name: str) -> Any:
        for module, names in _MODULES.items():
            if name in names:
                value = globals()[name] = getattr(import_module(f"pbstream.{module}"), name)
                return value
        if name in ("protos", "tfds"):
            return import_module(f"pbstream.{name}")
        raise AttributeError(f"module 'pbstream' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
