"""Find the next good record of a damaged TFRecord stream.

A scan for a valid header can land inside a payload that itself holds TFRecord bytes. So the extent
of the damaged record is worked out where that is possible, and scanning is the last resort.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Sequence

from pbstream.core.block import Block
from pbstream.framing import scan_kernel
from pbstream.framing.names import CODES, HEADER_SIZE, TRAILER_SIZE
from pbstream.framing.window import Window

# A damaged header is not trusted for more memory than this.
LONGEST_GUESS = 32 << 20
# Guesses that fail may cost this many bytes of checksumming for each byte of the stream.
GUESSING_RATE = 8
SHORT_GUESS = 1 << 10
LONGEST_SEARCH = 4 << 20
# The frames in a payload are taken to be at most this many times as long as others nearby.
NESTED_SPREAD = 16
# A frame this many times shorter than the records around it is taken to lie in one.
RECORD_SPREAD = 8
NEARBY = 1 << 16


class Guesser:
    """Works out the sizes of frames whose headers are damaged, in time linear in the stream."""

    def __init__(self, window: Window) -> None:
        self._window = window
        self._paid_to = GUESSING_RATE * window.offset - 2 * LONGEST_GUESS

    def size(self) -> int | None:
        """The size of the frame in view, if one agrees with a payload checksum."""
        return self._by_header() or self._by_payload()

    def _by_header(self) -> int | None:
        """Either half of the header, if it is intact, gives the length."""
        window = self._window
        stated = int.from_bytes(window.data[window.at : window.at + 8], "little")
        for length in sorted((stated, scan_kernel.length_from_checksum(window.data, window.at))):
            size = HEADER_SIZE + length + TRAILER_SIZE
            if not self._affords(size) or not window.fill(size, wait=False):
                break
            start = window.at + HEADER_SIZE
            if scan_kernel.payload_holds(window.data, start, start + length):
                return size
            self._paid_to += size
        return None

    def _by_payload(self) -> int | None:
        """With both halves gone, the payload ends before some later header."""
        window, reach, more = self._window, SHORT_GUESS, True
        while more and reach <= LONGEST_SEARCH and self._affords(reach):
            more = window.fill(reach, wait=False)
            stop = min(window.at + reach, len(window.data))
            end = scan_kernel.end_by_checksum(window.data, window.at, stop)
            if end >= 0:
                return end - window.at
            self._paid_to += stop - window.at
            reach *= 4
        return None

    def _affords(self, size: int) -> bool:
        credit = GUESSING_RATE * self._window.offset - self._paid_to
        return size <= max(SHORT_GUESS, min(credit, LONGEST_GUESS))


class Neighbours:
    """The last intact records. No others count, so it hardly matters where a reader began."""

    def __init__(self) -> None:
        self._unexamined: deque[tuple[Block, Sequence[int]]] = deque()
        self._nested = 0, 0  # the end and the size of the last that holds a header
        self._last_size = 0

    def add(self, block: Block) -> None:
        assert block.origin is not None
        ends = block.origin.next_offsets
        self._unexamined.append((block, ends))
        self._last_size = block.ends[-1] - block.starts[-1]
        while self._unexamined[0][1][-1] < ends[-1] - NEARBY:
            self._unexamined.popleft()

    def short_run(self, offset: int) -> int:
        """The size up to which frames between two faults here are likelier to lie in a payload."""
        while self._unexamined:
            block, ends = self._unexamined.popleft()
            for row in range(bisect_left(ends, offset - NEARBY), len(block)):
                start, end = block.starts[row], block.ends[row]
                if scan_kernel.find_header(block.data, start, end) >= 0:
                    self._nested = ends[row], end - start
        end, size = self._nested
        nested = NESTED_SPREAD * size if end >= offset - NEARBY else 0
        return max(nested, self._last_size // RECORD_SPREAD)


def boundary_at(window: Window, distance: int) -> bool:
    """Whether a header, or the stream's end, lies `distance` bytes ahead."""
    if not window.fill(distance + HEADER_SIZE, wait=False):
        return len(window) >= distance
    return _prefix(window, distance)[0] >= 0


def holds_headers(block: Block) -> bool:
    """Whether there are TFRecord bytes in the payloads."""
    return scan_kernel.find_header(b"".join(block.payloads()), 0) >= 0


def advance_to_record(window: Window, payload_end: int, short: int) -> bool:
    """`advance_to_header`, but past runs of frames that show themselves to lie in a payload.

    Such a run soon breaks off, and starts in and would fit the damaged payload that is said to
    reach `payload_end`; or breaks where a trailer would be; or is `short` at most.
    """
    stated_size = payload_end - window.offset
    short = max(short, stated_size // RECORD_SPREAD)
    while advance_to_header(window):
        last, run = _broken_run(window)
        if not run:
            return True
        fits = window.offset < payload_end and run < stated_size
        if not (fits or run <= short or _is_closed(window, last, run)):
            return True
        window.at += run
        short = max(short, stated_size, NESTED_SPREAD * run)
    return False


def _broken_run(window: Window) -> tuple[int, int]:
    """Where the last of the frames in view starts and ends, if they soon lead to no header."""
    last = size = 0
    while size < LONGEST_SEARCH:
        if len(window) < size + TRAILER_SIZE + HEADER_SIZE:
            window.fill(2 * (size + HEADER_SIZE), wait=False)
        start, length = _prefix(window, size)
        if start < 0:
            only_trailer = window.ended and len(window) == size + TRAILER_SIZE
            return (last, size) if start == scan_kernel.MALFORMED or only_trailer else (0, 0)
        last, size = size, size + HEADER_SIZE + length + TRAILER_SIZE
    return 0, 0


def _is_closed(window: Window, last: int, end: int) -> bool:
    """Whether a trailer and a header follow a frame, and not because that frame is damaged."""
    payload = window.at + last + HEADER_SIZE, window.at + end - TRAILER_SIZE
    follows = _prefix(window, end + TRAILER_SIZE)[0] >= 0
    return follows and scan_kernel.payload_holds(window.data, *payload)


def _prefix(window: Window, distance: int) -> tuple[int, int]:
    return scan_kernel.read_prefix(window.data, window.at + distance, CODES["tfrecord"])


def advance_to_header(window: Window) -> bool:
    """Move to the next valid header, or else to the stream's end."""
    while window.fill(HEADER_SIZE):
        found = scan_kernel.find_header(window.data, window.at)
        if found >= 0:
            window.at = found
            return True
        window.at = len(window.data) - HEADER_SIZE + 1
    window.at = len(window.data)
    return False
