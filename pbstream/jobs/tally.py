"""The counts and parts of a job whose tasks are done."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from pbstream.core.errors import Error
from pbstream.core.summary import Summary
from pbstream.jobs.guards import Sources, refuse_partitions_over_sources
from pbstream.writing.partitions import partition_counts
from pbstream.writing.parts import Part
from pbstream.writing.shards import Shard
from pbstream.writing.sink import Sink

if TYPE_CHECKING:
    from google.protobuf.message import Message

    from pbstream.jobs.exchange.orders import Order


@dataclass
class Tally:
    """The rounds of an exchange, if any, correct `summary` and add to `parts`. It pickles.

    Attributes:
        types: The classes of the records, where a format will need them.
        letters: The files of the dead letters.
    """

    summary: Summary
    parts: list[Part]
    types: list[type[Message]]
    letters: list[Shard]
    sources: Sources

    def count_round(self, order: Order, entered: int, left: int) -> None:
        """Account for the records that went into a round, and did not come out."""
        summary, gone = self.summary, entered - left
        if order.drops_duplicates:
            self.summary = replace(summary, written=summary.written - gone, duplicates=gone)
        elif left == min(entered, order.limit or entered):
            written, dropped = summary.written - gone, summary.dropped + gone
            self.summary = replace(summary, written=written, dropped=dropped)
        else:
            raise Error(
                f"{left} of {entered} records came back from {order.phase}: run the job again"
            )

    def lay_out(self, sink: Sink) -> list[Shard]:
        """The files to build."""
        self.summary = replace(self.summary, partitions=partition_counts(sink, self.parts))
        shards = sink.lay_out(sink.typed(self.parts, self.types))
        refuse_partitions_over_sources(sink, self.summary.partitions, self.sources)
        return shards + self.letters
