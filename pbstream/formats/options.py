"""The options of reading and writing, checked once."""

from collections.abc import Callable
from dataclasses import dataclass, field

from pbstream.compression.decompression import compression_named
from pbstream.core.block import Position
from pbstream.core.checks import check_count, checked_shard, is_whole
from pbstream.core.errors import Error, option
from pbstream.framing.names import DEFAULT_MAX_RECORD_SIZE, FRAMINGS, TEXT_FORMATS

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
        if self.shuffle is not None and not is_whole(self.shuffle):
            raise Error(
                f"shuffle takes a seed, such as {option('shuffle', 0)}, or None, not "
                f"{self.shuffle!r}"
            )
        for name in ("shuffle_buffer", "shuffle_bytes"):
            if not is_whole(value := getattr(self, name)) or value < 1:
                raise Error(f"{option(name)} must be a whole number from 1 up, not {value!r}")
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
