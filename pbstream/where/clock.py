"""`date(t)` and `hour(t)`, in UTC."""

from collections.abc import Iterator

import numpy as np

from pbstream.where import buffers
from pbstream.where.buffers import Integers, Mask
from pbstream.where.values import Part, Scope, Value

_DAY = 86_400
_FIRST_SECOND, _END_SECOND = -62_135_596_800, 253_402_300_800  # the years 1 to 9999


def dates(scope: Scope, times: Value, ticks: int, text: str) -> Value:
    """Each time's day as text, such as "2024-05-01". A second has `ticks` of the times' unit."""
    results = []
    for seconds, valid in _seconds(scope, times, ticks, text):
        days, rows = np.unique(seconds // _DAY, return_inverse=True)
        texts = buffers.binary_array(days.astype("datetime64[D]").astype("S10").tolist())
        results.append(Part(texts, rows, valid))
    return results


def hours(scope: Scope, times: Value, ticks: int, text: str) -> Value:
    """Each time's hour, from 0 to 23."""
    parts = _seconds(scope, times, ticks, text)
    return [Part(seconds % _DAY // 3600, None, valid) for seconds, valid in parts]


def _seconds(scope: Scope, times: Value, ticks: int, text: str) -> Iterator[tuple[Integers, Mask]]:
    for part in times:
        if not part.is_number:
            scope.fail(
                part.valid, f"`{text}` needs seconds since 1970, but the feature holds bytes"
            )
            continue
        numbers = np.broadcast_to(part.values, len(part.valid))
        seconds = (numbers.astype(np.float64) if numbers.dtype.kind == "f" else numbers) // ticks
        valid = part.valid & (seconds >= _FIRST_SECOND) & (seconds < _END_SECOND)
        scope.fail(
            part.valid & ~valid,
            f"`{text}` is outside the years 1 to 9999; a number counts seconds since 1970, so "
            "divide milliseconds as in date(t // 1000)",
        )
        yield np.where(valid, seconds, 0).astype(np.int64), valid
