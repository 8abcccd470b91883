"""Fast, checked TFRecord and length-delimited protobuf streams, without TensorFlow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pbstream.core.errors import (
    AccessError,
    CorruptError,
    DecodeError,
    Error,
    FunctionError,
    NoMatchError,
    OutputExistsError,
    RecordError,
    StorageError,
    TooLargeError,
    TruncatedError,
)

if TYPE_CHECKING:
    from pbstream import tfds as tfds
    from pbstream.api.converting import convert
    from pbstream.api.dataset import Dataset
    from pbstream.api.describing import statistics
    from pbstream.api.indexing import write_index
    from pbstream.api.payloads import decode, encode
    from pbstream.api.reader import count, read
    from pbstream.api.reader_kernel import Reader
    from pbstream.api.reading_batches import BatchReader, infer_schema, read_batches, read_table
    from pbstream.api.saving import Destination
    from pbstream.api.single_kernel import read_one, write_one
    from pbstream.api.verifying import Verification, repair, verify
    from pbstream.api.writer import Writer, write, write_batches
    from pbstream.columns.tensor import Tensor
    from pbstream.core.block import Position
    from pbstream.core.summary import Summary
    from pbstream.messages.loading import message_type
    from pbstream.messages.plain import example, sequence_example, to_dict, update
    from pbstream.reading.scan import Scan
    from pbstream.stats import Statistics
    from pbstream.where import stable_hash
    from pbstream.writing.sink import Sink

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

__all__ = [
    "AccessError",
    "BatchReader",
    "CorruptError",
    "Dataset",
    "DecodeError",
    "Destination",
    "Error",
    "FunctionError",
    "NoMatchError",
    "OutputExistsError",
    "Position",
    "Reader",
    "RecordError",
    "Scan",
    "Sink",
    "Statistics",
    "StorageError",
    "Summary",
    "Tensor",
    "TooLargeError",
    "TruncatedError",
    "Verification",
    "Writer",
    "convert",
    "count",
    "decode",
    "encode",
    "example",
    "infer_schema",
    "message_type",
    "read",
    "read_batches",
    "read_one",
    "read_table",
    "repair",
    "sequence_example",
    "stable_hash",
    "statistics",
    "to_dict",
    "update",
    "verify",
    "write",
    "write_batches",
    "write_index",
    "write_one",
]

if not TYPE_CHECKING:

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
