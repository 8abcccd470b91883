"""Seeded shuffling of a stream: the order of its files, and a buffer of its records."""

from __future__ import annotations

from array import array
from collections.abc import Generator, Iterable, Iterator
from random import Random

from pbstream.core.block import Block, Item, Origin, Paths
from pbstream.formats.options import ReadOptions
from pbstream.framing.frames import UNLIMITED
from pbstream.reading.shuffle_kernel import Mixer


def random_for(options: ReadOptions, purpose: str) -> Random:
    """Each share gets its own numbers, or all would shuffle in step."""
    assert options.shuffle is not None
    return Random(f"{purpose} {int(options.shuffle)} {options.shard or (0, 1)} {options.subshard}")


def mixed(items: Iterable[Item], options: ReadOptions) -> Generator[Item]:
    """The same records in another order. If `items` raises, those held come out first."""
    limits = (min(limit, UNLIMITED) for limit in (options.shuffle_buffer, options.shuffle_bytes))
    mixer = Mixer(random_for(options, "records").getrandbits(64), *limits)
    paths: list[str] = []

    def block_of(payloads: list[bytes], places: array[int]) -> Iterator[Block]:
        if payloads:
            files, *columns = (places[part::4] for part in range(4))
            yield Block.of(payloads, Origin(Paths(paths, files), *columns))

    def drained() -> Iterator[Block]:
        while len(mixer):
            yield from block_of(*mixer.drain(options.block_size))

    try:
        for item in items:
            if not isinstance(item, Block):
                yield item
            elif item.origin and len(item):
                if paths[-1:] != [item.path_of(0)]:
                    paths.append(item.path_of(0))
                yield from block_of(*mixer.add(item, len(paths) - 1))
    except Exception:
        yield from drained()
        raise
    yield from drained()
