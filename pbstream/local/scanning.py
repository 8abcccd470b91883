"""A pass whose steps hold the GIL moves to processes, once it has gone on long enough to pay."""

from __future__ import annotations

import pickle
import time
from collections.abc import Generator
from contextlib import closing
from functools import cache, cached_property

from pbstream.core.block import Block, Item
from pbstream.formats.registry import format_named
from pbstream.local.processes import Process, Processes
from pbstream.reading.passes import Pass
from pbstream.reading.scan import Scan
from pbstream.steps.base import Findings
from pbstream.steps.chain import Chain

SECONDS_ALONE = 0.4


class PassOnProcesses(Pass):
    """For a scan that calls no function of the user's, and is not shuffled."""

    def items(self, limit: int | None = None) -> Generator[Item]:
        self._due = time.monotonic() + SECONDS_ALONE
        with closing(Processes(Process)) as self._processes:
            yield from super().items(limit)

    def threads_for(self, chain: Chain) -> int:
        return self.scan.threads

    def work(self, chain: Chain, item: Item | None) -> tuple[list[Item], Findings]:
        if time.monotonic() < self._due or not _holds_gil(chain, item):
            return super().work(chain, item)
        result: tuple[list[Item], Findings] = self._processes.own().call(_work, self._packed, item)
        return result

    @cached_property
    def _packed(self) -> bytes:
        bare = self.scan.changed(on_error="raise", progress=False)
        bare.inputs = []
        return pickle.dumps(bare)


def _holds_gil(chain: Chain, item: Item | None) -> bool:
    if not isinstance(item, Block):
        return False
    return chain.runs_per_record or bool(item.framing and format_named(item.framing).holds_gil)


def _work(packed_scan: bytes, item: Item) -> tuple[list[Item], Findings]:
    scan = _unpacked(packed_scan)
    results, findings = Pass(scan).work(scan.chain, item)
    findings.types.clear()  # they need not travel
    return results, findings


@cache
def _unpacked(packed_scan: bytes) -> Scan:
    scan: Scan = pickle.loads(packed_scan)
    return scan
