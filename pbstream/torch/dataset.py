"""`BatchDataset`: whole batches for a `DataLoader`, shared out, shuffled and resumable."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from functools import cached_property
from traceback import walk_stack
from typing import Any, Unpack

import torch
import torch.distributed
from google.protobuf.message import Message
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from pbstream.columns.decode.numpy_view import NumpyView
from pbstream.core.checks import check_count, checked_shard
from pbstream.core.errors import Error
from pbstream.core.keywords import BatchKeywords, public
from pbstream.reading import states
from pbstream.reading.scan import Scan
from pbstream.reading.sources import Source
from pbstream.torch.dealing import Dealer, Seat, quiet
from pbstream.torch.epochs import EpochPass
from pbstream.torch.tensors import Batch

# The slots of the memory that a dataset shares with its copies in workers.
EPOCH, IS_EPOCH_SET, IS_WITH_WORKERS = range(3)
# The records that settle the forms of columns. As a block, it is too large to be joined to others.
OPENING_SIZE = 300_000


class BatchDataset(IterableDataset):  # type: ignore[misc]
    """An iterable dataset of `Batch`es, for `DataLoader(dataset, batch_size=None)`.

    Each rank and worker reads its own share, so an epoch has every record exactly once.

    Args:
        source: A path, glob, folder, shard set or URL, or a list of them. It is looked up once.
            `{source: weight}` blends several by record, until the first runs out.
        message_type: The records' class.
        batch_size: The rows in each batch, but for each worker's last.
        transform: Is given each batch, in the worker. The loader yields its result.
        drop_last: Leave out the records that do not fill a batch.
        equal_batches: Give every rank the same number of batches: a rank with fewer records gets
            smaller ones. With `drop_last`, all stop at the least number of full ones instead.
            Ranks must have the same `num_workers`. The first epoch counts the records.
        rank, world_size: By default those of `torch.distributed`, if it is set up.
        options: Those of `read_batches`. `shuffle` is a seed, which `set_epoch` varies.
            `schema="infer"` reads everything once, here.
    """

    @public
    def __init__(
        self,
        source: Source,
        message_type: type[Message],
        *,
        batch_size: int,
        transform: Callable[[Batch], Any] | None = None,
        drop_last: bool = False,
        equal_batches: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        **options: Unpack[BatchKeywords],
    ) -> None:
        check_count("batch_size", batch_size or 0, 1)
        if options.get("shard") or options.get("follow"):
            raise Error("a BatchDataset takes neither shard nor follow: see rank and world_size")
        if not (transform is None or callable(transform)):
            raise Error(f"transform must be a function, not {transform!r:.80}")
        self._rank = None
        if (rank, world_size) != (None, None):
            self._rank = checked_shard((rank, world_size), "(rank, world_size)")
        scan = Scan.of(source, message_type, options)
        if stream := next((input for input in scan.inputs if input.size is None), None):
            raise Error(f"{stream.name}: every worker and epoch reads anew, which needs files")
        # Bad options and misspelt names are refused here, once, and not in each worker.
        settled = scan.columns.settled_options
        scan.check_names(tail=[scan.columns.step])
        self._scan = scan = scan.changed(**settled, checks_names=False)
        self._view = _settled_view(scan)
        self._dealer = Dealer(scan, batch_size, drop_last, equal_batches)
        self._batch_size, self._drop_last, self._is_equal = batch_size, drop_last, equal_batches
        self._transform = transform
        self._shared = torch.zeros(3, dtype=torch.int64).share_memory_()
        self._loaded: tuple[int, dict[str, Any]] | None = None
        self._pass: EpochPass | None = None

    @property
    def epoch(self) -> int:
        """The epoch of the next pass."""
        return self._loaded[0] if self._loaded else int(self._shared[EPOCH])

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's shares and order. A loaded state of another epoch is dropped."""
        check_count("epoch", epoch, 0)
        if epoch != self.epoch:
            self._loaded = None
        self._pass = None
        self._shared[:] = torch.tensor([epoch, True, False])

    def state_dict(self) -> dict[str, Any]:
        """The epoch, and the place in it after the last batch given: a small dict, fit for JSON."""
        if self._shared[IS_WITH_WORKERS] and get_worker_info() is None:
            raise Error(
                "the workers' copies of this dataset know how far they have got, and this one does "
                "not: use torchdata's StatefulDataLoader, and take the loader's state_dict"
            )
        if self._pass:
            return states.packed(self._identity, self._pass.place, epoch=self._pass.epoch)
        place = self._loaded[1] if self._loaded else {}
        return states.packed(self._identity, place, epoch=self.epoch)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass give the rest of the state's epoch."""
        place = states.unpacked(state, self._identity)
        self._loaded, self._pass = (state["epoch"], place), None
        # StatefulDataLoader loads a state as its pass begins, which is after `set_epoch`.
        if not self._shared[IS_EPOCH_SET]:
            self._shared[EPOCH] = state["epoch"]
        self._shared[IS_WITH_WORKERS] = get_worker_info() is not None

    def __iter__(self) -> Iterator[Any]:
        worker, epoch = get_worker_info(), self.epoch
        seat = self._seat(worker.id, worker.num_workers) if worker else self._seat(0, 1)
        place = self._loaded[1] if self._loaded else {}
        if place and Seat(*place["seat"]) != seat:
            raise Error(
                f"the state is that of {Seat(*place['seat'])}, and this is {seat}: "
                "resume with as many ranks and workers, each rank from its own state"
            )
        self._shared[IS_WITH_WORKERS] = worker is not None
        self._loaded, self._pass = None, EpochPass(epoch, seat, place)
        return self._batches(self._pass, is_worker=worker is not None)

    def _batches(self, run: EpochPass, *, is_worker: bool) -> Iterator[Any]:
        run.quota = run.quota or self._dealer.equal_quota(run.seat, run.epoch)
        scan = self._dealer.scan_for(run.seat, run.epoch, run.quota)
        if is_worker and scan.policy.threads is None:
            scan = scan.changed(threads=1)
        for batch in run.batches(scan, self._view, self._batch_size, self._drop_last):
            yield batch if self._transform is None else self._transform(batch)

    def __len__(self) -> int:
        """How many batches this rank has in the epoch. The first call counts the records."""
        workers = _workers_of_asking_loader()
        seats = (self._seat(worker, workers) for worker in range(workers))
        return sum(self._dealer.batch_count(seat, self.epoch) for seat in seats)

    def __bool__(self) -> bool:
        return True  # or a test of truth would count the records

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker has no process group to ask for its rank."""
        return {**vars(self), "_rank": self._rank or _distributed_rank(), "_pass": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state
        self._shared.share_memory_()  # a plain copy has its own, which its workers must see

    def _seat(self, worker: int, workers: int) -> Seat:
        return Seat(*(self._rank or _distributed_rank() or (0, 1)), worker, workers)

    @cached_property
    def _identity(self) -> dict[str, str]:
        return states.identity_of(
            self._scan,
            batch_size=self._batch_size,
            drop_last=self._drop_last,
            equal_batches=self._is_equal,
        )


def _settled_view(scan: Scan) -> NumpyView:
    """The source's first records settle each column's form, for every worker and epoch alike."""
    opening = quiet(scan).changed(shuffle=None, block_size=OPENING_SIZE)
    view = opening.columns.numpy_view()
    with closing(opening.columns.of(opening.columns.new_pass())) as batches:
        if (first := next(batches, None)) is not None:
            view(first)
    return view


def _workers_of_asking_loader() -> int:
    """Each worker ends on a short batch, and `DataLoader.__len__` does not say how many it has."""
    for frame, _ in walk_stack(inspect.currentframe()):
        owner = frame.f_locals.get("self") if frame.f_code.co_name == "__len__" else None
        if isinstance(owner, DataLoader):
            return max(int(owner.num_workers), 1)
    return 1


def _distributed_rank() -> tuple[int, int] | None:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return None
