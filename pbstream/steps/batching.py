"""Gather records into full batches for a step that wants them, whatever came before it."""

from __future__ import annotations

from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator

from pbstream.core.block import Block, Item
from pbstream.core.errors import RecordError
from pbstream.steps.base import Findings
from pbstream.steps.chain import Chain


class Batcher:
    """Runs the steps of a chain that come before its step `at`, for one task.

    Attributes:
        rest: The other steps, which are to be run on what `batches` gives.
    """

    def __init__(self, chain: Chain, at: int, *, has_limit: bool) -> None:
        self.rest = chain.part(slice(at, None))
        self._first = chain.part(slice(at))
        self._first.noticing = chain.noticing if at else []
        self._rows, self._bytes = chain.steps[at].full_batch or (0, 0)
        self._found = Findings()
        # For each record and fault that is passed on, how many had been read with it.
        self._read = array("q") if has_limit else None

    def batches(self, items: Iterable[Item], *, raises: bool) -> Iterator[Item]:
        """A batch is short only before a fault, at the end, and where its bytes are too many."""
        held: list[Block] = []
        rows = size = 0
        for item in items:
            before = self._found.read
            for result in self._first.run(item, self._found, raises=raises):
                self._count(item, result, before)
                if isinstance(result, RecordError):
                    yield from [Block.joined(held)] if held else ()
                    yield result
                    held, rows, size = [], 0, 0
                    continue
                start = 0
                while start < len(result):
                    piece = result.take(slice(start, start + self._rows - rows))
                    start, rows = start + len(piece), rows + len(piece)
                    size += piece.payload_size
                    if rows < self._rows and size < self._bytes:
                        held.append(piece.compacted())
                        continue
                    yield Block.joined([*held, piece])
                    held, rows, size = [], 0, 0
        if held:
            yield Block.joined(held)

    def add_findings(self, findings: Findings, *, is_cut: bool) -> None:
        """Add the first steps' findings to those of `rest`. `is_cut`: the limit was reached."""
        taken = findings.read
        findings.add(self._found)
        findings.read = self._read[taken - 1] if is_cut and self._read else self._found.read

    def _count(self, item: Item, result: Item, before: int) -> None:
        if self._read is None:
            return
        if isinstance(item, RecordError):
            self._read.append(before + 1)
            return
        keys = [result.key] if isinstance(result, RecordError) else result.keys
        self._read.extend(before + bisect_right(item.keys, key) for key in keys)
