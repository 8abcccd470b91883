"""`Convert` for Beam YAML, where a type can only be named and elements are rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import apache_beam as beam

from pbstream.beam import converting
from pbstream.core.summary import Summary
from pbstream.messages.loading import message_type as load_type


class SummaryRow(NamedTuple):
    read: int
    written: int
    dropped: int
    failed: int
    paths: Sequence[str]
    unknown: int
    reused: int


class Convert(converting.Convert):
    """`message_type` is a name, found as by `pbstream.message_type` with `proto` and `include`."""

    _yaml_requires_inputs = False

    def __init__(
        self,
        source: Any,
        target: str,
        message_type: str | None = None,
        *,
        proto: Any = None,
        include: Sequence[str] = (),
        **options: Any,
    ) -> None:
        loaded = None if message_type is None else load_type(message_type, proto, include=include)
        super().__init__(source, target, loaded, **options)

    def expand(self, begin: Any) -> beam.PCollection:
        return super().expand(begin) | "ToRow" >> beam.Map(_row)


def _row(summary: Summary) -> SummaryRow:
    return SummaryRow(**vars(summary))
