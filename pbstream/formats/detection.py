"""Tell a stream's compression and framing from its first bytes. Nothing here uses them up."""

from __future__ import annotations

from collections.abc import Iterator

from pbstream.compression.base import Codec, Match
from pbstream.compression.registry import CODECS, codec_named
from pbstream.core.errors import CorruptError, RecordError, TruncatedError, option
from pbstream.formats.base import Layout
from pbstream.formats.fitting import SAMPLE_SIZE, Fit, is_one_message, possible_fits
from pbstream.formats.foreign_formats import appearance, is_text
from pbstream.formats.options import ReadOptions
from pbstream.formats.registry import FORMATS, format_named, framing_by_name, suffixes_of
from pbstream.framing import scan_kernel
from pbstream.framing.names import CODES, HEADER_SIZE, UNCHECKSUMMED
from pbstream.framing.window import Window
from pbstream.storage.inputs import Input

TRIAL_SIZE = 4096
LENGTH_SIZE = 8
PATIENCE = 4  # further looks at a followed file whose framing is in doubt


def refuse_empty(input: Input, options: ReadOptions) -> None:
    """Refuse an empty file if its format or compression always writes some bytes."""
    kind = (input.filesystem and options.compression) or suffixes_of(input.name)[1]
    if kind in (None, "none") or options.compression == "none":
        kind = options.framing or framing_by_name(input.name)
        if not kind or format_named(kind).part_framing or not format_named(kind).is_checked:
            return
    reason = f"the file has no bytes, but {kind} has some even without records: it is unfinished"
    raise TruncatedError(reason, input.name, 0, 0)


def detect_compression(raw: Window, name: str, options: ReadOptions) -> str:
    """The codec, by content. The name decides only for a stream that is empty or broken."""
    if not raw.fill(2) or _starts_as_tfrecord(raw.data):
        return "none"
    codecs, named = list(map(codec_named, CODECS)), suffixes_of(name)[1]
    raw.fill(HEADER_SIZE, wait=any(codec.match(raw.data) > Match.FAINT for codec in codecs))
    if _starts_as_tfrecord(raw.data):
        return "none"
    if named and raw.ended and raw.data == codec_named(named).trailer([]):
        return named
    for codec in sorted(codecs, key=lambda codec: codec.name != named):
        if match := codec.match(raw.data):
            match = max(match, Match.FAIR) if codec.name == named else match
            if _is_compressed(raw, codec, match, options):
                return codec.name
    return "none"


def _is_compressed(raw: Window, codec: Codec, match: Match, options: ReadOptions) -> bool:
    output, fault = _trial(raw, codec, waits=match > Match.FAINT)
    if fault is None and (match > Match.FAINT or _starts_as_tfrecord(output)):
        return True
    # Broken or unlikely as compressed data, so perhaps plain records that happen to start like it.
    raw.fill(SAMPLE_SIZE, wait=False)
    is_cut = isinstance(fault, TruncatedError)
    is_merely_cut = is_cut and match > Match.FAINT
    if fault and options.framing == "single" and not is_merely_cut and is_one_message(raw):
        return False
    framings = [name for name in UNCHECKSUMMED if options.framing in (None, name)]
    for fit in possible_fits(raw, framings, None, options.max_record_size):
        is_sound = not fit.malformed and (fault or fit.end == len(raw))
        if fit.filled and (is_sound or (not output and match < Match.SURE)):
            return False
    if output or not fault or match == Match.SURE or is_merely_cut:
        return True
    if match == Match.FAINT:
        return is_cut and len(raw) > SAMPLE_SIZE  # its first block is longer than the trial
    # It is damaged compressed data, unless it holds a TFRecord header or a framing is named.
    return not options.framing and scan_kernel.find_header(raw.data, 0) < 0


def detect_framing(
    window: Window, compression: str, input: Input, size: int | None, options: ReadOptions
) -> Layout:
    """The layout of a stream whose compression is known. Raises a `RecordError` if none fits."""
    tfrecord = Layout("tfrecord", compression)
    patience, path = PATIENCE, input.name
    while True:
        window.fill(HEADER_SIZE, wait=False)
        if _starts_as_tfrecord(window.data):
            return tfrecord
        settled = window.fill(SAMPLE_SIZE, wait=False) or window.ended
        if window.ended and not window.data:
            return Layout(None, compression)
        head = window.data[:SAMPLE_SIZE]
        _refuse_archive(head, path)
        if name := next((name for name in FORMATS if format_named(name).sniff(head, input)), None):
            return Layout(name, compression)
        possible = possible_fits(window, UNCHECKSUMMED, size, options.max_record_size)
        fits = [fit for fit in possible if fit.filled and not _is_chance(fit, window)]
        best = fits if len(fits) == 1 else [fit for fit in fits if not fit.empty]
        header = scan_kernel.find_header(window.data, 0, SAMPLE_SIZE + HEADER_SIZE)
        if header >= 0 and not any(fit.end > header for fit in fits):
            return tfrecord
        if len(best) == 1 and not (len(window) >= LENGTH_SIZE and _is_cut_header(window.data)):
            # The first few bytes of a longer prefix can pass for tiny delimited records.
            doubtful = best[0].empty or _is_cut_header(window.data)
            if settled or not doubtful or not patience:
                return Layout(best[0].framing, compression, best[0].packed, best[0].malformed > 0)
            is_big_endian = not window.data[0] and any(
                fit.framing == "fixed32be" and not fit.end for fit in possible
            )
            patience -= not is_big_endian  # if so, its first record will tell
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
        return tfrecord
    raise _refusal(window, path, fits, possible)


def _starts_as_tfrecord(data: bytes) -> bool:
    return scan_kernel.read_prefix(data, 0, CODES["tfrecord"])[0] >= 0


def _is_cut_header(data: bytes) -> bool:
    if len(data) >= HEADER_SIZE or any(data[4:8]) or (len(data) > 2 and is_text(data)):
        return False
    length = int.from_bytes(data[:LENGTH_SIZE], "little")
    return len(data) <= LENGTH_SIZE or scan_kernel.header_for(length).startswith(data)


def _is_chance(fit: Fit, window: Window) -> bool:
    """Whether a short text file fits only by chance, as a few records and then a cut one."""
    return window.ended and fit.end < len(window) and is_text(window.data)


def _trial(raw: Window, codec: Codec, *, waits: bool) -> tuple[bytes, RecordError | None]:
    """Decompress a little: what came out, and the fault that ended it, if any."""

    def peek() -> Iterator[bytes]:
        seen = 0
        while raw.fill(seen + 1, wait=False) or (waits and not raw.ended):
            piece = raw.data[seen : seen + TRIAL_SIZE + seen]
            seen += len(piece)
            yield piece
            if seen > SAMPLE_SIZE:  # no plain stream gets this far without an error
                return

    output = b""
    for chunk in codec.decompress(peek(), TRIAL_SIZE):
        if isinstance(chunk, RecordError):
            return output, chunk
        output += chunk[:TRIAL_SIZE]
        if len(output) >= TRIAL_SIZE or (output and not chunk):
            break
    return output, None


def _refuse_archive(head: bytes, path: str) -> None:
    """Refuse a tar or zip file, or the records inside it would be read as a damaged stream."""
    is_tar = head[257:265] in (b"ustar\x0000", b"ustar  \0")
    if is_tar or head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        kind = "tar" if is_tar else "zip"
        advice = f"unpack it, or name files in it, as in {kind}://**/*::{path}"
        error = CorruptError(f"this is a {kind} archive: {advice}", path, 0, 0)
        error.is_foreign = True
        raise error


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
    elif is_one_message(window):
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
