"""Expressions that run on columns and never build a message: filters, and keys."""

from pbstream.where.filtering import Where
from pbstream.where.hashing import stable_hash
from pbstream.where.keys import Key

__all__ = ["Key", "Where", "stable_hash"]
