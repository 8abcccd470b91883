"""Tell a stream's compression and framing from its first bytes. Nothing here uses them up."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from operator import eq
from typing import NamedTuple

from pbstream.compression.decompression import Decompression, compression_by_magic
from pbstream.core.block import Block
from pbstream.core.errors import CorruptError, RecordError, TruncatedError, option
from pbstream.formats.foreign_formats import appearance, is_text
from pbstream.formats.options import ReadOptions
from pbstream.formats.packed import is_packed
from pbstream.formats.registry import FORMATS, format_named
from pbstream.framing import scan_kernel, sniff_kernel
from pbstream.framing.names import CODES, HEADER_SIZE, LARGEST_RECORD, UNCHECKSUMMED
from pbstream.framing.window import Window
from pbstream.storage.inputs import Input

SAMPLE_SIZE = 1 << 20
LONGEST_EMPTY_RUN = 4 << 20
TRIAL_SIZE = 4096
LENGTH_SIZE = 8
USUAL_ZLIB_START = 0x78
PATIENCE = 4  # further looks at a followed file whose framing is in doubt


class Fit(NamedTuple):
    """How the sample reads under one framing. `end` is where its last whole record ends."""

    framing: str
    end: int = 0
    empty: int = 0
    filled: int = 0
    packed: bool = False


def detect_compression(raw: Window, options: ReadOptions) -> str:
    raw.fill(2)
    if not compression_by_magic(raw.data):
        return "none"
    raw.fill(HEADER_SIZE)
    compression = compression_by_magic(raw.data)
    if not compression or _starts_as_tfrecord(raw.data):
        return "none"
    produced, fault = _trial(raw, compression)
    if fault is None:
        return compression
    # Broken as compressed data, so perhaps plain records that happen to start like it.
    raw.fill(SAMPLE_SIZE, wait=False)
    is_usual = compression != "zlib" or raw.data[0] == USUAL_ZLIB_START
    merely_cut = is_usual and isinstance(fault, TruncatedError)
    if options.framing == "single" and not merely_cut and _is_one_message(raw):
        return "none"
    framings = [name for name in UNCHECKSUMMED if options.framing in (None, name)]
    if any(fit.filled for fit in _fits(raw, framings, None, options.max_record_size)):
        return "none"
    weak = compression == "zlib" and not produced and isinstance(fault, CorruptError)
    if weak and is_usual and not options.framing:  # what else could it be but damaged TFRecord?
        weak = scan_kernel.find_header(raw.data, 0) >= 0
    return "none" if weak else compression


def detect_framing(
    window: Window, input: Input, size: int | None, options: ReadOptions
) -> tuple[str | None, bool]:
    """The framing and whether its payloads are packed. Raises a `RecordError` if none fits."""
    patience, path = PATIENCE, input.name
    while True:
        window.fill(HEADER_SIZE, wait=False)
        if _starts_as_tfrecord(window.data):
            return "tfrecord", False
        settled = window.fill(SAMPLE_SIZE, wait=False) or window.ended
        if window.ended and not window.data:
            return None, False
        head = window.data[:SAMPLE_SIZE]
        if name := next((name for name in FORMATS if format_named(name).sniff(head, input)), None):
            return name, False
        possible = _fits(window, UNCHECKSUMMED, size, options.max_record_size)
        fits = [fit for fit in possible if fit.filled and not _is_chance(fit, window)]
        best = fits if len(fits) == 1 else [fit for fit in fits if not fit.empty]
        header = scan_kernel.find_header(window.data, 0, SAMPLE_SIZE + HEADER_SIZE)
        if header >= 0 and not any(fit.end > header for fit in fits):
            return "tfrecord", False
        if len(best) == 1 and not (len(window) >= LENGTH_SIZE and _is_cut_header(window.data)):
            # The first few bytes of a longer prefix can pass for tiny delimited records.
            doubtful = best[0].empty or _is_cut_header(window.data)
            if settled or not doubtful or not patience:
                return best[0].framing, best[0].packed
            patience -= 1
            continue
        if settled or (len(window) >= HEADER_SIZE and not possible):
            break
        window.fill(len(window) + 1)  # a followed file that has not said enough yet
    if len(fits) < 2 and _is_cut_header(window.data):
        if not window.fault and any(fit.end == len(window) for fit in possible):
            reason = (
                f"the input ends inside a TFRecord header, or else needs {option('framing')} named"
            )
            raise TruncatedError(reason, path, 0, 0)
        return "tfrecord", False
    raise _refusal(window, path, fits, possible)


def _starts_as_tfrecord(data: bytes) -> bool:
    return scan_kernel.read_prefix(data, 0, CODES["tfrecord"])[0] >= 0


def _is_cut_header(data: bytes) -> bool:
    if len(data) >= HEADER_SIZE or any(data[4:8]) or (len(data) > 2 and is_text(data)):
        return False
    length = int.from_bytes(data[:LENGTH_SIZE], "little")
    return len(data) <= LENGTH_SIZE or scan_kernel.header_for(length).startswith(data)


def _is_one_message(window: Window) -> bool:
    if not window.ended:
        return sniff_kernel.could_begin(window.data, 0, LARGEST_RECORD)
    return sniff_kernel.count_empty(window.data, array("q", [0]), array("q", [len(window)])) == 0


def _is_chance(fit: Fit, window: Window) -> bool:
    """A short text can pass for a record or two, and then a cut one."""
    return window.ended and fit.end < len(window) and is_text(window.data)


def _trial(raw: Window, compression: str) -> tuple[int, RecordError | None]:
    """Decompress a little: how much came out, and the fault that ended it, if any."""

    def peek() -> Iterator[bytes]:
        seen = 0
        while raw.fill(seen + 1, wait=False) or not raw.ended:
            piece = raw.data[seen : seen + TRIAL_SIZE + seen]
            seen += len(piece)
            yield piece
            if seen > SAMPLE_SIZE:  # no plain stream gets this far without an error
                return

    produced = 0
    for chunk in Decompression(peek(), compression, TRIAL_SIZE, None):
        if isinstance(chunk, RecordError):
            return produced, chunk
        produced += len(chunk)
        if produced >= TRIAL_SIZE or (produced and not chunk):
            break
    return produced, None


def _fits(
    window: Window, framings: list[str] | tuple[str, ...], size: int | None, max_size: int
) -> list[Fit]:
    """The framings that the sample does not rule out."""
    fits = [fit for name in framings if (fit := _walk(window, Fit(name), SAMPLE_SIZE, max_size))]
    if any(fit.filled and not fit.empty for fit in fits):
        return fits
    extended = (fit if fit.filled else _extend(window, fit, size, max_size) for fit in fits)
    return [fit for fit in extended if fit]


def _walk(window: Window, fit: Fit, stop: int, max_size: int) -> Fit | None:
    """`fit` carried on over the whole records in view that start before `stop`."""
    data, code = window.data, CODES[fit.framing]
    while count := scan_kernel.count_frames(data, fit.end, stop, code, LARGEST_RECORD):
        starts, ends, *_ = scan_kernel.locate_frames(data, fit.end, count, code, 0, 0)
        records = data, starts, ends
        packed = fit.packed if fit.filled else bool(is_packed(Block(*records), max_size))
        empty = sum(map(eq, starts, ends)) if packed else sniff_kernel.count_empty(*records)
        if empty < 0:
            return None
        fit = Fit(fit.framing, ends[-1], fit.empty + empty, fit.filled + count - empty, packed)
    return fit


def _extend(window: Window, fit: Fit, size: int | None, max_size: int) -> Fit | None:
    """`fit` carried on to its first record that is not empty, unless that is plainly false."""
    carried: Fit | None = fit
    while carried and not carried.filled and carried.end < LONGEST_EMPTY_RUN:
        start, length = scan_kernel.read_prefix(window.data, carried.end, CODES[fit.framing])
        wanted = len(window) + 1
        if start == scan_kernel.MALFORMED or length > LARGEST_RECORD:
            return None
        if start >= 0 and len(window) < start + length:
            packed = compression_by_magic(window.data[start : start + 4]) == "zstd"
            if not (packed or sniff_kernel.could_begin(window.data, start, length)):
                return None
            if length > max_size and size is not None and start + length <= size:
                return carried._replace(filled=1)  # so that reading says it is too large
            if length > max_size or (size is not None and start + length > size):
                break
            wanted = min(start + length, 8 * len(window))  # look again before taking much more
        if (start < 0 or len(window) < start + length) and not window.fill(wanted, wait=False):
            return _walk(window, carried, LONGEST_EMPTY_RUN, max_size)
        carried = _walk(window, carried, max(carried.end + 1, LONGEST_EMPTY_RUN), max_size)
    return carried


def _refusal(window: Window, path: str, fits: list[Fit], possible: list[Fit]) -> RecordError:
    if window.fault:
        return type(window.fault)(f"{window.fault.reason}, before its framing shows", path, 0, 0)
    kind: type[RecordError] = CorruptError
    looks = appearance(window.data[:SAMPLE_SIZE])
    cut = [fit.framing for fit in possible if not fit.filled and not fit.empty]
    advice = f"If it holds records, name their framing with {option('framing')}"
    if fits:
        found = " and as ".join(fit.framing for fit in fits)
        reason = f"this reads both as {found}: choose with {option('framing')}"
    elif looks:
        reason = f"no framing fits: it looks like {looks}. {advice}"
    elif _is_one_message(window):
        single = option("framing", "single")
        reason = f"no framing fits: it looks like one bare protobuf message: add {single}"
    elif cut and window.ended:
        kind, looks = TruncatedError, f"a {cut[0]} stream that ends inside its first record"
        reason = f"no framing fits: it looks like {looks}. {advice}"
    else:
        reason = f"no framing fits: it is foreign, or damaged near its start. {advice}"
    error = kind(reason, path, 0, 0)
    error.is_foreign = True
    return error
