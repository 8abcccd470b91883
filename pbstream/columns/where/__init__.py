"""`where=` expressions: filters that run on columns and never build a message."""

from pbstream.columns.filtering import Filtered
from pbstream.columns.where.filtering import Where
from pbstream.columns.where.hashing import stable_hash

__all__ = ["Filtered", "Where", "stable_hash"]
