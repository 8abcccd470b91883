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
            small = item if isinstance(item, Block) and len(item.data) <= SMALL_BLOCK else None
            if small is not None and stays_apart and stays_apart(small):
                small = None
            if bundle and (small is None or small.framing != bundle[0].framing):
                yield Block.joined(bundle)
                bundle, size = [], 0
            if small is None:
                yield item
                continue
            bundle.append(small)
            size += len(small.data) + RECORD_OVERHEAD * len(small)
            if size >= BUNDLE_SIZE:
                yield Block.joined(bundle)
                bundle, size = [], 0
    except Exception:
        if bundle:
            yield Block.joined(bundle)
        raise
    if bundle:
        yield Block.joined(bundle)
