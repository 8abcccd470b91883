"""The search for features that options name, since one that no record has is likely misspelt."""

from __future__ import annotations

import difflib
import threading
from collections.abc import Collection, Iterable, Mapping

from pbstream.columns.decode.features import Selection
from pbstream.columns.decode.pending_block import PendingBlock
from pbstream.core.block import Block
from pbstream.core.checks import unseen_feature
from pbstream.core.errors import Error
from pbstream.messages.descriptors import FEATURE_LISTS

_SAMPLE_ROWS = 16


class FeatureSearch:
    """Looks through blocks until every name has been found. Threads can share one.

    Args:
        named: For each option, the features that it names, spelt as in `columns`.
        optional: The names that need not occur, or None where there is no `defaults` option.
    """

    def __init__(
        self,
        named: Mapping[str, Iterable[str]],
        optional: Collection[str] | None,
        *,
        sequences: bool,
    ) -> None:
        self._sequences, self._takes_defaults = sequences, optional is not None
        exempt = set(Selection(list(optional or ()), sequences=sequences).rank)
        self.unseen: dict[str, str] = {}
        for asked_by, names in named.items():
            for name, keys in Selection(list(names), sequences=sequences).keys.items():
                if keys and exempt.isdisjoint(keys):
                    self.unseen.setdefault(name, asked_by)
        self.names = frozenset(self.unseen)
        self._sample: Block | None = None
        self._lock = threading.Lock()

    @property
    def seen(self) -> frozenset[str]:
        """The names that some record so far has had."""
        return self.names.difference(self.unseen)

    def notice(self, block: Block) -> None:
        """Strike from `unseen` the features that these records have."""
        if not (self.unseen and len(block)):
            return
        first, rest = block.take(slice(_SAMPLE_ROWS)), block.take(slice(_SAMPLE_ROWS, None))
        self._sample = self._sample or first
        for part in (first, rest):
            if self.unseen and len(part):
                selection = Selection(list(self.unseen), sequences=self._sequences)
                found = set(selection.parse(PendingBlock(part)).found())
                self.strike(n for n, keys in selection.keys.items() if not found.isdisjoint(keys))

    def strike(self, names: Iterable[str]) -> None:
        seen = set(names)
        with self._lock:
            self.unseen = {name: by for name, by in self.unseen.items() if name not in seen}

    def check(self) -> None:
        """Raise if there were records, and a name is still unseen."""
        if self._sample:
            self.check_seen(())

    def check_seen(self, seen: Collection[str]) -> None:
        """Raise for a name that neither this search nor, going by `seen`, any other has found."""
        if missing := self.unseen.keys() - seen:
            raise self._error(min(missing))

    def _error(self, name: str) -> Error:
        names: list[str] = []
        if self._sample:
            tape = Selection(None, sequences=self._sequences).parse(PendingBlock(self._sample))
            names = sorted({found.decode() for _, found in tape.found()})
        bare = name.removeprefix(f"{FEATURE_LISTS}.")
        near = difflib.get_close_matches(bare, names) or names[:10]
        hint = f"the first records have {', '.join(map(repr, near))}" if near else None
        return unseen_feature(self.unseen[name], name, hint, takes_defaults=self._takes_defaults)
