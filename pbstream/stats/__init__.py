"""What is in a set of records: sizes, kinds, ranges and common values, in bounded memory."""

from pbstream.stats.records import Statistics

__all__ = ["Statistics"]
