"""Find the next good record of a damaged TFRecord stream.

A scan for a valid header can land inside a payload that itself holds TFRecord bytes. So the extent
of the damaged record is worked out where that is possible, and scanning is the last resort.
"""

from pbstream.framing import scan_kernel
from pbstream.framing.names import CODES, HEADER_SIZE, TRAILER_SIZE
from pbstream.framing.window import Window

# A damaged header is not trusted for more memory than this.
LONGEST_GUESS = 32 << 20
# Longer guesses must lead to another header before they are checksummed, to keep the time linear.
CHEAP_GUESS = 1 << 16


def boundary_at(window: Window, distance: int) -> bool:
    """Whether a header, or the stream's end, lies `distance` bytes ahead."""
    if not window.fill(distance + HEADER_SIZE, wait=False):
        return len(window) >= distance
    return scan_kernel.read_prefix(window.data, window.at + distance, CODES["tfrecord"])[0] >= 0


def size_despite_header(window: Window) -> int | None:
    """The size of the frame in view, if one half of its header agrees with a payload checksum."""
    stated = int.from_bytes(window.data[window.at : window.at + 8], "little")
    for length in sorted((stated, scan_kernel.length_from_checksum(window.data, window.at))):
        size = HEADER_SIZE + length + TRAILER_SIZE
        if length > LONGEST_GUESS or not window.fill(size, wait=False):
            break
        if length <= CHEAP_GUESS or boundary_at(window, size):
            start = window.at + HEADER_SIZE
            if scan_kernel.payload_holds(window.data, start, start + length):
                return size
    return None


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
