"""The options of reading and writing files, checked once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from pbstream.compression.registry import compression_named
from pbstream.compression.segments import Compressor
from pbstream.core.checks import (
    byte_count,
    check_count,
    check_seed,
    check_timestamps,
    checked_shard,
    is_whole,
)
from pbstream.core.errors import Error, option
from pbstream.core.keywords import (
    DEFAULT_MAX_RECORD_SIZE,
    DEFAULT_SHUFFLE_BUFFER,
    DEFAULT_SHUFFLE_BYTES,
)
from pbstream.formats import registry
from pbstream.formats.needs import EVERYTHING, Needs

if TYPE_CHECKING:
    from google.protobuf.message import Message

    from pbstream.formats.base import Format


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """What reading and writing share. `schema` has the types that a table's columns are cast to."""

    framing: str | None = None
    compression: str | None = None
    message_type: type[Message] | None = None
    schema: Any = None
    plain: bool = False
    allow_partial: bool = False
    drop_unknown: bool = False
    max_record_size: int = DEFAULT_MAX_RECORD_SIZE

    def __post_init__(self) -> None:
        object.__setattr__(self, "framing", registry.framing_named(self.framing))
        object.__setattr__(self, "compression", compression_named(self.compression))
        check_count("max_record_size", self.max_record_size, 0)

    @property
    def format(self) -> Format:
        return registry.format_named(self.framing or registry.DEFAULT_FORMAT)

    @property
    def is_compressed(self) -> bool:
        return self.compression not in (None, "none")


@dataclass(frozen=True, kw_only=True)
class ReadOptions(FileOptions):
    """How to read. A `framing` or `compression` of None is detected.

    Attributes:
        needs: The features or fields that are used. A format may leave out the others.
        looks: Whether records are only shown or checked, so that a table's column which no feature
            holds may come as text.
        casts_all: Whether `schema` applies even to columns that a record holds as they are.
        keeps_frames: False if only payloads are wanted, so that a large one need not be copied.
        reads_through: Whether whole files are wanted, so that a download need not start slowly.
        subshard: A share of `shard`, for a loader's worker. Each shard may have its own count.
        weights: For each source of a blend, how many of the inputs are its own, and its weight.
        meter: Is told the size of each piece of stored input that is read.
    """

    needs: Needs = EVERYTHING
    looks: bool = False
    casts_all: bool = True
    keeps_frames: bool = True
    reads_through: bool = False
    follow: bool = False
    shard: tuple[int, int] | None = None
    subshard: tuple[int, int] = (0, 1)
    shuffle: int | None = None
    shuffle_buffer: int = DEFAULT_SHUFFLE_BUFFER
    shuffle_bytes: int = DEFAULT_SHUFFLE_BYTES
    weights: tuple[tuple[int, float], ...] = ()
    block_size: int = 2**18
    meter: Callable[[int], None] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.shard is not None:
            object.__setattr__(self, "shard", checked_shard(self.shard))
        check_seed("shuffle", self.shuffle)
        for name in ("shuffle_buffer", "shuffle_bytes"):
            if not is_whole(value := getattr(self, name)) or value < 1:
                raise Error(f"{option(name)} must be a whole number from 1 up, not {value!r}")
        if self.follow and (self.shard or self.shuffle is not None or self.weights):
            raise Error(
                "shard, shuffle and weights need all of the input, so none goes with follow"
            )


@dataclass(frozen=True, kw_only=True)
class WriteOptions(FileOptions):
    """How to write. A `framing` or `compression` of None goes by the target's name.

    Attributes:
        by_number: Whether text shows records of no known type by their fields' numbers.
        folder_columns: The keys of the target's `key=value` folders. Each is true if its values are
            those of the column of that name, which a table then leaves out.
        select, drop: What steps have cut from the records, so that a table has no column for it.
    """

    level: int | None = None
    append: bool = False
    max_records: int | None = None
    max_bytes: int | None = None
    overwrite: bool | str = False
    by_number: bool = False
    folder_columns: Mapping[str, bool] = field(default_factory=dict)
    timestamps: str | None = None
    select: Sequence[str] | None = None
    drop: Sequence[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("max_records", self.max_records, 1)
        check_timestamps(self.timestamps)
        object.__setattr__(self, "max_bytes", byte_count("max_bytes", self.max_bytes))
        if isinstance(self.overwrite, str) and self.overwrite not in ("touched", "all"):
            raise Error(
                f'{option("overwrite")} is True or False, or for partitions "touched" or "all", '
                f"not {self.overwrite!r:.80}"
            )

    @property
    def compressor(self) -> Compressor:
        return Compressor(self.compression or "none", self.level)

    def check_inner_compression(self, codecs: Sequence[str]) -> None:
        """For a format that compresses its own pages or chunks, by default with zstd."""
        if self.compression not in (None, *codecs):
            choices = ", ".join(codecs)
            raise Error(
                f"{self.framing} has no {self.compression} compression: choose from {choices}"
            )
        Compressor(self.compression or "zstd", self.level).check()

    def for_target(self, name: str) -> WriteOptions:
        """With the format and the compression that a name asks for, where the options do not."""
        suffix, compression = registry.suffixes_of(name)
        framing = self.framing or registry.framing_by_name(name)
        if framing is None and suffix in registry.FOREIGN_SUFFIXES:
            written = (entry.suffixes for entry in registry.FORMATS.values() if entry.is_written)
            ours = ", ".join(f".{suffixes[0]}" for suffixes in written if suffixes)
            raise Error(
                f"{name}: pbstream does not write .{suffix} files. Choose from {ours}, "
                f"or keep the name and set {option('framing')}"
            )
        options = replace(self, framing=framing, compression=self.compression or compression)
        options.format.check_writing(options)
        return options
