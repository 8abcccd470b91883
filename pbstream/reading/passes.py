"""One pass of a scan on this machine: read, apply the steps, report, and stop at the limit."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import repeat
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

from pbstream.core.block import Block, Item, Paths
from pbstream.core.bundling import bundled
from pbstream.core.errors import Error, RecordError
from pbstream.core.faults import Faults
from pbstream.core.progress import Meter
from pbstream.core.threads import ordered_map
from pbstream.formats.base import Split
from pbstream.framing.frames import UNLIMITED
from pbstream.reading import ranges
from pbstream.reading.splits import read_splits
from pbstream.steps.base import Findings, Step
from pbstream.steps.chain import Chain
from pbstream.storage.download import is_worth_fetching

if TYPE_CHECKING:
    from pbstream.reading.scan import Scan

T = TypeVar("T")

LARGE_BLOCK = 4 << 20


class _Done(NamedTuple):
    """What a thread has made of a block, or of a `range`, whose `left` items it has only read."""

    results: list[Item]
    findings: Findings
    range: Split | None = None
    end: tuple[Any, ...] = ()
    left: Sequence[Item] = ()


class Pass:
    """Iterates once over a scan's blocks. Every record before a fault comes before that is raised.

    Args:
        splits: The part of the scan to read, if not all. Its names are then left unchecked.
        tail: Further steps, which follow the scan's own.
        is_by_record: Whether the caller takes the records one by one.
    """

    def __init__(
        self,
        scan: Scan,
        splits: Iterable[Split] | None = None,
        tail: Sequence[Step] = (),
        *,
        is_by_record: bool = False,
    ) -> None:
        self.scan, self.is_by_record = scan, is_by_record
        self.faults = Faults(scan.policy.on_error, scan.policy.max_errors)
        self.findings = Findings()
        self.given = 0
        self._splits, self._tail = splits, tail

    @property
    def skipped(self) -> int:
        """How many records and damaged stretches `on_error` has skipped."""
        return self.faults.skipped

    @property
    def dropped(self) -> int:
        """How many records `where` has left out."""
        return self.findings.dropped(self.given, self.skipped)

    def __iter__(self) -> Generator[Block]:
        limit = self.scan.policy.limit
        return self.deliver(self.items(limit), limit)

    def items(self, limit: int | None = None) -> Generator[Item]:
        """Blocks and faults. With a `limit`, nothing is done to the records past it."""
        scan, options = self.scan, self.scan.reading
        is_sized = scan.policy.progress and not options.shard
        sizes = [input.size for input in scan.inputs] if is_sized else None
        with Meter(not options.follow and scan.policy.progress, sizes) as meter:
            if scan.policy.progress:
                options = replace(options, meter=meter.advance)
            if self._downloads_all:
                options = replace(options, reads_through=True)
            chain = scan.chain.then(self._tail) if self._tail else scan.chain
            in_ranges = limit is None and self.reads_ranges(chain)
            read = ranges.items_or_ranges if in_ranges else read_splits
            self._meter = meter
            with closing(scan.items(self._splits, self.faults.skips, options, read)) as items:
                yield from self._through(chain, items, self.findings, limit)

    def deliver(self, items: Generator[Item], limit: int | None) -> Generator[Block]:
        """The blocks among `items`, up to `limit` records. Faults go to the policy."""
        room, owner = UNLIMITED if limit is None else limit, os.getpid()
        with closing(items):
            for item in items if room else ():
                if isinstance(item, RecordError):
                    self.faults.report(item, None)
                    continue
                block = item.take(slice(room)) if len(item) > room else item
                room -= len(block)
                self.given += len(block)
                yield block
                if os.getpid() != owner:  # it shares the parent's place in the file, and no thread
                    raise Error("a reader cannot go on after a fork: open it in the child")
                if not room:
                    break
        self.check_names(is_through=room > 0)

    def check_names(self, *, is_through: bool) -> None:
        if self._splits is None and self.scan.policy.checks_names:
            is_all = is_through and not (self.scan.policy.mark or self.scan.reading.weights)
            self.scan.check_names(self.findings, self._tail, is_through=is_all)

    @property
    def _downloads_all(self) -> bool:
        scan, options = self.scan, self.scan.reading
        is_remote = any(map(is_worth_fetching, scan.inputs[:1]))
        is_part = self._splits is not None or options.shard or scan.policy.limit is not None
        return is_remote and options.needs.is_everything and not (is_part or scan.is_reordered)

    def threads_for(self, chain: Chain) -> int:
        """A user's function need not be safe on other threads."""
        return self.scan.threads if chain.steps and not chain.runs_per_record else 1

    def reads_ranges(self, chain: Chain) -> bool:
        """Reading takes the GIL often, so it stays with a caller who holds that for each record."""
        keeps_all = not isinstance(self.scan.steps.where, str)
        return self.threads_for(chain) > 1 and not (self.is_by_record and keeps_all)

    def work(self, chain: Chain, item: Item | None) -> tuple[list[Item], Findings]:
        """What one of the threads does."""
        findings = Findings()
        return [] if item is None else list(chain.run(item, findings)), findings

    def _through(
        self,
        chain: Chain,
        items: Iterable[Any],
        findings: Findings,
        limit: int | None = None,
    ) -> Iterator[Item]:
        if chain.steps and not self.scan.is_live:
            items = bundled(items, chain.wants_apart)
        threads = 1 if limit is not None else self.threads_for(chain)
        if threads == 1:
            for item in items:
                if not chain.steps and limit is None and _is_reordered(item):
                    findings.read += len(item)  # decoded already, so the chain has nothing to do
                    yield item
                    continue
                room = UNLIMITED if limit is None else limit - self.given
                yield from chain.run(item, findings, room=room)
            return
        reach = ranges.Reach()
        work = ordered_map(partial(self._do, chain), _evened(items, chain, threads), threads)
        with closing(work):
            for done in work:
                base: int | None = 0
                if done.range:
                    self._meter.advance(done.range.size)
                    if true := reach.corrected(done.range):
                        done = self._do(chain, true)
                    base = reach.take_in(cast(Split, done.range), *done.end)
                findings.add(done.findings)
                yield from (ranges.rebased(item, base) for item in done.results)
                for item in done.left:
                    yield from chain.run(ranges.rebased(item, base), findings)

    def _do(self, chain: Chain, task: Item | Split | None) -> _Done:
        if not isinstance(task, Split):
            return _Done(*self.work(chain, task))
        items, *end = ranges.read_range(task, self.scan.reading, self.faults.skips)
        pieces = [piece for piece in _evened(items, chain, 1) if piece is not None]
        findings, count = Findings(), len(items) + 1  # more would be more rows than may be held
        results = [result for piece in pieces[:count] for result in chain.run(piece, findings)]
        return _Done(results, findings, task, tuple(end), pieces[count:])


def _is_reordered(item: Item) -> bool:
    path = item.origin.path if isinstance(item, Block) and item.origin else None
    return isinstance(path, Paths) and path.serials is not None


def _evened(items: Iterable[T], chain: Chain, threads: int) -> Iterator[T | Block | None]:
    """The look-ahead counts tasks, so none has too many rows, and empty ones follow a large one."""
    for item in items:
        size = item.size if isinstance(item, Split) else 0
        if isinstance(item, Block):
            size = item.payload_size if len(item.data) > LARGE_BLOCK else 0
            yield from item.pieces(chain.max_rows)
        else:
            yield item
        yield from repeat(None, min(size // LARGE_BLOCK, 2 * threads - 1))
