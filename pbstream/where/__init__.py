"""`where=` expressions: filters that run on columns and never build a message."""

from pbstream.where.filtering import Filtered, Where
from pbstream.where.hashing import stable_hash

__all__ = ["Filtered", "Where", "stable_hash"]
