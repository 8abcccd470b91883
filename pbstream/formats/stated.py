"""Hold a file to the length that its dataset states, and to the slice that is wanted of it."""

from __future__ import annotations

from collections.abc import Iterator

from pbstream.core.block import UNKNOWN, Block, Item
from pbstream.core.errors import CorruptError, RecordError, TruncatedError
from pbstream.formats.base import Split
from pbstream.storage.inputs import Input


def as_stated(items: Iterator[Item], split: Split, recover: bool) -> Iterator[Item]:
    """The items of the wanted slice. The length is checked if the split reaches the end."""
    stated = split.input.stated
    assert stated is not None
    seen = split.index if split.stop is None else None
    ends_early = stated.stop < stated.records
    for item in items:
        if not isinstance(item, Block):
            seen = None  # the fault explains any shortfall
            if ends_early and item.index is not None and item.index >= stated.stop:
                return
            if not recover or item.index is None or item.end is None or item.index >= stated.first:
                yield item
            continue
        seen = None if seen is None else seen + len(item)
        if not stated.is_slice or not len(item):
            yield item
            continue
        assert item.origin is not None
        if (first := item.origin.indices[0]) == UNKNOWN:
            reason = "after damage, it is not known which records are in the slice"
            raise CorruptError(reason, split.input.name, item.keys[0])
        stop = max(stated.stop - first, 0) if ends_early else None
        if len(own := item.take(slice(max(stated.first - first, 0), stop))):
            yield own
        if ends_early and first + len(item) >= stated.stop:
            return
    if seen is not None and seen != stated.records:
        yield wrong_length(split.input, seen)


def wrong_length(input: Input, count: int) -> RecordError:
    assert input.stated is not None
    kind = TruncatedError if count < input.stated.records else CorruptError
    reason = f"the shard has {count} records, but dataset_info.json states {input.stated.records}"
    return kind(reason, input.name, index=count)
