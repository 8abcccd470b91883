"""Join small blocks, as each block costs every step a fixed time."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from pbstream.core.block import Block

T = TypeVar("T")

BUNDLE_SIZE = 1 << 20
SMALL_BLOCK = BUNDLE_SIZE // 4
RECORD_OVERHEAD = 32  # bytes of a block's own tables


def bundled(
    items: Iterable[Block | T], stays_apart: Callable[[Block], bool] | None = None
) -> Iterator[Block | T]:
    """The same records and other items, in order. If `items` raises, those held come out first."""
    bundle: list[Block] = []
    size = 0
    try:
        for item in items:
            is_small = isinstance(item, Block) and len(item.data) <= SMALL_BLOCK
            if is_small and stays_apart and isinstance(item, Block):
                is_small = not stays_apart(item)
            if bundle and not (is_small and _are_alike(bundle[0], item)):
                yield Block.joined(bundle)
                bundle, size = [], 0
            if not (is_small and isinstance(item, Block)):
                yield item
                continue
            bundle.append(item)
            size += len(item.data) + RECORD_OVERHEAD * len(item)
            if size >= BUNDLE_SIZE:
                yield Block.joined(bundle)
                bundle, size = [], 0
    except Exception:
        if bundle:
            yield Block.joined(bundle)
        raise
    if bundle:
        yield Block.joined(bundle)


def _are_alike(first: Block, second: object) -> bool:
    return isinstance(second, Block) and first.framing == second.framing
