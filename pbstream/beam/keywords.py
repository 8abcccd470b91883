"""The keyword options of the transforms, where they are not those of the local functions."""

from collections.abc import Mapping
from typing import Any

from pbstream.core.block import Position
from pbstream.core.faults import OnError
from pbstream.core.keywords import (
    DefaultsKeywords,
    JobKeywords,
    Names,
    PadKeywords,
    SinkKeywords,
    SourceKeywords,
    Where,
)

# Those of Beam's `CompressionTypes` that have another name here.
_COMPRESSIONS = {"auto": None, "uncompressed": "none", "deflate": "zlib", "lzma": "xz"}


class BeamReadKeywords(SourceKeywords, DefaultsKeywords, total=False):
    where: Where
    limit: int | None
    start: Position | None
    with_filename: bool
    on_error: OnError
    dead_letter: Any
    overwrite: bool
    split_size: int | None


class BeamRecordKeywords(BeamReadKeywords, PadKeywords, total=False):
    select: Names
    drop: Names
    as_dict: bool
    with_position: bool
    as_rows: bool
    rename: Mapping[str, str] | None


class BeamBatchKeywords(BeamReadKeywords, PadKeywords, total=False):
    batch_size: int | None


class BeamWriteKeywords(SinkKeywords, DefaultsKeywords, total=False):
    partition_by: Names | Mapping[str, str]
    triggering_frequency: float | None


class BeamJobKeywords(JobKeywords, total=False):
    split_size: int | None


def in_our_words(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options, with our names for Beam's `CompressionTypes`."""
    return {
        name: _COMPRESSIONS.get(str(value), value) if name.endswith("compression") else value
        for name, value in options.items()
    }
