"""The options that reorder a job's records, checked. Nothing here needs Arrow."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from pbstream.core.checks import byte_count, check_count, check_seed
from pbstream.core.container import memory_limit
from pbstream.core.errors import Error, option
from pbstream.core.threads import MOST_THREADS
from pbstream.steps.key_options import KeyOptions

if TYPE_CHECKING:
    from pbstream.jobs.exchange.orders import Order

DEFAULT_MEMORY = 1 << 30
LEAST_ROOM = 16 << 10


class ExchangeOptions(NamedTuple):
    """How a job's records are reordered.

    Attributes:
        limit: The job's, if records are reordered before it and so tasks cannot stop at it.
        workers: How many share one process's `memory`.
        holds: Whether the engine can keep records in memory between rounds.
    """

    keys: KeyOptions
    shuffle: int | None
    descending: bool
    limit: int | None
    memory: int | None
    workers: int = 2
    holds: bool = False

    @classmethod
    def of(cls, options: Mapping[str, Any], keys: KeyOptions | None) -> ExchangeOptions | None:
        """None if the records keep their order and have one output."""
        shuffle, descending = options.get("shuffle"), options.get("descending") or False
        memory = byte_count("memory", options.get("memory"))
        check_seed("shuffle", shuffle)
        check_count("limit", options.get("limit"), 0)
        sorts = keys and keys.sort_by
        if not isinstance(descending, bool):
            raise Error(
                f"{option('descending')} is True or False, for all keys, not {descending!r}"
            )
        if descending and not sorts:
            raise Error(f"{option('descending', True)} goes with {option('sort_by')}")
        if shuffle is not None and sorts:
            raise Error(f"give {option('shuffle')} or {option('sort_by')}, not both")
        if keys is None and shuffle is None:
            return None
        checked = cls(keys or KeyOptions(), shuffle, descending, None, memory)
        # With a limit of 0 there is nothing to read.
        return checked._replace(limit=options.get("limit") or None) if checked.reorders else checked

    @property
    def reorders(self) -> bool:
        """Whether there is more to it than partitions."""
        return self.shuffle is not None or bool(self.keys.sort_by) or self.keys.is_unique

    @property
    def orders(self) -> list[Order]:
        """One for each round."""
        from pbstream.jobs.exchange.orders import Order, Unique

        seed = None if self.shuffle is None else int(self.shuffle)
        has_partitions = self.keys.template is not None
        together = has_partitions and self.limit is None  # otherwise the limit must come first
        order = Order(together, bool(self.keys.sort_by), self.descending, seed, self.limit)
        last = [Order(by_partition=True)] if has_partitions and not together else []
        return [*[Unique()] * self.keys.is_unique, order, *last]

    @property
    def threads(self) -> int:
        return min(self.workers, MOST_THREADS)

    @property
    def most_held(self) -> int:
        """What may stay in memory between rounds."""
        return self._half if self.holds else 0

    @property
    def held_by_task(self) -> int:
        """What a task may hand over in memory, when each worker has a few under way."""
        return self.most_held // (4 * self.workers + 2)

    @property
    def room(self) -> int:
        """What one call of a round may load. These calls share the other half of `memory`."""
        return max(self._half // (3 * self.threads + 2), LEAST_ROOM)

    @property
    def _half(self) -> int:
        return (self.memory or min(DEFAULT_MEMORY, (memory_limit() or 1 << 62) // 2)) // 2
