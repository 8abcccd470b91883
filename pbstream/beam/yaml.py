"""The transforms for Beam YAML, where a type can only be named and elements are rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Unpack, get_type_hints

import apache_beam as beam

from pbstream.beam import converting, reading, writing
from pbstream.beam.keywords import BeamJobKeywords, BeamRecordKeywords, BeamWriteKeywords
from pbstream.core.keywords import public
from pbstream.core.summary import Summary
from pbstream.messages.loading import message_type as load_type

__all__ = ["Convert", "ReadRecords", "WriteRecords"]

SummaryRow = NamedTuple("SummaryRow", get_type_hints(Summary).items())  # type: ignore[misc]


class Convert(converting.Convert):
    """Here and below, `message_type`, `proto` and `include` go to `pbstream.message_type`."""

    _yaml_requires_inputs = False

    @public
    def __init__(
        self,
        source: Any,
        target: str,
        message_type: str | None = None,
        *,
        proto: Any = None,
        include: Sequence[str] = (),
        **options: Unpack[BeamJobKeywords],
    ) -> None:
        loaded = None if message_type is None else load_type(message_type, proto, include=include)
        super().__init__(source, target, loaded, **options)

    def expand(self, begin: Any) -> beam.PCollection:
        return super().expand(begin) | "ToRow" >> beam.Map(_row)


class ReadRecords(reading.ReadRecords):
    """Gives rows."""

    _yaml_requires_inputs = False

    @public
    def __init__(
        self,
        source: Any,
        message_type: str = "Example",
        *,
        proto: Any = None,
        include: Sequence[str] = (),
        **options: Unpack[BeamRecordKeywords],
    ) -> None:
        loaded = load_type(message_type, proto, include=include)
        options["as_rows"] = True
        super().__init__(source, loaded, **options)


class WriteRecords(writing.WriteRecords):
    """Takes rows."""

    @public
    def __init__(
        self,
        target: str,
        message_type: str = "Example",
        *,
        proto: Any = None,
        include: Sequence[str] = (),
        **options: Unpack[BeamWriteKeywords],
    ) -> None:
        super().__init__(target, load_type(message_type, proto, include=include), **options)

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        return super().expand(rows) | "ToRow" >> beam.Map(_row)


def _row(summary: Summary) -> SummaryRow:
    return SummaryRow(**vars(summary))
