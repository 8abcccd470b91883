"""The columns that `key=value` folders stand for, as Hive, Spark and pyarrow write them."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from itertools import takewhile
from typing import TypeAlias

from pbstream.storage.names import own_link

NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"

FolderValues: TypeAlias = tuple[tuple[str, int | bytes | None], ...]
"""A file's keys, outermost first, each with its unescaped value or None for a null."""

_FOLDER = re.compile(r"([^=]+)=(.*)", re.DOTALL)
_INTEGER = re.compile(rb"0|-?[1-9][0-9]{0,18}")


def folder_values(paths: Sequence[str]) -> list[FolderValues]:
    """The keys and values of each file of one source.

    A file's keys are those of the `key=value` folders directly above it, and of any other below the
    folder that holds all the files. So a folder such as `lr=0.1`, far up the path, is not data. A
    key's values are integers if all are written as integers are, which `007` is not.
    """
    folders = list(map(_folders_of, paths))
    levels = zip(*set(folders), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    texts = {each: _values(each, shared) for each in set(folders)}
    pairs = {pair for values in texts.values() for pair in values.items()}
    words = {key for key, value in pairs if value is not None and not _is_integer(value)}
    typed = {
        each: tuple(
            (key, value if value is None or key in words else int(value))
            for key, value in values.items()
        )
        for each, values in texts.items()
    }
    return [typed[each] for each in folders]


def _values(folders: tuple[str, ...], shared: int) -> dict[str, bytes | None]:
    from urllib.parse import unquote, unquote_to_bytes

    matches = list(map(_FOLDER.fullmatch, folders))
    first = len(matches) - len(list(takewhile(bool, reversed(matches))))
    return {
        unquote(key): None if value == NULL_FOLDER else unquote_to_bytes(os.fsencode(value))
        for key, value in (found.groups() for found in matches[min(first, shared) :] if found)
    }


def _folders_of(path: str) -> tuple[str, ...]:
    if "://" in path:  # a query can have both slashes and equals signs
        return tuple(own_link(path).partition("?")[0].split("/")[:-1])
    return tuple(os.path.normpath(path).split(os.sep)[:-1])


def _is_integer(value: bytes) -> bool:
    return bool(_INTEGER.fullmatch(value)) and -(2**63) <= int(value) < 2**63
