"""TensorFlow Datasets' language of splits and slices, such as `train[:90%]+test`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from pbstream.core.errors import Error

_TERM = re.compile(r"([\w-]+)(?:\[([^\[\]]*)\])?")
_BOUND = re.compile(r"(?:(-?[\d_.]{1,30})(%|shard)?)?")
FORMS = "write it as in train, train[:1000], train[10%:20%], train[:2shard], train+test or all"


def ranges_of(spec: str, splits: Mapping[str, Sequence[int]]) -> Iterator[tuple[str, range]]:
    """Each term's split and records, given the lengths of every split's shards."""
    for term in spec.split("+"):
        if not (found := _TERM.fullmatch(term.strip())):
            raise Error(f"{term!r} is no split or slice: {FORMS}")
        name, selector = found.groups()
        if name == "all" and selector is None:
            yield from ((each, range(sum(lengths))) for each, lengths in splits.items())
        elif name not in splits:
            raise Error(f"there is no split {name!r}: choose from {', '.join(splits)}")
        elif selector is None:
            yield name, range(sum(splits[name]))
        else:
            try:
                start, stop = _bounds(selector, splits[name])
            except ValueError:
                raise Error(f"{term!r} is no slice: {FORMS}") from None
            total = sum(splits[name])
            if max(abs(start), abs(stop)) > total:
                raise Error(f"{term} reaches past the {total} records of {name}")
            yield name, range(total)[start:stop]


def _bounds(selector: str, lengths: Sequence[int]) -> tuple[int, int]:
    """Numbers of records, which count from the end if they are negative."""
    found = [bound.groups() for bound in map(_BOUND.fullmatch, selector.split(":")) if bound]
    numbers = [number for number, _ in found]
    [unit] = {unit for _, unit in found if unit} or {""}
    if len(found) != selector.count(":") + 1 or not any(numbers):
        raise ValueError
    total = sum(lengths)
    if unit == "shard" and len(numbers) == 1:
        shard = int(numbers[0])
        if not -len(lengths) <= shard < len(lengths):
            raise Error(f"there is no shard {shard} among {len(lengths)}")
        return sum(lengths[:shard]), sum(lengths[:shard]) + lengths[shard]

    def records(number: str) -> int:
        if unit == "%":
            return round(float(number) * total / 100)
        return sum(lengths[: int(number)]) if unit else int(number)

    start, stop = numbers
    if unit == "%" and any(abs(float(number or 0)) > 100 for number in numbers):
        raise ValueError
    return records(start) if start else 0, records(stop) if stop else total
