"""`select`, `drop`, `drop_unknown` and `rename`: records edited on the wire."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from google.protobuf.message import Message

from pbstream.columns.edit.cutting import Cut
from pbstream.columns.edit.naming import Key, keys_of
from pbstream.columns.edit.rewriting import Edited, renaming
from pbstream.columns.paths import Paths, field_paths, kept_columns
from pbstream.core.block import Block, without_faults
from pbstream.core.checks import names_in, unseen_feature
from pbstream.core.errors import Error, Report, ignore_error, option
from pbstream.messages.descriptors import FEATURE_LISTS, is_sequence_example
from pbstream.messages.parsing import has_features
from pbstream.messages.unknown import UnknownFields


class Projected(NamedTuple):
    """The records that `Projection.apply` made, and the named features that any of them had."""

    block: Block
    seen: frozenset[str]


class Projection:
    """Keeps what `select` names, less what `drop` names, and renames it. Threads can share one.

    For an Example or a SequenceExample the names are features and feature lists, or `prefix/*`, and
    otherwise dotted field paths. Unknown fields go under `select`, except inside a field that is
    selected whole, and everywhere under `drop_unknown`. `optional` features need not occur.

    Attributes:
        features: The names that some record must have, each with its option.
    """

    def __init__(
        self,
        message_type: type[Message],
        *,
        select: str | Iterable[str] | None = None,
        drop: str | Iterable[str] | None = None,
        rename: Mapping[str, str] | None = None,
        drop_unknown: bool = False,
        optional: Collection[str] = (),
        allow_partial: bool = False,
    ) -> None:
        self._type = message_type
        self._passes: list[Callable[[Block], Edited]] = []
        self._paths: dict[str, Paths] = {}
        self.features: dict[str, str] = {}
        self._noticed = frozenset[str]()
        # Dropping comes first, so that it sees the features that are not selected.
        for asked_by, given in (("drop", drop), ("select", select)):
            if given is not None:
                self._passes.append(self._cut(asked_by, names_in(asked_by, given), allow_partial))
        if drop_unknown:
            self._passes.append(_UnknownCut(message_type).apply)
        if rename is not None:
            self._passes.append(renaming(message_type, rename).apply)
            self.features |= dict.fromkeys(rename, "rename")
        self.features = {name: by for name, by in self.features.items() if name not in optional}

    @property
    def columns(self) -> list[str] | None:
        """Paths to the fields that are left. None if all are, or if the records have features."""
        if not self._paths:
            return None
        select, drop = self._paths.get("select"), self._paths.get("drop", {})
        return kept_columns(self._type.DESCRIPTOR, select, drop)

    def apply(self, block: Block, report: Report) -> Projected:
        """Edit each record. One that fails is reported and left out."""
        edited = block
        faults: dict[int, str] = {}
        seen: set[str] = set()
        for each in self._passes:
            edited, failed, found = each(edited)
            faults = failed | faults
            seen.update(found)
        return Projected(without_faults(edited, block, faults, report), frozenset(seen))

    def notice(self, block: Block) -> frozenset[str]:
        """The named features of these records and of those noticed before. Nothing is edited."""
        if not self._noticed.issuperset(self.features):
            self._noticed |= self.apply(block, ignore_error).seen
        return self._noticed

    def check_seen(self, seen: Collection[str], asked_by: str | None = None) -> None:
        """Raise for a named feature that is not in `seen`, the union of every `Projected.seen`."""
        for name, named_by in self.features.items():
            if name not in seen:
                is_late = named_by == "rename" and len(self._passes) > 1
                hint = (
                    f"check its spelling, and that {option('select')} and {option('drop')} keep it"
                )
                raise unseen_feature(asked_by or named_by, name, hint if is_late else None)

    def _cut(
        self, asked_by: str, names: list[str], allow_partial: bool
    ) -> Callable[[Block], Edited]:
        descriptor, keep = self._type.DESCRIPTOR, asked_by == "select"
        if keep and not names:
            raise Error(f"{option('select')} names nothing, so every record would be empty")
        if not has_features(self._type):
            self._paths[asked_by] = paths = field_paths(descriptor, names, asked_by)
            return Cut.of_fields(self._type, paths, keep, allow_partial).apply
        sequences = is_sequence_example(descriptor)
        whole = sequences and FEATURE_LISTS in names
        keys: dict[Key, list[str]] = {}
        for name in names:
            # What is read as an Example may be a SequenceExample, whose lists must not leak.
            for key in keys_of(name, sequences=sequences or not keep, prefixes=True):
                keys.setdefault(key, []).append(name)
        self.features |= {n: asked_by for n in names if not (whole and n == FEATURE_LISTS)}
        return Cut.of_features(self._type, keys, keep, whole).apply


class _UnknownCut:
    """The kernel removes unknown numbers, and the runtime the rest, such as unknown enum values."""

    def __init__(self, message_type: type[Message]) -> None:
        self._type = message_type
        self._unknown = UnknownFields(message_type)
        self._cut = Cut.of_known_fields(message_type)

    def apply(self, block: Block) -> Edited:
        if not self._unknown.has_suspects(block):
            return Edited(block, {}, [])
        block, faults, _ = self._cut.apply(block)
        if rows := self._unknown.rows(block):
            payloads = block.payloads()
            for row in rows:
                message = self._type.FromString(payloads[row])
                message.DiscardUnknownFields()
                payloads[row] = message.SerializePartialToString(deterministic=True)
            block = Block.of(payloads, block.origin)
        return Edited(block, faults, [])
