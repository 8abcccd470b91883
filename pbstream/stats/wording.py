"""Statistics in words, alike on the page and in the terminal."""

import re
from collections.abc import Callable
from typing import Any

from rich.filesize import decimal

Facts = dict[str, Any]


def say_number(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:,.6g}"
    return re.sub(r"\.\d+Z$", "Z", value)  # a time fits its column only to the second


def say_size(size: float) -> str:
    return decimal(round(size))


def say_value(item: Facts, fit: Callable[[str], str] = str) -> str:
    """One of `most_common` or `examples`. A byte string goes through `fit`, and is quoted."""
    value = item["value"]
    if "size" in item:
        return f'{"b" * item["binary"]}"{fit(value + "…" * item["shortened"])}"'
    return str(value).lower() if isinstance(value, bool) else str(value)


def say_share(part: int, whole: int) -> str:
    """A percentage, which is 0% only for none and 100% only for all."""
    if part in (0, whole):
        return "100%" if part else "0%"
    share = 100 * part / whole
    return "<0.1%" if share < 0.1 else ">99.9%" if share > 99.9 else f"{share:.1f}%"


def say_range(distribution: Facts, show: Any = say_number) -> str:
    least, most = distribution["min"], distribution["max"]
    if least is None:
        return ""
    return str(show(least)) if least == most else f"{show(least)} to {show(most)}"


def say_shape(feature: Facts) -> str:
    lengths = say_range(feature["lengths"])
    if not feature["feature_list"]:
        return lengths
    return f"{say_range(feature['steps'])} steps" + (f" of {lengths}" if lengths else "")


def say_distinct(feature: Facts) -> str:
    return "over 1,000" if feature["distinct"] is None else say_number(feature["distinct"])
