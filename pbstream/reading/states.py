"""The state of a read, for `state_dict`: where it stands, and what it is a read of.

A state is made of plain JSON values. It knows its files by base name, size and a sample of their
bytes, so a copy in another folder or on another machine still fits it.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from pbstream.core.block import Block, Paths, Position
from pbstream.core.errors import Error, option
from pbstream.storage import filesystem
from pbstream.storage.chunks import read_at
from pbstream.storage.inputs import Input

if TYPE_CHECKING:
    from pbstream.reading.scan import Scan

VERSION = 1
SAMPLED_FILES = 8
SAMPLE_SIZE = 4096
# The options that decide which records come, in what order, and in what form.
READING_OPTIONS = ("shard", "subshard", "shuffle", "shuffle_buffer", "shuffle_bytes", "weights")
OTHER_OPTIONS = (
    *("message_type", "where", "start", "limit", "select", "drop", "rename"),
    *("columns", "schema", "defaults", "pad"),
)


def identity_of(scan: Scan, **further: object) -> dict[str, str]:
    """A digest of the scan's files, and of each option that is set and bears on its records."""
    if scan.reading.follow or any(input.size is None for input in scan.inputs):
        raise Error(
            "a state is for files that can be read again, and not for a stream or "
            f"{option('follow')}: pass a reader's position as {option('start')}"
        )
    if scan.policy.start and len(scan.file_numbers) < len(scan.inputs):
        raise Error(f"a state does not go with {option('start')} on a source that repeats a file")
    options = {name: getattr(scan.reading, name) for name in READING_OPTIONS}
    options |= {name: scan.options.get(name) for name in OTHER_OPTIONS} | further
    given = {name: _digest(value) for name, value in options.items() if value is not None}
    return {"files": _digest(_described(scan.inputs)), **given}


def mark_of(scan: Scan, block: Block, row: int) -> dict[str, Any]:
    """Where a pass of `scan` goes on after this row of a block that it gave."""
    if scan.is_reordered:
        from pbstream.reading.shuffling import mark_after

        assert block.origin and isinstance(block.origin.path, Paths)
        return mark_after(block.origin.path, row)
    path, index, offset = block.position_after(row)
    return {"file": scan.file_numbers[path], "index": index, "offset": offset}


def resumed(scan: Scan, mark: dict[str, Any] | None, given: int) -> Scan:
    """What is left of `scan` after `mark`, by when it had given so many records."""
    changes: dict[str, Any] = {}
    if scan.policy.limit is not None:
        changes["limit"] = scan.policy.limit - given
    if mark and scan.is_reordered:
        changes["mark"] = mark
    elif mark:
        changes["start"] = Position(scan.inputs[mark["file"]].name, mark["index"], mark["offset"])
    return scan.changed(**changes)


def packed(identity: dict[str, str], place: dict[str, Any], **shown: int) -> dict[str, Any]:
    """The state. Its inner parts are text, so that tools which flatten a state leave them whole."""
    compact = partial(json.dumps, separators=(",", ":"), default=_plain)
    return {"version": VERSION, **shown, "identity": compact(identity), "place": compact(place)}


def unpacked(state: Mapping[str, Any], identity: dict[str, str]) -> dict[str, Any]:
    """The place in a state. Raises unless the state is of the same files and options."""
    try:
        version, theirs = state["version"], dict(json.loads(state["identity"]))
        place = dict(json.loads(state["place"]))
    except (KeyError, TypeError, ValueError):
        raise Error(f"load_state_dict takes what state_dict gave, not {state!r:.80}") from None
    if version != VERSION:
        raise Error("the state is from a release of pbstream that orders records differently")
    differing = sorted(
        name for name in {*theirs, *identity} if theirs.get(name) != identity.get(name)
    )
    if "files" in differing:
        raise Error("the state is from other files, or they have changed since it was saved")
    if differing:
        raise Error(f"the state is from a read with other options: {', '.join(differing)}")
    return place


def _described(inputs: Sequence[Input]) -> list[object]:
    described: list[object] = [
        (filesystem.split(input.name)[1], input.size, input.start and input.start.offset)
        + (input.stated[1:] if input.stated and input.is_slice else ())
        for input in inputs
    ]
    for input in inputs[:: len(inputs) // SAMPLED_FILES + 1]:
        size = min(input.size or 0, SAMPLE_SIZE)
        with input.open() as file:
            described += [
                read_at(file, input.name, size, at) for at in (0, (input.size or 0) - size)
            ]
    return described


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=_plain).encode()).hexdigest()[:12]


def _plain(value: Any) -> object:
    """The same in every process, as an object's address is not."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, type) and hasattr(value, "DESCRIPTOR"):
        return value.DESCRIPTOR.full_name
    if callable(value):
        return getattr(value, "__qualname__", type(value).__qualname__)
    return repr(value)
