"""Files that are kept beside a data file: where they lie, and how to tell that it has changed."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from pbstream.storage.disk import LOCAL
from pbstream.storage.filesystem import split
from pbstream.storage.inputs import Input
from pbstream.storage.names import own_link

# A hidden folder, since TensorFlow's wildcards match hidden files too.
FOLDER = ".indexes"
# File times move in ticks of the kernel's clock, or on some file systems in steps of two seconds.
FINE_TICK, COARSE_TICK = 0.02, 2.0


def beside(path: str, pattern: str) -> str:
    """A path in the folder of `path`. `pattern` may use its `{name}` and `{stem}`."""
    folder, name = split(own := own_link(path))
    return path.replace(own, folder + pattern.format(name=name, stem=os.path.splitext(name)[0]), 1)


def may_have_indexes(input: Input) -> bool:
    """False if no file in this one's folder has an index of ours."""
    files = input.filesystem
    if files and (files.is_local or files.lists_flat):
        with suppress(PermissionError):
            return files.exists(beside(input.name, f"{FOLDER}/"))
    return files is not None


def identity(input: Input) -> str | None:
    """A text that changes with the file. None if the file has changed, or has no version."""
    if not input.is_local:  # what is read is the version that was listed
        content = input.version.partition(" ")[0]
        return f"{input.size}:{content}:" if content and input.size is not None else None
    entry = LOCAL.entry(input.absolute_name)
    if not entry or not entry.version or entry.size is None or entry.size != input.size:
        return None
    # Programs can set a modification time back, but not this one.
    changed = os.stat(input.absolute_name).st_ctime_ns
    return f"{entry.size}:{entry.version}:{changed}"


def settled_identity(input: Input) -> str | None:
    """The file's identity, once a further change could no longer fall in the same clock tick."""
    found = identity(input)
    if input.is_local:
        last_change = os.stat(input.absolute_name).st_ctime_ns
        tick = FINE_TICK if last_change % 10**9 else COARSE_TICK
        time.sleep(min(max(tick - (time.time_ns() - last_change) / 1e9, 0), tick))
    return found
