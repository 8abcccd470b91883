"""A `Timestamp` or a `Duration` is worked on as nanoseconds, and written as text."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from fractions import Fraction

import numpy as np

from pbstream.messages.descriptors import TIMESTAMP_SECONDS
from pbstream.where import buffers
from pbstream.where.buffers import Integers, Mask
from pbstream.where.values import INT64_END, Part, Scope, Value, children

SECOND = 10**9
_DAY = 86_400  # in seconds
TIMESTAMP_FORMS = '"2024-05-01", "2024-05-01T12:30:00Z" or "2024-05-01 12:30:00.5+02:00"'
DURATION_FORMS = '"1.5s", "250ms", "PT2H30M" or "P7D"'

_NEAR_SECONDS = (INT64_END - 2**31) // SECOND
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FRACTION = re.compile(r"(?<=:\d\d:\d\d)[.,](\d{1,9})(?!\d)")
_AMOUNT = r"\d{1,20}(?:\.\d{1,20})?"
_ISO_DURATION = re.compile(
    rf"P(?=.)(?:(?P<w>{_AMOUNT})W)?(?:(?P<d>{_AMOUNT})D)?"
    rf"(?:T(?=.)(?:(?P<h>{_AMOUNT})H)?(?:(?P<m>{_AMOUNT})M)?(?:(?P<s>{_AMOUNT})S)?)?"
)
_UNITS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": SECOND, "m": 60 * SECOND, "h": 3600 * SECOND}
_UNITS |= {"d": 24 * _UNITS["h"], "w": 7 * 24 * _UNITS["h"]}


def timestamp(text: str) -> int | None:
    """ISO 8601, in UTC unless it says otherwise; None if it is something else."""
    fraction = _FRACTION.search(text)  # taken apart, since datetime stops at microseconds
    whole = _FRACTION.sub("", text, count=1)
    try:
        moment = datetime.fromisoformat(whole)
    except ValueError:
        return None
    if "." in whole or "," in whole:
        return None
    seconds = (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(seconds=1)
    return seconds * SECOND + (int(fraction[1].ljust(9, "0")) if fraction else 0)


def duration(text: str) -> int | None:
    """ISO 8601 without years and months, or a number and a unit; None if it is something else."""
    size = text.removeprefix("-")
    if found := _ISO_DURATION.fullmatch(size):
        amounts = found.groupdict("0")
    elif found := re.fullmatch(rf"({_AMOUNT})({'|'.join(_UNITS)})", size):
        amounts = {found[2]: found[1]}
    else:
        return None
    total = sum(Fraction(amount) * _UNITS[unit] for unit, amount in amounts.items())
    return None if total % 1 else int(total if size == text else -total)


def nanoseconds(messages: Value) -> Value:
    """Times as int64, and the few that are too far off for that as Python's integers."""
    results = []
    for (seconds, _, valid), (nanos, _, _) in zip(
        children(messages, ["seconds"]), children(messages, ["nanos"]), strict=True
    ):
        far = valid & ((seconds > _NEAR_SECONDS) | (seconds < -_NEAR_SECONDS))
        results.append(Part(seconds * SECOND + nanos, None, valid & ~far))
        if far.any():
            results.append(Part(seconds.astype(object) * SECOND + nanos.astype(object), None, far))
    return results


def dates(scope: Scope, times: Value, ticks: int, text: str) -> Value:
    """Each time's day in UTC, such as "2024-05-01". A second has `ticks` of the times' unit."""
    results = []
    for seconds, valid in _seconds(scope, times, ticks, text):
        days, rows = np.unique(seconds // _DAY, return_inverse=True)
        texts = buffers.binary_array(days.astype("datetime64[D]").astype("S10").tolist())
        results.append(Part(texts, rows, valid))
    return results


def hours(scope: Scope, times: Value, ticks: int, text: str) -> Value:
    """Each time's hour in UTC, from 0 to 23."""
    parts = _seconds(scope, times, ticks, text)
    return [Part(seconds % _DAY // 3600, None, valid) for seconds, valid in parts]


def _seconds(scope: Scope, times: Value, ticks: int, text: str) -> Iterator[tuple[Integers, Mask]]:
    reason = f"`{text}` needs seconds since 1970, but the feature holds bytes"
    for part in scope.of_kind(times, reason, numbers=True):
        numbers = np.broadcast_to(part.values, len(part.valid))
        seconds = (numbers.astype(np.float64) if numbers.dtype.kind == "f" else numbers) // ticks
        valid = (
            part.valid & (seconds >= TIMESTAMP_SECONDS.start) & (seconds < TIMESTAMP_SECONDS.stop)
        )
        scope.fail(
            part.valid & ~valid,
            f"`{text}` is outside the years 1 to 9999; a number counts seconds since 1970, so "
            "divide milliseconds as in date(t // 1000)",
        )
        yield np.where(valid, seconds, 0).astype(np.int64), valid
