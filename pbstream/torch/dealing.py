"""Which records a rank's worker has in an epoch, and how many batches they make."""

from __future__ import annotations

from random import Random
from typing import NamedTuple

import torch

from pbstream.core.errors import Error
from pbstream.core.faults import Faults
from pbstream.reading.counting import count_records
from pbstream.reading.scan import Scan

MOST_SHARES = 1 << 13
COMMON_SEED = 0  # by which ranks count one another's shares, where the order matters
COUNTING_OPTIONS = ("framing", "compression", "max_record_size", "weights", "shard", "subshard")


class Seat(NamedTuple):
    rank: int
    ranks: int
    worker: int
    workers: int

    def __str__(self) -> str:
        return f"worker {self.worker} of {self.workers} on rank {self.rank} of {self.ranks}"


class Quota(NamedTuple):
    """What a worker is to give in an epoch. Without `records`, all batches are full.

    Attributes:
        seed: A shuffle seed to use if the rank's own leaves its share with too few records.
    """

    batches: int
    records: int | None = None
    seed: int | None = None


class Dealer:
    """Gives each seat its share. Ranks agree by the epoch's number alone, whatever their seeds."""

    def __init__(self, scan: Scan, batch_size: int, drop_last: bool, is_equal: bool) -> None:
        self._scan, self._batch_size = scan, batch_size
        self._drop_last, self._is_equal = drop_last, is_equal
        # A key and a count for each share. Shared memory outlives the workers that fill it.
        self._counts = torch.zeros(MOST_SHARES, 2, dtype=torch.int64).share_memory_()

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__ = state
        self._counts.share_memory_()  # a plain copy has its own, which its workers must see

    def scan_for(self, seat: Seat, epoch: int, quota: Quota | None) -> Scan:
        return self._share(self._share_number(seat, epoch), seat, epoch, quota and quota.seed)

    def equal_quota(self, seat: Seat, epoch: int) -> Quota | None:
        """With `equal_batches`, the quota that gives this worker as many batches on every rank."""
        if not self._is_equal or seat.ranks == 1:
            return None
        size, mine = self._batch_size, self._share_number(seat, epoch)
        counts = [self._count(number, seat, epoch, COMMON_SEED) for number in range(seat.ranks)]
        batches = min(counts) // size if self._drop_last else -(-max(counts) // size)
        if min(counts) < batches:
            raise Error(
                f"equal_batches: a worker has {min(counts)} records, too few for the {batches} "
                "batches that another rank's has. Use fewer workers, a larger batch_size, or "
                "drop_last"
            )
        records, seed = self._count(mine, seat, epoch), None
        if records < batches * (size if self._drop_last else 1):
            records, seed = counts[mine], COMMON_SEED
        return Quota(batches, None if self._drop_last else min(records, batches * size), seed)

    def batch_count(self, seat: Seat, epoch: int) -> int:
        if quota := self.equal_quota(seat, epoch):
            return quota.batches
        records = self._count(self._share_number(seat, epoch), seat, epoch)
        return records // self._batch_size if self._drop_last else -(-records // self._batch_size)

    def _share_number(self, seat: Seat, epoch: int) -> int:
        """Each epoch, every rank moves on to the next share."""
        return (seat.rank + epoch) % seat.ranks

    def _is_recut(self, seat: Seat) -> bool:
        """Whether shares are made anew. `equal_batches` would have to count them in each epoch."""
        return seat.ranks > 1 and not self._is_equal and self._scan.reading.shuffle is not None

    def _share(self, number: int, seat: Seat, epoch: int, seed: int | None = None) -> Scan:
        scan, own = self._scan, self._scan.reading.shuffle
        seed = own if own is None or seed is None else seed
        share = scan.changed(
            shard=(number, seat.ranks) if seat.ranks * seat.workers > 1 else None,
            subshard=(seat.worker, seat.workers),
            shuffle=None if seed is None else int(seed) << 64 | epoch,
        )
        if not (epoch and self._is_recut(seat)):
            return share
        inputs, first, random = [], 0, Random(epoch)
        for files, _ in scan.reading.weights or [(len(scan.inputs), 1.0)]:
            inputs += random.sample(scan.inputs[first : first + files], files)
            first += files
        return share.over(inputs)

    def _count(self, number: int, seat: Seat, epoch: int, seed: int | None = None) -> int:
        scan, policy = self._scan, self._scan.policy
        skips = Faults(policy.on_error, policy.max_errors).skips
        decodes = skips or scan.steps.where is not None  # only then can it be told
        # A blend stops short of some sources' ends, so its order decides which records pass.
        needs_order = decodes and len(scan.reading.weights) > 1
        varies = needs_order or self._is_recut(seat)
        own = scan.reading.shuffle
        is_other = needs_order and own is not None and seed not in (None, own)
        key = hash((number, *seat[1:], epoch + 1 if varies else 0)) | 1
        slot = (seat.worker + is_other * seat.workers) * seat.ranks + number
        if slot < MOST_SHARES and self._counts[slot, 0] == key:
            return int(self._counts[slot, 1])
        share = self._share(number, seat, epoch, seed)
        if decodes:
            share = quiet(share if needs_order else share.changed(shuffle=None))
            count = sum(map(len, share.batches()))
        else:
            options = {name: share.options.get(name) for name in (*COUNTING_OPTIONS, "start")}
            given = {name: value for name, value in options.items() if value is not None}
            count = count_records(Scan.of(None, scan.message_type, given).over(share.inputs))[0]
            count = count if policy.limit is None else min(count, policy.limit)
        if slot < MOST_SHARES:
            self._counts[slot] = torch.tensor([key, count])
        return count


def quiet(scan: Scan) -> Scan:
    """For a pass ahead of the real one, which is left to report faults."""
    return scan.changed(on_error=lambda error: None, max_errors=None, threads=1, progress=False)
