"""The range, mean, spread and histogram of numbers, which merge in any order."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

import numpy as np

from pbstream.where.buffers import Integers

MAX_BINS = 32
_FINEST = -1074  # the exponent of the least double


@dataclass(eq=False)
class Distribution:
    """A summary of finite numbers, and counts of the others.

    Bins are `2**exponent` wide and start at multiples of that, so two histograms merge exactly by
    coarsening the finer one. `bins[0]` is the bin of `least`.
    """

    count: int = 0
    least: int | float = 0
    most: int | float = 0
    mean: float = 0.0
    deviation: float = 0.0
    zeros: int = 0
    nans: int = 0
    infinities: int = 0
    all_integers: bool = True
    exponent: int = _FINEST
    bins: Integers = field(default_factory=lambda: np.zeros(0, np.int64))

    @classmethod
    def of(cls, values: Any) -> Distribution:
        """The distribution of int64, uint64 or float values."""
        result = cls()
        is_float = values.dtype.kind == "f"
        if is_float and not (finite := np.isfinite(values)).all():
            result.nans = int(np.count_nonzero(np.isnan(values)))
            result.infinities = int(np.count_nonzero(~finite)) - result.nans
            values = values[finite]
        if not len(values):
            return result
        result.count = len(values)
        result.least, result.most = values.min().item(), values.max().item()
        result.zeros = len(values) - int(np.count_nonzero(values))
        result.all_integers = not is_float
        result._fit_bins(_FINEST if is_float else 0)
        if result.least == result.most:
            result.mean, result.bins = float(result.least), np.array([len(values)])
            return result
        # Scaled to below 1, so that neither sums nor squares overflow.
        scale = math.frexp(max(-result.least, result.most))[1]
        doubles = values.astype(np.float64)
        scaled = np.ldexp(doubles, -scale)
        result.mean = math.ldexp(mean := scaled.mean(), scale)
        result.deviation = math.ldexp(math.sqrt(np.square(scaled - mean).mean()), scale)
        result.bins = np.bincount(result._bin_numbers(doubles if is_float else values))
        return result

    def _fit_bins(self, finest: int) -> None:
        """Take the least exponent, from `finest` up, that covers the range in `MAX_BINS` bins."""
        if not self.all_integers:  # the edges of bins must be doubles
            finest = max(finest, math.frexp(math.ulp(max(-self.least, self.most)))[1] - 1)
        span = _bin(self.most, finest) - _bin(self.least, finest)
        self.exponent = finest + max(0, span.bit_length() - MAX_BINS.bit_length())
        while _bin(self.most, self.exponent) - _bin(self.least, self.exponent) >= MAX_BINS:
            self.exponent += 1

    def _bin_numbers(self, values: Any) -> Any:
        first = _bin(self.least, self.exponent)
        if values.dtype.kind != "f":
            whole = values.dtype.type
            return ((values >> whole(self.exponent)) - whole(first)).astype(np.int64, copy=False)
        bins = np.floor(np.ldexp(values, -self.exponent))
        if self.least < 0:
            bins -= (values < 0) & (bins == 0)  # tiny ones that underflowed to zero
        return (bins - float(first)).astype(np.int64)

    def merge(self, other: Distribution) -> None:
        self.nans += other.nans
        self.infinities += other.infinities
        self.zeros += other.zeros
        if not other.count:
            return
        parts = [replace(self), other] if self.count else [other]
        self.least, self.most = min(p.least for p in parts), max(p.most for p in parts)
        self.all_integers &= other.all_integers
        self._fit_bins(max(part.exponent for part in parts))
        first = _bin(self.least, self.exponent)
        self.bins = np.zeros(_bin(self.most, self.exponent) - first + 1, np.int64)
        for part in parts:
            start, shift = _bin(part.least, part.exponent), self.exponent - part.exponent
            places = [((start + step) >> shift) - first for step in range(len(part.bins))]
            np.add.at(self.bins, places, part.bins)

        total = self.count + other.count
        mine, theirs = self.count / total, other.count / total
        half_gap = other.mean / 2 - self.mean / 2  # the whole of it can overflow
        self.deviation = math.hypot(
            self.deviation * math.sqrt(mine),
            other.deviation * math.sqrt(theirs),
            half_gap * (2 * math.sqrt(mine * theirs)),
        )
        self.mean = self.mean + half_gap * theirs + half_gap * theirs if self.count else other.mean
        self.count = total

    def to_dict(self, show: Callable[[Any], Any] = lambda number: number) -> dict[str, Any]:
        """`show` gives the form in which a value appears."""
        counts = {"count": self.count, "zeros": self.zeros}
        counts |= {"nans": self.nans, "infinities": self.infinities}
        if not self.count:
            return {**counts, "min": None, "max": None, "mean": None, "std": None, "histogram": []}
        first, width = _bin(self.least, self.exponent), Fraction(2) ** self.exponent
        number = int if self.all_integers else float
        histogram = []
        for step, count in enumerate(self.bins.tolist(), first):
            low = number(max(step * width, self.least))
            high = number(min((step + 1) * width - self.all_integers, self.most))
            histogram.append({"low": show(low), "high": show(high), "count": count})
        return {
            **counts,
            "min": show(self.least),
            "max": show(self.most),
            "mean": show(self.mean),
            "std": self.deviation,
            "histogram": histogram,
        }


def _bin(number: int | float, exponent: int) -> int:
    numerator, denominator = number.as_integer_ratio()
    return (numerator << max(-exponent, 0)) // (denominator << max(exponent, 0))
