"""The options of reading and writing, checked once."""

from collections.abc import Callable
from dataclasses import dataclass, field

from pbstream.errors import Error
from pbstream.framing.names import DEFAULT_MAX_RECORD_SIZE, FRAMINGS, TEXT_FORMATS
from pbstream.storage.decompression import compression_named

DOCUMENT_FORMATS = (*TEXT_FORMATS, "parquet")


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read. A `framing` or `compression` of None is detected.

    Attributes:
        documents: Whether JSON Lines, text format and Parquet are welcome, as they are in jobs.
        meter: Is told the size of each piece of stored input that is read.
    """

    framing: str | None = None
    compression: str | None = None
    max_record_size: int = DEFAULT_MAX_RECORD_SIZE
    follow: bool = False
    shard: tuple[int, int] | None = None
    shuffle: int | None = None
    shuffle_buffer: int = 10_000
    block_size: int = 2**18
    documents: bool = False
    meter: Callable[[int], None] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "framing", framing_named(self.framing, self.documents))
        object.__setattr__(self, "compression", compression_named(self.compression))
        check_count("max_record_size", self.max_record_size, 0)


@dataclass(frozen=True, kw_only=True)
class WriteOptions:
    """How to write. A `framing` or `compression` of None goes by the target's name."""

    framing: str | None = None
    compression: str | None = None
    level: int | None = None
    append: bool = False
    max_records: int | None = None
    max_bytes: int | None = None
    overwrite: bool = False
    max_record_size: int = DEFAULT_MAX_RECORD_SIZE
    documents: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "framing", framing_named(self.framing, self.documents))
        object.__setattr__(self, "compression", compression_named(self.compression))
        check_count("max_records", self.max_records, 1)
        check_count("max_bytes", self.max_bytes, 1)
        check_count("max_record_size", self.max_record_size, 0)


def framing_named(name: str | None, documents: bool = False) -> str | None:
    if name is None:
        return None
    choices = FRAMINGS + DOCUMENT_FORMATS * documents
    if str(name).lower() not in choices:
        raise Error(f"unknown framing {name!r}: choose from {', '.join(choices)}")
    return name.lower()


def check_count(option: str, value: int | None, least: int) -> None:
    if value is not None and not (hasattr(value, "__index__") and value >= least):
        raise Error(f"{option} must be a whole number from {least} up, not {value!r}")
