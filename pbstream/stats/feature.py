"""The statistics of one feature, or of one leaf field of a message."""

from __future__ import annotations

import base64
import codecs
import math
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

import numpy as np

from pbstream.stats.distribution import Distribution
from pbstream.stats.frequencies import SHOWN_BYTES, Frequencies, Text
from pbstream.stats.images import Images
from pbstream.where import buffers
from pbstream.where.values import Part

MOST_COMMON = 10
EXAMPLES = 3
_NUMBERS_AT_ONCE = 2**16  # so that the temporary arrays stay in the cache
_UNORDERED = {"enum", "bool"}


@dataclass(eq=False)
class FeatureStatistics:
    """See `Statistics.to_dict` for what each attribute means."""

    name: str
    is_feature_list: bool = False
    labels: dict[int, str] = field(default_factory=dict)  # an enum's names
    kinds: Counter[str] = field(default_factory=Counter)
    present: int = 0
    kindless: int = 0
    steps: Distribution = field(default_factory=Distribution)
    lengths: Distribution = field(default_factory=Distribution)
    numbers: Distribution = field(default_factory=Distribution)
    sizes: Distribution = field(default_factory=Distribution)
    frequencies: dict[str, Frequencies] = field(default_factory=dict)
    examples: list[Text] = field(default_factory=list)
    images: Images = field(default_factory=Images)
    value_count: int = 0

    def add_lengths(self, kind: str, lengths: Any) -> None:
        self.kinds[kind] += len(lengths)
        self.value_count += int(lengths.sum())
        self.lengths.merge(Distribution.of(lengths))

    def add_values(self, kind: str, values: Part) -> None:
        """Add all the rows of `values`, whatever their validity."""
        if values.is_number:
            for start in range(0, len(values.values), _NUMBERS_AT_ONCE):
                self._add_numbers(kind, values.values[start : start + _NUMBERS_AT_ONCE])
            return
        starts, ends = values.spans()
        self.sizes.merge(Distribution.of(ends - starts))
        if kind != "message":
            self._add_frequencies(kind, Frequencies.of_texts(values))
            self.images.merge(Images.of(values))
            data = buffers.text_bytes(values.values)
            spans = zip(starts[:EXAMPLES].tolist(), ends[:EXAMPLES].tolist(), strict=True)
            self._add_examples([Text(bytes(data[a:b][:SHOWN_BYTES]), b - a, 0) for a, b in spans])

    def _add_numbers(self, kind: str, numbers: Any) -> None:
        if kind not in _UNORDERED:
            self.numbers.merge(Distribution.of(numbers))
        if numbers.dtype.kind == "f":
            numbers = numbers[np.isfinite(numbers)] + numbers.dtype.type(0)  # -0.0 is 0.0
        if kind != "Timestamp":  # as doubles, those that differ by nanoseconds would be one
            self._add_frequencies(kind, Frequencies.of_numbers(numbers))

    def _add_frequencies(self, kind: str, table: Frequencies) -> None:
        known = self.frequencies.get(kind)
        self.frequencies[kind] = table if known is None else known.merged(table)

    def _add_examples(self, texts: list[Text]) -> None:
        self.examples = list(dict.fromkeys(self.examples + texts))[:EXAMPLES]

    def merge(self, other: FeatureStatistics) -> None:
        self.labels = other.labels
        self.kinds.update(other.kinds)
        self.present += other.present
        self.kindless += other.kindless
        self.value_count += other.value_count
        self.steps.merge(other.steps)
        self.lengths.merge(other.lengths)
        self.numbers.merge(other.numbers)
        self.sizes.merge(other.sizes)
        for kind, table in other.frequencies.items():
            self._add_frequencies(kind, table)
        self._add_examples(other.examples)
        self.images.merge(other.images)

    def to_dict(self, records: int, *, values: bool, images: bool) -> dict[str, Any]:
        result = {
            "name": self.name,
            "feature_list": self.is_feature_list,
            "kinds": dict(sorted(self.kinds.items())),
            "present": self.present,
            "missing": records - self.present,
            "kindless": self.kindless,
            "empty": (self.steps if self.is_feature_list else self.lengths).zeros,
            "values": self.value_count,
            "lengths": self.lengths.to_dict(),
        }
        if self.is_feature_list:
            result["steps"] = self.steps.to_dict()
        if not values:
            return result
        if self.numbers.count + self.numbers.nans + self.numbers.infinities:
            result["numbers"] = self.numbers.to_dict(self._shown)
        if self.sizes.count:
            result["sizes"] = self.sizes.to_dict()
            result["examples"] = [_described(text) for text in self.examples]
        if self.frequencies:
            result |= self._most_common()
        if self.images.formats:
            result["image_formats"] = dict(self.images.formats.most_common())
            if images:
                result["images"] = [
                    {"format": name, "size": len(image), "base64": base64.b64encode(image).decode()}
                    for name, image in self.images.samples
                ]
        return result

    def _most_common(self) -> dict[str, Any]:
        counts: Counter[Any] = Counter()
        for _, table in sorted(self.frequencies.items(), reverse=True):  # 3 rather than 3.0
            for value, count in table.items():
                counts[value] += count
        error = sum(table.error for table in self.frequencies.values())
        # A value counted no more than `error` times may be rarer than one that was not kept.
        ranked = sorted((-n, isinstance(v, Text), v) for v, n in counts.items() if n > error)
        most_common = [
            {**(_described(value) if is_text else {"value": self._shown(value)}), "count": -count}
            for count, is_text, value in ranked[:MOST_COMMON]
        ]
        distinct = None if error else len(counts)
        return {"distinct": distinct, "most_common": most_common, "count_error": error}

    def _shown(self, number: Any) -> Any:
        if "enum" in self.kinds:
            return self.labels.get(number, number)
        if "bool" in self.kinds:
            return bool(number)
        if "Timestamp" in self.kinds:
            return _iso_time(number)
        if "Duration" in self.kinds:
            return f"{number:.9f}".rstrip("0").rstrip(".") + "s"
        is_single = "float" in self.kinds and isinstance(number, float)
        if is_single and not number.is_integer() and float(np.float32(number)) == number:
            return float(str(np.float32(number)))  # 0.1, not 0.10000000149011612
        return number


def _iso_time(seconds: float) -> str:
    try:
        return (datetime(1970, 1, 1) + timedelta(seconds=seconds)).isoformat() + "Z"
    except OverflowError:
        return f"{math.floor(seconds)}s after 1970"


def _described(text: Text) -> dict[str, Any]:
    is_whole = text.size == len(text.start)
    try:
        value, is_binary = codecs.utf_8_decode(text.start, "strict", is_whole)[0], False
    except UnicodeDecodeError:
        value, is_binary = repr(text.start)[2:-1], True
    return {"value": value, "size": text.size, "shortened": not is_whole, "binary": is_binary}
