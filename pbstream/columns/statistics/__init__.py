"""What is in a set of records: sizes, kinds, ranges and common values, in bounded memory."""

from pbstream.columns.statistics.records import Statistics
from pbstream.columns.statistics.sources import statistics

__all__ = ["Statistics", "statistics"]
