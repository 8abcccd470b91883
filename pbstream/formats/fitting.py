"""How well the start of a stream reads under each framing that has no checksums."""

from __future__ import annotations

from array import array
from collections.abc import Iterable
from operator import eq
from typing import NamedTuple

from pbstream.core.block import Block
from pbstream.formats.foreign_formats import appearance
from pbstream.formats.packed import is_packed, starts_packed
from pbstream.framing import scan_kernel, sniff_kernel
from pbstream.framing.names import CODES, LARGEST_RECORD
from pbstream.framing.window import Window

SAMPLE_SIZE = 1 << 20
LONGEST_EMPTY_RUN = 4 << 20
# Foreign bytes do not hold this many well-formed records by chance.
CONVINCING = 8


class Fit(NamedTuple):
    """How the sample reads under one framing.

    Attributes:
        end: Where its last whole record ends.
        empty, filled, malformed: How many records are of each kind.
        leading: How many are filled before the first that is malformed.
    """

    framing: str
    end: int = 0
    empty: int = 0
    filled: int = 0
    packed: bool = False
    malformed: int = 0
    leading: int = 0


def possible_fits(
    window: Window, framings: Iterable[str], size: int | None, max_size: int
) -> list[Fit]:
    """The framings that the sample does not rule out. Flawed fits count only if none is sound."""
    walked = [_walk(window, Fit(name), SAMPLE_SIZE, max_size) for name in framings]
    sound = [fit for fit in walked if not fit.malformed]
    flawed = [fit for fit in walked if fit.malformed and _is_convincing(fit, window)]
    if not any(fit.filled and not fit.empty for fit in sound):
        extended = (fit if fit.filled else _extend(window, fit, size, max_size) for fit in sound)
        sound = [fit for fit in extended if fit and not fit.malformed]
    most = max((fit.filled for fit in sound), default=0)
    if most < CONVINCING and any(fit.filled >= max(1, CONVINCING * most) for fit in flawed):
        return [max(flawed, key=lambda fit: (fit.filled - fit.malformed, -fit.empty))]
    return sound


def is_one_message(window: Window) -> bool:
    if not window.ended:
        return sniff_kernel.could_begin(window.data, 0, LARGEST_RECORD)
    whole = array("q", [0]), array("q", [len(window)])
    return len(window) > 0 and sniff_kernel.first_malformed(window.data, *whole, 0) == 1


def _is_convincing(fit: Fit, window: Window) -> bool:
    """Whether a fit is that of records with some damaged, and not of a foreign file."""
    is_mostly_good = fit.filled >= max(fit.malformed, fit.empty)
    if fit.leading >= CONVINCING or (is_mostly_good and fit.filled >= CONVINCING):
        return fit.filled > fit.malformed or not appearance(window.data)
    if not is_mostly_good or appearance(window.data) or (window.ended and is_one_message(window)):
        return False
    # A few records must fill the sample exactly, or be followed by the start of another.
    start, length = scan_kernel.read_prefix(window.data, fit.end, CODES[fit.framing])
    is_unfinished = not window.ended and fit.filled > fit.malformed and start >= 0
    return fit.end == len(window) or (
        is_unfinished and sniff_kernel.could_begin(window.data, start, min(length, LARGEST_RECORD))
    )


def _walk(window: Window, fit: Fit, stop: int, max_size: int) -> Fit:
    """`fit` carried on over the whole records in view that start before `stop`."""
    data, code = window.data, CODES[fit.framing]
    while located := scan_kernel.locate_frames(data, fit.end, stop, code, LARGEST_RECORD):
        starts, ends, *_ = located
        records = data, starts, ends
        packed = fit.packed if fit.filled else bool(is_packed(Block(*records), max_size))
        if packed:
            empty, malformed, leading = sum(map(eq, starts, ends)), 0, 0
        else:
            empty, malformed, leading = sniff_kernel.tally(*records)
        fit = Fit(
            fit.framing,
            ends[-1],
            fit.empty + empty,
            fit.filled + len(starts) - empty - malformed,
            packed,
            fit.malformed + malformed,
            fit.leading if fit.malformed else fit.leading + leading,
        )
    return fit


def _extend(window: Window, fit: Fit, size: int | None, max_size: int) -> Fit | None:
    """`fit` carried on to its first record that is not empty, unless that is plainly false."""
    while not (fit.filled or fit.malformed) and fit.end < LONGEST_EMPTY_RUN:
        start, length = scan_kernel.read_prefix(window.data, fit.end, CODES[fit.framing])
        wanted = len(window) + 1
        if start == scan_kernel.MALFORMED or length > LARGEST_RECORD:
            return None
        if start >= 0 and len(window) < start + length:
            data = window.data
            if not (starts_packed(data, start) or sniff_kernel.could_begin(data, start, length)):
                return None
            if length > max_size and size is not None and start + length <= size:
                return fit._replace(filled=1)  # so that reading says it is too large
            if length > max_size or (size is not None and start + length > size):
                break
            wanted = min(start + length, 8 * len(window))  # look again before taking much more
        if (start < 0 or len(window) < start + length) and not window.fill(wanted, wait=False):
            return _walk(window, fit, LONGEST_EMPTY_RUN, max_size)
        fit = _walk(window, fit, max(fit.end + 1, LONGEST_EMPTY_RUN), max_size)
    return fit
