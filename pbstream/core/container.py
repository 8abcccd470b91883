"""The limits that a container, or another Linux control group, puts on this process."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cache

MEMBERSHIP = "/proc/self/cgroup"
GROUPS = "/sys/fs/cgroup"


@cache
def cpu_quota() -> int | None:
    """How many cores' time it may use, rounded up."""
    shares = []
    for folder in _folders("cpu"):
        words = _words(folder, "cpu.max") or _words(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(words) == 2 and words[0].isdigit():  # no limit is "max" or -1
            shares.append(-(-int(words[0]) // int(words[1])))
    return min(shares, default=None)


@cache
def memory_limit() -> int | None:
    """In bytes. Version 1 of control groups gives about 2**63 for no limit."""
    words = [
        word
        for folder in _folders("memory")
        for word in _words(folder, "memory.max") or _words(folder, "memory.limit_in_bytes")
    ]
    return min((int(word) for word in words if word.isdigit()), default=None)


def _folders(controller: str) -> Iterator[str]:
    """This process's group and those above it, whose limits hold too.

    A container may be told its path on the host, and have its own group mounted as the root. Then
    only the last of these exists.
    """
    for line in _text(MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root = os.path.join(GROUPS, controller) if controllers else GROUPS  # version 1 or 2
            names = [name for name in path.split("/") if name]
            for depth in range(len(names), -1, -1):
                yield os.path.join(root, *names[:depth])


def _words(folder: str, *names: str) -> list[str]:
    return [word for name in names for word in _text(os.path.join(folder, name)).split()]


def _text(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:  # not Linux, or no such limit
        return ""
