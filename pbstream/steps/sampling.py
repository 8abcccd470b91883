"""`sample=`, and the chance behind it and `shuffle=`. Seeds are kept, so it must never change."""

from collections.abc import Iterator
from hashlib import blake2b
from typing import Any

import numpy as np

from pbstream.core.block import Block
from pbstream.core.errors import Report
from pbstream.steps.base import Findings, Step


def random_ranks(numbers: Any, salt: str) -> Any:
    """A uint64 for each of `numbers`, as if drawn at random. Only equal ones get the same."""
    ranks = numbers.astype(np.uint64)
    digest = blake2b(salt.encode(errors="surrogateescape"), digest_size=16).digest()
    for key in np.frombuffer(digest, "<u8"):  # two rounds of SplitMix64's mixer
        ranks += key
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
            ranks ^= ranks >> np.uint64(shift)
            ranks *= np.uint64(factor)
        ranks ^= ranks >> np.uint64(31)
    return ranks


class Sample(Step):
    """Chooses by a record's file and its place there, so how the work is cut up has no effect.

    Args:
        shared_path: What the names of all the files start with. It is left out, so that a dataset
            gives the same sample wherever it lies.
    """

    uses_all = False

    def __init__(self, chance: float, seed: int, shared_path: str) -> None:
        self._highest = np.uint64(max(int(chance * 2**64) - 1, 0))
        self._seed, self._shared_path = seed, shared_path

    def apply(self, block: Block, report: Report, findings: Findings) -> Iterator[Block]:
        salt = f"sample {self._seed} {block.path_of(0).removeprefix(self._shared_path)}"
        ranks = random_ranks(np.frombuffer(block.keys, np.int64), salt)
        yield block.take(np.flatnonzero(ranks <= self._highest).data)
