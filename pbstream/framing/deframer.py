"""Chunks in; blocks and faults out. The one place that tells a clean end from a cut."""

from array import array
from bisect import bisect_left
from collections.abc import Iterator

from pbstream.core.block import UNKNOWN, Block, Origin
from pbstream.core.errors import CorruptError, RecordError, TooLargeError, TruncatedError, option
from pbstream.core.keywords import DEFAULT_MAX_RECORD_SIZE
from pbstream.framing import recovery, scan_kernel
from pbstream.framing.frames import UNLIMITED
from pbstream.framing.names import CODES, HEADER_SIZE, TRAILER_SIZE, UNCHECKSUMMED
from pbstream.framing.window import Window

# Right after damage, a whole block would be scanned again for each further fault in it.
REACH_AFTER_FAULT = 1 << 10
IMPOSSIBLE_LENGTH = 1 << 40
MOST_SEARCHES = 4
# A crash or a preallocation leaves whole pages of zeros, which would read as empty records.
ZERO_TAIL = 4 << 10
# From this size on, a copy costs more than a block and two reads.
LONE_PAYLOAD = 512 << 10


class Deframer:
    """Iterates over the blocks of one stream, with an error in place of each stretch that is lost.

    Args:
        index: The number of the first record, if known.
        stop: Records that start at this offset or later are left alone.
        size: The offset at which the stream ends, if known, so that a false length takes no memory.
        recover: Whether to go on after a fault. Only TFRecord can find its own way on.
        doubts_zeros: Whether `ZERO_TAIL` or more zero bytes at the end are a fault.
        reach: The records of a block start within this many bytes.
        keeps_frames: False lets a large payload be read into a buffer of its own.
    """

    def __init__(
        self,
        window: Window,
        framing: str,
        path: str = "",
        *,
        max_record_size: int = DEFAULT_MAX_RECORD_SIZE,
        index: int | None = 0,
        stop: int | None = None,
        size: int | None = None,
        recover: bool = False,
        doubts_zeros: bool = False,
        reach: int = UNLIMITED,
        keeps_frames: bool = True,
    ) -> None:
        self.window = window
        self.index = index
        self._framing = framing
        self._path = path
        self._max_size = min(max_record_size, UNLIMITED)
        self._stop = UNLIMITED if stop is None else stop
        self._size = UNLIMITED if size is None else size
        self._resumes = recover
        self._recover = recover and framing == "tfrecord"
        self._zeros_trusted_to = 0 if doubts_zeros and framing in UNCHECKSUMMED else UNLIMITED
        self._lone_size = UNLIMITED if keeps_frames or self._recover else LONE_PAYLOAD
        self._reach = self._full_reach = reach
        self._searched_to = self._searches = 0
        self._neighbours = recovery.Neighbours()
        self._guesser = recovery.Guesser(window)
        self._done = False

    def __iter__(self) -> Iterator[Block | RecordError]:
        step = self._whole_stream if self._framing == "single" else self._step
        while not self._done and self.window.offset < self._stop:
            yield from step()

    def _step(self) -> Iterator[Block | RecordError]:
        window, code = self.window, CODES[self._framing]
        stop = min(self._stop - window.base, window.at + self._reach)
        index = UNKNOWN if self.index is None else self.index
        located = scan_kernel.locate_frames(
            window.data, window.at, stop, code, self._max_size, window.base, index
        )
        if not located:
            yield from self._stalled()
            return
        starts, ends, *where = located
        count = len(starts)
        block = Block(window.data, starts, ends, Origin(self._path, *where), self._framing)
        if starts[-1] == ends[-1] and where[2][-1] > self._zeros_trusted_to:
            filled = len(window.data[window.at : ends[-1]].rstrip(b"\0"))
            if not (count := bisect_left(block.keys, window.offset + filled)):
                yield from self._zeros()
                return
            block = block.take(slice(count))
        intact = count
        if self._framing == "tfrecord":
            intact = scan_kernel.count_intact(window.data, starts, ends)
        if intact:
            self._pass(where[2][intact - 1] - window.offset, intact)
            self._reach = min(2 * self._reach, self._full_reach)
            block = block if intact == count else block.take(slice(intact))
            if self._recover:
                self._neighbours.add(block)
            yield block
        if intact < count:
            yield self._bad_payload(ends[intact] - starts[intact])

    def _zeros(self) -> Iterator[RecordError]:
        """Empty records are next. They are given only once it is known how their run ends."""
        count, is_last = self.window.zeros_ahead()
        self._zeros_trusted_to = self.window.offset + count
        if is_last and count >= ZERO_TAIL:
            self._done = True
            yield self._error(
                CorruptError,
                f"the input ends in {count} zero bytes, as after a crash. If they are empty "
                f"records, say so with {option('framing', self._framing)}",
            )

    def _stalled(self) -> Iterator[Block | RecordError]:
        """No whole frame is in view: get more bytes, or say why that cannot help."""
        window = self.window
        start, length = scan_kernel.read_prefix(window.data, window.at, CODES[self._framing])
        if start == scan_kernel.MALFORMED:
            yield self._bad_prefix()
        elif start == scan_kernel.INCOMPLETE or not len(window):
            if not window.fill(len(window) + 1):
                yield from self._ended(f"{len(window)} bytes into a length prefix")
        elif length > self._max_size:
            yield self._too_large(length)
        elif CODES[self._framing] == CODES["lines"]:
            # Doubling keeps a long line from being searched once for each chunk.
            if not window.fill(2 * length, wait=False) and not window.fill(length + 1):
                yield from self._whole_stream()
        else:
            size = start - window.at + length + TRAILER_SIZE * (self._framing == "tfrecord")
            is_there = window.offset + size <= self._size
            if is_there and length >= self._lone_size and (block := self._lone(start, length)):
                yield block
            elif not (is_there and window.fill(size)):
                yield from self._ended(f"inside a record of {length} bytes")

    def _lone(self, start: int, length: int) -> Block | None:
        """The next record, read alone. None if it cannot be, or is faulty: the usual way tells."""
        window, trailer = self.window, TRAILER_SIZE * (self._framing == "tfrecord")
        if not window.fetch:
            return None
        payload = window.fetch(window.base + start, length, False)
        after = window.fetch(window.base + start + length, trailer + HEADER_SIZE, False)
        if len(payload) < length or len(after) < trailer:
            return None
        if trailer and not scan_kernel.trailer_holds(payload, after, 0):
            return None
        offset = window.offset
        window.base, window.data, window.at = window.base + start + length, after, 0
        return self._one(payload, 0, offset, trailer, None)

    def _one(self, data: bytes, start: int, offset: int, size: int, framing: str | None) -> Block:
        """A block of the record `data[start:]`, whose frame ends `size` bytes into the window."""
        index = UNKNOWN if self.index is None else self.index
        self._pass(size, 1)
        values = start, len(data), index, offset, self.window.offset
        starts, ends, *where = (array("q", [value]) for value in values)
        return Block(data, starts, ends, Origin(self._path, *where), framing)

    def _whole_stream(self) -> Iterator[Block | RecordError]:
        """Take all that is left as one record."""
        window = self.window
        known_too_long = self._size != UNLIMITED and self._size - window.offset > self._max_size
        if known_too_long or window.fill(self._max_size + 1):
            yield self._too_large(None)
            return
        if len(window) and not window.fault:
            yield self._one(window.data, window.at, window.offset, len(window), self._framing)
        yield from self._ended("")

    def _ended(self, where: str) -> Iterator[RecordError]:
        window, fault = self.window, self.window.fault
        self._done = True
        if fault is None:
            if len(window):
                yield self._error(TruncatedError, f"the input ends {where}")
            return
        reason = fault.reason
        if fault.end is not None:
            error = self._error(type(fault), reason)
            error.end, self.index, self._done = fault.end, fault.index, not self._resumes
            window.go_on()
            yield error
            return
        if self._framing != "tfrecord" and isinstance(fault, CorruptError):
            reason += f"; records from offset {fault.offset} on came from it and are suspect"
        error = self._error(type(fault), reason)
        if self._recover:
            window.go_on()
            self._search(error)
        yield error

    def _bad_payload(self, length: int) -> RecordError:
        window = self.window
        size = HEADER_SIZE + length + TRAILER_SIZE
        error = self._error(CorruptError, "the payload does not match its checksum")
        error.end = window.offset + size
        # With bytes missing from the payload, good records lie inside its stated extent. Each
        # stretch is searched only a few times, or crafted headers would take quadratic time.
        self._searches = self._searches + 1 if window.offset < self._searched_to else 1
        if (
            not self._recover
            or self._searches > MOST_SEARCHES
            or recovery.boundary_at(window, size)
        ):
            self._pass(size, 1)
        else:
            self._searched_to = max(self._searched_to, error.end)
            window.at += HEADER_SIZE
            self._search(error)
        return error

    def _bad_prefix(self) -> RecordError:
        if self._framing != "tfrecord":
            return self._error(CorruptError, "the length prefix is not a varint of up to 64 bits")
        error = self._error(CorruptError, "the header does not match its checksum")
        if self._recover:
            if size := self._guesser.size():
                self._pass(size, 1)
                error.end = self.window.offset
            else:
                self.window.at += 1
                self._search(error)
        return error

    def _too_large(self, length: int | None) -> RecordError:
        record = "the record" if length is None else f"a record of {length} bytes"
        error = self._error(
            TooLargeError, f"{record} is over {option('max_record_size', self._max_size)}"
        )
        if self._recover and length and length >= IMPOSSIBLE_LENGTH:
            self.window.at += HEADER_SIZE  # no such record was ever written
            self._search(error)
        elif self._recover and length and self.window.skip(HEADER_SIZE + length + TRAILER_SIZE):
            self._pass(0, 1)
            error.end = self.window.offset
        elif self._recover and self.window.fault:  # records may follow the break
            error.end, self.index = self.window.offset, None
        else:
            self._done = True
        return error

    def _search(self, error: RecordError) -> None:
        """Go to the next header, and note in `error` how far that was."""
        self.index = None
        short = self._neighbours.short_run(error.offset or 0)
        found = recovery.advance_to_record(self.window, self._searched_to, short)
        self._done = not found and self.window.fault is None
        error.end = None if self._done else self.window.offset

    def _pass(self, size: int, records: int) -> None:
        self.window.at += size
        if self.index is not None:
            self.index += records

    def _error(self, kind: type[RecordError], reason: str) -> RecordError:
        self._done = self._done or not self._recover
        self._reach = REACH_AFTER_FAULT
        return kind(reason, self._path, self.window.offset, self.index)


def whole_tfrecord(data: bytes, path: str, max_record_size: int) -> Block | None:
    """The records of `data`, if it is one block of TFRecord frames with nothing wrong in it."""
    longest = min(max_record_size, UNLIMITED)
    if not (located := scan_kernel.locate_frames(data, 0, len(data), CODES["tfrecord"], longest)):
        return None
    starts, ends, *where = located
    if where[2][-1] < len(data) or scan_kernel.count_intact(data, starts, ends) < len(starts):
        return None
    return Block(data, starts, ends, Origin(path, *where), "tfrecord")
