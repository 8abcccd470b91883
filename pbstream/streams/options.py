"""The options of reading and writing, checked once."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pbstream.errors import Error
from pbstream.framing.block import Position
from pbstream.framing.names import DEFAULT_MAX_RECORD_SIZE, FRAMINGS, TEXT_FORMATS
from pbstream.storage.decompression import compression_named

DOCUMENT_FORMATS = (*TEXT_FORMATS, "parquet")


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read. A `framing` or `compression` of None is detected.

    Attributes:
        subshard: A share of `shard`, for a loader's worker. Each shard may have its own count.
        resume: Where in `shard` to go on from. Shares are laid out as if from the beginning.
        documents: Whether JSON Lines, text format and Parquet are welcome, as they are in jobs.
        meter: Is told the size of each piece of stored input that is read.
    """

    framing: str | None = None
    compression: str | None = None
    max_record_size: int = DEFAULT_MAX_RECORD_SIZE
    follow: bool = False
    shard: tuple[int, int] | None = None
    subshard: tuple[int, int] = (0, 1)
    resume: Position | None = None
    shuffle: int | None = None
    shuffle_buffer: int = 10_000
    shuffle_bytes: int = 64 << 20
    block_size: int = 2**18
    documents: bool = False
    meter: Callable[[int], None] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "framing", framing_named(self.framing, self.documents))
        object.__setattr__(self, "compression", compression_named(self.compression))
        check_count("max_record_size", self.max_record_size, 0)
        if self.shard is not None:
            object.__setattr__(self, "shard", checked_shard(self.shard))
        if self.shuffle is not None and not _is_whole(self.shuffle):
            raise Error(f"shuffle takes a seed, such as shuffle=0, or None, not {self.shuffle!r}")
        for option in ("shuffle_buffer", "shuffle_bytes"):
            if not _is_whole(value := getattr(self, option)) or value < 1:
                raise Error(f"{option} must be a whole number from 1 up, not {value!r}")
        if self.follow and (self.shard or self.shuffle is not None):
            raise Error("shard and shuffle need all of the input, so they do not go with follow")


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


def checked_shard(shard: Any, name: str = "shard") -> tuple[int, int]:
    match shard:
        case (index, count) if _is_whole(index) and _is_whole(count) and 0 <= index < count:
            return int(index), int(count)
    raise Error(f"{name} must be (index, count) with 0 <= index < count, not {shard!r:.80}")


def _is_whole(value: object) -> bool:
    return hasattr(value, "__index__") and not isinstance(value, bool)
