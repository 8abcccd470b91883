"""Fast, checked TFRecord and length-delimited protobuf streams, without TensorFlow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pbstream.errors import (
    CorruptError,
    DecodeError,
    Error,
    FunctionError,
    NoMatchError,
    OutputExistsError,
    RecordError,
    TooLargeError,
    TruncatedError,
)

if TYPE_CHECKING:
    from pbstream.columns.batches import infer_schema, read_batches, read_table
    from pbstream.columns.statistics import Statistics, statistics
    from pbstream.columns.where import stable_hash
    from pbstream.columns.writing import write_batches
    from pbstream.framing.block import Position
    from pbstream.jobs.converting import convert
    from pbstream.jobs.verifying import Verification, repair, verify
    from pbstream.records.dataset import Dataset
    from pbstream.records.indexing import write_index
    from pbstream.records.reader import Reader, read
    from pbstream.records.scan import count
    from pbstream.records.single_kernel import read_one, write_one
    from pbstream.records.writer import Writer, write
    from pbstream.schemas.loading import message_type
    from pbstream.schemas.plain import example, sequence_example, to_dict, update
    from pbstream.summary import Summary

__version__ = "0.1.0"

# Each module is imported when one of its names is first used, to keep start-up short.
_MODULES = {
    "columns.batches": ("infer_schema", "read_batches", "read_table"),
    "columns.statistics": ("Statistics", "statistics"),
    "columns.where": ("stable_hash",),
    "columns.writing": ("write_batches",),
    "framing.block": ("Position",),
    "jobs.converting": ("convert",),
    "jobs.verifying": ("Verification", "repair", "verify"),
    "records.dataset": ("Dataset",),
    "records.indexing": ("write_index",),
    "records.reader": ("Reader", "read"),
    "records.scan": ("count",),
    "records.single_kernel": ("read_one", "write_one"),
    "records.writer": ("Writer", "write"),
    "schemas.loading": ("message_type",),
    "schemas.plain": ("example", "sequence_example", "to_dict", "update"),
    "summary": ("Summary",),
}

__all__ = [
    "CorruptError",
    "Dataset",
    "DecodeError",
    "Error",
    "FunctionError",
    "NoMatchError",
    "OutputExistsError",
    "Position",
    "Reader",
    "RecordError",
    "Statistics",
    "Summary",
    "TooLargeError",
    "TruncatedError",
    "Verification",
    "Writer",
    "convert",
    "count",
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
        if name == "protos":
            return import_module("pbstream.protos")
        raise AttributeError(f"module 'pbstream' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
