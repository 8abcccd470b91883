"""Expressions that run on columns and never build a message: filters, and keys."""

from pbstream.where.filtering import Filtered, Where
from pbstream.where.hashing import stable_hash
from pbstream.where.keys import Key, Keyed

__all__ = ["Filtered", "Key", "Keyed", "Where", "stable_hash"]
