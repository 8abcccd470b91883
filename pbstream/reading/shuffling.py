"""Seeded shuffling of a stream: the order of its files, and a buffer of its records."""

from __future__ import annotations

from array import array
from collections.abc import Generator, Iterable, Iterator
from random import Random
from typing import Any, TypeVar

from pbstream.core import block_kernel
from pbstream.core.block import Block, Origin
from pbstream.core.errors import RecordError
from pbstream.formats.options import ReadOptions
from pbstream.framing.frames import UNLIMITED
from pbstream.reading.shuffle_kernel import Mixer

Item = TypeVar("Item", bound=Block | RecordError)


class MixedBlock(Block):
    """Records of several files, in no order. Each row has its own path; the origin has none."""

    __slots__ = ("_files", "_paths")

    def __init__(self, block: Block, paths: list[str], files: array[int]) -> None:
        super().__init__(block.data, block.starts, block.ends, block.origin)
        self._paths = paths
        self._files = files

    def take(self, rows: Any) -> Block:
        files = self._files
        files = files[rows] if isinstance(rows, slice) else block_kernel.gather(files, rows)
        return MixedBlock(super().take(rows), self._paths, files)

    def path_of(self, row: int) -> str:
        return self._paths[self._files[row]]


def random_for(options: ReadOptions, purpose: str) -> Random:
    """Each share gets its own numbers, or all would shuffle in step."""
    assert options.shuffle is not None
    return Random(f"{purpose} {int(options.shuffle)} {options.shard or (0, 1)} {options.subshard}")


def mixed(items: Iterable[Item], options: ReadOptions) -> Generator[Item | Block]:
    """The same records in another order. If `items` raises, those held come out first."""
    limits = (min(limit, UNLIMITED) for limit in (options.shuffle_buffer, options.shuffle_bytes))
    mixer = Mixer(random_for(options, "records").getrandbits(64), *limits)
    paths: list[str] = []

    def block_of(payloads: list[bytes], places: array[int]) -> Iterator[Block]:
        if payloads:
            files, *columns = (places[part::4] for part in range(4))
            yield MixedBlock(Block.of(payloads, Origin("", *columns)), paths, files)

    def drained() -> Iterator[Block]:
        while len(mixer):
            yield from block_of(*mixer.drain(options.block_size))

    try:
        for item in items:
            if not isinstance(item, Block):
                yield item
            elif item.origin and len(item):
                if paths[-1:] != [item.origin.path]:
                    paths.append(item.origin.path)
                yield from block_of(*mixer.add(item, len(paths) - 1))
    except Exception:
        yield from drained()
        raise
    yield from drained()
