"""Writing an index, and the choice between an index and a walk over the lengths."""

from __future__ import annotations

import logging
import os
from array import array
from collections.abc import Collection
from contextlib import suppress

from crc32c import crc32c

from pbstream.core.credentials import public_name
from pbstream.core.errors import Error, NoMatchError, changed, option
from pbstream.formats import sidecars
from pbstream.formats.base import Layout, Split
from pbstream.formats.framed import index as indexes
from pbstream.formats.framed.index_kernel import print_lines
from pbstream.formats.framed.lengths import record_ends
from pbstream.formats.options import ReadOptions
from pbstream.framing import scan_kernel
from pbstream.framing.names import CODES, HEADER_SIZE, TRAILER_SIZE
from pbstream.storage.filesystem import FileSystem
from pbstream.storage.handles import Handle
from pbstream.storage.inputs import Input
from pbstream.storage.locating import locate

OTHER_TOOLS = ("{name}.idx", "{name}.tfindex", "{stem}.idx", "{stem}.tfindex")
# Up to this size, an index without a stamp is checked by a walk over the file.
ALWAYS_WALKED = 32 << 20
SPOT_CHECKS = 32


def check_path(whole: Split, name: str, sources: Collection[str]) -> None:
    """Refuse a name for the file's index, if it can have none or another file would be lost."""
    if not whole.is_plain:
        raise Error(
            f"{whole.input.name} is compressed, so other tools could not use its index: leave out "
            f"{option('index')}"
        )
    filesystem, path = locate_index(name, whole.input)
    if (entry := filesystem.entry(path)) and (
        path in sources or entry.size is None or not indexes.read_edges(filesystem, path)[0]
    ):
        raise Error(f"{path} exists and is not an index: choose another name, or remove it")


def write_edges(whole: Split, name: str | None, options: ReadOptions) -> tuple[int, str]:
    """Write the index of one file. Returns how many records it has, and the index's name."""
    input, layout = whole.input, whole.layout
    assert input.filesystem and layout and layout.framing
    identity = sidecars.settled_identity(input)
    filesystem, path = (
        locate_index(name, input) if name else (input.filesystem, indexes.own_path(input.name))
    )
    records = checksum = offset = 0
    with filesystem.replacing(path) as file:
        for ends in record_ends(Split(input, layout), options):
            text = print_lines(offset, ends)
            file.write(text)
            records, checksum, offset = records + len(ends), crc32c(text, checksum), ends[-1]
        now = input.filesystem.entry(input.name)
        if not now or now.size != input.size or sidecars.identity(input) != identity:
            raise changed(input.name)
    if identity and not name:  # a stamp that a power cut loses or tears only costs a check
        with filesystem.replacing(indexes.stamp_path(input.name), durable=False) as file:
            file.write(indexes.Stamp(records, checksum, layout.framing, identity).to_bytes())
    return records, public_name(name or path)


def find_edges(whole: Split, name: str | None, options: ReadOptions) -> array[int]:
    """A file's edges. A stale index is an error if it is named, and otherwise a warning."""
    if not name and (fresh := indexes.fresh_edges(whole)):
        return fresh
    input, layout = whole.input, whole.layout
    assert layout is not None
    found = locate_index(name, input) if name else _usual(input)
    if name and found and not found[0].stat(found[1]):
        raise NoMatchError(f"{found[1]}: no such index file")
    stated = indexes.read_edges(*found)[0] if found else None
    if found and stated and _seems_fresh(input, layout, stated, found[0].absolute(found[1])):
        return stated
    edges = array("q", [0])
    for ends in record_ends(whole, options):
        edges += ends
    if found and stated != edges:
        complaint = f"the index {found[1]} does not fit {input.name}"
        if name:
            raise Error(f"{complaint}: it is stale, or another file's. Run `pbstream index`")
        logging.getLogger("pbstream").warning(
            "%s, so it is not used: it is stale, or another file's. Run `pbstream index`", complaint
        )
    return edges


def locate_index(name: str, input: Input) -> tuple[FileSystem, str]:
    """An index in its file's own bucket is reached with the same credentials."""
    files = input.filesystem
    if files and files.writes_whole and name.split("/")[:3] == input.name.split("/")[:3]:
        return files, name
    return locate(name)


def _usual(input: Input) -> tuple[FileSystem, str] | None:
    """The file's index, if it has one: our own, or else another tool's."""
    assert input.filesystem
    others = (sidecars.beside(input.name, pattern) for pattern in OTHER_TOOLS)
    for path in dict.fromkeys([indexes.own_path(input.name), *others]):
        with suppress(OSError):  # a store may refuse to say whether a name exists
            if path != input.name and (entry := input.filesystem.stat(path)) and entry.size:
                return input.filesystem, path
    return None


def _seems_fresh(input: Input, layout: Layout, edges: array[int], path: str) -> bool:
    """Whether an index that no stamp vouches for may spare the walk over a large file."""
    if layout.framing != "tfrecord" or edges[-1] != input.size or edges[-1] <= ALWAYS_WALKED:
        return False
    if input.is_local:
        if not os.path.exists(path) or _last_change(input.absolute_name) >= _last_change(path):
            return False
    elif (stamp := indexes.read_stamp(input)) and stamp.identity != sidecars.identity(input):
        return False
    handle, last = Handle(input), len(edges) - 2
    for row in {last * number // SPOT_CHECKS for number in range(SPOT_CHECKS + 1)}:
        header = handle.read(HEADER_SIZE, edges[row])
        start, length = scan_kernel.read_prefix(header, 0, CODES["tfrecord"])
        if start < 0 or start + length + TRAILER_SIZE != edges[row + 1] - edges[row]:
            return False
    return True


def _last_change(path: str) -> int:
    status = os.stat(path)
    return max(status.st_ctime_ns, status.st_mtime_ns)
