"""A `Timestamp` or a `Duration` is worked on as nanoseconds, and written as text."""

import re
from datetime import UTC, datetime, timedelta
from fractions import Fraction

from pbstream.where.values import INT64_END, Part, Value, children

SECOND = 10**9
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
