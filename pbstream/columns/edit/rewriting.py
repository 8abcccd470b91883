"""The tables for `entries_kernel`, and those of `rename=`."""

from __future__ import annotations

from array import array
from collections.abc import Mapping
from typing import NamedTuple

from google.protobuf.message import Message

from pbstream.columns.edit.entries_kernel import ACTIONS, Rewriter
from pbstream.columns.edit.naming import LISTS, Key, NameTable, keys_of
from pbstream.core.block import Block
from pbstream.core.errors import Error, option
from pbstream.messages.descriptors import FEATURE_LISTS, is_sequence_example
from pbstream.messages.parsing import has_features

MALFORMED = "the record is not well-formed protobuf"


class Edited(NamedTuple):
    """Records, row for row; why some rows failed; and the names that occurred."""

    block: Block
    faults: dict[int, str]
    seen: list[str]


class Edit(NamedTuple):
    """What happens to one key.

    Attributes:
        action: A name in `entries_kernel.ACTIONS`.
        text: The new key, or the entry that is filled in.
        detail: The key that an entry ends up under, or the kind that a filled feature must have.
        fault: What is wrong with a record that fails at this key.
        names: Those that count as seen when the key is.
    """

    action: str
    text: bytes
    detail: Key | int
    fault: str
    names: tuple[str, ...] = ()


class Rewrite:
    """The tables for one pass of the kernel."""

    def __init__(self, message_type: type[Message], edits: Mapping[Key, Edit]) -> None:
        self._names = NameTable({key: edit.names for key, edit in edits.items()})
        self._edits = [edits[key] for key in self._names.keys]
        indices = {key: index for index, key in enumerate(self._names.keys)}
        table, start = array("q"), 0
        for edit in self._edits:
            detail = indices[edit.detail] if isinstance(edit.detail, Key) else edit.detail
            table.extend((ACTIONS[edit.action], start, len(edit.text), detail))
            start += len(edit.text)
        texts = b"".join(edit.text for edit in self._edits)
        self._tables = self._names.packed, table, texts, len(message_type.DESCRIPTOR.fields)

    def apply(self, block: Block) -> Edited:
        marks = bytearray(len(self._edits))
        data, edges, failed = Rewriter(*self._tables, marks).rewrite(block)
        if data is not None:
            block = Block(data, edges[:-1], edges[1:], block.origin)
        faults = {row: MALFORMED if at < 0 else self._edits[at].fault for row, at in failed.items()}
        return Edited(block, faults, self._names.seen(marks))


def renaming(message_type: type[Message], rename: Mapping[str, str]) -> Rewrite:
    """All names change at once, so two can swap. A record that would have a name twice fails."""
    if not isinstance(rename, Mapping) or not all(
        isinstance(name, str) for pair in rename.items() for name in pair
    ):
        raise Error(f'{option("rename")} takes a dict such as {{"old": "new"}}, not {rename!r:.80}')
    descriptor = message_type.DESCRIPTOR
    if not has_features(message_type):
        raise Error(
            f"{option('rename')} is for features, and the fields of {descriptor.full_name} get "
            "their names from its .proto file"
        )
    targets: dict[Key, tuple[Key, str]] = {}
    for old, new in rename.items():
        for key in keys_of(old, sequences=is_sequence_example(descriptor)):
            name = new.removeprefix(f"{FEATURE_LISTS}.") if key.holder == LISTS else new
            targets[key] = Key(key.holder, name), old
    edits = {new: Edit("keep", b"", new, _clash(new)) for new, _ in targets.values()}
    for key, (target, old) in targets.items():
        edits[key] = Edit(
            "rename", target.name.encode(errors="replace"), target, _clash(key), (old,)
        )
    return Rewrite(message_type, edits)


def _clash(key: Key) -> str:
    return (
        f"{option('rename')} would give the record two features named {key.name!r}; "
        f"{option('drop')} one of them, or choose another name"
    )
