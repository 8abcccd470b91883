"""The keyword options of the transforms, where they are not those of the local functions."""

from typing import Any

from pbstream.core.block import Position
from pbstream.core.faults import OnError
from pbstream.core.keywords import (
    DefaultsKeywords,
    JobKeywords,
    Names,
    PadKeywords,
    SourceKeywords,
    Where,
)


class BeamReadKeywords(SourceKeywords, DefaultsKeywords, total=False):
    where: Where
    limit: int | None
    start: Position | None
    with_filename: bool
    on_error: OnError
    dead_letter: Any
    overwrite: bool
    split_size: int | None


class BeamRecordKeywords(BeamReadKeywords, total=False):
    select: Names
    drop: Names
    as_dict: bool
    with_position: bool


class BeamBatchKeywords(BeamReadKeywords, PadKeywords, total=False):
    batch_size: int | None


class BeamJobKeywords(JobKeywords, total=False):
    split_size: int | None
